//! One bucket of the ledger: its balance, and how time and reports change it.
//!
//! ```text
//! capacity ┬ used    spent, and not yet refilled
//!          ├ held    in escrow at edges     ┐ level
//!          └ pool    free to be granted     ┘
//! ```
//!
//! Held tokens are part of the level, so they take up room that the refill would otherwise fill. That is why
//! holding them causes no overshoot.

use std::time::Duration;

use allot_rules::{Limit, OnOutage};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Sessions;
use super::bursts::Bursts;
use super::holding::Holding;
use super::portion::Portion;
use super::shares::{heard_demand, review_silent_shares};
use super::working::Rounds;
use crate::bounds::{GRANT_TTL, MAX_HOLDINGS_LOGGED_WHOLE, RENEW_EVERY};
use crate::budget::Budget;
use crate::message::Report;
use crate::meter::Meter;
use crate::units::{EdgeId, Micro, Moment, Now, Share};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bucket {
    pub(super) balance: Balance,
    /// In order of edge.
    pub(super) holdings: SmallVec<[Holding; 1]>,
    #[serde(skip)]
    pub(super) live: Live,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Balance {
    /// As last reported. Time passes under it until a report brings another.
    pub limit: Limit,
    pub meter: Meter,
    pub dry_until: Moment,
    /// When the ledger first saw the present window. Holdings not reported since were charged to an earlier one.
    window_began: Moment,
    aside: Option<Box<Aside>>,
    overhang: Option<Box<Overhang>>,
    /// Only for a global limit, and only among several regions.
    pub portion: Option<Box<Portion>>,
}

/// The part of the bucket that silent edges are taken to be enforcing by themselves.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Aside {
    share: Share,
    meter: Meter,
}

/// Spending that a lowered limit has no room for. Left in the meter it would lock callers out: a second's worth
/// of 10,000/s takes 100 s to refill at 100/s. So it drains at the old rate, and counts again if the limit rises.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Overhang {
    limit: Limit,
    meter: Meter,
    /// Until then, reports may still bring spending from before the change.
    open_until: Moment,
}

/// What only the leader needs, and a new leader can do without.
#[derive(Clone, Debug, Default)]
pub(super) struct Live {
    /// The sum of the holdings' tokens.
    pub held: u64,
    pub half_full_at: Option<Moment>,
    pub grants_resume_at: Moment,
    pub bursts: Bursts,
    pub opened_at: Option<Moment>,
    /// Holdings dropped since the bucket was last logged.
    dropped: Vec<EdgeId>,
}

/// The holdings of a large bucket that changed, with its whole balance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    balance: Balance,
    changed: Vec<Holding>,
    dropped: Vec<EdgeId>,
}

/// A bucket as people see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BucketView {
    pub limit: Limit,
    /// The region's part of the burst, which is all of it unless the limit is global.
    pub capacity: Micro,
    /// What the fleet may still spend, with what edges hold. Negative in debt.
    pub level: Micro,
    pub held: u64,
    pub until_full: Duration,
    pub dry: bool,
    /// The part of the bucket that is kept for edges that have gone silent.
    pub set_aside: Share,
    pub holdings: Vec<HoldingView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldingView {
    pub edge: EdgeId,
    pub held: u64,
    pub share: Share,
    /// Tokens a second.
    pub demand: f32,
    pub reported_ago: Duration,
}

impl Bucket {
    pub(super) fn full(limit: &Limit, now: Now) -> Self {
        let balance = Balance {
            limit: *limit,
            meter: Meter::full(&Budget::of(limit), now),
            dry_until: Moment::default(),
            window_began: Moment::default(),
            aside: None,
            overhang: None,
            portion: None,
        };
        Self { balance, holdings: SmallVec::new(), live: Live::default() }
    }

    /// Everything that this region has of the limit.
    pub(super) fn whole_budget(&self) -> Budget {
        let budget = Budget::of(&self.balance.limit);
        self.balance.portion.as_ref().map_or(budget, |portion| budget.of_region(portion.in_force))
    }

