//! A float: a few tokens that a crowded edge spends of a generous limit, and never reports.
//!
//! Keys that use a sliver of their limit are most of a large key space, and would be most of the leader's work. What they
//! spend has been refilled long before it could matter. A key that uses up its float goes on as any other does.

use allot_rules::{BucketKey, OnOutage, Scope};

use super::renewal::on_grid;
use super::{Sent, Wallet};
use crate::bounds::{ALLOWANCE_SPAN, FLOATS_PER_CREDIT};
use crate::message::Report;
use crate::units::{Micro, Moment, Now};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Float {
    left: Option<u32>,
    /// The float ends then, and there is no other before.
    until: Moment,
}

impl Float {
    /// The tokens, and until when they may be spent.
    pub fn in_use(&self) -> Option<(u64, Moment)> {
        self.left.map(|left| (left.into(), self.until))
    }

    pub const fn end(&mut self) {
        self.left = None;
    }
}

impl Wallet {
    /// Zero for a bucket that must hear of every token.
    fn float_size(&self, edges: u32) -> u32 {
        let (limit, budget) = (&self.limit, self.budget());
        let is_lax =
            limit.on_outage == OnOutage::Open && limit.scope != Scope::Global && !budget.has_windows();
        let is_plentiful = self.has_credit && self.dry.is_none() && self.outage.is_none();
        let size = if is_lax && is_plentiful && !self.is_shadow { budget.credit(edges) } else { 0 };
        (size / FLOATS_PER_CREDIT).try_into().unwrap_or(u32::MAX)
    }

    /// The size of the float, if the wallet may have one now and its demand would use less than half.
    fn serving_float(&mut self, edges: u32, now: Now) -> Option<u32> {
        let may_have = self.float.left.is_some() || now.at >= self.float.until;
        let size = may_have.then(|| self.float_size(edges)).filter(|size| *size > 0)?;
        self.demand.update(now.at);
        (2.0 * self.demand.recent_rate() * ALLOWANCE_SPAN.as_secs_f32() < size as f32).then_some(size)
    }

    /// Takes a float, if the last has run its time and another would serve.
    pub fn draw_float(&mut self, edges: u32, now: Now) {
        if now.at >= self.float.until
            && self.tokens == 0
            && let Some(size) = self.serving_float(edges, now)
        {
            self.float = Float { left: Some(size), until: on_grid(now.at + ALLOWANCE_SPAN) };
        }
    }

    /// Ends a float whose time is up, and takes the next if that one was used. `crowd` is the number of edges, if
    /// this one is crowded.
    pub fn renew_float(&mut self, crowd: Option<u32>, now: Now) {
        if self.float.left.take_if(|_| now.at >= self.float.until).is_some() && self.tally.admitted > 0 {
            crowd.into_iter().for_each(|edges| self.draw_float(edges, now));
        }
    }

    /// Returns false, and does nothing, if the wallet has no float.
    pub(super) fn spend_float(&mut self, requests: i64, tokens: i64, now: Moment) -> bool {
        let Some(left) = &mut self.float.left else { return false };
        *left = (i64::from(*left) - tokens).try_into().unwrap_or_default();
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
        // A sixteenth of half of 1% of 110,000.
        assert!((0..34).all(|ms| pay(&mut wallet, ms) == Some(Source::Float)));
        assert_eq!(pay(&mut wallet, 34), Some(Source::Credit));
        assert!(wallet.report_due().is_some());
    }

    #[test]
    fn strict_limits_have_no_float() {
        let lax = limit(10_000, 1);
        for strict in [
            Limit { on_outage: OnOutage::Closed, ..lax },
            Limit { scope: Scope::Global, ..lax },
            Limit { algorithm: Algorithm::FixedWindow, ..lax },
            limit(1_000_000, 3600),
            limit(100, 1),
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
