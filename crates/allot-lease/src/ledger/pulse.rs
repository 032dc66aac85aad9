//! What the leader has seen of one global bucket's traffic. A new leader does without, and soon has its own.

use std::time::Duration;

use allot_rules::OnOutage;
use smallvec::SmallVec;

use super::Sessions;
use super::bucket::Bucket;
use super::sharing::Traffic;
use crate::bounds::CLOSED_SHARE_TTL;
use crate::global::bounds::{DEMAND_LASTS, LOOK_BACK, RECENT_SLOTS, SLOT, SLOTS};
use crate::global::{RegionShare, Stake};
use crate::units::{EdgeId, Moment, Share, nanos};

#[derive(Clone, Debug)]
pub(super) struct Pulse {
    /// Tokens reported spent, the latest slot first.
    slots: [f32; SLOTS],
    spent_lately: f32,
    cost: u64,
    pub seen_at: Moment,
    spent_at: Option<Moment>,
    refused_at: Option<Moment>,
    /// Before then spending says nothing of demand: it was not watched, or the bucket had too little for a request.
    telling_from: Moment,
    /// When it was last looked at for the coordinator's sake.
    pub judged_at: Option<Moment>,
    pub is_listed: bool,
    /// The coordinator has been told that it is short, and has sent nothing since.
    pub has_called: bool,
    pub is_spent_out: bool,
    pub closed: Option<Box<Closed>>,
}

/// A `closed` rule keeps its bound under every fault, so its share cannot leave while an edge might still go by it.
#[derive(Clone, Debug, Default)]
pub(super) struct Closed {
    /// The largest share of the region's that each edge might take as given in an outage.
    told: SmallVec<[(EdgeId, Share); 4]>,
    /// What edges are told instead of the real share, and since when, so that the rest can go.
    pub offer: Option<(RegionShare, Moment)>,
}

impl Closed {
    pub fn tell(&mut self, edge: EdgeId, share: Share, bucket: &Bucket) {
        match self.told.iter_mut().find(|(known, _)| *known == edge) {
            Some((_, told)) => *told = share,
            None => {
                self.told.retain(|(known, _)| bucket.position(*known).is_ok());
                self.told.push((edge, share));
            }
        }
    }

    /// The share that the region must keep for its edges' sake.
    pub fn pledged(&self, bucket: &Bucket) -> RegionShare {
        let told =
            |edge| self.told.iter().find(|(known, _)| *known == edge).map(|(_, share)| (*share).into());
        let with_shares = bucket.holdings.iter().filter(|holding| holding.share > Share::NONE);
        with_shares.map(|holding| told(holding.edge).unwrap_or(RegionShare::WHOLE)).max().unwrap_or_default()
    }
}

fn slot_of(moment: Moment) -> u64 {
    moment.0 / nanos(SLOT)
}

impl Pulse {
    pub fn new(now: Moment) -> Self {
        Self {
            slots: [0.0; SLOTS],
            spent_lately: 0.0,
            cost: 1,
            seen_at: now,
            spent_at: None,
            refused_at: None,
            telling_from: now,
            judged_at: None,
            is_listed: false,
            has_called: false,
            is_spent_out: false,
            closed: None,
        }
    }

    fn lately(&self, now: Moment) -> f32 {
        self.spent_lately * (-now.since(self.seen_at).div_duration_f32(LOOK_BACK)).exp()
    }

    pub fn record(&mut self, Traffic { spent, usual_cost, lacked }: Traffic, bucket: &Bucket, now: Moment) {
        let passed = ((slot_of(now) - slot_of(self.seen_at)) as usize).min(SLOTS);
        self.slots.rotate_right(passed);
        self.slots[..passed].fill(0.0);
        self.slots[0] += spent as f32;
        self.spent_lately = self.lately(now) + spent as f32;
        self.seen_at = now;
        self.spent_at = if spent > 0 { Some(now) } else { self.spent_at };
        if let Some(lacked) = lacked {
            (self.refused_at, self.cost) = (Some(now), lacked.max(1));
        } else if spent > 0 && self.refused_at.is_none_or(|at| now.since(at) >= DEMAND_LASTS) {
            self.cost = usual_cost.max(1);
        }
        if lacked.is_some() || now < self.telling_from {
            self.telling_from = now + bucket.time_until_pool_has(self.cost);
        }
    }

