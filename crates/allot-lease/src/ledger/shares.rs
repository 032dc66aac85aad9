//! Edges' shares of a bucket: what each enforces when it is cut off, and what the ledger keeps for it meanwhile.

use allot_rules::OnOutage;

use super::Sessions;
use super::bucket::Bucket;
use crate::bounds::SHARE_IDLE_AFTER;
use crate::units::{Moment, Share};

/// A rise in demand smaller than this part of the whole may be noise in the estimates.
const NOISE: f64 = 0.1;
/// Once this much of silent edges' demand has turned up elsewhere, all of it has.
const ALL_MOVED: f64 = 0.75;

/// The share for the holding at `position`: its part of the demand, as far as the others have made room.
///
/// Another edge's share counts at its old size until that edge reports the new one, so shares shrink before
/// they grow. An edge that is not `refusing` gets no share of an `open` rule rather than a stunted one.
pub(super) fn share_for(bucket: &Bucket, position: usize, refusing: bool, now: Moment) -> Option<Share> {
    let (budget, on_outage) = (bucket.whole_budget(), bucket.balance.limit.on_outage);
    if on_outage == OnOutage::Closed && budget.has_windows() && budget.is_exact() {
        // A share of a quota would be lost whole with its edge.
        return None;
    }
    let (mut demand, mut taken) = (0.0, Share::NONE);
    for (other, holding) in bucket.holdings.iter().enumerate() {
        if holding.share > Share::NONE || now.since(holding.reported_at) < SHARE_IDLE_AFTER {
            demand += f64::from(holding.steady_demand);
        }
        if other != position {
            taken = taken + holding.share;
        }
    }
    let fair = Share::from_fraction(f64::from(bucket.holdings[position].steady_demand) / demand);
    let share = fair.min(taken.rest());
    (refusing || on_outage == OnOutage::Closed || share + share >= fair).then_some(share)
}

/// How much of the bucket to keep out of the pool for edges that the leader cannot hear.
pub(super) fn silent_share(bucket: &Bucket, now: Moment, sessions: &Sessions) -> Share {
    let on_outage = bucket.balance.limit.on_outage;
    let (mut share, mut silent_demand, mut heard_demand, mut heard_dry) = (Share::NONE, 0.0, 0.0, false);
    for holding in &bucket.holdings {
        if holding.share > Share::NONE && !sessions.is_current(holding) {
            if now < holding.share_expires_at(on_outage) {
                share = share + holding.share;
                silent_demand += f64::from(holding.steady_demand);
                heard_dry |= holding.heard_dry;
            }
        } else if now.since(holding.reported_at) < SHARE_IDLE_AFTER {
            heard_demand += f64::from(holding.steady_demand);
        }
    }
    if share == Share::NONE || on_outage == OnOutage::Closed {
        return share;
    }
    // Shares follow demand, so they tell what the demand was in all when the edges fell silent.
    let demand_then = silent_demand / share.fraction();
    if !heard_dry && demand_then <= bucket.whole_budget().rate() {
        // It all fitted the limit. If it stays as it was, it still does, and if it moves, it needs the room.
        return Share::NONE;
    }
    let rise = heard_demand - (demand_then - silent_demand);
    match rise / silent_demand {
        _ if rise <= NOISE * demand_then => share,
        moved if moved >= ALL_MOVED => Share::NONE,
        moved => Share::from_fraction(share.fraction() * (1.0 - moved)),
    }
}
