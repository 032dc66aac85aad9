//! Some of the committed buckets, packed end to end just as the log has them.
//!
//! A bucket costs its encoded bytes and a place in the index, with no allocation of its own.
//!
//! A snapshot shares each pack until it has written it out. Changes wait in a second pack meanwhile: one round touches
//! most shards, and copying them all would stall the node for long enough to lose its seat.

use std::hash::BuildHasher;
use std::sync::Arc;

use allot_lease::Moment;
use allot_raft::codec;
use allot_rules::{BucketKey, KeySpace, KeyValues};
use foldhash::fast::SeedableRandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

/// A larger record has a page to itself.
const PAGE_BYTES: usize = 4096;
/// Bytes that no bucket uses any longer are kept to one part in this many.
const SLACK_DIVISOR: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key<'a> {
    pub space: KeySpace,
    #[serde(with = "serde_bytes")]
    pub values: &'a [u8],
}

impl<'a> From<&'a BucketKey> for Key<'a> {
    fn from(key: &'a BucketKey) -> Self {
        Self { space: key.space, values: &key.values }
    }
}

impl From<Key<'_>> for BucketKey {
    fn from(key: Key<'_>) -> Self {
        Self { space: key.space, values: KeyValues::from_slice(key.values) }
    }
}

/// The new state of one bucket.
#[derive(Clone, Copy, Debug, Hash, Serialize, Deserialize)]
pub struct Record<'a> {
    #[serde(borrow)]
    pub key: Key<'a>,
    pub forget_at: Moment,
    /// The state is a `Difference`, and not a `Bucket`. A shard has none of these.
    pub is_difference: bool,
    #[serde(with = "serde_bytes")]
    pub state: &'a [u8],
}

/// Reads what `bytes` starts with, and moves past it.
pub fn read<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> T {
    codec::decode_next(bytes).expect("a leader of this format encoded it")
}

/// Where a record is.
#[derive(Clone, Copy, Debug)]
struct Span {
    /// The number of its page times [`PAGE_BYTES`], plus its offset there.
    start: u32,
    len: u32,
}

impl Span {
    fn locate(self) -> (usize, std::ops::Range<usize>) {
        let offset = self.start as usize % PAGE_BYTES;
        (self.start as usize / PAGE_BYTES, offset..offset + self.len as usize)
    }
}

/// Records, in pages of one size, so that growing copies nothing and leaves the allocator no odd holes.
#[derive(Clone, Debug, Default)]
struct Pages(Vec<Vec<u8>>);

impl Pages {
    fn get(&self, span: Span) -> &[u8] {
        let (page, range) = span.locate();
        &self.0[page][range]
    }

    fn key(&self, span: Span) -> Key<'_> {
        read(&mut self.get(span))
    }

    fn overwrite(&mut self, span: Span, record: &[u8]) {
        let (page, range) = span.locate();
        self.0[page][range].copy_from_slice(record);
    }

    fn append(&mut self, record: &[u8]) -> Span {
        if self.0.last().is_none_or(|page| page.len() + record.len() > PAGE_BYTES) {
            self.0.push(Vec::with_capacity(PAGE_BYTES.max(record.len())));
        }
        let page = self.0.len() - 1;
        let start =
            (page * PAGE_BYTES + self.0[page].len()).try_into().expect("all shards would take terabytes");
        self.0[page].extend_from_slice(record);
        Span { start, len: record.len() as u32 }
    }
}

/// Each `hash` is of the key, by the `hasher`. A clone is cheap, and does not see later changes.
#[derive(Clone, Debug, Default)]
pub struct Shard {
    settled: Arc<Pack>,
    /// Changes from while `settled` was shared.
    recent: Pack,
}

