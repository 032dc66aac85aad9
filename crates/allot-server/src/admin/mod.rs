//! The admin service. Changesets are planned on the leader, to which other nodes forward them; reads and
//! emergency overrides are answered by the node that is asked.

mod buckets;
mod feed;
mod forward;
mod overrides;
mod reads;
mod refusal;
mod regions;
mod service;
mod view;
mod writes;

use std::sync::Arc;

use allot_net::{Clock, Task, Transport, watch};
use allot_proto::v1::admin_service_server::AdminServiceServer;
use allot_raft::Group;
use allot_rules::catalog::{Applied, Catalog, Command, OverrideRecord, Policy};
use futures_util::future::BoxFuture;
use tonic::Status;

pub use self::buckets::Ledger;
pub use self::forward::Forwarding;
pub(crate) use self::view::{millis, timestamp, utc_ms};
use crate::access::Principal;
use crate::bounds::{LEADER_WAIT, MAX_ADMIN_REQUEST_BYTES};
use crate::federation::Federation;

/// Puts a command in the log.
pub type Propose<T> = Box<dyn Fn(Command) -> BoxFuture<'static, Result<T, Status>> + Send + Sync>;

/// What the admin service needs of the Raft group that holds the catalog.
pub struct Home {
    pub group: Group,
    /// This node's replica, sent before a command that changed it counts as applied.
    pub catalog: watch::Receiver<Catalog>,
    /// Fails unless this node leads.
    pub propose: Propose<Applied>,
    /// Works on any node.
    pub propose_via_leader: Propose<()>,
    pub ledger: Option<Ledger>,
    /// For a region that has a coordinator.
    pub federation: Option<Arc<Federation>>,
    pub policy: Policy,
    pub transport: Transport,
    pub clock: Clock,
}

pub struct Admin {
    home: Home,
    /// Held from planning a changeset until its last part is applied, so that this node's writers take turns.
    turn: tokio::sync::Mutex<()>,
    /// Override records that this node accepted, and that its replica does not have yet.
    unreplicated: watch::Sender<Vec<Arc<OverrideRecord>>>,
}

impl Admin {
    /// The task replicates the overrides that were accepted with no quorum.
    pub fn start(home: Home) -> (Arc<Self>, Task) {
        let admin =
            Arc::new(Self { home, turn: Default::default(), unreplicated: watch::Sender::new(Vec::new()) });
        (admin.clone(), allot_net::spawn(admin.replicate_overrides()))
    }

    pub fn service(self: Arc<Self>) -> Forwarding<AdminServiceServer<Self>> {
        let (group, transport) = (self.home.group.clone(), self.home.transport.clone());
        let service = AdminServiceServer::from_arc(self).max_decoding_message_size(MAX_ADMIN_REQUEST_BYTES);
        Forwarding::new(service, service::LEADER_METHODS, group, transport)
            .with_bulk_requests(MAX_ADMIN_REQUEST_BYTES)
    }

    fn replica(&self) -> Catalog {
        self.home.catalog.borrow().clone()
    }

    /// The catalog with every write that has been answered, by any node.
    async fn current(&self) -> Result<Catalog, Status> {
        let barrier = async {
            let mut backoff = refusal::backoff();
            while self.home.group.read_barrier().await.is_err() {
                backoff.wait().await;
            }
        };
        allot_net::timeout(LEADER_WAIT, barrier).await.map_err(|_| refusal::no_leader())?;
        Ok(self.replica())
    }
}