    pub(super) fn aside_meter(&mut self) -> Option<&mut Meter> {
        self.balance.aside.as_mut().map(|aside| &mut aside.meter)
    }

    pub(super) fn aside_share(&self) -> Share {
        self.balance.aside.as_ref().map_or(Share::NONE, |aside| aside.share)
    }

    /// What the edges in contact draw on.
    pub(super) fn budget(&self) -> Budget {
        self.whole_budget().part(self.aside_share().rest())
    }

    pub(super) fn level(&self) -> Micro {
        self.balance.meter.level(&self.budget())
    }

    pub(super) fn pool(&self) -> Micro {
        self.level() - Micro::tokens(self.live.held)
    }

    /// The meter as it would stand if every held token were spent.
    pub(super) fn pool_meter(&self) -> Meter {
        let mut meter = self.balance.meter;
        meter.spend(Micro::tokens(self.live.held));
        meter
    }

    pub(super) fn position(&self, edge: EdgeId) -> Result<usize, usize> {
        self.holdings.binary_search_by_key(&edge, |holding| holding.edge)
    }

    /// Brings the bucket up to `now`. Everything else assumes that this came first.
    pub(super) fn open(&mut self, now: Now, sessions: &Sessions) {
        // Before time passes: a silent edge has been spending its share all the while.
        self.set_silent_shares_aside(now.at, sessions);
        self.advance(now);
        if self.level() + self.level() >= self.budget().capacity {
            self.live.half_full_at = Some(now.at);
            self.live.bursts.note_half_full();
        }
        if !self.is_dry(now.at) {
            self.balance.dry_until = Moment::default();
        }
        self.live.opened_at = Some(now.at);
    }

    fn advance(&mut self, now: Now) {
        let (whole, budget) = (self.whole_budget(), self.budget());
        if self.balance.meter.window_has_ended(&budget, now) {
            // Grants end with their window, and what is unreported belongs to it.
            let held = self.holdings.iter_mut().map(Holding::presume_spent).sum();
            self.balance.meter.spend(Micro::tokens(held));
            self.balance.window_began = now.at;
        }
        if !budget.has_windows() {
            self.charge_expired_grants(whole, now);
        }
        let drawn_on = now.at < self.balance.dry_until
            || self.holdings.iter().any(|holding| holding.held > 0 && now.at < holding.grant_expires_at())
            || self.live.opened_at.is_some_and(|at| now.at.since(at) < RENEW_EVERY / 4);
        self.balance.meter.advance(&budget, now, if drawn_on { budget.stretch() } else { Micro::ZERO });
        if let Some(aside) = &mut self.balance.aside {
            aside.meter.advance(&whole.part(aside.share), now, Micro::ZERO);
        }
        self.balance.overhang.take_if(|overhang| {
            overhang.meter.advance(&Budget::of(&overhang.limit), now, Micro::ZERO);
            overhang.meter.used() <= Micro::ZERO && overhang.open_until <= now.at
        });
        self.expire_holdings(now.at);
        self.move_excess_to_overhang(now.at);
    }

    /// As of their expiry, so that the refill since then pays for them.
    fn charge_expired_grants(&mut self, whole: Budget, now: Now) {
        let has_expired = |holding: &&mut Holding| holding.held > 0 && holding.grant_expires_at() <= now.at;
        let (mut presumed, mut at) = (0, Moment::default());
        for holding in self.holdings.iter_mut().filter(has_expired) {
            at = at.max(holding.grant_expires_at());
            presumed += holding.presume_spent();
        }
        if presumed == 0 {
            return;
        }
        // An edge's own bucket of an `open` rule counts what it held, so that edge's part of the refill pays.
        let (meter, share) = match &mut self.balance.aside {
            Some(aside) if self.balance.limit.on_outage == OnOutage::Open => (&mut aside.meter, aside.share),
            aside => {
                (&mut self.balance.meter, aside.as_ref().map_or(Share::WHOLE, |aside| aside.share.rest()))
            }
        };
        meter.advance(&whole.part(share), Now { at, ..now }, Micro::ZERO);
        meter.spend(Micro::tokens(presumed));
    }

