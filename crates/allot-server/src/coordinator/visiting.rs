//! The leader's regular call on one region, and sending it the revisions that it is owed.

use std::time::Duration;

use allot_lease::global::{RegionId, Terms};
use allot_net::timeout;
use allot_raft::codec;
use allot_rules::Name;
use allot_rules::catalog::{Holdings, Kind};
use tonic::Status;

use super::Desk;
use super::machine::State;
use super::rollout::{Phase, Rollout};
use super::roster::Member;
use crate::bounds::{
    IMPORT_BYTES, IMPORT_COMMANDS, IMPORT_WITHIN, LINK_CALL_WITHIN, READ_THROTTLING_EVERY, VISIT_EVERY,
};
use crate::federation::COORDINATOR;
use crate::federation::link::{Baking, Call, Remote, Standing, Throttling, Visit};

/// What the leader has seen of a region. Times are on its monotonic clock.
#[derive(Clone, Debug, Default)]
pub(super) struct Sight {
    pub heard_at: Option<Duration>,
    /// Since when calls have failed, and why the last one did.
    pub problem: Option<(Duration, String)>,
    /// The terms that it last answered.
    terms: Option<Terms>,
    seat: Option<(RegionId, u64)>,
    /// When it was first seen in that seat, by this clock and by its own.
    seated_at: (Duration, u64),
    pub holdings: Option<Holdings>,
    readings: Vec<Reading>,
}

#[derive(Clone, Debug)]
struct Reading {
    revision: u64,
    baking_since_utc_ms: u64,
    baked: Duration,
    throttling: Option<Throttling>,
}

impl Sight {
    /// When it was first seen to go by these terms.
    pub fn accepted(&self, terms: &Terms) -> Option<(Duration, u64)> {
        (self.seat == Some((terms.id, terms.epoch))).then_some(self.seated_at)
    }

    pub fn has_lost_data(&self, member: &Member) -> bool {
        self.seat.is_none() && self.terms.is_some_and(|terms| terms.id == member.id && terms.is_seated)
    }

    pub fn reading(&self, revision: u64, rollout: &Rollout) -> Option<(Duration, Option<Throttling>)> {
        let is_current = |it: &&Reading| {
            it.revision == revision && Some(it.baking_since_utc_ms) == rollout.baking_since_utc_ms
        };
        self.readings.iter().find(is_current).map(|it| (it.baked, it.throttling.clone()))
    }
}

impl State {
    /// The rules whose limits a revision may change. Empty is all of them.
    fn rules_of(&self, revision: u64) -> Vec<Name> {
        let subjects = self.records(revision).iter().map(|record| &record.change.subject);
        let rules: Option<Vec<_>> =
            subjects.map(|subject| (subject.kind == Kind::Rule).then(|| subject.name.clone())).collect();
        rules.unwrap_or_default()
    }
}

impl Desk {
    pub(super) fn note_problem(&self, region: &Name, status: &Status) {
        self.sights.send_modify(|sights| {
            let problem = &mut sights.entry(region.clone()).or_default().problem;
            if problem.is_none() {
                tracing::warn!(%region, cause = status.message(), "lost contact with a region");
            }
            let since = problem.as_ref().map_or(self.clock.now(), |(since, _)| *since);
            *problem = Some((since, status.message().to_owned()));
        });
    }

    pub(super) async fn visit(&self, remote: &Remote) {
        let (mut applied, mut read_at) = (self.host.group().applied(), None);
        loop {
            drop(applied.borrow_and_update());
            let reads = read_at.is_none_or(|at| self.clock.now() >= at + READ_THROTTLING_EVERY);
            read_at = if reads { Some(self.clock.now()) } else { read_at };
            match self.visit_once(remote, reads).await {
                Ok(true) => {}
                Ok(false) => _ = timeout(VISIT_EVERY, applied.changed()).await,
                Err(status) => {
                    self.note_problem(&remote.name, &status);
                    allot_net::sleep(VISIT_EVERY / 5).await;
                }
            }
        }
    }

    /// Whether there is more to do at once.
    async fn visit_once(&self, remote: &Remote, reads_throttling: bool) -> Result<bool, Status> {
        let (state, now_utc_ms) = (self.state(), self.clock.utc_ms());
        let Some(member) = state.roster.member(&remote.name) else { return Ok(false) };
        let bakes_here = |(revision, rollout): (u64, &Rollout)| {
            let is_here =
                reads_throttling && rollout.phase == Phase::Rolling && rollout.watched.contains(&member.name);
            Some((revision, rollout.baking_since_utc_ms.filter(|_| is_here)?))
        };
        let bakes: Vec<_> = state.under_way().filter_map(bakes_here).collect();
        let baking = |&(revision, since): &(u64, u64)| Baking {
            revision,
            rules: state.rules_of(revision),
            for_ms: now_utc_ms.saturating_sub(since),
        };
        let terms = state.roster.terms(member);
        let visit =
            Visit { terms, directory: state.roster.directory(), baking: bakes.iter().map(baking).collect() };
        let Standing { receipt, holdings, throttling } =
            remote.ask_leader(&Call::Visit(visit), LINK_CALL_WITHIN).await?;

        let is_seated = receipt.seat == Some((terms.id, terms.epoch));
        if receipt.seat.is_some() && !is_seated && self.state().roster.epoch == terms.epoch
            || holdings.last() > self.state().revision()
        {
            return Err(Status::failed_precondition(
                "it has had another coordinator, or a later state of this one; restore the coordinator, or start the region afresh",
            ));
        }
        self.sights.send_modify(|sights| {
            let (sight, now) = (sights.entry(member.name.clone()).or_default(), self.clock.now());
            if sight.problem.take().is_some() {
                tracing::info!(region = %member.name, "in contact with a region again");
            }
            if std::mem::replace(&mut sight.seat, receipt.seat) != receipt.seat {
                sight.seated_at = (now, receipt.utc_ns);
            }
            (sight.heard_at, sight.terms, sight.holdings) = (Some(now), Some(terms), Some(holdings.clone()));
            let reading = |(&(revision, since), (_, throttling)): (&(u64, u64), _)| {
                let baked = Duration::from_millis(now_utc_ms.saturating_sub(since));
                Reading { revision, baking_since_utc_ms: since, baked, throttling }
            };
            if reads_throttling {
                sight.readings = bakes.iter().zip(throttling).map(reading).collect();
            }
        });
        // Global rules must not reach a region that would still take them for its own.
        if is_seated && !member.is_evicted { self.import(remote, &holdings).await } else { Ok(false) }
    }

    /// Sends whole revisions, until that has filled a call. Returns whether it sent any.
    async fn import(&self, remote: &Remote, holdings: &Holdings) -> Result<bool, Status> {
        let state = self.state();
        let (mut commands, mut bytes, mut has_sent) = (Vec::new(), 0, false);
        let owed: Vec<_> = state.owed(&remote.name, holdings).take(IMPORT_COMMANDS).collect();
        for revision in owed {
            for command in state.catalog.export(COORDINATOR, revision) {
                bytes += codec::encode(&command).len();
                commands.push(command);
                if bytes >= IMPORT_BYTES {
                    remote
                        .ask_leader::<()>(&Call::Import(std::mem::take(&mut commands)), IMPORT_WITHIN)
                        .await?;
                    (bytes, has_sent) = (0, true);
                }
            }
            if has_sent {
                break;
            }
        }
        if !commands.is_empty() {
            remote.ask_leader::<()>(&Call::Import(commands), IMPORT_WITHIN).await?;
            has_sent = true;
        }
        Ok(has_sent)
    }
}
