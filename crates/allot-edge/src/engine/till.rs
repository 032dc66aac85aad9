//! Every purse of an edge in one flat array, two to a cache line, which threads search without a lock.
//!
//! It is only a cache. A bucket that has no purse here is decided by its wallet, so a search may give up, and a
//! till that is too full or too empty is simply replaced: wallets move to the new one as they are next used.
//!
//! `tests/races.rs` builds this file, `purse.rs` and `word.rs` on loom's atomics.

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

const WORDS_PER_PLACE: usize = 4;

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
    pub fn print(self) -> Print {
        Print(self.0[2].load(Acquire), self.0[3].load(Acquire))
    }
}

/// Once threads have fought over a purse's word, each gets a word on a cache line of its own.
#[derive(Debug, Default)]
pub struct Stripes {
    pub words: [CachePadded<AtomicU64>; PURSE_STRIPES],
    /// For reply headers, whose writers would otherwise fight over the wallet's lock.
    pub remaining: AtomicU64,
    pub until_full_ns: AtomicU64,
}

#[derive(Debug)]
pub struct Till {
    words: Box<[AtomicU64]>,
    /// The first word at which no place straddles two cache lines.
    start: usize,
    /// Leaves as many bits of a hash as there are homes for.
    home_shift: u32,
    stripes: Box<[OnceBox<Stripes>]>,
    is_replaced: AtomicBool,
    // Written often, so kept off the cache lines above.
    taken: CachePadded<AtomicUsize>,
    free_stripes: Mutex<Vec<u32>>,
}

impl Till {
    /// `homes` is a power of two, and at least two.
    pub fn new(homes: usize) -> Self {
        // Zeroed, so that the system maps the pages as they are first used and no request waits for them all.
        let words: Box<[AtomicU64]> = zeroed_words((homes + TILL_PLACES_SEARCHED) * WORDS_PER_PLACE);
        let stripes = MAX_STRIPED_PURSES.min(homes / 2);
        Self {
            start: (words.as_ptr().addr() / size_of::<u64>()).wrapping_neg() % WORDS_PER_PLACE,
            words,
            home_shift: u64::BITS - homes.ilog2(),
            stripes: (0..stripes).map(|_| OnceBox::default()).collect(),
            is_replaced: AtomicBool::new(false),
            taken: CachePadded::default(),
            free_stripes: Mutex::new((0..stripes as u32).collect()),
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

    #[inline(always)]
    fn places(&self) -> &[[AtomicU64; WORDS_PER_PLACE]] {
        self.words[self.start..].as_chunks().0
    }

    pub fn place(&self, number: usize) -> Place<'_> {
        Place(&self.places()[number])
    }

    #[inline(always)]
    fn home(&self, Print(low, high): Print) -> usize {
        // Prints of keys that count up lie evenly spaced, which would crowd some homes.
        ((low ^ high.rotate_left(16)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> self.home_shift) as usize
    }

    /// The place with this print, and its word from before the print was read. If the place has changed hands in
    /// between, the word is of a past generation.
    #[inline(always)]
    pub fn find(&self, print: Print) -> Option<(Place<'_>, Word)> {
        for place in self.places().get(self.home(print)..)?.iter().take(TILL_PLACES_SEARCHED).map(Place) {
            let word = Word(place.word().load(Acquire));
            if place.print() == print {
                return Some((place, word));
            } else if word.0 == 0 {
                break;
            }
        }
        None
    }

    /// Takes a free place, and returns its number.
    pub fn take(&self, print: Print) -> Option<usize> {
        let shut = |word| (Word(word).kind() == Word::FREE).then(|| Word(word).next(Word::SHUT, 0).0);
        let is_taken =
            |number: &usize| self.place(*number).word().fetch_update(AcqRel, Acquire, shut).is_ok();
        let number = (self.home(print)..).take(TILL_PLACES_SEARCHED).find(is_taken)?;
        self.set_print(number, print);
        self.taken.fetch_add(1, Relaxed);
        Some(number)
    }

    pub fn free(&self, number: usize) {
        self.set_print(number, Print(0, 0));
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

    #[inline(always)]
    pub fn stripes(&self, number: u32) -> Option<&Stripes> {
        self.stripes.get(number as usize)?.get()
    }

    pub fn take_stripes(&self) -> Option<u32> {
        let number = self.free_stripes.lock().pop()?;
        self.stripes[number as usize].get_or_init(Box::default);
        Some(number)
    }

    pub fn free_stripes(&self, number: u32) {
        self.free_stripes.lock().push(number);
    }
}
