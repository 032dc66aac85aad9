//! What was refused that the reference admits: false blocks and shortfall.

use std::collections::BTreeMap;

use super::conditions::{Condition, Conditions, Pressure};
use super::{Oracle, Ruling, Worst};
use crate::history::Decided;
use crate::promise::{Measure, Promise};
use crate::scenario::{Micros, seconds};

/// How many decisions had some flaw, out of those that a promise covers.
#[derive(Clone, Copy, Default)]
struct Share {
    flawed: u64,
    covered: u64,
    first_flaw: Option<Micros>,
}

impl Oracle<'_> {
    pub(super) fn refusals(&self, conditions: &Conditions) -> Vec<Measure> {
        let mut measures = self.flawed_shares("refused", conditions, |decision, ruling, condition| {
            let promise = match (condition.settled && !condition.lacks_a_share, condition.sheltered) {
                (true, _) if condition.moving => Promise::FalseBlocksWhileMoving,
                (true, _) if condition.split => Promise::FalseBlocksSplit,
                (true, _) => Promise::FalseBlocks,
                (_, true) if !(condition.moving || condition.split) => Promise::FalseBlocksUnderFaults,
                _ => return None,
            };
            let is_covered = ruling == Ruling::Admitted && condition.pressure == Pressure::Calm;
            // An edge may still have a limit that the reference has just lifted.
            let is_lifted = condition.binding == usize::MAX && self.rules_are_changing(decision.arrived);
            (is_covered && !is_lifted).then_some((promise, !decision.admitted()))
        });
        measures.extend(self.shortfall(conditions));

        let decisions = self.history.decisions.iter().zip(&self.rulings);
        let impossible = decisions
            .filter(|(it, ruling)| **ruling == Ruling::Impossible && !self.rules_are_changing(it.arrived));
        let impossible: Vec<&Decided> = impossible.map(|(decision, _)| decision).collect();
        if !impossible.is_empty() {
            let admitted = impossible.iter().filter(|decision| decision.admitted());
            let admitted: Vec<_> =
                admitted.map(|it| format!("admitted at {:.3} s", seconds(it.arrived))).collect();
            measures.push(Measure::violations(Promise::CertainRefusals, &admitted));
        }
        measures
    }

    fn rules_are_changing(&self, time: Micros) -> bool {
        self.timeline.epochs.iter().any(|epoch| epoch.arriving.contains(&time))
    }

    /// `classify` says which promise covers a decision, and whether it is flawed. Each bucket is measured
    /// by itself and all traffic together, since one token per bucket could hide a lot among many buckets.
    pub(super) fn flawed_shares(
        &self,
        flaw: &str,
        conditions: &Conditions,
        classify: impl Fn(&Decided, Ruling, &Condition) -> Option<(Promise, bool)>,
    ) -> Vec<Measure> {
        let mut worst: BTreeMap<Promise, Worst<(Option<usize>, Share)>> = BTreeMap::new();
        let mut measure = |bucket: Option<usize>, decisions: &mut dyn Iterator<Item = usize>| {
            let mut shares: BTreeMap<Promise, Share> = BTreeMap::new();
            for index in decisions {
                let decision = &self.history.decisions[index];
                let Some((promise, is_flawed)) =
                    classify(decision, self.rulings[index], &conditions.of[index])
                else {
                    continue;
                };
                let share = shares.entry(promise).or_default();
                share.covered += 1;
                share.flawed += u64::from(is_flawed);
                share.first_flaw = share.first_flaw.or(is_flawed.then_some(decision.arrived));
            }
            for (promise, share) in shares {
                worst.entry(promise).or_default().note(
                    share.flawed as f64,
                    share.covered as f64,
                    (bucket, share),
                );
            }
        };
        measure(None, &mut (0..self.rulings.len()));
        for (index, bucket) in self.buckets.iter().enumerate() {
            measure(Some(index), &mut bucket.hits.iter().map(|hit| hit.decision as usize));
        }

        let describe = |(promise, worst): (Promise, Worst<(Option<usize>, Share)>)| {
            let (flawed, covered, (bucket, share)) = worst.found?;
            let name = bucket.map_or("all traffic".into(), |bucket| self.buckets[bucket].name.to_string());
            let first = share.first_flaw.map(|time| format!(", the first at {:.3} s", seconds(time)));
            let detail = format!("{name}: {flawed} of {covered} {flaw}{}", first.unwrap_or_default());
            Some(Measure::fraction(promise, flawed, covered, detail))
        };
        worst.into_iter().filter_map(describe).collect()
    }

    fn shortfall(&self, conditions: &Conditions) -> Vec<Measure> {
        let mut measures = Vec::new();
        for (index, bucket) in self.buckets.iter().enumerate() {
            // Tokens that the reference admitted, tokens that the limiter did, and the allowance.
            let mut sums: BTreeMap<Promise, (i64, i64, f64)> = BTreeMap::new();
            for hit in &bucket.hits {
                let (condition, ruling) = (conditions.of[hit.decision as usize], self.ruling(hit));
                if !condition.settled
                    || condition.lacks_a_share
                    || condition.binding != index
                    || ruling == Ruling::Adjustment
                {
                    continue;
                }
                let promise = match condition.pressure {
                    Pressure::Calm => continue,
                    _ if condition.split => Promise::ShortfallSplit,
                    _ if condition.moving => continue,
                    Pressure::Full | Pressure::NearLimit => Promise::ShortfallNearLimit,
                    Pressure::Overloaded => Promise::Shortfall,
                };
                let sum = sums.entry(promise).or_default();
                sum.0 += if ruling == Ruling::Admitted { hit.tokens } else { 0 };
                sum.1 += if self.decision(hit).admitted() { hit.tokens } else { 0 };
                sum.2 = self.limit(bucket, hit).allowance();
            }
            measures.extend(sums.into_iter().map(|(promise, (reference, admitted, allowance))| {
                // Like overshoot, it is judged over 10 s at least.
                let base = allowance.max(reference as f64);
                let detail =
                    format!("{}: {admitted} admitted, and {reference} by the reference", bucket.name);
                Measure::fraction(promise, (reference - admitted) as f64, base, detail)
            }));
        }
        measures
    }
}
