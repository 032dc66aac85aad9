//! Injects the timeline's faults. Machines and links are always set from all the faults that are active, so
//! faults may overlap in any way.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::time::Duration;

use allot_net::{Link, Network};

use super::regions::Role;
use super::{Machine, World};
use crate::history::{Effect, Injected};
use crate::scenario::{Action, Between, Fault, Hosts, MILLISECOND, Part, Region, Selector};

const FIRST_ADDRESS: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
/// The index of the machine that changes rules. No fault can name it.
pub(super) const OPERATOR: usize = 0xffff;

pub(super) fn address(machine: usize) -> IpAddr {
    Ipv4Addr::from_bits(FIRST_ADDRESS + machine as u32).into()
}

fn machine_at(address: IpAddr) -> usize {
    match address {
        IpAddr::V4(address) => address.to_bits().wrapping_sub(FIRST_ADDRESS) as usize,
        IpAddr::V6(_) => usize::MAX,
    }
}

#[derive(Clone)]
struct Active {
    fault: Fault,
    hosts: BTreeSet<usize>,
    /// The other side of a partition.
    others: BTreeSet<usize>,
}

/// By the order in which they are written.
#[derive(Default)]
pub(super) struct Faults(BTreeMap<usize, Active>);

impl Active {
    fn impair(&self, link: &mut Link, from: usize, to: usize) {
        let (sends, receives) = (self.hosts.contains(&from), self.hosts.contains(&to));
        match self.fault {
            Fault::PowerOff if sends || receives => link.loss = 1.0,
            Fault::Isolate if sends != receives => link.loss = 1.0,
            Fault::Partition { .. } if sends && self.others.contains(&to) => link.loss = 1.0,
            Fault::Partition { one_way: false, .. } if receives && self.others.contains(&from) => {
                link.loss = 1.0
            }
            Fault::Lose(part) if sends || receives => link.loss += (1.0 - link.loss) * part,
            Fault::Delay(by) if sends || receives => link.latency += Duration::from_micros(by),
            _ => {}
        }
    }
}

impl World {
    /// Returns when the traffic has ended, with every fault healed.
    pub(super) async fn inject_faults(self: Rc<Self>) {
        let duration = self.scenario.duration.0;
        // (when, its number, what begins or None for its end)
        let mut moments = Vec::new();
        for step in &self.scenario.timeline {
            let Action::Fault(hosts, fault) = &step.action else { continue };
            let usual = if matches!(fault, Fault::Disconnect) { 0 } else { duration };
            for from in step.starts() {
                let until = (from + step.lasts.unwrap_or(usual)).min(duration).max(from + MILLISECOND);
                let number = moments.len();
                moments.extend([(from, number, Some((hosts, fault, until))), (until, number, None)]);
            }
        }
        moments.sort_by_key(|(time, _, beginning)| (*time, beginning.is_some()));
        for (time, number, beginning) in moments {
            self.origin.wait_until(time).await;
            match beginning {
                Some((hosts, fault, until)) => {
                    let active = self.aim(hosts, fault);
                    let injected = Injected {
                        what: self.describe(&active),
                        from: time,
                        until,
                        effect: self.effect(&active),
                    };
                    tracing::info!("fault: {}", injected.what);
                    self.history.borrow_mut().faults.push(injected);
                    self.faults.borrow_mut().0.insert(number, active.clone());
                    self.rewire();
                    active.hosts.iter().for_each(|host| strike(&self.machines[*host], fault));
                }
                None => {
                    let active = self.faults.borrow_mut().0.remove(&number).expect("it ends after it begins");
                    tracing::info!("healed: {}", self.describe(&active));
                    self.rewire();
                    if let Fault::ClockJump(by) = active.fault {
                        active
                            .hosts
                            .iter()
                            .for_each(|host| strike(&self.machines[*host], &Fault::ClockJump(-by)));
                    }
                }
            }
            self.reconcile();
        }
        self.origin.wait_until(duration).await;
    }

    pub(super) fn has_faults(&self) -> bool {
        !self.faults.borrow().0.is_empty()
    }

    /// Emergency overrides do without the coordinator.
    pub(super) fn has_faults_beyond_coordinator(&self) -> bool {
        self.faults.borrow().0.values().any(|active| !self.is_coordinator_only(active))
    }

    fn is_coordinator_only(&self, active: &Active) -> bool {
        active.hosts.iter().all(|host| self.machines[*host].role == Role::Coordinator)
    }

    pub(super) fn rewire(&self) {
        let active: Vec<Active> = self.faults.borrow().0.values().cloned().collect();
        let (distances, regions): (_, Vec<_>) =
            (self.distances.clone(), self.machines.iter().map(|it| it.region).collect());
        Network::current().set_links(move |from, to| {
            // The operator is near every machine.
            let (Region(a), Region(b)) = regions
                .get(machine_at(from))
                .copied()
                .zip(regions.get(machine_at(to)).copied())
                .unwrap_or_default();
            let mut link = Link { latency: distances[a][b], loss: 0.0 };
            active.iter().for_each(|fault| fault.impair(&mut link, machine_at(from), machine_at(to)));
            link
        });
    }