impl Shard {
    pub fn get(&self, hash: u64, key: Key<'_>) -> Option<Record<'_>> {
        self.recent.get(hash, key).or_else(|| self.settled.get(hash, key))
    }

    /// Brings into the processor's cache what a search would read. That is five misses in a row, and a loop of these
    /// calls waits for several buckets' at once.
    #[inline]
    pub fn warm(&self, hash: u64) {
        let Pack { index, pages, .. } = &*self.settled;
        let record = index.iter_hash(hash).next().map(|span| pages.get(*span)).unwrap_or_default();
        std::hint::black_box((
            Arc::strong_count(&self.settled),
            record.first().copied(),
            record.last().copied(),
        ));
    }

    /// `encoded` is the record's bytes. Returns whether the bucket is new.
    pub fn put(
        &mut self,
        hash: u64,
        record: &Record<'_>,
        encoded: &[u8],
        hasher: &SeedableRandomState,
    ) -> bool {
        match self.settle(hasher) {
            Some(settled) => settled.put(hash, record, encoded, hasher),
            None => {
                self.recent.put(hash, record, encoded, hasher) && self.settled.get(hash, record.key).is_none()
            }
        }
    }

    /// Drops the buckets whose time has come, and names the key space of each. A shared pack waits for the next sweep.
    pub fn sweep(&mut self, now: Moment, hasher: &SeedableRandomState, dropped: impl FnMut(KeySpace)) {
        if let Some(settled) = self.settle(hasher).filter(|settled| now >= settled.sweep_from) {
            settled.sweep(now, hasher, dropped);
        }
    }

    fn settle(&mut self, hasher: &SeedableRandomState) -> Option<&mut Pack> {
        let settled = Arc::get_mut(&mut self.settled)?;
        if !self.recent.index.is_empty() {
            for (record, encoded) in std::mem::take(&mut self.recent).records() {
                settled.put(hasher.hash_one(record.key), &record, encoded, hasher);
            }
        }
        Some(settled)
    }

    /// The buckets that live at `now`, each with its bytes, in no particular order.
    pub fn live(
        &self,
        now: Moment,
        hasher: &SeedableRandomState,
    ) -> impl Iterator<Item = (Record<'_>, &[u8])> {
        let is_current = |(Record { key, .. }, _): &(Record<'_>, _)| {
            self.recent.index.is_empty() || self.recent.get(hasher.hash_one(key), *key).is_none()
        };
        let records = self.settled.records().filter(is_current).chain(self.recent.records());
        records.filter(move |(record, _)| now < record.forget_at)
    }
}

#[derive(Clone, Debug, Default)]
struct Pack {
    index: HashTable<Span>,
    pages: Pages,
    unused_bytes: usize,
    /// No bucket is to be forgotten before this.
    sweep_from: Moment,
}

impl Pack {
    fn get(&self, hash: u64, key: Key<'_>) -> Option<Record<'_>> {
        let span = self.index.find(hash, |span| self.pages.key(*span) == key)?;
        Some(read(&mut self.pages.get(*span)))
    }

    fn put(&mut self, hash: u64, record: &Record<'_>, encoded: &[u8], hasher: &SeedableRandomState) -> bool {
        self.sweep_from = self.sweep_from.min(record.forget_at);
        let Some(span) = self.index.find_mut(hash, |span| self.pages.key(*span) == record.key) else {
            let span = self.pages.append(encoded);
            self.index.insert_unique(hash, span, |span| hasher.hash_one(self.pages.key(*span)));
            return true;
        };
        if let Some(spare) = (span.len as usize).checked_sub(encoded.len()) {
            span.len = encoded.len() as u32;
            self.pages.overwrite(*span, encoded);
            self.unused_bytes += spare;
        } else {
            self.unused_bytes += span.len as usize;
            *span = self.pages.append(encoded);
        }
        self.repack_if_wasteful();
        false
    }

    fn sweep(&mut self, now: Moment, hasher: &SeedableRandomState, mut dropped: impl FnMut(KeySpace)) {
        self.sweep_from = Moment::NEVER;
        self.index.retain(|span| {
            let Record { key, forget_at, .. } = read(&mut self.pages.get(*span));
            if now < forget_at {
                self.sweep_from = self.sweep_from.min(forget_at);
            } else {
                self.unused_bytes += span.len as usize;
                dropped(key.space);
            }
            now < forget_at
        });
        self.index.shrink_to(self.index.len() * 2, |span| hasher.hash_one(self.pages.key(*span)));
        self.repack_if_wasteful();
    }

    fn repack_if_wasteful(&mut self) {
        if self.unused_bytes > self.pages.0.len() * PAGE_BYTES / SLACK_DIVISOR || self.index.is_empty() {
            let old = std::mem::take(&mut self.pages);
            self.index.iter_mut().for_each(|span| *span = self.pages.append(old.get(*span)));
            self.unused_bytes = 0;
        }
    }

    /// In the order of the pages, which the processor reads ahead.
    fn records(&self) -> impl Iterator<Item = (Record<'_>, &[u8])> {
        let mut spans: Vec<Span> = self.index.iter().copied().collect();
        spans.sort_unstable_by_key(|span| span.start);
        spans.into_iter().map(|span| self.pages.get(span)).map(|bytes| (read(&mut &*bytes), bytes))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use allot_rules::RuleId;

    use super::*;

    #[test]
    fn a_shard_holds_what_a_map_would_in_bounded_room() {
        let hasher = allot_lease::seeded_hasher(1);
        let space = KeySpace { rule: RuleId(1), generation: 0, shadow: false };
        let (mut shard, mut model) = (Shard::default(), BTreeMap::new());
        let mut snapshot = None;
        for step in 0..5000_u64 {
            let draw = |what: u8, bound: u64| hasher.hash_one((step, what)) % bound;
            let (values, state) = (draw(0, 200).to_string(), vec![step as u8; draw(1, 300) as usize]);
            let (key, forget_at) =
                (Key { space, values: values.as_bytes() }, Moment(step + 1 + draw(2, 500)));
            let record = Record { key, forget_at, is_difference: false, state: &state };
            let is_new = shard.put(hasher.hash_one(key), &record, &codec::encode(&record), &hasher);
            assert_eq!(is_new, model.insert(values, (forget_at, state)).is_none());
            if step % 200 == 50 {
                snapshot = Some((shard.clone(), model.clone()));
            } else if let Some((then, model_then)) = snapshot.take_if(|_| step % 200 == 90) {
                for (shard, model) in [(&then, &model_then), (&shard, &model)] {
                    let entry = |(it, _): (Record<'_>, _)| {
                        (String::from_utf8_lossy(it.key.values).into(), (it.forget_at, it.state.into()))
                    };
                    assert_eq!(shard.live(Moment(0), &hasher).map(entry).collect::<BTreeMap<_, _>>(), *model);
                }
            } else if step % 100 == 0 {
                let mut left = model.len();
                shard.sweep(Moment(step), &hasher, |_| left -= 1);
                model.retain(|_, (forget_at, _)| step < forget_at.0);
                assert_eq!((left, shard.live(Moment(step), &hasher).count()), (model.len(), model.len()));
                for (values, (_, state)) in &model {
                    let key = Key { space, values: values.as_bytes() };
                    assert_eq!(shard.get(hasher.hash_one(key), key).unwrap().state, state);
                }
                let used: usize = shard.live(Moment(step), &hasher).map(|(_, bytes)| bytes.len()).sum();
                assert!(shard.settled.pages.0.len() * PAGE_BYTES <= used * 3 / 2 + 2 * PAGE_BYTES);
            }
        }
    }
}
