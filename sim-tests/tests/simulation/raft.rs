//! The Raft host by itself, on simulated disks: its deadlines, and what survives a power cut.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_net::{Network, Transport, sleep, timeout};
use allot_raft::{Compaction, Config, Context, Fault, Host, NodeId, StateMachine};
use madsim::runtime::{Handle, Runtime};
use parking_lot::Mutex;
use sim_tests::disk::MemoryDisk;

const NODES: [NodeId; 3] = [1, 2, 3];
const SEEDS: u64 = 20;

#[derive(Default)]
struct Numbers(Vec<u64>);

impl StateMachine for Numbers {
    const FORMAT: u32 = 1;
    type Command = u64;
    type Reply = ();
    type Chunk = u64;

    fn apply(&mut self, number: u64, _: Context) {
        self.0.push(number);
    }

    fn snapshot(&self) -> Box<dyn Iterator<Item = u64> + Send> {
        Box::new(self.0.clone().into_iter())
    }

    fn restore(&mut self, number: u64, context: Context) {
        self.apply(number, context);
    }
}

#[derive(Default)]
struct Observed {
    hosts: BTreeMap<NodeId, Host<Numbers>>,
    acknowledged: Vec<(u64, NodeId, Instant)>,
}

struct Cluster {
    observed: Arc<Mutex<Observed>>,
    disks: BTreeMap<NodeId, MemoryDisk>,
}

fn address(id: NodeId) -> SocketAddr {
    ([10, 0, 0, id as u8], 7400).into()
}

/// Serves peers, and proposes a number every 10 ms whenever it leads.
async fn run_node(id: NodeId, disk: MemoryDisk, observed: Arc<Mutex<Observed>>) {
    let compaction = Compaction { after_entries: 40, after_bytes: 1 << 20 };
    let config =
        Config { compaction, ..Config::new("sim", id, NODES.map(|id| (id, address(id).into())).into()) };
    let transport = Transport::plaintext();
    let host = Host::start(config, Arc::new(disk), transport.clone(), Numbers::default).await.unwrap();
    let listener = transport.listen(&address(id).into()).await.unwrap();
    let routes = tonic::service::Routes::new(host.group().peer_service());
    let _server = allot_net::spawn(listener.serve(routes, std::future::pending(), Duration::ZERO));
    let _earlier_life = observed.lock().hosts.insert(id, host.clone());
    while let Ok(leadership) = host.group().leadership().wait_for(|now| now.is_leading).await {
        let number = allot_net::random_u64();
        if host.propose_in_term(leadership.term, &number).await.is_ok() {
            observed.lock().acknowledged.push((number, id, Instant::now()));
        }
        sleep(Duration::from_millis(10)).await;
    }
    std::future::pending().await
}

impl Cluster {
    async fn found() -> Self {
        let disks = BTreeMap::from(NODES.map(|id| (id, MemoryDisk::new(Duration::from_millis(3)))));
        let observed = Arc::new(Mutex::new(Observed::default()));
        for (id, disk) in disks.clone() {
            let observed = observed.clone();
            let life = move || run_node(id, disk.clone(), observed.clone());
            let machine = Handle::current().create_node().name(id.to_string()).init(life).build();
            Network::current().attach(machine.id(), address(id).ip());
        }
        sleep(Duration::from_secs(2)).await;
        Self { observed, disks }
    }

    fn host(&self, id: NodeId) -> Host<Numbers> {
        self.observed.lock().hosts[&id].clone()
    }

    fn last_writer(&self) -> NodeId {
        self.observed.lock().acknowledged.last().expect("a leader has committed something").1
    }

    /// How long after `since` a node other than `old` first committed.
    fn gap(&self, since: Instant, old: NodeId) -> Duration {
        let observed = self.observed.lock();
        let first = observed.acknowledged.iter().find(|(_, by, at)| *at > since && *by != old);
        first.expect("another node took over").2 - since
    }