    /// The tokens spent in the last `slots`, and how many seconds those cover.
    fn spent_in(&self, slots: usize, now: Moment) -> (f32, f32) {
        let passed = (slot_of(now) - slot_of(self.seen_at)) as usize;
        let span = SLOT * (slots as u32 - 1) + Duration::from_nanos(now.0 % nanos(SLOT));
        (self.slots[..slots.saturating_sub(passed)].iter().sum(), span.as_secs_f32())
    }

    /// The steady estimate trails a ramp by many seconds, so it is kept within two standard deviations of the recent one.
    fn without_lag(&self, steady: f32, recent: f32) -> f32 {
        let noise = (steady.max(recent) * self.cost as f32).sqrt();
        steady.min(recent + noise).max(recent - noise)
    }

    /// The edges' estimate, unless the spending of the last `slots` shows that it is out of date.
    fn corrected(&self, estimate: f32, slots: usize, now: Moment) -> f32 {
        let (spent, seconds) = self.spent_in(slots, now);
        let (seen, expected) = (spent / self.cost as f32, estimate * seconds / self.cost as f32);
        let has_fallen = seen < expected / 2.0 - 2.0 * expected.sqrt() || (seen == 0.0 && expected >= 10.0);
        let has_risen = seen > 1.3 * expected + 3.0 * expected.sqrt() + 3.0;
        let may_fall = now.since(self.telling_from).as_secs_f32() >= seconds;
        if (has_fallen && may_fall) || has_risen { spent / seconds } else { estimate }
    }

    /// `reports_often` says that edges have been asked to, so that half a second's silence means something.
    pub fn stake(
        &self,
        bucket: &Bucket,
        sessions: &Sessions,
        reports_often: impl Fn(f32) -> bool,
        now: Moment,
    ) -> Stake {
        let (mut steady, mut recent, mut silent) = (0.0, 0.0, 0.0);
        for holding in &bucket.holdings {
            let age = now.since(holding.reported_at);
            if holding.share > Share::NONE && !sessions.is_current(holding) {
                // It goes on spending its share, unheard.
                let lasts = bucket.aside_share() > Share::NONE || age < CLOSED_SHARE_TTL;
                silent += if lasts { holding.steady_demand } else { 0.0 };
            } else if age < DEMAND_LASTS {
                steady += holding.steady_demand;
                recent +=
                    if sessions.is_current(holding) { holding.live.demand } else { holding.steady_demand };
            }
        }
        // Bursts swing the recent estimate far more than chance does.
        let heard = if bucket.live.bursts.are_steep(now) { steady } else { self.without_lag(steady, recent) };
        let ms_ago = |at: Moment| u32::try_from(now.since(at).as_millis()).unwrap_or(u32::MAX);
        let mut stake = Stake {
            share: bucket.region_share(),
            free: bucket.free_units() as i64,
            spent_lately: self.lately(now),
            cost: self.cost,
            refused_ms_ago: self.refused_at.map(ms_ago),
            spent_ms_ago: self.spent_at.map(ms_ago),
            ..Stake::default()
        };
        let demand = self.corrected(heard, SLOTS, now);
        let demand_now =
            if reports_often(heard) { self.corrected(demand, RECENT_SLOTS, now).min(demand) } else { demand };
        (stake.demand, stake.demand_now) = (demand + silent, demand_now + silent);
        stake
    }

    pub fn closed(&mut self, bucket: &Bucket) -> Option<&mut Closed> {
        (bucket.balance.limit.on_outage == OnOutage::Closed)
            .then(|| &mut **self.closed.get_or_insert_default())
    }
}
