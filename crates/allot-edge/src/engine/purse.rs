//! Tokens that any thread can spend with one atomic operation, or a refusal that any can repeat.
//!
//! A purse is a cache of its wallet. Whoever locks the wallet sweeps the purse first and refills it last, so the
//! wallet's logic always sees every token, and a thread to which the purse has no answer goes to the wallet.

use std::sync::Arc;

use allot_lease::{Moment, Outlook, Price};

use super::atomic::AtomicU64;
use super::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use super::bounds::{COLLISIONS_BEFORE_STRIPING, PURSE_STRIPES, REQUESTS_BEFORE_STRIPING};
use super::till::{Place, Print, Till, View};
use super::word::{Tag, Word};

/// Well under the shortest pause that a wallet takes for the end of its traffic.
const STRIPED_REFUSAL_SLACK_NS: u64 = 16_000_000;

const _: () = assert!(PURSE_STRIPES <= u16::BITS as usize);

/// What a wallet puts in its purse.
#[derive(Clone, Copy, Debug)]
pub enum Loan {
    /// `then_asks`: with no tokens left, the wallet would pay for one in another way or ask the region, not refuse.
    Tokens { tokens: u64, until: Moment, then_asks: bool, is_float: bool },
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
    #[inline(always)]
    pub fn find(till: View<'t>, print: Print) -> Option<Self> {
        let (place, home) = till.find(print)?;
        if home.kind() != Word::STRIPED {
            return Some(Self { place, word: place.word(), seen: home });
        }
        let word = till.lane.get(home.amount() as usize)?;
        let seen = Word(word.load(Acquire));
        // Or the stripes may have gone to another purse.
        (place.word().load(Acquire) == home.0).then_some(Self { place, word, seen })
    }

    #[inline(always)]
    fn is_striped(&self) -> bool {
        !std::ptr::eq(self.word, self.place.word())
    }

    #[inline(always)]
    pub fn tag(&self) -> Tag {
        Tag(self.place.tag().load(Acquire))
    }

    /// They may have expired.
    #[inline(always)]
    pub fn has_tokens(&self, price: Price) -> bool {
        self.seen.has_tokens(price.needs)
    }

    #[inline(always)]
    pub fn can_pay(&self, price: Price, now: Moment) -> bool {
        self.has_tokens(price) && self.tag().lasts(now)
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
        (self.seen.kind() == Word::REFUSES && tag.lasts(now)).then(|| tag.after(self.seen.amount()))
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
        // The coarse clock moves seldom, so this seldom writes. Where that costs other threads a cache miss, the
        // time may fall further behind.
        let tag = self.tag();
        let slack = if self.is_striped() { STRIPED_REFUSAL_SLACK_NS } else { 0 };
        if tag.lacks_refusal(now, slack) {
            _ = self.place.tag().compare_exchange(tag.0, tag.with_refusal(now).0, AcqRel, Relaxed);
        }
        self.add(Word::ONE_REQUEST, 0)
    }

    #[inline(always)]
    fn add(&self, change: u64, needs: u64) -> bool {
        let seen = self.seen;
        seen.can_count()
            && match self.word.compare_exchange(seen.0, seen.0.wrapping_add(change), AcqRel, Acquire) {
                Ok(_) => true,
                Err(newer) => self.add_after_collision(Word(newer), change, needs),
            }
    }

    /// Gives up once the purse has earned stripes, since only its wallet can make them.
    #[cold]
    fn add_after_collision(self, newer: Word, change: u64, needs: u64) -> bool {
        if !newer.is_same_loan(self.seen) || newer.tokens() < needs {
            return false;
        }
        if !self.is_striped() {
            let tag = self.tag();
            _ = self.place.tag().compare_exchange(tag.0, tag.with_collision().0, AcqRel, Relaxed);
            if tag.collisions() + 1 >= COLLISIONS_BEFORE_STRIPING {
                return false;
            }
        }
        let add = |word| {
            let can_add = Word(word).is_same_loan(self.seen) && Word(word).can_count();
            (can_add && Word(word).tokens() >= needs).then(|| word.wrapping_add(change))
        };
        self.word.fetch_update(AcqRel, Acquire, add).is_ok()
    }

    /// The wallet's outlook and the tokens left, if the purse has any and has not been swept since it was found.
    /// Other stripes are taken to have as many left as this thread's.
    #[inline]
    pub fn outlook(&self, till: &Till) -> Option<(Outlook, u64)> {
        let words = till.outlook(self.place).filter(|_| self.seen.has_tokens(1))?;
        let outlook = Outlook::from_words(words.each_ref().map(|word| word.load(Acquire)))?;
        let stripes = if self.is_striped() { Word(self.place.word().load(Acquire)).count() } else { 1 };
        self.is_current().then_some((outlook, self.seen.tokens() * u64::from(stripes)))
    }

    /// Whether all that has been read of the purse so far was of the loan that was found.
    #[inline]
    pub fn is_current(&self) -> bool {
        Word(self.word.load(Acquire)).is_same_loan(self.seen)
    }
}

/// A purse as its wallet has it. Dropping it frees the place.
#[derive(Debug)]
pub struct OwnPurse {
    till: Arc<Till>,
    place: u32,
    /// What it was last given.
    lent: u32,
    /// A float is swept a tenth as often as a grant.
    has_float: bool,
    is_busy: bool,
    /// A bit for each stripe whose threads have used the purse lately. Only those are filled.
    users: u16,
}

