//! The leader's side of the protocol.
//!
//! ```text
//!  Batch ──► Ledger::handle_batch ──► Reply      send once the round is committed, if it needs that
//!                 │                   recalls    send with it
//!                 ▼
//!           Ledger::take_changes ──► Raft log ──► the committed buckets, which the next leader starts from
//! ```

mod bucket;
mod bursts;
mod clock;
mod copies;
mod dryness;
mod granting;
mod holding;
mod portion;
mod pulse;
mod shares;
mod sharing;
mod supply;
mod working;

use std::time::Duration;

use allot_rules::{BucketKey, KeyValues, Limit};
use foldhash::SharedSeed;
use foldhash::fast::SeedableRandomState;
use hashbrown::HashMap;
use smallvec::SmallVec;

use self::bucket::Unsettled;
pub use self::bucket::{Bucket, BucketView, Difference, HoldingView};
pub use self::clock::LedgerClock;
use self::holding::{Holding, SessionNumber};
use self::shares::share_needs_commit;
use self::sharing::{Sharing, Traffic};
use self::supply::Supply;
pub use self::working::{Change, Committed, State};
use self::working::{Copy, Place, WorkingSet};
use crate::bounds::{ALLOWANCE_SPAN, ESCROW_PERCENT, RECALL_WITHIN};
use crate::global::Seat;
use crate::message::{Answer, Ask, Batch, Outcome, Reply, Report};
use crate::units::{EdgeId, Moment, Now};

/// The key values of the bucket that a rule's keys share once there are too many. No request can spell them.
pub const OVERFLOW_VALUES: &[u8] = &[0xFD];

/// A hasher that strangers cannot predict, and that a simulation can repeat.
pub fn seeded_hasher(seed: u64) -> SeedableRandomState {
    SeedableRandomState::with_seed(seed, SharedSeed::global_fixed())
}

/// The edges that this leader can hear.
#[derive(Debug)]
struct Sessions {
    current: HashMap<EdgeId, SessionNumber, SeedableRandomState>,
    last_number: SessionNumber,
}

impl Sessions {
    fn number(&self, edge: EdgeId) -> SessionNumber {
        self.current.get(&edge).copied().unwrap_or_default()
    }

    /// Whether the holding's edge may be enforcing a share by itself.
    fn is_silent(&self, holding: &Holding) -> bool {
        holding.share > crate::Share::NONE && !self.is_current(holding)
    }

    /// Whether the holding has been reported since its edge last made contact, and that contact lasts.
    fn is_current(&self, holding: &Holding) -> bool {
        holding.live.session != 0 && holding.live.session == self.number(holding.edge)
    }
}

/// What [`Ledger::acquire`] gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub granted: u64,
    pub valid_for: Duration,
    /// If fewer were granted than wanted: which charge held it back, and how long until it has more.
    pub short: Option<(usize, Duration)>,
    /// For each charge on a shadow bucket, by position, how many of the granted it would have refused.
    pub would_refuse: SmallVec<[(usize, u64); 2]>,
}

/// What each unit of an [`acquire`](Ledger::acquire) costs one bucket.
#[derive(Clone, Debug)]
pub struct Charge {
    pub key: BucketKey,
    pub limit: Limit,
    pub cost: u64,
}

/// What [`Ledger::handle_batch`] gave.
#[derive(Clone, Debug, PartialEq)]
pub struct Handled {
    pub reply: Reply,
    /// If not, the next leader could do without knowing of the reply, and the limit would still hold.
    pub needs_commit: bool,
}

/// The ledger of one leader, for one term.
#[derive(Debug)]
pub struct Ledger {
    working: WorkingSet,
    sessions: Sessions,
    recalls: Vec<(EdgeId, BucketKey)>,
    max_buckets_per_rule: usize,
    sharing: Sharing,
}

/// A report, between being recorded and being answered.
struct Recorded {
    place: Place,
    /// An overflow bucket keeps no holdings, or it would grow with the keys.
    holder: Option<EdgeId>,
    asked: u64,
    /// Newly reported spent.
    spent: u64,
    /// The part of that which no grant covered.
    spent_ungranted: u64,
    /// The edge asked before it had its last answer, which may have brought it tokens.
    may_have_tokens: bool,
    /// The cost of an ask that went unmet here.
    lacked: Option<u64>,
    would_refuse: u64,
}

