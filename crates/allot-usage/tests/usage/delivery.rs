use allot_lease::EdgeId;
use allot_usage::bounds::{MAX_SENT_REPORTS, MAX_UNSENT_REPORTS};
use allot_usage::{Entry, Intake, Outbox};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{HOUR_MS, Region, START_MS, counts_of, report};

#[test]
fn every_request_is_counted_once_whatever_is_lost_or_repeated() {
    for seed in 0..50 {
        let (mut rng, mut region) = (StdRng::seed_from_u64(seed), Region::new());
        let (mut outboxes, mut truth) = ([(); 3].map(|()| Outbox::default()), (0, 0));
        let mut now_ms = START_MS;
        for _ in 0..300 {
            now_ms += 1000;
            for (edge, outbox) in outboxes.iter_mut().enumerate() {
                let (admitted, throttled) = (rng.random_range(0..100), rng.random_range(0..100));
                truth = (truth.0 + admitted, truth.1 + throttled);
                outbox.push(report(now_ms, [(1, "contoso", admitted, throttled)]));
                match rng.random_range(0..5) {
                    0 => {}
                    // It arrives, but its receipt does not.
                    1 => {
                        if let Some(report) = outbox.next_to_send() {
                            region.intake.receive(
                                EdgeId(edge as u64),
                                &"edge".into(),
                                report,
                                &region.history,
                                now_ms,
                            );
                        }
                        outbox.rewind();
                    }
                    _ => region.hear(edge, outbox, now_ms),
                }
            }
            if rng.random_ratio(1, 8) {
                // A proposal commits never, once, or again after a timeout.
                for rollup in
                    region.intake.seal(&region.history, now_ms).iter().cycle().take(rng.random_range(0..3))
                {
                    region.history.apply(Entry::Rollup(rollup.clone()));
                }
            }
            if rng.random_ratio(1, 20) {
                region.intake = Intake::new(region.intake.term() + 1);
                // Some edges do not notice.
                outboxes.iter_mut().filter(|_| rng.random_bool(0.8)).for_each(Outbox::rewind);
            }
        }
        for _ in 0..10 {
            outboxes.iter_mut().enumerate().for_each(|(edge, outbox)| region.hear(edge, outbox, now_ms));
            region.commit(now_ms);
        }
        assert_eq!(counts_of(&region.summary(1, START_MS, now_ms + 1), "contoso"), truth, "seed {seed}");
        let (_, _, totals) = region.history.totals().iter().next().unwrap();
        assert_eq!((totals.admitted, totals.throttled), truth, "seed {seed}");
        assert!(outboxes.iter().all(|outbox| outbox.backlog() == 0), "seed {seed}");
    }
}

#[test]
fn the_leader_counts_a_rollup_once_while_it_is_on_its_way() {
    let (mut region, mut outbox) = (Region::new(), Outbox::default());
    outbox.push(report(START_MS, [(1, "contoso", 7, 3)]));
    region.hear(0, &mut outbox, START_MS);
    let seen = |region: &Region| counts_of(&region.summary(1, START_MS, START_MS + 1), "contoso");
    assert_eq!(seen(&region), (7, 3));
    let rollup = region.intake.seal(&region.history, START_MS).unwrap();
    assert_eq!(seen(&region), (7, 3));
    region.history.apply(Entry::Rollup(rollup));
    assert_eq!(seen(&region), (7, 3));
    assert!(region.intake.seal(&region.history, START_MS).is_none(), "an idle region logs nothing");
}

#[test]
fn an_edge_that_is_cut_off_for_hours_loses_times_but_no_counts() {
    let (mut region, mut outbox) = (Region::new(), Outbox::default());
    let healed_ms = START_MS + 2 * HOUR_MS;
    for now_ms in (START_MS..healed_ms).step_by(1000) {
        outbox.push(report(now_ms, [(1, "contoso", 2, 1)]));
        assert!(outbox.backlog() <= MAX_SENT_REPORTS + MAX_UNSENT_REPORTS);
    }
    for _ in 0..3 {
        region.hear(0, &mut outbox, healed_ms);
        region.commit(healed_ms);
    }
    assert_eq!(counts_of(&region.summary(1, START_MS, healed_ms), "contoso"), (14_400, 7200));
    let displaced = |since_ms| region.history.window(since_ms, since_ms + 1).displaced_until_ms.is_some();
    assert!(displaced(START_MS + 60_000) && !displaced(healed_ms + 10_000));
}
