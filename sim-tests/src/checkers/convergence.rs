//! Once every fault is healed, the region must come back by itself.

use std::time::Duration;

use super::{finding, shares};
use crate::world::{Machine, World};

const POLL: Duration = Duration::from_millis(20);

/// Waits for `flaws` to find none, and returns those that remain when the time to recover is up.
async fn eventually(world: &World, flaws: impl Fn(&World) -> Vec<String>) -> Vec<String> {
    let deadline = world.origin.now() + world.scenario.topology.recovery();
    loop {
        allot_net::sleep(POLL).await;
        let flaws = flaws(world);
        if flaws.is_empty() || world.origin.now() >= deadline {
            return flaws;
        }
    }
}

/// There is a leader, and every node and edge is in contact with it and has its rules.
pub(crate) async fn await_convergence(world: &World) -> Vec<String> {
    eventually(world, |world| {
        if let Some(region) = world.regions().find(|region| world.leader_of(*region).is_none()) {
            return vec![format!("there is no leader in {region}")];
        }
        let rules =
            |edge: &Machine| world.leader_of(edge.region)?.inspect(|node| node.replica().catalog.cursor());
        let mut flaws = Vec::new();
        for node in world.nodes().iter().chain(world.coordinators()) {
            match node.leadership() {
                None => flaws.push(finding(world, node, "it is not running")),
                Some(it) if !(it.in_contact && it.caught_up) => {
                    flaws.push(finding(world, node, "it has not rejoined"))
                }
                Some(_) => {}
            }
        }
        for edge in world.edges() {
            match edge.serving().map(|(limiter, _)| limiter.stats()) {
                None => flaws.push(finding(world, edge, "it is not ready")),
                Some(stats) if !stats.in_contact => flaws.push(finding(world, edge, "it has no leader")),
                Some(stats) if stats.rules != rules(edge) => {
                    flaws.push(finding(world, edge, "it has old rules"))
                }
                Some(_) => {}
            }
        }
        flaws
    })
    .await
}

/// The edges have finished shutting down, each region's nodes have applied the same log, and nothing is
/// on its way between regions.
pub(crate) async fn await_agreement(world: &World) -> Vec<String> {
    eventually(world, |world| {
        let furthest = |node: &Machine| world.nodes_of(node.region).iter().map(Machine::applied).max();
        let behind = world.nodes().iter().filter(|node| Some(node.applied()) != furthest(node));
        let running = world.edges().iter().filter(|edge| !edge.is_down());
        let mut flaws: Vec<_> = behind.map(|node| finding(world, node, "it is behind the log")).collect();
        flaws.extend(running.map(|edge| finding(world, edge, "it did not shut down")));
        if let Some(state) = world.coordinator_state() {
            let owed = world.nodes().iter().filter(|node| world.revisions_owed(&state, node) > 0);
            flaws.extend(owed.map(|node| finding(world, node, "it lacks revisions of the coordinator's")));
            flaws.extend(state.roster.is_changing().then(|| "a change of roster never ended".to_owned()));
            flaws.extend(shares::check_none_lost(world));
        }
        flaws
    })
    .await
}
