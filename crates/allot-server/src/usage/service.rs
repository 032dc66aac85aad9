//! The gRPC methods. The leader answers them if it can, since it alone has the last seconds.

use std::sync::Arc;

use allot_net::{Channel, run_blocking};
use allot_proto::v1::usage_service_client::UsageServiceClient;
use allot_proto::v1::usage_service_server::{UsageService, UsageServiceServer};
use allot_proto::v1::*;
use tonic::metadata::MetadataValue;
use tonic::{Code, Extensions, Request, Response, Status};

use super::reading::Reading;
use super::{Usage, edges, summary, why};
use crate::bounds::LEADER_READS_USAGE_WITHIN;

/// Marks a call that has made its one hop.
const FORWARDED: &str = "allot-forwarded";

type Answer<T> = Result<Response<T>, Status>;

impl Usage {
    pub fn service(self: Arc<Self>) -> UsageServiceServer<Self> {
        UsageServiceServer::from_arc(self)
    }

    /// `None` if this node leads, or hears no leader.
    fn leader(&self) -> Option<UsageServiceClient<Channel>> {
        let (group, mut channel) = (self.host.group(), self.to_leader.lock());
        let now = group.leadership().borrow().clone();
        let leader = now.leader.filter(|leader| now.in_contact && leader.id != group.node())?;
        channel.take_if(|channel| *channel.address() != leader.address);
        Some(UsageServiceClient::new(
            channel.get_or_insert_with(|| self.transport.channel(leader.address)).clone(),
        ))
    }

    /// An outage is when people look, so a node that cannot reach the leader answers from its own replica.
    async fn answer<Q: Clone + Send + 'static, R: Send + 'static, F: Future<Output = Answer<R>>>(
        &self,
        request: Request<Q>,
        forward: impl FnOnce(UsageServiceClient<Channel>, Request<Q>) -> F,
        read: fn(&Reading, Q) -> Result<R, Status>,
    ) -> Answer<R> {
        let (mut metadata, _, message) = request.into_parts();
        if metadata.insert(FORWARDED, MetadataValue::from_static("1")).is_none()
            && let Some(leader) = self.leader()
        {
            let mut request = Request::from_parts(metadata, Extensions::default(), message.clone());
            request.set_timeout(LEADER_READS_USAGE_WITHIN);
            match forward(leader, request).await {
                Ok(response) => return Ok(Response::new(response.into_inner())),
                Err(status) if status.code() == Code::InvalidArgument => return Err(status),
                Err(_) => {}
            }
        }
        let reading = self.reading();
        run_blocking(move || read(&reading, message)).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl UsageService for Usage {
    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Answer<GetUsageResponse> {
        self.answer(
            request,
            |mut leader, request| async move { leader.get_usage(request).await },
            summary::answer,
        )
        .await
    }

    async fn why(&self, request: Request<WhyRequest>) -> Answer<WhyResponse> {
        self.answer(request, |mut leader, request| async move { leader.why(request).await }, why::answer)
            .await
    }

    async fn list_edges(&self, request: Request<ListEdgesRequest>) -> Answer<ListEdgesResponse> {
        self.answer(
            request,
            |mut leader, request| async move { leader.list_edges(request).await },
            edges::answer,
        )
        .await
    }
}
