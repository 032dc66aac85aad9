//! A region's node: its Raft host and its services, wired together.

use std::sync::Arc;

use allot_net::{Address, Clock, Transport, watch};
use allot_proto::v1::{
    admin_service_server, lease_service_server, region_service_server, usage_service_server,
};
use allot_raft::{Disk, Fault, Group, Host};
use allot_rules::catalog::{Applied, Catalog, Policy};
use futures_util::FutureExt;
use parking_lot::RwLockReadGuard;
use tonic::service::Routes;

use crate::access::Access;
use crate::admin::{Admin, Forwarding, Home, Ledger, Propose};
use crate::federation::{Federation, Inbound, ToCoordinator, link};
use crate::lease::{self, Granter, Leasing};
use crate::region::{Command, Matching, Region, Reply};
use crate::shell::{Listeners, Shell};
use crate::usage::Usage;
use crate::web;

/// Make one with [`Config::new`], and change the fields that you need.
#[derive(Clone, Debug)]
pub struct Config {
    /// Its `cluster` is the region's name.
    pub raft: allot_raft::Config,
    /// Where to serve gRPC: to edges, admins and the other nodes.
    pub grpc: Address,
    /// Where to serve probes and everything else that is not gRPC.
    pub http: Option<Address>,
    pub access: Access,
    pub policy: Policy,
    pub max_buckets_per_rule: usize,
    pub transport: Transport,
    /// The coordinator's nodes. With none, the region has every limit to itself.
    pub coordinators: Vec<Address>,
}

impl Config {
    pub fn new(raft: allot_raft::Config, grpc: Address) -> Self {
        Self {
            policy: Policy::new(&raft.cluster),
            raft,
            grpc,
            http: None,
            access: Access::default(),
            max_buckets_per_rule: allot_lease::bounds::DEFAULT_MAX_BUCKETS_PER_RULE,
            transport: Transport::plaintext(),
            coordinators: Vec::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Listen(#[from] std::io::Error),
    #[error(transparent)]
    Raft(#[from] Fault),
}

/// A running node. Dropping it is a crash; [`shutdown`](Self::shutdown) is the orderly way.
pub struct Node {
    host: Host<Region>,
    granter: Granter,
    usage: Arc<Usage>,
    shell: Shell,
}

impl Node {
    /// Returns once the node is listening. It does not wait for a leader.
    pub async fn start(config: Config, disk: Arc<dyn Disk>, clock: Clock) -> Result<Self, StartError> {
        let listeners = Listeners::bind(&config).await?;
        let Config { raft, policy, max_buckets_per_rule, transport, coordinators, .. } = config;
        let (published, catalog) = watch::channel(Catalog::default());
        let new_region = {
            let clock = clock.clone();
            move || Region::new(published.clone(), clock.clone())
        };
        let host = Host::start(raft, disk, transport.clone(), new_region).await?;
        let group = host.group().clone();

        let (granter, granting) = Granter::start(host.clone(), clock.clone(), max_buckets_per_rule);
        let (usage, rolling_up) =
            Usage::start(host.clone(), policy.home.clone(), transport.clone(), clock.clone());
        let matching = Arc::new(Matching::new(policy.home.to_string(), catalog.clone(), clock.clone()));
        let federation = Federation::new(&coordinators, &host, &transport, &clock);
        let (admin, replicating) = Admin::start(Home {
            group: group.clone(),
            catalog,
            propose: propose_to_catalog(host.clone()),
            propose_via_leader: propose_via_leader(host.clone()),
            ledger: Some(Ledger { granter: granter.clone(), matching: matching.clone() }),
            federation: federation.clone(),
            policy,
            transport: transport.clone(),
            clock: clock.clone(),
        });
        let metrics = web::Metrics {
            host: host.clone(),
            granter: granter.clone(),
            usage: usage.clone(),
            clock: clock.clone(),
        };
        let stopping = watch::Sender::new(false);
        let leasing = lease_service_server::LeaseServiceServer::new(Leasing {
            group: group.clone(),
            granter: granter.clone(),
            admin: admin.clone(),
            usage: usage.clone(),
            matching,
            transport: transport.clone(),
            clock,
            stopping: stopping.subscribe(),
            streams: Arc::default(),
        });
        let region = group.config().cluster.clone();
        let inbound = Inbound::new(region, federation.clone(), admin.clone(), granter.clone(), usage.clone());
        let routes = Routes::new(admin.clone().service())
            .add_service(usage.clone().service())
            .add_service(link::service(inbound, group.clone(), transport.clone()))
            .add_service(ToCoordinator(federation.clone()))
            .add_service(Forwarding::new(leasing, lease::LEADER_METHODS, group.clone(), transport));
        let public = [
            usage_service_server::SERVICE_NAME,
            lease_service_server::SERVICE_NAME,
            admin_service_server::SERVICE_NAME,
            region_service_server::SERVICE_NAME,
        ];
        let mut tasks = vec![granting, rolling_up, replicating];
        tasks.extend(federation.map(|federation| allot_net::spawn(federation.spread_overrides(admin))));
        let pages = |grpc| web::router(grpc, metrics);
        let shell = Shell::start(listeners, group, routes, &public, pages, stopping, tasks);
        Ok(Self { host, granter, usage, shell })
    }

    pub fn group(&self) -> &Group {
        self.host.group()
    }

    pub const fn granter(&self) -> &Granter {
        &self.granter
    }

    /// This node's replica. Nothing is applied while the guard lives.
    pub fn replica(&self) -> RwLockReadGuard<'_, Region> {
        self.host.read()
    }

    /// Waits until the node stops by itself, as on a failed disk.
    pub async fn stopped(&self) -> Fault {
        self.shell.stopped().await
    }

    /// Hands over leadership, ends the edges' streams, and lets calls finish.
    pub async fn shutdown(self) {
        self.shell.shutdown(self.usage.flush()).await;
    }
}

fn propose_to_catalog(host: Host<Region>) -> Propose<Applied> {
    Box::new(move |command| {
        let applied = host.propose(&Command::Catalog(command)).map(|reply| match reply? {
            Reply::Catalog(applied) => Ok(applied),
            Reply::Stored | Reply::Skipped => unreachable!("a catalog command gets a catalog reply"),
        });
        applied.boxed()
    })
}

fn propose_via_leader(host: Host<Region>) -> Propose<()> {
    Box::new(move |command| {
        let host = host.clone();
        async move { Ok(host.propose_via_leader(&Command::Catalog(command)).await?) }.boxed()
    })
}
