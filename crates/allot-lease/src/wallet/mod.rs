//! The edge's side of the protocol: one wallet for each bucket.
//!
//! A request is paid for by the first of these that can:
//!
//! ```text
//!  a float ──► granted tokens ──► the edge's own bucket, in an outage
//!                             └─► credit ──► a refusal, if the bucket is known to be dry ──► an ask
//! ```
//!
//! The wallet lends tokens to the engine, which spends them without a lock, and is told later what became of them.

mod credit;
mod demand;
mod float;
mod outage;
mod outlook;
mod renewal;
mod resting;

use std::time::Duration;

use allot_rules::Limit;

use self::demand::Demand;
use self::float::Float;
use self::outage::Outage;
pub use self::outlook::Outlook;
pub use self::renewal::Sent;
pub use self::resting::Resting;
use crate::bounds::{BUSY_REPORT_WITHIN, PACE_EVERY, SHADOW_REPORT_WITHIN};
use crate::budget::Budget;
use crate::global::bounds::PULL_WITHIN;
use crate::meter::Meter;
use crate::units::{Micro, Moment, Now, Share};

/// The edge's contact with the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    /// It answers, and so many edges divide each bucket's credit.
    Answering { edges: u32 },
    /// It does not, and was last sent something at this time.
    Lost { last_sent: Moment },
}

/// What a request takes from one bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Price {
    /// What the bucket must have. At least one.
    pub needs: u64,
    /// All of that, or nothing for a peek or a cost of zero.
    pub spends: u64,
}

impl Price {
    #[inline]
    pub fn new(cost: u64, peek: bool) -> Self {
        Self { needs: cost.max(1), spends: if peek { 0 } else { cost } }
    }
}

/// What paid for a request, so that it can be paid back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Grant,
    Float,
    Credit,
    /// The ledger has charged the request's own ask.
    Ask,
    Outage,
}

/// Why a wallet cannot pay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// Only the ledger knows.
    MustAsk,
    /// The bucket lacks the tokens for this long.
    Limit(Duration),
    /// A `closed` rule, with no leader and no share.
    Outage,
}

/// Requests decided since the last [`Wallet::take_tally`]. For a shadow bucket `admitted` counts every hit, and
/// `throttled` those of them that would have been refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Negative for a moment if a request that was counted is then refused by another rule.
    pub admitted: i32,
    pub throttled: u32,
    /// Of the throttled: by `on_outage`, and for costing more than the bucket can hold.
    pub cut_off: u32,
    pub cost_too_large: u32,
    /// What all of them cost.
    pub tokens: i64,
}

#[derive(Clone, Copy, Debug)]
struct Dry {
    trusted_until: Moment,
    /// Until then the wallet collects tokens in the background, and no request waits for them.
    paced_until: Moment,
    /// The next burst is expected, so the wallet goes on collecting while no requests come.
    dries_again: bool,
}

#[derive(Clone, Debug)]
pub struct Wallet {
    serial: u64,
    limit: Limit,
    /// The edge's count of rule changes when `limit` was last confirmed.
    rules: u32,
    is_shadow: bool,

    /// Granted and unspent, lent or not.
    tokens: u64,
    tokens_expire_at: Moment,
    /// The part of `tokens` that is not lent, so that the wallet notices when it runs low.
    reserve: u64,
    is_low: bool,
    has_credit: bool,
    credit_used: u32,
    reported_credit: u32,
    float: Float,
    share: Option<Share>,
    region_share: Share,
    more_may_come: bool,
    outage: Option<Box<Outage>>,

    spent: i64,
    /// What the ledger has charged, as last heard.
    charged: i64,
    /// The part of that which the latest answers brought, and which may not be committed yet.
    charged_lately: u32,
    /// Their leader has gone, so reports leave that part out of `charged`.
    doubts_charge: bool,
    ledger_holds: bool,
    /// The bucket's pool as last heard, less what this edge has taken on credit since.
    heard: Meter,
    dry: Option<Dry>,

    reported_at: Moment,
    /// When the report that was last answered was sent.
    answered_at: Moment,
    renew_from: Moment,
    report_within_ms: u16,
    awaits_answer: bool,
    /// Unanswered reports that only ask.
    asks_in_flight: u8,
    answer_is_void: bool,
    must_report: bool,
    is_recalled: bool,
    is_leaving: bool,
    refusing: bool,
    refused_at: Option<Moment>,