    /// Returns what was acknowledged, having found all of it on each of `nodes`.
    async fn check_nothing_lost(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<u64> {
        let acknowledged: Vec<_> = self.observed.lock().acknowledged.iter().map(|write| write.0).collect();
        sleep(Duration::from_secs(3)).await;
        let mut replicas = Vec::new();
        for id in nodes {
            let numbers = self.host(id).read().0.clone();
            let last = numbers
                .iter()
                .position(|number| Some(number) == acknowledged.last())
                .expect("the last write");
            assert!(acknowledged.iter().all(|number| numbers.contains(number)), "node {id} lost a write");
            replicas.push(numbers[..=last].to_vec());
        }
        assert!(replicas.iter().all(|replica| *replica == replicas[0]), "the replicas differ");
        acknowledged
    }
}

fn simulate<T>(seed: u64, scenario: impl AsyncFnOnce(Cluster) -> T) -> T {
    println!("seed {seed}");
    let runtime = Runtime::with_seed_and_config(seed, madsim::Config::default());
    runtime.add_simulator::<Network>();
    runtime.block_on(async { scenario(Cluster::found().await).await })
}

#[test]
fn a_silent_leader_is_replaced_within_two_seconds() {
    for seed in 0..SEEDS {
        simulate(seed, async |cluster| {
            let (old, since) = (cluster.last_writer(), Instant::now());
            let term = cluster.host(old).group().report().term;
            assert!(cluster.host(old).group().holds_lease(term));
            Handle::current().pause(old.to_string());
            while cluster.host(old).group().holds_lease(term) {
                assert!(NODES.iter().all(|&id| cluster.host(id).group().report().term == term), "two leases");
                sleep(Duration::from_millis(5)).await;
            }
            sleep(Duration::from_secs(4)).await;
            assert!(cluster.gap(since, old) < Duration::from_secs(2), "{:?}", cluster.gap(since, old));
            Handle::current().resume(old.to_string());
            cluster.check_nothing_lost(NODES).await;
        });
    }
}

async fn cut_power_at_random(cluster: Cluster) -> Vec<u64> {
    for _ in 0..8 {
        let victims: Vec<_> = NODES.into_iter().filter(|_| allot_net::random_fraction() < 0.6).collect();
        for id in &victims {
            Handle::current().kill(id.to_string());
            cluster.disks[id].cut_power();
        }
        sleep(Duration::from_secs_f64(allot_net::random_fraction())).await;
        victims.iter().for_each(|id| Handle::current().restart(id.to_string()));
        sleep(Duration::from_secs_f64(2.0 * allot_net::random_fraction())).await;
    }
    sleep(Duration::from_secs(3)).await;
    cluster.check_nothing_lost(NODES).await
}

#[test]
fn power_cuts_lose_nothing_acknowledged_and_replay_alike() {
    let histories: Vec<_> = (0..SEEDS).map(|seed| simulate(seed, cut_power_at_random)).collect();
    assert_eq!(simulate(3, cut_power_at_random), histories[3]);
}

#[test]
fn a_full_disk_stops_its_node_and_no_other() {
    simulate(0, async |cluster| {
        let (old, since) = (cluster.last_writer(), Instant::now());
        cluster.disks[&old].set_full(true);
        let fault = timeout(Duration::from_secs(1), cluster.host(old).group().stopped()).await;
        assert_eq!(fault, Ok(Fault::Disk("no storage space".to_owned())));
        cluster.check_nothing_lost(NODES.into_iter().filter(|&id| id != old)).await;
        assert!(cluster.gap(since, old) < Duration::from_secs(2));
    });
}

#[test]
fn compaction_keeps_the_disk_small() {
    simulate(0, async |cluster| {
        sleep(Duration::from_secs(20)).await;
        let writes = cluster.check_nothing_lost(NODES).await.len();
        for id in NODES {
            assert!(writes > 300 && cluster.host(id).group().report().log_entries < 60);
            // Two snapshots of nine bytes a number, and the log.
            assert!(cluster.disks[&id].used_bytes() < 2 * 9 * cluster.host(id).read().0.len() + 3_000);
        }
    });
}
