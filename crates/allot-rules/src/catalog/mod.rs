//! The catalog: every version of every rule, template, tenant and dimension type, and the emergency overrides.
//!
//! ```text
//!  Request ──plan──► Plan ──commands──► Command ... ──(the log)──► apply ──► book(), updates_since()
//!            the leader decides once                       every replica only stores
//! ```
//!
//! Planning reads a clone of the catalog, so it holds no lock however large the request is. Applying a
//! [`Command`] is a bounded piece of work. Nothing here reads a clock or depends on hash order.

mod digest;
mod error;
mod history;
mod import;
mod lifecycle;
mod lowering;
mod overrides;
mod plan;
mod record;
mod size;
mod updates;

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, Vector};
use serde::{Deserialize, Serialize};

pub use self::digest::rule_id;
pub use self::error::CatalogError;
pub use self::history::History;
pub use self::import::Holdings;
pub use self::lowering::Lowered;
pub use self::overrides::{OverrideEvent, OverrideMutation, OverridePlan, OverrideRecord, OverrideSet};
pub use self::plan::{Mutation, Plan, Policy, Request, Step, TenantEdit};
pub use self::record::{
    Action, Change, Changeset, ChangesetId, Definition, Kind, Moment, Record, Stamp, State, Subject, Version,
};
use crate::bounds::{MAX_CLOCK_SKEW_MS, MAX_PART_BYTES};
use crate::{Cursor, Name, OverrideId, RuleBook, RuleId, Update};

/// What the log carries, and what a snapshot is made of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Part of a changeset, from its change number `offset`. The changeset takes effect with its last part.
    Part {
        changeset: Arc<Changeset>,
        offset: u32,
        changes: Vec<Change>,
    },
    Override(Arc<OverrideRecord>),
}

impl Command {
    fn parts<'a>(
        changeset: &'a Arc<Changeset>,
        changes: impl Iterator<Item = &'a Change> + 'a,
    ) -> impl Iterator<Item = Self> + 'a {
        let mut next_offset = 0;
        size::batches(changes.cloned(), MAX_PART_BYTES, size::of_change).map(move |changes| {
            let offset = next_offset;
            next_offset += changes.len() as u32;
            Self::Part { changeset: changeset.clone(), offset, changes }
        })
    }
}

/// What became of a [`Command`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Applied {
    /// It took effect, and the cursor moved.
    Done,
    /// It waits for the rest of its changeset.
    Staged,
    /// It changed nothing: the catalog has it already, or another changeset got there first.
    Stale,
}

/// A clone costs a few reference counts, and does not see later changes.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    current: Contents,
    unfinished: Option<Box<Unfinished>>,
    overrides: OverrideSet,
    /// Changesets and override records in the order that this catalog took them. A [`Cursor`] is a place in it.
    journal: Vector<Entry>,
    /// By home.
    holdings: BTreeMap<Name, Holdings>,
    /// The place in the journal of each changeset.
    places: OrdMap<ChangesetId, usize>,
    /// The place in the journal of each changeset, by author and idempotency key.
    answered: OrdMap<(Name, Name), usize>,
}

#[derive(Clone, Debug, Default)]
struct Contents {
    book: RuleBook,
    histories: OrdMap<Subject, History>,
    rule_names: OrdMap<RuleId, Name>,
}

/// A changeset of which only some parts have arrived. Each part is applied to a copy of the contents as it
/// comes, so that the last one has no more to do than any other.
#[derive(Clone, Debug)]
struct Unfinished {
    changeset: Arc<Changeset>,
    records: Vector<Arc<Record>>,
    contents: Contents,
}

#[derive(Clone, Debug)]
struct Entry {
    /// Of this entry and all before it.
    digest: u64,
    event: Event,
}

#[derive(Clone, Debug)]
enum Event {
    Changeset(Arc<Changeset>, Arc<[Arc<Record>]>),
    /// With the overrides that it put into the book or took out.
    Override(Arc<OverrideRecord>, Vec<OverrideId>),
}

impl Catalog {
    pub fn apply(&mut self, command: Command) -> Applied {
        match command {
            Command::Part { changeset, offset, changes } => self.apply_part(changeset, offset, changes),
            Command::Override(record) => {
                if self.merge_override(record) {
                    Applied::Done
                } else {
                    Applied::Stale
                }
            }
        }
    }

    /// The commands that make an empty catalog equal to this one: its snapshot, in pieces of bounded size.
    pub fn replay(&self) -> impl Iterator<Item = Command> + Send + use<> {
        let unfinished = self.unfinished.as_ref().map(|unfinished| {
            Event::Changeset(unfinished.changeset.clone(), unfinished.records.iter().cloned().collect())
        });
        self.journal.clone().into_iter().map(|entry| entry.event).chain(unfinished).flat_map(|event| {
            match event {
                Event::Changeset(changeset, records) => {
                    Command::parts(&changeset, records.iter().map(|record| &record.change)).collect()
                }
                Event::Override(record, _) => vec![Command::Override(record)],
            }
        })
    }