    /// A shadow wallet has been hit since it last reported, so the engine may count further hits by itself.
    counts_hits: bool,
    unjudged_requests: u32,
    demand: Demand,
    tally: Tally,
}

/// Keeps an estimate of spending under a new limit, without the lock-out of a lowered one.
fn carry_over(meter: &mut Meter, to: &Budget, now: Now) {
    meter.convert(to, now);
    meter.spend((to.capacity - meter.used()).min(Micro::ZERO));
}

impl Wallet {
    /// `serial` must differ from that of every earlier wallet of this edge for the bucket.
    pub fn new(serial: u64, limit: &Limit, rules: u32, is_shadow: bool, now: Now) -> Self {
        Self {
            serial,
            limit: *limit,
            rules,
            is_shadow,
            tokens: 0,
            tokens_expire_at: now.at,
            reserve: 0,
            is_low: false,
            has_credit: true,
            credit_used: 0,
            reported_credit: 0,
            float: Float::default(),
            share: None,
            region_share: Share::WHOLE,
            more_may_come: false,
            outage: None,
            spent: 0,
            charged: 0,
            charged_lately: 0,
            doubts_charge: false,
            ledger_holds: false,
            heard: Meter::full(&Budget::of(limit), now),
            dry: None,
            reported_at: now.at,
            answered_at: now.at,
            renew_from: now.at,
            report_within_ms: if is_shadow { SHADOW_REPORT_WITHIN } else { BUSY_REPORT_WITHIN }.as_millis()
                as u16,
            awaits_answer: false,
            asks_in_flight: 0,
            answer_is_void: false,
            must_report: false,
            is_recalled: false,
            is_leaving: false,
            refusing: false,
            refused_at: None,
            counts_hits: false,
            unjudged_requests: 0,
            demand: Demand::new(now.at),
            tally: Tally::default(),
        }
    }

    pub const fn limit(&self) -> &Limit {
        &self.limit
    }

    pub const fn region_share(&self) -> Share {
        self.region_share
    }

    fn budget(&self) -> Budget {
        Budget::of(&self.limit).part(self.region_share)
    }

    /// Sets the limit that the edge's rules now give, `rules` being its count of rule changes.
    /// Returns false, and does nothing, if a later count has set it already.
    pub fn confirm_limit(&mut self, limit: &Limit, rules: u32, now: Now) -> bool {
        if (rules.wrapping_sub(self.rules) as i32) < 0 {
            return false;
        }
        self.rules = rules;
        if self.limit != *limit {
            self.meter(now);
            self.limit = *limit;
            let budget = self.budget();
            carry_over(&mut self.heard, &budget, now);
            self.outage.iter_mut().for_each(|outage| outage.convert(budget, now));
            self.forget_grant();
        }
        true
    }

    fn forget_grant(&mut self) {
        self.float.end();
        (self.tokens, self.dry, self.renew_from) = (0, None, Moment::default());
        (self.answer_is_void, self.must_report) = (self.awaits_answer, true);
    }

    fn expire(&mut self, now: Moment) {
        if self.tokens > 0 && now >= self.tokens_expire_at {
            (self.tokens, self.is_low) = (0, true);
        }
    }

    /// How many tokens the engine may spend by itself, and until when. Nothing, if the rules have changed since
    /// the limit was confirmed: the next request then comes here and confirms it.
    pub fn lendable(&self, rules: u32) -> (u64, Moment) {
        match (rules == self.rules, self.counts_hits) {
            (false, _) => (0, Moment::default()),
            (true, true) => (u64::MAX, Moment::NEVER),
            (true, false) => self
                .float
                .in_use()
                .unwrap_or((self.tokens.saturating_sub(self.reserve), self.tokens_expire_at)),
        }
    }

    /// Takes in what the engine did with lent tokens. Both are negative if it took back more than it spent.
    pub fn record_lent(&mut self, requests: i64, tokens: i64, now: Moment) {
        if self.spend_float(requests, tokens, now) {
            return;
        } else if self.is_shadow {
            self.unjudged_requests = self.unjudged_requests.saturating_add_signed(requests as i32);
        } else if tokens > 0 || self.tokens > 0 {
            self.tokens = self.tokens.saturating_add_signed(-tokens);
        }
        self.record(requests, tokens, now);
    }

