//! Replicas that have applied the same entries hold the same state, whether they got it from the log, from a
//! snapshot or from their own disk.

use std::collections::BTreeMap;

use allot_rules::Cursor;

use super::finding;
use crate::world::World;

#[derive(Default)]
pub(super) struct Replicas {
    /// By log index: the node first seen there, and the digests of its catalog and its ledger.
    seen: BTreeMap<u64, (String, (Cursor, u64))>,
    pub violations: Vec<String>,
}

impl Replicas {
    pub fn sample(&mut self, world: &World) {
        for machine in world.nodes() {
            machine.inspect(|node| {
                let (index, replica) = (*node.group().applied().borrow(), node.replica());
                let state = (replica.catalog.cursor(), replica.buckets.digest());
                let (first, expected) =
                    self.seen.entry(index).or_insert_with(|| (machine.name.clone(), state));
                if state != *expected {
                    let part = if state.0 == expected.0 { "ledger" } else { "catalog" };
                    let what = format_args!("its {part} at index {index} differs from that of {first}");
                    self.violations.push(finding(world, machine, what));
                }
            });
        }
    }
}
