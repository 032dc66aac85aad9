//! Every purse of an edge in one flat array, two to a cache line, which threads search without a lock.
//!
//! It is only a cache. A bucket that has no purse here is decided by its wallet, so a search may give up, and a
//! till that is too full or too empty is simply replaced: wallets move to the new one as they are next used.
//!
//! `tests/races.rs` builds this file, `purse.rs` and `word.rs` on loom's atomics.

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
pub struct Print(pub u64, pub u64);

/// The print of a free place. A bucket that chances to have it gets no purse.
const BLANK: Print = Print(0, 0);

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
        self.0[2].load(Acquire) == print.0 && self.0[3].load(Acquire) == print.1
    }

    /// `None` if the place is free.
    pub fn print(self) -> Option<Print> {
        Some(Print(self.0[2].load(Acquire), self.0[3].load(Acquire))).filter(|print| *print != BLANK)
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
    /// Leaves as many bits of a hash as there are lines with homes.
    home_shift: u32,
    /// Made when first needed.
    lanes: [OnceBox<Box<[AtomicU64]>>; PURSE_STRIPES],
    lane_words: usize,
    /// Four words for each place, made when first needed.
    outlooks: OnceBox<Box<[AtomicU64]>>,
    is_replaced: AtomicBool,
    // Written often, so kept off the cache lines above.
    taken: CachePadded<AtomicUsize>,
    free_stripes: Mutex<FreeStripes>,
}

/// A till as one thread searches it, with what every search needs worked out once.
#[derive(Clone, Copy)]
pub struct View<'t> {
    till: &'t Till,
    lines: &'t [[AtomicU64; WORDS_PER_LINE]],
    home_shift: u32,
    /// The thread's stripe of each busy purse, as far as there were any when the view was taken.
    pub lane: &'t [AtomicU64],
}

#[inline(always)]
fn home_line(Print(low, high): Print, home_shift: u32) -> usize {
    // Prints of keys that count up lie evenly spaced, which would crowd some homes.
    let spread = (low ^ high.rotate_left(16)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (spread >> home_shift) as usize
}

impl<'t> View<'t> {
    /// The place with this print, and its word from before the print was read. If the place has changed hands in
    /// between, the word is of a past generation.
    #[inline(always)]
    pub fn find(self, print: Print) -> Option<(Place<'t>, Word)> {
        let line = self.lines.get(home_line(print, self.home_shift))?;
        // With no branch, since which of the two it is cannot be guessed.
        let place = Place(&line.as_chunks().0[usize::from(line[2].load(Relaxed) != print.0)]);
        let word = Word(place.word().load(Acquire));
        if place.has(print) {
            return Some((place, word));
        }
        self.till.search(print)
    }
}

impl Till {
    /// `homes` is a power of two, and at least four.
    pub fn new(homes: usize) -> Self {
        // Zeroed, so that the system maps the pages as they are first used and no request waits for them all.
        let words: Box<[AtomicU64]> =
            zeroed_words((homes + TILL_PLACES_SEARCHED) * WORDS_PER_PLACE + WORDS_PER_LINE);
        let stripes = MAX_STRIPED_PURSES.min(homes / 2);
        Self {
            start: (words.as_ptr().addr() / size_of::<u64>()).wrapping_neg() % WORDS_PER_LINE,
            words,
            home_shift: u64::BITS - (homes / 2).ilog2(),
            lanes: Default::default(),
            // With a gap, so that no two lanes share a cache line.
            lane_words: stripes + size_of::<CachePadded<u8>>() / size_of::<u64>(),
            outlooks: OnceBox::default(),
            is_replaced: AtomicBool::new(false),
            taken: CachePadded::default(),
            free_stripes: Mutex::new(FreeStripes { returned: Vec::new(), never_taken: 0..stripes as u32 }),
        }
    }

    pub const fn homes(&self) -> usize {
        2 << (u64::BITS - self.home_shift)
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

    #[inline(always)]
    pub fn view(&self, thread: usize) -> View<'_> {
        let lines = self.words[self.start..].as_chunks().0;
        View { till: self, lines, home_shift: self.home_shift, lane: self.lane(thread) }
    }

    /// The numbers of the places where a purse with this print can be.
    fn near_home(&self, print: Print) -> Range<usize> {
        let home = 2 * home_line(print, self.home_shift);
        home..home + TILL_PLACES_SEARCHED
    }

    #[cold]
    fn search(&self, print: Print) -> Option<(Place<'_>, Word)> {
        let places = self.near_home(print).map(|number| self.place(number));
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
        let number = self.near_home(print).filter(|_| print != BLANK).find(is_taken)?;
        self.set_print(number, print);
        self.taken.fetch_add(1, Relaxed);
        Some(number)
    }

    pub fn free(&self, number: usize) {
        self.set_print(number, BLANK);
        // With an amount, since a word of zero says that the place was never taken.
        let word = self.place(number).word();
        word.swap(Word(word.load(Relaxed)).next(Word::FREE, 1).0, AcqRel);
        self.taken.fetch_sub(1, Relaxed);
    }

    fn set_print(&self, number: usize, Print(low, high): Print) {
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

    /// For each busy purse, one of the words that stand in for its own. A thread's lie together.
    #[inline(always)]
    pub fn lane(&self, thread: usize) -> &[AtomicU64] {
        self.lanes[thread % PURSE_STRIPES].get().map_or(&[], |lane| lane)
    }

    pub fn take_stripes(&self) -> Option<u32> {
        for lane in &self.lanes {
            lane.get_or_init(|| Box::new(zeroed_words(self.lane_words)));
        }
        let mut free = self.free_stripes.lock();
        free.returned.pop().or_else(|| free.never_taken.next())
    }

    pub fn free_stripes(&self, number: u32) {
        self.free_stripes.lock().returned.push(number);
    }
}
