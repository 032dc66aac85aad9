//! When a bucket counts as dry, and when its edges should stop asking.

use std::time::Duration;

use allot_rules::Algorithm;

use super::bucket::Bucket;
use crate::bounds::{DRY_FOR, RENEW_EVERY};
use crate::units::{Micro, Moment};

impl Bucket {
    /// A short fixed window that is overloaded will run dry again, however full it starts.
    pub(super) fn dries_every_window(&self) -> bool {
        self.balance.limit.algorithm == Algorithm::FixedWindow
            && !self.whole_budget().is_exact()
            && self.live.bursts.is_overloaded()
    }

    /// Pacing refuses some requests while tokens wait at other edges. A token bucket keeps those for later, but a
    /// window loses them when it ends, so it is paced only when there is demand to spare, or that loss is slight.
    pub(super) fn is_paced(&self, now: Moment) -> bool {
        let bursts = &self.live.bursts;
        self.is_dry(now)
            && (!self.whole_budget().has_windows() || bursts.is_overloaded() || bursts.is_exhausted(now))
    }

    /// A sliding window of which a token at each edge is under 1%.
    fn slides_with_little_loss(&self) -> bool {
        self.balance.limit.algorithm == Algorithm::SlidingWindow
            && self.budget().capacity.whole() >= 100 * self.holdings.len() as u64
    }

    /// Whether the pool has two thirds of a second's refill, or of the burst if that is less. A slow bucket needs
    /// two tokens, so that its next one does not end the pacing.
    pub(super) fn has_recovered(&self) -> bool {
        let budget = self.budget();
        let room = budget.capacity + budget.stretch();
        self.pool()
            >= room.min(budget.refill_in(RENEW_EVERY).max(Micro::tokens(4))).scale(2, 3).max(Micro::tokens(2))
    }

    pub(super) fn is_dry(&self, now: Moment) -> bool {
        now < self.balance.dry_until && (self.dries_every_window() || !self.has_recovered())
    }

    pub(super) fn time_until_pool_has(&self, tokens: u64) -> Duration {
        self.pool_meter().time_until(&self.budget(), Micro::tokens(tokens)).unwrap_or(RENEW_EVERY)
    }

    pub(super) fn mark_dry(&mut self, now: Moment) {
        let period = Duration::from_secs(self.balance.limit.period.nominal_seconds());
        let lasts = if self.dries_every_window() { period } else { DRY_FOR };
        if !self.whole_budget().has_windows() {
            self.live.bursts.note_dry(now);
        } else if self.slides_with_little_loss() && !self.is_paced(now) {
            // Pacing causes refusals of its own, so those must not prolong it.
            self.live.bursts.note_exhausted(now, now + period);
        }
        self.balance.dry_until = now + self.time_until_pool_has(1) + lasts;
    }
}
