//! What a region's node and a coordinator's have in common: listeners, the standard services, and stopping.

use std::panic::AssertUnwindSafe;

use allot_net::{Listener, Task, Transport, watch};
use allot_proto::v1::cluster_service_server;
use allot_raft::{Fault, Group};
use axum::Router;
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, Shared, join_all, try_join_all};
use tonic::service::Routes;
use tonic_health::ServingStatus;

use crate::access::Access;
use crate::admin::Forwarding;
use crate::bounds::STOP_GRACE;
use crate::cluster::{self, Cluster};
use crate::{Config, probes};

pub struct Listeners {
    grpc: Listener,
    http: Option<Listener>,
    access: Access,
    transport: Transport,
}

impl Listeners {
    pub async fn bind(Config { grpc, http, access, transport, .. }: &Config) -> std::io::Result<Self> {
        Ok(Self {
            grpc: transport.listen(grpc).await?.with_bulk_calls("/allot.v1.LeaseService/"),
            http: OptionFuture::from(http.as_ref().map(|http| transport.listen(http))).await.transpose()?,
            access: access.clone(),
            transport: transport.clone(),
        })
    }
}

pub struct Shell {
    group: Group,
    /// Readiness drops first, while the node still serves.
    draining: watch::Sender<bool>,
    stopping: watch::Sender<bool>,
    servers: Vec<Task>,
    /// Ends if one of the node's own tasks panics.
    panicked: Shared<Task>,
}

impl Shell {
    /// `public` names the services among `routes` that people call. `pages` is given the gRPC routes, and makes
    /// what the HTTP port serves beside the probes.
    pub fn start(
        Listeners { grpc, http, access, transport }: Listeners,
        group: Group,
        routes: Routes,
        public: &[&'static str],
        pages: impl FnOnce(Router) -> Router,
        stopping: watch::Sender<bool>,
        mut tasks: Vec<Task>,
    ) -> Self {
        let cluster = cluster_service_server::ClusterServiceServer::new(Cluster(group.clone()));
        let routes = routes.add_service(group.peer_service()).add_service(Forwarding::new(
            cluster,
            cluster::LEADER_METHODS,
            group.clone(),
            transport,
        ));
        let (routes, reporting) = with_standard_services(routes, &group, public);
        tasks.push(reporting);
        let draining = watch::Sender::new(false);
        let grpc_router = access.guard(routes.prepare().into_axum_router());
        let probes = probes::router(group.leadership(), draining.subscribe());
        let http_router = access.guard(probes.merge(pages(grpc_router.clone())));

        let serve = |listener: Listener, router: Router| {
            let mut stopping = stopping.subscribe();
            let stopped = async move { _ = stopping.wait_for(|stopping| *stopping).await };
            allot_net::spawn(listener.serve(router.with_state(()), stopped, STOP_GRACE))
        };
        let mut servers = vec![serve(grpc, grpc_router)];
        servers.extend(http.map(|listener| serve(listener, http_router)));
        let panicked = allot_net::spawn(until_one_panics(tasks)).shared();
        Self { group, draining, stopping, servers, panicked }
    }

    pub async fn stopped(&self) -> Fault {
        tokio::select! {
            biased;
            fault = self.group.stopped() => fault,
            () = self.panicked.clone() => Fault::Internal("a task panicked, which is a bug".to_owned()),
        }
    }

    /// `last_work` runs while the node is still a member.
    pub async fn shutdown(self, last_work: impl Future<Output = ()>) {
        self.draining.send(true);
        last_work.await;
        self.group.shutdown().await;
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

/// Adds reflection, and health, which the task keeps equal to whether the node is in contact with its group.
fn with_standard_services(routes: Routes, group: &Group, public: &[&'static str]) -> (Routes, Task) {
    let public = [public, &[cluster_service_server::SERVICE_NAME]].concat();
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(allot_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME);
        public.iter().fold(builder, |builder, name| builder.with_service_name(*name))
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    let (mut leadership, names) = (group.leadership(), [&public[..], &[""]].concat());
    let reporting = allot_net::spawn(async move {
        loop {
            let is_serving = leadership.borrow_and_update().is_ready();
            let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
            for name in &names {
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
