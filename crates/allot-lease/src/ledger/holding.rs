//! What the ledger knows of one edge's wallet.

use std::time::Duration;

use allot_rules::OnOutage;
use serde::{Deserialize, Serialize};

use crate::bounds::{CLOSED_SHARE_TTL, DRIFT_PERCENT, GRANT_TTL, HOLDING_LINGER, OPEN_SHARE_TTL, SILENCE};
use crate::budget::Budget;
use crate::units::{EdgeId, Moment, Share};

/// One edge's spell of contact with one leader. Zero is none.
pub(super) type SessionNumber = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holding {
    pub edge: EdgeId,
    pub(super) wallet: u64,
    /// Tokens charged to the bucket for this wallet. A report settles the difference from what it spent.
    pub(super) charged: i64,
    /// Tokens in escrow: granted, and not yet reported spent or returned.
    pub held: u64,
    /// The largest share that the edge might enforce.
    pub share: Share,
    /// Tokens a second. Stored with the share, since it decides when a silent edge's share is released.
    pub steady_demand: f32,
    /// The same for all the edges that were in contact when this one last reported.
    pub(super) fleet_demand: f32,
    /// The bucket was dry when the edge last heard.
    pub(super) heard_dry: bool,
    pub reported_at: Moment,
    #[serde(skip)]
    pub(super) live: Live,
}

/// What only the leader needs, and a new leader can do without.
#[derive(Clone, Debug, Default)]
pub(super) struct Live {
    pub session: SessionNumber,
    /// Between the edge's last two reports.
    pub interval: Duration,
    pub demand: f32,
    pub recalled_at: Option<Moment>,
    pub unlogged: bool,
    /// The round of changes that has the edge's last report.
    pub round: u64,
    /// The share that the next leader would keep for the edge, if nothing more were committed.
    pub committed_share: Share,
}

fn with_drift(ttl: Duration) -> Duration {
    ttl + ttl * DRIFT_PERCENT / 100
}

impl Holding {
    pub(super) fn new(edge: EdgeId, wallet: u64, charged: i64, now: Moment) -> Self {
        Self {
            edge,
            wallet,
            charged,
            held: 0,
            share: Share::NONE,
            steady_demand: 0.0,
            fleet_demand: 0.0,
            heard_dry: false,
            reported_at: now,
            live: Live::default(),
        }
    }

    pub(super) fn grant_expires_at(&self) -> Moment {
        self.reported_at + with_drift(GRANT_TTL)
    }

    pub(super) fn share_expires_at(&self, on_outage: OnOutage) -> Moment {
        self.reported_at
            + match on_outage {
                OnOutage::Open => OPEN_SHARE_TTL,
                OnOutage::Closed => with_drift(CLOSED_SHARE_TTL),
            }
    }

    pub(super) fn forgotten_at(&self) -> Moment {
        self.reported_at + HOLDING_LINGER
    }

    /// Charges tokens that the edge may have spent. Its next report takes back what it did not.
    pub(super) fn charge(&mut self, tokens: u64) {
        self.charged = self.charged.wrapping_add_unsigned(tokens);
        self.live.unlogged = true;
    }

    /// Ends the share of an edge that has gone, and returns what it is charged for that: the most that it can owe of
    /// a `closed` rule, and nothing of an `open` one.
    pub(super) fn presume_share_spent(&mut self, whole: Budget, on_outage: OnOutage, now: Moment) -> u64 {
        let part = whole.part(std::mem::take(&mut self.share));
        let enforced_for = now.since(self.reported_at + SILENCE).min(CLOSED_SHARE_TTL);
        let owed = match on_outage {
            OnOutage::Open => 0,
            OnOutage::Closed if whole.has_windows() => part.capacity.whole(),
            OnOutage::Closed => part.refill_in(enforced_for).min(part.capacity).whole(),
        };
        self.charge(owed);
        owed
    }

    /// Turns the escrow into a charge, and returns it.
    pub(super) fn presume_spent(&mut self) -> u64 {
        let held = std::mem::take(&mut self.held);
        if held > 0 {
            self.charge(held);
        }
        held
    }
}
