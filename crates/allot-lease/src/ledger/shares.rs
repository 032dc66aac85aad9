//! Edges' shares of a bucket: what each enforces when it is cut off, and what the ledger keeps for it meanwhile.

use allot_rules::OnOutage;

use super::Sessions;
use super::bucket::Bucket;
use super::holding::Holding;
use crate::bounds::{CLOSED_SHARE_FRESH_FOR, SHARE_IDLE_AFTER};
use crate::message::Answer;
use crate::units::{EdgeId, Moment, Share};

/// A rise in demand smaller than this part of the whole may be noise in the estimates.
const NOISE: f64 = 0.1;
/// Once no more than this much of a silent edge's demand is missing, all of it has turned up elsewhere.
const STILL_MISSING: f64 = 0.25;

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

/// Keeps `share` for the edge, and returns what it is told. It hears of a larger share of a `closed` rule only once
/// that is committed, which is by its next report, so no answer waits for it.
pub(super) fn assign_share(holding: &mut Holding, share: Share, on_outage: OnOutage) -> Share {
    holding.share = holding.share.max(share);
    match on_outage {
        OnOutage::Open => share,
        OnOutage::Closed => share.min(holding.live.committed_share),
    }
}

/// Whether the answer lets the edge enforce a `closed` rule for longer than the next leader would expect.
///
/// A larger share of the region's needs no commit. Its giver has committed the cut and would send the parcel again,
/// and the next leader gives nothing away until the edge has reported.
pub(super) fn share_needs_commit(bucket: &Bucket, edge: EdgeId, answer: &Answer) -> bool {
    let is_stale = |position: usize| bucket.holdings[position].live.interval > CLOSED_SHARE_FRESH_FOR;
    bucket.balance.limit.on_outage == OnOutage::Closed
        && answer.share.is_some_and(|share| share > Share::NONE)
        && bucket.position(edge).is_ok_and(is_stale)
}

/// The demand that the edges in contact make on the bucket, in tokens a second.
pub(super) fn heard_demand(bucket: &Bucket, now: Moment, sessions: &Sessions) -> f32 {
    let is_heard = |holding: &&Holding| {
        !sessions.is_silent(holding) && now.since(holding.reported_at) < SHARE_IDLE_AFTER
    };
    bucket.holdings.iter().filter(is_heard).map(|holding| holding.steady_demand).sum()
}

/// How much of the bucket to keep out of the pool for edges that the leader cannot hear.
/// Their shares of an `open` rule end here once their traffic has turned up at the others.
pub(super) fn review_silent_shares(bucket: &mut Bucket, now: Moment, sessions: &Sessions) -> Share {
    let on_outage = bucket.balance.limit.on_outage;
    let (mut share, mut heard_dry) = (Share::NONE, false);
    let (mut demand_then, mut silent_demand, mut busiest) = (0.0_f64, 0.0, 0.0_f64);
    for holding in &bucket.holdings {
        if sessions.is_silent(holding) && now < holding.share_expires_at(on_outage) {
            share = share + holding.share;
            heard_dry |= holding.heard_dry;
            demand_then = demand_then.max(holding.fleet_demand.into());
            silent_demand += f64::from(holding.steady_demand);
            busiest = busiest.max(holding.steady_demand.into());
        }
    }
    if share == Share::NONE || on_outage == OnOutage::Closed {
        return share;
    }
    let missing = demand_then - f64::from(heard_demand(bucket, now, sessions));
    let has_moved = missing < silent_demand - NOISE * demand_then;
    if has_moved && missing <= STILL_MISSING * busiest {
        for holding in bucket.holdings.iter_mut().filter(|holding| sessions.is_silent(holding)) {
            (holding.share, holding.steady_demand, holding.live.unlogged) = (Share::NONE, 0.0, true);
        }
        Share::NONE
    } else if !heard_dry && demand_then <= bucket.whole_budget().rate() {
        // It all fitted the limit. If it stays as it was, it still does, and if it moves, it needs the room.
        Share::NONE
    } else if has_moved {
        share.min(Share::from_fraction(missing / demand_then))
    } else {
        share
    }
}
