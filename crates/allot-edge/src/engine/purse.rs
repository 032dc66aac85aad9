//! Tokens that any thread can spend with one atomic operation, and a refusal that any can repeat.
//!
//! A purse is a cache of its wallet. Whoever locks the wallet sweeps the purse first and refills it last, so the
//! wallet's logic always sees every token, and a thread to which the purse has no answer goes to the wallet.
//!
//! `tests/races.rs` builds this file on loom's atomics.

use std::time::Duration;

use allot_lease::{Moment, Price};
use crossbeam_utils::CachePadded;

use super::OnceBox;
use super::atomic::Ordering::Relaxed;
use super::atomic::{AtomicU32, AtomicU64};
use super::bounds::{COLLISIONS_BEFORE_STRIPING, PURSE_STRIPES};

// A word holds tokens in its low bits and a signed count of requests in the rest, so one operation does both.
// Nothing else is published through it, so every ordering is relaxed.
const TOKEN_BITS: u32 = 40;
const TOKENS: u64 = (1 << TOKEN_BITS) - 1;
const ONE_REQUEST: u64 = 1 << TOKEN_BITS;
/// A word with this many requests counted takes no more until it is swept.
const COUNT_FULL: i64 = 1 << 62;
/// Leaves room for the tokens that threads give back after a sweep.
const MAX_LENT: u64 = 1 << 32;

// Values of `refuses_until` that are long past.
const UNKNOWN: u64 = 0;
const NEVER_REFUSES: u64 = 1;

/// In the order in which a check reads the fields.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Purse {
    /// Of the limit that the rest holds under.
    fingerprint: AtomicU64,
    valid_until: AtomicU64,
    /// Once threads have fought over `pocket`, each writes to a cache line of its own.
    stripes: OnceBox<Stripes>,
    pocket: Pocket,
    refuses_until: AtomicU64,
    retry_at: AtomicU64,
    refused_at: AtomicU64,
}

#[derive(Debug, Default)]
struct Pocket {
    word: AtomicU64,
    refusals: AtomicU32,
    collisions: AtomicU32,
}

#[derive(Debug, Default)]
struct Stripes {
    pockets: [CachePadded<Pocket>; PURSE_STRIPES],
    /// For reply headers, whose writers would otherwise fight over the wallet's lock.
    remaining: AtomicU64,
    until_full_ns: AtomicU64,
}

/// What a wallet puts in its purse.
#[derive(Clone, Copy, Debug)]
pub struct Loan {
    pub fingerprint: u64,
    pub tokens: u64,
    pub valid_until: Moment,
    pub outlook: Outlook,
}

/// What the wallet would say to a request for one token that the purse cannot pay for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    Unknown,
    /// It would pay, or ask the region.
    NeverRefuses,
    Refuses {
        until: Moment,
        retry_at: Moment,
    },
}

/// Where a payment came from, so that it can be put back.
#[derive(Clone, Copy, Debug)]
pub struct Receipt<'a> {
    word: &'a AtomicU64,
    change: u64,
}

impl Receipt<'_> {
    /// Safe at any time: if the purse has been swept since, the next sweep finds a negative spend.
    #[inline]
    pub fn undo(self) {
        self.word.fetch_sub(self.change, Relaxed);
    }
}

/// What a sweep found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Swept {
    pub tokens_left: u64,
    pub requests: i64,
    pub refusals: u32,
}

/// Every spender reads a purse's terms, so an idle write would cost each of them a cache miss.
fn publish(term: &AtomicU64, value: u64) {
    if term.load(Relaxed) != value {
        term.store(value, Relaxed);
    }
}

// Each `thread` gives the caller's number, and is called only if the purse is striped.
impl Purse {
    #[inline(always)]
    fn pocket(&self, thread: impl FnOnce() -> usize) -> &Pocket {
        self.stripes.get().map_or(&self.pocket, |stripes| &stripes.pockets[thread() % PURSE_STRIPES])
    }

    /// Pays for one request, or for none if `is_peek`.
    #[inline(always)]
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
        let word = &self.pocket(thread).word;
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

    #[inline]
    pub fn outlook(&self, fingerprint: u64, now: Moment) -> Outlook {
        match self.refuses_until.load(Relaxed) {
            _ if self.fingerprint.load(Relaxed) != fingerprint => Outlook::Unknown,
            NEVER_REFUSES => Outlook::NeverRefuses,
            until if until <= now.0 => Outlook::Unknown,
            until => Outlook::Refuses { until: Moment(until), retry_at: Moment(self.retry_at.load(Relaxed)) },
        }
    }

