//! Turns a scenario's streams into the requests of one seed.

use std::collections::HashMap;
use std::ops::Range;

use rand::distr::{Distribution, weighted::WeightedIndex};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::history::{Call, overlap};
use crate::scenario::{Arrivals, Burst, Micros, SECOND, Scenario, Spread, Stream, Values, seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub at: Micros,
    pub edge: u32,
    pub call: u32,
}

#[derive(Debug, Default)]
pub struct Traffic {
    pub calls: Vec<Call>,
    /// In order of time.
    pub arrivals: Vec<Arrival>,
}

impl Traffic {
    pub fn generate(scenario: &Scenario, seed: u64) -> Self {
        let mut traffic = Self::default();
        for (index, stream) in scenario.traffic.iter().enumerate() {
            // A generator of its own, so that editing one stream leaves the others as they were.
            let mut random = StdRng::seed_from_u64(seed ^ ((index as u64) << 48));
            match scenario.replays.get(&index) {
                Some(rows) => traffic.add_replay(index, stream, rows, scenario.duration.0),
                None => traffic.add_stream(index, stream, scenario, &mut random),
            }
        }
        traffic.arrivals.sort_by_key(|arrival| arrival.at);
        traffic
    }

    fn add_call(&mut self, call: Call) -> u32 {
        self.calls.push(call);
        self.calls.len() as u32 - 1
    }

    fn add_replay(&mut self, index: usize, stream: &Stream, rows: &[crate::scenario::Row], duration: Micros) {
        let mut known = HashMap::new();
        for row in rows.iter().filter(|row| stream.from.0 + row.at < stream.end(duration)) {
            let call = *known
                .entry(&row.call)
                .or_insert_with(|| self.add_call(Call { stream: index, ..row.call.clone() }));
            self.arrivals.push(Arrival { at: stream.from.0 + row.at, edge: row.edge as u32, call });
        }
    }

    fn add_stream(&mut self, index: usize, stream: &Stream, scenario: &Scenario, random: &mut StdRng) {
        let dealer = Dealer::new(stream, scenario.topology.edges * scenario.topology.regions);
        let mut known: HashMap<Vec<u64>, u32> = HashMap::new();
        let mut numbers = Vec::new();
        for (serial, at) in times(stream, scenario.duration.0, random).into_iter().enumerate() {
            numbers.clear();
            numbers.extend(stream.dimensions.values().map(|values| match values {
                Values::One(_) => 0,
                Values::Numbered { numbers: None, .. } => serial as u64 + 1,
                Values::Numbered { numbers: Some(range), .. } => {
                    random.random_range(range.least..=range.most)
                }
            }));
            let call = known.get(&numbers).copied().unwrap_or_else(|| {
                let call = self.add_call(call_of(index, stream, &numbers));
                known.insert(numbers.clone(), call);
                call
            });
            self.arrivals.push(Arrival { at, edge: dealer.edge(serial, at - stream.from.0, random), call });
        }
    }
}

fn call_of(index: usize, stream: &Stream, numbers: &[u64]) -> Call {
    let dimensions = stream.dimensions.iter().zip(numbers).map(|((name, values), number)| match values {
        Values::One(value) => (name.clone(), value.clone()),
        Values::Numbered { prefix, suffix, .. } => (name.clone(), format!("{prefix}{number}{suffix}")),
    });
    Call {
        stream: index,
        service: stream.service.clone().unwrap_or_default(),
        api: stream.api.clone(),
        dimensions: dimensions.collect(),
        cost: stream.cost.unwrap_or(i64::from(!stream.adjust)),
        costs: stream.costs.clone().into_iter().collect(),
        adjust: stream.adjust,
    }
}

fn times(stream: &Stream, duration: Micros, random: &mut StdRng) -> Vec<Micros> {
    let (from, length) = (stream.from.0, stream.end(duration) - stream.from.0);
    let most = stream.count.unwrap_or(u64::MAX) as usize;
    let Some(rate) = stream.rate else { return vec![from; most] };
    let first = rate.per_second;
    let slope = (stream.ramp_to.unwrap_or(rate).per_second - first) / seconds(length);

    // Walks along the expected number of requests so far, and inverts first * t + slope * t^2 / 2.
    let mut expected = 0.0;
    let mut times = Vec::new();
    while times.len() < most {
        match stream.arrivals {
            Arrivals::Steady => expected = times.len() as f64,
            Arrivals::Poisson => expected -= (1.0 - random.random::<f64>()).ln(),
        }
        let rate_then = (first * first + 2.0 * slope * expected).sqrt();
        let elapsed = (2.0 * expected / (first + rate_then) * SECOND as f64).round();
        let elapsed = if expected == 0.0 && first + slope > 0.0 { 0.0 } else { elapsed };
        if elapsed.is_nan() || elapsed >= length as f64 {
            break;
        }
        times.push(from + squeeze(elapsed as Micros, stream.burst));
    }
    times
}

