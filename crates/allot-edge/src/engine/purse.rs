//! Tokens that any thread can spend with one atomic operation.
//!
//! A purse is a cache of its wallet's tokens. Whoever locks the wallet sweeps the purse first and refills it last,
//! so the wallet's logic always sees every token, and a thread that finds the purse empty goes to the wallet.

use std::sync::OnceLock;
#[cfg(not(loom))]
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use allot_lease::{Moment, Price};
use crossbeam_utils::CachePadded;
#[cfg(loom)]
use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

// A word holds tokens in its low bits and a signed count of requests in the rest, so one operation does both.
// Nothing else is published through it, so every ordering is relaxed.
const TOKEN_BITS: u32 = 40;
const TOKENS: u64 = (1 << TOKEN_BITS) - 1;
const ONE_REQUEST: u64 = 1 << TOKEN_BITS;
/// A word with this many requests counted takes no more until it is swept.
const COUNT_FULL: i64 = 1 << 62;
/// Leaves room for the tokens that threads give back after a sweep.
const MAX_LENT: u64 = 1 << 32;

const STRIPES: usize = if cfg!(loom) { 2 } else { 16 };
/// Collisions between two refills that make a purse worth its two kilobytes of stripes.
const CONTENDED: u32 = if cfg!(loom) { 0 } else { 16 };

#[derive(Debug, Default)]
pub struct Purse {
    word: AtomicU64,
    valid_until: AtomicU64,
    /// Of the limit that the tokens were granted under.
    fingerprint: AtomicU64,
    /// Once threads have fought over `word`, each spends from a cache line of its own.
    stripes: OnceLock<Box<[CachePadded<AtomicU64>; STRIPES]>>,
    collisions: AtomicU32,
}

/// Where a payment came from, so that it can be put back.
#[derive(Clone, Copy, Debug)]
pub struct Receipt<'a> {
    word: &'a AtomicU64,
    change: u64,
}

impl Receipt<'_> {
    /// Safe at any time: if the purse has been swept since, the next sweep finds a negative spend.
    pub fn undo(self) {
        self.word.fetch_sub(self.change, Relaxed);
    }
}

/// What a sweep found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Swept {
    pub tokens_left: u64,
    pub requests: i64,
}

impl Purse {
    /// Pays for one request, or for none if `is_peek`. `thread` is called only if the purse is striped.
    #[inline]
    pub fn pay(
        &self,
        price: Price,
        is_peek: bool,
        fingerprint: u64,
        now: Moment,
        thread: impl FnOnce() -> usize,
    ) -> Option<Receipt<'_>> {
        if self.fingerprint.load(Relaxed) != fingerprint || self.valid_until.load(Relaxed) <= now.0 {
            return None;
        }
        let word = self.stripes.get().map_or(&self.word, |stripes| &stripes[thread() % STRIPES]);
        let change = if is_peek { 0 } else { ONE_REQUEST.wrapping_sub(price.spends) };
        let mut seen = word.load(Relaxed);
        while seen & TOKENS >= price.needs && (seen as i64) < COUNT_FULL {
            match word.compare_exchange(seen, seen.wrapping_add(change), Relaxed, Relaxed) {
                Ok(_) => return Some(Receipt { word, change }),
                Err(newer) if self.note_collision() => seen = newer,
                Err(_) => break,
            }
        }
        None
    }

    /// Returns whether to try again here, rather than go to the wallet and have the purse striped.
    #[cold]
    fn note_collision(&self) -> bool {
        self.stripes.get().is_some() || self.collisions.fetch_add(1, Relaxed) < CONTENDED
    }

    fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        let stripes =
            self.stripes.get().into_iter().flat_map(|stripes| stripes.iter().map(|stripe| &**stripe));
        stripes.chain([&self.word])
    }

    /// What a sweep would find, give or take what other threads are doing.
    pub fn tokens_left(&self) -> u64 {
        self.words().map(|word| word.load(Relaxed) & TOKENS).sum()
    }

    /// Empties the purse. Only the holder of the wallet's lock may call it.
    pub fn sweep(&self) -> Swept {
        let found = self.words().filter(|word| word.load(Relaxed) != 0).map(|word| word.swap(0, Relaxed));
        found.fold(Swept::default(), |sum, word| Swept {
            tokens_left: sum.tokens_left + (word & TOKENS),
            requests: sum.requests + (word as i64 >> TOKEN_BITS),
        })
    }

    /// Puts in up to `tokens`, and returns how many. Only the holder of the wallet's lock may call it.
    pub fn refill(
        &self,
        tokens: u64,
        valid_until: Moment,
        fingerprint: u64,
        thread: impl FnOnce() -> usize,
    ) -> u64 {
        let tokens = tokens.min(MAX_LENT);
        if tokens == 0 {
            return 0;
        }
        // Every spender reads these, so an idle write would cost each of them a cache miss.
        for (term, value) in [(&self.fingerprint, fingerprint), (&self.valid_until, valid_until.0)] {
            if term.load(Relaxed) != value {
                term.store(value, Relaxed);
            }
        }
        if self.collisions.load(Relaxed) > 0 && self.collisions.swap(0, Relaxed) >= CONTENDED {
            self.stripes.get_or_init(Box::default);
        }
        let Some(stripes) = self.stripes.get() else {
            self.word.fetch_add(tokens, Relaxed);
            return tokens;
        };
        // The caller ran out, so it gets half, and the rest is spread.
        let each = tokens / (2 * STRIPES as u64);
        let own = thread() % STRIPES;
        for (index, stripe) in stripes.iter().enumerate() {
            stripe.fetch_add(if index == own { tokens - each * (STRIPES as u64 - 1) } else { each }, Relaxed);
        }
        tokens
    }
}

#[cfg(all(test, loom))]
mod races {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    /// Two spenders, one of which takes its payment back, against a wallet that sweeps and refills.
    #[test]
    fn no_token_is_made_or_lost() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let purse = Arc::new(Purse::default());
            purse.refill(5, Moment::NEVER, 7, || 0);
            let spender = |index: usize, keeps: bool| {
                let purse = purse.clone();
                thread::spawn(move || match purse.pay(Price::new(3, false), false, 7, Moment(0), || index) {
                    Some(_) if keeps => 1,
                    Some(receipt) => (receipt.undo(), 0).1,
                    None => 0,
                })
            };
            let spenders = [spender(0, true), spender(1, false)];
            let first = purse.sweep();
            purse.refill(first.tokens_left, Moment::NEVER, 7, || 0);
            let admitted: i64 = spenders.into_iter().map(|spender| spender.join().unwrap()).sum();
            let last = purse.sweep();
            assert_eq!(first.requests + last.requests, admitted);
            assert_eq!(last.tokens_left, 5 - 3 * admitted as u64);
        });
    }
}
