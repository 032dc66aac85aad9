//! Invariants that callers cannot see, checked by looking inside the processes. Each has its file.

mod acknowledged_writes;
mod bounded_memory;
mod conservation;
mod convergence;
mod identical_replicas;
mod one_leader;
mod shares;

pub(crate) use self::convergence::{await_agreement, await_convergence};
pub(crate) use self::one_leader::{GrantListener, Grants};
use crate::history::History;
use crate::promise::{Measure, Promise};
use crate::scenario::{Micros, seconds};
use crate::world::{Machine, World};

/// A sample reads every bucket, so with many of them it is taken less often.
const PAUSE_PER_BUCKET: Micros = 100;

#[derive(Default)]
pub(crate) struct Checkers {
    next_sample: Micros,
    replicas: identical_replicas::Replicas,
    unbalanced: Vec<String>,
    unbounded: Vec<String>,
    missplit: Vec<String>,
}

fn finding(world: &World, machine: &Machine, what: impl std::fmt::Display) -> String {
    format!("{} at {:.3} s: {what}", machine.name, seconds(world.origin.now()))
}

impl Checkers {
    pub fn sample(&mut self, world: &World) {
        self.unbounded.extend(bounded_memory::check_caps(world));
        if world.origin.now() >= self.next_sample {
            self.replicas.sample(world);
            self.unbalanced.extend(conservation::check_ledgers(world));
            self.missplit.extend(shares::check(world));
            let buckets =
                world.nodes().iter().filter_map(|node| node.inspect(|node| node.replica().buckets.len()));
            self.next_sample = world.origin.now() + PAUSE_PER_BUCKET * buckets.max().unwrap_or(0) as Micros;
        }
    }

    /// Once everything has healed and the traffic has ended, with the edges still running.
    pub fn at_rest(&mut self, world: &World) {
        self.unbounded.extend(bounded_memory::check_at_rest(world));
    }

    /// Once the edges have shut down.
    pub fn finish(mut self, world: &World, acknowledged: &[String], history: &mut History) {
        self.next_sample = 0;
        self.sample(world);
        conservation::read_balances(world, history);
        history.checks.extend([
            Measure::violations(Promise::Conservation, &self.unbalanced),
            Measure::violations(Promise::OneLeader, &one_leader::violations()),
            Measure::violations(Promise::IdenticalReplicas, &self.replicas.violations),
            Measure::violations(
                Promise::AcknowledgedWrites,
                &acknowledged_writes::check(world, acknowledged),
            ),
            Measure::violations(Promise::BoundedMemory, &self.unbounded),
        ]);
        history
            .checks
            .extend(world.has_regions().then(|| Measure::violations(Promise::RegionShares, &self.missplit)));
    }
}