impl Ledger {
    pub fn new(max_buckets_per_rule: usize, hash_seed: u64) -> Self {
        Self {
            working: WorkingSet::new(seeded_hasher(hash_seed)),
            sessions: Sessions { current: HashMap::with_hasher(seeded_hasher(hash_seed)), last_number: 0 },
            recalls: Vec::new(),
            max_buckets_per_rule,
            sharing: Sharing::new(Seat::default(), seeded_hasher(hash_seed)),
        }
    }

    /// The edge's holdings stay silent until it reports each of them.
    pub fn begin_session(&mut self, edge: EdgeId) {
        self.sessions.last_number += 1;
        self.sessions.current.insert(edge, self.sessions.last_number);
    }

    pub fn end_session(&mut self, edge: EdgeId) {
        self.sessions.current.remove(&edge);
    }

    pub fn edges(&self) -> u32 {
        self.sessions.current.len() as u32
    }

    /// The tokens by which the buckets in use were below zero when each last changed.
    pub const fn debt(&self) -> u64 {
        self.working.debt
    }

    pub fn working_copies(&self) -> usize {
        self.working.len()
    }

    /// Settles the reports, then meets the asks, then grants from what is left.
    ///
    /// # Panics
    /// If an ask names a report that the batch lacks.
    pub fn handle_batch(
        &mut self,
        edge: EdgeId,
        batch: &Batch,
        now: Now,
        committed: &impl Committed,
    ) -> Handled {
        self.working.warm(batch.reports.iter().map(|report| &report.key));
        let mut recorded: Vec<_> =
            batch.reports.iter().map(|report| self.record(edge, report, now, committed)).collect();
        let outcomes = batch.asks.iter().map(|ask| self.meet(ask, &mut recorded, now.at)).collect();
        let mut needs_commit = false;
        let answer = |(report, recorded): (&Report, &Recorded)| {
            let answer = self.answer(edge, report, recorded, !batch.asks.is_empty(), now);
            needs_commit |= !self.can_go_ahead(edge, report, recorded, &answer);
            answer
        };
        let answers = batch.reports.iter().zip(&recorded).map(answer).collect();
        Handled { reply: Reply { answers, outcomes, utc_ns: now.utc_ns, edges: self.edges() }, needs_commit }
    }

    /// `is_awaited` says that requests wait for the reply.
    fn answer(
        &mut self,
        edge: EdgeId,
        report: &Report,
        recorded: &Recorded,
        is_awaited: bool,
        now: Now,
    ) -> Answer {
        let at_risk = self.working.at_risk(recorded.place) + recorded.asked + recorded.spent_ungranted;
        let Copy { key, bucket, .. } = self.working.at(recorded.place);
        if (recorded.asked > 0 || recorded.lacked.is_some()) && bucket.live.held > 0 {
            let reserve = bucket.reserve(report, now.at);
            bucket.recall_early(edge, reserve, now.at, &self.sessions, |holder| {
                self.recalls.push((holder, key.clone()))
            });
        }
        let mut answer = if report.asks_only {
            Answer::default()
        } else {
            let most = bucket.most_to_grant(report, at_risk, is_awaited, now.at);
            bucket.answer(edge, report, recorded.lacked.is_some(), most, now)
        };
        if recorded.holder.is_none() || report.asks_only {
            answer.charged = report.spent.wrapping_add_unsigned(recorded.asked);
        }
        answer.would_refuse = recorded.would_refuse;
        if self.is_seated() {
            self.observe(recorded.place, Traffic::reported(report, recorded), now.at);
            if !report.asks_only {
                self.tell_share(recorded.place, edge, report, &mut answer, now.at);
            }
        }
        answer
    }

    /// Whether the answer can be sent ahead of its commit.
    fn can_go_ahead(&mut self, edge: EdgeId, report: &Report, recorded: &Recorded, answer: &Answer) -> bool {
        // An answer renews the credit, so what was spent on credit is at stake too.
        let tokens = recorded.asked + answer.hold.saturating_sub(report.held) + recorded.spent_ungranted;
        report.key.space.shadow
            || (!share_needs_commit(&self.working.at(recorded.place).bucket, edge, answer)
                && self.working.risk(recorded.place, tokens))
    }

