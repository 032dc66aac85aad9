//! `RegionService`: the roster and the rollouts, for operators. It runs on the leader.

use std::collections::BTreeSet;
use std::time::Duration;

use allot_net::Address;
use allot_proto::v1::control_rollout_request::Action;
use allot_proto::v1::region_service_server::RegionService;
use allot_proto::v1::{self, region, rollout};
use allot_rules::Name;
use allot_rules::catalog::{self, Mutation};
use futures_util::StreamExt;
use tonic::{Request, Response, Status};

use super::Desk;
use super::machine::{Command, State};
use super::rollout::{Phase, Rollout};
use super::roster::{Member, Roster};
use crate::access::Principal;
use crate::admin::timestamp;
use crate::bounds::{LINK_CALL_WITHIN, MAX_LISTED, MAX_REGIONS};
use crate::federation::COORDINATOR;
use crate::federation::link::{Call, Remote};

pub const LEADER_METHODS: &[&str] =
    &["ListRegions", "AddRegion", "EvictRegions", "ListRollouts", "ControlRollout"];

type Answer<T> = Result<Response<T>, Status>;

fn require_reason(reason: &str, what: &str) -> Result<(), Status> {
    match reason.trim().len() {
        0 => Err(Status::invalid_argument(format!("{what} needs a reason; give one with --reason"))),
        _ => Ok(()),
    }
}

fn wave_of(waves: &[Vec<Name>], member: &Member) -> u32 {
    waves.iter().position(|wave| wave.contains(&member.name)).map_or(0, |wave| wave as u32 + 1)
}

impl Desk {
    fn regions(&self) -> v1::ListRegionsResponse {
        let (state, sights) = (self.state(), self.sights.borrow().clone());
        let waves = self.waves(&state.roster);
        let describe = |member: &Member| {
            let (sight, terms) =
                (sights.get(&member.name).cloned().unwrap_or_default(), state.roster.terms(member));
            let standing = match &sight.problem {
                _ if member.is_evicted => region::State::Evicted,
                Some(_) => region::State::Away,
                None if member.is_seated && sight.accepted(&terms).is_some() => region::State::Active,
                None => region::State::Joining,
            };
            let holdings = sight.holdings.unwrap_or_default();
            v1::Region {
                name: member.name.to_string(),
                addresses: member.addresses.iter().map(Address::to_string).collect(),
                state: standing.into(),
                problem: sight.problem.map(|(_, cause)| cause).unwrap_or_default(),
                heard_ago: sight.heard_at.and_then(|at| self.clock.now().saturating_sub(at).try_into().ok()),
                even_share: terms.even.fraction(),
                wave: wave_of(&waves, member),
                revision: holdings.last(),
                revisions_behind: state.owed(&member.name, &holdings).filter(|_| !member.is_evicted).count()
                    as u64,
            }
        };
        let regions = state.roster.members.iter().map(describe).collect();
        v1::ListRegionsResponse { regions, revision: state.revision(), changing: state.roster.is_changing() }
    }

    /// A change cuts every share to at most the even one until all regions have heard of it, so it is not begun
    /// while one that stays cannot.
    async fn change_roster(&self, before: &Roster, after: Roster) -> Answer<v1::ListRegionsResponse> {
        let is_away = |member: &&Member| {
            before.members.contains(member)
                && self.sights.borrow().get(&member.name).is_some_and(|it| it.problem.is_some())
        };
        if let Some(away) =
            after.regions().find(is_away).filter(|_| after.epoch != before.epoch && !before.is_changing())
        {
            let cause = format!(
                "{} does not answer, and every region must take part; wait for it, or evict it too",
                away.name
            );
            return Err(Status::failed_precondition(cause));
        }
        if after != *before {
            self.commit(Command::Roster(after)).await?;
        }
        Ok(Response::new(self.regions()))
    }

    async fn check_answers(&self, name: &Name, addresses: &[Address]) -> Result<(), Status> {
        let remote = Remote::new(name.clone(), addresses, &self.transport);
        let answers: Vec<_> = remote.ask_nodes::<()>(&Call::Hello, LINK_CALL_WITHIN * 2).collect().await;
        let is_wrong = |status: &&Status| !crate::federation::link::is_transient(status);
        let failures: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
        match failures.iter().find(is_wrong).or(failures.get(remote.node_count() - 1)) {
            Some(status) => {
                Err(Status::failed_precondition(format!("cannot add {name}: {}", status.message())))
            }
            None => Ok(()),
        }
    }

