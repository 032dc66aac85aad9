//! Passes the calls that only a leader can answer on to it, as they are and without decoding them.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use allot_net::{Address, Channel, Transport};
use allot_raft::Group;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response};
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::{Service, ServiceExt};

use super::refusal;
use crate::bounds::LEADER_WAIT;

/// Marks a call that has made its one hop, so that nodes which disagree about the leader cannot loop it.
const FORWARDED: &str = "allot-forwarded";

#[derive(Clone)]
pub struct Forwarding<S> {
    local: S,
    methods: &'static [&'static str],
    max_bulk_bytes: Option<usize>,
    route: Arc<Route>,
}

struct Route {
    group: Group,
    transport: Transport,
    /// Not Raft's connection, so that a large call delays no heartbeat.
    channel: Mutex<Option<Channel>>,
}

impl<S> Forwarding<S> {
    /// Serves `local`, but its `methods` on the leader.
    pub fn new(local: S, methods: &'static [&'static str], group: Group, transport: Transport) -> Self {
        Self {
            local,
            methods,
            max_bulk_bytes: None,
            route: Arc::new(Route { group, transport, channel: Mutex::new(None) }),
        }
    }

    /// For leader methods whose requests may be so large that decoding one would hold up an async worker.
    #[must_use]
    pub fn with_bulk_requests(self, max_bytes: usize) -> Self {
        Self { max_bulk_bytes: Some(max_bytes), ..self }
    }
}

/// Reads the whole request, and then gives the call its first poll, which is the one that decodes, on a blocking
/// thread. A worker that is busy for that long can leave the sockets unread, and cost the leader its seat.
async fn call_in_bulk<S>(
    local: S,
    request: Request<Body>,
    max_bytes: usize,
) -> Result<Response<Body>, Infallible>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Send + 'static,
{
    let (head, body) = request.into_parts();
    let whole = match axum::body::to_bytes(axum::body::Body::new(body), max_bytes).await {
        Ok(whole) => whole,
        Err(error) => {
            let cause =
                format!("cannot read the request, which may have up to {} MiB: {error}", max_bytes >> 20);
            return Ok(Status::out_of_range(cause).into_http());
        }
    };
    let request = Request::from_parts(head, Body::new(axum::body::Body::from(whole)));
    let mut call = Box::pin(local.oneshot(request));
    match allot_net::run_blocking(move || (call.as_mut().now_or_never(), call)).await {
        (Some(response), _) => response,
        (None, call) => call.await,
    }
}

impl Route {
    /// Another node's address, or `None` if this one leads.
    async fn leader(&self) -> Result<Option<Address>, Status> {
        let mut leadership = self.group.leadership();
        let settled = leadership.wait_for(|now| {
            now.in_contact
                && now.leader.as_ref().is_some_and(|it| now.is_leading || it.id != self.group.node())
        });
        let Ok(Ok(now)) = allot_net::timeout(LEADER_WAIT, settled).await else {
            return Err(refusal::no_leader());
        };
        Ok(now.leader.filter(|_| !now.is_leading).map(|leader| leader.address))
    }

    async fn forward(&self, leader: Address, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        let moved = || Status::unavailable("the leader changed during the call; try again");
        if request.headers_mut().insert(FORWARDED, HeaderValue::from_static("1")).is_some() {
            return Err(moved());
        }
        crate::access::vouch(&mut request);
        let channel = {
            let mut channel = self.channel.lock();
            channel.take_if(|channel| *channel.address() != leader);
            channel.get_or_insert_with(|| self.transport.channel(leader.clone())).clone()
        };
        let mut leadership = self.group.leadership();
        tokio::select! {
            biased;
            response = channel.oneshot(request) => {
                response.map_err(|lost| Status::new(lost.code(), format!("cannot reach the leader: {}", lost.message())))
            }
            _ = leadership.wait_for(|now| now.leader.as_ref().is_none_or(|it| it.address != leader)) => Err(moved()),
        }
    }
}

impl<S: NamedService> NamedService for Forwarding<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Forwarding<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self { local, methods, max_bulk_bytes, route } = self.clone();
        let needs_leader =
            request.uri().path().rsplit('/').next().is_some_and(|name| methods.contains(&name));
        Box::pin(async move {
            let leader = if needs_leader { route.leader().await } else { Ok(None) };
            match leader {
                Ok(None) => match max_bulk_bytes.filter(|_| needs_leader) {
                    Some(max_bytes) => call_in_bulk(local, request, max_bytes).await,
                    None => local.oneshot(request).await,
                },
                Ok(Some(leader)) => {
                    Ok(route.forward(leader, request).await.unwrap_or_else(Status::into_http))
                }
                Err(status) => Ok(status.into_http()),
            }
        })
    }
}