    fn expire_holdings(&mut self, now: Moment) {
        let (whole, on_outage) = (self.whole_budget(), self.balance.limit.on_outage);
        let (mut presumed, mut held) = (0, 0);
        self.holdings.retain(|holding| {
            if holding.held > 0 && now >= holding.grant_expires_at() {
                presumed += holding.presume_spent();
            }
            if holding.share > Share::NONE && now >= holding.share_expires_at(on_outage) {
                presumed += holding.presume_share_spent(whole, on_outage, now);
            }
            held += holding.held;
            let remembered = now < holding.forgotten_at();
            if !remembered {
                self.live.dropped.push(holding.edge);
            }
            remembered
        });
        self.balance.meter.spend(Micro::tokens(presumed));
        self.live.held = held;
    }

    fn set_silent_shares_aside(&mut self, now: Moment, sessions: &Sessions) {
        let share = review_silent_shares(self, now, sessions);
        self.set_aside(share);
    }

    /// Moves a part of the bucket, with its part of the spending, out of the pool's reach or back.
    pub(super) fn set_aside(&mut self, share: Share) {
        let before = self.aside_share();
        if share == before {
            return;
        }
        let moved = Share::from_ppm(share.ppm().abs_diff(before.ppm()));
        let meter = &mut self.balance.meter;
        match &mut self.balance.aside {
            None => {
                self.balance.aside =
                    Some(Box::new(Aside { share, meter: meter.split_off(moved, Share::WHOLE) }))
            }
            Some(aside) => {
                if share > before {
                    aside.meter.absorb(&meter.split_off(moved, before.rest()));
                } else {
                    meter.absorb(&aside.meter.split_off(moved, before));
                }
                aside.share = share;
            }
        }
        self.balance.aside.take_if(|aside| aside.share == Share::NONE);
    }

    /// Keeps what was spent under another limit.
    pub(super) fn change_limit(&mut self, limit: &Limit, now: Now) {
        let aside = self.aside_share();
        self.set_aside(Share::NONE);
        let (balance, budget) = (&mut self.balance, Budget::of(limit));
        let overhang = balance.overhang.take();
        let drains_by = overhang.as_ref().map_or(balance.limit, |overhang| overhang.limit);
        balance.meter.spend(overhang.map_or(Micro::ZERO, |overhang| overhang.meter.used()));
        balance.meter.convert(&budget, now);
        if !budget.has_windows() && limit.burst < drains_by.burst {
            let meter = Meter::full(&Budget::of(&drains_by), now);
            let open_until = now.at + GRANT_TTL * 2;
            balance.overhang = Some(Box::new(Overhang { limit: drains_by, meter, open_until }));
        }
        balance.limit = *limit;
        balance.dry_until = Moment::default();
        self.move_excess_to_overhang(now.at);
        self.set_aside(aside);
    }

    fn move_excess_to_overhang(&mut self, now: Moment) {
        let excess = (-self.level()).max(Micro::ZERO);
        if let Some(overhang) = self.balance.overhang.as_mut().filter(|overhang| now < overhang.open_until) {
            self.balance.meter.spend(-excess);
            overhang.meter.spend(excess);
        }
    }

    /// Forgets all spending. Holdings stay, so that what they have already reported is not charged again.
    pub(super) fn reset(&mut self, now: Now) {
        let portion = self.balance.portion.take();
        self.balance = Balance { portion, ..Self::full(&self.balance.limit, now).balance };
    }

