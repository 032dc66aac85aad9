//! Emergency overrides: short-lived changes that outrank every other limit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{LimitSpec, MAX_TOKENS, Name, Rate, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OverrideId(pub u64);

/// One override wins for a bucket: the one with the highest [`rank`](Self::rank). They never compound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EmergencyOverride {
    pub id: OverrideId,
    /// `None` is every rule.
    pub rule: Option<Name>,
    pub action: OverrideAction,
    /// Only the buckets that have these values, so only in rules whose `per` has all these dimensions.
    pub key: BTreeMap<Name, String>,
    /// `None` is every region.
    pub region: Option<Name>,
    pub created_utc_ms: u64,
    /// The first moment at which it no longer applies.
    pub expires_utc_ms: u64,
}

impl EmergencyOverride {
    /// Whether it applies to some of the rule's buckets, region and expiry aside.
    pub fn covers(&self, rule: &Rule) -> bool {
        self.rule.as_ref().is_none_or(|name| *name == rule.name)
            && self.key.keys().all(|dimension| rule.per.contains(dimension))
    }

    /// More key values outrank fewer, then a named rule outranks all rules, then the newer wins.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.key.len(), self.rule.is_some(), self.created_utc_ms, self.id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OverrideAction {
    Limit(LimitSpec),
    Multiply(Factor),
    Disable,
}

impl OverrideAction {
    /// What becomes of the limit that would otherwise have won.
    pub fn apply(self, displaced: LimitSpec) -> LimitSpec {
        match (self, displaced.rate) {
            (Self::Limit(limit), _) => limit.over(displaced),
            (Self::Multiply(factor), Rate::Limited { count, period }) => LimitSpec {
                rate: Rate::Limited { count: factor.scale(count), period },
                burst: displaced.burst.map(|burst| factor.scale(burst)),
                ..displaced
            },
            (Self::Multiply(_), Rate::Unlimited) | (Self::Disable, _) => Rate::Unlimited.into(),
        }
    }
}

/// A multiplier such as `2` or `0.5`, exact to six decimals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Factor {
    pub millionths: u64,
}

impl Factor {
    pub const ONE: Self = Self { millionths: 1_000_000 };

    /// Rounds down, but not to zero: only a factor of zero refuses everything.
    pub fn scale(self, tokens: u64) -> u64 {
        let product = u128::from(tokens) * u128::from(self.millionths);
        let scaled = (product / u128::from(Self::ONE.millionths)).min(MAX_TOKENS.into()) as u64;
        scaled.max(u64::from(product > 0))
    }
}
