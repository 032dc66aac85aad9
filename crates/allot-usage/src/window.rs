//! Reading a stretch of the record.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_lease::EdgeId;
use allot_rules::{KeySpace, KeyValues, RuleId};

use crate::bounds::SLOT_MS;
use crate::history::Slot;
use crate::{Counts, Digest, EdgeRecord, History, KeyCounts, Rollup, VersionKey};

/// Whole slots, shared with the record, so that they can be read with no lock held.
#[derive(Clone, Debug)]
pub struct Window {
    pub since_ms: u64,
    pub until_ms: u64,
    /// An earlier slot holds counts that belong here, up to this time.
    pub displaced_until_ms: Option<u64>,
    /// Every edge that the record knows, in this window or not.
    pub edges: BTreeMap<EdgeId, EdgeRecord>,
    /// In order. What is not committed has slots of its own, which may overlap the others.
    pub(crate) slots: Vec<Slot>,
}

/// One rule, enforced or in shadow, over a window. Its counts are [disjoint](Counts::disjoint).
#[derive(Clone, Debug, Default)]
pub struct RuleSummary {
    /// The latest that had traffic.
    pub version: u32,
    pub counts: Counts,
    pub slack: u64,
    /// By generation and values.
    pub keys: BTreeMap<(u32, KeyValues), KeyCounts>,
}

impl Window {
    pub(crate) fn new<'a>(
        history: &History,
        uncommitted: impl Iterator<Item = &'a Rollup>,
        since_ms: u64,
        until_ms: u64,
    ) -> Self {
        let since_ms = history.place_of(since_ms).0;
        let (last_start_ms, last_width_ms) = history.place_of(until_ms.saturating_sub(1).max(since_ms));
        let until_ms = last_start_ms.saturating_add(last_width_ms);
        let (mut slots, mut edges) = (history.slots().cloned().collect::<Vec<_>>(), history.edges().clone());
        for rollup in uncommitted {
            let slot = |(&start_ms, digest): (&u64, &Arc<Digest>)| Slot {
                start_ms,
                width_ms: SLOT_MS,
                digest: digest.clone(),
            };
            slots.extend(rollup.slots.iter().map(slot));
            edges.extend(rollup.edges.clone());
        }
        let overruns =
            slots.iter().filter(|slot| slot.start_ms < since_ms).map(|slot| slot.digest.overruns_to_ms);
        let displaced_until_ms = overruns.max().filter(|until_ms| *until_ms > since_ms);
        slots.retain(|slot| (since_ms..until_ms).contains(&slot.start_ms));
        slots.sort_by_key(|slot| slot.start_ms);
        Self { since_ms, until_ms, displaced_until_ms, edges, slots }
    }

    /// Whether some edge made decisions with no leader.
    pub fn has_outage(&self) -> bool {
        self.slots.iter().any(|slot| !slot.digest.cut_off_edges().is_empty())
    }

    /// Requests of rules that some slot had no room for.
    pub fn unlisted(&self) -> u64 {
        self.slots.iter().fold(0, |sum, slot| sum.saturating_add(slot.digest.unlisted))
    }

    /// The [slack](crate::RuleDigest::slack) of every key space that had traffic.
    pub fn slack_by_rule(&self) -> BTreeMap<KeySpace, u64> {
        let mut slacks = BTreeMap::<_, u64>::new();
        for (key, rule) in self.slots.iter().flat_map(|slot| slot.digest.rules()) {
            let slack = slacks.entry(key.space).or_default();
            *slack = slack.saturating_add(rule.slack);
        }
        slacks
    }

    /// The rules that are `wanted`, by id and whether they are in shadow, each with the keys that are `listed`.
    pub fn summarize(
        &self,
        wanted: impl Fn(&VersionKey) -> bool,
        mut listed: impl FnMut(&VersionKey, &[u8]) -> bool,
    ) -> BTreeMap<(RuleId, bool), RuleSummary> {
        let mut summaries = BTreeMap::<_, RuleSummary>::new();
        for (key, rule) in
            self.slots.iter().flat_map(|slot| slot.digest.rules()).filter(|(key, _)| wanted(key))
        {
            let summary = summaries.entry((key.space.rule, key.space.shadow)).or_default();
            summary.version = summary.version.max(key.version);
            summary.counts.add(&rule.counts);
            summary.slack = summary.slack.saturating_add(rule.slack);
            for (values, counts) in rule.keys.iter().filter(|(values, _)| listed(key, values)) {
                let entry = summary.keys.entry((key.space.generation, values.clone()));
                entry.and_modify(|known| known.add(counts)).or_insert(*counts);
            }
        }
        for (&(_, is_shadow), summary) in &mut summaries {
            summary.counts = summary.counts.disjoint(is_shadow);
            summary.keys.values_mut().for_each(|key| key.counts = key.counts.disjoint(is_shadow));
        }
        summaries
    }

    /// The counts of the rules that are `wanted`, in equal steps from the start of the window.
    pub fn series(
        &self,
        step_ms: u64,
        wanted: impl Fn(&VersionKey) -> bool,
    ) -> BTreeMap<(RuleId, bool), Vec<Counts>> {
        let steps = (self.until_ms - self.since_ms).div_ceil(step_ms) as usize;
        let mut series = BTreeMap::new();
        for slot in &self.slots {
            for (key, rule) in slot.digest.rules().iter().filter(|(key, _)| wanted(key)) {
                let points = series.entry((key.space.rule, key.space.shadow));
                let points = points.or_insert_with(|| vec![Counts::default(); steps]);
                points[((slot.start_ms - self.since_ms) / step_ms) as usize].add(&rule.counts);
            }
        }
        series
    }

    /// The shortest step that no slot straddles and that gives at most `most_steps`.
    pub fn step_ms(&self, most_steps: u64) -> u64 {
        let widest_ms = self.slots.iter().map(|slot| slot.width_ms).max().unwrap_or(SLOT_MS);
        (self.until_ms - self.since_ms).div_ceil(most_steps * widest_ms).max(1) * widest_ms
    }
}
