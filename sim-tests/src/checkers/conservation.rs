//! Tokens are neither made nor lost. Every stored bucket must pass the ledger's own validation, and what the
//! region has charged to each quota is read out, for the oracle to compare with what callers were given.

use allot_lease::{Committed, Micro};
use allot_rules::{Algorithm, BucketKey, Limit, Match, Matcher};
use allot_server::Node;

use super::finding;
use crate::history::History;
use crate::world::World;

pub(super) fn check_ledgers(world: &World) -> Vec<String> {
    let first_flaw =
        |node: &Node| node.replica().buckets.iter().find_map(|(_, bucket)| bucket.validate().err());
    world.nodes().iter().filter_map(|node| Some(finding(world, node, node.inspect(first_flaw)??))).collect()
}

pub(super) fn read_balances(world: &World, history: &mut History) {
    history.ended = world.origin.now();
    let Some(leader) = world.leader() else { return };
    leader.inspect(|node| {
        let replica = node.replica();
        let (buckets, now) = (&replica.buckets, replica.buckets.time().now);
        let matcher =
            Matcher::new(replica.catalog.book(), crate::REGION, world.scenario.utc(history.ended) / 1_000);
        // What dead edges still hold will count as spent.
        let used = |key: &BucketKey, limit: &Limit| {
            let view = buckets.load(key, now.at).map(|bucket| bucket.view(Some(limit), now));
            view.map_or(0, |view| {
                (Micro::tokens(limit.burst + view.held).0 - view.level.0 + 999_999) / 1_000_000
            })
        };

        for (index, call) in world.traffic.calls.iter().enumerate() {
            let dimensions: Vec<_> =
                call.dimensions.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            matcher.visit(&call.service, &call.api, &dimensions, |found| {
                if let Match::Bucket { rule, limit, values } = found
                    && limit.limit.algorithm == Algorithm::FixedWindow
                    && !rule.space.shadow
                {
                    let used = used(&BucketKey { space: rule.space, values: values.into() }, &limit.limit);
                    history.charged.insert((index as u32, rule.name.to_string()), used);
                }
            });
        }

        for (index, expectation) in world.scenario.expect.iter().enumerate() {
            let key: Vec<_> =
                expectation.key.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            let bucket = expectation.rule.as_ref().and_then(|rule| matcher.bucket(rule, false, &key).ok());
            if let Some((key, limit)) = bucket.and_then(|bucket| Some((bucket.key, bucket.limit?))) {
                history.readings.entry(index).or_default().used =
                    Some(used(&key, &limit.limit).max(0) as u64);
            }
        }
    });
}
