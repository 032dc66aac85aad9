//! The server side: HTTP/1 and HTTP/2 on one socket, with a shutdown that ends in bounded time.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto::Builder;
use tokio::sync::Semaphore;
use tonic::Status;
use tower::{Service, ServiceExt};

use crate::deadline::grpc_timeout;
use crate::hyper_runtime::HyperRuntime;
use crate::lanes::{Bulk, Lane};
use crate::platform::{Acceptor, Socket};
use crate::{Address, Encryption, bounds, watch};

/// Who sent a request. Every request that a [`Listener`] serves has one in its extensions.
#[derive(Clone, Debug)]
pub struct Peer {
    /// `None` on a Unix socket.
    pub address: Option<SocketAddr>,
    /// The URIs in the certificate that the client proved to be its own, if it showed one.
    pub certificate_uris: Option<Arc<[String]>>,
    /// It connected without encryption to a TCP port that only this machine can reach.
    pub is_plain_loopback: bool,
}

/// A bound socket, made by [`Transport::listen`](crate::Transport::listen).
#[derive(Debug)]
pub struct Listener {
    acceptor: Acceptor,
    address: Address,
    encryption: Option<Arc<dyn Encryption>>,
    is_http2_only: bool,
    are_calls_brief: bool,
    bulk: Arc<Bulk>,
}

impl Listener {
    pub(crate) async fn bind(address: &Address, encryption: Option<Arc<dyn Encryption>>) -> io::Result<Self> {
        let (acceptor, address) = Acceptor::bind(address).await?;
        Ok(Self {
            acceptor,
            address,
            encryption,
            is_http2_only: false,
            are_calls_brief: false,
            bulk: Arc::default(),
        })
    }

    /// The address that was bound, with the port that the system chose for port 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Turns away HTTP/1. On a port without TLS that keeps out browsers, and so web pages.
    pub fn http2_only(self) -> Self {
        Self { is_http2_only: true, ..self }
    }

    /// For calls that take microseconds. Each runs on its connection's task until it has to wait, since handing it to
    /// another thread would cost more than the call. Not for a listener that has bulk calls.
    pub fn with_brief_calls(self) -> Self {
        Self { are_calls_brief: true, ..self }
    }

    /// Names the calls that can come in floods, which are then kept from delaying the others.
    pub fn with_bulk_calls(self, path_prefix: &'static str) -> Self {
        Self { bulk: Arc::new(Bulk::new(path_prefix)), ..self }
    }

    /// Serves an axum `Router`, tonic's `Routes` or any service like them, until `shutdown` completes.
    ///
    /// It then stops accepting, gives requests in flight `grace` to finish, and closes what is left.
    /// Dropping the future closes every connection at once.
    pub async fn serve<S, B>(self, service: S, shutdown: impl Future<Output = ()>, grace: Duration)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
        B: http_body::Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Default + Send + 'static,
    {
        let slots = Arc::new(Semaphore::new(bounds::MAX_CONNECTIONS as usize));
        let draining = watch::Sender::new(());
        let accept_all = async {
            let service = service;
            while let Ok(slot) = slots.clone().acquire_owned().await {
                let (socket, address) = self.accept().await;
                let (handshake, lane) =
                    (self.handshake(socket, address), Lane::new(self.bulk.clone(), self.are_calls_brief));
                let protocols = protocols(lane.clone(), self.is_http2_only);
                let (service, draining) = (service.clone(), draining.subscribe());
                crate::spawn_detached(async move {
                    match handshake.await {
                        Ok((socket, peer)) => {
                            lane.drive(serve_connection(
                                protocols,
                                lane.clone(),
                                socket,
                                peer,
                                service,
                                draining,
                            ))
                            .await
                        }
                        Err(error) => tracing::debug!(?address, %error, "a handshake failed"),
                    }
                    drop(slot);
                });
            }
        };
        tokio::select! {
            biased;
            () = shutdown => {}
            () = accept_all => {}
        }
        drop(self.acceptor);
        draining.send(());
        if crate::timeout(grace, slots.acquire_many(bounds::MAX_CONNECTIONS)).await.is_err() {
            tracing::debug!(address = %self.address, "closing connections that outlasted the shutdown");
        }
    }

