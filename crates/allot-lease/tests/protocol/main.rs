//! The ledger and the wallet together. The simulator covers what timing and the network add.

mod fleet;
mod regions;
mod waiting;

use std::time::Duration;

use allot_lease::message::Outcome;
use allot_lease::{Charge, Ledger};
use allot_rules::{Algorithm, Limit, OnOutage};
use fleet::{Fleet, key, limit};

const HOUR: u32 = 3600;

#[track_caller]
fn assert_within(value: u64, expected: u64, percent: u64) {
    assert!(
        value.abs_diff(expected) * 100 <= expected * percent,
        "{value} is not within {percent}% of {expected}"
    );
}

#[test]
fn a_small_limit_is_exact_across_edges_and_leaders() {
    let mut fleet = Fleet::new(limit(10, HOUR), 2);
    let admitted = (0..30).filter(|turn| (fleet.fail_over(), fleet.request(turn % 2, 1)).1).count();
    assert_eq!(admitted, 10);
}

#[test]
fn a_token_granted_ahead_of_the_commit_is_charged_once_whether_or_not_the_commit_came() {
    for is_committed in [false, true] {
        let mut fleet = Fleet::new(limit(10, HOUR), 1);
        let (handled, sent) = fleet.send(0, 1);
        assert!(!handled.needs_commit);
        if is_committed {
            fleet.store.commit(&mut fleet.ledger, fleet.now);
        }
        let wallet = &mut fleet.wallets[0];
        wallet.handle_answer(&handled.reply.answers[0], sent, fleet.now);
        wallet.pay_asked(allot_lease::Price::new(1, false), 1, fleet.now.at);
        wallet.handle_lost_leader(fleet.now.at);
        fleet.fail_over();
        fleet.exchange(0, 0, true);
        assert_eq!(fleet.view().level.whole(), 9);
    }
}

#[test]
fn reports_that_are_lost_or_repeated_are_charged_once() {
    let mut fleet = Fleet::new(limit(10, HOUR), 1);
    for _ in 0..4 {
        assert_eq!(fleet.exchange(0, 1, false), Some(Outcome::Granted));
        assert!(fleet.request(0, 1));
        fleet.exchange(0, 0, false);
        fleet.exchange(0, 0, true);
    }
    assert_eq!(fleet.view().level.whole(), 6);
}

#[test]
fn sustained_overload_admits_eleven_seconds_of_refill_in_ten() {
    let mut fleet = Fleet::new(limit(1000, 1), 6);
    let admitted = fleet.offer(&[1500, 750, 300, 300, 100, 50], 10);
    assert!((10_890..=11_000).contains(&admitted.iter().sum::<u64>()), "{admitted:?}");
    // The refill follows demand.
    assert_within(admitted[0], 5500, 10);
}

#[test]
fn idle_tokens_are_recalled_before_a_request_is_refused() {
    let mut fleet = Fleet::new(limit(1000, 60), 2);
    assert_eq!(fleet.requests(0, 600), 600);
    fleet.pass(200);
    assert!(fleet.view().held > 0);
    assert_eq!(fleet.requests(1, 500), 403);
}

#[test]
fn a_raised_limit_frees_a_refused_caller_and_keeps_what_was_spent() {
    let mut fleet = Fleet::new(limit(10, HOUR), 1);
    assert_eq!(fleet.requests(0, 20), 10);
    fleet.set_limit(limit(12, HOUR));
    assert_eq!(fleet.requests(0, 20), 2);
}

#[test]
fn lowering_a_limit_and_raising_it_again_gives_no_fresh_burst() {
    let mut fleet = Fleet::new(limit(10, HOUR), 1);
    assert_eq!(fleet.requests(0, 10), 10);
    for count in [1, 10] {
        fleet.set_limit(limit(count, HOUR));
        assert_eq!(fleet.requests(0, 5), 0);
    }
}

#[test]
fn a_much_lower_limit_locks_nobody_out() {
    let mut fleet = Fleet::new(limit(10_000, 1), 2);
    fleet.offer(&[10_000, 10_000], 3);
    fleet.set_limit(limit(100, 1));
    assert_within(fleet.offer(&[500, 500], 5).iter().sum(), 500, 10);
}

#[test]
fn a_refund_is_felt_at_an_edge_that_was_refusing() {
    let mut fleet = Fleet::new(limit(5, HOUR), 2);
    assert_eq!(fleet.requests(0, 8) + fleet.requests(1, 1), 5);
    let (contact, now) = (fleet.contact(0), fleet.now);
    fleet.wallets[0].adjust(-1, contact, now);
    fleet.pass(1);
    assert_eq!(fleet.requests(1, 3), 1);
}

