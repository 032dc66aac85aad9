//! Runs a scenario: production nodes and edges on simulated machines, disks, clocks and wires.

mod callers;
mod faults;
mod logging;
mod machine;
mod operator;
mod regions;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use allot_net::{Network, sleep, sleep_until};
use anyhow::{Result, bail};
use madsim::runtime::Runtime;
use madsim::task::spawn_local;

use self::faults::Faults;
pub(crate) use self::machine::{COMPACTION, Machine};
use self::operator::Operator;
use self::regions::Role;
use crate::checkers::{self, Checkers};
use crate::history::History;
use crate::promise::{Measure, Promise};
use crate::scenario::{Micros, Region, Scenario, seconds};
use crate::traffic::Traffic;

/// How often dead processes are looked for, and the checkers sample.
const TICK: Duration = Duration::from_millis(250);

/// A simulation that takes this much real time over one tick is in a busy loop or a deadlock.
const STUCK_AFTER: Duration = Duration::from_secs(30);

/// Converts between the simulator's time and the scenario's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(Instant);

impl Origin {
    pub fn now(self) -> Micros {
        Instant::now().saturating_duration_since(self.0).as_micros() as Micros
    }

    async fn wait_until(self, time: Micros) {
        sleep_until(self.0 + Duration::from_micros(time)).await;
    }
}

/// Everything runs on one thread. What belongs to no machine, such as callers and the operator, runs on
/// madsim's supervisor.
pub(crate) struct World {
    pub scenario: Arc<Scenario>,
    pub traffic: Arc<Traffic>,
    pub origin: Origin,
    /// In the order of [`regions::roles`].
    machines: Vec<Machine>,
    distances: Vec<Vec<Duration>>,
    /// The regions that the operator has ever asked to evict.
    pub evicted: RefCell<BTreeSet<Region>>,
    faults: RefCell<Faults>,
    /// The edges are being shut down for good.
    is_over: Cell<bool>,
    pub history: RefCell<History>,
}

/// A panic anywhere in the simulation is a finding like any other.
pub fn simulate(scenario: &Arc<Scenario>, traffic: &Arc<Traffic>, seed: u64) -> Result<History> {
    logging::install();
    let (scenario, traffic) = (scenario.clone(), traffic.clone());
    let (progress, ticks) = mpsc::channel();
    // std seeds its hash maps once for a thread, so only a new thread makes a run independent of earlier ones.
    let run = std::thread::Builder::new().stack_size(16 << 20).spawn(move || {
        // Tasks can outlive a panic, so only this thread holds the sender.
        let progress = Rc::new(progress);
        let runtime = Runtime::with_seed_and_config(seed, madsim::Config::default());
        runtime.add_simulator::<Network>();
        runtime.add_simulator::<logging::Names>();
        runtime.add_simulator::<checkers::Grants>();
        runtime.block_on(async { Rc::new(World::new(scenario, traffic)).run(Rc::downgrade(&progress)).await })
    })?;
    let mut reached = 0;
    loop {
        match ticks.recv_timeout(STUCK_AFTER) {
            Ok(time) => reached = time,
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                bail!("some task spins or blocks, just after {:.2} s", seconds(reached))
            }
        }
    }
    let (mut history, panics) = match run.join() {
        Ok(history) => (history?, Vec::new()),
        Err(panic) => {
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (History::default(), vec![message.unwrap_or("a panic").to_owned()])
        }
    };
    history.checks.push(Measure::violations(Promise::NoCrash, &panics));
    Ok(history)
}

