//! What a caller is told.

use std::time::Duration;

use allot_rules::Limit;
use smallvec::SmallVec;
use smol_str::SmolStr;

/// The verdict on a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Decision {
    /// Of several refusing rules, the one with the longest wait.
    pub refusal: Option<Refusal>,
    /// The request waited for the region.
    pub waited: bool,
    /// No leader answered, so `on_outage` decided for at least one rule.
    pub outage: bool,
}

impl Decision {
    #[inline]
    pub const fn is_allowed(&self) -> bool {
        self.refusal.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
// In this order no copy spans the name and some padding, which would stall the processor.
#[repr(C)]
pub struct Refusal {
    pub rule: SmolStr,
    /// A retry after this long succeeds if nobody else spends. `None` if no retry can succeed.
    pub retry_after: Option<Duration>,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Limit,
    /// A `closed` rule, with no leader to ask.
    Outage,
    /// The rule has `on_missing: refuse`, and the request lacks one of its `per` dimensions.
    MissingDimension,
    /// The cost is more than the bucket can ever hold.
    CostTooLarge,
}

impl Reason {
    /// The name that APIs, logs and metrics use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Limit => "limit",
            Self::Outage => "outage",
            Self::MissingDimension => "missing_dimension",
            Self::CostTooLarge => "cost_too_large",
        }
    }
}

/// A decision with the state of each bucket behind it, for reply headers and access logs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Explained {
    pub decision: Decision,
    /// One for each request and enforced rule that matched it.
    pub quotas: SmallVec<[Quota; 4]>,
    /// A rule in shadow whose bucket was empty when the region last judged it.
    pub shadow_refusal: Option<SmolStr>,
}

/// One bucket as this edge sees it, just after the decision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    /// The position of the request in the call.
    pub request: usize,
    pub rule: SmolStr,
    pub limit: Limit,
    /// The rule keeps its numbers out of reply headers.
    pub hidden: bool,
    /// This bucket refused.
    pub refused: bool,
    /// An estimate: other edges may have spent since the region last answered.
    pub remaining: u64,
    /// Until a retry can succeed if this bucket refused, and otherwise until it is full again.
    pub reset: Duration,
}
