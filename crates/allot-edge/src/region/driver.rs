//! Reports wallets when they are due, asks for the requests that wait, and decides those when the reply comes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use allot_lease::bounds::{HEARTBEAT_EVERY, RENEW_EVERY, SILENCE};
use allot_lease::message::{Outcome, Reply};
use allot_lease::{Contact, Moment, Now, Wallet};
use allot_net::watch;
use tokio::sync::mpsc;

use super::agenda::{Agenda, Wallets};
use super::batching::{Draft, InFlight};
use super::idle::IdleWallets;
use super::link::{Event, Session};
use super::usage::Reporter;
use super::waiters::{Ticket, Waiters, charges_of};
use crate::Explained;
use crate::bounds::{CROWDED_PAUSE, LEAVE_WITHIN, MAX_BATCH_ITEMS, MAX_BATCHES_IN_FLIGHT, STALLED_AFTER};
use crate::engine::{AskState, Engine, Handle, KeyRef, Look, Mail, Pinned, Purpose};

pub struct Driver {
    engine: Arc<Engine>,
    mail: Mail,
    looks: Agenda,
    /// Wallets that were due with no session to report on, and when to look again if none begins sooner.
    postponed: VecDeque<(Moment, Handle)>,
    idle: IdleWallets,
    waiters: Waiters,
    /// Waiters to decide or ask for in the next batch.
    ready: VecDeque<Ticket>,
    session: Option<Session>,
    session_ended_at: Moment,
    in_flight: VecDeque<InFlight>,
    batches_drafted: u64,
    heartbeat_at: Moment,
    /// Until then wallets are looked at only for a batch that a request needs anyway.
    looks_pause_until: Moment,
    leave_by: Option<Moment>,
    usage: Reporter,
}