    /// Brings up to date the bucket that `key` draws on, which is the overflow bucket if its rule has too many.
    fn open(
        &mut self,
        key: &BucketKey,
        limit: &Limit,
        is_stale: bool,
        now: Now,
        committed: &impl Committed,
    ) -> Place {
        let place = match self.working.find(key, now.at, committed) {
            Some(place) => place,
            None if &key.values[..] != OVERFLOW_VALUES
                && committed.live_buckets(key.space) + self.working.created(key.space)
                    >= self.max_buckets_per_rule =>
            {
                let overflow = BucketKey { space: key.space, values: KeyValues::from_slice(OVERFLOW_VALUES) };
                // Keys with different limits must not take turns at setting the overflow bucket's.
                return self.open(&overflow, limit, true, now, committed);
            }
            None => self.working.create(key, limit, now),
        };
        let bucket = &mut self.working.at(place).bucket;
        bucket.bring_up((!is_stale).then_some(limit), now, &self.sessions, &self.sharing.seat);
        place
    }

    fn record(&mut self, edge: EdgeId, report: &Report, now: Now, committed: &impl Committed) -> Recorded {
        let place = self.open(&report.key, &report.limit, report.limit_is_stale, now, committed);
        let (rounds, copy) = (self.working.rounds(), self.working.at(place));
        let (bucket, holder) = (&mut copy.bucket, (&copy.key.values[..] != OVERFLOW_VALUES).then_some(edge));
        let unsettled = match holder {
            _ if report.asks_only => Unsettled::default(),
            Some(edge) => bucket.record(edge, report, now, &self.sessions, rounds),
            None => Unsettled { tokens: report.spent.wrapping_sub(report.charged), ..Unsettled::default() },
        };
        let (mut would_refuse, was_empty) = (0, bucket.level().whole() == 0);
        if report.key.space.shadow && unsettled.tokens > 0 {
            would_refuse = bucket.judge(unsettled.tokens as u64);
            if would_refuse > 0 {
                bucket.mark_dry(now.at);
            }
        } else {
            bucket.settle(unsettled, now.at);
        }
        if was_empty && bucket.level().whole() > 0 {
            // Other edges are refusing on the strength of a balance that no longer holds.
            bucket.balance.dry_until = Moment::default();
            let told = bucket
                .holdings
                .iter()
                .filter(|other| other.heard_dry && other.held == 0 && other.edge != edge);
            self.recalls.extend(told.map(|other| (other.edge, copy.key.clone())));
        }
        let spent = unsettled.tokens.max(0) as u64;
        Recorded {
            place,
            holder,
            asked: 0,
            spent,
            spent_ungranted: spent.saturating_sub(unsettled.released),
            may_have_tokens: report.asks_only && bucket.held_by(holder) > 0,
            lacked: None,
            would_refuse,
        }
    }

    fn meet(&mut self, ask: &Ask, recorded: &mut [Recorded], now: Moment) -> Outcome {
        let mut worst = (Supply::InPool, 0);
        let mut supplies = SmallVec::<[Supply; 4]>::new();
        for need in &ask.needs {
            let Recorded { place, holder, .. } = recorded[need.report];
            let bucket = &mut self.working.at(place).bucket;
            bucket.note_ask(holder, now);
            let supply = bucket.supply_at_once(holder, need.tokens, now, &self.sessions);
            worst = worst.max((supply, need.report));
            supplies.push(supply);
        }
        for (need, supply) in ask.needs.iter().zip(supplies) {
            let recorded = &mut recorded[need.report];
            match (worst.0, supply) {
                (Supply::InPool, _) if !need.peek => {
                    self.working.at(recorded.place).bucket.charge(recorded.holder, need.tokens);
                    recorded.asked += need.tokens;
                }
                (Supply::AfterRecall, Supply::AfterRecall) => {
                    self.recall(recorded.place, recorded.holder, now)
                }
                // An edge looks in its wallet again before it refuses, and reports it if it does.
                (_, Supply::Lacking(_)) if !recorded.may_have_tokens => {
                    self.working.at(recorded.place).bucket.mark_dry(now);
                    recorded.lacked = Some(need.tokens);
                }
                _ => {}
            }
        }
        match worst {
            (Supply::InPool, _) => Outcome::Granted,
            (Supply::AfterRecall, _) => Outcome::AskAgain,
            (Supply::Lacking(_), report) => Outcome::Refused { report },
        }
    }

    fn recall(&mut self, place: Place, asker: Option<EdgeId>, now: Moment) {
        let copy = self.working.at(place);
        copy.bucket.recall(asker, now, &self.sessions, |edge| self.recalls.push((edge, copy.key.clone())));
    }

