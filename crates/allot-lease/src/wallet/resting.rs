//! What is left of a wallet that has gone quiet. Most wallets of a long limit are in this state most of the time.

use allot_rules::Limit;
use serde::{Deserialize, Serialize};

use super::Wallet;
use super::float::Float;
use crate::bounds::{RETURN_IDLE_AFTER, SHARE_IDLE_AFTER};
use crate::meter::Meter;
use crate::units::{Moment, Now, Share};

/// The balance that a wallet last heard and what its floats have paid, which is all that a new one would not know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resting {
    limit: Limit,
    heard: Meter,
    region_share: Share,
    has_credit: bool,
    more_may_come: bool,
    float: Float,
}

impl Wallet {
    /// For a wallet with nothing to report: what to keep of it, and until when that matters.
    /// `None` while its demand, or its own bucket of an outage, is still worth knowing.
    pub fn rest(&mut self, now: Now) -> Option<(Resting, Moment)> {
        let quiet_for = if self.demand.is_slight() { RETURN_IDLE_AFTER } else { SHARE_IDLE_AFTER };
        if self.outage.is_some() || now.at.since(self.demand.last_seen) < quiet_for {
            return None;
        }
        let (heard, budget) = self.meter(now);
        let Self { limit, region_share, has_credit, more_may_come, float, .. } = *self;
        let resting = Resting { limit, heard, region_share, has_credit, more_may_come, float };
        Some((resting, float.counts_until().max(now.at + heard.time_until_full(&budget))))
    }

    /// Has a new wallet carry on from one that rested, whose limit may have been another.
    pub fn resume(&mut self, resting: Resting, now: Now) {
        let limit = self.limit;
        Resting {
            limit: self.limit,
            heard: self.heard,
            region_share: self.region_share,
            has_credit: self.has_credit,
            more_may_come: self.more_may_come,
            float: self.float,
        } = resting;
        self.confirm_limit(&limit, self.rules, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{START, limit, millis};
    use crate::{Contact, Price};

    fn having_spent(tokens: i64, limit: &Limit) -> Wallet {
        let mut wallet = Wallet::new(1, limit, 0, false, START);
        wallet.adjust(tokens, Contact::Answering { edges: 1 }, START);
        wallet
    }

    #[test]
    fn a_rest_changes_no_balance_even_across_a_change_of_limit() {
        let (hourly, later) = (limit(60, 3600), START + millis(120_000));
        for next in [hourly, limit(100, 3600), limit(10, 3600)] {
            let mut awake = having_spent(50, &hourly);
            assert!(awake.rest(START + millis(1000)).is_none());
            let (resting, until) = awake.clone().rest(START + millis(3000)).unwrap();
            assert_eq!(until, (START + millis(50 * 60_000)).at);

            let mut resumed = Wallet::new(2, &next, 1, false, later);
            resumed.resume(resting, later);
            awake.confirm_limit(&next, 1, later);
            assert_eq!(resumed.remaining(0, later), awake.remaining(0, later));
        }
    }

    #[test]
    fn a_wallet_that_has_decided_alone_does_not_rest() {
        let mut wallet = having_spent(0, &limit(60, 3600));
        wallet.pay(Price::new(1, false), 1, Contact::Lost { last_sent: START.at }, START).unwrap();
        assert!(wallet.rest(START + millis(20_000)).is_none());
    }
}
