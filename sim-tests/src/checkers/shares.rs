//! The regions' shares of a global bucket never sum past the whole, and in the end none is lost.

use std::collections::BTreeMap;

use allot_lease::global::RegionShare;
use allot_lease::{Committed, Now};
use allot_rules::{BucketKey, Limit, Scope};
use allot_server::Node;

use crate::scenario::{Region, seconds};
use crate::world::{Machine, World};

/// Each region's even share is rounded down.
const ROUNDING_UNITS: i128 = 100;

/// The node whose replica has all that the region has committed. A region with none is not granting.
fn granting(world: &World, region: Region) -> Option<&Machine> {
    let leader = world.leader_of(region)?;
    let term = leader.leadership()?.term;
    leader.inspect(|node| node.group().holds_lease(term))?.then_some(leader)
}

fn epoch(node: &Node) -> Option<u64> {
    node.replica().seat.place().map(|(_, epoch)| epoch)
}

/// Each global bucket that some region stores, with the sum of its shares.
fn sums(world: &World) -> Vec<(Limit, i128)> {
    let granting: Vec<_> = world.regions().filter_map(|region| granting(world, region)).collect();
    let latest = granting.iter().filter_map(|leader| leader.inspect(epoch)?).max();
    // To evict a region is to vouch that it has stopped, so it is not held against the others until it hears.
    let counts = |leader: &&Machine| {
        let epoch = leader.inspect(epoch).flatten();
        epoch.is_some() && (epoch == latest || !world.evicted.borrow().contains(&leader.region))
    };
    let leaders: Vec<_> = granting.into_iter().filter(counts).collect();

    let mut buckets = BTreeMap::<BucketKey, Limit>::new();
    for leader in &leaders {
        leader.inspect(|node| {
            let stored = &node.replica().buckets;
            let limits =
                stored.iter().map(|(key, bucket)| (key.clone(), bucket.view(None, stored.time().now).limit));
            buckets.extend(limits.filter(|(_, limit)| limit.scope == Scope::Global));
        });
    }
    let utc_ns = world.scenario.utc(world.origin.now()) * 1_000;
    let sum = |(key, limit): (BucketKey, Limit)| {
        let share = |node: &Node| {
            let replica = node.replica();
            let now = Now { utc_ns, ..replica.buckets.time().now };
            replica.seat.share_of(replica.buckets.load(&key, now.at), &limit, now).units()
        };
        (limit, leaders.iter().filter_map(|leader| leader.inspect(share)).sum())
    };
    buckets.into_iter().map(sum).collect()
}

fn finding(world: &World, limit: &Limit, units: i128) -> String {
    let (time, percent) =
        (seconds(world.origin.now()), units as f64 / RegionShare::WHOLE.units() as f64 * 100.0);
    format!("at {time:.3} s, the shares of a limit of {} sum to {percent}%", limit.count)
}

pub(super) fn check(world: &World) -> Vec<String> {
    let too_much = sums(world).into_iter().filter(|(_, units)| *units > RegionShare::WHOLE.units());
    too_much.map(|(limit, units)| finding(world, &limit, units)).collect()
}

/// Once everything is healed and idle. An eviction loses the evicted region's part of a quota, as it must.
pub(super) fn check_none_lost(world: &World) -> Vec<String> {
    let is_lost = |(limit, units): &(Limit, i128)| {
        let is_quota =
            limit.algorithm == allot_rules::Algorithm::FixedWindow && limit.period.nominal_seconds() > 60;
        *units < RegionShare::WHOLE.units() - ROUNDING_UNITS
            && (!is_quota || world.evicted.borrow().is_empty())
    };
    sums(world).into_iter().filter(is_lost).map(|(limit, units)| finding(world, &limit, units)).collect()
}
