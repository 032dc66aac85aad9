//! What the coordinator replicates: the catalog of all regions, its rollouts, and the roster.

use std::collections::BTreeMap;
use std::iter::once;
use std::sync::Arc;

use allot_net::watch;
use allot_raft::{Context, StateMachine};
use allot_rules::catalog::{self, Action, Applied, Catalog, Definition, Holdings, Kind, Record};
use serde::{Deserialize, Serialize};

use super::rollout::{Phase, Rollout};
use super::roster::Roster;
use crate::bounds::MAX_FINISHED_ROLLOUTS;
use crate::federation::COORDINATOR;

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Catalog(catalog::Command),
    Roster(Roster),
    Rollout(u64, Rollout),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Chunk {
    Command(Command),
    End,
}

/// Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub catalog: Catalog,
    pub roster: Arc<Roster>,
    /// By revision. A revision that has none is released to every region.
    pub rollouts: Arc<BTreeMap<u64, Rollout>>,
}

pub struct Machine {
    pub state: State,
    published: watch::Sender<Catalog>,
}

impl State {
    pub fn revision(&self) -> u64 {
        self.catalog.revision(COORDINATOR)
    }

    pub fn under_way(&self) -> impl Iterator<Item = (u64, &Rollout)> {
        self.rollouts
            .iter()
            .filter(|(_, rollout)| rollout.is_under_way())
            .map(|(revision, it)| (*revision, it))
    }

    pub fn records(&self, revision: u64) -> &[Arc<Record>] {
        self.catalog.records(COORDINATOR, revision)
    }

    /// The revisions that are released to a region and that it lacks, oldest first.
    pub fn owed<'a>(&'a self, region: &'a str, holdings: &'a Holdings) -> impl Iterator<Item = u64> + 'a {
        let is_released =
            |revision: &u64| self.rollouts.get(revision).is_none_or(|it| it.is_released_to(region));
        holdings.lacking(self.revision()).filter(is_released)
    }

    /// Tenants' changes that skip shadow do, unless they need a template that is itself on its way.
    fn skips_waves(&self, records: &[Arc<Record>]) -> bool {
        let is_on_its_way = |template| {
            let history = self.catalog.history(&Kind::Template.named(template));
            let created =
                history.and_then(|it| it.records().iter().rfind(|it| it.change.action == Action::Create));
            created
                .and_then(|it| self.rollouts.get(&it.changeset.id.sequence))
                .is_some_and(Rollout::is_under_way)
        };
        records.iter().map(|record| &record.change).all(|change| {
            let template = change.state.versions().find_map(|version| match &version.definition {
                Definition::Tenant(tenant) => tenant.template.clone(),
                _ => None,
            });
            change.subject.kind == Kind::Tenant
                && change.action != Action::Promote
                && change.state.shadow.is_none()
                && !template.is_some_and(is_on_its_way)
        })
    }

    /// In the entry that completes the changeset, so that no region can be sent it before its turn.
    fn begin_rollout(&mut self) {
        let (revision, catalog) = (self.revision(), self.catalog.clone());
        let records = catalog.records(COORDINATOR, revision);
        let key = records.first().map(|record| record.changeset.stamp.idempotency_key.clone());
        let undone =
            self.under_way().find(|(_, it)| it.undo_key.is_some() && it.undo_key == key).map(|it| it.0);
        if undone.is_none() && self.skips_waves(records) {
            return;
        }
        let rollouts = Arc::make_mut(&mut self.rollouts);
        let rollout = match undone.and_then(|revision| rollouts.get_mut(&revision)) {
            None => Rollout::default(),
            Some(undone) => {
                (undone.phase, undone.edits) = (Phase::Aborted, undone.edits + 1);
                undone.note += &format!("; undone by revision {revision}");
                Rollout { phase: Phase::Undoing, released: undone.released.clone(), ..Rollout::default() }
            }
        };
        rollouts.insert(revision, rollout);
        let complete = rollouts.iter().rev().filter(|(_, rollout)| rollout.phase == Phase::Complete);
        let old: Vec<_> = complete.skip(MAX_FINISHED_ROLLOUTS).map(|(revision, _)| *revision).collect();
        rollouts.retain(|revision, _| !old.contains(revision));
    }

    fn store(&mut self, command: Command) -> Applied {
        match command {
            Command::Catalog(command) => return self.catalog.apply(command),
            Command::Roster(roster) => self.roster = Arc::new(roster),
            Command::Rollout(revision, rollout) => {
                _ = Arc::make_mut(&mut self.rollouts).insert(revision, rollout)
            }
        }
        Applied::Done
    }
}

impl Machine {
    pub fn new(published: watch::Sender<Catalog>) -> Self {
        Self { state: State::default(), published }
    }
}

impl StateMachine for Machine {
    const FORMAT: u32 = 1;

    type Command = Command;
    type Reply = Applied;
    type Chunk = Chunk;

    fn apply(&mut self, command: Command, _: Context) -> Applied {
        let (revision, state) = (self.state.revision(), &mut self.state);
        let is_based_on_last = match &command {
            Command::Catalog(_) => true,
            Command::Roster(roster) => roster.revision == state.roster.revision + 1,
            Command::Rollout(revision, new) => {
                state.rollouts.get(revision).is_some_and(|old| new.edits == old.edits + 1)
            }
        };
        let applied = if is_based_on_last { state.store(command) } else { Applied::Stale };
        if state.revision() > revision {
            state.begin_rollout();
            self.published.send(state.catalog.clone());
        }
        applied
    }

    fn snapshot(&self) -> Box<dyn Iterator<Item = Chunk> + Send> {
        let State { catalog, roster, rollouts } = self.state.clone();
        let rollouts =
            Arc::unwrap_or_clone(rollouts).into_iter().map(|(revision, it)| Command::Rollout(revision, it));
        let commands =
            catalog.replay().map(Command::Catalog).chain(once(Command::Roster(Arc::unwrap_or_clone(roster))));
        Box::new(commands.chain(rollouts).map(Chunk::Command).chain(once(Chunk::End)))
    }

    fn restore(&mut self, chunk: Chunk, _: Context) {
        match chunk {
            Chunk::Command(command) => _ = self.state.store(command),
            Chunk::End => self.published.send(self.state.catalog.clone()),
        }
    }
}
