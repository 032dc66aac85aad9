//! The leader's copies of the buckets in use, which run ahead of what Raft has committed.

use std::collections::VecDeque;

use allot_rules::{BucketKey, KeySpace, Limit};
use foldhash::fast::SeedableRandomState;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::bucket::{Bucket, Difference};
use super::copies::Copies;
use crate::bounds::WORKING_COPY_IDLE;
use crate::units::{Moment, Now};

/// The buckets as Raft has committed them.
pub trait Committed {
    /// `None` if the bucket was never stored, or its `forget_at` has come.
    fn load(&self, key: &BucketKey, now: Moment) -> Option<Bucket>;

    fn live_buckets(&self, space: KeySpace) -> usize;
}

/// The new state of one bucket, for the log.
#[derive(Debug)]
pub struct Change<'a> {
    pub key: &'a BucketKey,
    /// From then on the bucket is full and has nothing out, so it is as good as absent.
    pub forget_at: Moment,
    pub state: State<'a>,
}

#[derive(Debug)]
pub enum State<'a> {
    Whole(&'a Bucket),
    Difference(Difference),
}

/// The round of changes that is open, and the last that is committed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rounds {
    pub open: u64,
    pub committed: u64,
}

/// A place in the working set. It lasts until the next eviction.
pub(super) type Place = usize;

#[derive(Debug)]
pub(super) struct Copy {
    pub key: BucketKey,
    pub bucket: Bucket,
    /// The stored bucket's `forget_at`, if this leader has logged it.
    stored_until: Option<Moment>,
    /// The round of changes that has, or will have, its latest state.
    round: u64,
    /// Tokens that the next leader might not know of, for each round that is not committed.
    at_risk: SmallVec<[(u64, u64); 1]>,
    used_at: Moment,
    debt: u64,
}

impl Copy {
    /// Reads a word from each of its parts.
    #[inline]
    pub fn warm(&self) {
        let Bucket { balance, holdings, live } = &self.bucket;
        let holding = holdings.first().map(|holding| (holding.reported_at, holding.live.session));
        std::hint::black_box((
            self.key.space,
            self.round,
            balance.meter.used(),
            balance.limit.count,
            live.held,
            holding,
        ));
    }
}

#[derive(Debug)]
pub(super) struct WorkingSet {
    copies: Copies,
    changed: Vec<Place>,
    /// Each copy once, with the time from which it may be idle.
    evictions: VecDeque<(Moment, Place)>,
    round: u64,
    committed_round: u64,
    pub is_urgent: bool,
    /// How many buckets each round that is not committed has made, by rule.
    created: HashMap<KeySpace, SmallVec<[(u64, usize); 4]>, SeedableRandomState>,
    /// The sum of the copies'.
    pub debt: u64,
}

impl WorkingSet {
    pub fn new(hasher: SeedableRandomState) -> Self {
        Self {
            created: HashMap::with_hasher(hasher.clone()),
            copies: Copies::new(hasher),
            changed: Vec::new(),
            evictions: VecDeque::new(),
            round: 1,
            committed_round: 0,
            is_urgent: false,
            debt: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.copies.len()
    }

    pub fn warm<'k>(&self, keys: impl Iterator<Item = &'k BucketKey>) {
        self.copies.warm(keys);
    }

    pub fn peek(&self, key: &BucketKey) -> Option<&Bucket> {
        self.copies.find(key).map(|place| &self.copies[place].bucket)
    }

    /// The place of a bucket that exists, marked as changed.
    pub fn find(&mut self, key: &BucketKey, now: Moment, committed: &impl Committed) -> Option<Place> {
        let place = match self.copies.find(key) {
            Some(place) => place,
            None => self.insert(key, committed.load(key, now)?, now),
        };
        Some(self.touch(place, now))
    }

    /// Buckets of a rule that are not committed yet.
    pub fn created(&self, space: KeySpace) -> usize {
        self.created.get(&space).into_iter().flatten().map(|(_, count)| count).sum()
    }

    pub fn set_committed(&mut self, round: u64) {
        self.committed_round = round;
        self.created.retain(|_, rounds| {
            rounds.retain(|(made_in, _)| *made_in > round);
            !rounds.is_empty()
        });
    }

    pub fn create(&mut self, key: &BucketKey, limit: &Limit, now: Now) -> Place {
        let rounds = self.created.entry(key.space).or_default();
        match rounds.last_mut() {
            Some((round, count)) if *round == self.round => *count += 1,
            _ => rounds.push((self.round, 1)),
        }
        let place = self.insert(key, Bucket::full(limit, now), now.at);
        self.touch(place, now.at)
    }

    fn insert(&mut self, key: &BucketKey, bucket: Bucket, now: Moment) -> Place {
        let copy = Copy {
            key: key.clone(),
            bucket,
            stored_until: None,
            round: 0,
            at_risk: SmallVec::new(),
            used_at: now,
            debt: 0,
        };
        let place = self.copies.insert(Box::new(copy));
        self.evictions.push_back((now + WORKING_COPY_IDLE, place));
        place
    }

