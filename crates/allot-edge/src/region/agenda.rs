//! When to look at each wallet. Most looks fall on a grid, so this is a few long lists rather than a deep heap.

use std::collections::{BTreeMap, VecDeque};

use allot_lease::Moment;

use crate::engine::{Handle, Look};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wallets {
    All,
    /// Not those that only float. There can be millions, and a pass over them would outlast the next session.
    Leasing,
}

/// An item that differs from its wallet's `look_at` has been overtaken.
#[derive(Default)]
pub struct Agenda(BTreeMap<Look, VecDeque<Handle>>);

impl Agenda {
    pub fn add(&mut self, look: Look, slot: Handle) {
        self.0.entry(look).or_default().push_back(slot);
    }

    pub fn next(&self) -> Option<Moment> {
        self.0.first_key_value().map(|(look, _)| look.at)
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<(Moment, Handle)> {
        let mut first = self.0.first_entry().filter(|first| first.key().at <= now)?;
        let due = (first.key().at, first.get_mut().pop_front()?);
        if first.get().is_empty() {
            first.remove();
        }
        Some(due)
    }

    pub fn wallets(&self, which: Wallets) -> impl Iterator<Item = &Handle> {
        let lists = self.0.iter().filter(move |(look, _)| which == Wallets::All || !look.is_for_float);
        lists.flat_map(|(_, slots)| slots)
    }
}
