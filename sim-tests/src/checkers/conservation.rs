//! Tokens are neither made nor lost. Every stored bucket must pass the ledger's own validation, and what the
//! region has charged to each quota is read out, for the oracle to compare with what callers were given.

use allot_lease::{Committed, Micro};
use allot_rules::{Algorithm, BucketKey, Limit, Match, Matcher, Scope};
use allot_server::Node;

use super::finding;
use crate::history::History;
use crate::scenario::Region;
use crate::world::World;

pub(super) fn check_ledgers(world: &World) -> Vec<String> {
    let first_flaw =
        |node: &Node| node.replica().buckets.iter().find_map(|(_, bucket)| bucket.validate().err());
    world.nodes().iter().filter_map(|node| Some(finding(world, node, node.inspect(first_flaw)??))).collect()
}

/// What the regions that count a bucket have charged to it. What dead edges still hold will count as spent.
fn used(world: &World, here: Region, key: &BucketKey, limit: &Limit) -> i64 {
    let charged = |node: &Node| {
        let replica = node.replica();
        let (buckets, now) = (&replica.buckets, replica.buckets.time().now);
        let view = buckets.load(key, now.at).map(|bucket| bucket.view(Some(limit), now));
        view.map_or(0, |view| view.capacity.0 + Micro::tokens(view.held).0 - view.level.0)
    };
    let regions = world.regions().filter(|region| *region == here || limit.scope == Scope::Global);
    (regions.filter_map(|region| world.leader_of(region)?.inspect(charged)).sum::<i64>() + 999_999)
        / 1_000_000
}

pub(super) fn read_balances(world: &World, history: &mut History) {
    history.ended = world.origin.now();
    let compile = |region: Region| {
        let book = world.leader_of(region)?.inspect(|node| node.replica().catalog.book().clone())?;
        Some(Matcher::new(&book, &region.to_string(), world.scenario.utc(history.ended) / 1_000))
    };
    let Some(matchers) = world.regions().map(compile).collect::<Option<Vec<_>>>() else { return };

    for (index, call) in world.traffic.calls.iter().enumerate() {
        let region = world.scenario.traffic[call.stream].region.unwrap_or_default();
        let dimensions: Vec<_> =
            call.dimensions.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        matchers[region.0].visit(&call.service, &call.api, &dimensions, |found| {
            if let Match::Bucket { rule, limit, values } = found
                && limit.limit.algorithm == Algorithm::FixedWindow
                && !rule.space.shadow
            {
                let used = used(
                    world,
                    region,
                    &BucketKey { space: rule.space, values: values.into() },
                    &limit.limit,
                );
                history.charged.insert((index as u32, rule.name.to_string()), used);
            }
        });
    }

    for (index, expectation) in world.scenario.expect.iter().enumerate() {
        let key: Vec<_> =
            expectation.key.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let bucket = expectation.rule.as_ref().and_then(|rule| matchers[0].bucket(rule, false, &key).ok());
        if let Some((key, limit)) = bucket.and_then(|bucket| Some((bucket.key, bucket.limit?))) {
            history.readings.entry(index).or_default().used =
                Some(used(world, Region(0), &key, &limit.limit).max(0) as u64);
        }
    }
}