    /// Brings each machine into the state that the active faults call for.
    pub(super) fn reconcile(&self) {
        let faults = self.faults.borrow();
        for machine in &self.machines {
            let (mut is_up, mut is_paused, mut is_full) = (true, false, false);
            let (mut sync, mut drift) = (self.scenario.topology.disk_sync.0, 0.0);
            for active in faults.0.values().filter(|active| active.hosts.contains(&machine.index)) {
                match active.fault {
                    Fault::Kill | Fault::PowerOff | Fault::Stop => is_up = false,
                    Fault::Pause => is_paused = true,
                    Fault::FullDisk => is_full = true,
                    Fault::SlowDisk(by) => sync += by,
                    Fault::ClockDrift(part) => drift = part,
                    _ => {}
                }
            }
            if let Some(disk) = &machine.disk {
                disk.set_full(is_full);
                disk.set_sync_time(Duration::from_micros(sync));
            }
            machine.clock.faults().set_drift_ppm((drift * 1e6) as i64);
            if is_up && !(self.is_over.get() && machine.disk.is_none()) {
                machine.boot(self);
            }
            machine.set_paused(is_paused);
        }
    }

    fn aim(&self, hosts: &Hosts, fault: &Fault) -> Active {
        // During an election any node may be the next leader, so one is as good a target as another.
        let leading = |leader: Option<&Machine>, group: &[Machine]| {
            leader.unwrap_or(&group[allot_net::random_u64() as usize % group.len()]).index
        };
        let leader_of = |region| leading(self.leader_of(region), self.nodes_of(region));
        let (nodes, leader) = (self.scenario.topology.nodes, leader_of(Region(0)));
        let indices = |machines: &[Machine]| machines.iter().map(|it| it.index).collect();
        let numbered = |first: usize, count: usize, range: Option<Between>| {
            range.map_or(first..first + count, |range| {
                first + range.least as usize - 1..first + range.most as usize
            })
        };
        let select = |selector: &Selector| -> Vec<usize> {
            match *selector {
                Selector::Leader => vec![leader],
                Selector::Follower => vec![(leader + 1) % nodes],
                Selector::Followers => (0..nodes).filter(|node| *node != leader).collect(),
                Selector::Nodes(range) => numbered(0, self.nodes().len(), range).collect(),
                Selector::Edges(range) => {
                    numbered(self.edges()[0].index, self.edges().len(), range).collect()
                }
                Selector::Coordinators(range) => {
                    numbered(self.nodes().len(), self.coordinators().len(), range).collect()
                }
                Selector::CoordinatorLeader => vec![leading(self.coordinator(), self.coordinators())],
                Selector::In(region, Part::Leader) => vec![leader_of(region)],
                Selector::In(region, Part::Nodes) => indices(self.nodes_of(region)),
                Selector::In(region, Part::Edges) => indices(self.edges_of(region)),
                Selector::In(region, Part::All) => {
                    self.machines.iter().filter(|it| it.region == region).map(|it| it.index).collect()
                }
                Selector::All => (0..self.machines.len()).collect(),
            }
        };
        let others = if let Fault::Partition { from, .. } = fault { &from.0[..] } else { &[] };
        let [hosts, others] = [&hosts.0[..], others].map(|side| side.iter().flat_map(select).collect());
        Active { fault: fault.clone(), hosts, others }
    }

    fn effect(&self, active: &Active) -> Effect {
        let is_leader_alone = self.leaders().any(|leader| active.hosts.iter().eq([&leader]));
        match active.fault {
            Fault::ClockJump(_) | Fault::ClockDrift(_) => Effect::ClocksOff,
            _ if self.is_coordinator_only(active) => Effect::CoordinatorOnly,
            Fault::Kill | Fault::PowerOff | Fault::Stop
                if active.hosts.last() >= Some(&self.edges()[0].index) =>
            {
                Effect::EdgeLost
            }
            Fault::Kill | Fault::PowerOff | Fault::Stop | Fault::Pause | Fault::Isolate | Fault::FullDisk
                if is_leader_alone && self.scenario.topology.nodes >= 3 =>
            {
                Effect::LeaderLost
            }
            _ => Effect::Other,
        }
    }

    fn leaders(&self) -> impl Iterator<Item = usize> {
        self.regions().filter_map(|region| Some(self.leader_of(region)?.index))
    }

    fn describe(&self, active: &Active) -> String {
        let name = |host: &usize| {
            format!(
                "{}{}",
                self.machines[*host].name,
                if self.leaders().any(|leader| leader == *host) { " (leader)" } else { "" }
            )
        };
        let names = |hosts: &BTreeSet<usize>| match hosts.len() {
            ..=5 => hosts.iter().map(name).collect::<Vec<_>>().join(", "),
            count => format!("{count} machines"),
        };
        let others = match active.fault {
            Fault::Partition { one_way, .. } => {
                format!(" {} {}", if one_way { "to" } else { "from" }, names(&active.others))
            }
            _ => String::new(),
        };
        format!("{} {}{others}", active.fault.describe(), names(&active.hosts))
    }
}

/// What a fault does once, as it begins.
fn strike(machine: &Machine, fault: &Fault) {
    match fault {
        Fault::Kill => machine.kill(),
        Fault::PowerOff => {
            machine.kill();
            machine.disk.iter().for_each(|disk| disk.cut_power());
        }
        Fault::Stop => machine.stop(),
        Fault::Disconnect => Network::current().reset_connections(address(machine.index)),
        Fault::ClockJump(by) => machine.clock.faults().jump_wall_ms(by / 1_000),
        _ => {}
    }
}