impl Driver {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            mail: Mail::default(),
            looks: Agenda::default(),
            postponed: VecDeque::new(),
            idle: IdleWallets::default(),
            waiters: Waiters::default(),
            ready: VecDeque::new(),
            session: None,
            session_ended_at: Moment::default(),
            in_flight: VecDeque::new(),
            batches_drafted: 0,
            heartbeat_at: Moment::default(),
            looks_pause_until: Moment::default(),
            leave_by: None,
            usage: Reporter::default(),
        }
    }

    pub async fn run(mut self, mut events: mpsc::Receiver<Event>, mut stop: watch::Receiver<bool>) {
        let engine = self.engine.clone();
        loop {
            let now = engine.now();
            self.step(now);
            if self.leave_by.is_some_and(|by| by <= now.at || self.has_left(now)) {
                return;
            }
            let wake_at = self.next_deadline(now.at);
            if wake_at <= now.at {
                // There is more to do, but replies and other tasks come first.
                allot_net::yield_now().await;
            }
            let timer = async {
                if wake_at > now.at {
                    engine.clock.sleep_until(Duration::from_nanos(wake_at.0)).await;
                }
            };
            tokio::select! {
                biased;
                Some(event) = events.recv() => self.handle_event(event),
                _ = stop.wait_for(|stop| *stop), if self.leave_by.is_none() => self.begin_leaving(),
                () = engine.inbox.sleep(wake_at, self.looks_pause_until, self.waiters.len()) => {}
                () = timer => {}
            }
            // Before any deadline is judged, take in what has already come.
            while let Ok(event) = events.try_recv() {
                self.handle_event(event);
            }
        }
    }

    fn step(&mut self, now: Now) {
        self.collect_mail();
        let timed_out = self.waiters.expire(now.at, &self.engine, now);
        if timed_out || self.is_stalled(now.at) {
            self.stop_waiting(now);
        }
        if self.owed_since().is_some_and(|since| since + self.patience(SILENCE) <= now.at)
            && let Some(session) = self.session.take()
        {
            session.abandon();
            self.end_session(now);
        }
        while let Some((_, slot)) =
            self.postponed.pop_front_if(|(at, _)| self.session.is_some() || *at <= now.at)
        {
            self.looks.add(Look::default(), slot);
        }
        self.send_batch(now);
        self.usage.step(&self.engine, self.session.as_ref(), now);
        self.idle.sweep(&self.engine, now);
    }

    fn collect_mail(&mut self) {
        self.engine.inbox.collect(&mut self.mail);
        self.mail.looks.drain(..).for_each(|(look, slot)| self.looks.add(look, slot));
        self.ready.extend(self.mail.waiters.drain(..).map(|waiter| self.waiters.add(waiter)));
    }

    /// `span`, unless requests are allowed to wait longer than that.
    fn patience(&self, span: Duration) -> Duration {
        span.max(self.engine.ask_timeout)
    }

    /// Since when the region has owed the edge a reply or a session.
    fn owed_since(&self) -> Option<Moment> {
        match self.session {
            Some(_) => self.in_flight.front().map(|batch| batch.sent_at),
            None => Some(self.session_ended_at),
        }
    }

    fn is_stalled(&self, now: Moment) -> bool {
        self.owed_since().is_some_and(|since| since + self.patience(STALLED_AFTER) <= now)
    }

    fn can_send(&self, now: Moment) -> bool {
        self.session.is_some() && self.in_flight.len() < MAX_BATCHES_IN_FLIGHT && !self.is_stalled(now)
    }

    /// Opens the breaker: `on_outage` decides until a reply comes in time.
    fn stop_waiting(&mut self, now: Now) {
        self.engine.set_answering(None);
        self.waiters.expire(Moment::NEVER, &self.engine, now);
        self.ready.clear();
    }

    fn next_deadline(&self, now: Moment) -> Moment {
        let (can_send, owed_since) = (self.can_send(now), self.owed_since());
        let deadlines = [
            (can_send && !self.ready.is_empty()).then_some(now),
            self.looks
                .next()
                .map(|at| at.max(self.looks_pause_until))
                .filter(|_| can_send || self.session.is_none()),
            self.postponed.front().map(|(at, _)| *at),
            can_send.then_some(self.heartbeat_at.max(self.looks_pause_until)),
            self.waiters.next_deadline(),
            owed_since.map(|since| since + self.patience(STALLED_AFTER)).filter(|at| *at > now),
            owed_since.map(|since| since + self.patience(SILENCE)).filter(|_| self.session.is_some()),
            self.idle.next_deadline(),
            self.leave_by,
        ];
        deadlines.into_iter().flatten().fold(now + HEARTBEAT_EVERY, Moment::min)
    }

    fn send_batch(&mut self, now: Now) {
        let can_send = self.can_send(now.at);
        let is_paused = now.at < self.looks_pause_until && self.ready.is_empty();
        if is_paused || (self.session.is_some() && !can_send) {
            return;
        }
        let engine = self.engine.clone();
        let table = engine.pin();
        self.batches_drafted += 1;
        let mut draft = Draft::new(self.batches_drafted);
        while can_send
            && !draft.is_full()
            && let Some(ticket) = self.ready.pop_front()
        {
            self.retry(ticket, &table, Some(&mut draft), now);
        }
        for _ in 0..MAX_BATCH_ITEMS {
            let Some((at, slot)) = (!draft.is_full()).then(|| self.looks.pop_due(now.at)).flatten() else {
                break;
            };
            if self.look(&slot, at, &table, now) {
                draft.add_report(&slot);
            }
        }
        if engine.crowd().is_some() && self.looks.next().is_none_or(|at| at > now.at) {
            self.looks_pause_until = now.at + CROWDED_PAUSE;
        }
        if let Some(session) =
            self.session.as_ref().filter(|_| !draft.is_empty() || self.heartbeat_at <= now.at)
        {
            engine.set_last_sent(now.at);
            let (batch, in_flight) = draft.finish(&engine, now);
            session.send(batch);
            self.in_flight.push_back(in_flight);
            self.heartbeat_at = now.at + HEARTBEAT_EVERY;
        }
    }

    /// Decides a waiter if it can be. Otherwise it goes in the draft, or waits for the next.
    fn retry(&mut self, ticket: Ticket, table: &Pinned<'_>, draft: Option<&mut Draft>, now: Now) {
        let Some(waiter) = self.waiters.get(ticket) else { return };
        if waiter.purpose != Purpose::Report && waiter.reply.is_closed() {
            return self.waiters.finish(ticket, Explained::default());
        }
        let mut charges = charges_of(waiter, &self.engine, table, now);
        if waiter.purpose != Purpose::Report {
            let explain = waiter.purpose == Purpose::Explain;
            if let Some(explained) = self.engine.decide(&mut charges, explain, self.engine.contact(), now) {
                return self.waiters.finish(ticket, explained);
            }
            waiter
                .charges
                .iter_mut()
                .zip(&charges)
                .for_each(|((_, terms), charge)| terms.ask = charge.terms.ask);
        }
        let Some(draft) = draft else { return self.ready.push_back(ticket) };
        let lacking = charges.iter().filter(|charge| charge.terms.ask == AskState::Needed);
        let busy_in = lacking.clone().filter_map(|charge| {
            let state = charge.slot.state.lock();
            let must_settle = waiter.purpose == Purpose::Report;
            let is_busy = if must_settle { state.wallet.awaits_answer() } else { !state.wallet.can_ask() };
            is_busy.then_some(state.reported_in.0)
        });
        match busy_in.max().and_then(|number| self.in_flight.iter_mut().find(|batch| batch.number == number))
        {
            Some(batch) => batch.followers.push(ticket),
            None => draft.add_ask(ticket, waiter.purpose, lacking),
        }
    }

    /// Returns whether to report the wallet now.
    fn look(&mut self, slot: &Handle, scheduled_for: Moment, table: &Pinned<'_>, now: Now) -> bool {
        self.engine.update(slot, now, |state| {
            if state.look_at != scheduled_for || state.is_removed {
                return false;
            }
            state.look_at = Moment::NEVER;
            state.wallet.renew_float(self.engine.crowd(), now);
            self.usage.take_tally(&self.engine, &slot.key, &mut state.wallet, now);
            if state.wallet.awaits_answer() {
                return false;
            }
            if state.wallet.report_due().is_none_or(|due| due > now.at) {
                if state.wallet.next_look(now.at).is_none()
                    && !std::mem::replace(&mut state.is_listed_idle, true)
                {
                    self.idle.add(slot.clone(), now.at);
                }
                return false;
            }
            // Nothing is earlier, so the wallet is not scheduled again before it is reported.
            state.look_at = Moment::default();
            if self.session.is_some() {
                return true;
            }
            state.wallet.drop_unjudged_hits();
            if state.wallet.is_forgettable(now) && !state.wallet.has_share() {
                state.remove(slot, table);
            }
            self.postponed.push_back((now.at + RENEW_EVERY, slot.clone()));
            false
        })
    }

    fn handle_event(&mut self, event: Event) {
        let now = self.engine.now();
        match event {
            Event::Reply(reply) => self.handle_reply(&reply, now),
            Event::Recall(key) => {
                if let Some(slot) = self.engine.pin().get(&KeyRef::from(&key)) {
                    self.with_wallet(slot, now, Wallet::handle_recall);
                }
            }
            Event::Receipt(receipt) => self.usage.handle_receipt(receipt),
            Event::Session(next) => {
                if self.session.take().is_some() {
                    self.end_session(now);
                }
                if let Some(session) = next {
                    self.engine.set_answering(self.leave_by.is_none().then_some(session.edges));
                    self.session = Some(session);
                    self.usage.begin_session();
                    self.heartbeat_at = now.at;
                    // Until the new leader hears of a wallet, it keeps that wallet's share aside.
                    self.with_active_wallets(Wallets::Leasing, now, Wallet::report_if_known);
                }
            }
        }
    }

    fn with_wallet(&self, slot: &Handle, now: Now, act: impl FnOnce(&mut Wallet)) {
        self.engine.update(slot, now, |state| act(&mut state.wallet));
    }

    fn with_active_wallets(&mut self, which: Wallets, now: Now, act: impl Fn(&mut Wallet)) {
        self.collect_mail();
        let in_flight = self.in_flight.iter().flat_map(|batch| batch.reports.iter().map(|(slot, _)| slot));
        for slot in self.looks.wallets(which).chain(in_flight) {
            self.with_wallet(slot, now, &act);
        }
    }

    fn end_session(&mut self, now: Now) {
        self.session_ended_at = self.in_flight.front().map_or(now.at, |batch| batch.sent_at);
        self.with_active_wallets(Wallets::Leasing, now, |wallet| wallet.handle_lost_leader(now.at));
        for batch in std::mem::take(&mut self.in_flight) {
            batch
                .reports
                .iter()
                .for_each(|(slot, _)| self.with_wallet(slot, now, Wallet::handle_lost_answer));
            self.ready.extend(batch.askers.into_iter().chain(batch.followers));
        }
    }

    fn handle_reply(&mut self, reply: &Reply, now: Now) {
        let fits = |batch: &mut InFlight| {
            (batch.reports.len(), batch.askers.len()) == (reply.answers.len(), reply.outcomes.len())
        };
        // One that does not fit is left unanswered, which ends the session.
        let Some(batch) = self.in_flight.pop_front_if(fits) else { return };
        if now.at.since(batch.sent_at) <= self.engine.ask_timeout {
            self.engine.set_utc(reply.utc_ns);
            self.engine.set_answering(self.leave_by.is_none().then_some(reply.edges));
        } else if self.in_flight.is_empty() && matches!(self.engine.contact(), Contact::Lost { .. }) {
            // Find out at once whether the region is quick again.
            self.heartbeat_at = now.at;
        }
        let engine = self.engine.clone();
        let table = engine.pin();
        for ((slot, sent), answer) in batch.reports.iter().zip(&reply.answers) {
            engine.update(slot, now, |state| {
                state.wallet.handle_answer(answer, *sent, now);
                // A wallet that keeps asking is never looked at.
                self.usage.take_tally(&engine, &slot.key, &mut state.wallet, now);
            });
        }
        for (&ticket, outcome) in batch.askers.iter().zip(&reply.outcomes) {
            let Some(waiter) = self.waiters.get(ticket) else { continue };
            if waiter.purpose == Purpose::Report {
                self.waiters.finish(ticket, Explained::default());
                continue;
            }
            waiter.was_deferred |= *outcome == Outcome::AskAgain;
            for (key, terms) in waiter.charges.iter_mut().filter(|(_, terms)| terms.ask == AskState::Needed) {
                terms.ask = match *outcome {
                    Outcome::Granted => AskState::Granted,
                    Outcome::Refused { report }
                        if batch.reports.get(report).is_some_and(|sent| sent.0.key == *key) =>
                    {
                        AskState::Refused
                    }
                    Outcome::Refused { .. } | Outcome::AskAgain => AskState::Needed,
                };
            }
            // At once, before another report can return what this ask was given.
            self.retry(ticket, &table, None, now);
        }
        batch.followers.into_iter().for_each(|ticket| self.retry(ticket, &table, None, now));
    }

    fn begin_leaving(&mut self) {
        let now = self.engine.now();
        self.leave_by = Some(now.at + LEAVE_WITHIN);
        self.with_active_wallets(Wallets::All, now, Wallet::leave);
        self.stop_waiting(now);
    }

    fn has_left(&mut self, now: Now) -> bool {
        self.collect_mail();
        let is_due = self.looks.next().is_some_and(|at| at <= now.at);
        if self.in_flight.is_empty() && !is_due && !self.usage.is_finished() {
            for slot in self.looks.wallets(Wallets::All) {
                self.engine.update(slot, now, |state| {
                    self.usage.take_tally(&self.engine, &slot.key, &mut state.wallet, now)
                });
            }
            self.usage.finish(&self.engine, now);
            self.usage.step(&self.engine, self.session.as_ref(), now);
        }
        self.session.is_none() || (self.usage.is_finished() && self.usage.is_delivered())
    }
}

/// Also when the runtime is dropped under it: no request is left waiting.
impl Drop for Driver {
    fn drop(&mut self) {
        for waiter in self.engine.inbox.close() {
            self.waiters.add(waiter);
        }
        self.engine.set_answering(None);
        if self.waiters.len() > 0 {
            self.stop_waiting(self.engine.now());
        }
    }
}
