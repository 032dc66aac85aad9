//! Judges a run from the decisions that callers received. It shares no code with the limiter.
//!
//! ```text
//! scenario + history ─► timeline     when faults lasted, and which rules were in force
//!                    ─► rules        which buckets each request names
//!                    ─► reference    what one exact bucket would have decided
//!                    ─► conditions   which promises apply to each decision
//!                    ─► overshoot, refusals, waits, charges, expectations ─► measures
//! ```

mod charges;
mod conditions;
mod expectations;
mod overshoot;
mod reference;
mod refusals;
mod rules;
mod series;
#[cfg(test)]
mod tests;
mod timeline;
mod waits;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use self::reference::Reference;
use self::rules::Match;
pub use self::rules::{Algorithm, BucketName, Limit};
pub use self::series::Series;
use self::timeline::Timeline;
use crate::history::{Call, Decided, History};
use crate::promise::Measure;
use crate::scenario::{Region, Scenario};

/// One request, as one of its buckets saw it.
#[derive(Clone, Copy, Debug)]
struct Hit {
    decision: u32,
    tokens: i64,
    /// The reference refused, and this bucket was one that lacked the tokens.
    short: bool,
    /// The reference's busy period or window.
    spell: u32,
}

#[derive(Debug)]
struct Bucket {
    name: BucketName,
    /// By epoch. `None` where it has no limit.
    limits: Vec<Option<Limit>>,
    /// In order of arrival.
    hits: Vec<Hit>,
    /// The streams that ever name it.
    streams: Vec<usize>,
}

/// What the reference made of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ruling {
    Admitted,
    Refused,
    /// No balance could have admitted it.
    Impossible,
    /// Not a question, so it has no verdict.
    Adjustment,
}

/// The buckets and costs of one call under one epoch's rules.
#[derive(Debug, Default)]
struct Charges {
    buckets: Vec<(usize, i64)>,
    impossible: bool,
}

pub struct Oracle<'a> {
    scenario: &'a Scenario,
    calls: &'a [Call],
    history: &'a History,
    timeline: Timeline,
    buckets: Vec<Bucket>,
    /// By decision.
    rulings: Vec<Ruling>,
}

impl<'a> Oracle<'a> {
    pub fn new(scenario: &'a Scenario, calls: &'a [Call], history: &'a History) -> Result<Self> {
        let timeline = Timeline::new(scenario, history);
        let mut oracle =
            Self { scenario, calls, history, timeline, buckets: Vec::new(), rulings: Vec::new() };
        let charges = oracle.match_calls()?;
        oracle.run_reference(&charges);
        Ok(oracle)
    }

    pub fn measures(&self) -> Vec<Measure> {
        let conditions = self.conditions();
        let mut measures = self.overshoot(&conditions);
        measures.extend(self.refusals(&conditions));
        measures.extend(self.waits(&conditions));
        measures.extend(self.expectations());
        measures.push(self.charges());
        measures
    }

    /// How many requests the reference admitted.
    pub fn reference_admitted(&self) -> usize {
        self.rulings.iter().filter(|ruling| matches!(ruling, Ruling::Admitted | Ruling::Adjustment)).count()
    }

    /// By service and API: how many requests matched no enforced limit, which is usually a misspelling.
    pub fn unlimited(&self) -> BTreeMap<(&str, &str), usize> {
        let mut is_limited = vec![false; self.calls.len()];
        for hit in self.buckets.iter().flat_map(|bucket| &bucket.hits) {
            is_limited[self.decision(hit).call as usize] = true;
        }
        let mut counts = BTreeMap::new();
        for (decision, ruling) in self.history.decisions.iter().zip(&self.rulings) {
            let call = &self.calls[decision.call as usize];
            if !is_limited[decision.call as usize] && *ruling != Ruling::Impossible {
                *counts.entry((call.service.as_str(), call.api.as_str())).or_default() += 1;
            }
        }
        counts
    }

