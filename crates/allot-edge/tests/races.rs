//! Purses under every interleaving of a few threads.

#![allow(dead_code, reason = "not all of it is raced")]

#[path = "../src/engine/purse.rs"]
mod purse;
#[path = "../src/engine/till.rs"]
mod till;
#[path = "../src/engine/word.rs"]
mod word;

/// Small enough to explore: the first collision has a purse striped.
mod bounds {
    pub const PURSE_STRIPES: usize = 2;
    pub const COLLISIONS_BEFORE_STRIPING: u64 = 1;
    pub const REQUESTS_BEFORE_STRIPING: u32 = 2;
    pub const MAX_STRIPED_PURSES: usize = 1;
    pub const TILL_PLACES_SEARCHED: usize = 2;
}

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use allot_lease::{Moment, Outlook, Price};
use loom::sync::atomic;
use loom::thread;

use self::atomic::Ordering::{Acquire, Relaxed, Release};
use self::purse::{Loan, OwnPurse, Purse};
use self::till::{Print, Till};
use self::word::Word;

const THREE: Price = Price { needs: 3, spends: 3 };
const PRINT: Print = Print(7, 0);
/// Has the same home.
const OTHER_PRINT: Print = Print(4, 0);

/// Orders its readers after its writer, as the real one does, but where loom can see it.
#[derive(Debug, Default)]
struct OnceBox<T> {
    value: OnceLock<Box<T>>,
    is_set: atomic::AtomicBool,
}

impl<T> OnceBox<T> {
    fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| &**self.value.get().unwrap())
    }

    fn get_or_init(&self, make: impl FnOnce() -> Box<T>) -> &T {
        let value = self.value.get_or_init(make);
        self.is_set.store(true, Release);
        value
    }
}

fn zeroed_words(count: usize) -> Box<[atomic::AtomicU64]> {
    (0..count).map(|_| atomic::AtomicU64::new(0)).collect()
}

fn explore(test: impl Fn(Arc<Till>) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || test(Arc::new(Till::new(4))));
}

fn lend(purse: &mut OwnPurse, loan: Loan) {
    (0..bounds::PURSE_STRIPES).for_each(|thread| purse.add_user(thread));
    purse.refill(loan, |_| None);
}

const fn tokens(tokens: u64) -> Loan {
    Loan::Tokens { tokens, until: Moment::NEVER, then_asks: false, is_float: false }
}

fn pay_three(till: &Till, thread: usize) -> Option<Purse<'_>> {
    Purse::find(till.view(thread), PRINT)
        .filter(|purse| purse.can_pay(THREE, Moment(0)) && purse.pay(THREE, false))
}

/// Two spenders, one of which takes its payment back, against a wallet that sweeps and refills.
#[test]
fn no_token_is_made_or_lost() {
    static WAS_STRIPED: AtomicBool = AtomicBool::new(false);
    explore(|till| {
        let mut purse = OwnPurse::new(&till, PRINT).unwrap();
        lend(&mut purse, tokens(7));
        let spenders = [(0, true), (1, false)].map(|(index, keeps)| {
            let till = till.clone();
            thread::spawn(move || {
                u32::from(pay_three(&till, index).is_some_and(|paid| keeps || !paid.undo(THREE, false)))
            })
        });
        let first = purse.sweep();
        lend(&mut purse, tokens(7 - first.tokens_spent));
        let paid: u32 = spenders.into_iter().map(|spender| spender.join().unwrap()).sum();
        let last = purse.sweep();
        assert_eq!(first.requests + last.requests, paid);
        assert_eq!(first.tokens_spent + last.tokens_spent, 3 * u64::from(paid));
        WAS_STRIPED.fetch_or(till.view(0).find(PRINT).unwrap().1.kind() == Word::STRIPED, Relaxed);
    });
    assert!(WAS_STRIPED.load(Relaxed));
}

#[test]
fn nobody_spends_from_the_next_purse_in_the_same_place() {
    for is_striped in [false, true] {
        explore(move |till| {
            let purse_with_tokens = |print| {
                let mut purse = OwnPurse::new(&till, print).unwrap();
                let tag = till.view(0).find(print).unwrap().0.tag();
                tag.store(is_striped.into(), Release);
                purse.sweep();
                lend(&mut purse, tokens(8));
                purse
            };
            let mut purse = purse_with_tokens(PRINT);
            let spender = thread::spawn({
                let till = till.clone();
                move || pay_three(&till, 0).is_some()
            });
            let word_of = |print| std::ptr::from_ref(till.view(0).find(print).unwrap().0.word());
            let (first, word) = (purse.sweep(), word_of(PRINT));
            drop(purse);
            let mut next = purse_with_tokens(OTHER_PRINT);
            assert_eq!(word_of(OTHER_PRINT), word);
            assert_eq!(first.requests, u32::from(spender.join().unwrap()));
            assert_eq!(next.sweep().tokens_spent, 0);
        });
    }
}

#[test]
fn an_outlook_is_that_of_the_loan_that_was_found() {
    let outlook = |lent| Outlook::from_words([lent; 4]);
    explore(move |till| {
        till.keep_outlooks();
        let mut purse = OwnPurse::new(&till, PRINT).unwrap();
        purse.refill(tokens(5), outlook);
        let reader = thread::spawn({
            let till = till.clone();
            move || Purse::find(till.view(0), PRINT).unwrap().outlook(&till)
        });
        purse.sweep();
        purse.refill(tokens(9), outlook);
        assert!(reader.join().unwrap().is_none_or(|(read, unspent)| Some(read) == outlook(unspent)));
    });
}

#[test]
fn a_wait_is_that_of_the_refusal_that_was_found() {
    explore(|till| {
        let mut purse = OwnPurse::new(&till, PRINT).unwrap();
        lend(&mut purse, Loan::Refusal { until: Moment(1 << 30), retry_at: Moment(1 << 31) });
        let reader = thread::spawn({
            let till = till.clone();
            move || {
                let purse = Purse::find(till.view(0), PRINT).unwrap();
                purse.retry_at(Moment(1)).filter(|_| purse.is_current())
            }
        });
        purse.sweep();
        lend(
            &mut purse,
            Loan::Tokens { tokens: 1, until: Moment(1 << 40), then_asks: false, is_float: false },
        );
        assert!(reader.join().unwrap().is_none_or(|retry_at| retry_at == Moment(1 << 31)));
    });
}

#[test]
fn every_refusal_is_counted_once() {
    const REFUSAL: Loan = Loan::Refusal { until: Moment(1 << 30), retry_at: Moment(1 << 31) };
    explore(|till| {
        let mut purse = OwnPurse::new(&till, PRINT).unwrap();
        lend(&mut purse, REFUSAL);
        let refusers = [0, 1].map(|index| {
            let till = till.clone();
            thread::spawn(move || {
                let purse =
                    Purse::find(till.view(index), PRINT).filter(|it| it.retry_at(Moment(1)).is_some());
                u32::from(purse.is_some_and(|purse| purse.count_refusal(Moment(1))))
            })
        });
        let first = purse.sweep();
        lend(&mut purse, REFUSAL);
        let repeated: u32 = refusers.into_iter().map(|refuser| refuser.join().unwrap()).sum();
        assert_eq!(first.refusals + purse.sweep().refusals, repeated);
    });
}
