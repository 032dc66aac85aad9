//! What keeps a wait to one round trip.

use allot_lease::message::Outcome;
use allot_lease::{Price, Share};
use allot_rules::{Algorithm, Limit, OnOutage};

use crate::HOUR;
use crate::fleet::{Fleet, limit};

#[test]
fn a_leader_answers_ahead_of_the_commit_for_four_percent_or_one_token() {
    let closed = |limit| Limit { on_outage: OnOutage::Closed, ..limit };
    let window = Limit { algorithm: Algorithm::FixedWindow, ..limit(100, 1) };
    for (limit, tokens) in
        [(closed(limit(10, HOUR)), 1), (limit(100, HOUR), 4), (closed(limit(20, 1)), 8), (window, 4)]
    {
        let mut fleet = Fleet::new(limit, 12);
        assert_eq!((0..10).position(|edge| fleet.send(edge, 1).0.needs_commit), Some(tokens), "{limit:?}");
        assert!(fleet.ledger.has_urgent_changes());
        fleet.store.commit(&mut fleet.ledger, fleet.now);
        assert!(!fleet.send(10, 1).0.needs_commit);
    }
}

#[test]
fn an_edge_hears_of_a_closed_share_only_once_it_is_committed() {
    let mut fleet = Fleet::new(Limit { on_outage: OnOutage::Closed, ..limit(10, HOUR) }, 1);
    fleet.wallets[0].record_refusals(1, Price::new(1, false), true, fleet.now.at);
    let renew = |fleet: &mut Fleet| {
        let (handled, sent) = fleet.send(0, 0);
        fleet.wallets[0].handle_answer(&handled.reply.answers[0], sent, fleet.now);
        (handled.reply.answers[0].share, handled.needs_commit)
    };
    assert_eq!([renew(&mut fleet), renew(&mut fleet)], [(Some(Share::NONE), false); 2]);
    fleet.store.commit(&mut fleet.ledger, fleet.now);
    assert_eq!(renew(&mut fleet), (Some(Share::WHOLE), false));

    // The next leader would date the share from before the silence.
    fleet.cut_off(0);
    fleet.pass(2000);
    fleet.heal(0);
    assert_eq!(renew(&mut fleet), (Some(Share::WHOLE), true));
}

#[test]
fn asks_behind_an_unanswered_report_are_each_charged_once() {
    let mut fleet = Fleet::new(limit(100, HOUR), 1);
    let replies = [(); 3].map(|()| fleet.send(0, 1));
    for (position, (handled, sent)) in replies.into_iter().enumerate() {
        let wallet = &mut fleet.wallets[0];
        assert_eq!(wallet.can_ask(), position == 0);
        assert_eq!(handled.reply.outcomes, [Outcome::Granted]);
        wallet.handle_answer(&handled.reply.answers[0], sent, fleet.now);
        wallet.pay_asked(Price::new(1, false), 1, fleet.now.at);
    }
    assert_eq!(fleet.wallets[0].report_due(), None);
    fleet.exchange(0, 0, true);
    assert_eq!(fleet.view().level.whole(), 97);
}

#[test]
fn tokens_held_elsewhere_come_back_before_an_ask_needs_them() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow] {
        let mut fleet = Fleet::new(Limit { algorithm, ..limit(200, 60) }, 2);
        assert_eq!(fleet.requests(0, 150), 150);
        // Past the time for debt. A window has none, and its edges return idle tokens sooner.
        fleet.pass(if algorithm == Algorithm::TokenBucket { 150 } else { 0 });
        assert!(fleet.view().held > 1);
        for _ in 0..50 {
            assert_eq!(fleet.exchange(1, 1, true), Some(Outcome::Granted), "{algorithm:?}");
            fleet.wallets[1].pay_asked(Price::new(1, false), 1, fleet.now.at);
        }
    }
}
