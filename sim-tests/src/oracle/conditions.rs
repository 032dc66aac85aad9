//! Works out, from traffic and faults alone, which promises apply to each decision.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use super::timeline::{REBALANCING, touching};
use super::{Algorithm, Bucket, Hit, Limit, Oracle, Ruling};
use crate::history::{Effect, overlap};
use crate::scenario::{Micros, SECOND, seconds};
use crate::traffic::is_steady;

/// An edge can estimate its demand once it has seen this many requests a second for `WARM_UP`.
const WARM_RATE: usize = 10;
const WARM_UP: Micros = 2 * SECOND;
/// Load is measured over this long, or over the limit's period if that is longer.
const LOAD_SPAN: Micros = 20 * SECOND;
const NEAR_LIMIT: Range<f64> = 0.95..1.10;
/// The smallest share that is promised to cause no false blocks.
const AMPLE_SHARE: f64 = 100.0;
/// A region cannot tell a dead edge from one that is cut off, so a `closed` rule keeps its share this long.
const CLOSED_SHARE_KEPT: Micros = 35 * SECOND;

/// The least rate of a global limit for which false blocks and shortfall are promised.
const AMPLE_GLOBAL_RATE: f64 = 1_000.0;

/// How hard a bucket is pressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pressure {
    /// Up to 95% load, and the reference refuses nothing.
    #[default]
    Calm,
    /// Above 95% load, but the reference refuses nothing.
    Full,
    /// The reference refuses, at up to 110% load.
    NearLimit,
    Overloaded,
}

/// Each field sums up all the buckets of a decision.
#[derive(Clone, Copy, Debug)]
pub(super) struct Condition {
    /// Healthy, and each bucket has had time to refill since the last fault or change of its limit.
    pub settled: bool,
    pub pressure: Pressure,
    /// The most pressed bucket and, of equals, the busiest.
    pub binding: usize,
    /// Some bucket's load is between 95% and 110%.
    pub near_limit: bool,
    /// Some `closed` bucket may be keeping a share for an edge that has died, and so refuses too much.
    pub lacks_a_share: bool,
    /// The edge can estimate its demand for each bucket.
    pub warm: bool,
    /// In a fault, each bucket is `open`, its demand is steady, and the edge has an ample share of it.
    pub sheltered: bool,
    /// Traffic on one of its global buckets has just begun or ended in some region.
    pub moving: bool,
    /// One of its buckets is a small limit that regions divide.
    pub split: bool,
}

pub(super) struct Conditions {
    /// By decision.
    pub of: Vec<Condition>,
    /// By bucket and hit: admitted in an outage by an edge that an `open` rule holds only to the whole limit.
    pub alone: Vec<Vec<bool>>,
    /// By bucket: the stretches in which the reference never recovers from an overload.
    pub overloads: Vec<Vec<Range<Micros>>>,
}

/// The recent arrivals of one bucket at one edge.
#[derive(Default)]
struct Recent {
    /// In the last second, the one before, and the one before that.
    seconds: [VecDeque<Micros>; 3],
    /// When its latest request was refused by this bucket's rule, if it was.
    refusing: Option<Micros>,
}

impl Recent {
    fn is_warm(&mut self, now: Micros) -> bool {
        for age in 0..3 {
            while let Some(time) =
                self.seconds[age].pop_front_if(|time| *time + (age as u64 + 1) * SECOND < now)
            {
                self.seconds.get_mut(age + 1).into_iter().for_each(|older| older.push_back(time));
            }
        }
        self.seconds[0].len() >= WARM_RATE
            && self.seconds[1].len() >= WARM_RATE
            && !self.seconds[2].is_empty()
    }
}

impl Limit {
    /// How long it takes for the past to stop mattering.
    fn memory(&self) -> Micros {
        match self.algorithm {
            Algorithm::TokenBucket if self.count == 0 => 0,
            Algorithm::TokenBucket => (self.burst as f64 / self.per_second() * SECOND as f64) as Micros,
            Algorithm::FixedWindow => self.period.nominal(),
            Algorithm::SlidingWindow => 2 * self.period.nominal(),
        }
    }
}

