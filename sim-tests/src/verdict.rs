//! One verdict per promise.

use serde::Serialize;

use crate::promise::{Measure, Promise, Unit};
use crate::scenario::Scenario;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// A figure with no bound.
    Reported,
    Held,
    /// Past the usual target, but within one that the scenario gives a reason for.
    Excused,
    MissedTarget,
    BrokeContract,
}

impl Status {
    pub fn is_failure(self) -> bool {
        self >= Self::MissedTarget
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Reported => "info",
            Self::Held => "held",
            Self::Excused => "excused",
            Self::MissedTarget => "MISSED",
            Self::BrokeContract => "BROKEN",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub promise: Promise,
    pub status: Status,
    pub unit: Unit,
    pub figure: f64,
    /// The figure is past the target, but by no more than the one token that every tolerance allows.
    pub within_one_token: bool,
    pub target: Option<f64>,
    pub contract: Option<f64>,
    pub detail: String,
    pub because: Option<String>,
}

impl Verdict {
    fn of(measure: Measure, scenario: &Scenario) -> Self {
        let (promise, terms) = (measure.promise, measure.promise.terms());
        let own = scenario.targets.get(&promise);
        let target = own.and_then(|own| own.bound(promise).ok()).or(terms.target);
        let exceeds = |bound: Option<f64>| bound.is_some_and(|bound| !measure.is_within(bound));
        let status = match target {
            _ if exceeds(terms.contract) => Status::BrokeContract,
            _ if exceeds(target) => Status::MissedTarget,
            _ if exceeds(terms.target) => Status::Excused,
            Some(_) => Status::Held,
            None => Status::Reported,
        };
        let figure = measure.figure();
        Self {
            promise,
            status,
            unit: terms.unit,
            figure,
            within_one_token: status == Status::Held && target.is_some_and(|target| figure > target + 1e-9),
            target,
            contract: terms.contract,
            detail: measure.detail,
            because: own.and_then(|own| own.because.clone()).filter(|_| status == Status::Excused),
        }
    }

    /// One token of a tiny allowance is a large percentage, which must not hide the figures that matter.
    pub fn is_worse_than(&self, other: &Self) -> bool {
        (self.status, !self.within_one_token, self.figure)
            > (other.status, !other.within_one_token, other.figure)
    }

    pub fn shown_figure(&self) -> String {
        if self.within_one_token { "1 token".into() } else { self.unit.show(self.figure) }
    }

    pub fn explanation(&self) -> String {
        self.because
            .as_ref()
            .map_or_else(|| self.detail.clone(), |why| format!("{} ({})", self.detail, why.trim()))
    }

    pub fn shown_bounds(&self) -> [String; 2] {
        [self.target, self.contract].map(|bound| bound.map(|bound| self.unit.show(bound)).unwrap_or_default())
    }
}

/// The worst measurement of each promise that the run put to the test.
pub fn judge(measures: Vec<Measure>, scenario: &Scenario) -> Vec<Verdict> {
    let mut worst = std::collections::BTreeMap::new();
    for verdict in measures.into_iter().map(|measure| Verdict::of(measure, scenario)) {
        if worst.get(&verdict.promise).is_none_or(|known| verdict.is_worse_than(known)) {
            worst.insert(verdict.promise, verdict);
        }
    }
    worst.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(promise: Promise, amount: f64, base: f64, targets: &str) -> Status {
        let measure = Measure::fraction(promise, amount, base, String::new());
        judge(vec![measure], &Scenario::example("1/s", "count: 1", targets))[0].status
    }

    #[test]
    fn a_tolerance_is_its_percentage_or_one_token() {
        assert_eq!(status(Promise::Overshoot, 55.0, 1100.0, ""), Status::Held);
        assert_eq!(status(Promise::Overshoot, 56.0, 1100.0, ""), Status::MissedTarget);
        assert_eq!(status(Promise::Overshoot, 111.0, 1100.0, ""), Status::BrokeContract);
        assert_eq!(status(Promise::Overshoot, 1.0, 5.0, ""), Status::Held);
        assert_eq!(status(Promise::Overshoot, 2.0, 5.0, ""), Status::BrokeContract);
        assert_eq!(status(Promise::OvershootLongPeriod, 1.0, 1000.0, ""), Status::MissedTarget);
    }

    #[test]
    fn a_scenario_can_tighten_a_target_or_excuse_it() {
        assert_eq!(
            status(Promise::Overshoot, 2.0, 100.0, "targets: {overshoot: {at_most: 1%}}"),
            Status::MissedTarget
        );
        let excuse = "targets: {waited: {at_most: 5%, because: spikes}}";
        assert_eq!(status(Promise::Waited, 40.0, 1000.0, excuse), Status::Excused);
        assert_eq!(status(Promise::Waited, 60.0, 1000.0, excuse), Status::MissedTarget);
    }
}
