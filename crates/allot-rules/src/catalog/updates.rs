//! Bringing an edge's copy of the book up to date.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Catalog, Event, size};
use crate::bounds::MAX_PAGE_BYTES;
use crate::{Cursor, Update, UpdatePage};

impl Catalog {
    /// The pages that take a copy of the book from `cursor` to this catalog's: only what changed if the cursor
    /// is from this history, and otherwise everything. There are none if the copy is current.
    ///
    /// Pages are built as they are taken, so call this on a clone rather than under a lock.
    pub fn updates_since(&self, cursor: Option<Cursor>) -> impl Iterator<Item = UpdatePage> + Send + '_ {
        let known = cursor.filter(|cursor| self.has_passed(*cursor));
        let updates: Box<dyn Iterator<Item = Update> + Send> = match known {
            Some(cursor) => Box::new(self.changed_since(cursor.sequence as usize)),
            None => Box::new(self.book().items()),
        };
        let mut batches = size::batches(updates, MAX_PAGE_BYTES, size::of_update).peekable();
        let mut reset = known.is_none();
        let mut finished = cursor == Some(self.cursor());
        std::iter::from_fn(move || {
            if finished {
                return None;
            }
            let updates = batches.next().unwrap_or_default();
            finished = batches.peek().is_none();
            Some(UpdatePage {
                reset: std::mem::take(&mut reset),
                updates,
                cursor: finished.then(|| self.cursor()),
            })
        })
    }

    /// Whether this catalog is at `cursor` or once was.
    pub fn has_passed(&self, cursor: Cursor) -> bool {
        let last = usize::try_from(cursor.sequence).ok().and_then(|sequence| sequence.checked_sub(1));
        match last {
            Some(last) => self.journal.get(last).is_some_and(|entry| entry.digest == cursor.epoch),
            None => cursor == Cursor::default(),
        }
    }

    /// The present state of each item that the journal mentions from `start` on, once each.
    fn changed_since(&self, start: usize) -> impl Iterator<Item = Update> + Send {
        let events = (start..self.journal.len()).map(|place| &self.journal[place].event);
        let mut overridden = BTreeSet::new();
        events.flat_map(move |event| {
            let (records, mut overrides) = match event {
                Event::Changeset(_, records) => (&records[..], Vec::new()),
                Event::Override(_, touched) => (&[][..], touched.clone()),
            };
            overrides.retain(|id| overridden.insert(*id));
            let overrides = overrides
                .into_iter()
                .map(|id| Update::Override(id, self.book().overrides().get(&id).cloned()));
            let still_current = records.iter().filter(|record| {
                self.history(&record.change.subject)
                    .is_some_and(|history| Arc::ptr_eq(history.last(), record))
            });
            still_current.map(|record| record.change.update()).chain(overrides)
        })
    }
}
