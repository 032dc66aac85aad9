//! When a wallet reports, what it says, and what it makes of the answer.

use std::time::Duration;

use allot_rules::{BucketKey, OnOutage};

use super::{Dry, Tally, Wallet};
use crate::bounds::{
    PACE_GRACE, PACE_IDLE_AFTER, RENEW_EVERY, REPORT_GRID, RETURN_IDLE_AFTER, SHARE_IDLE_AFTER, SILENCE,
    TRUST_DRY_FOR,
};
use crate::message::{Answer, Report};
use crate::meter::Meter;
use crate::units::{Moment, Now, Share, nanos};

/// What an answer must be read against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    at: Moment,
    held: u64,
    /// Shadow hits reported, as requests and tokens.
    hits: (u64, u64),
    asks_only: bool,
}

pub(super) fn on_grid(moment: Moment) -> Moment {
    Moment(moment.0 - moment.0 % nanos(REPORT_GRID))
}

impl Wallet {
    pub const fn awaits_answer(&self) -> bool {
        self.awaits_answer || self.asks_in_flight > 0
    }

    /// Whether a report for a waiting request can be sent now. Behind an unanswered one it only asks, which saves the
    /// request a round trip. Behind those it cannot, or a stream of them would keep the wallet from settling.
    pub const fn can_ask(&self) -> bool {
        if self.awaits_answer { self.asks_in_flight < u8::MAX } else { self.asks_in_flight == 0 }
    }

    fn is_unsettled(&self) -> bool {
        self.spent != self.charged || self.outage.as_ref().is_some_and(|outage| outage.taken != 0)
    }

    /// Whether the ledger is keeping something for this wallet, or should hear that it refuses.
    fn needs_renewal(&self) -> bool {
        self.ledger_holds || self.share.is_some() || self.refusing
    }

    /// When the wallet next has something to report, as far as it knows. `None` if it has nothing.
    pub fn report_due(&self) -> Option<Moment> {
        let due = [
            self.must_report.then_some(Moment::default()),
            self.is_low.then_some(self.renew_from),
            // An ask got tokens that its request no longer wanted, and others may be refused for lack of them.
            (self.charged.wrapping_sub(self.spent) > 0).then_some(on_grid(self.reported_at + REPORT_GRID)),
            (self.is_unsettled() || self.dry.is_some_and(|dry| dry.dries_again))
                .then_some(on_grid(self.reported_at + self.report_within())),
            self.needs_renewal().then_some(on_grid(self.reported_at + RENEW_EVERY)),
            (self.tokens > 0 && self.is_scarce()).then(|| self.demand.last_seen + self.idle_limit(true)),
            // A grant that ends with its window is renewed as the next one opens.
            (self.tokens > 0).then_some(self.tokens_expire_at),
        ];
        due.into_iter().flatten().min()
    }

    /// When to look at the wallet next. Lent tokens are spent without its knowledge, so it must look before it knows.
    pub fn next_look(&self, now: Moment) -> Option<Moment> {
        if let Some((_, until)) = self.float.in_use() {
            return Some(self.report_due().map_or(until, |due| due.min(until)));
        }
        let unknown = (self.tokens > 0 || self.counts_hits).then_some(on_grid(now + self.report_within()));
        let tallied = (self.tally != Tally::default()).then_some(on_grid(now + RENEW_EVERY));
        // Or the wallet could be dropped, and its successor take another float at once.
        let floated = self.float.ends_at().filter(|until| now < *until);
        self.report_due().into_iter().chain(unknown).chain(tallied).chain(floated).min()
    }

    /// The rare token of a slow bucket should go to whoever asks next, unless this edge has long been busy.
    fn is_worth_pacing(&self) -> bool {
        self.demand.is_busy() && (self.budget().rate() >= 1.0 || self.demand.is_known())
    }

    /// How long after its last request the wallet stops wanting tokens. Scarce ones are given up as soon as the
    /// pause is too long to be chance.
    fn idle_limit(&self, is_scarce: bool) -> Duration {
        if is_scarce {
            (self.demand.usual_gap() * 12).clamp(REPORT_GRID * 2, PACE_IDLE_AFTER)
        } else {
            RETURN_IDLE_AFTER
        }
    }

    /// A short window's tokens always are: what is not spent in it is lost.
    fn is_scarce(&self) -> bool {
        self.dry.map_or(self.has_short_windows(), |dry| !dry.dries_again)
    }

    fn has_short_windows(&self) -> bool {
        self.budget().has_windows() && !self.budget().is_exact()
    }

    /// Demand that has gone to another edge must not be counted at both, or a window would seem overloaded.
    fn has_moved_on(&self, idle: Duration) -> bool {
        self.has_short_windows() && idle >= self.idle_limit(true)
    }

