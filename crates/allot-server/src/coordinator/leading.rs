//! The leader's term: it runs the other tasks, settles changes of roster and moves rollouts on.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_lease::global::bounds::OFFER_LASTS;
use allot_net::{sleep, timeout};
use allot_rules::Name;
use futures_util::future::{join, join_all};
use tokio::sync::mpsc;
use tonic::Status;

use super::Desk;
use super::machine::{Command, State};
use super::rollout::{Rollout, Sign};
use super::roster::Roster;
use super::visiting::Sight;
use crate::bounds::{AWAY_AFTER, MAX_QUEUED_CONCERNS, STEER_EVERY};
use crate::federation::link::Remote;

impl Desk {
    pub(super) async fn lead_while_leading(self: Arc<Self>) {
        let mut leadership = self.host.group().leadership();
        while let Ok(began) = leadership.wait_for(|now| now.is_leading && now.in_contact).await {
            self.sights.send(BTreeMap::new());
            tokio::select! {
                biased;
                _ = leadership.wait_for(|now| !(now.is_leading && now.in_contact && now.term == began.term)) => {}
                _ = join(self.steer(), self.keep_in_touch()) => {}
            }
        }
    }

    /// Starts afresh whenever the members or their addresses change.
    async fn keep_in_touch(&self) {
        let members = |roster: &Roster| -> Vec<_> {
            roster.members.iter().map(|it| (it.id, it.name.clone(), it.addresses.clone())).collect()
        };
        let mut applied = self.host.group().applied();
        loop {
            let known = members(&self.state().roster);
            let connect = |(_, name, addresses): &(_, Name, Vec<_>)| {
                Remote::new(name.clone(), addresses, &self.transport)
            };
            // Two connections each, so that a large import delays no share.
            let [for_visits, for_trade]: [Vec<_>; 2] = [(); 2].map(|()| known.iter().map(connect).collect());
            let (concerns, inbox) = mpsc::channel(MAX_QUEUED_CONCERNS);
            let visits = join_all(for_visits.iter().map(|remote| self.visit(remote)));
            // Two calls wait at each region, so that one is there while the other's answer is on its way.
            let polls = join_all(
                for_trade.iter().chain(&for_trade).map(|remote| self.hear_concerns(remote, &concerns)),
            );
            tokio::select! {
                biased;
                changed = applied.wait_for(|_| members(&self.state().roster) != known) => if changed.is_err() { return },
                _ = join(join(visits, polls), self.trade(&for_trade, inbox)) => {}
            }
        }
    }

    async fn steer(&self) {
        let (mut sights, mut applied) = (self.sights.subscribe(), self.host.group().applied());
        loop {
            let (state, seen) = (self.state(), sights.borrow_and_update().clone());
            let steered = async {
                if let Some(roster) = self.next_roster(&state.roster, &seen) {
                    self.commit(Command::Roster(roster)).await?;
                }
                self.steer_rollouts(&state, &seen).await
            };
            if steered.await.is_err() {
                sleep(STEER_EVERY).await;
            }
            let news = async {
                tokio::select! {
                    biased;
                    Ok(()) = sights.changed() => {}
                    Ok(()) = applied.changed() => {}
                }
            };
            _ = timeout(STEER_EVERY, news).await;
        }
    }

    fn next_roster(&self, roster: &Roster, sights: &BTreeMap<Name, Sight>) -> Option<Roster> {
        if roster.revision == 0 {
            return Some(Roster::founded_by(&self.settings.regions));
        }
        let (mut next, now) = (roster.clone(), self.clock.now());
        for (name, addresses) in &self.settings.regions {
            next.member_mut(name).into_iter().for_each(|member| member.addresses.clone_from(addresses));
        }
        let mut cut_by_utc_ns = Some(0).filter(|_| roster.is_changing());
        for member in &roster.members {
            let sight = sights.get(&member.name);
            let accepted = sight.and_then(|sight| sight.accepted(&roster.terms(member)));
            if accepted.is_some() {
                next.member_mut(&member.name)?.is_seated = true;
            } else if !member.is_evicted && sight.is_some_and(|sight| sight.has_lost_data(member)) {
                tracing::warn!(region = %member.name, "the region has lost its data, so it joins as a newcomer");
                next.add(&member.name, &member.addresses);
                return Some(next);
            }
            // An evicted region is waited for only while it answers.
            if accepted.is_some() || !member.is_evicted || sight.is_none_or(|sight| sight.problem.is_none()) {
                // Edges have had time to hear of the cut, too.
                let cut = accepted.filter(|(since, _)| now >= *since + OFFER_LASTS / 2);
                cut_by_utc_ns = cut_by_utc_ns.zip(cut).map(|(latest, (_, utc_ns))| latest.max(utc_ns));
            }
        }
        if let Some(cut_by_utc_ns) = cut_by_utc_ns {
            next.settle(cut_by_utc_ns);
        }
        (next != *roster).then_some(next)
    }

    pub(super) fn waves(&self, roster: &Roster) -> Vec<Vec<Name>> {
        self.settings.staging.waves(&roster.regions().map(|member| member.name.clone()).collect::<Vec<_>>())
    }

    async fn steer_rollouts(&self, state: &State, sights: &BTreeMap<Name, Sight>) -> Result<(), Status> {
        let (waves, now) = (self.waves(&state.roster), self.clock.now());
        let under_way: Vec<_> = state.under_way().filter(|_| !waves.is_empty()).collect();
        for (place, &(revision, rollout)) in under_way.iter().enumerate() {
            let sign = |sight: &Sight| Sign {
                is_away: sight.problem.as_ref().is_some_and(|(since, _)| now >= *since + AWAY_AFTER),
                has_revision: sight.holdings.as_ref().is_some_and(|holdings| holdings.has(revision)),
                reading: sight.reading(revision, rollout),
            };
            let signs = state
                .roster
                .regions()
                .map(|it| (it.name.clone(), sights.get(&it.name).map(sign).unwrap_or_default()));
            let next = rollout.advanced(
                &under_way[..place],
                &self.settings.staging,
                &waves,
                &signs.collect(),
                self.clock.utc_ms(),
            );
            if next != *rollout {
                let Rollout { phase, wave, note, .. } = &next;
                tracing::info!(revision, ?phase, wave, note, "rollout");
                self.commit(Command::Rollout(revision, next)).await?;
            }
        }
        Ok(())
    }
}