    #[inline]
    pub fn count_refusal(&self, now: Moment, thread: impl FnOnce() -> usize) {
        // The coarse clock moves seldom.
        publish(&self.refused_at, now.0);
        let refusals = &self.pocket(thread).refusals;
        if refusals.load(Relaxed) != refusals.fetch_add(1, Relaxed) {
            self.note_collision();
        }
    }

    /// When the last refusal was counted.
    pub fn refused_at(&self) -> Moment {
        Moment(self.refused_at.load(Relaxed))
    }

    /// Returns whether to try again here, rather than go to the wallet and have the purse striped.
    #[cold]
    fn note_collision(&self) -> bool {
        self.stripes.get().is_some()
            || self.pocket.collisions.fetch_add(1, Relaxed) + 1 < COLLISIONS_BEFORE_STRIPING
    }

    fn stripes(&self) -> &[CachePadded<Pocket>] {
        self.stripes.get().map_or(&[], |stripes| &stripes.pockets)
    }

    fn pockets(&self) -> impl Iterator<Item = &Pocket> {
        self.stripes().iter().map(|stripe| &**stripe).chain([&self.pocket])
    }

    /// What a sweep would find, give or take what other threads are doing.
    pub fn tokens_left(&self) -> u64 {
        self.pockets().map(|pocket| pocket.word.load(Relaxed) & TOKENS).sum()
    }

    /// The bucket's tokens and the time until it is full, as of the last refill. Only a striped purse keeps them.
    pub fn estimate(&self) -> Option<(u64, Duration)> {
        let Stripes { remaining, until_full_ns, .. } = self.stripes.get()?;
        Some((remaining.load(Relaxed), Duration::from_nanos(until_full_ns.load(Relaxed))))
    }

    /// Empties the purse. Only the holder of the wallet's lock may call it.
    pub fn sweep(&self) -> Swept {
        self.pockets().fold(Swept::default(), |mut sum, Pocket { word, refusals, .. }| {
            if word.load(Relaxed) != 0 {
                let word = word.swap(0, Relaxed);
                sum.tokens_left += word & TOKENS;
                sum.requests += word as i64 >> TOKEN_BITS;
            }
            if refusals.load(Relaxed) != 0 {
                sum.refusals = sum.refusals.saturating_add(refusals.swap(0, Relaxed));
            }
            sum
        })
    }

    /// Returns how many of the tokens it took. Only the holder of the wallet's lock may call it.
    pub fn refill(
        &self,
        Loan { fingerprint, tokens, valid_until, outlook }: Loan,
        estimate: impl FnOnce() -> (u64, Duration),
        thread: impl FnOnce() -> usize,
    ) -> u64 {
        let refuses_until = match outlook {
            Outlook::Unknown => UNKNOWN,
            Outlook::NeverRefuses => NEVER_REFUSES,
            Outlook::Refuses { until, retry_at } => {
                publish(&self.retry_at, retry_at.0);
                until.0.max(NEVER_REFUSES + 1)
            }
        };
        publish(&self.refuses_until, refuses_until);
        publish(&self.fingerprint, fingerprint);
        publish(&self.valid_until, valid_until.0);

        let (tokens, collisions) = (tokens.min(MAX_LENT), &self.pocket.collisions);
        let is_contended =
            collisions.load(Relaxed) > 0 && collisions.swap(0, Relaxed) >= COLLISIONS_BEFORE_STRIPING;
        let fresh = is_contended.then(|| self.stripes.get_or_init(Box::default));
        let Some(stripes) = fresh.or(self.stripes.get()) else {
            if tokens > 0 {
                self.pocket.word.fetch_add(tokens, Relaxed);
            }
            return tokens;
        };
        let (remaining, until_full) = estimate();
        stripes.remaining.store(remaining, Relaxed);
        stripes.until_full_ns.store(until_full.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
        // The caller ran out, so it gets half, and the rest is spread.
        let each = tokens / (2 * PURSE_STRIPES as u64);
        let (own, own_tokens) = (thread() % PURSE_STRIPES, tokens - each * (PURSE_STRIPES as u64 - 1));
        for (index, pocket) in stripes.pockets.iter().enumerate() {
            match if index == own { own_tokens } else { each } {
                0 => {}
                tokens => _ = pocket.word.fetch_add(tokens, Relaxed),
            }
        }
        tokens
    }
}