    fn report_within(&self) -> Duration {
        Duration::from_millis(self.report_within_ms.into())
    }

    /// Has the wallet report at the first chance.
    pub fn report_soon(&mut self) {
        self.must_report = true;
    }

    /// Has the wallet report at the first chance, if it has anything to report at all.
    pub fn report_if_known(&mut self) {
        self.must_report = self.report_due().is_some();
    }

    pub const fn has_share(&self) -> bool {
        self.share.is_some()
    }

    /// `rules` is the edge's count of rule changes. `asked` is the requests and tokens that wait on this report.
    pub fn report(&mut self, key: BucketKey, rules: u32, asked: (u64, u64), now: Now) -> (Report, Sent) {
        if self.awaits_answer {
            return self.report_asks_only(key, rules, now);
        }
        self.expire(now.at);
        self.settle_outage(now);
        self.demand.update(now.at);
        let idle = now.at.since(self.demand.last_seen);
        let idle_limit = self.idle_limit(self.is_scarce());
        let gives_back = self.is_shadow || self.is_recalled || self.is_leaving || idle >= idle_limit;
        let want = if gives_back || (self.dry.is_some() && !self.is_worth_pacing()) {
            0
        } else {
            self.demand.want()
        };
        // What a waiting request could not use serves it better in the pool.
        self.tokens = if asked.0 > 0 { 0 } else { self.tokens.min(want) };
        let is_refusing = self.refused_at.is_some_and(|at| now.at.since(at) < SHARE_IDLE_AFTER);
        let is_known = self.demand.is_known() && idle < SHARE_IDLE_AFTER;
        let wants_share = !self.is_shadow && !self.is_leaving && (is_refusing || is_known);
        if !wants_share {
            self.share = None;
        }
        let waiting = if self.is_leaving { 0.0 } else { asked.1 as f32 };
        let rate = |rate: f32| if self.is_leaving { 0.0 } else { rate + waiting };
        let report = Report {
            key,
            limit: self.limit,
            limit_is_stale: rules != self.rules,
            wallet: self.serial,
            spent: self.spent,
            charged: self.charged.wrapping_sub(if self.doubts_charge {
                self.charged_lately.into()
            } else {
                0
            }),
            held: self.tokens,
            want: if gives_back || asked.0 < 3 { want } else { want.saturating_add(2 * asked.1) },
            usual_cost: self.demand.usual_cost(),
            demand: rate(if self.has_moved_on(idle) { 0.0 } else { self.demand.recent_rate() }),
            steady_demand: rate(self.demand.steady_rate()),
            share: self.share.unwrap_or_default(),
            wants_share,
            region_share: self.region_share,
            refusing: std::mem::take(&mut self.refusing),
            asks_only: false,
        };
        let hits = (
            std::mem::take(&mut self.unjudged_requests).into(),
            self.spent.wrapping_sub(self.charged).max(0) as u64,
        );
        (self.awaits_answer, self.must_report, self.is_low, self.is_recalled) = (true, false, false, false);
        (self.reported_at, self.answer_is_void, self.counts_hits) = (now.at, false, false);
        self.reported_credit = self.credit_used;
        (report, Sent { at: now.at, held: self.tokens, hits, asks_only: false })
    }

    fn report_asks_only(&mut self, key: BucketKey, rules: u32, now: Now) -> (Report, Sent) {
        self.asks_in_flight += 1;
        let report = Report {
            key,
            limit: self.limit,
            limit_is_stale: rules != self.rules,
            wallet: self.serial,
            spent: 0,
            charged: 0,
            held: 0,
            want: 0,
            usual_cost: self.demand.usual_cost(),
            demand: 0.0,
            steady_demand: 0.0,
            share: Share::NONE,
            wants_share: false,
            region_share: self.region_share,
            refusing: false,
            asks_only: true,
        };
        (report, Sent { at: now.at, held: 0, hits: (0, 0), asks_only: true })
    }