    /// Takes in a report, and returns how many more tokens the wallet has spent than it has been charged.
    pub(super) fn record(
        &mut self,
        edge: EdgeId,
        report: &Report,
        now: Now,
        sessions: &Sessions,
        rounds: Rounds,
    ) -> Unsettled {
        let fresh = Holding::new(edge, report.wallet, report.charged, now.at);
        let position = self.position(edge).unwrap_or_else(|position| {
            self.holdings.insert(position, fresh.clone());
            position
        });
        let (whole, on_outage, session) =
            (self.whole_budget(), self.balance.limit.on_outage, sessions.number(edge));
        let holding = &mut self.holdings[position];
        let was_silent = holding.share > Share::NONE && holding.live.session != session;
        let held_before = holding.held;
        self.live.held -= held_before;
        let mut presumed = 0;
        if holding.wallet != report.wallet {
            // The wallet before it will never report.
            presumed = holding.presume_spent() + holding.presume_share_spent(whole, on_outage, now.at);
            *holding = fresh;
        }
        let unsettled = Unsettled {
            tokens: report.spent.wrapping_sub(holding.charged),
            from_earlier_window: holding.reported_at < self.balance.window_began,
            released: held_before.saturating_sub(report.held),
        };
        // A grant that was charged to the window before must not pay for what the edge's share spent in this one.
        let unsettled = if was_silent && unsettled.from_earlier_window && on_outage == OnOutage::Closed {
            Unsettled { tokens: unsettled.tokens.max(report.spent.wrapping_sub(report.charged)), ..unsettled }
        } else {
            unsettled
        };
        let is_committed = holding.live.round <= rounds.committed;
        let committed_share = if is_committed { holding.share } else { holding.share.min(report.share) };
        let interval = now.at.since(holding.reported_at);
        holding.charged = report.spent;
        // A grant or a share that has expired here has been charged, and is not held again.
        holding.held = holding.held.min(report.held);
        holding.share = holding.share.min(report.share);
        holding.steady_demand = report.steady_demand;
        holding.reported_at = now.at;
        holding.live = super::holding::Live {
            session,
            interval,
            demand: report.demand,
            recalled_at: None,
            unlogged: true,
            round: rounds.open,
            committed_share,
        };
        self.live.held += holding.held;
        let heard = heard_demand(self, now.at, sessions);
        let fleet_demand = &mut self.holdings[position].fleet_demand;
        // After an election the others are on their way back too.
        *fleet_demand = if was_silent { heard.max(*fleet_demand) } else { heard };
        if was_silent {
            self.set_silent_shares_aside(now.at, sessions);
        }
        self.balance.meter.spend(Micro::tokens(presumed));
        unsettled
    }

    pub(super) fn settle(&mut self, unsettled: Unsettled, now: Moment) {
        let amount = Micro::signed(unsettled.tokens);
        if amount < Micro::ZERO && unsettled.from_earlier_window {
            self.balance.meter.refund_previous_window(-amount);
        } else {
            self.balance.meter.spend(amount);
            self.move_excess_to_overhang(now);
        }
    }

    /// Spends what a shadow bucket has of `tokens`, and returns the rest.
    pub(super) fn judge(&mut self, tokens: u64) -> u64 {
        let admitted = tokens.min(self.level().whole());
        self.balance.meter.spend(Micro::tokens(admitted));
        tokens - admitted
    }

    /// When the bucket, left alone from `now`, will be no different from a new one.
    pub(super) fn forget_at(&self, now: Moment) -> Moment {
        let on_outage = self.balance.limit.on_outage;
        let (mut meter, mut settled_at) = (self.pool_meter(), now);
        for holding in &self.holdings {
            if holding.held > 0 {
                settled_at = settled_at.max(holding.grant_expires_at());
            }
            if holding.share > Share::NONE {
                settled_at = settled_at.max(holding.share_expires_at(on_outage));
                if on_outage == OnOutage::Closed {
                    meter.spend(holding.share.of(self.whole_budget().capacity));
                }
            }
        }
        if let Some(aside) = &self.balance.aside {
            meter.absorb(&aside.meter);
        }
        let overhang = self.balance.overhang.as_ref();
        let drained =
            overhang.map_or(Duration::ZERO, |over| over.meter.time_until_full(&Budget::of(&over.limit)));
        let kept_until = self.balance.portion.as_ref().map_or(now, |portion| portion.kept_until());
        (settled_at + meter.time_until_full(&self.whole_budget()).max(drained))
            .max(self.balance.dry_until)
            .max(kept_until)
    }

