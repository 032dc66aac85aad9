//! Replicas that have applied the same entries hold the same state, whether they got it from the log, from a
//! snapshot or from their own disk.

use std::collections::BTreeMap;

use allot_rules::Cursor;

use super::finding;
use crate::scenario::Region;
use crate::world::World;

struct State {
    node: String,
    catalog: Cursor,
    ledger: u64,
    seat: allot_lease::global::Seat,
    usage: allot_usage::History,
}

#[derive(Default)]
pub(super) struct Replicas {
    /// By region and log index, as the first node that was seen there had it.
    seen: BTreeMap<(Region, u64), State>,
    pub violations: Vec<String>,
}

impl Replicas {
    pub fn sample(&mut self, world: &World) {
        for machine in world.nodes() {
            let state = machine.inspect(|node| {
                let replica = node.replica();
                let (catalog, ledger) = (replica.catalog.cursor(), replica.buckets.digest());
                State {
                    node: machine.name.clone(),
                    catalog,
                    ledger,
                    seat: replica.seat.clone(),
                    usage: replica.usage.clone(),
                }
            });
            let Some((index, state)) = machine.applied().zip(state) else { continue };
            let Some(first) = self.seen.get(&(machine.region, index)) else {
                self.seen.insert((machine.region, index), state);
                continue;
            };
            let parts = [
                ("catalog", state.catalog == first.catalog),
                ("ledger", state.ledger == first.ledger),
                ("seat", state.seat == first.seat),
                ("usage", state.usage == first.usage),
            ];
            for (part, _) in parts.into_iter().filter(|(_, is_same)| !is_same) {
                let what = format_args!("its {part} at index {index} differs from that of {}", first.node);
                self.violations.push(finding(world, machine, what));
            }
        }
    }
}
