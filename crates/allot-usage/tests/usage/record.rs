use allot_rules::RuleId;
use allot_usage::bounds::{MAX_SLOTS, REPORT_ROOM};
use allot_usage::{History, Outbox, Report, Span};

use crate::{HOUR_MS, Region, START_MS, counts_of, limit, report, rule, usage};

#[test]
fn two_days_are_kept_in_slots_that_widen_and_survive_a_snapshot() {
    let (mut region, mut outbox) = (Region::new(), Outbox::default());
    let end_ms = START_MS + 50 * HOUR_MS;
    for now_ms in (START_MS..end_ms).step_by(60_000) {
        outbox.push(report(now_ms, [(1, "contoso", 10, 1)]));
        region.hear(0, &mut outbox, now_ms);
        region.commit(now_ms);
    }
    let hours =
        |since: u64, until: u64| region.summary(1, START_MS + since * HOUR_MS, START_MS + until * HOUR_MS);
    assert_eq!(counts_of(&hours(26, 50), "contoso"), (14_400, 1440));
    assert_eq!(counts_of(&hours(2, 3), "contoso"), (600, 60));
    assert_eq!(counts_of(&hours(0, 1), "contoso"), (0, 0));
    assert_eq!(region.history.totals().iter().next().unwrap().2.throttled, 3000);

    for (back_ms, step_ms) in [(600_000, 10_000), (2 * HOUR_MS, 60_000), (24 * HOUR_MS, 900_000)] {
        let window = region.history.window(end_ms - back_ms, end_ms);
        assert_eq!(window.step_ms(200), step_ms);
        let points = &window.series(step_ms, |_| true)[&(RuleId(1), false)];
        assert_eq!(points.iter().map(|point| point.throttled).sum::<u64>(), back_ms / 60_000);
    }

    let mut restored = History::default();
    region.history.replay().for_each(|entry| restored.apply(entry));
    assert_eq!(restored, region.history);
    assert!(region.history.replay().count() <= MAX_SLOTS);
}

#[test]
fn an_episode_ends_with_a_pause_or_a_change_of_limit() {
    let (mut region, mut outbox) = (Region::new(), Outbox::default());
    for second in 0..200 {
        let (now_ms, mut digest) = (START_MS + second * 1000, allot_usage::Digest::default());
        let throttled = u64::from(matches!(second, 5..25 | 45..50 | 100..140));
        let limit = limit(if second < 120 { "10/s" } else { "20/s" });
        digest.record(rule(1), b"contoso", &usage(10, throttled, &limit, now_ms), REPORT_ROOM);
        outbox.push(Report {
            span: Span::at(now_ms),
            was_cut_off: second == 105,
            digest,
            ..Report::default()
        });
        region.hear(0, &mut outbox, now_ms);
        // Not on the slots' borders, and never for the last episode.
        if second % 10 == 3 && second < 130 {
            region.commit(now_ms);
        }
    }
    let episodes = region.intake.window(&region.history, START_MS, START_MS + 200_000).episodes(|_, _| true);
    let episodes = episodes.iter().map(|episode| {
        let (span, counts) = (episode.throttling.span, episode.usage.counts);
        let seconds = [span.first_ms, span.last_ms].map(|utc_ms| (utc_ms - START_MS) / 1000);
        (seconds, counts.throttled, episode.throttling.limit.count, episode.cut_off_edges.len())
    });
    assert_eq!(
        episodes.collect::<Vec<_>>(),
        [([5, 49], 25, 10, 0), ([100, 119], 20, 10, 1), ([120, 139], 20, 20, 0)]
    );
}
