//! The ledger's buckets as Raft has committed them.
//!
//! They are kept encoded, as the leader logged them: a follower never looks inside, and they take little memory.
//! A bucket whose `forget_at` has come counts as absent, whether or not this replica has swept it yet.

use std::hash::BuildHasher;
use std::time::Duration;

use allot_lease::bounds::DRIFT_PERCENT;
use allot_lease::{Bucket, Change, Committed, Ledger, LedgerClock, Moment, Now, State, seeded_hasher};
use allot_net::Clock;
use allot_raft::codec;
use allot_rules::{BucketKey, KeySpace};
use foldhash::fast::SeedableRandomState;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use serde::{Deserialize, Serialize};

use super::shard::{Key, Record, Shard, read};
use crate::bounds::{BUCKET_SHARDS, SWEEP_ROUND};

/// A snapshot's chunk ends with the shard that brings it to this size.
const CHUNK_BYTES: usize = 1 << 20;
/// Few enough for what they touch to stay in the nearest cache.
const RECORDS_WARMED_TOGETHER: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerTime {
    pub now: Now,
    /// The leader's wall clock, which alone can tell how long a whole region was down.
    pub wall_ms: u64,
}

/// One round of the leader's decisions.
#[derive(Debug, Serialize, Deserialize)]
pub struct LedgerEntry {
    /// One more than that of the entry whose changes it builds on.
    pub(super) sequence: u64,
    time: LedgerTime,
    /// Each a [`Record`], one after another.
    #[serde(with = "serde_bytes")]
    records: Vec<u8>,
}

impl LedgerEntry {
    /// Ends the ledger's round, and also returns its number.
    pub fn take_from(ledger: &mut Ledger, sequence: u64, time: LedgerTime) -> (Self, u64) {
        let (mut records, mut encoded) = (Vec::new(), Vec::new());
        let round = ledger.take_changes(time.now.at, |Change { key, forget_at, state }| {
            encoded.clear();
            match &state {
                State::Whole(bucket) => codec::append(bucket, &mut encoded),
                State::Difference(difference) => codec::append(difference, &mut encoded),
            }
            let is_difference = matches!(state, State::Difference(_));
            codec::append(
                &Record { key: key.into(), forget_at, is_difference, state: &encoded },
                &mut records,
            );
        });
        (Self { sequence, time, records }, round)
    }
}

pub struct BucketStore {
    shards: Vec<Shard>,
    hasher: SeedableRandomState,
    counts: HashMap<KeySpace, usize, SeedableRandomState>,
    sequence: u64,
    time: LedgerTime,
    /// This node's monotonic time when it was told `time` by a live leader.
    told_at: Option<Duration>,
    /// How old `time` already was then. An entry that waited out an outage is applied long after it was made.
    told_late_by: Duration,
    clock: Clock,
}

impl BucketStore {
    pub fn new(clock: Clock) -> Self {
        let hasher = || seeded_hasher(allot_net::random_u64());
        Self {
            shards: std::iter::repeat_with(Shard::default).take(BUCKET_SHARDS).collect(),
            hasher: hasher(),
            counts: HashMap::with_hasher(hasher()),
            sequence: 0,
            time: LedgerTime::default(),
            told_at: None,
            told_late_by: Duration::ZERO,
            clock,
        }
    }

    /// The shard comes from the middle of the hash, since its index uses both ends.
    fn locate(&self, key: Key<'_>) -> (usize, u64) {
        let hash = self.hasher.hash_one(key);
        ((hash >> 32) as usize % BUCKET_SHARDS, hash)
    }

    pub fn apply(&mut self, LedgerEntry { sequence, time, records }: LedgerEntry, is_replayed: bool) {
        self.sweep(time.now.at);
        let told_at = (!is_replayed).then(|| self.clock.now());
        let waited = told_at.zip(self.told_at).map(|(now, before)| self.told_late_by + (now - before));
        // With a margin, or a clock that runs fast would make every entry seem later than the last.
        let passed = time.now.at.since(self.time.now.at) * (100 + DRIFT_PERCENT) / 100;
        self.told_late_by = waited.unwrap_or_default().saturating_sub(passed);
        (self.sequence, self.time, self.told_at) = (sequence, time, told_at);
        let (mut rest, mut group) = (&records[..], Vec::with_capacity(RECORDS_WARMED_TOGETHER));
        while !rest.is_empty() {
            while group.len() < RECORDS_WARMED_TOGETHER
                && let from @ [_, ..] = rest
            {
                let record: Record<'_> = read(&mut rest);
                group.push((self.locate(record.key), record, &from[..from.len() - rest.len()]));
            }
            group.iter().for_each(|&((shard, hash), ..)| self.shards[shard].warm(hash));
            for (location, record, encoded) in group.drain(..) {
                if record.is_difference {
                    let stored = self.bucket(record.key, time.now.at);
                    let state = &codec::encode(&Bucket::patched(stored, read(&mut &*record.state)));
                    let whole = Record { is_difference: false, state, ..record };
                    self.put(location, &whole, &codec::encode(&whole));
                } else {
                    self.put(location, &record, encoded);
                }
            }
        }
    }

