//! A node's part in its group, whatever the state machine.

mod compactor;
mod errands;
mod founding;
mod hand_over;
mod leadership;
mod members;
mod proposals;
mod status;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use allot_net::{Task, Transport, watch};
use bytes::Bytes;
pub(crate) use errands::Errand;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
pub use leadership::{Leader, Leadership};
use openraft::errors::{Fatal, RaftError};
use parking_lot::Mutex;
pub(crate) use proposals::Submission;
pub use status::{MemberStatus, NodeReport, Role, Status};
use tokio::sync::mpsc;

use crate::peer::{self, Client, PeerService, Peers};
use crate::replica::Replica;
use crate::store::{Applier, Store};
use crate::types::{Metrics, Raft};
use crate::{Config, Disk, Fault, NodeId, backup};

/// Leadership, membership and status, as one node sees them. Cheap to clone. The node runs until
/// [`shutdown`](Self::shutdown), or until the last clone is dropped.
#[derive(Clone)]
pub struct Group(Arc<Shared>);

struct Shared {
    raft: Raft,
    store: Store,
    replica: Arc<dyn Replica>,
    peers: Peers,
    metrics: watch::Receiver<Metrics>,
    applied: watch::Receiver<u64>,
    leadership: watch::Receiver<Leadership>,
    fault: watch::Sender<Option<Fault>>,
    proposals: mpsc::UnboundedSender<proposals::Queued>,
    /// The last term that this node began to give away, whose leader lease is void.
    surrendered_term: AtomicU64,
    /// A connection to the leader of a term, for errands.
    leader_client: Mutex<Option<(u64, Client)>>,
    _tasks: [Task; 5],
}

impl Group {
    // Boxed, so that openraft's futures are compiled in this crate and not in every caller's.
    pub(crate) fn start(
        config: Config,
        disk: Arc<dyn Disk>,
        transport: Transport,
        replica: Arc<dyn Replica>,
    ) -> BoxFuture<'static, Result<Self, Fault>> {
        Box::pin(async move {
            let started = Instant::now();
            let store = Store::open(disk, &config.cluster, config.node, replica.format()).await?;
            let peers = Peers { config: Arc::new(config), transport, machine_format: replica.format() };
            let applier = Applier::new(store.clone(), replica.clone());
            let applied = applier.applied();
            let settings = Arc::new(peers.config.for_openraft());
            let raft =
                Raft::build(peers.config.node, settings, peers.clone(), store.log.clone(), applier).await;
            let raft = raft.map_err(|error| match error {
                RaftError::APIError(error) => Fault::Settings(error.to_string()),
                RaftError::Fatal(fatal) => fault(&store, &fatal),
            })?;
            if store.log.has_voted() {
                // Before the restart this node may have promised a leader not to vote for this long.
                allot_net::sleep_until(started + peers.config.timing.election_max).await;
            }
            raft.run();
            Ok(Self::assemble(raft, store, replica, peers, applied))
        })
    }

    fn assemble(
        raft: Raft,
        store: Store,
        replica: Arc<dyn Replica>,
        peers: Peers,
        applied: watch::Receiver<u64>,
    ) -> Self {
        let (proposals, queue) = mpsc::unbounded_channel();
        let (leadership_sender, leadership) = watch::channel(Leadership::default());
        let fault = watch::Sender::new(None);
        let monitor = leadership::Monitor {
            peers: peers.clone(),
            store: store.clone(),
            leadership: leadership_sender,
            fault: fault.clone(),
        };
        let founding = founding::run(raft.clone(), peers.clone(), store.identity.disk, fault.clone());
        let tasks = [
            allot_net::spawn(proposals::forward(queue, raft.clone())),
            allot_net::spawn(monitor.run(raft.metrics())),
            allot_net::spawn(compactor::run(
                raft.clone(),
                store.clone(),
                peers.config.compaction,
                applied.clone(),
            )),
            allot_net::spawn(founding),
            allot_net::spawn(members::finish_interrupted_changes(raft.clone(), leadership.clone())),
        ];
        Self(Arc::new(Shared {
            metrics: raft.metrics(),
            raft,
            store,
            replica,
            peers,
            applied,
            leadership,
            fault,
            proposals,
            surrendered_term: AtomicU64::new(0),
            leader_client: Mutex::new(None),
            _tasks: tasks,
        }))
    }

    pub fn config(&self) -> &Config {
        &self.0.peers.config
    }

    pub fn node(&self) -> NodeId {
        self.config().node
    }

    /// The service that other nodes call, to be served at this node's address.
    pub fn peer_service(&self) -> PeerService {
        peer::peer_service(self.clone())
    }

    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.0.leadership.clone()
    }

    /// The index of the last entry applied. It changes after the replica has.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.0.applied.clone()
    }

    /// A backup of this node's replica as it is now, piece by piece. Writes go on meanwhile.
    pub fn backup(&self) -> BoxStream<'static, io::Result<Bytes>> {
        let (index, term) = (*self.0.applied.borrow(), self.0.metrics.borrow().current_term);
        let summary = backup::Summary { cluster: self.config().cluster.clone(), index, term };
        backup::write(self.0.replica.format(), &summary, self.0.replica.snapshot())
    }

    /// Waits until the node stops by itself. It then takes no further part, and its process should exit.
    pub async fn stopped(&self) -> Fault {
        let fault = self.0.fault.subscribe().wait_for(Option::is_some).await;
        fault.ok().flatten().expect("the group holds the sender")
    }

    /// Hands over leadership if this node has it, and stops. The peer service must still be reachable.
    pub fn shutdown(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.step_down().await;
            // Whatever made either of these fail has been reported through `stopped`.
            let _ = self.0.raft.shutdown().await;
            let _ = self.0.store.journal.write(Vec::new()).await;
        })
    }

    pub(crate) fn raft(&self) -> &Raft {
        &self.0.raft
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.0.peers
    }
}

fn fault(store: &Store, fatal: &Fatal<crate::types::Types>) -> Fault {
    match (store.journal.failure(), fatal) {
        (Some(cause), _) => Fault::Disk(cause.to_owned()),
        (None, Fatal::StorageError(error)) => Fault::Disk(error.to_string()),
        (None, other) => Fault::Internal(other.to_string()),
    }
}
