//! A node of the coordinator: a Raft group, with members in different regions, on the same host as a region's.
//!
//! ```text
//!  leading ─┬─ visiting, for each region   its terms, the revisions that it is owed, its throttling
//!           ├─ trading                     rounds of exchanges that move shares
//!           └─ steering                    changes of roster, and the waves of rollouts
//! ```

mod leading;
mod machine;
mod rollout;
mod roster;
mod service;
mod trading;
mod visiting;

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_net::{Address, Clock, Transport, watch};
use allot_proto::v1::admin_service_server;
use allot_proto::v1::region_service_server::{self, RegionServiceServer};
use allot_raft::codec::encode;
use allot_raft::{Disk, Fault, Group, Host};
use allot_rules::Name;
use allot_rules::catalog::{Applied, Catalog};
use futures_util::{FutureExt, TryFutureExt};
use prost::Message;
use tonic::Status;
use tonic::service::Routes;

use self::machine::Command;
pub use self::machine::{Machine, State};
pub use self::rollout::Staging;
use self::visiting::Sight;
use crate::admin::{Admin, Forwarding, Home};
use crate::federation::COORDINATOR;
use crate::federation::link::{self, Call, Callee};
use crate::shell::{Listeners, Shell};
use crate::{Config, StartError};

/// For its Raft group, whose members may be a round trip of 300 ms apart.
pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_millis(500);

/// What a coordinator's node has beside a [`Config`], whose `raft.cluster` is [`COORDINATOR`].
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The regions that there are at first. Later it only says where they are.
    pub regions: Vec<(Name, Vec<Address>)>,
    pub staging: Staging,
}

/// What a node's tasks and services share.
struct Desk {
    host: Host<Machine>,
    admin: Arc<Admin>,
    settings: Settings,
    transport: Transport,
    clock: Clock,
    /// What this node has seen of each region since it began to lead.
    sights: watch::Sender<BTreeMap<Name, Sight>>,
}

/// A running node. Dropping it is a crash; [`shutdown`](Self::shutdown) is the orderly way.
pub struct Coordinator {
    host: Host<Machine>,
    shell: Shell,
}

impl Coordinator {
    /// Returns once the node is listening. It does not wait for a leader.
    pub async fn start(
        config: Config,
        settings: Settings,
        disk: Arc<dyn Disk>,
        clock: Clock,
    ) -> Result<Self, StartError> {
        let listeners = Listeners::bind(&config).await?;
        let Config { raft, policy, transport, .. } = config;
        let (published, catalog) = watch::channel(Catalog::default());
        let host =
            Host::start(raft, disk, transport.clone(), move || Machine::new(published.clone())).await?;
        let (group, proposer) = (host.group().clone(), host.clone());
        let (admin, replicating) = Admin::start(Home {
            group: group.clone(),
            catalog,
            propose: Box::new(move |command| proposer.propose(&Command::Catalog(command)).err_into().boxed()),
            propose_via_leader: Box::new(|_| {
                async { Err(Status::internal("a coordinator takes no overrides")) }.boxed()
            }),
            ledger: None,
            federation: None,
            policy,
            transport: transport.clone(),
            clock: clock.clone(),
        });
        let sights = watch::Sender::new(BTreeMap::new());
        let desk = Arc::new(Desk {
            host: host.clone(),
            admin: admin.clone(),
            settings,
            transport: transport.clone(),
            clock,
            sights,
        });
        let regions = RegionServiceServer::from_arc(desk.clone());
        let routes = Routes::new(admin.service())
            .add_service(link::service(desk.clone(), group.clone(), transport.clone()))
            .add_service(Forwarding::new(regions, service::LEADER_METHODS, group.clone(), transport));
        let public = [admin_service_server::SERVICE_NAME, region_service_server::SERVICE_NAME];
        let tasks = vec![replicating, allot_net::spawn(desk.lead_while_leading())];
        let pages = crate::web::coordinator_router(group.clone());
        let shell =
            Shell::start(listeners, group, routes, &public, |_| pages, watch::Sender::new(false), tasks);
        Ok(Self { host, shell })
    }

    pub fn group(&self) -> &Group {
        self.host.group()
    }

    /// This node's replica.
    pub fn state(&self) -> State {
        self.host.read().state.clone()
    }

    /// Waits until the node stops by itself, as on a failed disk.
    pub async fn stopped(&self) -> Fault {
        self.shell.stopped().await
    }

    pub async fn shutdown(self) {
        self.shell.shutdown(async {}).await;
    }
}

impl Desk {
    fn state(&self) -> State {
        self.host.read().state.clone()
    }

    /// Logs an edit of the roster or of a rollout.
    async fn commit(&self, mut command: Command) -> Result<(), Status> {
        match &mut command {
            Command::Roster(roster) => roster.revision += 1,
            Command::Rollout(_, rollout) => rollout.edits += 1,
            Command::Catalog(_) => {}
        }
        match self.host.propose(&command).await? {
            Applied::Stale => Err(Status::unavailable("another change came first; try again")),
            Applied::Done | Applied::Staged => Ok(()),
        }
    }
}

impl Callee for Desk {
    fn name(&self) -> &str {
        COORDINATOR
    }

    async fn answer(&self, call: Call) -> Result<Vec<u8>, Status> {
        match call {
            Call::Revision => Ok(encode(&self.state().revision())),
            Call::Write { principal, request, dry_run } => {
                Ok(encode(&self.admin.carry_out(principal, request, dry_run).await?.encode_to_vec()))
            }
            _ => Err(Status::invalid_argument("only a region takes this call")),
        }
    }
}