#[test]
fn an_edge_that_is_cut_off_enforces_its_share_and_the_others_keep_to_the_rest() {
    for on_outage in [OnOutage::Open, OnOutage::Closed] {
        let mut fleet = Fleet::new(Limit { on_outage, ..limit(1000, 1) }, 2);
        fleet.offer(&[2000, 1000], 5);
        fleet.cut_off(0);
        fleet.fail_over();
        let admitted = fleet.offer(&[2000, 1000], 20);
        assert_within(admitted[0], 13_333, 5);
        assert_within(admitted[1], 6667, 5);
    }
}

#[test]
fn a_closed_share_expires() {
    let mut fleet = Fleet::new(Limit { on_outage: OnOutage::Closed, ..limit(1000, 1) }, 1);
    fleet.offer(&[100], 3);
    fleet.cut_off(0);
    assert_within(fleet.offer(&[100], 28)[0], 2800, 2);
    fleet.pass(2000);
    assert_eq!(fleet.offer(&[100], 1), [0]);
}

#[test]
fn a_dead_edges_share_follows_its_traffic() {
    let mut fleet = Fleet::new(limit(1000, 1), 2);
    fleet.offer(&[2400, 600], 5);
    fleet.cut_off(0);
    fleet.offer(&[0, 3000], 5);
    assert_within(fleet.offer(&[0, 3000], 5)[1], 5000, 3);
}

#[test]
fn edges_that_die_one_after_another_leave_no_shares_behind() {
    let mut fleet = Fleet::new(limit(1000, 1), 6);
    for newest in 1..6 {
        let mut rates = [1500, 0, 0, 0, 0, 0];
        rates[newest] = 500;
        fleet.offer(&rates, if newest < 5 { 2 } else { 5 });
        if newest < 5 {
            fleet.cut_off(newest);
        } else {
            assert_within(fleet.offer(&rates, 5).iter().sum(), 5000, 2);
        }
    }
}

#[test]
fn what_an_outage_spent_is_not_charged_to_the_refill_after_it() {
    let mut fleet = Fleet::new(limit(100, 1), 1);
    fleet.cut_off(0);
    assert_eq!(fleet.offer(&[50], 10), [500]);
    fleet.heal(0);
    fleet.pass(10);
    assert_eq!(fleet.requests(0, 99), 99);
}

#[test]
fn a_grant_that_an_outage_spent_is_charged_once() {
    // Before the grant expires, and after.
    for seconds in [1, 5] {
        let mut fleet = Fleet::new(limit(100, 1), 1);
        fleet.offer(&[50], 3);
        fleet.offer(&[150], 1);
        fleet.exchange(0, 0, true);
        let before = fleet.view();
        assert!(before.held > 10);
        fleet.cut_off(0);
        fleet.offer(&[100], seconds);
        fleet.heal(0);
        fleet.pass(1);
        assert_within(fleet.view().level.whole(), before.level.whole(), 6);
    }
}

#[test]
fn a_fixed_window_admits_its_limit_in_each() {
    let mut fleet = Fleet::new(Limit { algorithm: Algorithm::FixedWindow, ..limit(1000, 2) }, 3);
    for _ in 0..5 {
        let admitted: u64 = fleet.offer(&[900, 500, 100], 2).iter().sum();
        assert!((990..=1010).contains(&admitted), "{admitted}");
    }
}

#[test]
fn a_full_bucket_with_nothing_out_is_forgotten() {
    let mut fleet = Fleet::new(limit(1000, 1), 8);
    fleet.offer(&[100; 8], 3);
    fleet.pass(15_000);
    assert!(fleet.wallets.iter().all(|wallet| wallet.report_due().is_none()));
    assert!(fleet.store.0[&key("a")].0 <= fleet.now.at);
}

#[test]
fn keys_past_the_cap_share_one_bucket_and_evict_nothing() {
    let Fleet { now, mut store, .. } = Fleet::new(limit(3, HOUR), 0);
    let mut ledger = Ledger::new(2, 0);
    let mut acquire = |value: &str| {
        let acquired =
            ledger.acquire(&[Charge { key: key(value), limit: limit(3, HOUR), cost: 1 }], 2, now, &store);
        store.commit(&mut ledger, now);
        acquired.granted
    };
    assert_eq!(["a", "b", "c", "d", "e", "a", "a"].map(&mut acquire), [2, 2, 2, 1, 0, 1, 0]);
}

#[test]
fn acquire_grants_what_every_bucket_can_pay_and_says_when_there_is_more() {
    let Fleet { now, store, mut ledger, .. } = Fleet::new(limit(1, 1), 0);
    let charges = [
        Charge { key: key("a"), limit: limit(100, 1), cost: 1 },
        Charge { key: key("b"), limit: limit(60, 60), cost: 10 },
    ];
    let acquired = ledger.acquire(&charges, 50, now, &store);
    assert_eq!((acquired.granted, acquired.short), (6, Some((1, Duration::from_secs(10)))));
    assert_eq!(acquired.valid_for, Duration::from_millis(330));
    assert_eq!(ledger.view(&key("a"), &limit(100, 1), now, &store).level.whole(), 94);
}
