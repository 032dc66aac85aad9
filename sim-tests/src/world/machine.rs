//! One simulated machine, and the node or edge that runs on it.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_edge::Limiter;
use allot_net::{Address, Clock, Network, sleep};
use allot_raft::{Compaction, Group, Leadership, Timing};
use allot_server::Node;
use allot_server::coordinator::{self, Coordinator};
use allot_server::federation::COORDINATOR;
use madsim::runtime::Handle;
use madsim::task::NodeId;
use parking_lot::Mutex;

use super::faults::address;
use super::regions::{Role, addresses};
use super::{Origin, World};
use crate::disk::MemoryDisk;
use crate::scenario::{Micros, Region, Scenario};

/// Far smaller than in production, so that short runs take and install snapshots.
pub const COMPACTION: Compaction = Compaction { after_entries: 500, after_bytes: 8 << 20 };
/// How long a process that exited by itself stays down, as under systemd.
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// How long an edge that is stopping lets the requests in flight finish.
const DRAIN: Duration = Duration::from_millis(30);

/// What a process shares with the world outside its machine.
#[derive(Default)]
struct Process {
    node: Option<Node>,
    coordinator: Option<Coordinator>,
    limiter: Option<Limiter>,
    /// Unique among all edges and their restarts.
    number: u32,
    is_ready: bool,
    has_exited: bool,
}

impl Process {
    fn group(&self) -> Option<&Group> {
        self.node.as_ref().map(Node::group).or(self.coordinator.as_ref().map(Coordinator::group))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Down { until: Option<Instant> },
    Running,
    Stopping,
}

pub struct Machine {
    pub name: String,
    pub index: usize,
    pub role: Role,
    pub region: Region,
    pub(super) clock: Clock,
    /// Only nodes have one.
    pub disk: Option<MemoryDisk>,
    id: NodeId,
    state: Cell<State>,
    is_paused: Cell<bool>,
    boots: Cell<u32>,
    process: Arc<Mutex<Process>>,
    /// When it joined or left the load balancer.
    pub(super) reroutes: Arc<Mutex<Vec<Micros>>>,
    /// When it was paused.
    pub(super) pauses: RefCell<Vec<Micros>>,
    origin: Origin,
}

pub fn grpc(node: usize) -> Address {
    SocketAddr::new(address(node), 7400).into()
}

impl Machine {
    pub(super) fn new(
        index: usize,
        (role, region, number): (Role, Region, usize),
        scenario: &Scenario,
        origin: Origin,
    ) -> Self {
        let name = format!("{role:?}-{number}").to_lowercase();
        let id = Handle::current().create_node().name(&name).build().id();
        Network::current().attach(id, address(index));

        let clock = Clock::system();
        let utc_ms_at_origin =
            clock.utc_ms() + (origin.0 - Instant::now()).as_micros().div_ceil(1_000) as u64;
        clock.faults().jump_wall_ms(scenario.start.as_millisecond() - utc_ms_at_origin as i64);
        Self {
            disk: (role != Role::Edge)
                .then(|| MemoryDisk::new(Duration::from_micros(scenario.topology.disk_sync.0))),
            state: Cell::new(State::Down { until: None }),
            is_paused: Cell::new(false),
            boots: Cell::new(0),
            process: Arc::default(),
            reroutes: Arc::default(),
            pauses: RefCell::default(),
            name,
            index,
            role,
            region,
            clock,
            id,
            origin,
        }
    }

    pub(super) fn id(&self) -> NodeId {
        self.id
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        Handle::current().get_node(self.id).expect("machines are never removed").spawn(task);
    }

    /// Starts the process, unless it is running or has only just exited.
    pub(super) fn boot(&self, world: &World) {
        match self.state.get() {
            State::Down { until } if until.is_none_or(|until| until <= Instant::now()) => {}
            _ => return,
        }
        self.state.set(State::Running);
        Handle::current().restart(self.id);
        self.clock.faults().jump_monotonic(Duration::from_secs_f64(1e5 * allot_net::random_fraction()));
        self.process.lock().number =
            self.boots.replace(self.boots.get() + 1) * world.machines.len() as u32 + self.index as u32;
        match &self.disk {
            Some(disk) => self.start_node(world, disk.clone()),
            None => self.start_edge(world),
        }
    }

