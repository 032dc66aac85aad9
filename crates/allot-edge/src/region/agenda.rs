//! When to look at each wallet. Most looks fall on a grid, so this is a few long lists rather than a deep heap.

use std::collections::{BTreeMap, VecDeque};

use allot_lease::Moment;

use crate::engine::Handle;

/// An item that differs from its wallet's `look_at` has been overtaken.
#[derive(Default)]
pub struct Agenda(BTreeMap<Moment, VecDeque<Handle>>);

impl Agenda {
    pub fn add(&mut self, at: Moment, slot: Handle) {
        self.0.entry(at).or_default().push_back(slot);
    }

    pub fn next(&self) -> Option<Moment> {
        self.0.first_key_value().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<(Moment, Handle)> {
        let mut first = self.0.first_entry().filter(|first| *first.key() <= now)?;
        let due = (*first.key(), first.get_mut().pop_front()?);
        if first.get().is_empty() {
            first.remove();
        }
        Some(due)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Handle> {
        self.0.values().flatten()
    }
}
