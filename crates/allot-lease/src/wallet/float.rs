//! A float: a part of its credit that a crowded edge spends of a generous limit, and never reports.
//!
//! Keys that use a sliver of their limit are most of a large key space, and would be most of the leader's work. What they
//! spend has been refilled long before it could matter. A key that uses up its float goes on as any other does.

use allot_rules::{BucketKey, OnOutage, Scope};
use serde::{Deserialize, Serialize};

use super::renewal::on_grid;
use super::{Sent, Wallet};
use crate::bounds::{ALLOWANCE_SPAN, FLOATS_PER_CREDIT, REPORT_GRID};
use crate::message::Report;
use crate::units::{Micro, Moment, Now};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Float {
    left: Option<u32>,
    /// The float ends then, and there is no other before.
    until: Moment,
    spent: u32,
    /// Of the float before, if that ended within a span of this one's start.
    spent_before: u32,
}

impl Float {
    /// The tokens, and until when they may be spent.
    pub fn in_use(&self) -> Option<(u64, Moment)> {
        self.left.map(|left| (left.into(), self.until))
    }

    /// Also of one that was used up sooner.
    pub fn ends_at(&self) -> Option<Moment> {
        (self.spent > 0).then_some(self.until)
    }

    pub const fn end(&mut self) {
        self.left = None;
    }

    /// No less than what floats have paid within the last span.
    pub fn spent_lately(&self, now: Moment) -> u32 {
        let counted = |spent: u32, until: Moment| if now < until { spent } else { 0 };
        counted(self.spent, self.counts_until()).saturating_add(counted(self.spent_before, self.until))
    }

    /// From then on the wallet has all its credit again.
    pub fn counts_until(&self) -> Moment {
        self.ends_at().map_or(self.until, |until| until + ALLOWANCE_SPAN)
    }
}

impl Wallet {
    /// Zero for a bucket that must hear of every token.
    fn float_size(&self, edges: u32) -> u64 {
        let (limit, budget) = (&self.limit, self.budget());
        let is_lax =
            limit.on_outage == OnOutage::Open && limit.scope != Scope::Global && !budget.has_windows();
        let is_plentiful = self.has_credit && self.dry.is_none() && self.outage.is_none();
        if is_lax && is_plentiful && !self.is_shadow { budget.credit(edges) / FLOATS_PER_CREDIT } else { 0 }
    }

    /// The size of the float, if the wallet has one that has sufficed, or may have one now and would use less than half.
    fn serving_float(&mut self, edges: u32, now: Now) -> Option<u64> {
        let has_sufficed = self.float.left.is_some();
        let may_have = has_sufficed || now.at >= self.float.until;
        let size = may_have.then(|| self.float_size(edges)).filter(|size| *size > 0)?;
        self.demand.update(now.at);
        let demand = self.demand.recent_rate() * ALLOWANCE_SPAN.as_secs_f32();
        (has_sufficed || 2.0 * demand < size as f32).then_some(size)
    }

    /// The wallet has a float and nothing to report, so it is all the same to it who leads.
    pub fn only_floats(&self) -> bool {
        self.float.left.is_some() && self.report_due().is_none()
    }

    /// Takes a float, if the last has run its time and another would serve.
    pub fn draw_float(&mut self, edges: u32, now: Now) {
        if now.at >= self.float.until
            && self.tokens == 0
            && let Some(size) = self.serving_float(edges, now)
        {
            let unused_credit = self.credit(edges, now.at).saturating_sub(self.credit_used.into());
            self.float = Float {
                left: Some(size.min(unused_credit) as u32),
                // Rounded up, so that no span sees three floats.
                until: on_grid(now.at + ALLOWANCE_SPAN + REPORT_GRID),
                spent: 0,
                spent_before: self.float.spent_lately(now.at),
            };
        }
    }

    /// Ends a float whose time is up, and takes the next if that one was used. `crowd` is the number of edges, if
    /// this one is crowded.
    pub fn renew_float(&mut self, crowd: Option<u32>, now: Now) {
        if let Some(edges) = crowd.filter(|_| self.float.left.is_some() && self.tally.admitted > 0) {
            self.draw_float(edges, now);
        }
        if now.at >= self.float.until {
            self.float.end();
        }
    }

    /// Returns false, and does nothing, if the wallet has no float.
    pub(super) fn spend_float(&mut self, requests: i64, tokens: i64, now: Moment) -> bool {
        let Float { left: Some(left), spent, .. } = &mut self.float else { return false };
        *left = (i64::from(*left) - tokens).try_into().unwrap_or_default();
        *spent = (i64::from(*spent) + tokens).try_into().unwrap_or_default();
        self.heard.spend(Micro::signed(tokens));
        self.count(requests, tokens, now);
        true
    }

    /// [`report`](Self::report) on a crowded edge, where a wallet that a float would serve gives everything back.
    pub fn report_in_crowd(&mut self, key: BucketKey, rules: u32, edges: u32, now: Now) -> (Report, Sent) {
        let was_leaving = self.is_leaving;
        self.is_leaving |= self.serving_float(edges, now).is_some();
        let reported = self.report(key, rules, (0, 0), now);
        self.is_leaving = was_leaving;
        reported
    }
}

