//! Every constant of global limits, with its reason.

use std::time::Duration;

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// How often a region names the buckets whose shares may need to move.
pub const REBALANCE_EVERY: Duration = millis(2000);
/// A bucket that ran short is surveyed in every round for this long, which outlasts the lag of the estimates.
pub const URGENT_FOR: Duration = millis(1500);
/// So many buckets are urgent at once. Further ones get one early survey, and then their usual turn.
pub const MAX_URGENT: usize = 2000;
/// Buckets in one round, or in one list of concerns. Three rounds fit the period at 600 ms a round.
pub const MAX_SUBJECTS_PER_ROUND: usize = 50_000;
/// Buckets that the coordinator has been told of and has not yet forgotten. Regions name the rest again.
pub const MAX_SUBJECTS: usize = 2_000_000;
/// The ledger handles this many items of an exchange at a time, so that grants get in between.
pub const EXCHANGE_PAGE: usize = 1024;
/// Against those bounds, a bucket counts once more for every so many bytes of its key.
pub const BYTES_PER_WEIGHT: usize = 128;
/// Of the buckets that are away from their even split, a region looks at so many each period for idle ones.
pub const DISPLACED_PER_PERIOD: usize = 2048;

/// Floors for quiet regions total less than this part of a limit.
pub const FLOORS: f64 = 0.03;
/// In an overload every token that a quiet region keeps is one that is refused elsewhere, so they shrink to this.
pub const FLOORS_IN_OVERLOAD: f64 = 0.006;
/// No move is made for less than this part of a limit.
pub const SMALLEST_MOVE: f64 = 0.002;
/// A region is content with this many times its demand. What is left stays spread evenly, ready for a partition.
pub const HEADROOM: f64 = 2.0;
/// Demand is underestimated just when a region runs short, so it then counts this many times for spare capacity.
pub const SHORTAGE_WEIGHT: f64 = 3.0;
/// A region whose demand is under this part of its share has no need of the coordinator.
pub const CONTENT_BELOW: f64 = 0.25;
/// A half-empty bucket is taken to be draining if its demand is over this part of its share. The estimate may lag.
pub const DRAINING_ABOVE: f64 = 0.85;

/// A region counts as refusing for this long after a refusal. Busy edges report far more often.
pub const REFUSING_FOR: Duration = millis(400);
/// Spending is counted in slots of this length.
pub const SLOT: Duration = millis(125);
/// Long enough to see an edge that reports once a second.
pub const SLOTS: usize = 10;
/// Long enough to see a busy edge twice.
pub const RECENT_SLOTS: usize = 4;
/// An edge's estimate of demand is stale after this long with no report.
pub const DEMAND_LASTS: Duration = millis(2500);
/// The time constant of the spending by which whole tokens are fetched ahead of need.
pub const LOOK_BACK: Duration = millis(30_000);
/// The leader forgets a bucket's traffic after this long with none. It outlasts an edge's share of a `closed` rule.
pub const PULSE_IDLE: Duration = millis(60_000);
/// A bucket with no traffic for this long takes the limit that another region has for it.
pub const LIMIT_STALE_AFTER: Duration = millis(10_000);
/// How long edges are told of a cut to a `closed` rule's share that has not been ordered again.
pub const OFFER_LASTS: Duration = millis(3000);
/// What a refused caller is told to wait while other regions may have tokens to send.
pub const PULL_WITHIN: Duration = millis(2000);
