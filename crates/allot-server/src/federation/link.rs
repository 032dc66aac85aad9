//! Calls between regions, and between a region and the coordinator.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use allot_lease::global::{Exchange, Receipt, Subject, Terms};
use allot_net::{Address, Channel, Transport};
use allot_proto::link::link_service_client::LinkServiceClient;
use allot_proto::link::link_service_server::{LinkService, LinkServiceServer};
use allot_proto::link::{Body, Envelope};
use allot_raft::{Group, codec};
use allot_rules::catalog::{self, Holdings, Mutation, OverrideRecord};
use allot_rules::{BucketKey, Name};
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::{Code, Request, Response, Status};

use crate::access::Principal;
use crate::admin::Forwarding;
use crate::bounds::MAX_LINK_MESSAGE_BYTES;

/// Counts changes to the encoding of [`Call`] and of its answers.
const FORMAT: u32 = 1;

/// The coordinator's name: of its Raft group, and as the home of changesets.
pub const COORDINATOR: &str = "coordinator";

/// Each is safe to repeat. The comments name the answers.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// `()`, from any node that has the name and a coordinator.
    Hello,
    /// [`Standing`].
    Visit(Visit),
    /// `Vec<Concern>`, as soon as a bucket runs short or the period is over.
    Concerns,
    /// `Receipt`.
    Exchange(Exchange),
    /// `()`.
    Import(Vec<catalog::Command>),
    /// `Stake`.
    Stake(Subject),
    /// `()`.
    Reset(BucketKey),
    /// Whether the region has committed them.
    Overrides(Vec<Arc<OverrideRecord>>),
    /// The same, of the region `to`, which the caller cannot reach.
    RelayOverride { to: Name, record: Arc<OverrideRecord> },
    /// The coordinator's revision.
    Revision,
    /// An encoded `ChangeResult`.
    Write { principal: Principal, request: catalog::Request<Mutation>, dry_run: bool },
}

/// The coordinator's regular call on a region.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visit {
    pub terms: Terms,
    pub directory: Directory,
    pub baking: Vec<Baking>,
}

/// The regions, as each must know them in order to do without the coordinator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    pub revision: u64,
    pub regions: Vec<(Name, Vec<Address>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baking {
    pub revision: u64,
    /// The rules whose limits it may change. Empty is all of them.
    pub rules: Vec<Name>,
    pub for_ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    pub receipt: Receipt,
    /// Of the coordinator's changesets.
    pub holdings: Holdings,
    /// For each revision that bakes, the rule whose throttling has risen most, if any has had enough traffic.
    pub throttling: Vec<(u64, Option<Throttling>)>,
}

/// The fraction of its requests that a rule refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throttling {
    pub rule: String,
    pub before: f64,
    pub now: f64,
}

/// Another region, or the coordinator.
#[derive(Debug)]
pub struct Remote {
    pub name: Name,
    channels: Vec<Channel>,
    /// The node that answered last.
    preferred: AtomicUsize,
}

pub fn is_transient(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled)
}

impl Remote {
    /// There must be an address.
    pub fn new(name: Name, addresses: &[Address], transport: &Transport) -> Self {
        let channels = addresses.iter().map(|address| transport.channel(address.clone())).collect();
        Self { name, channels, preferred: AtomicUsize::new(0) }
    }

    pub fn has_addresses(&self, addresses: &[Address]) -> bool {
        self.channels.iter().map(Channel::address).eq(addresses)
    }

    fn envelope(&self, call: &Call) -> Envelope {
        Envelope { format: FORMAT, to: self.name.to_string(), body: codec::encode(call).into() }
    }

    pub const fn node_count(&self) -> usize {
        self.channels.len()
    }

    /// Uses the node that answered last. If that fails, the next attempt goes to another.
    pub async fn attempt<T, F>(&self, send: impl FnOnce(Channel) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let node = self.preferred.load(Relaxed);
        let answer = send(self.channels[node].clone()).await;
        if answer.as_ref().is_err_and(is_transient) {
            self.channels[node].reconnect();
            _ = self.preferred.compare_exchange(node, (node + 1) % self.channels.len(), Relaxed, Relaxed);
        }
        answer
    }

    /// One attempt.
    pub async fn ask_leader<R: DeserializeOwned>(&self, call: &Call, within: Duration) -> Result<R, Status> {
        let request = request(self.envelope(call), within);
        decode(self.attempt(|channel| async move { client(channel).to_leader(request).await }).await?)
    }

    /// An attempt through each node in turn, until one is answered.
    pub async fn find_leader<R: DeserializeOwned>(&self, call: &Call, within: Duration) -> Result<R, Status> {
        for _ in 1..self.channels.len() {
            match self.ask_leader(call, within).await {
                Err(status) if is_transient(&status) => {}
                answer => return answer,
            }
        }
        self.ask_leader(call, within).await
    }

    /// Asks every node at once, so that a dead one costs no time.
    pub fn ask_nodes<R: DeserializeOwned>(
        &self,
        call: &Call,
        within: Duration,
    ) -> FuturesUnordered<impl Future<Output = Result<R, Status>> + use<R>> {
        let envelope = self.envelope(call);
        let ask = |channel: &Channel| {
            let (channel, request) = (channel.clone(), request(envelope.clone(), within));
            async move {
                decode(client(channel.clone()).to_node(request).await.inspect_err(|_| channel.reconnect())?)
            }
        };
        self.channels.iter().map(ask).collect()
    }
}

fn request(envelope: Envelope, within: Duration) -> Request<Envelope> {
    let mut request = Request::new(envelope);
    request.set_timeout(within);
    request
}

fn client(channel: Channel) -> LinkServiceClient<Channel> {
    LinkServiceClient::new(channel).max_decoding_message_size(MAX_LINK_MESSAGE_BYTES)
}

fn decode<R: DeserializeOwned>(response: Response<Body>) -> Result<R, Status> {
    codec::decode(&response.get_ref().body).map_err(|error| Status::internal(error.to_string()))
}

/// The receiving end.
pub trait Callee: Send + Sync + 'static {
    fn name(&self) -> &str;

    /// The answer, encoded.
    fn answer(&self, call: Call) -> impl Future<Output = Result<Vec<u8>, Status>> + Send;
}

pub struct Link<C>(Arc<C>);

pub fn service<C: Callee>(
    callee: Arc<C>,
    group: Group,
    transport: Transport,
) -> Forwarding<LinkServiceServer<Link<C>>> {
    let service = LinkServiceServer::new(Link(callee)).max_decoding_message_size(MAX_LINK_MESSAGE_BYTES);
    Forwarding::new(service, &["ToLeader"], group, transport)
}

#[tonic::async_trait]
impl<C: Callee> LinkService for Link<C> {
    async fn to_leader(&self, request: Request<Envelope>) -> Result<Response<Body>, Status> {
        self.to_node(request).await
    }

    async fn to_node(&self, request: Request<Envelope>) -> Result<Response<Body>, Status> {
        let Envelope { format, to, body } = request.into_inner();
        if to != self.0.name() {
            let to = &to[..to.floor_char_boundary(allot_rules::bounds::MAX_NAME_BYTES)];
            let cause = format!("this address is that of {:?}, not {to:?}; correct it", self.0.name());
            return Err(Status::failed_precondition(cause));
        }
        if format != FORMAT {
            let cause = format!("{to} speaks format {FORMAT}, and the caller {format}; run the same version");
            return Err(Status::failed_precondition(cause));
        }
        let call = codec::decode(&body).map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Response::new(Body { body: self.0.answer(call).await?.into() }))
    }
}
