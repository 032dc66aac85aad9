//! Recognises traffic that comes in bursts, which what suits steady traffic serves badly.

use crate::bounds::{BURST_GAP, BURSTY_FOR, DEMAND_SETTLES_IN};
use crate::units::Moment;

/// Demand over this many times the rate is overload, even allowing for how bursts swing its estimate.
const OVERLOAD: f32 = 1.3;

#[derive(Clone, Debug, Default)]
pub(super) struct Bursts {
    ran_out_at: Moment,
    steep_until: Moment,
    has_refilled: bool,
    dried_at: Moment,
    cycles_until: Moment,
    load: f32,
    /// The estimate of demand dips when traffic moves to other edges.
    overload_trusted_until: Moment,
    exhausted_until: Moment,
}

impl Bursts {
    /// A request waited at an edge that had only just reported.
    pub fn note_ran_out(&mut self, now: Moment) {
        if BURST_GAP.contains(&now.since(self.ran_out_at)) {
            self.steep_until = now + BURSTY_FOR;
        }
        self.ran_out_at = now;
    }

    pub const fn note_half_full(&mut self) {
        self.has_refilled = true;
    }

    pub fn note_dry(&mut self, now: Moment) {
        if std::mem::take(&mut self.has_refilled) && now.since(self.dried_at) >= BURST_GAP.start {
            if now.since(self.dried_at) < BURST_GAP.end {
                self.cycles_until = now + BURST_GAP.end;
            }
            self.dried_at = now;
        }
    }

    /// `load` is demand over rate.
    pub fn note_load(&mut self, load: f64, now: Moment) {
        self.load = load as f32;
        if self.is_overloaded() {
            self.overload_trusted_until = now + DEMAND_SETTLES_IN;
        }
    }

    pub const fn is_overloaded(&self) -> bool {
        self.load > OVERLOAD
    }

    /// A window has refused a request that it had no token for. That counts `until` then, if demand is over the rate.
    pub fn note_exhausted(&mut self, now: Moment, until: Moment) {
        if self.load > 1.0 || now < self.overload_trusted_until {
            self.exhausted_until = until;
        }
    }

    pub fn is_exhausted(&self, now: Moment) -> bool {
        now < self.exhausted_until
    }

    /// Bursts outrun renewals, so edges need more in hand when one begins.
    pub fn are_steep(&self, now: Moment) -> bool {
        now < self.steep_until || self.overload(now)
    }

    /// Each burst empties the bucket, and it refills in between. Asking would only delay the refusals.
    pub fn overload(&self, now: Moment) -> bool {
        self.is_overloaded() && now < self.cycles_until
    }
}
