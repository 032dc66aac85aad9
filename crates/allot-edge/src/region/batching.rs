//! Building one batch from the waiters and wallets that are due.

use allot_lease::message::{Ask, Batch, Need};
use allot_lease::{Moment, Now, Sent};

use super::waiters::Ticket;
use crate::bounds::MAX_BATCH_ITEMS;
use crate::engine::{Charge, Engine, Handle, Purpose};

/// A batch that awaits its reply.
pub struct InFlight {
    pub number: u64,
    pub sent_at: Moment,
    pub reports: Vec<(Handle, Sent)>,
    /// One for each ask.
    pub askers: Vec<Ticket>,
    /// Waiters that need a wallet of this batch, and came too late for it.
    pub followers: Vec<Ticket>,
}

pub struct Draft {
    number: u64,
    /// With the requests and tokens that wait on each.
    wallets: Vec<(Handle, (u64, u64))>,
    asks: Vec<Ask>,
    askers: Vec<Ticket>,
}

impl Draft {
    pub const fn new(number: u64) -> Self {
        Self { number, wallets: Vec::new(), asks: Vec::new(), askers: Vec::new() }
    }

    pub const fn is_empty(&self) -> bool {
        self.wallets.is_empty()
    }

    pub const fn is_full(&self) -> bool {
        self.wallets.len() + self.asks.len() >= MAX_BATCH_ITEMS
    }

    /// Returns the wallet's position. If it awaits an answer, its report will only ask.
    pub fn add_report(&mut self, slot: &Handle) -> usize {
        let reported_in = &mut slot.state.lock().reported_in;
        if reported_in.0 != self.number {
            *reported_in = (self.number, self.wallets.len() as u32);
            self.wallets.push((slot.clone(), (0, 0)));
        }
        reported_in.1 as usize
    }

    pub fn add_ask<'c, 'g: 'c>(
        &mut self,
        ticket: Ticket,
        purpose: Purpose,
        lacking: impl Iterator<Item = &'c Charge<'g>>,
    ) {
        let need = |Charge { slot, terms }: &Charge<'g>| {
            let report = self.add_report(slot);
            if purpose == Purpose::Report {
                return Need { report, tokens: 0, peek: true };
            }
            let (requests, tokens) = &mut self.wallets[report].1;
            (*requests, *tokens) = (*requests + 1, tokens.saturating_add(terms.price.needs));
            Need { report, tokens: terms.price.needs, peek: terms.price.spends == 0 }
        };
        let needs = lacking.map(need).collect();
        self.asks.push(Ask { needs });
        self.askers.push(ticket);
    }

    pub fn finish(self, engine: &Engine, now: Now) -> (Batch, InFlight) {
        let (crowd, rules) = (engine.crowd(), engine.rule_changes());
        let report = |(slot, asked): (Handle, (u64, u64))| {
            let (report, sent) = engine.update(&slot, now, |state| {
                state.look_at = Moment::NEVER;
                match crowd.filter(|_| asked.0 == 0) {
                    Some(edges) => state.wallet.report_in_crowd(slot.key.clone(), rules, edges, now),
                    None => state.wallet.report(slot.key.clone(), rules, asked, now),
                }
            });
            (report, (slot, sent))
        };
        let (reports, sent) = self.wallets.into_iter().map(report).unzip();
        let in_flight = InFlight {
            number: self.number,
            sent_at: now.at,
            reports: sent,
            askers: self.askers,
            followers: Vec::new(),
        };
        (Batch { reports, asks: self.asks }, in_flight)
    }
}
