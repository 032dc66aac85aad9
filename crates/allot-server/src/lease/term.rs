//! Granting, for one term of leadership.
//!
//! Work goes in rounds: take the inputs that wait, decide them in the ledger, log the buckets that changed, and
//! answer once that entry is committed. Rounds overlap, so the next is decided while the last is on its way to disk.
//!
//! While the leader lease holds, a reply that the ledger can afford to forget is sent at once. If nobody waits for a
//! round, it stays open a little longer and takes in more.

use std::collections::{BTreeMap, VecDeque};

use allot_lease::global::bounds::EXCHANGE_PAGE;
use allot_lease::{EdgeId, Handled, Ledger, LedgerClock, Moment};
use allot_net::Clock;
use allot_raft::{Host, Proposal};
use tokio::sync::{mpsc, oneshot};

use super::granter::{ConnectedEdge, Input, Output};
use crate::bounds::{
    LEDGER_TICK, LOG_WITHIN, MAX_REPORTS_PER_ROUND, MAX_ROUNDS_IN_FLIGHT, REATTACH_AFTER, SWEEP_ROUND,
};
use crate::region::{BucketStore, Command, LedgerEntry, LedgerTime, Region, Reply};

pub(super) async fn grant_while_leading(
    host: Host<Region>,
    clock: Clock,
    max_buckets_per_rule: usize,
    mut inbox: mpsc::Receiver<Input>,
) {
    let mut leadership = host.group().leadership();
    loop {
        let term = tokio::select! {
            biased;
            now = leadership.wait_for(|now| now.is_leading && now.in_contact) => match now {
                Ok(now) => now.term,
                Err(_) => return,
            },
            // Dropping an input is what tells its sender that this node does not lead.
            _ = inbox.recv() => continue,
        };
        let mut granting = Term::new(term, &host, &clock, max_buckets_per_rule);
        tokio::select! {
            biased;
            _ = leadership.wait_for(|now| !(now.is_leading && now.in_contact && now.term == term)) => {}
            () = granting.run(&mut inbox) => {}
        }
        granting.end().await;
        clock.sleep(REATTACH_AFTER).await;
    }
}

struct Session {
    number: u64,
    stream: u64,
    name: String,
    outbox: mpsc::Sender<Output>,
    /// Answers that wait for a commit. Later ones must not overtake them.
    owed: usize,
}

/// What is owed once a round is committed.
enum Answer {
    Edge { edge: EdgeId, session: u64, output: Output, needs_commit: bool },
    Call(Box<dyn FnOnce() + Send>),
}

impl Answer {
    fn call<T: Send + 'static>(reply: oneshot::Sender<T>, value: T) -> Self {
        Self::Call(Box::new(move || _ = reply.send(value)))
    }
}

struct Round {
    number: u64,
    commit: Proposal<Reply>,
    answers: Vec<Answer>,
}

/// The round that has not been logged yet.
#[derive(Default)]
struct OpenRound {
    reports: usize,
    answers: Vec<Answer>,
}

struct Term<'a> {
    term: u64,
    host: &'a Host<Region>,
    clock: &'a Clock,
    ledger: Ledger,
    ledger_clock: LedgerClock,
    sessions: BTreeMap<EdgeId, Session>,
    open: OpenRound,
    rounds: VecDeque<Round>,
    /// Of the last entry that the ledger rests on.
    sequence: u64,
    logged_at: Moment,
    ticks_until: Moment,
    /// The coordinator's calls that wait for a global bucket to run short.
    lookouts: Vec<oneshot::Sender<()>>,
}

impl<'a> Term<'a> {
    fn new(term: u64, host: &'a Host<Region>, clock: &'a Clock, max_buckets_per_rule: usize) -> Self {
        let seat = host.read().seat.clone();
        Self {
            term,
            host,
            clock,
            ledger: Ledger::new(max_buckets_per_rule, allot_net::random_u64()).with_seat(seat),
            ledger_clock: host.read().buckets.resume_clock(),
            sessions: BTreeMap::new(),
            open: OpenRound::default(),
            rounds: VecDeque::new(),
            sequence: host.read().buckets.sequence(),
            logged_at: Moment::default(),
            ticks_until: Moment::default(),
            lookouts: Vec::new(),
        }
    }

