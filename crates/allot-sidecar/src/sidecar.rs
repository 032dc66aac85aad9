//! The sidecar's listeners, its readiness and its shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use allot_edge::Limiter;
use allot_net::{Listener, watch};
use allot_proto::envoy::rate_limit_service_server::{self, RateLimitServiceServer};
use allot_proto::v1::check_service_server::{self, CheckServiceServer};
use futures_util::future::join_all;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server;
use tonic_health::server::HealthReporter;

use crate::bounds::{MAX_BODY_BYTES, MAX_ENVOY_CALL_BYTES, SHUTDOWN_GRACE};
use crate::check::Checks;
use crate::rls::RateLimits;

const SERVICES: [&str; 2] = [check_service_server::SERVICE_NAME, rate_limit_service_server::SERVICE_NAME];

/// Serves one edge to the processes beside it.
pub struct Sidecar {
    pub limiter: Limiter,
    pub grpc: Vec<Listener>,
    pub http: Vec<Listener>,
    /// How long it goes on serving after it reports that it is not ready, so that callers can move away.
    pub drain: Duration,
}

/// What `/readyz` and the gRPC health service report.
#[derive(Clone)]
pub(crate) struct Readiness {
    limiter: Limiter,
    is_stopping: Arc<AtomicBool>,
}

impl Readiness {
    /// An edge that has rules is ready even when its region is down, because it still decides.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        if self.is_stopping.load(Ordering::Relaxed) {
            Err("the edge is stopping")
        } else if !self.limiter.is_ready() {
            Err("the edge has no rules yet, because it has not heard from a node")
        } else {
            Ok(())
        }
    }
}

impl Sidecar {
    /// Serves until `stop` completes. It then drains, finishes the calls in flight and returns its tokens.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let Self { limiter, grpc, http, drain } = self;
        let readiness = Readiness { limiter: limiter.clone(), is_stopping: Arc::default() };
        let (reporter, health) = tonic_health::server::health_reporter();
        report(&reporter, ServingStatus::NotServing).await;

        let grpc_routes = grpc_routes(&limiter).add_service(health).prepare();
        let http_routes = crate::http::routes(limiter.clone(), readiness.clone());
        let closing = watch::Sender::new(false);
        let closed = || {
            let mut closing = closing.subscribe();
            async move { _ = closing.wait_for(|is_closing| *is_closing).await }
        };
        let lifecycle = async {
            let become_ready = async {
                limiter.ready().await;
                report(&reporter, ServingStatus::Serving).await;
                tracing::info!("ready");
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = stop => {}
                () = become_ready => {}
            }
            readiness.is_stopping.store(true, Ordering::Relaxed);
            report(&reporter, ServingStatus::NotServing).await;
            tracing::info!(?drain, "stopping");
            allot_net::sleep(drain).await;
            closing.send(true);
        };
        tokio::join!(
            join_all(grpc.into_iter().map(|socket| socket.http2_only().with_brief_calls().serve(
                grpc_routes.clone(),
                closed(),
                SHUTDOWN_GRACE
            ))),
            join_all(http.into_iter().map(|socket| socket.serve(
                http_routes.clone(),
                closed(),
                SHUTDOWN_GRACE
            ))),
            lifecycle,
        );
        limiter.shutdown().await;
    }
}

async fn report(reporter: &HealthReporter, status: ServingStatus) {
    // The empty name stands for the whole server.
    for service in [""].into_iter().chain(SERVICES) {
        reporter.set_service_status(service, status).await;
    }
}

fn grpc_routes(limiter: &Limiter) -> Routes {
    let reflection = || {
        let descriptors = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(allot_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(health_server::SERVICE_NAME);
        SERVICES.into_iter().fold(descriptors, |builder, service| builder.with_service_name(service))
    };
    let checks = CheckServiceServer::new(Checks(limiter.clone()));
    let rate_limits = RateLimitServiceServer::new(RateLimits::new(limiter.clone()));
    Routes::new(checks.max_decoding_message_size(MAX_BODY_BYTES))
        .add_service(rate_limits.max_decoding_message_size(MAX_ENVOY_CALL_BYTES))
        .add_service(reflection().build_v1().expect("the descriptors are compiled in"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are compiled in"))
}
