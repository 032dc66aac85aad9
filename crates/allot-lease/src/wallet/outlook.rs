//! What a wallet knows of its bucket, for reply headers.

use std::time::Duration;

use allot_rules::Limit;

use super::Wallet;
use crate::budget::Budget;
use crate::meter::Meter;
use crate::units::{Micro, Now, Share};

/// Gives the estimates of [`Wallet::remaining`] without the wallet, for as long as only lent tokens are spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outlook {
    /// With every lent token counted as spent.
    meter: Meter,
    region_share: Share,
}

impl Outlook {
    /// Never all zeros.
    pub fn to_words(self) -> [u64; 4] {
        let [used, previous, at] = self.meter.to_words();
        [used, previous, at, u64::from(self.region_share.ppm()) + 1]
    }

    #[inline]
    pub fn from_words([used, previous, at, share]: [u64; 4]) -> Option<Self> {
        let region_share = Share::from_ppm(share.checked_sub(1)? as u32);
        Some(Self { meter: Meter::from_words([used, previous, at]), region_share })
    }

    /// `unspent` is what is left of the lent tokens.
    pub fn remaining(mut self, limit: &Limit, unspent: u64, now: Now) -> (u64, Duration) {
        let budget = Budget::of(limit).part(self.region_share);
        self.meter.advance(&budget, now, Micro::ZERO);
        estimates(self.meter, &budget, unspent)
    }
}

fn estimates(mut meter: Meter, budget: &Budget, unspent: u64) -> (u64, Duration) {
    meter.spend(-Micro::tokens(unspent));
    (meter.level(budget).whole(), meter.time_until_full(budget))
}

impl Wallet {
    /// Estimates of the tokens left in the bucket, and of the time until it is full. `spent_unseen` is what
    /// the engine has spent of lent tokens.
    pub fn remaining(&mut self, spent_unseen: u64, now: Now) -> (u64, Duration) {
        let (mut meter, budget) = self.meter(now);
        meter.spend(Micro::tokens(spent_unseen));
        estimates(meter, &budget, self.tokens)
    }

    /// `None` for a shadow bucket, or one that the edge has been enforcing by itself.
    pub fn outlook(&mut self, lent: u64, now: Now) -> Option<Outlook> {
        (self.outage.is_none() && !self.is_shadow).then(|| {
            let (mut meter, _) = self.meter(now);
            meter.spend(Micro::tokens(lent) - Micro::tokens(self.tokens));
            Outlook { meter, region_share: self.region_share }
        })
    }
}

#[cfg(test)]
mod tests {
    use allot_rules::Algorithm;

    use super::*;
    use crate::testing::{START, limit, millis};

    #[test]
    fn an_outlook_agrees_with_its_wallet() {
        for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
            // With no tokens, what is lent is a float or credit.
            for (region_share, tokens) in
                [(Share::WHOLE, 50), (Share::WHOLE, 0), (Share::from_ppm(250_000), 50)]
            {
                let limit = Limit { algorithm, ..limit(4000, 10) };
                let mut wallet = Wallet { tokens, region_share, ..Wallet::new(1, &limit, 0, false, START) };
                wallet.heard.spend(Micro::tokens(700));
                wallet.meter(START + millis(11_000));
                wallet.heard.spend(Micro::tokens(300));
                let words = wallet.outlook(40, START + millis(11_000)).unwrap().to_words();
                // The wallet does not know when those were spent, and so how much of them has been refilled.
                let later = [(11_250, 40), (13_999, 40)].into_iter().filter(|_| tokens > 0);
                for (ms, spent) in [(11_000, 0), (11_000, 7), (11_000, 40)].into_iter().chain(later) {
                    let (outlook, now) = (Outlook::from_words(words).unwrap(), START + millis(ms));
                    assert_eq!(outlook.remaining(&limit, 40 - spent, now), wallet.remaining(spent, now));
                }
            }
        }
        assert_eq!(Outlook::from_words([0; 4]), None);
    }
}
