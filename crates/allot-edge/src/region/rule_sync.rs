//! Keeps the engine's matcher equal to the region's rules, and says when the edge is ready.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use allot_net::{Task, run_blocking, watch};
use allot_proto::v1;
use allot_rules::{Matcher, RuleBook};
use tokio::sync::mpsc;

use super::Phase;
use super::saved_rules::{self, Ruleset};
use crate::bounds::READY_WITHOUT_LEADER_AFTER;
use crate::engine::Engine;

pub enum RuleEvent {
    /// A run of pages that the last stream left unfinished will never be finished.
    NewStream,
    Page(v1::RulesUpdate),
    /// A leader is granting. The rules that came before this are current.
    Session,
}

pub struct RuleSync {
    engine: Arc<Engine>,
    phase: watch::Sender<Phase>,
    /// Overrides expire by this time, which is UTC as it stood at the start and then never steps.
    epoch_ms: u64,
    in_force: watch::Sender<Option<Ruleset>>,
    /// The book that a run of pages is building.
    unfinished: Option<RuleBook>,
    /// A page could not be read, so nothing more from this stream can be applied.
    is_stream_unreadable: bool,
    _saver: Option<Task>,
}

impl RuleSync {
    /// Puts the saved rules in force, if there are any.
    pub async fn start(engine: Arc<Engine>, state_dir: Option<PathBuf>, phase: watch::Sender<Phase>) -> Self {
        let clock = engine.clock.clone();
        let epoch_ms = clock.utc_ms().wrapping_sub(clock.now().as_millis() as u64);
        let mut sync = Self {
            engine,
            phase,
            epoch_ms,
            in_force: watch::Sender::new(None),
            unfinished: None,
            is_stream_unreadable: false,
            _saver: None,
        };
        if let Some(dir) = state_dir {
            let path = dir.join(saved_rules::FILE_NAME);
            if let Some(saved) = saved_rules::load(path.clone()).await {
                sync.put_in_force(saved).await;
            }
            sync._saver = Some(allot_net::spawn(saved_rules::keep_saving(
                path,
                sync.in_force.subscribe(),
                clock,
                epoch_ms,
            )));
        }
        sync
    }

    fn now_ms(&self) -> u64 {
        self.epoch_ms.wrapping_add(self.engine.clock.now().as_millis() as u64)
    }

    pub async fn run(mut self, mut events: mpsc::Receiver<RuleEvent>) {
        let clock = self.engine.clock.clone();
        let mut leader_awaited_until = Some(clock.now() + READY_WITHOUT_LEADER_AFTER);
        loop {
            let rules = self.engine.rules();
            if leader_awaited_until.is_none() && rules.cursor.is_some() {
                self.phase.send_modify(|phase| *phase = Phase::Ready.max(*phase));
            }
            let expires_in = rules
                .matcher
                .valid_until()
                .map(|at_ms| Duration::from_millis(at_ms.saturating_sub(self.now_ms())));
            tokio::select! {
                biased;
                event = events.recv() => match event {
                    Some(RuleEvent::NewStream) => (self.unfinished, self.is_stream_unreadable) = (None, false),
                    Some(RuleEvent::Page(_)) if self.is_stream_unreadable => {}
                    Some(RuleEvent::Page(page)) => self.apply(page).await,
                    Some(RuleEvent::Session) => leader_awaited_until = None,
                    None => return,
                },
                () = clock.sleep(expires_in.unwrap_or_default()), if expires_in.is_some() => {
                    let ruleset = self.in_force.borrow().clone();
                    if let Some(ruleset) = ruleset {
                        self.compile(ruleset).await;
                    }
                }
                () = clock.sleep_until(leader_awaited_until.unwrap_or_default()), if leader_awaited_until.is_some() => {
                    leader_awaited_until = None;
                }
            }
        }
    }

    async fn apply(&mut self, page: v1::RulesUpdate) {
        let mut book = self.unfinished.take().unwrap_or_else(|| self.engine.rules().matcher.book().clone());
        let (region, now_ms) = (page.region.clone(), self.now_ms());
        let applied = run_blocking(move || {
            saved_rules::apply_page(&mut book, page, now_ms).map(|cursor| (book, cursor))
        });
        match applied.await {
            Ok((book, Some(cursor))) => self.put_in_force(Ruleset { book, cursor, region }).await,
            Ok((book, None)) => self.unfinished = Some(book),
            Err(error) => {
                tracing::error!(%error, "keeping the old rules: the region sent some that this edge cannot read; upgrade it");
                self.is_stream_unreadable = true;
            }
        }
    }

    async fn put_in_force(&mut self, ruleset: Ruleset) {
        tracing::debug!(sequence = ruleset.cursor.sequence, "rules in force");
        self.compile(ruleset.clone()).await;
        self.in_force.send(Some(ruleset));
    }

    async fn compile(&self, Ruleset { book, cursor, region }: Ruleset) {
        let (engine, now_ms) = (self.engine.clone(), self.now_ms());
        let is_same_region = self.in_force.borrow().as_ref().is_some_and(|before| before.region == region);
        run_blocking(move || {
            let matcher = match is_same_region {
                true => engine.rules().matcher.recompile(&book, now_ms),
                false => Matcher::new(&book, &region, now_ms),
            };
            engine.set_rules(matcher, Some(cursor));
        })
        .await;
    }
}
