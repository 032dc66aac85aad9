//! Tokens that any thread can spend with one atomic operation, or a refusal that any can repeat.
//!
//! A purse is a cache of its wallet. Whoever locks the wallet sweeps the purse first and refills it last, so the
//! wallet's logic always sees every token, and a thread to which the purse has no answer goes to the wallet.

use std::sync::Arc;
use std::time::Duration;

use allot_lease::{Moment, Price};

use super::atomic::AtomicU64;
use super::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use super::bounds::{COLLISIONS_BEFORE_STRIPING, PURSE_STRIPES};
use super::till::{Place, Print, Stripes, Till};
use super::word::{Tag, Word};

/// What a wallet puts in its purse.
#[derive(Clone, Copy, Debug)]
pub enum Loan {
    /// `then_asks`: with no tokens left, the wallet would pay for one in another way or ask the region, not refuse.
    Tokens { tokens: u64, until: Moment, then_asks: bool },
    /// Of requests for one token.
    Refusal { until: Moment, retry_at: Moment },
}

/// What a sweep found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Swept {
    pub requests: u32,
    pub tokens_spent: u64,
    pub refusals: u32,
    pub refused_at: Moment,
}

/// A purse as a request has just found it.
#[derive(Clone, Copy, Debug)]
pub struct Purse<'t> {
    place: Place<'t>,
    /// The place's, or this thread's stripe.
    word: &'t AtomicU64,
    seen: Word,
}

/// What a payment adds to a word.
#[inline(always)]
const fn change(price: Price, is_peek: bool) -> u64 {
    if is_peek { 0 } else { Word::ONE_REQUEST.wrapping_sub(price.spends) }
}

impl<'t> Purse<'t> {
    /// `thread` gives the caller's number, and is called only if the purse is striped.
    #[inline(always)]
    pub fn find(till: &'t Till, print: Print, thread: impl FnOnce() -> usize) -> Option<Self> {
        let (place, home) = till.find(print)?;
        if home.kind() != Word::STRIPED {
            return Some(Self { place, word: place.word(), seen: home });
        }
        let word = &*till.stripes(home.amount())?.words[thread() % PURSE_STRIPES];
        let seen = Word(word.load(Acquire));
        // Or the stripes may have gone to another purse.
        (place.word().load(Acquire) == home.0).then_some(Self { place, word, seen })
    }

    #[inline(always)]
    fn tag(&self) -> Tag {
        Tag(self.place.tag().load(Acquire))
    }

    #[inline(always)]
    pub fn can_pay(&self, price: Price, now: Moment) -> bool {
        self.seen.tokens() >= price.needs && now < self.tag().ends_at()
    }

    /// Whether the wallet would do something other than refuse one token.
    #[inline(always)]
    pub fn never_refuses(self) -> bool {
        self.seen.kind() == Word::PAYS_OR_ASKS
    }

    /// If the purse refuses requests for one token, when a retry can succeed.
    #[inline(always)]
    pub fn retry_at(&self, now: Moment) -> Option<Moment> {
        let tag = self.tag();
        (self.seen.kind() == Word::REFUSES && now < tag.ends_at()).then(|| tag.after(self.seen.amount()))
    }

    /// Pays for one request, or for none if `is_peek`, from a purse that [`can_pay`](Self::can_pay).
    #[inline(always)]
    pub fn pay(&self, price: Price, is_peek: bool) -> bool {
        self.add(change(price, is_peek), price.needs)
    }

    /// Takes back a payment. Returns false if the purse has been swept since: the wallet has then counted the
    /// payment, and must be told.
    #[must_use]
    pub fn undo(&self, price: Price, is_peek: bool) -> bool {
        let undone =
            |word| Word(word).is_same_loan(self.seen).then(|| word.wrapping_sub(change(price, false)));
        is_peek || self.word.fetch_update(AcqRel, Acquire, undone).is_ok()
    }

    /// Returns whether the refusal was still there to be repeated.
    #[inline(always)]
    pub fn count_refusal(&self, now: Moment) -> bool {
        // The coarse clock moves seldom, so this seldom writes.
        let tag = self.tag();
        if tag.with_refusal(now) != tag {
            _ = self.place.tag().compare_exchange(tag.0, tag.with_refusal(now).0, AcqRel, Relaxed);
        }
        self.add(Word::ONE_REQUEST, 0)
    }

    #[inline(always)]
    fn add(&self, change: u64, needs: u64) -> bool {
        let seen = self.seen;
        seen.count() < u16::MAX
            && match self.word.compare_exchange(seen.0, seen.0.wrapping_add(change), AcqRel, Acquire) {
                Ok(_) => true,
                Err(newer) => self.add_after_collision(Word(newer), change, needs),
            }
    }

    /// Gives up once the purse has earned stripes, since only its wallet can make them.
    #[cold]
    fn add_after_collision(&self, newer: Word, change: u64, needs: u64) -> bool {
        if !newer.is_same_loan(self.seen) || newer.tokens() < needs {
            return false;
        }
        if std::ptr::eq(self.word, self.place.word()) {
            let tag = self.tag();
            _ = self.place.tag().compare_exchange(tag.0, tag.with_collision().0, AcqRel, Relaxed);
            if tag.collisions() + 1 >= COLLISIONS_BEFORE_STRIPING {
                return false;
            }
        }
        let add = |word| {
            let can_add = Word(word).is_same_loan(self.seen) && Word(word).count() < u16::MAX;
            (can_add && Word(word).tokens() >= needs).then(|| word.wrapping_add(change))
        };
        self.word.fetch_update(AcqRel, Acquire, add).is_ok()
    }

