//! How often and how long callers waited, and the deadlines that the region has to meet.

use super::conditions::{Condition, Conditions};
use super::{Oracle, Ruling};
use crate::history::{Decided, Effect, Injected, overlap};
use crate::promise::{Measure, Promise};
use crate::scenario::{Change, MILLISECOND, Micros, seconds};

/// The wait that 99% of the decisions stayed within, and how many there were.
pub(super) fn p99_wait<'a>(decisions: impl Iterator<Item = &'a Decided>) -> Option<(Micros, usize)> {
    let mut waits: Vec<Micros> =
        decisions.filter(|it| !it.frozen).map(|it| it.answered - it.arrived).collect();
    let count = waits.len();
    // Like every tolerance, it is 1% or one request, whichever is larger.
    let rank = count.checked_sub(1)?.saturating_sub((count / 100).max(1));
    Some((*waits.select_nth_unstable(rank).1, count))
}

impl Oracle<'_> {
    pub(super) fn waits(&self, conditions: &Conditions) -> Vec<Measure> {
        let mut measures = self.flawed_shares("waited", conditions, |decision, ruling, condition| {
            let promise = if condition.near_limit { Promise::WaitedNearLimit } else { Promise::Waited };
            let is_covered = condition.settled
                && condition.warm
                && condition.binding != usize::MAX
                && !(condition.moving || condition.split);
            (is_covered && ruling != Ruling::Adjustment).then_some((promise, decision.waited))
        });

        let decisions = &self.history.decisions;
        let is_healthy = |it: &Decided| self.timeline.is_healthy(&(it.arrived..it.answered + 1));
        for promise in [Promise::AddedWait, Promise::ColdKeyWait, Promise::OutageWait] {
            let covered = decisions.iter().zip(&conditions.of).filter(|(decision, condition)| {
                promise
                    == match condition {
                        _ if !is_healthy(decision) => Promise::OutageWait,
                        Condition { warm: true, .. } => Promise::AddedWait,
                        Condition { warm: false, .. } => Promise::ColdKeyWait,
                    }
            });
            let covered = covered.map(|(decision, _)| decision);
            // Of a few hundred decisions, the percentile hides how near it was to a miss.
            let slow =
                covered.clone().filter(|it| !it.frozen && it.answered - it.arrived > MILLISECOND).count();
            measures.extend(p99_wait(covered).map(|(wait, count)| {
                Measure::time(promise, wait, format!("{slow} of {count} decisions took over 1 ms"))
            }));
        }

        let longest = decisions.iter().filter(|it| !it.frozen).max_by_key(|it| it.answered - it.arrived);
        measures.extend(longest.map(|it| {
            let detail = format!("the request at {:.3} s", seconds(it.arrived));
            Measure::time(Promise::LongestWait, it.answered - it.arrived, detail)
        }));

        let unexplained = decisions.iter().filter(|decision| decision.outage && is_healthy(decision));
        let unexplained: Vec<_> = unexplained.map(|it| format!("at {:.3} s", seconds(it.arrived))).collect();
        measures.push(Measure::violations(Promise::OutageWhileHealthy, &unexplained));

        measures.extend(self.rule_changes());
        measures.extend(self.failovers());
        measures
    }

    fn rule_changes(&self) -> impl Iterator<Item = Measure> {
        self.history.changes.iter().filter_map(|changed| {
            let reached = changed.reached_edges?;
            let detail = format!("the change at {:.3} s", seconds(changed.issued));
            let promise = match (self.scenario.topology.regions, &changed.change) {
                (1, _) => Promise::RuleChange,
                (_, Change::Override(_)) => Promise::OverrideEverywhere,
                (_, _) => Promise::RuleEverywhere,
            };
            let is_in_the_way = |fault: &Injected| {
                overlap(
                    &(fault.from..fault.until + self.scenario.topology.recovery()),
                    &(changed.issued..reached + 1),
                ) && (promise, fault.effect) != (Promise::OverrideEverywhere, Effect::CoordinatorOnly)
            };
            let is_healthy = !self.history.faults.iter().any(is_in_the_way);
            is_healthy.then(|| Measure::time(promise, reached - changed.issued, detail))
        })
    }

    /// Only a loss that no other fault muddies is timed.
    fn failovers(&self) -> impl Iterator<Item = Measure> {
        let (faults, recovery) = (&self.history.faults, self.scenario.topology.recovery());
        faults.iter().filter(|fault| fault.effect == Effect::LeaderLost).filter_map(move |fault| {
            let span = fault.from..fault.until.min(fault.from + recovery);
            let overlapping =
                faults.iter().filter(|other| overlap(&(other.from..other.until + recovery), &span));
            let outages = self.history.decisions.iter().filter(|it| it.outage && span.contains(&it.arrived));
            let last = outages.map(|decision| decision.arrived).max().unwrap_or(fault.from);
            let detail = format!("{} at {:.3} s", fault.what, seconds(fault.from));
            (overlapping.count() == 1)
                .then(|| Measure::time(Promise::GrantsResume, last - fault.from, detail))
        })
    }
}