impl OwnPurse {
    /// `None` if the till has no room near the print's home.
    pub fn new(till: &Arc<Till>, print: Print) -> Option<Self> {
        let place = till.take(print)?;
        till.place(place).tag().store(0, Release);
        Some(Self {
            till: till.clone(),
            place: place as u32,
            lent: 0,
            has_float: false,
            is_busy: false,
            users: 0,
        })
    }

    fn place(&self) -> Place<'_> {
        self.till.place(self.place as usize)
    }

    pub fn print(&self) -> Option<Print> {
        self.place().print()
    }

    pub fn must_move(&self) -> bool {
        self.till.is_replaced()
    }

    fn stripes_number(&self) -> Option<u32> {
        let home = Word(self.place().word().load(Acquire));
        (home.kind() == Word::STRIPED).then_some(home.amount())
    }

    /// The words that can hold anything, each with the bits of those who use it.
    fn words(&self) -> impl Iterator<Item = (u16, &AtomicU64)> {
        let stripes = self.stripes_number();
        let mut left = if stripes.is_some() { self.users } else { 1 };
        std::iter::from_fn(move || {
            let stripe = std::num::NonZero::new(left)?.trailing_zeros();
            left &= left - 1;
            Some(match stripes {
                Some(number) => (1 << stripe, self.till.lane(stripe as usize).get(number as usize)?),
                None => (self.users, self.place().word()),
            })
        })
    }

    /// Has the next refill provide for this thread.
    pub const fn add_user(&mut self, thread: usize) {
        self.users |= 1 << (thread % PURSE_STRIPES);
    }

    /// What a sweep would find spent, give or take what other threads are doing.
    pub fn tokens_spent(&self) -> u64 {
        let left = self.words().map(|(_, word)| Word(word.load(Relaxed)).tokens()).sum();
        u64::from(self.lent).saturating_sub(left)
    }

    /// Empties the purse.
    pub fn sweep(&mut self) -> Swept {
        let mut swept = Swept { tokens_spent: std::mem::take(&mut self.lent).into(), ..Swept::default() };
        let mut active = 0;
        for (users, word) in self.words() {
            // Spenders never change the generation.
            let word = Word(word.swap(Word(word.load(Relaxed)).next(Word::SHUT, 0).0, AcqRel));
            swept.tokens_spent -= word.tokens();
            let count = if word.kind() == Word::REFUSES { &mut swept.refusals } else { &mut swept.requests };
            *count += u32::from(word.count());
            active |= if word.count() > 0 { users } else { 0 };
        }
        let tag = Tag(self.place().tag().load(Acquire));
        self.is_busy |= tag.collisions() >= COLLISIONS_BEFORE_STRIPING;
        if swept.requests + swept.refusals >= REQUESTS_BEFORE_STRIPING * if self.has_float { 10 } else { 1 } {
            (self.is_busy, self.users) = (true, active);
        }
        Swept { refused_at: tag.refused_at(), ..swept }
    }

    /// Fills a purse that has been swept. `outlook` is told how many tokens it took.
    pub fn refill(&mut self, loan: Loan, outlook: impl FnOnce(u64) -> Option<Outlook>) {
        let next = |word: &AtomicU64, kind, amount| Word(word.load(Relaxed)).next(kind, amount).0;
        let (place, mut words) = (self.till.place(self.place as usize), 1);
        let stripes = self.stripes_number().or_else(|| self.is_busy.then(|| self.till.take_stripes())?);
        if let Some(number) = stripes {
            words = self.users.count_ones();
            let home = Word(place.word().load(Relaxed));
            // Every spender reads these, so an idle write would cost each of them a cache miss.
            if home.kind() != Word::STRIPED || u32::from(home.count()) != words {
                let counted = u64::from(words) * Word::ONE_REQUEST;
                place.word().store(next(place.word(), Word::STRIPED, number) + counted, Release);
            }
        }
        let (Loan::Tokens { until, .. } | Loan::Refusal { until, .. }) = loan;
        let tag = Tag::ending(until);
        if place.tag().load(Acquire) != tag.0 {
            place.tag().store(tag.0, Release);
        }
        self.has_float = matches!(loan, Loan::Tokens { is_float: true, .. });
        let (kind, amount) = match loan {
            Loan::Tokens { tokens, then_asks, .. } => {
                let each = u32::try_from(tokens).unwrap_or(u32::MAX).checked_div(words).unwrap_or(0);
                self.lent = each * words;
                (if then_asks { Word::PAYS_OR_ASKS } else { Word::PAYS }, each)
            }
            Loan::Refusal { retry_at, .. } => {
                tag.ticks_until(retry_at).map_or((Word::SHUT, 0), |ticks| (Word::REFUSES, ticks))
            }
        };
        if let Some(kept) = self.till.outlook(place).filter(|_| self.lent > 0) {
            let words = outlook(self.lent.into()).map(Outlook::to_words).unwrap_or_default();
            kept.iter().zip(words).for_each(|(kept, word)| kept.store(word, Release));
        }
        self.words().for_each(|(_, word)| word.store(next(word, kind, amount), Release));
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
