//! Compares what the region has charged to each quota with what callers were given.

use super::reference::window;
use super::{Algorithm, Bucket, Oracle, Ruling};
use crate::history::Effect;
use crate::promise::{Measure, Promise};

impl Oracle<'_> {
    pub(super) fn charges(&self) -> Measure {
        let violations: Vec<String> =
            self.buckets.iter().filter_map(|bucket| self.mischarge(bucket)).collect();
        Measure::violations(Promise::Conservation, &violations)
    }

    /// Only a window that spans the whole run forgets nothing, so only there must the two be equal.
    fn mischarge(&self, bucket: &Bucket) -> Option<String> {
        let limit = bucket.limits[0].filter(|limit| limit.algorithm == Algorithm::FixedWindow)?;
        let spans_run =
            window(limit.period, self.scenario.utc(0)).contains(&self.scenario.utc(self.history.ended));
        let is_adjusted = bucket.hits.iter().any(|hit| self.ruling(hit) == Ruling::Adjustment);
        if !spans_run || is_adjusted || self.changes_of(bucket).next().is_some() {
            return None;
        }
        let charged = *self
            .history
            .charged
            .get(&(self.decision(bucket.hits.first()?).call, bucket.name.rule.clone()))?;
        let admitted = |in_outage: bool| -> i64 {
            let hits = bucket
                .hits
                .iter()
                .filter(|hit| self.decision(hit).admitted() && self.decision(hit).outage == in_outage);
            hits.map(|hit| hit.tokens).sum()
        };
        let (granted, in_outage) = (admitted(false), admitted(true));
        // An edge that dies takes with it the tokens that it held, and word of what it admitted in an outage.
        let is_exact = !self.history.faults.iter().any(|fault| fault.effect == Effect::EdgeLost);
        let least = if is_exact { granted + in_outage } else { granted };
        // Past the limit, the ledger need not keep count.
        let is_wrong = charged < least.min(limit.count as i64) || (is_exact && charged > least);
        is_wrong.then(|| format!("{}: {charged} charged, but {} admitted", bucket.name, granted + in_outage))
    }
}
