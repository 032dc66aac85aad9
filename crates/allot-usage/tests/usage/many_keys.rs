use std::cmp::Reverse;

use allot_usage::Outbox;
use allot_usage::bounds::{MAX_TOTALLED_RULES, REPORT_ROOM, SLOT_ROOM};
use allot_usage::metrics::Page;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{Region, START_MS, counts_of, report};

#[test]
fn of_a_million_zipf_keys_the_ten_most_throttled_are_found_in_bounded_room() {
    const KEYS: usize = 1_000_000;
    const EDGES: usize = 4;
    const SECONDS: usize = 30;
    let (mut rng, mut truth) = (StdRng::seed_from_u64(7), vec![0; KEYS]);
    // Popularity has nothing to do with the order of the names.
    let name = |rank: usize| format!("t{}", (rank + 1) * 7919 % KEYS);
    let mut cells = vec![Vec::new(); EDGES * SECONDS];
    for (rank, throttled) in truth.iter_mut().enumerate() {
        // Each key is throttled at least once, and the first few at every edge in every second.
        let expected = (200_000.0 / ((rank + 1) as f64).powf(1.1)).ceil() as u64;
        let tallies = expected.min(4 * cells.len() as u64);
        for _ in 0..tallies {
            let (cell, refused) =
                (rng.random_range(0..cells.len()), rng.random_range(1..2 * (expected / tallies)));
            cells[cell].push((rng.random::<u32>(), rank, refused));
            *throttled += refused;
        }
    }

    let (mut region, mut outboxes) = (Region::new(), [(); EDGES].map(|()| Outbox::default()));
    for (cell, mut tallies) in cells.into_iter().enumerate() {
        let (edge, now_ms) = (cell % EDGES, START_MS + (cell / EDGES) as u64 * 1000);
        tallies.sort_unstable();
        let flood = tallies.into_iter().map(|(_, rank, refused)| (1, name(rank), 1, refused));
        outboxes[edge].push(report(now_ms, flood.chain([(2, "quiet".to_owned(), 5, 1)])));
        assert!(outboxes[edge].next_to_send().unwrap().digest.key_bytes() <= REPORT_ROOM.key_bytes);
        region.hear(edge, &mut outboxes[edge], now_ms);
        if cell % (10 * EDGES) == 10 * EDGES - 1 {
            region.commit(now_ms);
        }
    }
    assert!(region.history.key_bytes() <= 3 * SLOT_ROOM.key_bytes);

    let summary = region.summary(1, START_MS, START_MS + 30_000);
    assert_eq!(summary.counts.throttled, truth.iter().sum::<u64>());
    let mut ranks: Vec<_> = (0..KEYS).collect();
    ranks.sort_by_key(|rank| Reverse(truth[*rank]));
    let mut shown: Vec<_> = summary.keys.iter().collect();
    shown.sort_by_key(|(_, key)| Reverse(key.counts.throttled));
    for (rank, ((_, key), usage)) in ranks.iter().zip(&shown).take(10) {
        assert_eq!(&key[..], name(*rank).as_bytes());
        assert!(usage.counts.throttled.abs_diff(truth[*rank]) <= truth[*rank] / 1000, "rank {rank}");
    }
    for rank in (0..2000).chain([KEYS - 1]) {
        let (_, counted) = counts_of(&summary, &name(rank));
        assert!((counted..=counted + summary.slack).contains(&truth[rank]), "rank {rank}");
    }
    let other = region.summary(2, START_MS, START_MS + 30_000);
    assert_eq!((counts_of(&other, "quiet"), other.slack), ((600, 120), 0), "the flood is another rule's");
}

#[test]
fn a_busy_key_that_is_throttled_only_once_keeps_its_true_share() {
    let (mut region, mut outbox) = (Region::new(), Outbox::default());
    for second in 0..30 {
        let now_ms = START_MS + second * 1000;
        let crowd = (0..3000).map(|key| (1, format!("{second}-{key}"), 1, 1));
        outbox.push(report(
            now_ms,
            crowd.chain([(1, "contoso".to_owned(), 100, if second == 17 { 50 } else { 0 })]),
        ));
        region.hear(0, &mut outbox, now_ms);
        region.commit(now_ms);
    }
    assert_eq!(counts_of(&region.summary(1, START_MS, START_MS + 30_000), "contoso"), (3000, 50));
}

#[test]
fn rules_past_the_caps_are_summed_and_have_no_series() {
    let (mut region, mut outbox) = (Region::new(), Outbox::default());
    outbox.push(report(START_MS, (0..10_000).map(|rule| (rule, "", 3, u64::from(rule == 9999)))));
    region.hear(0, &mut outbox, START_MS);
    region.commit(START_MS);
    let window = region.history.window(START_MS, START_MS + 1);
    let listed = window.summarize(|_| true, |_, _| false);
    assert_eq!(listed.values().map(|rule| rule.counts.requests()).sum::<u64>() + window.unlisted(), 30_001);
    assert_eq!(
        (listed.len(), region.summary(9999, START_MS, START_MS + 1).counts.throttled),
        (SLOT_ROOM.rules, 1)
    );

    let mut page = Page::new("allot");
    page.totals(region.history.totals(), |rule| Some(format!("a \"{}\"\\\n", rule.0).into()));
    let text = page.finish();
    let series: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(series.len(), 5 * (MAX_TOTALLED_RULES + 1));
    assert!(
        series.contains(&r#"allot_requests_total{rule="a \"0\"\\\n",result="admitted"} 3"#),
        "{}",
        series[0]
    );
    assert!(series.contains(&r#"allot_requests_total{rule="(other)",result="throttled"} 1"#));
}
