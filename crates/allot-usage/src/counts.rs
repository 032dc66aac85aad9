//! What is counted for a rule, and for a key.

use allot_lease::{Share, Tally};
use allot_rules::Limit;
use serde::{Deserialize, Serialize};

/// Requests. In shadow, `admitted` is all of them, and `throttled` those that would have been refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub admitted: u64,
    pub throttled: u64,
    /// Of the throttled: by an edge that had no leader.
    pub cut_off: u64,
    /// Of the throttled: for costing more than the bucket can hold.
    pub cost_too_large: u64,
    /// Of the throttled: for lacking a dimension.
    pub missing_dimension: u64,
}

impl Counts {
    /// Requests that a rule refused for lacking a dimension, or in shadow would have.
    pub fn missing(requests: u64, is_shadow: bool) -> Self {
        let admitted = if is_shadow { requests } else { 0 };
        Self { admitted, throttled: requests, missing_dimension: requests, ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        self.admitted = self.admitted.saturating_add(other.admitted);
        self.throttled = self.throttled.saturating_add(other.throttled);
        self.cut_off = self.cut_off.saturating_add(other.cut_off);
        self.cost_too_large = self.cost_too_large.saturating_add(other.cost_too_large);
        self.missing_dimension = self.missing_dimension.saturating_add(other.missing_dimension);
    }

    /// Counts each request once, as an enforced rule does.
    #[must_use]
    pub fn disjoint(self, is_shadow: bool) -> Self {
        Self { admitted: self.admitted.saturating_sub(if is_shadow { self.throttled } else { 0 }), ..self }
    }

    /// All requests, of counts that are [disjoint](Self::disjoint).
    pub const fn requests(&self) -> u64 {
        self.admitted.saturating_add(self.throttled)
    }
}

/// From one moment to another, both included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first_ms: u64,
    pub last_ms: u64,
}

impl Span {
    pub const fn at(utc_ms: u64) -> Self {
        Self { first_ms: utc_ms, last_ms: utc_ms }
    }

    #[must_use]
    pub fn join(self, other: Self) -> Self {
        Self { first_ms: self.first_ms.min(other.first_ms), last_ms: self.last_ms.max(other.last_ms) }
    }

    pub const fn length_ms(&self) -> u64 {
        self.last_ms.saturating_sub(self.first_ms)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throttling {
    pub span: Span,
    /// As they were at the end.
    pub limit: Limit,
    pub region_share: Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyCounts {
    pub counts: Counts,
    /// What the requests cost, admitted or not.
    pub tokens: u64,
    pub seen: Span,
    pub throttling: Option<Throttling>,
}

impl KeyCounts {
    pub fn new(counts: Counts, tokens: u64, limit: &Limit, now_ms: u64) -> Self {
        let seen = Span::at(now_ms);
        let throttling = (counts.throttled > 0).then_some(Throttling {
            span: seen,
            limit: *limit,
            region_share: Share::WHOLE,
        });
        Self { counts, tokens, seen, throttling }
    }

    pub fn of_tally(tally: &Tally, limit: &Limit, region_share: Share, now_ms: u64) -> Self {
        let counts = Counts {
            admitted: tally.admitted.max(0) as u64,
            throttled: tally.throttled.into(),
            cut_off: tally.cut_off.into(),
            cost_too_large: tally.cost_too_large.into(),
            missing_dimension: 0,
        };
        let usage = Self::new(counts, tally.tokens.max(0) as u64, limit, now_ms);
        Self {
            throttling: usage.throttling.map(|throttling| Throttling { region_share, ..throttling }),
            ..usage
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.seen = self.seen.join(other.seen);
        self.throttling = match (self.throttling, other.throttling) {
            (Some(ours), Some(theirs)) => Some(Throttling {
                span: ours.span.join(theirs.span),
                ..if theirs.span.last_ms >= ours.span.last_ms { theirs } else { ours }
            }),
            (ours, theirs) => ours.or(theirs),
        };
    }
}