    pub fn handle_answer(&mut self, answer: &Answer, sent: Sent, now: Now) {
        if sent.asks_only {
            self.asks_in_flight = self.asks_in_flight.saturating_sub(1);
            self.note_charged(self.charged.wrapping_add(answer.charged), sent.at);
            return;
        }
        self.expire(now.at);
        self.settle_outage(now);
        self.outage = None;
        self.awaits_answer = false;
        self.note_charged(answer.charged, sent.at);
        self.ledger_holds = answer.hold > 0;
        self.share = answer.share;
        let region_share = answer.region_share.unwrap_or(Share::WHOLE);
        // The region cannot give away a `closed` rule's share until it knows that this edge has let go of it.
        let must_confirm = self.limit.on_outage == OnOutage::Closed && self.share.is_some();
        self.must_report |= must_confirm && region_share < self.region_share;
        (self.region_share, self.more_may_come) = (region_share, answer.more_may_come);
        self.answered_at = sent.at;
        self.credit_used = self.credit_used.saturating_sub(self.reported_credit);
        self.report_within_ms = answer.report_within.clamp(REPORT_GRID * 2, RENEW_EVERY).as_millis() as u16;
        if answer.would_refuse > 0 {
            let (requests, tokens) = sent.hits;
            let part = u128::from(requests) * u128::from(answer.would_refuse) / u128::from(tokens.max(1));
            self.tally.throttled = self.tally.throttled.saturating_add((part as u32).max(1));
        }
        if self.answer_is_void {
            // It speaks of a limit or a balance that has since changed.
            self.must_report = true;
            return;
        }
        self.tokens = (self.tokens + answer.hold).saturating_sub(sent.held);
        self.tokens_expire_at = sent.at + answer.ttl;
        self.reserve = self.tokens.min(self.tokens / 2 + 1);
        self.has_credit = answer.credit;
        if self.tokens > 0 || !self.has_credit {
            self.float.end();
        }
        self.heard = Meter::with_spending(answer.used, answer.previous, &self.budget(), now);
        self.renew_from = now.at + answer.renew_after;
        let is_active = now.at.since(self.demand.last_seen) < self.idle_limit(!answer.dries_again);
        let collects = !self.is_shadow && is_active && self.is_worth_pacing();
        let is_paced = answer.paces && collects;
        self.dry = answer.dry.then_some(Dry {
            trusted_until: sent.at + answer.renew_after.min(TRUST_DRY_FOR),
            dries_again: is_paced && answer.dries_again,
            paced_until: if is_paced { self.renew_from + PACE_GRACE } else { Moment::default() },
        });
        let spent_meanwhile = self.tokens < answer.hold.div_ceil(2);
        let more_is_due = collects && !answer.renew_after.is_zero() && answer.renew_after <= RENEW_EVERY;
        self.is_low = spent_meanwhile || (self.tokens == 0 && (is_paced || more_is_due));
    }

    fn note_charged(&mut self, charged: i64, asked_at: Moment) {
        let earlier = if asked_at.since(self.answered_at) < SILENCE { self.charged_lately } else { 0 };
        let more = charged.wrapping_sub(self.charged).clamp(0, u32::MAX.into()) as u32;
        (self.charged, self.charged_lately) = (charged, earlier.saturating_add(more));
        self.doubts_charge = false;
    }

    /// The leader may have answered ahead of a commit that never came. For an exact limit the wallet tells the next
    /// one of those tokens again, which charges them only if it has not heard of them.
    pub fn handle_lost_leader(&mut self, now: Moment) {
        let is_in_doubt = self.charged_lately > 0 && now.since(self.answered_at) < SILENCE * 2;
        if is_in_doubt && !self.is_shadow && self.budget().is_exact() {
            (self.doubts_charge, self.must_report) = (true, true);
        }
    }

    /// The report will never be answered. The ledger may have taken it in or not, and the next one is right either way.
    pub fn handle_lost_answer(&mut self) {
        (self.awaits_answer, self.must_report, self.ledger_holds) = (false, true, true);
        self.asks_in_flight = 0;
    }

    /// Gives up the tokens, and whatever was heard of the bucket being dry.
    pub fn handle_recall(&mut self) {
        self.forget_grant();
        self.is_recalled = true;
    }

    /// The next report returns everything, the share too.
    pub fn leave(&mut self) {
        self.report_if_known();
        self.is_leaving = true;
        self.must_report |= self.awaits_answer();
    }

    /// Shadow hits that no leader is there to judge are dropped: judged later, they would look like one burst.
    pub fn drop_unjudged_hits(&mut self) {
        if self.is_shadow {
            (self.spent, self.unjudged_requests, self.counts_hits) = (self.charged, 0, false);
        }
    }

    /// Whether the bucket was empty when the ledger last spoke of it, and that still seems to hold.
    pub fn seems_dry(&mut self, now: Now) -> bool {
        self.dry.is_some()
            && (now.at.since(self.answered_at) < PACE_GRACE || self.heard_wait(1, now).is_some())
    }

    /// Whether a new wallet would do as well as this one, which has nothing to report.
    pub fn is_forgettable(&mut self, now: Now) -> bool {
        let (meter, budget) = self.meter(now);
        now.at.since(self.demand.last_seen) >= SHARE_IDLE_AFTER && meter.time_until_full(&budget).is_zero()
    }
}