impl World {
    fn new(scenario: Arc<Scenario>, traffic: Arc<Traffic>) -> Self {
        let topology = &scenario.topology;
        // Clocks are set before anything starts, so the time that starting takes is fixed beforehand.
        let start_up = Duration::from_secs(if topology.regions > 1 { 16 } else { 3 })
            + 40 * Duration::from_micros(topology.round_trip.0 + topology.disk_sync.0);
        let origin = Origin(Instant::now() + Duration::from_millis(start_up.as_millis() as u64));
        let roles = regions::roles(topology).into_iter().enumerate();
        let machines = roles.map(|(index, role)| Machine::new(index, role, &scenario, origin)).collect();
        checkers::Grants::set_region_size(topology.nodes);
        let world = Self {
            machines,
            distances: regions::draw_distances(topology),
            evicted: RefCell::default(),
            faults: RefCell::default(),
            is_over: Cell::new(false),
            history: RefCell::default(),
            origin,
            traffic,
            scenario,
        };
        Network::current().attach(madsim::plugin::node(), faults::address(faults::OPERATOR));
        logging::name_machines(&world);
        world.rewire();
        world
    }

    /// Of all regions.
    pub fn nodes(&self) -> &[Machine] {
        &self.machines[..self.machines.partition_point(|it| it.role == Role::Node)]
    }

    pub fn edges(&self) -> &[Machine] {
        &self.machines[self.machines.partition_point(|it| it.role != Role::Edge)..]
    }

    async fn run(self: Rc<Self>, progress: Weak<mpsc::Sender<Micros>>) -> Result<History> {
        let operator = Rc::new(Operator::new(&self));
        self.start(&operator).await?;

        let checkers = Rc::new(RefCell::new(Checkers::default()));
        let watching = spawn_local(self.clone().watch(checkers.clone(), progress));
        let injecting = spawn_local(self.clone().inject_faults());
        let operating = spawn_local({
            let (operator, world) = (operator.clone(), self.clone());
            async move { operator.follow_timeline(&world).await }
        });
        let calls = callers::send_traffic(&self).await;
        injecting.await?;

        let mut convergence = checkers::await_convergence(&self).await;
        let operated = operating.await??;
        convergence.extend(operated.unacknowledged);
        sleep(Duration::from_micros(self.scenario.rest.0)).await;
        checkers.borrow_mut().at_rest(&self);
        operator.read_usage(&self).await?;

        self.is_over.set(true);
        self.edges().iter().for_each(Machine::stop);
        convergence.extend(checkers::await_agreement(&self).await);
        watching.abort();

        let mut history = self.history.take();
        history.log_entries = self.regions().filter_map(|region| self.leader_of(region)?.applied()).sum();
        calls.record(&self, &mut history);
        history.checks.push(Measure::violations(Promise::Convergence, &convergence));
        checkers.take().finish(&self, &operated.acknowledged, &mut history);
        let mut trace = DefaultHasher::new();
        (Network::current().trace(), &history.decisions, &history.faults, &history.readings).hash(&mut trace);
        history.trace = trace.finish();

        // Tasks that are still alive when a runtime ends are leaked.
        self.machines.iter().for_each(Machine::kill);
        sleep(TICK).await;
        Ok(history)
    }

    async fn start(&self, operator: &Operator) -> Result<()> {
        self.nodes().iter().chain(self.coordinators()).for_each(|node| node.boot(self));
        operator.load_rules(self).await?;
        for edge in self.edges() {
            // Edges that start together would send their heartbeats together for ever.
            sleep(TICK.mul_f64(2.0 * allot_net::random_fraction()) / self.edges().len() as u32).await;
            edge.boot(self);
        }
        self.origin.wait_until(0).await;
        match self.edges().iter().find(|edge| edge.serving().is_none()) {
            Some(edge) => {
                bail!("{} was not ready in time; is `round_trip` too long for a region?", edge.name)
            }
            None => Ok(()),
        }
    }

    async fn watch(self: Rc<Self>, checkers: Rc<RefCell<Checkers>>, progress: Weak<mpsc::Sender<Micros>>) {
        loop {
            sleep(TICK).await;
            self.machines.iter().for_each(Machine::reap);
            self.reconcile();
            checkers.borrow_mut().sample(&self);
            _ = progress.upgrade().map(|progress| progress.send(self.origin.now()));
        }
    }
}
