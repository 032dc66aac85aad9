//! Resting wallets, at a fraction of the memory that they take in the table.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allot_lease::{Moment, Resting};
use allot_rules::BucketKey;
use bincode::config::standard;
use foldhash::fast::SeedableRandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;
use serde::Deserialize;

use super::table::KeyRef;
use crate::bounds::ATTIC_SHELVES;

struct Kept {
    /// From then on a new wallet would do as well.
    until: Moment,
    /// The key, then the wallet. Encoded, they take two thirds of the room.
    bytes: Box<[u8]>,
}

impl Kept {
    fn read<'a, T: Deserialize<'a>>(&'a self) -> T {
        bincode::serde::borrow_decode_from_slice(&self.bytes, standard()).expect("`put` encoded it").0
    }
}

pub struct Attic {
    hasher: SeedableRandomState,
    shelves: Box<[Mutex<HashTable<Kept>>]>,
    len: AtomicUsize,
}

impl Attic {
    pub fn new(hasher: SeedableRandomState) -> Self {
        Self { hasher, shelves: (0..ATTIC_SHELVES).map(|_| Mutex::default()).collect(), len: 0.into() }
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    fn hash_of(&self, kept: &Kept) -> u64 {
        self.hasher.hash_one(kept.read::<KeyRef<'_>>())
    }

    /// By the middle of the hash, since its table uses both ends.
    fn shelf(&self, hash: u64) -> &Mutex<HashTable<Kept>> {
        &self.shelves[(hash >> 32) as usize % ATTIC_SHELVES]
    }

    /// Keeps a wallet, which `leave` takes out of the table. No [`take`](Self::take) sees it in both places.
    pub fn put(&self, key: &BucketKey, resting: Resting, until: Moment, leave: impl FnOnce()) {
        let key = KeyRef::from(key);
        let bytes = bincode::serde::encode_to_vec((key, resting), standard()).expect("both are plain data");
        // A copy, since the allocator need not shrink the vector in place.
        let (kept, hash) = (Kept { until, bytes: bytes.as_slice().into() }, self.hasher.hash_one(key));
        let mut shelf = self.shelf(hash).lock();
        shelf.insert_unique(hash, kept, |kept| self.hash_of(kept));
        self.len.fetch_add(1, Relaxed);
        leave();
    }

    /// Gives the bucket's wallet, if it rests here, to `enter`. Other callers for the bucket wait until that returns.
    pub fn take<R>(&self, key: KeyRef<'_>, enter: impl FnOnce(Option<Resting>) -> R) -> R {
        let hash = self.hasher.hash_one(key);
        let mut shelf = self.shelf(hash).lock();
        let found = shelf.find_entry(hash, |kept| key == kept.read()).ok();
        enter(found.map(|found| {
            self.len.fetch_sub(1, Relaxed);
            found.remove().0.read::<(KeyRef<'_>, Resting)>().1
        }))
    }

    /// Drops from one shelf the wallets whose time has come, and up to `excess` more.
    pub fn sweep(&self, turn: usize, now: Moment, mut excess: usize) {
        let mut shelf = self.shelves[turn % ATTIC_SHELVES].lock();
        let before = shelf.len();
        shelf.retain(|kept| {
            let is_kept = now < kept.until && excess == 0;
            excess = excess.saturating_sub(1);
            is_kept
        });
        self.len.fetch_sub(before - shelf.len(), Relaxed);
        if shelf.len() < shelf.capacity() / 4 {
            shelf.shrink_to_fit(|kept| self.hash_of(kept));
        }
    }
}