    /// Grants as many of `wanted` units as every enforced bucket can pay for, to a caller that will never report.
    ///
    /// They are charged at once, and valid so briefly that spending them late cannot overshoot by more than debt can.
    pub fn acquire(
        &mut self,
        charges: &[Charge],
        wanted: u64,
        now: Now,
        committed: &impl Committed,
    ) -> Acquired {
        let places: SmallVec<[Place; 4]> = charges
            .iter()
            .map(|charge| self.open(&charge.key, &charge.limit, false, now, committed))
            .collect();
        let enforced =
            || charges.iter().zip(&places).enumerate().filter(|(_, (charge, _))| !charge.key.space.shadow);
        let mut acquired = Acquired {
            granted: wanted,
            valid_for: ALLOWANCE_SPAN,
            short: None,
            would_refuse: SmallVec::new(),
        };
        for (_, (charge, &place)) in enforced() {
            let bucket = &self.working.at(place).bucket;
            let (pool, budget) = (bucket.pool().whole(), bucket.whole_budget());
            let affordable = pool.checked_div(charge.cost).unwrap_or(if pool > 0 { wanted } else { 0 });
            let refills_in = budget.capacity.as_f64() / budget.rate() + ALLOWANCE_SPAN.as_secs_f64();
            let brief = Duration::try_from_secs_f64(refills_in * ESCROW_PERCENT as f64 / 100.0)
                .unwrap_or(ALLOWANCE_SPAN);
            let in_window = bucket.balance.meter.until_window_ends(&budget);
            acquired.granted = acquired.granted.min(affordable);
            acquired.valid_for = acquired.valid_for.min(in_window.unwrap_or(brief));
        }
        for (position, (charge, &place)) in charges.iter().zip(&places).enumerate() {
            let (bucket, tokens) =
                (&mut self.working.at(place).bucket, acquired.granted.saturating_mul(charge.cost));
            if charge.key.space.shadow {
                acquired.would_refuse.push((position, bucket.judge(tokens).div_ceil(charge.cost.max(1))));
            } else {
                bucket.charge(None, tokens);
            }
        }
        for (position, (charge, &place)) in enforced().filter(|_| acquired.granted < wanted) {
            let bucket = &mut self.working.at(place).bucket;
            bucket.live.half_full_at = None;
            let wait = match bucket.supply(None, charge.cost.max(1), now.at, &self.sessions) {
                Supply::InPool => continue,
                Supply::Lacking(wait) => wait,
                Supply::AfterRecall => {
                    self.recall(place, None, now.at);
                    RECALL_WITHIN
                }
            };
            if acquired.short.is_none_or(|(_, longest)| wait > longest) {
                acquired.short = Some((position, wait));
            }
        }
        if self.is_seated() {
            self.observe_acquired(charges, &places, &mut acquired, now.at);
        }
        acquired
    }

    /// Fills a bucket, and tells the edges that know it.
    pub fn reset(&mut self, key: &BucketKey, now: Now, committed: &impl Committed) {
        if let Some(place) = self.working.find(key, now.at, committed) {
            let bucket = &mut self.working.at(place).bucket;
            bucket.open(now, &self.sessions);
            bucket.reset(now);
            self.recalls.extend(bucket.holdings.iter().map(|holding| (holding.edge, key.clone())));
        }
    }

    /// The bucket under `limit`. One that nobody has used is full.
    pub fn view(&self, key: &BucketKey, limit: &Limit, now: Now, committed: &impl Committed) -> BucketView {
        let stored = self.working.peek(key).cloned().or_else(|| committed.load(key, now.at));
        let mut bucket = stored.unwrap_or_else(|| Bucket::full(limit, now));
        if self.is_seated() {
            bucket.bring_up(Some(limit), now, &self.sessions, &self.sharing.seat);
        }
        bucket.view(Some(limit), now)
    }

    /// Whether so much has been handed out ahead of the commit that the changes should be logged without delay.
    pub const fn has_urgent_changes(&self) -> bool {
        self.working.is_urgent
    }

    pub fn has_changes(&self) -> bool {
        self.working.has_changes() || !self.sharing.events.is_empty()
    }

    /// Gives each bucket changed since the last call to `log`, and returns the number of this round of changes.
    pub fn take_changes(&mut self, now: Moment, log: impl FnMut(Change<'_>)) -> u64 {
        self.working.take_changes(now, log)
    }

    /// Edges that should return their tokens of a bucket and forget what they heard of it.
    pub fn take_recalls(&mut self) -> Vec<(EdgeId, BucketKey)> {
        std::mem::take(&mut self.recalls)
    }

    pub fn set_committed(&mut self, round: u64) {
        self.working.set_committed(round);
    }

    /// Frees the working copies that are idle, and no newer than the round last committed.
    pub fn evict(&mut self, now: Moment) {
        self.working.evict(now);
        self.sharing.evict(now);
    }
}
