//! Credit: tokens that a wallet spends first, and reports afterwards.

use allot_rules::OnOutage;

use super::{Price, Wallet};
use crate::bounds::BUSY_REPORT_WITHIN;
use crate::units::{Moment, Now};

impl Wallet {
    /// What the wallet may owe. Floats come out of it, so that the two together admit no more in a span than credit alone.
    pub(super) fn credit(&self, edges: u32, now: Moment) -> u64 {
        let whole = if self.has_credit { self.budget().credit(edges).min(u32::MAX.into()) } else { 0 };
        whole.saturating_sub(self.float.spent_lately(now).into())
    }

    pub(super) fn pay_on_credit(&mut self, price: Price, requests: i64, edges: u32, now: Now) -> bool {
        let credit = self.credit(edges, now.at);
        let can_pay = u64::from(self.credit_used).saturating_add(price.needs) <= credit;
        if can_pay {
            self.record_credit(requests, price.spends, now);
            self.is_low |= 2 * u64::from(self.credit_used) >= credit;
        }
        can_pay
    }

    /// For a wallet that has just paid on credit: how much more the engine may spend by itself, and until when. The
    /// token that makes the wallet low is held back, so that it notices.
    pub fn lendable_credit(&self, edges: u32, now: Moment) -> Option<(u64, Moment)> {
        let (credit, used) = (self.credit(edges, now), u64::from(self.credit_used));
        let most = if 2 * used >= credit { credit } else { credit.div_ceil(2) - 1 };
        // The loan can outlast the start of an outage, in which a `closed` rule has no credit. And after a peek no report
        // is due that would take in what the loan paid for.
        (self.limit.on_outage == OnOutage::Open && self.tokens == 0 && self.spent != self.charged)
            .then(|| (most.saturating_sub(used), now + BUSY_REPORT_WITHIN))
    }

    /// Takes in requests that were paid for on credit.
    pub fn record_credit(&mut self, requests: i64, tokens: u64, now: Now) {
        self.spend_unasked(tokens as i64, now);
        self.credit_used += tokens as u32;
        self.count(requests, tokens as i64, now.at);
    }
}

#[cfg(test)]
mod tests {
    use allot_rules::Limit;

    use super::*;
    use crate::testing::{START, limit};
    use crate::{Contact, Denial, Source};

    fn pay(wallet: &mut Wallet) -> Result<Source, Denial> {
        wallet.pay(Price::new(1, false), 1, Contact::Answering { edges: 2 }, START)
    }

    #[test]
    fn lent_credit_runs_low_and_runs_out_where_the_wallet_would() {
        let mut lending = Wallet::new(1, &limit(10_000, 1), 0, false, START);
        let (mut paying, mut loans) = (lending.clone(), Vec::new());
        while pay(&mut lending) == Ok(Source::Credit) {
            let (lent, _) = lending.lendable_credit(2, START.at).unwrap();
            lending.record_credit(lent as i64, lent, START);
            assert!((0..=lent).all(|_| pay(&mut paying) == Ok(Source::Credit)));
            assert_eq!((lending.spent, lending.report_due()), (paying.spent, paying.report_due()));
            loans.push(lent);
        }
        assert_eq!((loans, pay(&mut paying)), (vec![273, 275], Err(Denial::MustAsk)));
    }

    #[test]
    fn a_peek_lends_no_credit() {
        let mut wallet = Wallet::new(1, &limit(10_000, 1), 0, false, START);
        let paid = wallet.pay(Price::new(1, true), 0, Contact::Answering { edges: 2 }, START);
        assert_eq!((paid, wallet.lendable_credit(2, START.at)), (Ok(Source::Credit), None));
    }

    #[test]
    fn a_closed_rule_lends_no_credit() {
        let closed = Limit { on_outage: OnOutage::Closed, ..limit(10_000, 1) };
        let mut wallet = Wallet::new(1, &closed, 0, false, START);
        assert_eq!((pay(&mut wallet), wallet.lendable_credit(2, START.at)), (Ok(Source::Credit), None));
    }
}
