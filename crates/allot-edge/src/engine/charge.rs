//! The whole decision, all or nothing, for when a purse alone cannot pay.

use std::time::Duration;

use allot_lease::{Contact, Denial, Now, Price, Source};
use allot_rules::{CompiledLimit, CompiledRule, Limit};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::Engine;
use super::purse::{Outlook, Receipt};
use super::table::{Entry, Slot};
use crate::{Explained, Quota, Reason, Refusal};

/// What one request asks of one bucket.
#[derive(Clone, Debug)]
pub struct Terms {
    pub rule: SmolStr,
    pub limit: Limit,
    pub fingerprint: u64,
    /// The engine's count of rule changes when the limit was resolved.
    pub rules: u32,
    pub price: Price,
    pub is_peek: bool,
    /// For an adjustment: the price is given back, not taken.
    pub is_refund: bool,
    pub hidden: bool,
    /// The position of the request in the call.
    pub request: usize,
    /// An earlier request of the call pays this bucket for both.
    pub is_repeat: bool,
    /// Where the request stands with the region, for this bucket.
    pub ask: AskState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AskState {
    NotNeeded,
    Needed,
    Granted,
    Refused,
}

/// Copies a short name, since counting references to it would have every thread write one cache line.
#[inline]
pub fn name_of(rule: &CompiledRule) -> SmolStr {
    if rule.name.len() <= 23 { SmolStr::new_inline(&rule.name) } else { rule.name.clone().into() }
}

impl Terms {
    pub fn new(rule: &CompiledRule, limit: &CompiledLimit, rules: u32, price: Price) -> Self {
        Self {
            rule: name_of(rule),
            limit: limit.limit,
            fingerprint: limit.fingerprint,
            rules,
            price,
            is_peek: false,
            is_refund: false,
            hidden: rule.hidden,
            request: 0,
            is_repeat: false,
            ask: AskState::NotNeeded,
        }
    }

    /// Makes these terms pay for a later request of the call too: the bucket is charged once, the larger cost.
    pub fn cover(&mut self, later: &mut Self) {
        later.is_repeat = true;
        self.is_peek &= later.is_peek;
        self.price.needs = self.price.needs.max(later.price.needs);
        if later.price.spends > self.price.spends {
            (self.price.spends, self.is_refund) = (later.price.spends, later.is_refund);
        }
    }

    fn requests(&self) -> i64 {
        (!self.is_peek).into()
    }
}

#[derive(Debug)]
pub struct Charge<'g> {
    pub entry: Entry<'g>,
    pub terms: Terms,
}

pub type Charges<'g> = SmallVec<[Charge<'g>; 6]>;

impl<'g> Charge<'g> {
    fn pay_from_purse(&self, now: Now) -> Option<Receipt<'g>> {
        let Terms { price, is_peek, fingerprint, .. } = self.terms;
        self.entry.slot.purse.pay(price, is_peek, fingerprint, now.at, allot_net::thread_slot)
    }

    fn is_shadow(&self) -> bool {
        self.entry.key.space.shadow
    }
}

enum Payment<'g> {
    Purse(Receipt<'g>),
    Wallet(Source),
}

/// Why a bucket refuses, in the order in which refusals are preferred: the longest wait last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Limit(Duration),
    /// Nobody knows for how long. An outage is worth a retry as soon as anything is.
    Outage,
    ZeroLimit,
    CostTooLarge,
}

impl Obstacle {
    fn refusal(self, rule: &SmolStr) -> Refusal {
        let (reason, retry_after) = match self {
            Self::Limit(wait) => (Reason::Limit, Some(wait)),
            Self::Outage => (Reason::Outage, Some(Duration::from_secs(1))),
            Self::ZeroLimit => (Reason::Limit, None),
            Self::CostTooLarge => (Reason::CostTooLarge, None),
        };
        Refusal { rule: rule.clone(), reason, retry_after }
    }
}

/// What no wait can overcome.
#[inline]
pub const fn hopeless(limit: &Limit, price: Price) -> Option<Obstacle> {
    if limit.count == 0 {
        Some(Obstacle::ZeroLimit)
    } else if price.needs > limit.burst {
        Some(Obstacle::CostTooLarge)
    } else {
        None
    }
}

