//! Keeps each wallet and its purse in step, and the till at the right size.

use std::sync::Arc;

use allot_lease::{Moment, Now, Price, Wallet};
use allot_net::thread_slot;

use super::charge::{Charge, hopeless};
use super::purse::{Loan, OwnPurse};
use super::table::{Encore, Handle, SlotState};
use super::till::{Print, Till};
use super::{Engine, Look, Rules};
use crate::bounds::{COARSE_CLOCK_LAG, LEAST_TILL_HOMES};

impl Engine {
    /// Runs `act` on a wallet that knows of every token, then lends the purse what it may spend, and has the
    /// driver look at the wallet in time.
    pub fn update<R>(&self, slot: &Handle, now: Now, act: impl FnOnce(&mut SlotState) -> R) -> R {
        let mut state = slot.state.lock();
        state.sweep(now);
        let result = act(&mut state);
        state.wallet.dry_until().into_iter().for_each(|until| self.refusers.note(slot.key.space.rule, until));
        self.lend(&mut state, now);
        // The answer to a report brings the driver here anyway.
        if !state.wallet.awaits_answer()
            && !state.is_removed
            && let Some(look_at) = state.next_look(now.at).filter(|at| *at < state.look_at)
        {
            state.look_at = look_at;
            let look = Look { at: look_at, is_for_float: state.wallet.only_floats() };
            drop(state);
            self.inbox.post_look(look, slot);
        }
        result
    }

    /// Runs `act` on the charge's wallet, under the charge's limit.
    pub(super) fn charge_wallet<R>(
        &self,
        charge: &Charge<'_>,
        now: Now,
        act: impl FnOnce(&mut Wallet) -> R,
    ) -> R {
        self.charge_slot(charge, now, |state| act(&mut state.wallet))
    }

    pub(super) fn charge_slot<R>(
        &self,
        Charge { slot, terms }: &Charge<'_>,
        now: Now,
        act: impl FnOnce(&mut SlotState) -> R,
    ) -> R {
        self.update(slot, now, |state| {
            // A request that waited through a change of rules must not put the old limit back.
            if state.wallet.confirm_limit(&terms.limit, terms.rules, now)
                && !state.is_removed
                && state.purse.as_ref().and_then(OwnPurse::print) != terms.print
            {
                state.purse = terms.print.and_then(|print| self.new_purse(print));
            }
            state.purse.iter_mut().for_each(|purse| purse.add_user(thread_slot()));
            act(state)
        })
    }

    /// Tells the purse what it may do by itself until the wallet is next locked.
    fn lend(&self, SlotState { wallet, purse, encore, has_lent_credit, .. }: &mut SlotState, now: Now) {
        let encore = encore.take();
        if let Some(moving) = purse.take_if(|purse| purse.must_move()) {
            *purse = moving.print().and_then(|print| self.new_purse(print));
        }
        let Some(purse) = purse else { return };
        // Requests read the coarse clock.
        let early = |at: Moment| Moment(at.0.saturating_sub(COARSE_CLOCK_LAG.as_nanos() as u64));
        let loan = match (wallet.dry_until(), encore) {
            (Some(until), Some(Encore::Refusal { retry_at })) => {
                Loan::Refusal { until: early(until.min(retry_at)), retry_at }
            }
            (dry_until, _) => {
                let (tokens, expire_at) = match encore {
                    Some(Encore::Credit { tokens, until }) => (tokens, until),
                    _ => wallet.lendable(self.rule_changes()),
                };
                *has_lent_credit = matches!(encore, Some(Encore::Credit { .. }));
                let then_asks =
                    dry_until.is_none() && hopeless(wallet.limit(), Price::new(1, false)).is_none();
                Loan::Tokens { tokens, until: early(expire_at), then_asks, is_float: wallet.only_floats() }
            }
        };
        purse.refill(loan, |lent| wallet.outlook(lent, now));
    }

    fn new_purse(&self, print: Print) -> Option<OwnPurse> {
        let rules = self.rules.load();
        if rules.till.taken() >= rules.till.homes() / 2 {
            self.replace_till(&rules.till);
            return OwnPurse::new(&self.rules.load().till, print);
        }
        OwnPurse::new(&rules.till, print)
    }

    /// Gives back the memory of replaced rules, and of a till that has become far too large.
    pub fn tidy(&self) {
        self.rules.tidy();
        let rules = self.rules.load();
        if rules.till.homes() > LEAST_TILL_HOMES.max(16 * self.table.len()) {
            self.replace_till(&rules.till);
        }
    }

    fn replace_till(&self, old: &Till) {
        if old.mark_replaced() {
            let homes = (3 * self.table.len()).next_power_of_two().max(LEAST_TILL_HOMES);
            let till = Arc::new(Till::new(homes));
            self.rules.replace(|rules| Rules { till: till.clone(), ..rules.clone() });
        }
    }
}

impl SlotState {
    /// Takes back a payment that the purse made before it was swept.
    pub(super) fn undo(&mut self, price: Price, now: Moment) {
        self.wallet.record_lent(-1, -(price.spends as i64), now);
    }

    fn sweep(&mut self, now: Now) {
        let was_credit = std::mem::take(&mut self.has_lent_credit);
        let Some(swept) = self.purse.as_mut().map(OwnPurse::sweep) else { return };
        if swept.refusals > 0 {
            self.wallet.record_refusals(
                swept.refusals,
                Price::new(1, false),
                true,
                swept.refused_at.min(now.at),
            );
        }
        if was_credit {
            self.wallet.record_credit(swept.requests.into(), swept.tokens_spent, now);
        } else {
            self.wallet.record_lent(swept.requests.into(), swept.tokens_spent as i64, now.at);
        }
    }
}
