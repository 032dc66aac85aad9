//! The bodies of peer calls.

use std::collections::BTreeMap;

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest, VoteRequest,
};
use serde::{Deserialize, Serialize};

use crate::group::Errand;
use crate::types::{DiskId, LogId, SnapshotMeta, Types, Vote};
use crate::{NodeId, NodeReport};

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// Answered by [`Hello`].
    Hello,
    /// Answered by [`Appended`].
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Answered by the index that the caller must wait for.
    Errand(Errand),
}

/// What a node says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub disk: DiskId,
    /// Empty until the node has become part of a group.
    pub member_disks: BTreeMap<NodeId, DiskId>,
    pub report: NodeReport,
}

/// The first body of a snapshot's stream.
#[derive(Serialize, Deserialize)]
pub(super) struct SnapshotHeader {
    pub vote: Vote,
    pub meta: SnapshotMeta,
    pub blocks: u64,
}

/// openraft's [`AppendResult`], which has no serde of its own.
#[derive(Serialize, Deserialize)]
pub(super) enum Appended {
    Upto(Option<LogId>),
    Conflict { log_id: LogId, hint: Option<Vec<LogId>> },
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::Upto(last),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict { log_id, hint: hint.map(|hint| hint.log_ids) }
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Upto(last) => Ok(last),
            Appended::Conflict { log_id, hint } => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}
