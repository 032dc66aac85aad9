//! Several hosts in one process, replicating a list.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allot_net::{Address, Task, Transport};
use allot_raft::{Compaction, Config, Context, Error, Fault, Host, NodeId, StateMachine};
use allot_rocksdb::{OpenError, RocksDisk};
use bytes::Bytes;
use tempfile::TempDir;

#[derive(Default)]
pub struct List {
    pub items: Vec<Bytes>,
    /// How many of the items came from this node's own disk.
    pub replayed: usize,
}

impl StateMachine for List {
    const FORMAT: u32 = 1;
    type Command = Bytes;
    type Reply = usize;
    type Chunk = Bytes;

    fn apply(&mut self, item: Bytes, context: Context) -> usize {
        self.restore(item, context);
        self.items.len()
    }

    fn snapshot(&self) -> Box<dyn Iterator<Item = Bytes> + Send> {
        Box::new(self.items.clone().into_iter())
    }

    fn restore(&mut self, item: Bytes, context: Context) {
        self.items.push(item);
        self.replayed += usize::from(context.replayed);
    }
}

pub struct Cluster {
    pub root: TempDir,
    pub founders: BTreeMap<NodeId, Address>,
    nodes: BTreeMap<NodeId, (Host<List>, Task)>,
}

/// Tries until `attempt` gives something. The limit is far beyond what a loaded machine needs.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let tries = async {
        loop {
            match attempt().await {
                Some(value) => return value,
                None => allot_net::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    allot_net::timeout(Duration::from_secs(90), tries).await.unwrap_or_else(|_| panic!("never saw {what}"))
}

impl Cluster {
    pub async fn found(size: NodeId) -> Self {
        let mut cluster =
            Self { root: tempfile::tempdir().unwrap(), founders: BTreeMap::new(), nodes: BTreeMap::new() };
        cluster.founders = (1..=size).map(|id| (id, cluster.address(id))).collect();
        for id in 1..=size {
            cluster.start(id).await.unwrap();
        }
        cluster
    }

    pub fn address(&self, id: NodeId) -> Address {
        Address::Unix(self.root.path().join(format!("{id}.sock")))
    }

    pub fn config(&self, id: NodeId) -> Config {
        let compaction = Compaction { after_entries: 40, after_bytes: 1 << 20 };
        Config { compaction, ..Config::new("test", id, self.founders.clone()) }
    }

    /// Waits for the node's last life to let go of the directory.
    pub async fn disk(&self, id: NodeId) -> Arc<RocksDisk> {
        let open = async || match RocksDisk::open(&self.root.path().join(id.to_string())) {
            Err(OpenError::InUse(_)) => None,
            other => Some(Arc::new(other.unwrap())),
        };
        eventually("the directory released", open).await
    }

    pub async fn start(&mut self, id: NodeId) -> Result<(), Fault> {
        let transport = Transport::plaintext();
        let host =
            Host::start(self.config(id), self.disk(id).await, transport.clone(), List::default).await?;
        let listener = transport.listen(&self.address(id)).await.unwrap();
        let routes = tonic::service::Routes::new(host.group().peer_service());
        let server = allot_net::spawn(listener.serve(routes, std::future::pending(), Duration::ZERO));
        self.nodes.insert(id, (host, server));
        Ok(())
    }

    pub async fn stop(&mut self, id: NodeId) {
        self.host(id).group().shutdown().await;
        self.nodes.remove(&id);
        drop(self.disk(id).await);
    }

    pub fn host(&self, id: NodeId) -> &Host<List> {
        &self.nodes[&id].0
    }

    /// The leader and its term.
    pub async fn leader(&self) -> (NodeId, u64) {
        let leader = async || {
            let mut terms =
                self.nodes.iter().map(|(&id, (host, _))| (id, host.group().leadership().borrow().term));
            terms.find(|&(id, term)| self.host(id).group().holds_lease(term))
        };
        eventually("a leader", leader).await
    }

    /// Appends an item, which may land more than once if a loaded machine causes an election.
    pub async fn push(&self, item: impl Into<Bytes>) {
        let item = item.into();
        let commit = async || match self.host(self.leader().await.0).propose(&item).await {
            Err(Error::NotLeader(_) | Error::Unconfirmed) => None,
            other => Some(other.unwrap()),
        };
        eventually("a commit", commit).await;
    }

    /// A linearizable read on one node.
    pub async fn items(&self, id: NodeId) -> Vec<Bytes> {
        eventually("a read barrier", async || self.host(id).group().read_barrier().await.ok()).await;
        self.host(id).read().items.clone()
    }
}
