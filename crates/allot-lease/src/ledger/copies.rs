//! Where the working copies are kept.
//!
//! A flood of keys makes a million of them in seconds. Each is boxed and the index holds only numbers, so growing
//! never moves or reads a copy, which would stall the leader, and the memory goes back when the flood has passed.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use allot_rules::BucketKey;
use foldhash::fast::SeedableRandomState;
use hashbrown::HashTable;

use super::working::{Copy, Place};

/// So many copies are also moved in well under a heartbeat.
const LEAST_WORTH_COMPACTING: usize = 16_384;

#[derive(Debug)]
pub(super) struct Copies {
    hasher: SeedableRandomState,
    /// Each key's hash, and its place.
    index: HashTable<(u32, u32)>,
    places: Vec<Option<Box<Copy>>>,
    vacant: Vec<u32>,
}

/// The table uses both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Copies {
    pub const fn new(hasher: SeedableRandomState) -> Self {
        Self { hasher, index: HashTable::new(), places: Vec::new(), vacant: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn find(&self, key: &BucketKey) -> Option<Place> {
        let hash = self.hasher.hash_one(key) as u32;
        let found =
            self.index.find(widen(hash), |&(known, at)| known == hash && self[at as Place].key == *key);
        found.map(|&(_, place)| place as Place)
    }

    /// Brings the keys' copies into the processor's cache. It can wait for many at once here, and for one at a time in
    /// the work that follows.
    pub fn warm<'k>(&self, keys: impl Iterator<Item = &'k BucketKey>) {
        let hashes: Vec<_> = keys.map(|key| self.hasher.hash_one(key) as u32).collect();
        let place_of = |hash| Some(self.index.find(widen(hash), |&(known, _)| known == hash)?.1);
        let places: Vec<_> = hashes.into_iter().filter_map(place_of).collect();
        places.into_iter().for_each(|place| self[place as Place].warm());
    }

    pub fn insert(&mut self, copy: Box<Copy>) -> Place {
        let hash = self.hasher.hash_one(&copy.key) as u32;
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.places.push(None);
            self.places.len() as u32 - 1
        });
        self.places[place as Place] = Some(copy);
        self.index.insert_unique(widen(hash), (hash, place), |&(hash, _)| widen(hash));
        place as Place
    }

    pub fn remove(&mut self, place: Place) {
        let hash = self.hasher.hash_one(&self[place].key) as u32;
        if let Ok(found) = self.index.find_entry(widen(hash), |&(_, at)| at as Place == place) {
            found.remove();
        }
        self.places[place] = None;
        self.vacant.push(place as u32);
    }

    /// Gives back the room of a flood that has passed. `held` is every place in use, and each may move.
    pub fn compact<'p>(&mut self, held: impl Iterator<Item = &'p mut Place>) {
        let mut old = std::mem::replace(self, Self::new(self.hasher.clone()));
        for place in held {
            *place = self.insert(old.places[*place].take().expect("each place is given once"));
        }
    }

    pub fn is_sparse(&self) -> bool {
        self.places.len() > LEAST_WORTH_COMPACTING.max(16 * self.len())
            && self.len() <= LEAST_WORTH_COMPACTING
    }
}

impl Index<Place> for Copies {
    type Output = Copy;

    fn index(&self, place: Place) -> &Copy {
        self.places[place].as_deref().expect("a place is not used after an eviction")
    }
}

impl IndexMut<Place> for Copies {
    fn index_mut(&mut self, place: Place) -> &mut Copy {
        self.places[place].as_deref_mut().expect("a place is not used after an eviction")
    }
}
