//! The requests that wait, in the order of their deadlines.

use std::collections::VecDeque;

use allot_lease::{Moment, Now};

use crate::Explained;
use crate::engine::{AskState, Charge, Charges, Engine, Pinned, Purpose, Waiter};

/// Stays with a waiter until it is decided, and then names nothing.
pub type Ticket = u64;

#[derive(Default)]
pub struct Waiters {
    /// The first is never `None`.
    queue: VecDeque<Option<Waiter>>,
    first_ticket: Ticket,
}

/// The waiter's buckets, as they are now.
pub fn charges_of<'g>(waiter: &Waiter, engine: &Engine, table: &'g Pinned<'_>, now: Now) -> Charges<'g> {
    let charge = |(key, terms): &(_, _)| Charge {
        slot: engine.slot(table, From::from(key), terms, now),
        terms: Clone::clone(terms),
    };
    waiter.charges.iter().map(charge).collect()
}

impl Waiters {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn add(&mut self, waiter: Waiter) -> Ticket {
        self.queue.push_back(Some(waiter));
        self.first_ticket + self.queue.len() as u64 - 1
    }

    fn place(&mut self, ticket: Ticket) -> Option<&mut Option<Waiter>> {
        self.queue.get_mut(ticket.checked_sub(self.first_ticket)? as usize)
    }

    pub fn get(&mut self, ticket: Ticket) -> Option<&mut Waiter> {
        self.place(ticket)?.as_mut()
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.queue.front()?.as_ref().map(|waiter| waiter.deadline)
    }

    pub fn finish(&mut self, ticket: Ticket, mut explained: Explained) {
        if let Some(waiter) = self.place(ticket).and_then(Option::take) {
            explained.decision.waited = true;
            _ = waiter.reply.send(explained);
        }
        while self.queue.pop_front_if(|waiter| waiter.is_none()).is_some() {
            self.first_ticket += 1;
        }
    }

    /// Decides the waiters whose deadline is `by` or earlier. Returns whether any of them had gone unanswered.
    pub fn expire(&mut self, by: Moment, engine: &Engine, now: Now) -> bool {
        let mut unanswered = false;
        while let Some(Some(waiter)) = self.queue.front().filter(|_| self.next_deadline() <= Some(by)) {
            unanswered |= !waiter.was_deferred;
            let mut explained = Explained::default();
            if waiter.purpose != Purpose::Report && !waiter.reply.is_closed() {
                let (table, explain) = (engine.pin(), waiter.purpose == Purpose::Explain);
                let mut charges = charges_of(waiter, engine, &table, now);
                // The recalled tokens did not come in time. The region is there, and the bucket is empty.
                let refused = waiter.was_deferred.then(|| {
                    let lacking = charges.iter_mut().filter(|charge| charge.terms.ask == AskState::Needed);
                    lacking.for_each(|charge| charge.terms.ask = AskState::Refused);
                    engine.decide(&mut charges, explain, engine.contact(), now)
                });
                explained =
                    refused.flatten().unwrap_or_else(|| engine.decide_alone(&mut charges, explain, now));
            }
            self.finish(self.first_ticket, explained);
        }
        unanswered
    }
}