    fn record(&mut self, requests: i64, tokens: i64, now: Moment) {
        self.spent = self.spent.wrapping_add(tokens);
        self.count(requests, tokens, now);
    }

    fn count(&mut self, requests: i64, tokens: i64, now: Moment) {
        self.tally.admitted = self.tally.admitted.saturating_add(requests as i32);
        self.tally.tokens = self.tally.tokens.saturating_add(tokens);
        self.demand.count(requests, tokens, now);
    }

    /// Pays for a request, if the wallet can by itself. `requests` is 1, or 0 for a peek.
    pub fn pay(&mut self, price: Price, requests: i64, contact: Contact, now: Now) -> Result<Source, Denial> {
        let spends = price.spends as i64;
        if self.float.in_use().is_some_and(|(left, until)| left >= price.needs && now.at < until) {
            self.spend_float(requests, spends, now.at);
            return Ok(Source::Float);
        }
        self.float.end();
        self.expire(now.at);
        if self.tokens >= price.needs {
            self.record_lent(requests, spends, now.at);
            if self.tokens < self.reserve {
                (self.reserve, self.is_low) = (0, true);
            }
            return Ok(Source::Grant);
        }
        let edges = match contact {
            Contact::Answering { edges } => edges,
            Contact::Lost { last_sent } => {
                self.outage_has(price.needs, now, last_sent)?.spend(spends);
                self.count(requests, spends, now.at);
                return Ok(Source::Outage);
            }
        };
        if self.pay_on_credit(price, requests, edges, now) {
            return Ok(Source::Credit);
        }
        Err(self.known_wait(price.needs, now).map_or(Denial::MustAsk, Denial::Limit))
    }

    /// If the bucket is known to lack `tokens`, when a request for them can succeed.
    fn known_wait(&mut self, tokens: u64, now: Now) -> Option<Duration> {
        let dry = self.dry?;
        let is_known = now.at < dry.paced_until
            || (now.at < dry.trusted_until && self.heard_wait(tokens, now).is_some());
        is_known.then(|| self.retry_after(tokens, now))
    }

    /// While a leader answers, the wallet refuses nothing after this time. `None` if it refuses nothing at all.
    pub fn dry_until(&self) -> Option<Moment> {
        self.dry.map(|dry| dry.trusted_until.max(dry.paced_until))
    }

    /// How long a request for one token is told to wait, if the wallet refuses those while a leader answers.
    pub fn refuses_for(&mut self, now: Now) -> Option<Duration> {
        (self.tokens == 0 && !self.has_credit).then(|| self.known_wait(1, now))?
    }

    /// Spends tokens that the ledger has yet to hear of.
    fn spend_unasked(&mut self, tokens: i64, now: Now) {
        if self.spent == self.charged && !self.needs_renewal_soon() {
            // The time to report runs from the first unreported token, so that sparse traffic is batched too.
            self.reported_at = now.at;
        }
        self.heard.advance(&self.budget(), now, Micro::ZERO);
        self.heard.spend(Micro::signed(tokens));
        self.spent = self.spent.wrapping_add(tokens);
    }

    const fn needs_renewal_soon(&self) -> bool {
        self.ledger_holds || self.share.is_some()
    }

    /// Pays for a request whose ask the ledger has granted.
    pub fn pay_asked(&mut self, price: Price, requests: i64, now: Moment) -> Source {
        self.record(requests, price.spends as i64, now);
        Source::Ask
    }

    /// Takes back a payment, because another rule did not admit the request.
    pub fn repay(&mut self, source: Source, price: Price, requests: i64, now: Now) {
        let refund = -(price.spends as i64);
        match (source, &mut self.outage) {
            (Source::Grant, _) => {
                self.tokens += price.spends;
                if self.is_low && price.spends > 0 {
                    // A report now could give back the tokens that the request needs once its ask is answered.
                    (self.is_low, self.reserve) = (false, self.tokens);
                }
            }
            (Source::Float, _) => return self.record_lent(-requests, refund, now.at),
            (Source::Credit, _) => {
                self.credit_used = self.credit_used.saturating_sub(price.spends as u32);
                self.heard.spend(Micro::signed(refund));
            }
            (Source::Outage, Some(outage)) => {
                outage.spend(refund);
                return self.count(-requests, refund, now.at);
            }
            (Source::Ask | Source::Outage, _) => {}
        }
        self.record(-requests, refund, now.at);
    }

