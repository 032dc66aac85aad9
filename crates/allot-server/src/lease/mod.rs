//! The lease service.
//!
//! ```text
//!  edge ◄─► stream ◄─► upstream ◄─► granter ─► term: decide in the ledger, log, answer on commit
//!             ▲           └─ on a follower: the same stream, opened to the leader
//!             └─ rules, from this node's own replica
//! ```

mod acquire;
mod granter;
mod stream;
mod term;
mod upstream;

use std::sync::Arc;

use allot_net::{Address, Channel, Clock, Transport, watch};
use allot_proto::v1;
use allot_proto::v1::lease_service_server::LeaseService;
use allot_raft::Group;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, PollNext, select_with_strategy};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

pub use self::granter::{ConnectedEdge, Granter};
use crate::admin::Admin;
use crate::bounds::{MAX_STREAMS, MAX_UNREAD_MESSAGES};
use crate::region::Matching;

/// The methods that a follower forwards whole.
pub const LEADER_METHODS: &[&str] = &["Acquire"];

#[derive(Clone)]
pub struct Leasing {
    pub group: Group,
    pub granter: Granter,
    pub admin: Arc<Admin>,
    pub usage: Arc<crate::usage::Usage>,
    pub matching: Arc<Matching>,
    pub transport: Transport,
    pub clock: Clock,
    /// Set when the node stops, which ends every stream.
    pub stopping: watch::Receiver<bool>,
    pub streams: Arc<Streams>,
}

/// What a node's streams share.
pub struct Streams {
    room: Arc<Semaphore>,
    /// Not Raft's connection, so that relayed batches delay no heartbeat.
    to_leader: Mutex<Option<Channel>>,
}

impl Default for Streams {
    fn default() -> Self {
        Self { room: Arc::new(Semaphore::new(MAX_STREAMS)), to_leader: Mutex::new(None) }
    }
}

impl Leasing {
    fn channel_to(&self, leader: &Address) -> Channel {
        let mut channel = self.streams.to_leader.lock();
        channel.take_if(|channel| channel.address() != leader);
        channel.get_or_insert_with(|| self.transport.channel(leader.clone())).clone()
    }
}

#[tonic::async_trait]
impl LeaseService for Leasing {
    type LeaseStream = BoxStream<'static, Result<v1::NodeMessage, Status>>;

    async fn lease(
        &self,
        request: Request<Streaming<v1::EdgeMessage>>,
    ) -> Result<Response<Self::LeaseStream>, Status> {
        let full =
            |_| Status::resource_exhausted(format!("this node has {MAX_STREAMS} edge streams; try another"));
        let place = self.streams.room.clone().try_acquire_owned().map_err(full)?;
        let ((leases, lease_messages), (rules, rule_messages)) =
            (mpsc::channel(MAX_UNREAD_MESSAGES), mpsc::channel(1));
        let (leasing, mut stopping) = (self.clone(), self.stopping.clone());
        allot_net::spawn_detached(async move {
            let ended = tokio::select! {
                biased;
                ended = leasing.serve_stream(request.into_inner(), &leases, &rules) => ended,
                _ = stopping.wait_for(|stopping| *stopping) => Err(Status::unavailable("the node is stopping")),
            };
            if let Err(status) = ended
                && status.code() != tonic::Code::Cancelled
            {
                _ = leases.try_send(Err(status));
            }
            drop(place);
        });
        let (leases, rules) = (ReceiverStream::new(lease_messages), ReceiverStream::new(rule_messages));
        Ok(Response::new(select_with_strategy(leases, rules, |(): &mut ()| PollNext::Left).boxed()))
    }

    async fn acquire(
        &self,
        request: Request<v1::AcquireRequest>,
    ) -> Result<Response<v1::AcquireResponse>, Status> {
        self.acquire_tokens(request.into_inner()).await.map(Response::new)
    }
}