    fn start_node(&self, world: &World, disk: MemoryDisk) {
        let settings = (self.role == Role::Coordinator).then(|| world.coordinator_settings());
        let (name, group) = match settings {
            Some(_) => (COORDINATOR.to_owned(), world.coordinators()),
            None => (self.region.to_string(), world.nodes_of(self.region)),
        };
        let members = group.iter().map(|node| (node.index as u64 + 1, grpc(node.index))).collect();
        let mut raft = allot_raft::Config::new(name, self.index as u64 + 1, members);
        raft.compaction = COMPACTION;
        if settings.is_some() {
            raft.timing = Timing::with_heartbeat(coordinator::HEARTBEAT);
        }
        let mut config = allot_server::Config::new(raft, grpc(self.index));
        config.max_buckets_per_rule = world.scenario.topology.max_buckets_per_rule;
        config.coordinators = addresses(world.coordinators());
        let (clock, process) = (self.clock.clone(), self.process.clone());
        self.spawn(async move {
            let disk = Arc::new(disk);
            let started = match settings {
                None => Node::start(config, disk, clock).await.map(|it| (it.group().clone(), Some(it), None)),
                Some(settings) => {
                    let started = Coordinator::start(config, settings, disk, clock).await;
                    started.map(|it| (it.group().clone(), None, Some(it)))
                }
            };
            match started {
                Ok((group, node, coordinator)) => {
                    process.lock().node = node;
                    process.lock().coordinator = coordinator;
                    let fault = group.stopped().await;
                    if process.lock().group().is_none() {
                        // It was taken away to be shut down, and exits when that is done.
                        return;
                    }
                    tracing::warn!(%fault, "the node stopped");
                }
                Err(error) => tracing::warn!(%error, "the node did not start"),
            }
            process.lock().has_exited = true;
        });
    }

    fn start_edge(&self, world: &World) {
        let mut config = allot_edge::Config::new(addresses(world.nodes_of(self.region)));
        config.name = self.name.clone();
        // As an edge with a data directory has.
        config.identity =
            Some(self.name.bytes().fold(0, |id: u64, byte| id.wrapping_mul(131) + u64::from(byte)));
        config.clock = self.clock.clone();
        config.max_wallets = world.scenario.topology.max_wallets;
        let (process, reroutes, origin) = (self.process.clone(), self.reroutes.clone(), self.origin);
        self.spawn(async move {
            let limiter = Limiter::connect(config);
            process.lock().limiter = Some(limiter.clone());
            limiter.ready().await;
            process.lock().is_ready = true;
            reroutes.lock().push(origin.now());
        });
    }

    fn note_reroute(&self) {
        if self.disk.is_none() {
            self.reroutes.lock().push(self.origin.now());
        }
    }

    pub(super) fn kill(&self) {
        if matches!(self.state.get(), State::Down { .. }) {
            return;
        }
        self.set_paused(false);
        self.note_reroute();
        // madsim drops the tasks a moment later, and the next process must not start before that.
        self.state.set(State::Down { until: Some(Instant::now() + Duration::from_micros(500)) });
        Handle::current().kill(self.id);
        let process = std::mem::take(&mut *self.process.lock());
        drop(process);
    }

    /// Begins a graceful shutdown.
    pub(super) fn stop(&self) {
        if self.state.get() != State::Running {
            return;
        }
        self.state.set(State::Stopping);
        self.note_reroute();
        let process = self.process.clone();
        let node = process.lock().node.take();
        let coordinator = process.lock().coordinator.take();
        let limiter = self.limiter();
        self.spawn(async move {
            if let Some(node) = node {
                node.shutdown().await;
            }
            if let Some(coordinator) = coordinator {
                coordinator.shutdown().await;
            }
            if let Some(limiter) = limiter {
                sleep(DRAIN).await;
                limiter.shutdown().await;
            }
            process.lock().has_exited = true;
        });
    }

    /// Clears up after a process that has exited.
    pub(super) fn reap(&self) {
        if self.process.lock().has_exited {
            let has_failed = self.state.get() == State::Running;
            self.kill();
            if has_failed {
                self.state.set(State::Down { until: Some(Instant::now() + RESTART_DELAY) });
            }
        }
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        if self.is_down() || self.is_paused.replace(is_paused) == is_paused {
            return;
        }
        self.note_reroute();
        self.pauses.borrow_mut().extend(is_paused.then(|| self.origin.now()));
        if is_paused { Handle::current().pause(self.id) } else { Handle::current().resume(self.id) }
    }

    pub fn is_down(&self) -> bool {
        matches!(self.state.get(), State::Down { .. })
    }

    /// The edge and its process number, if a load balancer would send it requests.
    pub fn serving(&self) -> Option<(Limiter, u32)> {
        let process = self.process.lock();
        let is_serving = process.is_ready && self.state.get() == State::Running && !self.is_paused.get();
        Some((process.limiter.clone().filter(|_| is_serving)?, process.number))
    }

    pub fn limiter(&self) -> Option<Limiter> {
        self.process.lock().limiter.clone()
    }

    /// Looks inside the node, if it is running.
    pub fn inspect<T>(&self, look: impl FnOnce(&Node) -> T) -> Option<T> {
        self.process.lock().node.as_ref().map(look)
    }

    /// The index of the last log entry that the node has applied.
    pub fn applied(&self) -> Option<u64> {
        self.process.lock().group().map(|group| *group.applied().borrow())
    }

    pub fn leadership(&self) -> Option<Leadership> {
        self.process.lock().group().map(|group| group.leadership().borrow().clone())
    }

    pub fn coordinator_state(&self) -> Option<coordinator::State> {
        self.process.lock().coordinator.as_ref().map(Coordinator::state)
    }
}