    fn handshake(
        &self,
        socket: Socket,
        address: Option<SocketAddr>,
    ) -> impl Future<Output = io::Result<(Socket, Peer)>> + use<> {
        let (encryption, bulk) = (self.encryption.clone(), self.bulk.clone());
        let is_plain_loopback = encryption.is_none() && address.is_some() && self.address.is_loopback();
        async move {
            let (socket, certificate_uris) = match encryption {
                None => (socket, None),
                Some(encryption) => {
                    let accept = async move { encryption.accept(socket).await };
                    bulk.spawn(crate::timeout(bounds::HANDSHAKE_TIMEOUT, accept))
                        .await?
                        .map_err(io::Error::other)??
                }
            };
            Ok((socket, Peer { address, certificate_uris, is_plain_loopback }))
        }
    }

    async fn accept(&self) -> (Socket, Option<SocketAddr>) {
        loop {
            match self.acceptor.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => {
                    tracing::warn!(address = %self.address, %error, "cannot accept a connection");
                    crate::sleep(bounds::ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}

/// `draining` changes when the connection should finish its requests, and closes when it must end.
async fn serve_connection<S, B>(
    protocols: Builder<Lane>,
    lane: Lane,
    socket: Socket,
    peer: Peer,
    service: S,
    mut draining: watch::Receiver<()>,
) where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Default + Send + 'static,
{
    let handler = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        lane.note_call(request.uri().path());
        request.extensions_mut().insert(peer.clone());
        let limit = grpc_timeout(request.headers());
        let response = service.clone().oneshot(request);
        async move {
            let Some(limit) = limit else { return response.await };
            let too_late = |_| Ok(Status::deadline_exceeded("the call's deadline passed").into_http());
            crate::timeout(limit, response).await.unwrap_or_else(too_late)
        }
    });

    let mut connection = pin!(protocols.serve_connection(TokioIo::new(socket), handler));
    loop {
        tokio::select! {
            biased;
            outcome = &mut connection => {
                if let Err(error) = outcome {
                    tracing::debug!(%error, "a connection failed");
                }
                return;
            }
            signal = draining.changed() => match signal {
                Ok(()) => connection.as_mut().graceful_shutdown(),
                Err(watch::Closed) => return,
            },
        }
    }
}

fn protocols(lane: Lane, is_http2_only: bool) -> Builder<Lane> {
    let mut builder = Builder::new(lane);
    // The date is cached per thread, which simulations would share, and no caller of ours reads it.
    builder
        .http1()
        .timer(HyperRuntime)
        .auto_date_header(false)
        .header_read_timeout(bounds::HTTP1_IDLE_TIMEOUT)
        .max_buf_size(bounds::MAX_HEADER_BYTES as usize);
    builder
        .http2()
        .timer(HyperRuntime)
        .auto_date_header(false)
        .keep_alive_interval(bounds::SERVER_PING_INTERVAL)
        .keep_alive_timeout(bounds::SERVER_PING_TIMEOUT)
        .max_concurrent_streams(bounds::MAX_STREAMS_PER_CONNECTION)
        // A proxy whose calls time out resets them in bulk, and must not lose its connection for it.
        .max_pending_accept_reset_streams(bounds::MAX_STREAMS_PER_CONNECTION as usize)
        .max_header_list_size(bounds::MAX_HEADER_BYTES)
        .initial_stream_window_size(bounds::STREAM_WINDOW_BYTES)
        .initial_connection_window_size(bounds::CONNECTION_WINDOW_BYTES);
    if is_http2_only { builder.http2_only() } else { builder }
}
