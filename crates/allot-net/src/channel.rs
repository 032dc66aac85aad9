//! The client side: an HTTP/2 connection that comes back by itself.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use http_body::Frame;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;

use crate::deadline::grpc_timeout;
use crate::hyper_runtime::HyperRuntime;
use crate::{Address, Sleep, Task, Transport, bounds};

/// An attempt to connect, and then its outcome. Calls that arrive meanwhile share it.
type Connection = Shared<Task<Result<SendRequest<Body>, Status>>>;

/// A connection to one server, for tonic's generated clients. Clones share the connection.
///
/// A call that finds no live connection opens one. Nothing is retried here: a failure of the network
/// is `UNAVAILABLE`, and a call that outlasts `Request::set_timeout` is `DEADLINE_EXCEEDED`.
#[derive(Clone)]
pub struct Channel(Arc<Endpoint>);

struct Endpoint {
    transport: Transport,
    address: Address,
    authority: Authority,
    connection: Mutex<Option<Connection>>,
}

impl Channel {
    pub(crate) fn new(transport: Transport, address: Address) -> Self {
        let authority = match &address {
            Address::Tcp(host_and_port) => host_and_port.parse().ok(),
            Address::Unix(_) => None,
        };
        let authority = authority.unwrap_or(Authority::from_static("localhost"));
        Self(Arc::new(Endpoint { transport, address, authority, connection: Mutex::new(None) }))
    }

    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// Makes the next call open a new connection. Calls in flight carry on.
    ///
    /// After a timeout this beats waiting for TCP, whose retransmissions back off for many seconds.
    pub fn reconnect(&self) {
        self.0.connection.lock().take_if(|connection| connection.peek().is_some());
    }

    fn connection(&self) -> Connection {
        let mut slot = self.0.connection.lock();
        slot.take_if(|connection| match connection.clone().now_or_never() {
            Some(Ok(sender)) => sender.is_closed(),
            Some(Err(_)) => true,
            None => false,
        });
        let open = || crate::spawn(connect(self.0.transport.clone(), self.0.address.clone())).shared();
        slot.get_or_insert_with(open).clone()
    }

    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Status> {
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        uri.scheme = Some(if self.0.transport.is_encrypted() { Scheme::HTTPS } else { Scheme::HTTP });
        uri.authority = Some(self.0.authority.clone());
        *request.uri_mut() = Uri::from_parts(uri).map_err(|error| Status::internal(error.to_string()))?;
        self.0.transport.add_token(request.headers_mut());
        let mut sender = self.connection().await?;
        sender.send_request(request).await.map_err(|error| self.lost(&error))
    }

    fn lost(&self, error: &hyper::Error) -> Status {
        Status::unavailable(format!("lost the connection to {}: {}", self.address(), root_cause(error)))
    }

    fn too_late(&self) -> Status {
        Status::deadline_exceeded(format!("{} did not answer in time", self.address()))
    }
}

async fn connect(transport: Transport, address: Address) -> Result<SendRequest<Body>, Status> {
    let attempt = async {
        let socket = transport.connect(&address).await?;
        let (sender, connection) = http2::Builder::new(HyperRuntime)
            .timer(HyperRuntime)
            .keep_alive_interval(bounds::CLIENT_PING_INTERVAL)
            .keep_alive_timeout(bounds::CLIENT_PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(bounds::STREAM_WINDOW_BYTES)
            .initial_connection_window_size(bounds::CONNECTION_WINDOW_BYTES)
            .handshake(TokioIo::new(socket))
            .await?;
        // It ends with the last sender and stream, and its errors reach the calls that they affect.
        crate::spawn_detached(connection);
        Ok::<_, Box<dyn Error + Send + Sync>>(sender)
    };
    let outcome =
        crate::timeout(bounds::CONNECT_TIMEOUT, attempt).await.unwrap_or_else(|late| Err(late.into()));
    outcome.map_err(|error| Status::unavailable(format!("cannot connect to {address}: {error}")))
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    error.source().map_or(error, root_cause)
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let channel = self.clone();
        Box::pin(async move {
            let mut deadline = grpc_timeout(request.headers()).map(|limit| Box::pin(crate::sleep(limit)));
            let response = tokio::select! {
                biased;
                response = channel.send(request) => response?,
                () = std::future::poll_fn(|context| poll_deadline(&mut deadline, context)) => {
                    return Err(channel.too_late());
                }
            };
            Ok(response.map(|body| Body::new(Reply { body, deadline, channel })))
        })
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Channel({})", self.address())
    }
}

fn poll_deadline(deadline: &mut Option<Pin<Box<Sleep>>>, context: &mut Context<'_>) -> Poll<()> {
    deadline.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context))
}

/// A response's body, to which the call's deadline still applies.
struct Reply {
    body: Incoming,
    deadline: Option<Pin<Box<Sleep>>>,
    channel: Channel,
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        match Pin::new(&mut self.body).poll_frame(context) {
            Poll::Pending => {
                poll_deadline(&mut self.deadline, context).map(|()| Some(Err(self.channel.too_late())))
            }
            ready => ready.map_err(|error| self.channel.lost(&error)),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
