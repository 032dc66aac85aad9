//! The cluster service: status, membership and backups.

use allot_net::AddressError;
use allot_proto::v1::cluster_service_server::ClusterService;
use allot_proto::v1::{
    AddNodeRequest, BackupPiece, BackupRequest, ClusterStatus, GetStatusRequest, NodeStatus,
    RemoveNodeRequest, TransferLeaderRequest,
};
use allot_raft::{Group, MemberStatus, Role};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use crate::access::Principal;

/// The methods that a follower forwards.
pub const LEADER_METHODS: &[&str] = &["AddNode", "RemoveNode", "TransferLeader"];

pub struct Cluster(pub Group);

type Answer<T> = Result<Response<T>, Status>;

impl Cluster {
    async fn status(&self) -> Answer<ClusterStatus> {
        let allot_raft::Status { term, leader, members } = self.0.status().await;
        let nodes = members.into_iter().map(node_status).collect();
        Ok(Response::new(ClusterStatus { region: self.0.config().cluster.clone(), term, leader, nodes }))
    }
}

fn node_status(MemberStatus { id, address, is_voter, report }: MemberStatus) -> NodeStatus {
    let member = NodeStatus { id, address: address.to_string(), voter: is_voter, ..NodeStatus::default() };
    let report = match report {
        Ok(report) => report,
        Err(error) => return NodeStatus { role: "unreachable".to_owned(), error, ..member },
    };
    let role = match report.role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Candidate => "candidate",
        Role::Learner => "learner",
    };
    NodeStatus {
        role: role.to_owned(),
        version: report.version,
        term: report.term,
        last_index: report.last_index,
        applied_index: report.applied_index,
        log_entries: report.log_entries,
        log_bytes: report.log_bytes,
        snapshot_index: report.snapshot_index,
        snapshot_bytes: report.snapshot_bytes,
        ..member
    }
}

#[tonic::async_trait]
impl ClusterService for Cluster {
    async fn get_status(&self, _: Request<GetStatusRequest>) -> Answer<ClusterStatus> {
        self.status().await
    }

    async fn add_node(&self, request: Request<AddNodeRequest>) -> Answer<ClusterStatus> {
        let (by, AddNodeRequest { id, address }) = (Principal::of(&request).name, request.get_ref());
        let parsed =
            address.parse().map_err(|error: AddressError| Status::invalid_argument(error.to_string()))?;
        self.0.add_member(*id, parsed).await?;
        tracing::info!(id, address, ?by, "added a node");
        self.status().await
    }

    async fn remove_node(&self, request: Request<RemoveNodeRequest>) -> Answer<ClusterStatus> {
        let (by, id) = (Principal::of(&request).name, request.get_ref().id);
        self.0.remove_member(id).await?;
        tracing::info!(id, ?by, "removed a node");
        self.status().await
    }

    async fn transfer_leader(&self, request: Request<TransferLeaderRequest>) -> Answer<ClusterStatus> {
        let by = Principal::of(&request).name;
        let to = self.0.transfer_leadership(request.get_ref().to).await?;
        tracing::info!(to, ?by, "handed over leadership");
        self.status().await
    }

    type BackupStream = BoxStream<'static, Result<BackupPiece, Status>>;

    async fn backup(&self, request: Request<BackupRequest>) -> Answer<Self::BackupStream> {
        if !request.get_ref().allow_stale {
            self.0.read_barrier().await?;
        }
        tracing::info!(by = ?Principal::of(&request).name, "sending a backup");
        Ok(Response::new(self.0.backup().map_ok(|data| BackupPiece { data }).err_into().boxed()))
    }
}
