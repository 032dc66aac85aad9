//! A limit, or a share of one, in the units of bucket arithmetic.

use std::time::Duration;

use allot_rules::{Algorithm, Limit, Period};

use crate::bounds::{
    ALLOWANCE_SPAN, BURSTY_ESCROW_PERCENT, CREDIT_PERCENT, ESCROW_PERCENT, EXACT_ESCROW_DIVISOR,
    LONGEST_INEXACT_PERIOD, UNCOMMITTED_PERCENT, WINDOW_OVERDRAFT_PER_MILLE,
};
use crate::calendar::SECOND_NS;
use crate::global::RegionShare;
use crate::units::{Micro, Share};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub(crate) algorithm: Algorithm,
    pub(crate) period: Period,
    /// Refill per period.
    pub(crate) count: Micro,
    pub(crate) capacity: Micro,
    /// The least that a tiny burst stretches to.
    least_room: Micro,
}

impl Budget {
    pub fn of(limit: &Limit) -> Self {
        let capacity = if limit.algorithm == Algorithm::TokenBucket { limit.burst } else { limit.count };
        Self {
            algorithm: limit.algorithm,
            period: limit.period,
            count: Micro::tokens(limit.count),
            capacity: Micro::tokens(capacity),
            least_room: Micro::tokens(2),
        }
    }

    #[must_use]
    pub fn part(self, share: Share) -> Self {
        let [count, capacity, least_room] =
            [self.count, self.capacity, self.least_room].map(|it| share.of(it));
        Self { count, capacity, least_room, ..self }
    }

    /// A region's part of a global limit.
    pub(crate) fn of_region(self, share: RegionShare) -> Self {
        let [count, capacity, least_room] =
            [self.count, self.capacity, self.least_room].map(|it| share.of(it));
        Self { count, capacity, least_room, ..self }
    }

    /// Whether what is spent stays spent until a long window ends.
    pub(crate) fn is_quota(&self) -> bool {
        self.algorithm == Algorithm::FixedWindow && self.is_exact()
    }

    pub(crate) fn has_windows(&self) -> bool {
        self.algorithm != Algorithm::TokenBucket
    }

    /// Whether the limit is never exceeded by so much as a token while the region is healthy.
    pub(crate) fn is_exact(&self) -> bool {
        self.period.nominal_seconds() > LONGEST_INEXACT_PERIOD.as_secs()
    }

    pub(crate) fn period_ns(&self) -> u128 {
        u128::from(self.period.nominal_seconds()) * u128::from(SECOND_NS)
    }

    /// Tokens a second, on average.
    pub(crate) fn rate(&self) -> f64 {
        self.count.as_f64() / self.period.nominal_seconds() as f64
    }

    /// The average refill over `span`, rounded down.
    pub(crate) fn refill_in(&self, span: Duration) -> Micro {
        self.count.scale(span.as_millis() as u64, self.period.nominal_seconds() * 1000)
    }

    /// `percent` of the burst plus ten seconds of refill.
    fn of_allowance(&self, percent: u64) -> Micro {
        let refill =
            self.count.0 / 100 * ALLOWANCE_SPAN.as_secs() as i64 / self.period.nominal_seconds() as i64;
        Micro((self.capacity.0 / 100 + refill) * percent as i64)
    }

    /// The most that edges should hold between them while the bucket stands at `level`.
    pub(crate) fn escrow(&self, level: Micro, is_bursty: bool) -> u64 {
        if self.is_exact() {
            level.whole() / EXACT_ESCROW_DIVISOR
        } else {
            self.of_allowance(if is_bursty { BURSTY_ESCROW_PERCENT } else { ESCROW_PERCENT })
                .min(level)
                .whole()
        }
    }

    /// How far a tiny burst stretches while edges draw on it. Tokens on their way to edges take up room, and
    /// without more of it the refill would spill.
    pub(crate) fn stretch(&self) -> Micro {
        if self.is_exact() || self.has_windows() {
            return Micro::ZERO;
        }
        (self.of_allowance(ESCROW_PERCENT).max(self.least_room) - self.capacity).max(Micro::ZERO)
    }

    /// How far below zero a burst may take the pool.
    pub(crate) fn debt(&self) -> Micro {
        if self.is_exact() || self.has_windows() {
            return Micro::ZERO;
        }
        (self.of_allowance(ESCROW_PERCENT) - self.stretch()).max(Micro::ZERO)
    }

    /// How far below zero asks may take the pool at any time, against tokens that other edges hold. For a token
    /// bucket it is one token of its debt: more could take a sustained overload past its allowance.
    pub(crate) fn overdraft(&self) -> Micro {
        let token = Micro::tokens(1);
        if !self.has_windows() {
            self.debt().min(token)
        } else if self.is_exact() {
            Micro::ZERO
        } else {
            let part = self.capacity.scale(WINDOW_OVERDRAFT_PER_MILLE, 1000);
            part.max(token).min(self.capacity.scale(ESCROW_PERCENT, 100))
        }
    }

    /// How many tokens a leader may hand out ahead of the commit: one at least.
    pub(crate) fn uncommitted(&self) -> u64 {
        let room = if self.has_windows() {
            self.capacity.scale(UNCOMMITTED_PERCENT, 100)
        } else {
            self.of_allowance(UNCOMMITTED_PERCENT) - self.stretch()
        };
        room.whole().max(1)
    }

    /// What each of `edges` may admit before it has asked.
    pub(crate) fn credit(&self, edges: u32) -> u64 {
        if self.is_exact() {
            return 0;
        }
        // A window is judged against its own limit. A tiny burst should not be dwarfed by its credit.
        let total = if self.has_windows() {
            self.capacity.scale(CREDIT_PERCENT, 100)
        } else {
            self.of_allowance(CREDIT_PERCENT).min(self.capacity)
        };
        total.whole() / u64::from(edges.max(1))
    }
}