    pub fn book(&self) -> &RuleBook {
        &self.current.book
    }

    /// Moves whenever the book changes.
    pub fn cursor(&self) -> Cursor {
        Cursor {
            epoch: self.journal.last().map_or(0, |entry| entry.digest),
            sequence: self.journal.len() as u64,
        }
    }

    /// The sequence number of the last changeset from `home`, or 0.
    pub fn revision(&self, home: &str) -> u64 {
        self.holdings.get(home).map_or(0, Holdings::last)
    }

    pub fn present(&self) -> Moment {
        Moment(self.places.len() as u64)
    }

    /// The moment of the last changeset made at or before that time.
    pub fn moment_at(&self, time_utc_ms: u64) -> Moment {
        let last = self.journal.iter().rev().find_map(|entry| match &entry.event {
            Event::Changeset(changeset, records) if changeset.stamp.time_utc_ms <= time_utc_ms => {
                records.first()
            }
            _ => None,
        });
        last.map_or(Moment(0), |record| record.moment)
    }

    pub fn history(&self, subject: &Subject) -> Option<&History> {
        self.current.histories.get(subject)
    }

    /// Everything that ever existed, by kind and then name, from `first` on.
    pub fn histories_from(&self, first: Subject) -> impl Iterator<Item = (&Subject, &History)> {
        self.current.histories.range(first..)
    }

    /// Also knows deleted rules.
    pub fn rule_name(&self, id: RuleId) -> Option<&Name> {
        self.current.rule_names.get(&id)
    }

    pub fn overrides(&self) -> &OverrideSet {
        &self.overrides
    }

    fn apply_part(&mut self, changeset: Arc<Changeset>, offset: u32, changes: Vec<Change>) -> Applied {
        if self.places.contains_key(&changeset.id) {
            return Applied::Stale;
        }
        let continues = |unfinished: &mut Box<Unfinished>| {
            unfinished.changeset == changeset && unfinished.records.len() == offset as usize
        };
        let mut unfinished = match self.unfinished.take_if(continues) {
            Some(unfinished) => unfinished,
            None if offset == 0 => {
                Box::new(Unfinished { changeset, records: Vector::new(), contents: self.current.clone() })
            }
            None => return Applied::Stale,
        };
        let moment = Moment(self.present().0 + 1);
        for change in changes {
            let record = Arc::new(Record { moment, changeset: unfinished.changeset.clone(), change });
            unfinished.contents.add(&record);
            unfinished.records.push_back(record);
        }
        if unfinished.records.len() < unfinished.changeset.change_count as usize {
            self.unfinished = Some(unfinished);
            return Applied::Staged;
        }

        let Unfinished { changeset, records, contents } = *unfinished;
        self.current = contents;
        self.unfinished = None;
        self.holdings.entry(changeset.id.home.clone()).or_default().add(changeset.id.sequence);
        self.places.insert(changeset.id.clone(), self.journal.len());
        let stamp = changeset.stamp.clone();
        self.answered.insert((stamp.author.clone(), stamp.idempotency_key.clone()), self.journal.len());
        self.append(&stamp, Event::Changeset(changeset, records.into_iter().collect()));
        Applied::Done
    }

    /// Whether the record was new.
    pub fn merge_override(&mut self, record: Arc<OverrideRecord>) -> bool {
        if !self.overrides.merge(record.clone()) {
            return false;
        }
        // With no clock here, the time of each new record is what sweeps the expired overrides out of the book.
        let known = self.book().overrides().values();
        let expired = known
            .filter(|emergency| emergency.expires_utc_ms + MAX_CLOCK_SKEW_MS <= record.stamp.time_utc_ms);
        let mut touched: Vec<_> = expired.map(|emergency| emergency.id).collect();
        let swept = touched.iter().map(|id| Update::Override(*id, None));
        for update in swept.chain([self.overrides.update(record.emergency.id)]) {
            if let Some(unfinished) = &mut self.unfinished {
                unfinished.contents.book.apply(update.clone());
            }
            self.current.book.apply(update);
        }
        touched.push(record.emergency.id);
        self.append(&record.stamp, Event::Override(record.clone(), touched));
        true
    }

    fn append(&mut self, stamp: &Stamp, event: Event) {
        let digest = digest::of(&(self.cursor().epoch, stamp.time_utc_ms, &stamp.idempotency_key));
        self.journal.push_back(Entry { digest, event });
    }
}

impl Contents {
    fn add(&mut self, record: &Arc<Record>) {
        let (subject, id) = (&record.change.subject, &record.changeset.id);
        let known = self.histories.get(subject).map_or(&[][..], History::records);
        if known
            .iter()
            .rfind(|it| it.changeset.id.home == id.home)
            .is_some_and(|last| last.changeset.id > *id)
        {
            // A later change went past this one.
            return;
        }
        if subject.kind == Kind::Rule {
            self.rule_names.insert(rule_id(&subject.name), subject.name.clone());
        }
        self.book.apply(record.change.update());
        self.histories.entry(subject.clone()).or_default().push(record.clone());
    }
}

#[cfg(test)]
mod tests;