    /// Counts requests that this bucket refused. Only one bucket counts each, so demand is what the others admit.
    /// One that no refill `could_pass` is not demand at all.
    pub fn record_refusals(&mut self, requests: u32, price: Price, could_pass: bool, now: Moment) {
        let tokens = price.needs.saturating_mul(requests.into());
        self.tally.throttled = self.tally.throttled.saturating_add(requests);
        self.tally.tokens = self.tally.tokens.saturating_add_unsigned(tokens);
        if !could_pass {
            return;
        }
        self.demand.count(requests.into(), tokens as i64, now);
        (self.refusing, self.refused_at) = (true, Some(now));
        self.is_low |= self.dry.is_some_and(|dry| now < dry.paced_until);
    }

    /// Says more of the refusal that was just recorded.
    pub fn qualify_refusal(&mut self, is_cut_off: bool, is_cost_too_large: bool) {
        self.tally.cut_off = self.tally.cut_off.saturating_add(is_cut_off.into());
        self.tally.cost_too_large = self.tally.cost_too_large.saturating_add(is_cost_too_large.into());
    }

    /// Counts a hit on a shadow bucket, for the ledger to judge.
    pub fn record_hit(&mut self, price: Price, now: Moment) {
        self.record_lent(1, price.spends as i64, now);
        self.counts_hits = true;
    }

    /// Charges or refunds tokens, whatever the bucket holds.
    pub fn adjust(&mut self, tokens: i64, contact: Contact, now: Now) {
        self.expire(now.at);
        if let (Contact::Lost { last_sent }, false) = (contact, self.is_shadow)
            && let Ok(_) | Err(Denial::Limit(_)) = self.outage_has(0, now, last_sent)
            && let Some(outage) = &mut self.outage
        {
            return outage.spend(tokens);
        }
        let from_grant = self.tokens.min(tokens.max(0) as u64);
        self.tokens -= from_grant;
        self.spent = self.spent.wrapping_add_unsigned(from_grant);
        self.demand.count(0, tokens, now.at);
        let rest = tokens - from_grant as i64;
        self.spend_unasked(rest, now);
        if rest != 0 || self.tokens < self.reserve {
            self.must_report = true;
        }
        if rest > 0 {
            self.has_credit = false;
            self.float.end();
        }
    }

    /// How long the bucket lacks `tokens` if nobody else spends. `None` if it may have them now.
    fn heard_wait(&mut self, tokens: u64, now: Now) -> Option<Duration> {
        let budget = self.budget();
        self.heard.advance(&budget, now, Micro::ZERO);
        let wanted = Micro::tokens(tokens.saturating_sub(self.tokens));
        if self.region_share < Share::WHOLE && wanted > budget.capacity {
            // Only a larger share helps.
            return Some(
                self.heard.until_window_ends(&budget).filter(|_| !self.more_may_come).unwrap_or(PULL_WITHIN),
            );
        }
        self.heard.time_until(&budget, wanted).filter(|wait| !wait.is_zero())
    }

    /// When a refused request for `tokens` can succeed, if nobody else spends.
    pub fn retry_after(&mut self, tokens: u64, now: Now) -> Duration {
        let paced = match self.dry.filter(|dry| now.at < dry.paced_until) {
            // The next turn brings at least a token, a round trip after it begins.
            Some(_) if tokens == 1 => self.renew_from.since(now.at) + PACE_EVERY / 5,
            Some(dry) => dry.paced_until.since(now.at),
            None => Duration::from_millis(1),
        };
        let wait = self.heard_wait(tokens, now).unwrap_or_default().max(paced);
        if self.more_may_come { wait.min(PULL_WITHIN) } else { wait }
    }

    /// The best that the edge knows of the bucket.
    fn meter(&mut self, now: Now) -> (Meter, Budget) {
        let budget = self.budget();
        self.outage_meter(now).unwrap_or_else(|| {
            self.heard.advance(&budget, now, Micro::ZERO);
            (self.heard, budget)
        })
    }

    pub fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }
}
