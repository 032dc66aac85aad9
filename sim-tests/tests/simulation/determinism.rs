//! A seed gives the same trace alone, in a batch and in another process.

use std::collections::BTreeSet;

use serde_json::Value;
use sim_tests::{batch, library};

const LEADER_PARTITIONED: &str = "faults/leader-partitioned";

fn runs() -> impl Iterator<Item = (library::Entry, u64)> + Send {
    let named = [(LEADER_PARTITIONED, 1), (LEADER_PARTITIONED, 2), ("field/eviction-refills", 1)];
    named
        .into_iter()
        .chain((1..=8).map(|seed| ("fuzz", seed)))
        .map(|(name, seed)| (library::find(name, seed).unwrap(), seed))
}

#[test]
fn a_seed_replays_exactly() {
    let mut in_batch = Vec::new();
    batch::run_all(runs(), 2, |report| {
        in_batch.push(report);
        Ok(())
    })
    .unwrap();
    let traces: BTreeSet<_> = in_batch.iter().map(|report| &report.trace).collect();
    assert_eq!(traces.len(), runs().count(), "different runs have different traces");

    for report in &in_batch {
        let (name, seed) = (report.scenario.as_str(), report.seed);
        let (alone, _) = batch::run(&library::find(name, seed).unwrap(), seed).unwrap();
        assert_eq!(alone.trace, report.trace, "alone: {}", report.replay);

        let printed = super::sim(&["run", name, "--seed", &seed.to_string(), "--output", "json"]).stdout;
        let expected = serde_json::to_string_pretty(report).unwrap() + "\n";
        assert_eq!(
            serde_json::from_slice::<Value>(&printed).unwrap()["trace"],
            *report.trace,
            "{}",
            report.replay
        );
        assert!(printed == expected.as_bytes(), "in another process: {}", report.replay);
    }
}
