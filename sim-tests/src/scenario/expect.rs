//! What a scenario expects beyond the promises, and the targets that it sets for them.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::Scenario;
use super::values::{Between, Percent, Time};
use crate::promise::{Promise, Unit};

/// Counts among the requests that arrived in a span, or what the region says of a bucket at the end.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expectation {
    /// The default is all traffic.
    pub traffic: Option<String>,
    #[serde(default)]
    pub from: Time,
    pub until: Option<Time>,
    pub admitted: Option<Between>,
    pub refused: Option<Between>,
    pub outage: Option<Between>,
    pub unanswered: Option<Between>,
    pub p99_wait: Option<Time>,

    pub rule: Option<String>,
    #[serde(default)]
    pub key: BTreeMap<String, String>,
    pub used: Option<Between>,
    pub would_throttle: Option<Between>,
}

impl Expectation {
    pub(super) fn check(&self, scenario: &Scenario) -> Result<()> {
        let counts = [self.admitted, self.refused, self.outage, self.unanswered];
        let of_callers = counts.iter().any(Option::is_some) || self.p99_wait.is_some();
        let of_region = self.used.or(self.would_throttle).is_some();
        ensure!(of_callers || of_region, "it expects nothing; add `admitted`, `refused` or another count");
        ensure!(
            of_region == self.rule.is_some(),
            "`rule` goes with `used` or `would_throttle`, and they need it"
        );
        ensure!(self.from.0 < self.until.unwrap_or(scenario.duration).0, "`from` is not before the end");
        if let Some(name) = &self.traffic {
            let exists = scenario.traffic.iter().any(|stream| stream.name == self.traffic);
            ensure!(exists, "no traffic is named {name:?}");
        }
        Ok(())
    }
}

/// Replaces a promise's target in one scenario.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    at_most: String,
    /// Why this traffic cannot meet the usual target. A tighter one needs no reason.
    pub because: Option<String>,
}

impl Target {
    /// In the unit of the promise.
    pub fn bound(&self, promise: Promise) -> Result<f64> {
        match promise.terms().unit {
            Unit::Fraction => self.at_most.parse().map(|Percent(part)| part),
            Unit::Milliseconds => self.at_most.parse().map(|Time(time)| time as f64 / 1e3),
            Unit::Violations => bail!("it is an invariant, and has no target to change"),
        }
        .map_err(|error| anyhow!(error))
    }

    pub(super) fn check(&self, promise: Promise) -> Result<()> {
        let (bound, terms) = (self.bound(promise)?, promise.terms());
        ensure!(
            terms.contract.is_none_or(|most| bound <= most),
            "it is past the contract, which is never waived"
        );
        let is_looser = terms.target.is_some_and(|usual| bound > usual);
        ensure!(!is_looser || self.because.is_some(), "it is looser than usual, so it needs a `because`");
        Ok(())
    }
}
