//! How much a bucket allows, with every default already decided.

use serde::{Deserialize, Serialize};

/// The largest count, burst or cost. A millionth of a token is the unit of bucket arithmetic, and this many
/// tokens still fit an `i64` several times over.
pub const MAX_TOKENS: u64 = 1_000_000_000_000;

/// The limit that won for one bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Limit {
    /// Tokens per period.
    pub count: u64,
    /// The most that can be spent at once. Equal to `count` for the window algorithms.
    pub burst: u64,
    pub period: Period,
    pub algorithm: Algorithm,
    pub scope: Scope,
    pub on_outage: OnOutage,
}

/// Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Period {
    Seconds(u32),
    /// Calendar months in UTC. A token bucket reads a month as 30 days.
    Months(u32),
}

impl Period {
    /// The length, with a month as 30 days.
    pub const fn nominal_seconds(self) -> u64 {
        match self {
            Self::Seconds(seconds) => seconds as u64,
            Self::Months(months) => months as u64 * 30 * 86_400,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    TokenBucket,
    FixedWindow,
    SlidingWindow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Region,
    Global,
}

/// What an edge does when no leader answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnOutage {
    #[default]
    Open,
    Closed,
}