fn squeeze(elapsed: Micros, burst: Option<Burst>) -> Micros {
    let Some(Burst { every, within }) = burst else { return elapsed };
    let into_period = elapsed % every.0;
    elapsed - into_period + (u128::from(into_period) * u128::from(within.0) / u128::from(every.0)) as Micros
}

/// Picks the edge for each request of a stream.
struct Dealer {
    edges: Vec<usize>,
    /// `None` deals in turn.
    weights: Option<WeightedIndex<f64>>,
    move_every: Micros,
    move_by: usize,
}

impl Dealer {
    fn new(stream: &Stream, edges: usize) -> Self {
        let edges = stream.edge_indices(edges);
        let weight =
            |spread: &Spread| if let Spread::Weight(weight) = spread { f64::from(*weight) } else { 0.0 };
        let weights: Vec<f64> = match stream.spread() {
            [Spread::InTurn] => Vec::new(),
            [Spread::Even] => vec![1.0; edges.len()],
            [Spread::Skewed] => (1..=edges.len()).map(|rank| 1.0 / rank as f64).collect(),
            [Spread::Part(part)] => vec![1.0; ((edges.len() as f64 * part).round() as usize).max(1)],
            weights => weights.iter().map(weight).collect(),
        };
        Self {
            move_every: stream.move_every.map_or(Micros::MAX, |every| every.0),
            move_by: if weights.len() < edges.len() { weights.len() } else { 1 },
            weights: WeightedIndex::new(weights).ok(),
            edges,
        }
    }

    fn edge(&self, serial: usize, elapsed: Micros, random: &mut StdRng) -> u32 {
        let position = self.weights.as_ref().map_or(serial, |weights| weights.sample(random));
        let moves = (elapsed / self.move_every) as usize;
        self.edges[(position + moves * self.move_by) % self.edges.len()] as u32
    }
}

/// Whether every edge's expected demand from this stream stays the same throughout `span`.
pub fn is_steady(stream: &Stream, duration: Micros, span: &Range<Micros>) -> bool {
    let (from, until) = (stream.from.0, stream.end(duration));
    if !overlap(&(from..until), span) {
        return true;
    }
    let last = span.end.min(duration) - 1;
    let moves = |every: Micros| (span.start - from) / every != (last - from) / every;
    from <= span.start
        && last < until
        && stream.replay.is_none()
        && stream.count.is_none()
        && stream.ramp_to.is_none()
        && stream.burst.is_none()
        && !stream.move_every.is_some_and(|every| moves(every.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrivals(stream: &str) -> Vec<Arrival> {
        Traffic::generate(&Scenario::example("10/s", stream, ""), 1).arrivals
    }

    fn count(arrivals: &[Arrival], wanted: impl Fn(&Arrival) -> bool) -> usize {
        arrivals.iter().filter(|arrival| wanted(arrival)).count()
    }

    #[test]
    fn steady_traffic_is_evenly_spaced_and_dealt_in_turn() {
        let got = arrivals("rate: 2/s, arrivals: steady, count: 3, from: 1s, spread: in_turn, edges: [2, 4]");
        let got: Vec<_> = got.iter().map(|arrival| (arrival.at, arrival.edge)).collect();
        assert_eq!(got, [(1_000_000, 1), (1_500_000, 3), (2_000_000, 1)]);
    }

    #[test]
    fn poisson_traffic_has_its_rate_and_its_weights() {
        let got = arrivals("rate: 1000/s, spread: [90, 10]");
        assert!((29_400..30_600).contains(&got.len()), "{}", got.len());
        assert!((2_800..3_200).contains(&count(&got, |arrival| arrival.edge == 1)));
        assert_eq!(count(&got, |arrival| arrival.edge > 1), 0);
    }

    #[test]
    fn a_ramp_follows_its_line() {
        let up = arrivals("rate: 0/s, ramp_to: 200/s, arrivals: steady");
        assert_eq!((count(&up, |arrival| arrival.at < 15 * SECOND), up.len()), (750, 3_000));
        let down = arrivals("rate: 200/s, ramp_to: 0/s, arrivals: steady");
        assert_eq!((count(&down, |arrival| arrival.at < 15 * SECOND), down.len()), (2_250, 3_000));
        assert!(arrivals("rate: 0/s, arrivals: steady").is_empty());
    }

    #[test]
    fn a_burst_holds_the_whole_period() {
        let got = arrivals("rate: 100/s, arrivals: steady, burst: {every: 1s, within: 20ms}");
        assert_eq!(count(&got, |arrival| arrival.at % SECOND < 20_000), 3_000);
    }

    #[test]
    fn hopping_traffic_leaves_its_edges_and_is_steady_only_between_hops() {
        let stream = "rate: 100/s, spread: 50%, move_every: 2s";
        assert!(arrivals(stream).iter().all(|it| u64::from(it.edge / 2) == it.at / (2 * SECOND) % 2));
        let stream = &Scenario::example("10/s", stream, "").traffic[0];
        assert!(is_steady(stream, 30 * SECOND, &(2 * SECOND..4 * SECOND)));
        assert!(!is_steady(stream, 30 * SECOND, &(3 * SECOND..5 * SECOND)));
    }
}
