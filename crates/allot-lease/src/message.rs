//! What an edge and the ledger say to each other. `proto/allot/v1/lease.proto` documents each field for
//! those who write an edge.
//!
//! Everything in a report is a total, never a change, so a report that is repeated or lost does no harm.
//! That rests on one rule: an edge settles a bucket only when all its earlier reports of it have been answered.

use std::time::Duration;

use allot_rules::{BucketKey, Limit};
use smallvec::SmallVec;

use crate::units::{Micro, Share};

/// From an edge. An empty one is a heartbeat.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub reports: Vec<Report>,
    pub asks: Vec<Ask>,
}

/// The state of one wallet, and what it would like.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub key: BucketKey,
    pub limit: Limit,
    /// The edge's rules have changed since it last resolved `limit`.
    pub limit_is_stale: bool,
    /// Tells this wallet from the edge's earlier ones for the same bucket, whose totals were their own.
    pub wallet: u64,
    /// Tokens spent in the wallet's life. Wraps.
    pub spent: i64,
    /// [`Answer::charged`] as last heard, for a ledger that has forgotten the wallet.
    pub charged: i64,
    /// Granted tokens that the edge still has and keeps.
    pub held: u64,
    /// How many it would like to hold.
    pub want: u64,
    /// The usual cost of a request: fewer tokens than this are of no use.
    pub usual_cost: u64,
    /// Tokens a second, over the last couple of seconds.
    pub demand: f32,
    /// The same, averaged for as long as it has held steady.
    pub steady_demand: f32,
    /// The share that the edge would enforce in an outage, until it hears otherwise.
    pub share: Share,
    pub wants_share: bool,
    /// [`Answer::region_share`] as last heard.
    pub region_share: Share,
    /// The wallet has refused a request since its last report.
    pub refusing: bool,
    /// An earlier report is unanswered, so this one only names the bucket for the batch's asks. Its answer has only
    /// `charged`, which is then what those asks took.
    pub asks_only: bool,
}

/// One waiting request. It gets everything it needs, or nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ask {
    pub needs: SmallVec<[Need; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    /// The position of the bucket's report in the batch.
    pub report: usize,
    pub tokens: u64,
    /// The tokens must be there, but are not taken.
    pub peek: bool,
}

/// From the ledger: one for each batch, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    /// One for each report.
    pub answers: Vec<Answer>,
    /// One for each ask.
    pub outcomes: Vec<Outcome>,
    pub utc_ns: u64,
    /// How many edges divide each bucket's credit.
    pub edges: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// What the ledger has charged the wallet in its life, this batch's asks included.
    pub charged: i64,
    /// Replaces the report's `held`.
    pub hold: u64,
    /// How long those tokens may be spent, from when the report was sent.
    pub ttl: Duration,
    /// How much of the bucket is spent or promised.
    pub used: Micro,
    /// A sliding window's spending in the window before.
    pub previous: Micro,
    pub share: Option<Share>,
    /// The region's part of a global limit, to which everything else here refers. `None` is all of it.
    pub region_share: Option<Share>,
    /// Other regions may have tokens to send, so a refusal should not name a long wait.
    pub more_may_come: bool,
    /// The edge may use its credit.
    pub credit: bool,
    /// The bucket is empty, or a waiting request went unmet a moment ago and it has not recovered.
    pub dry: bool,
    /// A busy edge should stop waiting, and collect its part of the refill in the background.
    pub paces: bool,
    /// It runs dry in burst after burst, so it counts as dry between them too.
    pub dries_again: bool,
    /// There is no use in asking for more tokens sooner than this. Unless it is zero, a busy edge that has none
    /// should ask then.
    pub renew_after: Duration,
    /// Spending should be reported this soon.
    pub report_within: Duration,
    /// Of a shadow bucket's newly reported hits, the tokens that it would have refused.
    pub would_refuse: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Granted,
    /// By the bucket of this report, among others perhaps.
    Refused {
        report: usize,
    },
    /// Other edges have been asked for their idle tokens.
    AskAgain,
}