    /// Returns if an entry fails to commit, since the ledger is then ahead of the log for good.
    async fn run(&mut self, inbox: &mut mpsc::Receiver<Input>) {
        let mut tick = std::pin::pin!(self.clock.sleep(LEDGER_TICK));
        let (mut linger, mut is_lingering) = (std::pin::pin!(self.clock.sleep(LOG_WITHIN)), false);
        loop {
            let is_full = self.open.reports >= MAX_REPORTS_PER_ROUND;
            let has_room = self.rounds.len() < MAX_ROUNDS_IN_FLIGHT;
            if has_room && (is_full || !self.open.answers.is_empty() || self.ledger.has_urgent_changes()) {
                self.log();
                continue;
            }
            if self.ledger.has_changes() && !is_lingering {
                linger.set(self.clock.sleep(LOG_WITHIN));
            }
            is_lingering = self.ledger.has_changes();
            let commit = async {
                match self.rounds.front_mut() {
                    Some(round) => (&mut round.commit).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                committed = commit => match self.rounds.pop_front() {
                    Some(round) if matches!(committed, Ok(Reply::Stored)) => {
                        self.ledger.set_committed(round.number);
                        self.answer_owed(round.answers);
                    }
                    _ => return,
                },
                () = &mut tick, if has_room => {
                    tick.set(self.clock.sleep(LEDGER_TICK));
                    self.tick();
                }
                () = &mut linger, if has_room && is_lingering => self.log(),
                Some(input) = inbox.recv(), if !is_full => self.decide_round(input, inbox),
            }
        }
    }

    /// Ends every session, then waits to learn the fate of what was proposed: the next ledger starts from what is
    /// committed, and may be in this same term.
    async fn end(mut self) {
        self.sessions.clear();
        // Each of them, since a later one can be refused while an earlier one is still on its way.
        let commits: Vec<_> = self.rounds.drain(..).map(|round| round.commit).collect();
        for commit in commits {
            _ = commit.await;
        }
    }

    fn time(&mut self) -> LedgerTime {
        let wall = self.clock.utc().duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        let now = self.ledger_clock.read(Moment(self.clock.now().as_nanos() as u64), wall.as_nanos() as u64);
        LedgerTime { now, wall_ms: wall.as_millis() as u64 }
    }

    fn tick(&mut self) {
        let time = self.time();
        self.ledger.evict(time.now.at);
        let closed: Vec<_> = self
            .sessions
            .iter()
            .filter(|(_, session)| session.outbox.is_closed())
            .map(|(edge, _)| *edge)
            .collect();
        closed.into_iter().for_each(|edge| self.end_session(edge));
        if !self.host.read().buckets.is_empty() {
            // Replicas sweep as entries come, each in an order of its own.
            self.ticks_until = time.now.at + SWEEP_ROUND + LEDGER_TICK * 2;
        }
        if time.now.at.since(self.logged_at) >= LEDGER_TICK / 2 && time.now.at < self.ticks_until {
            self.log();
        }
    }

    fn decide_round(&mut self, first: Input, inbox: &mut mpsc::Receiver<Input>) {
        let (time, mut answers, mut reports) = (self.time(), Vec::new(), self.open.reports);
        let (replica, mut next) = (self.host.read(), Some(first));
        while let Some(input) = next {
            reports += match &input {
                Input::Batch { batch, .. } => batch.reports.len().max(1),
                Input::Errand(_) => EXCHANGE_PAGE,
                _ => 1,
            };
            answers.extend(self.decide(input, time, &replica.buckets));
            next = if reports < MAX_REPORTS_PER_ROUND { inbox.try_recv().ok() } else { None };
        }
        drop(replica);
        if self.ledger.has_urgent_concerns() {
            self.lookouts.retain(|lookout| !lookout.is_closed());
            self.lookouts.pop().into_iter().for_each(|lookout| _ = lookout.send(()));
        }
        let mut recalls = BTreeMap::<EdgeId, Vec<_>>::new();
        for (edge, key) in self.ledger.take_recalls() {
            recalls.entry(edge).or_default().push(key);
        }
        // First, so that the returned tokens are back before those who were told to ask again do.
        let recalls = recalls.into_iter().filter_map(|(edge, keys)| {
            Some(Answer::Edge {
                edge,
                session: self.sessions.get(&edge)?.number,
                output: Output::Recalls(keys),
                needs_commit: false,
            })
        });
        answers.splice(..0, recalls);
        self.open.reports = if self.ledger.has_changes() { reports } else { 0 };
        self.answer_or_owe(answers);
        self.ledger.evict(time.now.at);
    }

    fn decide(
        &mut self,
        input: Input,
        LedgerTime { now, .. }: LedgerTime,
        committed: &BucketStore,
    ) -> Option<Answer> {
        Some(match input {
            Input::Attach { edge, name, stream, session, outbox } => {
                if self.sessions.get(&edge).is_some_and(|current| current.stream > stream) {
                    return None;
                }
                self.sessions.insert(edge, Session { number: session, stream, name, outbox, owed: 0 });
                self.ledger.begin_session(edge);
                Answer::Edge {
                    edge,
                    session,
                    output: Output::Began { utc_ns: now.utc_ns, edges: self.ledger.edges() },
                    needs_commit: false,
                }
            }
            Input::Batch { edge, session, batch } => {
                self.session(edge, session)?;
                let Handled { reply, needs_commit } = self.ledger.handle_batch(edge, &batch, now, committed);
                Answer::Edge { edge, session, output: Output::Reply(reply), needs_commit }
            }
            Input::Detach { edge, session } => {
                self.session(edge, session)?;
                self.end_session(edge);
                return None;
            }
            Input::Acquire { charges, wanted, reply } => {
                Answer::call(reply, self.ledger.acquire(&charges, wanted, now, committed))
            }
            Input::Inspect { key, limit, reply } => {
                Answer::call(reply, self.ledger.view(&key, &limit, now, committed))
            }
            Input::Reset { key, reply } => {
                self.ledger.reset(&key, now, committed);
                Answer::call(reply, ())
            }
            Input::Errand(errand) => Answer::Call(errand(&mut self.ledger, now, committed)),
            Input::AwaitShortage { reply } => {
                self.lookouts.retain(|lookout| !lookout.is_closed());
                self.lookouts.push(reply);
                return None;
            }

            Input::Debt { reply } => Answer::call(reply, self.ledger.debt()),
            Input::Edges { reply } => {
                let edges = self
                    .sessions
                    .iter()
                    .map(|(id, session)| ConnectedEdge { id: *id, name: session.name.clone() });
                Answer::call(reply, edges.collect())
            }
        })
    }

    fn session(&mut self, edge: EdgeId, number: u64) -> Option<&mut Session> {
        self.sessions.get_mut(&edge).filter(|session| session.number == number)
    }

    fn end_session(&mut self, edge: EdgeId) {
        self.sessions.remove(&edge);
        self.ledger.end_session(edge);
    }

    fn log(&mut self) {
        let (time, answers) = (self.time(), std::mem::take(&mut self.open).answers);
        self.sequence += 1;
        let (entry, number) = LedgerEntry::take_from(&mut self.ledger, self.sequence, time);
        let events = self.ledger.take_seat_events();
        let command =
            if events.is_empty() { Command::Ledger(entry) } else { Command::Seat(Some(entry), events) };
        let commit = self.host.propose_in_term(self.term, &command);
        self.rounds.push_back(Round { number, commit, answers });
        self.logged_at = time.now.at;
    }

    /// Sends what need not wait for a commit, and leaves the rest to the open round.
    fn answer_or_owe(&mut self, mut answers: Vec<Answer>) {
        // Without the lease, only a commit can show that this node still leads.
        let holds_lease = self.host.group().holds_lease(self.term);
        let must_wait = |answer: &mut Answer| {
            let Answer::Edge { edge, session, needs_commit, .. } = answer else { return true };
            self.sessions.get_mut(edge).filter(|it| it.number == *session).is_some_and(|session| {
                session.owed += usize::from(*needs_commit || !holds_lease || session.owed > 0);
                session.owed > 0
            })
        };
        self.open.answers.extend(answers.extract_if(.., must_wait));
        self.answer(answers);
    }

    fn answer_owed(&mut self, answers: Vec<Answer>) {
        for answer in &answers {
            if let Answer::Edge { edge, session, .. } = answer
                && let Some(session) = self.session(*edge, *session)
            {
                session.owed -= 1;
            }
        }
        self.answer(answers);
    }

    fn answer(&mut self, answers: Vec<Answer>) {
        if !answers.is_empty() {
            tracing::trace!(target: "allot::grant", node = self.host.group().node(), term = self.term, answers = answers.len());
        }
        for answer in answers {
            match answer {
                Answer::Call(answer) => answer(),
                Answer::Edge { edge, session, output, .. } => {
                    if self
                        .session(edge, session)
                        .is_some_and(|session| session.outbox.try_send(output).is_err())
                    {
                        self.end_session(edge);
                    }
                }
            }
        }
    }
}
