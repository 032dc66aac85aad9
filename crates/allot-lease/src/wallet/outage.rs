//! What a wallet enforces while no leader answers.

use std::time::Duration;

use allot_rules::OnOutage;

use super::{Denial, Wallet};
use crate::bounds::{CLOSED_SHARE_TTL, GRANT_TTL, RENEW_EVERY, SILENCE};
use crate::budget::Budget;
use crate::meter::Meter;
use crate::units::{Micro, Moment, Now, Share};

/// The edge's own bucket.
#[derive(Clone, Debug)]
pub(super) struct Outage {
    share: Share,
    meter: Meter,
    /// Tokens taken from it that the wallet has not yet counted as spent.
    pub taken: i64,
    /// Granted tokens that were spent before it and not yet charged. The balance that it began from counts them.
    granted: i64,
}

impl Outage {
    pub fn spend(&mut self, tokens: i64) {
        self.meter.spend(Micro::signed(tokens));
        self.taken = self.taken.saturating_add(tokens);
    }

    fn advance(&mut self, whole: Budget, now: Now) -> Budget {
        let budget = whole.part(self.share);
        self.meter.advance(&budget, now, Micro::ZERO);
        budget
    }

    pub fn convert(&mut self, whole: Budget, now: Now) {
        super::carry_over(&mut self.meter, &whole.part(self.share), now);
    }
}

impl Wallet {
    /// Checks that the edge's own bucket has `tokens`. `last_sent` is when the edge last sent a leader anything.
    pub(super) fn outage_has(
        &mut self,
        tokens: u64,
        now: Now,
        last_sent: Moment,
    ) -> Result<&mut Outage, Denial> {
        let (whole, is_closed) = (self.budget(), self.limit.on_outage == OnOutage::Closed);
        let has_share = self.share.is_some_and(|share| share > Share::NONE);
        if is_closed && (!has_share || now.at >= self.answered_at + CLOSED_SHARE_TTL) {
            // An empty bucket is the better reason: it would have refused anyway, and for longer.
            return Err(self.heard_wait(tokens, now).map_or(Denial::Outage, Denial::Limit));
        }
        let (share, mut heard) = (self.share.unwrap_or(Share::WHOLE), self.heard);
        let granted = if is_closed { 0 } else { self.spent.wrapping_sub(self.charged).max(0) };
        let outage = self.outage.get_or_insert_with(|| {
            let meter = if is_closed {
                // Empty until the leader, if there is one, has missed this edge and set its share aside.
                let part = whole.part(share);
                Meter::with_spending(
                    part.capacity,
                    Micro::ZERO,
                    &part,
                    now + (last_sent + SILENCE).since(now.at),
                )
            } else {
                heard.split_off(share, Share::WHOLE)
            };
            Box::new(Outage { share, meter, taken: 0, granted })
        });
        let budget = outage.advance(whole, now);
        match outage.meter.time_until(&budget, Micro::tokens(tokens)) {
            Some(Duration::ZERO) => Ok(outage),
            // A share too small for this cost: only the end of the outage helps.
            wait => Err(Denial::Limit(wait.unwrap_or(RENEW_EVERY))),
        }
    }

    /// What the edge's own bucket has left, if it is in use.
    pub(super) fn outage_meter(&mut self, now: Now) -> Option<(Meter, Budget)> {
        let whole = self.budget();
        self.outage.as_mut().map(|outage| {
            let budget = outage.advance(whole, now);
            (outage.meter, budget)
        })
    }

    /// Counts as spent only what the edge's own refill has not yet paid for. The rest belongs to the refill of
    /// the outage, which the ledger set aside or spilled, and not to today's.
    pub(super) fn settle_outage(&mut self, now: Now) {
        let whole = self.budget();
        if let Some(outage) = &mut self.outage {
            let budget = outage.advance(whole, now);
            let unpaid =
                (budget.capacity - outage.meter.level(&budget) + Micro::tokens(1) - Micro(1)).whole();
            // Until the grant expires, the ledger will charge its tokens today too.
            let granted = std::mem::take(&mut outage.granted);
            let charged_today = if now.at < self.answered_at + GRANT_TTL { granted } else { 0 };
            let owed = (unpaid as i64 - charged_today).max(0);
            self.spent = self.spent.wrapping_add(std::mem::take(&mut outage.taken).min(owed));
        }
        if self.limit.on_outage == OnOutage::Closed {
            // The ledger is about to take the share back into its pool.
            self.outage = None;
        }
    }
}