    /// Marks the bucket as logged, and returns what changed if that is much less than all of it.
    pub(super) fn take_difference(&mut self, is_stored: bool) -> Option<Difference> {
        let dropped = std::mem::take(&mut self.live.dropped);
        let difference = (is_stored && self.holdings.len() > MAX_HOLDINGS_LOGGED_WHOLE).then(|| Difference {
            balance: self.balance.clone(),
            changed: self.holdings.iter().filter(|holding| holding.live.unlogged).cloned().collect(),
            dropped,
        });
        self.holdings.iter_mut().for_each(|holding| holding.live.unlogged = false);
        difference
    }

    /// The bucket that `difference` makes of `stored`.
    pub fn patched(stored: Option<Self>, difference: Difference) -> Self {
        let holdings = stored.map(|stored| stored.holdings).unwrap_or_default();
        let mut bucket = Self { balance: difference.balance, holdings, live: Live::default() };
        bucket.holdings.retain(|holding| !difference.dropped.contains(&holding.edge));
        for holding in difference.changed {
            match bucket.position(holding.edge) {
                Ok(position) => bucket.holdings[position] = holding,
                Err(position) => bucket.holdings.insert(position, holding),
            }
        }
        bucket
    }

    /// The bucket at `now`, and under `limit` if that is given.
    pub fn view(&self, limit: Option<&Limit>, now: Now) -> BucketView {
        let mut bucket = self.clone();
        bucket.advance(now);
        if let Some(limit) = limit.filter(|limit| **limit != self.balance.limit) {
            bucket.change_limit(limit, now);
        }
        let (set_aside, dry) = (bucket.aside_share(), bucket.is_dry(now.at));
        bucket.set_aside(Share::NONE);
        let view = |holding: &Holding| HoldingView {
            edge: holding.edge,
            held: holding.held,
            share: holding.share,
            demand: holding.steady_demand,
            reported_ago: now.at.since(holding.reported_at),
        };
        BucketView {
            limit: bucket.balance.limit,
            capacity: bucket.budget().capacity,
            level: bucket.level().min(bucket.budget().capacity),
            held: bucket.live.held,
            until_full: bucket.balance.meter.time_until_full(&bucket.budget()),
            dry,
            set_aside,
            holdings: bucket.holdings.iter().map(view).collect(),
        }
    }

    /// Checks what must hold of every stored bucket.
    pub fn validate(&self) -> Result<(), String> {
        let whole = self.whole_budget();
        let shares: u64 = self.holdings.iter().map(|holding| u64::from(holding.share.ppm())).sum();
        let used =
            self.balance.meter.used() + self.balance.aside.as_ref().map_or(Micro::ZERO, |a| a.meter.used());
        if !self.holdings.is_sorted_by(|a, b| a.edge < b.edge) {
            Err("an edge has two holdings, or they are out of order".into())
        } else if used < -whole.stretch() - whole.stretch() {
            Err(format!("the bucket holds {:?} more than its capacity", -used))
        } else if self.balance.limit.on_outage == OnOutage::Closed && shares > Share::WHOLE.ppm().into() {
            Err(format!("the shares of a closed rule sum to {shares} parts per million"))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Unsettled {
    /// Negative if the wallet has been charged for more than it spent.
    pub tokens: i64,
    pub from_earlier_window: bool,
    /// Granted tokens that the wallet no longer holds.
    pub released: u64,
}
