//! Whatever grows with traffic stays under its cap, and is given back when the traffic ends.

use allot_edge::bounds::SPARE_WALLETS;

use madsim::runtime::Handle;

use super::finding;
use crate::scenario::{Micros, SECOND};
use crate::world::{COMPACTION, Machine, World};

/// Entries may pile up while a snapshot is written, so the log gets this many times its threshold.
const LOG_SLACK: u64 = 4;
/// Tasks of a quiet process: its own, and some for each machine that it talks to.
const BASE_TASKS: usize = 30;
const TASKS_PER_PEER: usize = 10;
/// After a `rest` this long, edges must have dropped their wallets and nodes their full buckets.
const LONG_REST: Micros = 60 * SECOND;

fn over(world: &World, machine: &Machine, what: &str, count: usize, most: usize) -> Option<String> {
    (count > most).then(|| finding(world, machine, format_args!("{count} {what}, over {most}")))
}

fn wallets(edge: &Machine) -> usize {
    edge.limiter().map_or(0, |limiter| limiter.stats().wallets)
}

pub(super) fn check_caps(world: &World) -> Vec<String> {
    let topology = &world.scenario.topology;
    let most_wallets = topology.max_wallets.saturating_add(SPARE_WALLETS);
    let mut violations: Vec<_> = world
        .edges()
        .iter()
        .filter_map(|edge| over(world, edge, "wallets", wallets(edge), most_wallets))
        .collect();
    for machine in world.nodes() {
        machine.inspect(|node| {
            let replica = node.replica();
            // A rule has an enforced and a shadow version, each with one bucket for the overflow.
            let versions =
                replica.catalog.book().rules().values().flat_map(|it| [&it.enforced, &it.shadow]).flatten();

            let most = versions.count().saturating_mul(topology.max_buckets_per_rule.saturating_add(1));
            // A follower sweeps in an order of its own, so it may still have full buckets that the leader has replaced.
            let kept = replica.buckets.len();
            violations.extend(over(world, machine, "buckets in memory", kept, most.saturating_mul(2)));
            if kept > most {
                violations.extend(over(world, machine, "live buckets", replica.buckets.iter().count(), most));
            }
        });
    }
    violations
}

pub(super) fn check_at_rest(world: &World) -> Vec<String> {
    let (nodes, edges) = (world.nodes(), world.edges());
    let tasks = Handle::current().metrics().num_tasks_by_node();
    let is_long_rest = world.scenario.rest.0 >= LONG_REST;
    let mut violations = Vec::new();
    for edge in edges {
        violations.extend(over(
            world,
            edge,
            "tasks",
            tasks[&edge.name],
            BASE_TASKS + TASKS_PER_PEER * nodes.len(),
        ));
        violations.extend(over(world, edge, "idle wallets", wallets(edge), 0).filter(|_| is_long_rest));
    }
    for machine in nodes {
        let most_tasks =
            BASE_TASKS + TASKS_PER_PEER * (nodes.len() + edges.len() + world.coordinators().len());
        violations.extend(over(world, machine, "tasks", tasks[&machine.name], most_tasks));
        machine.inspect(|node| {
            let (entries, most) = (node.group().report().log_entries, LOG_SLACK * COMPACTION.after_entries);
            violations.extend(over(world, machine, "log entries", entries as usize, most as usize));
            if is_long_rest {
                let buckets = &node.replica().buckets;
                let in_use =
                    buckets.iter().filter(|(_, it)| !it.view(None, buckets.time().now).until_full.is_zero());
                violations.extend(over(world, machine, "full buckets", buckets.len() - in_use.count(), 0));
            }
        });
    }
    violations
}
