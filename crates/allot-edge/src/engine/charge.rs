//! The whole decision, all or nothing, for when a purse alone cannot pay.

use std::time::Duration;

use allot_lease::{Contact, Denial, Moment, Now, Price, Source};
use allot_rules::{CompiledLimit, CompiledRule, Limit};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::Engine;
use super::purse::{OwnPurse, Purse};
use super::table::{Encore, Handle, SlotState};
use super::till::{Print, Till};
use crate::{Explained, Quota, Reason, Refusal};

/// What one request asks of one bucket.
#[derive(Clone, Debug)]
pub struct Terms {
    pub rule: SmolStr,
    pub limit: Limit,
    /// Of the bucket's purse under this limit.
    pub print: Option<Print>,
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

impl Terms {
    pub fn new(rule: &CompiledRule, limit: &CompiledLimit, rules: u32, price: Price) -> Self {
        Self {
            rule: rule.label.clone(),
            limit: limit.limit,
            print: None,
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
    pub slot: &'g Handle,
    pub terms: Terms,
}

pub type Charges<'g> = SmallVec<[Charge<'g>; 6]>;

impl Charge<'_> {
    fn purse<'t>(&self, till: &'t Till) -> Option<Purse<'t>> {
        Purse::find(till.view(allot_net::thread_slot()), self.terms.print?)
    }

    fn pay_from_purse<'t>(&self, till: &'t Till, now: Now) -> Option<Purse<'t>> {
        let Terms { price, is_peek, .. } = self.terms;
        self.purse(till).filter(|purse| purse.can_pay(price, now.at) && purse.pay(price, is_peek))
    }

    /// The purse, if it refuses this charge, and until when.
    fn refusing_purse<'t>(&self, till: &'t Till, now: Now) -> Option<(Purse<'t>, Moment)> {
        let purse = self.purse(till).filter(|_| self.terms.price == Price::new(1, false))?;
        Some((purse, purse.retry_at(now.at).filter(|_| purse.is_current())?))
    }

    fn is_shadow(&self) -> bool {
        self.slot.key.space.shadow
    }
}