impl Oracle<'_> {
    pub(super) fn conditions(&self) -> Conditions {
        let of = self.history.decisions.iter().map(|decision| Condition {
            settled: self.timeline.is_healthy(&(decision.arrived..decision.answered + 1)),
            pressure: Pressure::Calm,
            binding: usize::MAX,
            near_limit: false,
            lacks_a_share: false,
            warm: true,
            sheltered: true,
            moving: false,
            split: false,
        });
        let mut conditions = Conditions { of: of.collect(), alone: Vec::new(), overloads: Vec::new() };
        for (index, bucket) in self.buckets.iter().enumerate() {
            self.note_changes(bucket, &mut conditions.of);
            if self.is_global(bucket) {
                self.note_moves(bucket, &mut conditions.of);
            }
            conditions.overloads.push(self.note_pressure(index, &mut conditions.of));
            conditions.alone.push(self.note_edges(bucket, &mut conditions.of));
        }
        conditions
    }

    /// The spans in which edges may disagree on a bucket's limit.
    pub(super) fn changes_of<'s>(&'s self, bucket: &'s Bucket) -> impl Iterator<Item = &'s Range<Micros>> {
        let pairs = bucket.limits.windows(2).zip(&self.timeline.epochs[1..]);
        pairs.filter(|(limits, _)| limits[0] != limits[1]).map(|(_, epoch)| &epoch.arriving)
    }

    fn note_changes(&self, bucket: &Bucket, conditions: &mut [Condition]) {
        let memory = bucket.limits.iter().flatten().map(Limit::memory).max().unwrap_or(0);
        let lost_edges = self.history.faults.iter().filter(|fault| fault.effect == Effect::EdgeLost);
        let shares_kept: Vec<_> =
            lost_edges.map(|fault| fault.from..fault.from + CLOSED_SHARE_KEPT).collect();
        for hit in &bucket.hits {
            let (decision, condition) = (self.decision(hit), &mut conditions[hit.decision as usize]);
            let limit = self.limit(bucket, hit);
            let past = decision.arrived.saturating_sub(memory)..decision.answered + 1;
            let changed = self.changes_of(bucket).any(|change| overlap(change, &past));
            let faults = touching(&self.timeline.disturbances, &past);
            condition.lacks_a_share |= limit.closed && shares_kept.iter().any(|kept| overlap(kept, &past));
            condition.settled &= !changed && faults.is_empty();
            let in_first_fault = matches!(faults, [fault] if fault.contains(&decision.arrived));
            condition.sheltered &= !changed && in_first_fault;
        }
    }

    fn note_moves(&self, bucket: &Bucket, conditions: &mut [Condition]) {
        let streams = bucket.streams.iter().map(|stream| &self.scenario.traffic[*stream]);
        let moves: Vec<Micros> =
            streams.flat_map(|it| [it.from.0, it.end(self.scenario.duration.0)]).collect();
        for hit in &bucket.hits {
            let (arrived, condition) = (self.decision(hit).arrived, &mut conditions[hit.decision as usize]);
            // Shares stand still in a fault, so a move just before one, or in it, lasts as long.
            let since = self.timeline.disturbance_at(arrived).map_or(arrived, |fault| fault.start);
            condition.moving |= moves.iter().any(|at| *at <= arrived && since < at + REBALANCING);
            condition.split |= self.limit(bucket, hit).per_second() < AMPLE_GLOBAL_RATE;
        }
    }

    /// Demand counts only what the other rules admit.
    fn demand(&self, hit: &Hit) -> f64 {
        if hit.short || self.ruling(hit) == Ruling::Admitted { hit.tokens as f64 } else { 0.0 }
    }

    fn note_pressure(&self, index: usize, conditions: &mut [Condition]) -> Vec<Range<Micros>> {
        let bucket = &self.buckets[index];
        let times: Vec<Micros> = bucket.hits.iter().map(|hit| self.decision(hit).arrived).collect();
        let mut demand_before = vec![0.0];
        bucket
            .hits
            .iter()
            .for_each(|hit| demand_before.push(demand_before[demand_before.len() - 1] + self.demand(hit)));
        let duration = self.scenario.duration.0;

        // The load over some hits, less and plus two standard deviations of a Poisson count.
        let load = |hits: Range<usize>, length: Micros, limit: &Limit| {
            let load = (demand_before[hits.end] - demand_before[hits.start])
                / (limit.per_second() * seconds(length));
            let noise = (2.0 / (hits.len() as f64).sqrt()).min(0.1);
            load * (1.0 - noise)..load * (1.0 + noise)
        };

        let mut overloads = Vec::new();
        let (mut first, mut last_spell_refused) = (0, false);
        for spell in bucket.hits.chunk_by(|a, b| a.spell == b.spell) {
            let hits = first..first + spell.len();
            first = hits.end;
            let (limit, span) = (self.limit(bucket, &spell[0]), times[hits.start]..times[hits.end - 1] + 1);
            let refuses = spell.iter().any(|hit| hit.short);
            let inherits = std::mem::replace(&mut last_spell_refused, refuses)
                && limit.algorithm == Algorithm::SlidingWindow;
            let length = (span.end - span.start).max(limit.period.nominal().min(duration));
            let is_overloaded = refuses && load(hits.clone(), length, &limit).start > NEAR_LIMIT.end;
            overloads.extend(is_overloaded.then_some(span));

            for (hit, time) in spell.iter().zip(&times[hits]) {
                let limit = self.limit(bucket, hit);
                let length = LOAD_SPAN.min(duration).max(limit.period.nominal());
                let from = time.saturating_sub(length / 2).min(duration.saturating_sub(length));
                let around =
                    times.partition_point(|it| *it < from)..times.partition_point(|it| *it < from + length);
                let load = load(around, length, &limit);
                let pressure = match (is_overloaded, refuses || inherits) {
                    (true, _) => Pressure::Overloaded,
                    (_, true) => Pressure::NearLimit,
                    _ if load.start > NEAR_LIMIT.start => Pressure::Full,
                    _ => Pressure::Calm,
                };
                let condition = &mut conditions[hit.decision as usize];
                condition.near_limit |= load.end >= NEAR_LIMIT.start && load.start <= NEAR_LIMIT.end;
                let rank = |pressure: Pressure, bucket: Option<&Bucket>| {
                    (pressure.min(Pressure::NearLimit), bucket.map(|bucket| bucket.hits.len()))
                };
                if rank(pressure, Some(bucket))
                    > rank(condition.pressure, self.buckets.get(condition.binding))
                {
                    (condition.pressure, condition.binding) = (pressure, index);
                }
            }
        }
        overloads
    }

    fn note_edges(&self, bucket: &Bucket, conditions: &mut [Condition]) -> Vec<bool> {
        let mut edges: BTreeMap<u32, Recent> = BTreeMap::new();
        let (mut latest_disturbance, mut shares) = (None, HashMap::new());
        let mut alone = Vec::with_capacity(bucket.hits.len());
        for hit in &bucket.hits {
            let (decision, limit) = (self.decision(hit), self.limit(bucket, hit));
            let disturbance = self.timeline.disturbance_at(decision.answered);
            if let Some(span) = disturbance.filter(|span| Some(span.start) > latest_disturbance) {
                latest_disturbance = Some(span.start);
                shares = self.shares(bucket, &mut edges, span);
            }
            let share = disturbance.and(shares.get(&decision.process));
            alone.push(decision.outage && disturbance.is_some() && !limit.closed && share.is_none());

            let recent = edges.entry(decision.process).or_default();
            let condition = &mut conditions[hit.decision as usize];
            condition.warm &= recent.is_warm(decision.arrived);
            condition.sheltered &=
                !limit.closed && share.is_some_and(|part| part * limit.burst as f64 >= AMPLE_SHARE);
            recent.seconds[0].push_back(decision.arrived);
            recent.refusing =
                (decision.refused_by.as_deref() == Some(&bucket.name.rule)).then_some(decision.answered);
        }
        alone
    }

    /// The processes that had a share when a disturbance began, each with its part of the demand.
    /// Nobody's counts if demand or the limit moves before the disturbance is over.
    fn shares(
        &self,
        bucket: &Bucket,
        edges: &mut BTreeMap<u32, Recent>,
        disturbance: &Range<Micros>,
    ) -> HashMap<u32, f64> {
        let watched = disturbance.start.saturating_sub(WARM_UP + SECOND)..disturbance.end;
        let stream_is_steady =
            |index: &usize| is_steady(&self.scenario.traffic[*index], self.scenario.duration.0, &watched);
        if !bucket.streams.iter().all(stream_is_steady)
            || self.history.reroutes.iter().any(|time| watched.contains(time))
            || self.changes_of(bucket).any(|change| overlap(change, &watched))
        {
            return HashMap::new();
        }
        let mut shares = HashMap::new();
        let mut total = 0.0;
        for (process, recent) in edges {
            let is_refusing = recent.refusing.is_some_and(|time| time + WARM_UP >= disturbance.start);
            let has_share = recent.is_warm(disturbance.start) || is_refusing;
            let seen = recent.seconds.iter().map(VecDeque::len).sum::<usize>() as f64;
            total += seen;
            shares.extend(has_share.then_some((*process, seen)));
        }
        shares.values_mut().for_each(|share| *share /= total);
        shares
    }
}
