//! Every constant of the lease protocol, with its reason.
//!
//! A bucket's *allowance* is its burst plus ten seconds of refill. While a region is healthy, what can admit more
//! than that comes to 4% of it at most: debt and the stretch of a tiny burst ([`ESCROW_PERCENT`] between them), and
//! credit ([`CREDIT_PERCENT`]). A leader that dies can take [`UNCOMMITTED_PERCENT`] with it.

use std::time::Duration;

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The span over which overshoot is measured.
pub const ALLOWANCE_SPAN: Duration = millis(10_000);
/// The part of the allowance that edges hold between them, and so the most that dead edges can lose.
pub const ESCROW_PERCENT: u64 = 3;
/// What they hold while traffic comes in bursts too steep for a renewal to keep up with.
pub const BURSTY_ESCROW_PERCENT: u64 = 8;
/// Traffic is bursty for this long after edges have run out twice in [`BURST_GAP`].
pub const BURSTY_FOR: Duration = millis(30_000);
/// How far apart two bursts are. Running out twice sooner is one crowd arriving.
pub const BURST_GAP: std::ops::Range<Duration> = millis(300)..millis(2500);
/// How long estimates of demand take to follow traffic that has moved to other edges.
pub const DEMAND_SETTLES_IN: Duration = millis(3000);
/// The part of the allowance that edges may admit between them before they have asked.
pub const CREDIT_PERCENT: u64 = 1;
/// A float is this fraction of an edge's credit. Ten seconds see two at most, so a key that turns busy has half of its
/// credit left.
pub const FLOATS_PER_CREDIT: u64 = 4;
/// The part of the allowance that a leader may hand out ahead of the commit. Edges report it to the next leader, so it
/// is lost only if they are too.
pub const UNCOMMITTED_PERCENT: u64 = 4;
/// Grants may take one part in this many of that. The rest is for the asks that come while a round is committed.
pub const UNCOMMITTED_GRANTS_DIVISOR: u64 = 3;
/// The part of a window, in thousandths, that asks may take while tokens are being recalled for them.
pub const WINDOW_OVERDRAFT_PER_MILLE: u64 = 5;
/// A limit with a longer period is exact: it gets no debt, credit or stretch.
pub const LONGEST_INEXACT_PERIOD: Duration = millis(60_000);
/// Edges hold at most one part in this many of what remains of an exact limit, so that kills lose little of a quota.
pub const EXACT_ESCROW_DIVISOR: u64 = 1000;
/// Of an exact limit that pays for this many requests, a busy edge holds at least three requests and a few
/// milliseconds of its demand. Of a smaller one it holds nothing, so a kill loses nothing.
pub const LARGE_QUOTA: u64 = 1000;
/// Requests a second that make an edge busy in that sense.
pub const BUSY_PER_SECOND: f64 = 6.0;

/// How long an edge may spend a grant, from when it asked.
pub const GRANT_TTL: Duration = millis(3000);
/// The ledger waits this much longer, in parts per hundred, for clocks that run at different speeds.
pub const DRIFT_PERCENT: u32 = 10;
/// An edge renews whatever it holds this often, so two renewals can be lost before a grant expires.
pub const RENEW_EVERY: Duration = millis(1000);
/// An edge reports spending this soon on a busy bucket. Unreported tokens take up room that the refill needs.
pub const BUSY_REPORT_WITHIN: Duration = millis(200);
/// Hits on a shadow bucket are judged as if they came at once, so they must not pile up.
pub const SHADOW_REPORT_WITHIN: Duration = millis(100);
/// Reports that can wait are brought forward to a multiple of this, so that they share a batch.
pub const REPORT_GRID: Duration = millis(25);
/// An edge returns tokens unused for this long. Traffic that comes once a second keeps them.
pub const RETURN_IDLE_AFTER: Duration = millis(2500);

/// Debt is for bursts: it is allowed only this soon after the bucket was half full.
pub const DEBT_WITHIN: Duration = millis(100);
/// Grants leave this much of the fleet's demand in the pool, and one request more, so that asks need no recall.
pub const RESERVE_FOR: Duration = millis(4);
/// Nothing is granted this close to the end of a window. It would expire on the way, and count as spent meanwhile.
pub const WINDOW_CLOSING: Duration = millis(1);
/// A busy edge that got no tokens tries again this many times in the usual gap between its requests.
pub const TRIES_PER_REQUEST: f64 = 4.0;
/// How long an ask waits for recalled tokens. Well under an edge's ask timeout.
pub const RECALL_WITHIN: Duration = millis(8);
/// After a recall nothing is granted for this long, or the tokens would leave again before the ask came back.
pub const RECALL_PAUSE: Duration = millis(15);
/// While a bucket is dry, only an edge that has not reported for this long is asked for its tokens.
pub const DRY_RECALL_AFTER: Duration = millis(300);
/// A bucket stays dry this long after its next token is due.
pub const DRY_FOR: Duration = millis(1000);
/// How often a busy edge collects its part of a dry bucket's refill. In a small fleet it is up to twice as often,
/// so that less of the refill is on its way.
pub const PACE_EVERY: Duration = millis(80);
/// A fleet is small in that sense while its turns are this far apart.
pub const TURNS_APART: Duration = millis(5);
/// A paced edge that has not collected for this long past its turn goes back to asking.
pub const PACE_GRACE: Duration = millis(300);
/// An edge that has seen no request for this long stops collecting, and leaves the refill to the others.
pub const PACE_IDLE_AFTER: Duration = millis(600);
/// How long an edge refuses on the strength of one answer. Refunds and resets reach it sooner, as recalls.
pub const TRUST_DRY_FOR: Duration = millis(10_000);

/// Either end of a session that hears nothing for this long ends it.
pub const SILENCE: Duration = millis(600);
/// An edge with nothing to report sends an empty batch this often.
pub const HEARTBEAT_EVERY: Duration = millis(250);
/// How long an edge that hears nothing may enforce its share of a `closed` rule.
pub const CLOSED_SHARE_TTL: Duration = millis(30_000);
/// A share of a `closed` rule is renewed ahead of the commit only this soon after the last time. The next leader may
/// date it from then, and the allowance for drift covers that and a leader lease.
pub const CLOSED_SHARE_FRESH_FOR: Duration = millis(1250);
/// How long the ledger remembers a silent edge's share of an `open` rule.
pub const OPEN_SHARE_TTL: Duration = millis(300_000);
/// An edge keeps its share this long after its last request, or its last refusal.
pub const SHARE_IDLE_AFTER: Duration = millis(10_000);
/// How long the ledger remembers what it charged an edge, so that a repeated report is not charged again.
pub const HOLDING_LINGER: Duration = millis(600_000);

/// The leader keeps a working copy of a bucket this long after its last use.
pub const WORKING_COPY_IDLE: Duration = millis(5000);
/// A bucket with more holdings than this is logged as a difference.
pub const MAX_HOLDINGS_LOGGED_WHOLE: usize = 4;
/// Live buckets of one rule, by default. Further keys share one overflow bucket.
pub const DEFAULT_MAX_BUCKETS_PER_RULE: usize = 5_000_000;
