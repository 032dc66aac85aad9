//! Exact counts for each rule, and a mergeable heavy-hitter summary of its keys.
//!
//! A digest that outgrows its room drops its lightest keys. What it keeps are lower bounds, and each rule's `slack`
//! bounds what any one key has lost. A key loses only what it had at a trim that found it light.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use allot_rules::{KeySpace, KeyValues, Name};
use serde::{Deserialize, Serialize};

use crate::bounds::{KEY_OVERHEAD_BYTES, MAX_CUT_OFF_EDGES};
use crate::{Counts, KeyCounts};

/// How far past its room a digest may grow between trims, so that trimming costs little for each key.
const OVERGROWTH: usize = 4;
/// So many throttled keys are kept for each that is merely busy. The busy ones make a key's throttled share right
/// when it is throttled only now and then.
const THROTTLED_PER_BUSY: usize = 3;

/// The most that a digest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub rules: usize,
    pub key_bytes: usize,
}

/// One version of a rule, enforced or in shadow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VersionKey {
    pub space: KeySpace,
    /// Zero if the edge no longer had the rule when it came to count.
    pub version: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleDigest {
    pub counts: Counts,
    pub keys: BTreeMap<KeyValues, KeyCounts>,
    /// Any one key may have been throttled this many more times than `keys` says.
    pub slack: u64,
    /// The last trim dropped a key that was admitted this often, so there is no use in adding a lighter one.
    #[serde(skip)]
    lightest_worth_adding: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    rules: BTreeMap<VersionKey, RuleDigest>,
    key_bytes: usize,
    /// Requests of the rules that there was no room for.
    pub unlisted: u64,
    /// Some of the edges that made decisions with no leader.
    cut_off_edges: BTreeSet<Name>,
    /// It holds counts that belong to later slots, up to this time, because an edge could not report for long.
    pub overruns_to_ms: u64,
}

fn bytes_of(values: &[u8]) -> usize {
    KEY_OVERHEAD_BYTES + values.len()
}

impl RuleDigest {
    /// Returns the bytes that it grew by.
    fn add_key(&mut self, values: &[u8], counts: &KeyCounts) -> usize {
        if let Some(known) = self.keys.get_mut(values) {
            known.add(counts);
        } else if counts.counts.throttled > 0 || counts.counts.admitted > self.lightest_worth_adding {
            self.keys.insert(KeyValues::from_slice(values), *counts);
            return bytes_of(values);
        }
        0
    }

    /// For each key, in order, how early it deserves a place among this rule's.
    fn ranks(&self) -> Vec<usize> {
        let mut keys: Vec<_> = self.keys.values().map(|key| &key.counts).enumerate().collect();
        let mut ranks = vec![0; keys.len()];
        keys.sort_by_key(|(_, counts)| Reverse(counts.admitted));
        for (rank, (position, _)) in keys.iter().enumerate() {
            ranks[*position] = (rank + 1) * THROTTLED_PER_BUSY;
        }
        keys.retain(|(_, counts)| counts.throttled > 0);
        keys.sort_by_key(|(_, counts)| Reverse(counts.throttled));
        for (rank, (position, _)) in keys.iter().enumerate() {
            ranks[*position] = ranks[*position].min(rank);
        }
        ranks
    }

    fn keep_only(&mut self, mut is_kept: impl FnMut() -> bool) {
        let mut most_lost = 0;
        self.keys.retain(|_, KeyCounts { counts, .. }| {
            let is_kept = is_kept();
            if !is_kept {
                most_lost = most_lost.max(counts.throttled);
                self.lightest_worth_adding = self.lightest_worth_adding.max(counts.admitted);
            }
            is_kept
        });
        self.slack = self.slack.saturating_add(most_lost);
    }
}

impl Digest {
    pub fn rules(&self) -> &BTreeMap<VersionKey, RuleDigest> {
        &self.rules
    }

    pub fn cut_off_edges(&self) -> &BTreeSet<Name> {
        &self.cut_off_edges
    }

    pub const fn key_bytes(&self) -> usize {
        self.key_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.unlisted == 0
    }

