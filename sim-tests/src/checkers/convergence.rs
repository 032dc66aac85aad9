//! Once every fault is healed, the region must come back by itself.

use std::time::Duration;

use super::finding;
use crate::oracle::RECOVERY;
use crate::world::{Machine, World};

const POLL: Duration = Duration::from_millis(20);

/// Waits for `flaws` to find none, and returns those that remain when the time to recover is up.
async fn eventually(world: &World, flaws: impl Fn(&World) -> Vec<String>) -> Vec<String> {
    let deadline = world.origin.now() + RECOVERY;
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
        let Some(leader) = world.leader() else { return vec!["there is no leader".into()] };
        let rules = leader.inspect(|node| node.replica().catalog.cursor());
        let mut flaws = Vec::new();
        for node in world.nodes() {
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
                Some(stats) if stats.rules != rules => flaws.push(finding(world, edge, "it has old rules")),
                Some(_) => {}
            }
        }
        flaws
    })
    .await
}

/// The edges have finished shutting down, and all nodes have applied the same log.
pub(crate) async fn await_agreement(world: &World) -> Vec<String> {
    eventually(world, |world| {
        let applied: Vec<_> = world.nodes().iter().map(Machine::applied).collect();
        let behind =
            world.nodes().iter().zip(&applied).filter(|(_, index)| Some(*index) != applied.iter().max());
        let running = world.edges().iter().filter(|edge| !edge.is_down());
        let behind = behind.map(|(node, _)| finding(world, node, "it is behind the log"));
        behind.chain(running.map(|edge| finding(world, edge, "it did not shut down"))).collect()
    })
    .await
}
