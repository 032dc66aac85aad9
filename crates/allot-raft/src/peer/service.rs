//! Answers other nodes.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Request, Response, Status, Streaming};

use super::messages::{Appended, Call, SnapshotHeader};
use super::wire::peer_service_server::{self, PeerServiceServer};
use super::wire::{Body, Envelope};
use crate::types::{RAFT_FORMAT, Snapshot};
use crate::{Group, bounds, codec};

/// The gRPC service `allot.peer.v1.PeerService`.
pub type PeerService = PeerServiceServer<Handler>;

pub(crate) fn peer_service(group: Group) -> PeerService {
    PeerServiceServer::new(Handler(group)).max_decoding_message_size(bounds::MAX_MESSAGE_BYTES)
}

pub struct Handler(Group);

impl Handler {
    /// Decodes a body that is meant for this node, whichever disk it has.
    fn open<T: DeserializeOwned>(&self, envelope: &Envelope) -> Result<T, Status> {
        let peers = self.0.peers();
        let (cluster, node) = (&peers.config.cluster, peers.config.node);
        if (&envelope.cluster, envelope.to_node) != (cluster, node) {
            return Err(Status::failed_precondition(format!(
                "this is node {node} of {cluster:?}, not node {} of {:?}; check the addresses",
                envelope.to_node, envelope.cluster
            )));
        }
        if (envelope.raft_format, envelope.machine_format) != (RAFT_FORMAT, peers.machine_format) {
            return Err(Status::failed_precondition(format!(
                "node {node} uses format {RAFT_FORMAT}.{}, and node {} uses {}.{}; run the same release on both",
                peers.machine_format, envelope.from_node, envelope.raft_format, envelope.machine_format
            )));
        }
        codec::decode(&envelope.body).map_err(|error| Status::invalid_argument(error.to_string()))
    }

    fn check_disk(&self, envelope: &Envelope) -> Result<(), Status> {
        if envelope.to_disk == Some(self.0.store().identity.disk) {
            return Ok(());
        }
        let node = envelope.to_node;
        Err(Status::failed_precondition(format!(
            "node {node} does not have the data directory that it joined with"
        )))
    }
}

fn answer(outcome: Result<impl Serialize, impl Display>) -> Result<Response<Body>, Status> {
    let value = outcome.map_err(|error| Status::unavailable(error.to_string()))?;
    Ok(Response::new(Body { body: Bytes::from(codec::encode(&value)) }))
}

async fn next_envelope(stream: &mut Streaming<Envelope>) -> Result<Envelope, Status> {
    let next = allot_net::timeout(bounds::BLOCK_TIMEOUT, stream.message()).await;
    next.unwrap_or(Ok(None))?.ok_or_else(|| Status::aborted("the snapshot was cut short"))
}

#[tonic::async_trait]
impl peer_service_server::PeerService for Handler {
    async fn call(&self, request: Request<Envelope>) -> Result<Response<Body>, Status> {
        let call = self.open(request.get_ref())?;
        if !matches!(call, Call::Hello) {
            self.check_disk(request.get_ref())?;
        }
        let raft = self.0.raft();
        match call {
            Call::Hello => answer(Ok::<_, Status>(self.0.hello())),
            Call::Append(request) => answer(raft.append_entries(request).await.map(Appended::from)),
            Call::Vote(request) => answer(raft.vote(request).await),
            Call::PreVote(request) => answer(raft.pre_vote(request).await),
            Call::TransferLeader(request) => answer(raft.handle_transfer_leader(request).await),
            Call::Errand(errand) => answer(self.0.run_as_leader(errand).await),
        }
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<Envelope>>,
    ) -> Result<Response<Body>, Status> {
        let mut stream = request.into_inner();
        let first = next_envelope(&mut stream).await?;
        let SnapshotHeader { vote, meta, blocks } = self.open(&first)?;
        self.check_disk(&first)?;
        let mut image = self.0.store().images.begin();
        while image.blocks() < blocks {
            image.push(next_envelope(&mut stream).await?.body).await?;
        }
        tracing::info!(from = first.from_node, bytes = image.bytes(), "installing a snapshot");
        answer(self.0.raft().install_full_snapshot(vote, Snapshot { meta, snapshot: Arc::new(image) }).await)
    }
}
