//! The world's regions: which machines are where, the distances between them, and the coordinator.

use std::time::Duration;

use allot_rules::Name;
use allot_server::coordinator::{Settings, Staging, State};
use allot_server::federation::COORDINATOR;

use super::machine::grpc;
use super::{Machine, World};
use crate::scenario::{Region, Topology};

/// What runs on a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Node,
    Coordinator,
    Edge,
}

/// Machines are numbered: the nodes region by region, the coordinator's, and then the edges region by region.
pub(super) fn roles(topology: &Topology) -> Vec<(Role, Region, usize)> {
    let each_region = |role, count: usize| {
        (0..count * topology.regions).map(move |number| (role, Region(number / count), number + 1))
    };
    let coordinators =
        (0..topology.coordinators()).map(|it| (Role::Coordinator, Region(it % topology.regions), it + 1));
    each_region(Role::Node, topology.nodes)
        .chain(coordinators)
        .chain(each_region(Role::Edge, topology.edges))
        .collect()
}

/// One way, by both regions. Each pair gets a latency of its own within the scenario's range.
pub(super) fn draw_distances(topology: &Topology) -> Vec<Vec<Duration>> {
    let (least, most) = topology.wan_latencies();
    let local = Duration::from_micros(topology.round_trip.0) / 2;
    let mut distances = vec![vec![local; topology.regions]; topology.regions];
    for (a, b) in (0..topology.regions).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let latency = Duration::from_micros(least + allot_net::random_u64() % (most - least + 1));
        (distances[a][b], distances[b][a]) = (latency, latency);
    }
    distances
}

pub(super) fn addresses(machines: &[Machine]) -> Vec<allot_net::Address> {
    machines.iter().map(|machine| grpc(machine.index)).collect()
}

fn leader_among(machines: &[Machine]) -> Option<&Machine> {
    let claim = |node: &Machine| node.leadership().filter(|it| it.is_leading).map(|it| it.term);
    machines.iter().filter(|node| claim(node).is_some()).max_by_key(|node| claim(node))
}

impl World {
    pub fn regions(&self) -> impl Iterator<Item = Region> + use<> {
        self.scenario.topology.all_regions()
    }

    pub fn has_regions(&self) -> bool {
        self.scenario.topology.regions > 1
    }

    pub fn nodes_of(&self, Region(region): Region) -> &[Machine] {
        self.nodes().chunks(self.scenario.topology.nodes).nth(region).unwrap_or_default()
    }

    pub fn edges_of(&self, Region(region): Region) -> &[Machine] {
        self.edges().chunks(self.scenario.topology.edges).nth(region).unwrap_or_default()
    }

    pub fn coordinators(&self) -> &[Machine] {
        &self.machines[self.nodes().len()..][..self.scenario.topology.coordinators()]
    }

    /// Of the running nodes that think they lead, the one with the latest term.
    pub fn leader_of(&self, region: Region) -> Option<&Machine> {
        leader_among(self.nodes_of(region))
    }

    pub fn coordinator(&self) -> Option<&Machine> {
        leader_among(self.coordinators())
    }

    /// The most advanced replica of the coordinator's that is running.
    pub fn coordinator_state(&self) -> Option<State> {
        self.coordinators().iter().max_by_key(|it| it.applied())?.coordinator_state()
    }

    pub(super) fn coordinator_settings(&self) -> Settings {
        let topology = &self.scenario.topology;
        let founders = self.regions().take(topology.founders.unwrap_or(topology.regions));
        let founder = |region: Region| (Name::from(region.to_string()), addresses(self.nodes_of(region)));
        let staging =
            Staging { bake_time: Duration::from_micros(topology.bake_time.0), ..Staging::default() };
        Settings { regions: founders.map(founder).collect(), staging }
    }

    /// Whether the region is in the coordinator's roster, and not evicted.
    pub fn is_member(&self, state: &State, region: Region) -> bool {
        state.roster.member(&region.to_string()).is_some_and(|member| !member.is_evicted)
    }

    /// The revisions, of those that `state` has released to the node's region, that the node lacks.
    pub fn revisions_owed(&self, state: &State, node: &Machine) -> usize {
        let holdings = node.inspect(|node| node.replica().catalog.holdings(COORDINATOR)).unwrap_or_default();
        if self.is_member(state, node.region) {
            state.owed(&node.region.to_string(), &holdings).count()
        } else {
            0
        }
    }
}
