//! Passing changesets from their home to the regions.
//!
//! A region may take a home's changesets out of order, and may never get some: a tenant's change goes past a rule's
//! that is still baking, and one that is aborted goes no further. Each change has its subject's whole state, so
//! the latest one that has arrived decides.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Catalog, ChangesetId, Command, Event, Record, State};

/// Which of one home's changesets a catalog has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    last: u64,
    /// Those before the last that it lacks.
    gaps: Arc<BTreeSet<u64>>,
}

impl Holdings {
    pub const fn last(&self) -> u64 {
        self.last
    }

    pub fn has(&self, sequence: u64) -> bool {
        sequence <= self.last && !self.gaps.contains(&sequence)
    }

    /// In order, up to `latest`.
    pub fn lacking(&self, latest: u64) -> impl Iterator<Item = u64> + Send {
        self.gaps.iter().copied().chain(self.last + 1..=latest)
    }

    pub(super) fn add(&mut self, sequence: u64) {
        if sequence != self.last + 1 {
            let gaps = Arc::make_mut(&mut self.gaps);
            gaps.extend(self.last + 1..sequence);
            gaps.remove(&sequence);
        }
        self.last = self.last.max(sequence);
    }
}

impl Catalog {
    pub fn holdings(&self, home: &str) -> Holdings {
        self.holdings.get(home).cloned().unwrap_or_default()
    }

    /// What a changeset did. Empty if this catalog lacks it.
    pub fn records(&self, home: &str, sequence: u64) -> &[Arc<Record>] {
        let place = self.places.get(&ChangesetId { home: home.into(), sequence });
        match place.map(|place| &self.journal[*place].event) {
            Some(Event::Changeset(_, records)) => records,
            _ => &[],
        }
    }

    /// The commands that import a changeset into another catalog.
    pub fn export(&self, home: &str, sequence: u64) -> Box<dyn Iterator<Item = Command> + Send + '_> {
        match self.records(home, sequence) {
            [] => Box::new(std::iter::empty()),
            records => {
                Box::new(Command::parts(&records[0].changeset, records.iter().map(|record| &record.change)))
            }
        }
    }
}

impl State {
    /// Whether it is a rule that applies in this region and no other, which the region may change by itself.
    pub fn is_only_for(&self, region: &str) -> bool {
        let is_only_here = |regions: &[crate::Name]| matches!(regions, [only] if &**only == region);
        self.latest().is_some()
            && self
                .versions()
                .all(|version| version.definition.as_rule().is_some_and(|rule| is_only_here(&rule.regions)))
    }
}