    fn put(&mut self, (shard, hash): (usize, u64), record: &Record<'_>, encoded: &[u8]) {
        if self.shards[shard].put(hash, record, encoded, &self.hasher) {
            *self.counts.entry(record.key.space).or_default() += 1;
        }
    }

    fn bucket(&self, key: Key<'_>, now: Moment) -> Option<Bucket> {
        let (shard, hash) = self.locate(key);
        let record = self.shards[shard].get(hash, key)?;
        (now < record.forget_at).then(|| read(&mut &*record.state))
    }

    /// Sweeps the shards whose turn has come since the last entry.
    fn sweep(&mut self, now: Moment) {
        let turn = |at: Moment| at.0 / (SWEEP_ROUND.as_nanos() as u64 / BUCKET_SHARDS as u64);
        for turn in (turn(self.time.now.at)..turn(now)).take(BUCKET_SHARDS) {
            self.shards[turn as usize % BUCKET_SHARDS].sweep(now, &self.hasher, |space| {
                if let Entry::Occupied(count) = self.counts.entry(space) {
                    count.replace_entry_with(|_, count| Some(count - 1).filter(|count| *count > 0));
                }
            });
        }
    }

    /// Entries that rebuild the store as it is now. The call is cheap, and the work is in draining the result.
    pub fn replay(&self) -> impl Iterator<Item = LedgerEntry> + Send + use<> {
        let (sequence, time) = (self.sequence, self.time);
        let (hasher, mut shards) = (self.hasher.clone(), self.shards.clone().into_iter());
        std::iter::from_fn(move || {
            let (mut records, has_shards) = (Vec::new(), shards.len() > 0);
            while records.len() < CHUNK_BYTES
                && let Some(shard) = shards.next()
            {
                shard.live(time.now.at, &hasher).for_each(|(_, encoded)| records.extend_from_slice(encoded));
            }
            has_shards.then_some(LedgerEntry { sequence, time, records })
        })
    }

    /// The clock for a leader that takes over now.
    pub fn resume_clock(&self) -> LedgerClock {
        let (monotonic, wall_ms) = (self.clock.now(), self.clock.utc_ms());
        let gap = match self.told_at {
            Some(told_at) => self.told_late_by + (monotonic - told_at),
            None if self.time == LedgerTime::default() => Duration::ZERO,
            None => Duration::from_millis(wall_ms.saturating_sub(self.time.wall_ms)),
        };
        let mut now = self.time.now + gap;
        if self.is_empty() {
            // No window is open, so UTC can be set rather than slewed.
            now.utc_ns = wall_ms * 1_000_000;
        }
        LedgerClock::resume(now, Moment(monotonic.as_nanos() as u64))
    }

    /// That of the last entry.
    pub const fn sequence(&self) -> u64 {
        self.sequence
    }

    pub const fn time(&self) -> LedgerTime {
        self.time
    }

    /// Buckets in memory, which includes full ones for a few seconds.
    pub fn len(&self) -> usize {
        self.counts.values().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    fn live(&self) -> impl Iterator<Item = Record<'_>> {
        self.shards
            .iter()
            .flat_map(|shard| shard.live(self.time.now.at, &self.hasher))
            .map(|(record, _)| record)
    }

    /// Every live bucket, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (BucketKey, Bucket)> {
        self.live().map(|record| (record.key.into(), read(&mut &*record.state)))
    }

    /// Equal on replicas that have applied the same entries.
    pub fn digest(&self) -> u64 {
        let hasher = seeded_hasher(0);
        self.live()
            .map(|record| hasher.hash_one(record))
            .fold(hasher.hash_one(self.time.now.at), u64::wrapping_add)
    }
}

impl Committed for BucketStore {
    fn load(&self, key: &BucketKey, now: Moment) -> Option<Bucket> {
        self.bucket(key.into(), now)
    }

    fn live_buckets(&self, space: KeySpace) -> usize {
        self.counts.get(&space).copied().unwrap_or_default()
    }
}