    fn rollout(&self, state: &State, revision: u64) -> Result<v1::Rollout, Status> {
        let absent = || {
            Status::not_found(format!(
                "there is no revision {revision}; the coordinator's last is {}",
                state.revision()
            ))
        };
        let first = state.records(revision).first().ok_or_else(absent)?;
        let (waves, sights) = (self.waves(&state.roster), self.sights.borrow().clone());
        let everywhere = Rollout { phase: Phase::Complete, wave: waves.len(), ..Rollout::default() };
        let rollout = state.rollouts.get(&revision).unwrap_or(&everywhere);
        let progress = |member: &Member| rollout::Progress {
            region: member.name.to_string(),
            wave: wave_of(&waves, member),
            released: rollout.phase == Phase::Complete || rollout.released.contains(&member.name),
            arrived: sights
                .get(&member.name)
                .and_then(|it| it.holdings.as_ref())
                .is_some_and(|it| it.has(revision)),
        };
        let bake_remaining = |since_utc_ms: u64| {
            let baked = Duration::from_millis(self.clock.utc_ms().saturating_sub(since_utc_ms));
            self.settings.staging.bake_per_wave(waves.len()).saturating_sub(baked).try_into().ok()
        };
        let stamp = &first.changeset.stamp;
        Ok(v1::Rollout {
            revision,
            state: match rollout.phase {
                Phase::Rolling => rollout::State::Rolling,
                Phase::Paused => rollout::State::Paused,
                Phase::Halted => rollout::State::Halted,
                Phase::Aborted => rollout::State::Aborted,
                Phase::Undoing | Phase::Complete => rollout::State::Complete,
            }
            .into(),
            stamp: Some(v1::Stamp {
                time: Some(timestamp(stamp.time_utc_ms)),
                author: stamp.author.to_string(),
                reason: stamp.reason.clone(),
            }),
            change_count: first.changeset.change_count.into(),
            first_change: first.change.subject.to_string(),
            wave: rollout.wave as u32,
            waves: waves.len() as u32,
            bake_remaining: rollout.baking_since_utc_ms.and_then(bake_remaining),
            note: rollout.note.clone(),
            regions: state.roster.regions().map(progress).collect(),
        })
    }

    async fn control(&self, principal: Principal, request: v1::ControlRolloutRequest) -> Result<(), Status> {
        let (state, action, revision) = (self.state(), request.action(), request.revision);
        self.rollout(&state, revision)?;
        let rollout = match (state.rollouts.get(&revision).map(|it| (it.phase, it)), action) {
            (_, Action::Unspecified) => return Err(Status::invalid_argument("the request needs `action`")),
            (Some((_, rollout)), _) if rollout.is_under_way() => rollout,
            (Some((Phase::Aborted, _)), Action::Abort) => return Ok(()),
            (Some((Phase::Aborted, _)), _) => {
                return Err(Status::failed_precondition(format!(
                    "revision {revision} was aborted; apply the change again"
                )));
            }
            (_, Action::Finish | Action::Resume) => return Ok(()),
            (_, Action::Pause | Action::Abort) => {
                let cause = format!(
                    "revision {revision} has been released to every region; use `allot rule rollback`, or an override"
                );
                return Err(Status::failed_precondition(cause));
            }
        };
        let reason = request.reason.trim();
        if reason.len() > allot_rules::bounds::MAX_DESCRIPTION_BYTES {
            return Err(Status::invalid_argument(format!(
                "the reason has over {} bytes",
                allot_rules::bounds::MAX_DESCRIPTION_BYTES
            )));
        }
        let by = |what: &str| {
            format!("{what} by {}{}{reason}", principal.name, if reason.is_empty() { "" } else { ": " })
        };
        let still = Rollout { baking_since_utc_ms: None, undo_key: None, ..rollout.clone() };
        let next = match (action, rollout.phase) {
            (Action::Pause, Phase::Paused | Phase::Halted) | (Action::Resume, Phase::Rolling) => {
                return Ok(());
            }
            (Action::Pause, _) => Rollout { phase: Phase::Paused, note: by("paused"), ..still },
            (Action::Resume, phase) => {
                let accepts_throttling = rollout.accepts_throttling || phase == Phase::Halted;
                Rollout { phase: Phase::Rolling, accepts_throttling, note: String::new(), ..still }
            }
            (Action::Finish, _) => {
                require_reason(reason, "skipping the waves")?;
                if let Some((earlier, _)) = state.under_way().next().filter(|(first, _)| *first < revision) {
                    let cause = format!(
                        "revision {revision} may build on revision {earlier}; finish or abort that first"
                    );
                    return Err(Status::failed_precondition(cause));
                }
                Rollout {
                    phase: Phase::Complete,
                    wave: self.waves(&state.roster).len(),
                    note: by("finished"),
                    ..still
                }
            }
            (Action::Abort | Action::Unspecified, _) => {
                require_reason(reason, "an abort")?;
                return self
                    .abort(&state, revision, Rollout { note: by("aborted"), ..still }, &principal, reason)
                    .await;
            }
        };
        tracing::warn!(revision, ?action, author = ?principal.name, ?reason, "rollout controlled");
        self.commit(Command::Rollout(revision, next)).await
    }

