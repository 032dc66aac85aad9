//! Questions about the past of one subject.

use std::sync::Arc;

use super::{Definition, Moment, Record, State, Version};
use crate::Rule;

/// A subject's records, oldest first. It goes on through deletions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(Arc<Vec<Arc<Record>>>);

impl History {
    pub fn records(&self) -> &[Arc<Record>] {
        &self.0
    }

    pub fn last(&self) -> &Arc<Record> {
        self.0.last().expect("a history begins with its first record")
    }

    pub fn state(&self) -> &State {
        &self.last().change.state
    }

    /// The record whose state was in force at that moment. `None` before the first.
    pub fn at(&self, moment: Moment) -> Option<&Arc<Record>> {
        self.0[..self.0.partition_point(|record| record.moment <= moment)].last()
    }

    /// A version, and the record that made it.
    pub(super) fn version(&self, number: u32) -> Option<(&Arc<Record>, &Version)> {
        self.0.iter().find_map(|record| {
            Some((record, record.change.state.versions().find(|version| version.number == number)?))
        })
    }

    pub(super) fn last_version_number(&self) -> u32 {
        self.versions().map(|version| version.number).max().unwrap_or(0)
    }

    pub(super) fn push(&mut self, record: Arc<Record>) {
        Arc::make_mut(&mut self.0).push(record);
    }

    pub(super) fn was_enforced(&self, definition: &Definition) -> bool {
        let mut enforced = self.0.iter().filter_map(|record| record.change.state.enforced.as_ref());
        enforced.any(|version| version.definition == *definition)
    }

    /// The generation of an earlier version that counted the same thing, so that going back to it finds its
    /// balances again; or else a new one.
    pub(super) fn generation_for(&self, rule: &Rule) -> u32 {
        let counts_alike =
            |version: &&Version| version.definition.as_rule().is_some_and(|old| rule.keeps_buckets_of(old));
        match self.versions().find(counts_alike) {
            Some(version) => version.generation,
            None => self.versions().map(|version| version.generation + 1).max().unwrap_or(0),
        }
    }

    fn versions(&self) -> impl Iterator<Item = &Version> {
        self.0.iter().flat_map(|record| record.change.state.versions())
    }
}