    fn touch(&mut self, place: Place, now: Moment) -> Place {
        let copy = &mut self.copies[place];
        copy.used_at = now;
        if copy.round != self.round {
            copy.round = self.round;
            self.changed.push(place);
        }
        place
    }

    pub fn at(&mut self, place: Place) -> &mut Copy {
        &mut self.copies[place]
    }

    pub const fn rounds(&self) -> Rounds {
        Rounds { open: self.round, committed: self.committed_round }
    }

    /// How many of a bucket's tokens have been handed out ahead of the commit.
    pub fn at_risk(&mut self, place: Place) -> u64 {
        let at_risk = &mut self.copies[place].at_risk;
        at_risk.retain(|(round, _)| *round > self.committed_round);
        at_risk.iter().map(|(_, tokens)| tokens).sum()
    }

    /// Whether an answer that moves `tokens` can be sent ahead of its commit, which then counts against later ones.
    pub fn risk(&mut self, place: Place, tokens: u64) -> bool {
        let total = self.at_risk(place).saturating_add(tokens);
        let Copy { bucket, at_risk, stored_until, .. } = &mut self.copies[place];
        let room = bucket.whole_budget().uncommitted();
        if total > room {
            return false;
        }
        // Early, to leave room for what comes during the commit. Most cold keys are not seen again that soon.
        self.is_urgent |= tokens > 0 && total > room / if stored_until.is_some() { 8 } else { 2 };
        match at_risk.last_mut() {
            Some((round, sum)) if *round == self.round => *sum += tokens,
            _ => at_risk.push((self.round, tokens)),
        }
        true
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Ends the round, and returns its number.
    pub fn take_changes(&mut self, now: Moment, mut log: impl FnMut(Change<'_>)) -> u64 {
        for place in self.changed.drain(..) {
            let copy = &mut self.copies[place];
            let debt = (-copy.bucket.pool()).whole();
            self.debt = self.debt.wrapping_add(debt).wrapping_sub(std::mem::replace(&mut copy.debt, debt));
            let forget_at = copy.bucket.forget_at(now);
            let is_stored = copy.stored_until.replace(forget_at).is_some_and(|until| now < until);
            let difference = copy.bucket.take_difference(is_stored);
            let state = difference.map_or(State::Whole(&copy.bucket), State::Difference);
            log(Change { key: &copy.key, forget_at, state });
        }
        self.is_urgent = false;
        self.round += 1;
        self.round - 1
    }

    /// Drops idle copies that the committed buckets have caught up with.
    pub fn evict(&mut self, now: Moment) {
        while let Some((_, place)) = self.evictions.pop_front_if(|(at, _)| *at <= now) {
            let copy = &self.copies[place];
            if copy.round <= self.committed_round && now.since(copy.used_at) >= WORKING_COPY_IDLE / 2 {
                self.debt = self.debt.wrapping_sub(copy.debt);
                self.copies.remove(place);
            } else {
                self.evictions.push_back((now + WORKING_COPY_IDLE, place));
            }
        }
        if self.copies.is_sparse() {
            self.copies.compact(self.evictions.iter_mut().map(|(_, place)| place));
            self.evictions.shrink_to_fit();
            let places = self.evictions.iter().map(|&(_, place)| place);
            self.changed = places.filter(|&place| self.copies[place].round == self.round).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use allot_rules::{KeyValues, RuleId};

    use super::*;
    use crate::testing::{START, limit, millis};

    #[test]
    fn the_room_of_a_flood_is_given_back_and_the_copies_in_use_are_kept() {
        let space = KeySpace { rule: RuleId(1), generation: 0, shadow: false };
        let key = |number: u64| BucketKey { space, values: KeyValues::from_slice(&number.to_le_bytes()) };
        let mut working = WorkingSet::new(crate::seeded_hasher(1));
        (0..20_000).for_each(|number| _ = working.create(&key(number), &limit(1, 1), START));
        let later = START + millis(4000);
        working.create(&key(20_000), &limit(7, 1), later);
        let round = working.take_changes(later.at, |_| ());
        working.set_committed(round);
        working.create(&key(20_001), &limit(8, 1), later);

        working.evict(START.at + WORKING_COPY_IDLE);
        assert!(working.evictions.capacity() < 100 && !working.copies.is_sparse());
        let count_of = |number| working.peek(&key(number)).map(|bucket| bucket.balance.limit.count);
        assert_eq!([0, 20_000, 20_001].map(count_of), [None, Some(7), Some(8)]);
        let mut logged = Vec::new();
        working.take_changes(later.at, |change| logged.push(change.key.clone()));
        assert_eq!(logged, [key(20_001)]);
    }
}