#[cfg(test)]
mod tests {
    use allot_rules::{Algorithm, Limit};

    use super::*;
    use crate::testing::{START, limit, millis};
    use crate::{Contact, Price, Source};

    fn pay(wallet: &mut Wallet, ms: u64) -> Option<Source> {
        wallet.draw_float(2, START + millis(ms));
        wallet.pay(Price::new(1, false), 1, Contact::Answering { edges: 2 }, START + millis(ms)).ok()
    }

    #[test]
    fn a_float_is_counted_and_never_reported() {
        let mut wallet = Wallet::new(1, &limit(10_000, 1), 0, false, START);
        for second in 0..60 {
            assert_eq!(pay(&mut wallet, second * 1000), Some(Source::Float));
            assert_eq!(wallet.report_due(), None);
        }
        assert_eq!(wallet.take_tally().admitted, 60);
    }

    #[test]
    fn what_exceeds_a_float_is_reported() {
        let mut wallet = Wallet::new(1, &limit(10_000, 1), 0, false, START);
        // A quarter of half of 1% of 110,000.
        assert!((0..137).all(|ms| pay(&mut wallet, ms) == Some(Source::Float)));
        assert_eq!(pay(&mut wallet, 137), Some(Source::Credit));
        assert!(wallet.report_due().is_some());
    }

    #[test]
    fn floats_and_credit_together_admit_no_more_in_a_span_than_credit_alone() {
        use std::hash::BuildHasher;
        const CREDIT: usize = 550;
        let (random, limit) = (crate::seeded_hasher(1), limit(10_000, 1));
        let (mut most, mut rests) = (0, 0);
        for seed in 0..300 {
            let (mut wallet, mut ms, mut paid_at) = (Wallet::new(1, &limit, 0, false, START), 0, Vec::new());
            for step in 0..40 {
                let draw = |what: u8, bound: u64| random.hash_one((seed, step, what)) % bound;
                ms += draw(0, 6000);
                let now = START + millis(ms);
                let crowd = (draw(1, 8) > 0).then_some(2);
                wallet.renew_float(crowd, now);
                wallet.take_tally();
                if wallet.next_look(now.at).is_none()
                    && let Some((resting, until)) = wallet.rest(now)
                {
                    (wallet, rests) = (Wallet::new(1, &limit, 0, false, now), rests + 1);
                    (now.at < until).then(|| wallet.resume(resting, now));
                }
                crowd.into_iter().for_each(|edges| wallet.draw_float(edges, now));
                let cost = [1, 60, 130, 137][draw(2, 4) as usize];
                // The last step takes all that it can.
                for _ in 0..if step == 39 { CREDIT as u64 } else { draw(3, 2) } {
                    let price = Price::new(if step == 39 { 1 } else { cost }, false);
                    let is_floated = wallet.float.in_use().is_some_and(|(left, _)| left >= price.needs);
                    if (is_floated || step == 39)
                        && wallet.pay(price, 1, Contact::Answering { edges: 2 }, now).is_ok()
                    {
                        paid_at.extend((0..price.spends).map(|_| ms));
                    }
                }
            }
            let lately = paid_at.iter().filter(|at| **at + 10_000 >= ms).count();
            assert!((CREDIT / 2..=CREDIT).contains(&lately), "seed {seed}: {lately}");
            most = most.max(lately);
        }
        assert!(most == CREDIT && rests > 100, "{most} {rests}");
    }

    #[test]
    fn a_wallet_that_has_used_up_its_float_is_not_idle_before_the_float_would_have_ended() {
        let mut wallet = Wallet::new(1, &limit(10_000, 1), 0, false, START);
        assert_eq!(pay(&mut wallet, 0), Some(Source::Float));
        wallet.float.end();
        wallet.take_tally();
        let ends_at = (START + millis(10_025)).at;
        assert_eq!([START.at, ends_at].map(|now| wallet.next_look(now)), [Some(ends_at), None]);
    }

    #[test]
    fn strict_limits_have_no_float() {
        let lax = limit(10_000, 1);
        for strict in [
            Limit { on_outage: OnOutage::Closed, ..lax },
            Limit { scope: Scope::Global, ..lax },
            Limit { algorithm: Algorithm::FixedWindow, ..lax },
            limit(1_000_000, 3600),
            limit(50, 1),
        ] {
            assert_ne!(
                pay(&mut Wallet::new(1, &strict, 0, false, START), 0),
                Some(Source::Float),
                "{strict:?}"
            );
        }
    }

    #[test]
    fn a_late_charge_ends_the_float() {
        let mut wallet = Wallet::new(1, &limit(10_000, 1), 0, false, START);
        assert_eq!(pay(&mut wallet, 0), Some(Source::Float));
        wallet.adjust(50_000, Contact::Answering { edges: 2 }, START);
        assert_eq!(pay(&mut wallet, 1), None);
    }

    #[test]
    fn a_changed_limit_ends_the_float() {
        let mut wallet = Wallet::new(1, &limit(10_000, 1), 0, false, START);
        assert_eq!(pay(&mut wallet, 0), Some(Source::Float));
        wallet.confirm_limit(&limit(1, 1), 1, START);
        assert_eq!((wallet.lendable(1).0, pay(&mut wallet, 1)), (0, None));
    }
}
