//! The ledger's buckets as Raft has committed them.
//!
//! They are kept encoded, as the leader logged them: a follower never looks inside, and they take little memory.
//! A bucket whose `forget_at` has come counts as absent, whether or not this replica has swept it yet.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use allot_lease::bounds::DRIFT_PERCENT;
use allot_lease::{Bucket, Change, Committed, LedgerClock, Moment, Now, State, seeded_hasher};
use allot_net::Clock;
use allot_raft::codec;
use allot_rules::{BucketKey, KeySpace};
use foldhash::fast::SeedableRandomState;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use serde::{Deserialize, Serialize};

use crate::bounds::{BUCKET_SHARDS, SWEEP_ROUND};

/// Keeps a snapshot's chunk to about a megabyte.
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerTime {
    pub now: Now,
    /// The leader's wall clock, which alone can tell how long a whole region was down.
    pub wall_ms: u64,
}

/// One round of the leader's decisions.
#[derive(Debug, Serialize, Deserialize)]
pub struct LedgerEntry {
    pub time: LedgerTime,
    pub records: Vec<Record>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    key: BucketKey,
    forget_at: Moment,
    /// The state is a `Difference`, and not a `Bucket`.
    is_difference: bool,
    #[serde(with = "serde_bytes")]
    state: Box<[u8]>,
}

impl From<Change<'_>> for Record {
    fn from(Change { key, forget_at, state }: Change<'_>) -> Self {
        let (is_difference, state) = match state {
            State::Whole(bucket) => (false, encode(bucket)),
            State::Difference(difference) => (true, encode(&difference)),
        };
        Self { key: key.clone(), forget_at, is_difference, state }
    }
}

fn encode(value: &impl Serialize) -> Box<[u8]> {
    codec::encode(value).into()
}

fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> T {
    codec::decode(bytes).expect("a leader of this format encoded it")
}

#[derive(Clone, Debug)]
struct Stored {
    forget_at: Moment,
    bucket: Box<[u8]>,
}

#[derive(Clone, Debug)]
struct Shard {
    buckets: HashMap<BucketKey, Stored, SeedableRandomState>,
    /// No bucket is to be forgotten before this.
    sweep_from: Moment,
}

pub struct BucketStore {
    shards: Vec<Arc<Shard>>,
    shard_hasher: SeedableRandomState,
    counts: HashMap<KeySpace, usize, SeedableRandomState>,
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
        let empty = Arc::new(Shard { buckets: HashMap::with_hasher(hasher()), sweep_from: Moment::NEVER });
        Self {
            shards: vec![empty; BUCKET_SHARDS],
            shard_hasher: hasher(),
            counts: HashMap::with_hasher(hasher()),
            time: LedgerTime::default(),
            told_at: None,
            told_late_by: Duration::ZERO,
            clock,
        }
    }

    fn shard_of(&self, key: &BucketKey) -> usize {
        self.shard_hasher.hash_one(key) as usize % BUCKET_SHARDS
    }

    pub fn apply(&mut self, LedgerEntry { time, records }: LedgerEntry, is_replayed: bool) {
        self.sweep(time.now.at);
        let told_at = (!is_replayed).then(|| self.clock.now());
        let waited = told_at.zip(self.told_at).map(|(now, before)| self.told_late_by + (now - before));
        // With a margin, or a clock that runs fast would make every entry seem later than the last.
        let passed = time.now.at.since(self.time.now.at) * (100 + DRIFT_PERCENT) / 100;
        self.told_late_by = waited.unwrap_or_default().saturating_sub(passed);
        (self.time, self.told_at) = (time, told_at);
        for Record { key, forget_at, is_difference, mut state } in records {
            if is_difference {
                state = encode(&Bucket::patched(self.load(&key, time.now.at), decode(&state)));
            }
            let shard = self.shard_of(&key);
            let shard = Arc::make_mut(&mut self.shards[shard]);
            shard.sweep_from = shard.sweep_from.min(forget_at);
            let space = key.space;
            if shard.buckets.insert(key, Stored { forget_at, bucket: state }).is_none() {
                *self.counts.entry(space).or_default() += 1;
            }
        }
    }

    /// Sweeps the shards whose turn has come since the last entry.
    fn sweep(&mut self, now: Moment) {
        let turn = |at: Moment| at.0 / (SWEEP_ROUND.as_nanos() as u64 / BUCKET_SHARDS as u64);
        for turn in (turn(self.time.now.at)..turn(now)).take(BUCKET_SHARDS) {
            let shard = &mut self.shards[turn as usize % BUCKET_SHARDS];
            if now < shard.sweep_from {
                continue;
            }
            let (shard, mut next) = (Arc::make_mut(shard), Moment::NEVER);
            shard.buckets.retain(|key, stored| {
                let is_live = now < stored.forget_at;
                if is_live {
                    next = next.min(stored.forget_at);
                } else if let Entry::Occupied(count) = self.counts.entry(key.space) {
                    count.replace_entry_with(|_, count| Some(count - 1).filter(|count| *count > 0));
                }
                is_live
            });
            shard.sweep_from = next;
            shard.buckets.shrink_to(shard.buckets.len() * 2);
        }
    }

    /// Entries that rebuild the store as it is now. The call is cheap, and the work is in draining the result.
    pub fn replay(&self) -> impl Iterator<Item = LedgerEntry> + Send + use<> {
        let time = self.time;
        let live = move |shard: Arc<Shard>| {
            let live = shard.buckets.iter().filter(|(_, stored)| time.now.at < stored.forget_at);
            let record = |(key, stored): (&BucketKey, &Stored)| Record {
                key: key.clone(),
                forget_at: stored.forget_at,
                is_difference: false,
                state: stored.bucket.clone(),
            };
            live.map(record).collect::<Vec<_>>()
        };
        let (mut records, mut is_first) = (self.shards.clone().into_iter().flat_map(live), true);
        std::iter::from_fn(move || {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while bytes < CHUNK_BYTES
                && let Some(record) = records.next()
            {
                bytes += record.key.values.len() + record.state.len();
                chunk.push(record);
            }
            (std::mem::take(&mut is_first) || !chunk.is_empty())
                .then_some(LedgerEntry { time, records: chunk })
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

    fn live(&self) -> impl Iterator<Item = (&BucketKey, &Stored)> {
        self.shards
            .iter()
            .flat_map(|shard| &shard.buckets)
            .filter(|(_, stored)| self.time.now.at < stored.forget_at)
    }

    /// Every live bucket, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&BucketKey, Bucket)> {
        self.live().map(|(key, stored)| (key, decode(&stored.bucket)))
    }

    /// Equal on replicas that have applied the same entries.
    pub fn digest(&self) -> u64 {
        let hasher = seeded_hasher(0);
        let digests =
            self.live().map(|(key, stored)| hasher.hash_one((key, stored.forget_at, &stored.bucket)));
        digests.fold(hasher.hash_one(self.time.now.at), u64::wrapping_add)
    }
}

impl Committed for BucketStore {
    fn load(&self, key: &BucketKey, now: Moment) -> Option<Bucket> {
        let stored = self.shards[self.shard_of(key)].buckets.get(key)?;
        (now < stored.forget_at).then(|| decode(&stored.bucket))
    }

    fn live_buckets(&self, space: KeySpace) -> usize {
        self.counts.get(&space).copied().unwrap_or_default()
    }
}
