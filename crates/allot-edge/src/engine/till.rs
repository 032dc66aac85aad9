//! Every purse of an edge in one flat array, two to a cache line, which threads search without a lock.
//!
//! It is only a cache. A bucket that has no purse here is decided by its wallet, so a search may give up, and a
//! till that is too full or too empty is simply replaced: wallets move to the new one as they are next used.
//!
//! `tests/races.rs` builds this file, `purse.rs` and `word.rs` on loom's atomics.

use std::num::NonZeroU128;
use std::ops::Range;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use super::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use super::bounds::{MAX_STRIPED_PURSES, PURSE_STRIPES, TILL_PLACES_SEARCHED};
use super::word::Word;
use super::{OnceBox, zeroed_words};

/// Names a bucket under one limit; see [`Printer`](super::print::Printer).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Print(pub NonZeroU128);

impl Print {
    #[inline(always)]
    const fn words(self) -> (u64, u64) {
        (self.0.get() as u64, (self.0.get() >> 64) as u64)
    }
}

const WORDS_PER_PLACE: usize = 4;
const WORDS_PER_LINE: usize = 2 * WORDS_PER_PLACE;

/// The room for one purse.
#[derive(Clone, Copy, Debug)]
pub struct Place<'t>(&'t [AtomicU64; WORDS_PER_PLACE]);

impl<'t> Place<'t> {
    #[inline(always)]
    pub fn word(self) -> &'t AtomicU64 {
        &self.0[0]
    }

    #[inline(always)]
    pub fn tag(self) -> &'t AtomicU64 {
        &self.0[1]
    }

    #[inline(always)]
    fn has(self, print: Print) -> bool {
        self.0[2].load(Acquire) == print.words().0 && self.0[3].load(Acquire) == print.words().1
    }

    /// `None` if the place is free.
    pub fn print(self) -> Option<Print> {
        NonZeroU128::new(u128::from(self.0[2].load(Acquire)) | u128::from(self.0[3].load(Acquire)) << 64)
            .map(Print)
    }
}

/// The numbers of stripes that no purse has.
#[derive(Debug)]
struct FreeStripes {
    returned: Vec<u32>,
    never_taken: Range<u32>,
}

#[derive(Debug)]
pub struct Till {
    words: Box<[AtomicU64]>,
    /// The first word that starts a cache line.
    start: usize,
    /// Leaves as many bits of a hash as there are homes for.
    home_shift: u32,
    /// Made when first needed.
    lanes: OnceBox<Box<[AtomicU64]>>,
    lane_words: usize,
    /// Four words for each place, made when first needed.
    outlooks: OnceBox<Box<[AtomicU64]>>,
    is_replaced: AtomicBool,
    // Written often, so kept off the cache lines above.
    taken: CachePadded<AtomicUsize>,
    free_stripes: Mutex<FreeStripes>,
}

impl Till {
    /// `homes` is a power of two, and at least two.
    pub fn new(homes: usize) -> Self {
        // Zeroed, so that the system maps the pages as they are first used and no request waits for them all.
        let words: Box<[AtomicU64]> =
            zeroed_words((homes + TILL_PLACES_SEARCHED) * WORDS_PER_PLACE + WORDS_PER_LINE);
        let stripes = MAX_STRIPED_PURSES.min(homes / 2);
        Self {
            start: (words.as_ptr().addr() / size_of::<u64>()).wrapping_neg() % WORDS_PER_LINE,
            words,
            home_shift: u64::BITS - homes.ilog2(),
            lanes: OnceBox::default(),
            // With a gap, so that no two lanes share a cache line, and a purse's words do not share a cache set.
            lane_words: stripes + size_of::<CachePadded<u8>>() / size_of::<u64>(),
            outlooks: OnceBox::default(),
            is_replaced: AtomicBool::new(false),
            taken: CachePadded::default(),
            free_stripes: Mutex::new(FreeStripes { returned: Vec::new(), never_taken: 0..stripes as u32 }),
        }
    }

    pub const fn homes(&self) -> usize {
        1 << (u64::BITS - self.home_shift)
    }

    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    pub fn is_replaced(&self) -> bool {
        self.is_replaced.load(Relaxed)
    }