impl Engine {
    /// `Ok(None)` if only the region can tell.
    fn pay<'g>(
        &self,
        charge: &Charge<'g>,
        contact: Contact,
        now: Now,
    ) -> Result<Option<Payment<'g>>, Obstacle> {
        let terms = &charge.terms;
        if let Some(obstacle) = hopeless(&terms.limit, terms.price) {
            return Err(obstacle);
        } else if terms.ask != AskState::Granted
            && let Some(receipt) = charge.pay_from_purse(now)
        {
            return Ok(Some(Payment::Purse(receipt)));
        }
        self.charge_wallet(charge, now, |wallet| {
            if terms.ask == AskState::Granted {
                return Ok(Some(Payment::Wallet(wallet.pay_asked(terms.price, terms.requests(), now.at))));
            }
            match wallet.pay(terms.price, terms.requests(), contact, now) {
                Ok(source) => Ok(Some(Payment::Wallet(source))),
                Err(Denial::MustAsk) if terms.ask == AskState::Refused => {
                    Err(Obstacle::Limit(wallet.retry_after(terms.price.needs, now)))
                }
                Err(Denial::MustAsk) => Ok(None),
                Err(Denial::Limit(wait)) => Err(Obstacle::Limit(wait)),
                Err(Denial::Outage) => Err(Obstacle::Outage),
            }
        })
    }

    /// Takes from every bucket in order, and puts it all back unless all could pay.
    ///
    /// `None` if the region must be asked, for the charges now marked [`AskState::Needed`].
    pub fn decide(
        &self,
        charges: &mut [Charge<'_>],
        explain: bool,
        contact: Contact,
        now: Now,
    ) -> Option<Explained> {
        let mut payments = SmallVec::<[(usize, Payment<'_>); 6]>::new();
        let mut obstacles = SmallVec::<[(Obstacle, usize); 4]>::new();
        let (mut must_ask, mut explained) = (false, Explained::default());
        for (index, charge) in charges.iter_mut().enumerate() {
            if charge.is_shadow() || charge.terms.is_repeat {
                continue;
            }
            let paid = self.pay(charge, contact, now);
            let is_local =
                matches!(paid, Ok(Some(Payment::Purse(_) | Payment::Wallet(Source::Grant | Source::Ask))));
            let is_certain = matches!(paid, Err(Obstacle::ZeroLimit | Obstacle::CostTooLarge));
            explained.decision.outage |= matches!(contact, Contact::Lost { .. }) && !is_local && !is_certain;
            // What an ask got goes back with the next report, so it is needed again.
            let is_needed = matches!(paid, Ok(None | Some(Payment::Wallet(Source::Ask))));
            charge.terms.ask = if is_needed { AskState::Needed } else { AskState::NotNeeded };
            match paid {
                Ok(Some(payment)) => payments.push((index, payment)),
                Ok(None) => must_ask = true,
                Err(obstacle) => obstacles.push((obstacle, index)),
            }
        }
        let refused_by = obstacles.iter().max().map(|&(obstacle, index)| (obstacle, &charges[index]));
        if must_ask || refused_by.is_some() {
            for (index, payment) in payments {
                let charge @ Charge { terms, .. } = &charges[index];
                match payment {
                    Payment::Purse(receipt) => receipt.undo(),
                    Payment::Wallet(source) => {
                        self.charge_wallet(charge, now, |wallet| {
                            wallet.repay(source, terms.price, terms.requests(), now)
                        });
                    }
                }
            }
        }
        match refused_by {
            Some((obstacle, charge)) => {
                explained.decision.refusal = Some(obstacle.refusal(&charge.terms.rule));
                if !charge.terms.is_peek {
                    self.record_refusal(charge, obstacle, explained.decision.outage, now);
                }
            }
            None if must_ask => return None,
            None => {}
        }
        for charge in charges.iter().filter(|charge| charge.is_shadow()) {
            // As if it were enforced, in place of its rule's enforced version.
            let same_rule =
                |&(_, index): &(_, usize)| charges[index].entry.key.space.rule == charge.entry.key.space.rule;
            if obstacles.iter().all(same_rule) && !charge.terms.is_repeat && !charge.terms.is_peek {
                self.record_hit(charge, now);
            }
        }
        if explain {
            for charge in charges.iter() {
                let same_bucket =
                    |&&(_, index): &&(_, usize)| std::ptr::eq(charges[index].entry.slot, charge.entry.slot);
                self.explain(
                    charge,
                    obstacles.iter().find(same_bucket).map(|&(it, payer)| (it, charges[payer].terms.price)),
                    now,
                    &mut explained,
                );
            }
        }
        self.counters.count(&explained.decision);
        Some(explained)
    }

    fn record_refusal(&self, charge: &Charge<'_>, obstacle: Obstacle, is_outage: bool, now: Now) {
        let (price, could_pass) = (charge.terms.price, obstacle < Obstacle::ZeroLimit);
        self.charge_slot(charge, now, |state| {
            state.wallet.record_refusals(1, price, could_pass, now.at);
            state.wallet.qualify_refusal(is_outage && could_pass, obstacle == Obstacle::CostTooLarge);
            // Unless an answer has brought tokens since the wallet refused.
            if let (Obstacle::Limit(_), 1, false) = (obstacle, price.needs, is_outage) {
                state.retry_at = state.wallet.refuses_for(now).map(|wait| now.at + wait);
            }
        });
    }

    fn record_hit(&self, charge: &Charge<'_>, now: Now) {
        if charge.pay_from_purse(now).is_none() {
            self.charge_wallet(charge, now, |wallet| wallet.record_hit(charge.terms.price, now.at));
        }
    }

    /// `obstacle` comes with the price that it refused, which may be that of another request of the call.
    fn explain(
        &self,
        charge: &Charge<'_>,
        obstacle: Option<(Obstacle, Price)>,
        now: Now,
        explained: &mut Explained,
    ) {
        let Charge { entry, terms } = charge;
        let Slot { purse, state } = entry.slot;
        if charge.is_shadow() {
            let may_be_dry = purse.outlook(terms.fingerprint, now.at) != Outlook::NeverRefuses;
            if may_be_dry && state.lock().wallet.seems_dry(now) {
                explained.shadow_refusal = Some(terms.rule.clone());
            }
            return;
        }
        let (remaining, until_full) = purse.estimate().unwrap_or_else(|| {
            let mut state = state.lock();
            // The purse is read and not swept, which would send every other thread to the wallet.
            let spent_unseen = state.lent.saturating_sub(purse.tokens_left());
            state.wallet.remaining(spent_unseen, now)
        });
        let (remaining, reset) = match obstacle {
            None => (remaining, until_full),
            Some((Obstacle::CostTooLarge, _)) => (remaining, Duration::ZERO),
            Some((obstacle, price)) => (
                remaining.min(price.needs - 1),
                obstacle.refusal(&terms.rule).retry_after.unwrap_or_default(),
            ),
        };
        explained.quotas.push(Quota {
            request: terms.request,
            rule: terms.rule.clone(),
            limit: terms.limit,
            hidden: terms.hidden,
            refused: obstacle.is_some(),
            remaining,
            reset,
        });
    }
}
