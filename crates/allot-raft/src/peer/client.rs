//! Calls to one other node.

use std::sync::Arc;
use std::time::Duration;

use allot_net::{Address, Channel};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use openraft::RaftNetworkV2;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;
use tonic::{Code, Request, Response, Status};

use super::Peers;
use super::messages::{Appended, Call, SnapshotHeader};
use super::wire::peer_service_client::PeerServiceClient;
use super::wire::{Body, Envelope};
use crate::store::Image;
use crate::types::{DiskId, RAFT_FORMAT, Snapshot, Types, Vote};
use crate::{NodeId, bounds, codec};

#[derive(Clone)]
pub(crate) struct Client {
    channel: Channel,
    envelope: Envelope,
    timeout: Duration,
}

impl Client {
    pub(super) fn new(peers: &Peers, to_node: NodeId, address: Address, to_disk: Option<DiskId>) -> Self {
        let envelope = Envelope {
            raft_format: RAFT_FORMAT,
            machine_format: peers.machine_format,
            cluster: peers.config.cluster.clone(),
            from_node: peers.config.node,
            to_node,
            to_disk,
            body: Bytes::new(),
        };
        // openraft suggests one heartbeat, which a slow sync or a large append would miss time after time.
        let timeout = peers.config.timing.contact_timeout();
        Self { channel: peers.transport.channel(address), envelope, timeout }
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Status> {
        let mut request =
            Request::new(Envelope { body: codec::encode(call).into(), ..self.envelope.clone() });
        request.set_timeout(self.timeout);
        self.read(PeerServiceClient::new(self.channel.clone()).call(request).await)
    }

    fn read<T: DeserializeOwned>(&self, outcome: Result<Response<Body>, Status>) -> Result<T, Status> {
        let reply = outcome.inspect_err(|status| {
            if status.code() == Code::DeadlineExceeded {
                self.channel.reconnect();
            }
        })?;
        codec::decode(&reply.get_ref().body).map_err(|error| Status::internal(error.to_string()))
    }

    async fn raft_call<T: DeserializeOwned>(&self, call: Call) -> Result<T, RPCError<Types>> {
        self.call(&call).await.map_err(|status| Unreachable::new(&status).into())
    }

    async fn send_snapshot(&self, vote: Vote, snapshot: Snapshot) -> Result<SnapshotResponse<Types>, Status> {
        let Snapshot { meta, snapshot: image } = snapshot;
        tracing::info!(to = self.envelope.to_node, bytes = image.bytes(), "sending a snapshot");
        let header = codec::encode(&SnapshotHeader { vote, meta, blocks: image.blocks() });
        let mut request = Request::new(snapshot_stream(self.envelope.clone(), header.into(), image));
        request.set_timeout(bounds::SNAPSHOT_TIMEOUT);
        self.read(PeerServiceClient::new(self.channel.clone()).install_snapshot(request).await)
    }
}

/// A failed read ends the stream short, which the receiver refuses.
fn snapshot_stream(
    envelope: Envelope,
    header: Bytes,
    image: Arc<Image>,
) -> impl Stream<Item = Envelope> + Send {
    let blocks = stream::unfold((image, 0), |(image, number)| async move {
        if number == image.blocks() {
            return None;
        }
        let block =
            image.read(number).await.inspect_err(|error| tracing::error!(%error, "cannot read a snapshot"));
        Some((block.ok()?, (image, number + 1)))
    });
    stream::iter([header]).chain(blocks).map(move |body| Envelope { body, ..envelope.clone() })
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Arc<Image>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.raft_call::<Appended>(Call::Append(request)).await.map(Into::into)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.raft_call(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.raft_call(Call::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.raft_call(Call::TransferLeader(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            outcome = self.send_snapshot(vote, snapshot) => outcome.map_err(|status| Unreachable::new(&status).into()),
        }
    }
}