    /// Returns whether this call was the first.
    pub fn mark_replaced(&self) -> bool {
        !self.is_replaced.swap(true, Relaxed)
    }

    /// The number of the first place of a cache line.
    #[inline(always)]
    fn home(&self, print: Print) -> usize {
        // Prints of keys that count up lie evenly spaced, which would crowd some homes.
        let (low, high) = print.words();
        ((low ^ high.rotate_left(16)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> self.home_shift) as usize & !1
    }

    /// The place with this print, and its word from before the print was read. If the place has changed hands in
    /// between, the word is of a past generation.
    #[inline(always)]
    pub fn find(&self, print: Print) -> Option<(Place<'_>, Word)> {
        let home = self.home(print);
        let first = self.start + home * WORDS_PER_PLACE;
        let line: &[_; WORDS_PER_LINE] = self.words.get(first..first + WORDS_PER_LINE)?.first_chunk()?;
        // With no branch, since which of the two it is cannot be guessed.
        let place = Place(&line.as_chunks().0[usize::from(line[2].load(Relaxed) != print.words().0)]);
        let word = Word(place.word().load(Acquire));
        if place.has(print) {
            return Some((place, word));
        }
        self.search(home, print)
    }

    #[cold]
    fn search(&self, home: usize, print: Print) -> Option<(Place<'_>, Word)> {
        let places = (home..home + TILL_PLACES_SEARCHED).map(|number| self.place(number));
        let with_words = places.map(|place| (place, Word(place.word().load(Acquire))));
        with_words.take_while(|(_, word)| word.0 != 0).find(|(place, _)| place.has(print))
    }

    pub fn place(&self, number: usize) -> Place<'_> {
        Place(&self.words[self.start..].as_chunks().0[number])
    }

    /// Takes a free place, and returns its number.
    pub fn take(&self, print: Print) -> Option<usize> {
        let shut = |word| (Word(word).kind() == Word::FREE).then(|| Word(word).next(Word::SHUT, 0).0);
        let is_taken =
            |number: &usize| self.place(*number).word().fetch_update(AcqRel, Acquire, shut).is_ok();
        let number = (self.home(print)..).take(TILL_PLACES_SEARCHED).find(is_taken)?;
        self.set_print(number, print.words());
        self.taken.fetch_add(1, Relaxed);
        Some(number)
    }

    pub fn free(&self, number: usize) {
        self.set_print(number, (0, 0));
        // With an amount, since a word of zero says that the place was never taken.
        let word = self.place(number).word();
        word.swap(Word(word.load(Relaxed)).next(Word::FREE, 1).0, AcqRel);
        self.taken.fetch_sub(1, Relaxed);
    }

    fn set_print(&self, number: usize, (low, high): (u64, u64)) {
        let Place([.., first, second]) = self.place(number);
        first.store(low, Release);
        second.store(high, Release);
    }

    /// Where a purse keeps its wallet's outlook, if any does.
    #[inline]
    pub fn outlook(&self, place: Place<'_>) -> Option<&[AtomicU64; 4]> {
        let first_word =
            (place.0.as_ptr().addr() - self.words[self.start..].as_ptr().addr()) / size_of::<AtomicU64>();
        self.outlooks.get()?[first_word..].first_chunk()
    }

    /// Has purses keep outlooks from now on. An edge that writes no reply headers is spared them.
    #[inline]
    pub fn keep_outlooks(&self) {
        self.outlooks.get_or_init(|| Box::new(zeroed_words(self.words.len())));
    }

    /// One of the words that stand in for that of a busy purse. It lies among others of the same thread's.
    #[inline(always)]
    pub fn stripe(&self, number: u32, thread: usize) -> Option<&AtomicU64> {
        self.lanes.get()?.get(thread % PURSE_STRIPES * self.lane_words + number as usize)
    }

    pub fn take_stripes(&self) -> Option<u32> {
        self.lanes.get_or_init(|| Box::new(zeroed_words(PURSE_STRIPES * self.lane_words)));
        let mut free = self.free_stripes.lock();
        free.returned.pop().or_else(|| free.never_taken.next())
    }

    pub fn free_stripes(&self, number: u32) {
        self.free_stripes.lock().returned.push(number);
    }
}
