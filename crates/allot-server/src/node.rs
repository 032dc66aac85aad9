//! A region's node: its Raft host and its services, wired together.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use allot_net::{Address, Clock, Listener, Task, Transport, watch};
use allot_proto::v1::{
    admin_service_server, cluster_service_server, lease_service_server, usage_service_server,
};
use allot_raft::{Disk, Fault, Group, Host};
use allot_rules::catalog::{Applied, Catalog, Policy};
use axum::Router;
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, Shared, join_all, try_join_all};
use parking_lot::RwLockReadGuard;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use crate::access::Access;
use crate::admin::{Admin, Forwarding, Home, Ledger, Propose};
use crate::bounds::STOP_GRACE;
use crate::cluster::{self, Cluster};
use crate::lease::{self, Granter, Leasing};
use crate::probes;
use crate::region::{Command, Matching, Region, Reply};
use crate::usage::Usage;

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
    /// Readiness drops first, while the node still serves.
    draining: watch::Sender<bool>,
    stopping: watch::Sender<bool>,
    servers: Vec<Task>,
    /// Ends if one of the node's own tasks panics.
    panicked: Shared<Task>,
}

impl Node {
    /// Returns once the node is listening. It does not wait for a leader.
    pub async fn start(config: Config, disk: Arc<dyn Disk>, clock: Clock) -> Result<Self, StartError> {
        let Config { raft, grpc, http, access, policy, max_buckets_per_rule, transport } = config;
        let listener = transport.listen(&grpc).await?;
        let http_listener =
            OptionFuture::from(http.as_ref().map(|http| transport.listen(http))).await.transpose()?;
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
        let (admin, replicating) = Admin::start(Home {
            group: group.clone(),
            catalog,
            propose: propose_to_catalog(host.clone()),
            propose_via_leader: propose_via_leader(host.clone()),
            ledger: Some(Ledger { granter: granter.clone(), matching: matching.clone() }),
            policy,
            transport: transport.clone(),
            clock: clock.clone(),
        });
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
        let cluster = cluster_service_server::ClusterServiceServer::new(Cluster(group.clone()));
        let routes = Routes::new(group.peer_service())
            .add_service(admin.service())
            .add_service(usage.clone().service())
            .add_service(Forwarding::new(cluster, cluster::LEADER_METHODS, group.clone(), transport.clone()))
            .add_service(Forwarding::new(leasing, lease::LEADER_METHODS, group.clone(), transport));
        let (routes, reporting) = with_standard_services(routes, &group);
        let draining = watch::Sender::new(false);
        let grpc_router = access.guard(routes.prepare().into_axum_router());
        let http_router = access.guard(probes::router(group.leadership(), draining.subscribe()));

        let serve = |listener: Listener, router: Router| {
            let mut stopping = stopping.subscribe();
            let stopped = async move { _ = stopping.wait_for(|stopping| *stopping).await };
            allot_net::spawn(listener.serve(router.with_state(()), stopped, STOP_GRACE))
        };
        let mut servers = vec![serve(listener, grpc_router)];
        servers.extend(http_listener.map(|listener| serve(listener, http_router)));
        let panicked =
            allot_net::spawn(until_one_panics(vec![granting, rolling_up, replicating, reporting])).shared();
        Ok(Self { host, granter, usage, draining, stopping, servers, panicked })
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
        tokio::select! {
            biased;
            fault = self.group().stopped() => fault,
            () = self.panicked.clone() => Fault::Internal("a task panicked, which is a bug".to_owned()),
        }
    }

    /// Hands over leadership, ends the edges' streams, and lets calls finish.
    pub async fn shutdown(self) {
        self.draining.send(true);
        self.usage.flush().await;
        self.group().shutdown().await;
        self.stopping.send(true);
        join_all(self.servers).await;
    }
}

/// A node that lacks one of its tasks could go on leading, and yet do nothing.
async fn until_one_panics(tasks: Vec<Task>) {
    if try_join_all(tasks.into_iter().map(|task| AssertUnwindSafe(task).catch_unwind())).await.is_ok() {
        std::future::pending().await
    }
}

fn propose_to_catalog(host: Host<Region>) -> Propose<Applied> {
    Box::new(move |command| {
        let applied = host.propose(&Command::Catalog(command)).map(|reply| match reply? {
            Reply::Catalog(applied) => Ok(applied),
            Reply::Stored => unreachable!("a catalog command gets a catalog reply"),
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

/// Adds reflection, and health, which the task keeps equal to whether the node is in contact with its group.
fn with_standard_services(routes: Routes, group: &Group) -> (Routes, Task) {
    const PUBLIC: [&str; 4] = [
        usage_service_server::SERVICE_NAME,
        lease_service_server::SERVICE_NAME,
        admin_service_server::SERVICE_NAME,
        cluster_service_server::SERVICE_NAME,
    ];
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(allot_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME);
        PUBLIC.into_iter().fold(builder, |builder, name| builder.with_service_name(name))
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    let mut leadership = group.leadership();
    let reporting = allot_net::spawn(async move {
        loop {
            let is_serving = leadership.borrow_and_update().is_ready();
            let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
            for name in PUBLIC.into_iter().chain([""]) {
                reporter.set_service_status(name, status).await;
            }
            if leadership.changed().await.is_err() {
                return;
            }
        }
    });
    let routes = routes
        .add_service(health)
        .add_service(reflection().build_v1().expect("the descriptors were compiled with this crate"))
        .add_service(reflection().build_v1alpha().expect("the descriptors were compiled with this crate"));
    (routes, reporting)
}