    /// The bucket's tokens and the time until it is full, as of the last refill. Only a striped purse keeps them.
    pub fn estimate(self, till: &Till) -> Option<(u64, Duration)> {
        let home = Some(Word(self.place.word().load(Acquire))).filter(|it| it.kind() == Word::STRIPED)?;
        let Stripes { remaining, until_full_ns, .. } = till.stripes(home.amount())?;
        Some((remaining.load(Relaxed), Duration::from_nanos(until_full_ns.load(Relaxed))))
    }
}

/// A purse as its wallet has it. Dropping it frees the place.
#[derive(Debug)]
pub struct OwnPurse {
    till: Arc<Till>,
    place: u32,
    /// What it was last given.
    lent: u32,
}

impl OwnPurse {
    /// `None` if the till has no room near the print's home.
    pub fn new(till: &Arc<Till>, print: Print) -> Option<Self> {
        let place = till.take(print)?;
        till.place(place).tag().store(0, Release);
        Some(Self { till: till.clone(), place: place as u32, lent: 0 })
    }

    fn place(&self) -> Place<'_> {
        self.till.place(self.place as usize)
    }

    pub fn print(&self) -> Print {
        self.place().print()
    }

    pub fn must_move(&self) -> bool {
        self.till.is_replaced()
    }

    fn stripes_number(&self) -> Option<u32> {
        let home = Word(self.place().word().load(Acquire));
        (home.kind() == Word::STRIPED).then_some(home.amount())
    }

    fn stripes(&self) -> Option<&Stripes> {
        self.till.stripes(self.stripes_number()?)
    }

    fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        let stripes = self.stripes();
        let own = stripes.is_none().then(|| self.place().word());
        stripes.into_iter().flat_map(|stripes| &stripes.words).map(|word| &**word).chain(own)
    }

    /// What a sweep would find spent, give or take what other threads are doing.
    pub fn tokens_spent(&self) -> u64 {
        u64::from(self.lent).saturating_sub(self.words().map(|word| Word(word.load(Relaxed)).tokens()).sum())
    }

    /// Empties the purse.
    pub fn sweep(&mut self) -> Swept {
        let mut swept = Swept { tokens_spent: std::mem::take(&mut self.lent).into(), ..Swept::default() };
        for word in self.words() {
            // Spenders never change the generation.
            let word = Word(word.swap(Word(word.load(Relaxed)).next(Word::SHUT, 0).0, AcqRel));
            swept.tokens_spent -= word.tokens();
            let count = if word.kind() == Word::REFUSES { &mut swept.refusals } else { &mut swept.requests };
            *count += u32::from(word.count());
        }
        Swept { refused_at: Tag(self.place().tag().load(Acquire)).refused_at(), ..swept }
    }

    /// Fills a purse that has been swept.
    pub fn refill(
        &mut self,
        loan: Loan,
        estimate: impl FnOnce() -> (u64, Duration),
        thread: impl FnOnce() -> usize,
    ) {
        let (Loan::Tokens { until, .. } | Loan::Refusal { until, .. }) = loan;
        let tag = Tag::ending(until);
        let (kind, amount) = match loan {
            Loan::Tokens { tokens, then_asks, .. } => {
                self.lent = tokens.try_into().unwrap_or(u32::MAX);
                (if then_asks { Word::PAYS_OR_ASKS } else { Word::PAYS }, self.lent)
            }
            Loan::Refusal { retry_at, .. } => {
                tag.ticks_until(retry_at).map_or((Word::SHUT, 0), |ticks| (Word::REFUSES, ticks))
            }
        };
        let fill = |word: &AtomicU64, kind, amount| {
            word.store(Word(word.load(Relaxed)).next(kind, amount).0, Release);
        };
        let (place, mut stripes) = (self.place(), self.stripes_number());
        // Every spender reads the tag, so an idle write would cost each of them a cache miss.
        let old_tag = Tag(place.tag().load(Acquire));
        if old_tag != tag {
            place.tag().store(tag.0, Release);
        }
        if stripes.is_none() && old_tag.collisions() >= COLLISIONS_BEFORE_STRIPING {
            stripes = self.till.take_stripes().inspect(|&number| fill(place.word(), Word::STRIPED, number));
        }
        let Some(stripes) = stripes.and_then(|number| self.till.stripes(number)) else {
            return fill(place.word(), kind, amount);
        };
        let (remaining, until_full) = estimate();
        stripes.remaining.store(remaining, Relaxed);
        stripes.until_full_ns.store(until_full.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
        // The caller ran out, so it gets half, and the rest is spread.
        let (own, count) = (thread() % PURSE_STRIPES, PURSE_STRIPES as u32);
        let each = if kind == Word::REFUSES { amount } else { amount / (2 * count) };
        let own_amount = if kind == Word::REFUSES { amount } else { amount - each * (count - 1) };
        for (index, word) in stripes.words.iter().enumerate() {
            fill(word, kind, if index == own { own_amount } else { each });
        }
    }
}

impl Drop for OwnPurse {
    fn drop(&mut self) {
        self.sweep();
        let stripes = self.stripes_number();
        self.till.free(self.place as usize);
        stripes.into_iter().for_each(|number| self.till.free_stripes(number));
    }
}
