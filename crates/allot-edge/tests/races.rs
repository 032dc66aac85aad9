//! The purse under every interleaving of a few threads.

#[allow(dead_code, reason = "not all of it is raced")]
#[path = "../src/engine/purse.rs"]
mod purse;

/// Small enough to explore: the first collision has the purse striped.
mod bounds {
    pub const PURSE_STRIPES: usize = 2;
    pub const COLLISIONS_BEFORE_STRIPING: u32 = 1;
}

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use allot_lease::{Moment, Price};
use loom::sync::{Arc, atomic};
use loom::thread;

use self::atomic::Ordering::{Acquire, Relaxed, Release};
use self::purse::{Loan, Outlook, Purse};

const FINGERPRINT: u64 = 7;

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

fn explore(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(test);
}

fn lend(purse: &Purse, tokens: u64) {
    let loan =
        Loan { fingerprint: FINGERPRINT, tokens, valid_until: Moment::NEVER, outlook: Outlook::Unknown };
    assert_eq!(purse.refill(loan, || (0, Duration::ZERO), || 0), tokens);
}

/// Two spenders, one of which takes its payment back, against a wallet that sweeps and refills.
#[test]
fn no_token_is_made_or_lost() {
    static WAS_STRIPED: AtomicBool = AtomicBool::new(false);
    explore(|| {
        let purse = Arc::new(Purse::default());
        lend(&purse, 7);
        let spender = |index: usize, keeps: bool| {
            let purse = purse.clone();
            thread::spawn(move || {
                let receipt = purse.pay(Price::new(3, false), false, FINGERPRINT, Moment(0), || index);
                receipt.filter(|_| !keeps).inspect(|receipt| receipt.undo());
                i64::from(keeps && receipt.is_some())
            })
        };
        let spenders = [spender(0, true), spender(1, false)];
        let first = purse.sweep();
        lend(&purse, first.tokens_left);
        let admitted: i64 = spenders.into_iter().map(|spender| spender.join().unwrap()).sum();
        let last = purse.sweep();
        assert_eq!(first.requests + last.requests, admitted);
        assert_eq!(last.tokens_left, 7 - 3 * admitted as u64);
        WAS_STRIPED.fetch_or(purse.estimate().is_some(), Relaxed);
    });
    assert!(WAS_STRIPED.load(Relaxed));
}

#[test]
fn every_refusal_is_counted_once() {
    explore(|| {
        let purse = Arc::new(Purse::default());
        let refusers = [0, 1].map(|index| {
            let purse = purse.clone();
            thread::spawn(move || purse.count_refusal(Moment(1), || index))
        });
        let first = purse.sweep();
        lend(&purse, 0);
        refusers.into_iter().for_each(|refuser| refuser.join().unwrap());
        assert_eq!(first.refusals + purse.sweep().refusals, 2);
    });
}
