//! Passes the calls of `RegionService` on to the coordinator, as they are.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use allot_proto::v1::region_service_server::SERVICE_NAME;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::{Service, ServiceExt};

use super::Federation;
use super::link::Call;
use crate::bounds::LINK_CALL_WITHIN;

#[derive(Clone)]
pub struct ToCoordinator(pub Option<Arc<Federation>>);

impl ToCoordinator {
    async fn pass_on(self, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        let alone = || {
            Status::failed_precondition(
                "this region has no coordinator; `coordinators` in a node's file names one",
            )
        };
        let federation = self.0.ok_or_else(alone)?;
        crate::access::vouch(&mut request);
        let passed_on = async {
            // A request can be sent only once, so first find a node that answers.
            federation.coordinator.find_leader::<u64>(&Call::Revision, LINK_CALL_WITHIN).await?;
            federation.coordinator.attempt(|channel| channel.oneshot(request)).await
        };
        passed_on.await.map_err(|status| federation.unreachable(status))
    }
}

impl NamedService for ToCoordinator {
    const NAME: &'static str = SERVICE_NAME;
}

impl Service<Request<Body>> for ToCoordinator {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let passed_on = self.clone().pass_on(request);
        Box::pin(async move { Ok(passed_on.await.unwrap_or_else(Status::into_http)) })
    }
}