    /// By epoch, then by call.
    fn match_calls(&mut self) -> Result<Vec<Vec<Charges>>> {
        let mut known = HashMap::new();
        let epochs = &self.timeline.epochs;
        let mut by_epoch = Vec::new();
        for (epoch, rules) in epochs.iter().map(|epoch| &epoch.rules).enumerate() {
            let mut by_call = Vec::new();
            for call in self.calls {
                let mut charges = Charges::default();
                for found in rules.matches(call, self.region_of(call))? {
                    let Match::Bucket { name, limit, tokens } = found else {
                        charges.impossible = true;
                        continue;
                    };
                    let index = *known.entry(name.clone()).or_insert_with(|| {
                        let limits = vec![None; epochs.len()];
                        self.buckets.push(Bucket { name, limits, hits: Vec::new(), streams: Vec::new() });
                        self.buckets.len() - 1
                    });
                    let bucket = &mut self.buckets[index];
                    // Requests that claim different templates for one tenant disagree on its limit.
                    if bucket.limits[epoch].is_none_or(|other| other.allowance() < limit.allowance()) {
                        bucket.limits[epoch] = Some(limit);
                    }
                    if !bucket.streams.contains(&call.stream) {
                        bucket.streams.push(call.stream);
                    }
                    charges.impossible |= tokens.max(1) as u64 > limit.burst;
                    charges.buckets.push((index, tokens));
                }
                by_call.push(charges);
            }
            by_epoch.push(by_call);
        }
        Ok(by_epoch)
    }

    fn run_reference(&mut self, charges: &[Vec<Charges>]) {
        let first_limit =
            |bucket: &Bucket| bucket.limits.iter().flatten().next().copied().map(Reference::new);
        let mut references: Vec<Reference> = self.buckets.iter().filter_map(first_limit).collect();
        let mut epoch = 0;
        for (index, decision) in self.history.decisions.iter().enumerate() {
            while epoch < self.timeline.epoch_at(decision.arrived) {
                epoch += 1;
                let utc = self.scenario.utc(self.timeline.epochs[epoch].from);
                for (bucket, reference) in self.buckets.iter().zip(&mut references) {
                    bucket.limits[epoch].into_iter().for_each(|limit| reference.change_limit(limit, utc));
                }
            }
            let Charges { buckets, impossible } = &charges[epoch][decision.call as usize];
            for (bucket, _) in buckets {
                references[*bucket].advance(self.scenario.utc(decision.arrived));
            }
            let ruling = if self.calls[decision.call as usize].adjust {
                Ruling::Adjustment
            } else if *impossible {
                Ruling::Impossible
            } else if buckets.iter().all(|&(bucket, tokens)| references[bucket].admits(tokens)) {
                Ruling::Admitted
            } else {
                Ruling::Refused
            };
            for &(bucket, tokens) in buckets {
                let reference = &mut references[bucket];
                let short = ruling == Ruling::Refused && !reference.admits(tokens);
                self.buckets[bucket].hits.push(Hit {
                    decision: index as u32,
                    tokens,
                    short,
                    spell: reference.spell,
                });
                if matches!(ruling, Ruling::Admitted | Ruling::Adjustment) {
                    reference.spend(tokens);
                }
            }
            self.rulings.push(ruling);
        }
    }

    /// `None` where there is only one.
    fn region_of(&self, call: &Call) -> Option<Region> {
        self.scenario.traffic[call.stream].region.filter(|_| self.scenario.topology.regions > 1)
    }

    /// Whether several regions divide the bucket.
    fn is_global(&self, bucket: &Bucket) -> bool {
        self.scenario.topology.regions > 1 && bucket.name.region.is_none()
    }

    fn decision(&self, hit: &Hit) -> &Decided {
        &self.history.decisions[hit.decision as usize]
    }

    fn ruling(&self, hit: &Hit) -> Ruling {
        self.rulings[hit.decision as usize]
    }

    /// The limit under which the reference judged a hit.
    fn limit(&self, bucket: &Bucket, hit: &Hit) -> Limit {
        bucket.limits[self.timeline.epoch_at(self.decision(hit).arrived)]
            .expect("only a limited bucket is hit")
    }
}

/// Keeps the worst of a bucket's measurements, so that only that one is put into words.
#[derive(Clone, Copy, Debug)]
struct Worst<Place> {
    found: Option<(f64, f64, Place)>,
}

impl<Place> Default for Worst<Place> {
    fn default() -> Self {
        Self { found: None }
    }
}

impl<Place> Worst<Place> {
    fn note(&mut self, amount: f64, base: f64, place: Place) {
        let rank = |amount: f64, base: f64| (amount > 1.0, amount / base.max(1.0));
        if self.found.as_ref().is_none_or(|known| rank(amount, base) > rank(known.0, known.1)) {
            self.found = Some((amount, base, place));
        }
    }
}