    /// Counts requests for a rule alone.
    pub fn add_to_rule(&mut self, rule: VersionKey, counts: &Counts, slack: u64) {
        let rule = self.rules.entry(rule).or_default();
        rule.counts.add(counts);
        rule.slack = rule.slack.saturating_add(slack);
    }

    /// Counts requests for a key alone.
    pub fn add_to_key(&mut self, rule: VersionKey, values: &[u8], counts: &KeyCounts) {
        self.key_bytes += self.rules.entry(rule).or_default().add_key(values, counts);
    }

    /// Counts requests for a key and its rule.
    pub fn record(&mut self, rule: VersionKey, values: &[u8], counts: &KeyCounts, room: Room) {
        let rule = self.rules.entry(rule).or_default();
        rule.counts.add(&counts.counts);
        self.key_bytes += rule.add_key(values, counts);
        self.curb(room);
    }

    pub fn note_cut_off(&mut self, edge: &Name) {
        if self.cut_off_edges.len() < MAX_CUT_OFF_EDGES {
            self.cut_off_edges.insert(edge.clone());
        }
    }

    /// The result is bounded only by a later [`curb`](Self::curb) or [`trim`](Self::trim).
    pub fn merge(&mut self, other: &Self) {
        for (key, theirs) in &other.rules {
            self.add_to_rule(*key, &theirs.counts, theirs.slack);
            let ours = self.rules.entry(*key).or_default();
            self.key_bytes +=
                theirs.keys.iter().map(|(values, counts)| ours.add_key(values, counts)).sum::<usize>();
        }
        self.unlisted = self.unlisted.saturating_add(other.unlisted);
        other.cut_off_edges.iter().for_each(|edge| self.note_cut_off(edge));
        self.overruns_to_ms = self.overruns_to_ms.max(other.overruns_to_ms);
    }

    /// Trims the digest if it has grown to several times `room`.
    pub fn curb(&mut self, room: Room) {
        if self.key_bytes > OVERGROWTH * room.key_bytes || self.rules.len() > OVERGROWTH * room.rules {
            self.cut_to(room);
        }
    }

    /// Makes the digest fit `room`. The result depends on nothing that is not stored, so replicas agree.
    pub fn trim(&mut self, room: Room) {
        self.cut_to(room);
        self.rules.values_mut().for_each(|rule| rule.lightest_worth_adding = 0);
    }

    fn cut_to(&mut self, room: Room) {
        if self.rules.len() > room.rules {
            self.drop_rules(room.rules);
        }
        if self.key_bytes > room.key_bytes {
            self.drop_keys(room.key_bytes);
        }
    }

    fn drop_rules(&mut self, keep: usize) {
        let weigh = |(key, rule): (&VersionKey, &RuleDigest)| {
            (Reverse((rule.counts.throttled, rule.counts.admitted)), *key)
        };
        let mut order: Vec<_> = self.rules.iter().map(weigh).collect();
        order.sort_unstable();
        for (_, key) in &order[keep..] {
            let dropped = self.rules.remove(key).unwrap_or_default();
            self.unlisted =
                self.unlisted.saturating_add(dropped.counts.disjoint(key.space.shadow).requests());
            self.key_bytes -= dropped.keys.keys().map(|values| bytes_of(values)).sum::<usize>();
        }
    }

    /// Rules take turns to keep a key, so that a flood of keys under one does not push out another's few.
    fn drop_keys(&mut self, keep_bytes: usize) {
        let ranked = self.rules.values().flat_map(|rule| rule.ranks().into_iter().zip(rule.keys.keys()));
        let mut order: Vec<_> =
            ranked.enumerate().map(|(position, (rank, values))| (rank, position, bytes_of(values))).collect();
        order.sort_unstable();
        let mut kept = vec![false; order.len()];
        self.key_bytes = 0;
        for (_, position, bytes) in order {
            if self.key_bytes + bytes > keep_bytes {
                break;
            }
            (kept[position], self.key_bytes) = (true, self.key_bytes + bytes);
        }
        let mut kept = kept.into_iter();
        self.rules.values_mut().for_each(|rule| rule.keep_only(|| kept.next() == Some(true)));
    }
}