enum Payment<'t> {
    Purse(Purse<'t>),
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
    fn pay<'t>(
        &self,
        charge: &Charge<'_>,
        till: &'t Till,
        contact: Contact,
        now: Now,
    ) -> Result<Option<Payment<'t>>, Obstacle> {
        let terms = &charge.terms;
        if let Some(obstacle) = hopeless(&terms.limit, terms.price) {
            return Err(obstacle);
        } else if terms.ask != AskState::Granted {
            // A purse is shut while its wallet is locked. Threads that went straight to the wallet would keep sending
            // each other there.
            if charge.slot.state.is_locked() {
                drop(charge.slot.state.lock());
            }
            if let Some(purse) = charge.pay_from_purse(till, now) {
                return Ok(Some(Payment::Purse(purse)));
            } else if matches!(contact, Contact::Answering { .. })
                && let Some((_, retry_at)) = charge.refusing_purse(till, now)
            {
                return Err(Obstacle::Limit(retry_at.since(now.at)));
            }
        }
        self.charge_slot(charge, now, |SlotState { wallet, encore, .. }| {
            if terms.ask == AskState::Granted {
                return Ok(Some(Payment::Wallet(wallet.pay_asked(terms.price, terms.requests(), now.at))));
            }
            let crowd = self.crowd();
            crowd.into_iter().for_each(|edges| wallet.draw_float(edges, now));
            match wallet.pay(terms.price, terms.requests(), contact, now) {
                // In a crowd a wallet is seldom in the processor's cache, and its grant is long in coming.
                Ok(Source::Credit) if let Some(edges) = crowd => {
                    let lendable = wallet.lendable_credit(edges, now.at);
                    *encore = lendable.map(|(tokens, until)| Encore::Credit { tokens, until });
                    Ok(Some(Payment::Wallet(Source::Credit)))
                }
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
        let rules = self.rules.load();
        let till = &*rules.till;
        let mut payments = SmallVec::<[(usize, Payment<'_>); 6]>::new();
        let mut obstacles = SmallVec::<[(Obstacle, usize); 4]>::new();
        let (mut must_ask, mut explained) = (false, Explained::default());
        for (index, charge) in charges.iter_mut().enumerate() {
            if charge.is_shadow() || charge.terms.is_repeat {
                continue;
            }
            let paid = self.pay(charge, till, contact, now);
            let is_local = matches!(
                paid,
                Ok(Some(Payment::Purse(_) | Payment::Wallet(Source::Grant | Source::Float | Source::Ask)))
            );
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
                    Payment::Purse(purse) if purse.undo(terms.price, terms.is_peek) => {}
                    Payment::Purse(_) => {
                        self.charge_slot(charge, now, |state| state.undo(terms.price, now.at))
                    }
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
                    self.record_refusal(charge, till, obstacle, explained.decision.outage, now);
                }
            }
            None if must_ask => return None,
            None => {}
        }
        for charge in charges.iter().filter(|charge| charge.is_shadow()) {
            // As if it were enforced, in place of its rule's enforced version.
            let same_rule =
                |&(_, index): &(_, usize)| charges[index].slot.key.space.rule == charge.slot.key.space.rule;
            if obstacles.iter().all(same_rule) && !charge.terms.is_repeat && !charge.terms.is_peek {
                self.record_hit(charge, till, now);
            }
        }
        if explain {
            till.keep_outlooks();
            for charge in charges.iter() {
                let same_bucket = |&&(_, index): &&(_, usize)| std::ptr::eq(charges[index].slot, charge.slot);
                self.explain(
                    charge,
                    till,
                    obstacles.iter().find(same_bucket).map(|&(it, payer)| (it, charges[payer].terms.price)),
                    now,
                    &mut explained,
                );
            }
        }
        self.counters.count(&explained.decision);
        Some(explained)
    }

    fn record_refusal(
        &self,
        charge: &Charge<'_>,
        till: &Till,
        obstacle: Obstacle,
        is_outage: bool,
        now: Now,
    ) {
        if !is_outage
            && charge.refusing_purse(till, now).is_some_and(|(purse, _)| purse.count_refusal(now.at))
        {
            return;
        }
        let (price, could_pass) = (charge.terms.price, obstacle < Obstacle::ZeroLimit);
        self.charge_slot(charge, now, |state| {
            state.wallet.record_refusals(1, price, could_pass, now.at);
            state.wallet.qualify_refusal(is_outage && could_pass, obstacle == Obstacle::CostTooLarge);
            // Unless an answer has brought tokens since the wallet refused.
            if let (Obstacle::Limit(_), 1, false) = (obstacle, price.needs, is_outage) {
                state.encore =
                    state.wallet.refuses_for(now).map(|wait| Encore::Refusal { retry_at: now.at + wait });
            }
        });
    }

    fn record_hit(&self, charge: &Charge<'_>, till: &Till, now: Now) {
        if charge.pay_from_purse(till, now).is_none() {
            self.charge_wallet(charge, now, |wallet| wallet.record_hit(charge.terms.price, now.at));
        }
    }

    /// `obstacle` comes with the price that it refused, which may be that of another request of the call.
    fn explain(
        &self,
        charge: &Charge<'_>,
        till: &Till,
        obstacle: Option<(Obstacle, Price)>,
        now: Now,
        explained: &mut Explained,
    ) {
        let Charge { slot, terms } = charge;
        let (purse, state) = (charge.purse(till), &slot.state);
        if charge.is_shadow() {
            let may_be_dry = !purse.is_some_and(Purse::never_refuses);
            if may_be_dry && state.lock().wallet.seems_dry(now) {
                explained.shadow_refusal = Some(terms.rule.clone());
            }
            return;
        }
        let outlook = purse.and_then(|purse| purse.outlook(till));
        let at_once = outlook.map(|(outlook, unspent)| outlook.remaining(&terms.limit, unspent, now));
        let (remaining, until_full) = at_once.unwrap_or_else(|| {
            let mut state = state.lock();
            // The purse is read and not swept, which would send every other thread to the wallet.
            let spent_unseen = state.purse.as_ref().map_or(0, OwnPurse::tokens_spent);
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