    /// Pauses the rollout, and then logs the changeset that undoes it. The state machine knows that one by its key.
    async fn abort(
        &self,
        state: &State,
        revision: u64,
        rollout: Rollout,
        principal: &Principal,
        reason: &str,
    ) -> Result<(), Status> {
        let subjects: BTreeSet<_> =
            state.records(revision).iter().map(|record| &record.change.subject).collect();
        for (later, _) in state.under_way().filter(|(later, _)| *later > revision) {
            if let Some(record) =
                state.records(later).iter().find(|record| subjects.contains(&record.change.subject))
            {
                let cause =
                    format!("revision {later} changes {} again; abort that first", record.change.subject);
                return Err(Status::failed_precondition(cause));
            }
        }
        let key = Name::from(format!("{:016x}", allot_net::random_u64()));
        let request = catalog::Request {
            author: principal.name.clone(),
            reason: reason.to_owned(),
            idempotency_key: key.clone(),
            expected_revision: None,
            mutation: Mutation::Revert { sequence: revision },
        };
        // A dry run first, so that an abort which is refused leaves the rollout as it was.
        let undoes_any =
            self.admin.carry_out(principal.clone(), request.clone(), true).await?.change_count > 0;
        let phase = if undoes_any { Phase::Paused } else { Phase::Aborted };
        self.commit(Command::Rollout(revision, Rollout { phase, undo_key: Some(key), ..rollout })).await?;
        if undoes_any {
            self.admin.carry_out(principal.clone(), request, false).await?;
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl RegionService for Desk {
    async fn list_regions(&self, _: Request<v1::ListRegionsRequest>) -> Answer<v1::ListRegionsResponse> {
        Ok(Response::new(self.regions()))
    }

    async fn add_region(&self, request: Request<v1::AddRegionRequest>) -> Answer<v1::ListRegionsResponse> {
        let (author, request) = (Principal::of(&request).name, request.into_inner());
        let addresses: Result<Vec<Address>, _> =
            request.addresses.iter().map(|address| address.parse()).collect();
        let (name, addresses) = (
            Name::from(request.name),
            addresses.map_err(|error| Status::invalid_argument(format!("{error}")))?,
        );
        let most = allot_raft::bounds::MAX_MEMBERS;
        if !(1..=most).contains(&addresses.len()) || &*name == COORDINATOR {
            return Err(Status::invalid_argument(format!(
                "a region needs 1 to {most} addresses, and a name other than {COORDINATOR:?}"
            )));
        }
        if self.settings.regions.iter().any(|(listed, at)| *listed == name && *at != addresses) {
            return Err(Status::failed_precondition(format!(
                "the coordinator's file has other addresses for {name}; change them there"
            )));
        }
        self.check_answers(&name, &addresses).await?;
        let before = self.state().roster;
        let mut after = Roster::clone(&before);
        match after.member_mut(&name).filter(|member| !member.is_evicted) {
            Some(member) => member.addresses = addresses,
            None if before.regions().count() >= MAX_REGIONS => {
                return Err(Status::failed_precondition(format!(
                    "there can be at most {MAX_REGIONS} regions"
                )));
            }
            None => after.add(&name, &addresses),
        }
        tracing::warn!(region = ?name, ?author, "adding a region");
        self.change_roster(&before, after).await
    }

    async fn evict_regions(
        &self,
        request: Request<v1::EvictRegionsRequest>,
    ) -> Answer<v1::ListRegionsResponse> {
        let (author, v1::EvictRegionsRequest { names, reason }) =
            (Principal::of(&request).name, request.into_inner());
        require_reason(&reason, "an eviction")?;
        let before = self.state().roster;
        let mut after = Roster::clone(&before);
        for name in &names {
            let known: Vec<_> = before.regions().map(|member| &member.name).collect();
            before.member(name).ok_or_else(|| {
                Status::not_found(format!("there is no region {name:?}; they are {known:?}"))
            })?;
            after.evict(name);
        }
        if after.regions().next().is_none() {
            return Err(Status::failed_precondition("that would leave no region"));
        }
        tracing::warn!(regions = ?names, ?author, ?reason, "evicting regions");
        self.change_roster(&before, after).await
    }

    async fn list_rollouts(
        &self,
        request: Request<v1::ListRolloutsRequest>,
    ) -> Answer<v1::ListRolloutsResponse> {
        let state = self.state();
        let revisions: BTreeSet<u64> = match request.get_ref().revision {
            Some(revision) => [revision].into(),
            None => {
                let latest = state.rollouts.keys().rev().take(MAX_LISTED / 10).copied();
                latest.chain(state.under_way().map(|(revision, _)| revision).take(MAX_LISTED)).collect()
            }
        };
        let rollouts = revisions.into_iter().rev().map(|revision| self.rollout(&state, revision));
        Ok(Response::new(v1::ListRolloutsResponse { rollouts: rollouts.collect::<Result<_, _>>()? }))
    }

    async fn control_rollout(&self, request: Request<v1::ControlRolloutRequest>) -> Answer<v1::Rollout> {
        let revision = request.get_ref().revision;
        self.control(Principal::of(&request), request.into_inner()).await?;
        self.rollout(&self.state(), revision).map(Response::new)
    }
}
