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

#[cfg(test)]
mod tests {
    use openraft::EntryPayload;

    use super::*;
    use crate::codec;
    use crate::types::{Command, Entry, Member};

    /// Each byte of real messages is set to values that mean a huge length, a bad variant or nothing special.
    #[test]
    fn damaged_messages_are_refused_or_read_without_a_panic() {
        let log_id = LogId::new(3_u64.into(), 900);
        let members = EntryPayload::Membership(BTreeMap::from([(1, Member::default())]).into());
        let entries = [EntryPayload::Normal(Command("command".into())), members, EntryPayload::Blank];
        let entries = entries.map(|payload| Entry { log_id, payload }).into();
        let vote = Vote::new_committed(3, 1);
        let append = AppendEntriesRequest { vote, prev_log_id: Some(log_id), entries, leader_commit: None };
        let samples = [
            codec::encode(&Call::Append(append)),
            codec::encode(&Appended::Conflict { log_id, hint: Some(vec![log_id]) }),
            codec::encode(&SnapshotHeader { vote, meta: SnapshotMeta::default(), blocks: 2 }),
        ];
        let readers = |bytes: &[u8]| {
            let (call, appended) =
                (codec::decode::<Call>(bytes).is_ok(), codec::decode::<Appended>(bytes).is_ok());
            [
                call,
                appended,
                codec::decode::<SnapshotHeader>(bytes).is_ok(),
                codec::decode::<Hello>(bytes).is_ok(),
            ]
        };
        for (kind, sample) in samples.iter().enumerate() {
            assert!(readers(sample)[kind]);
            for at in 0..sample.len() {
                assert!(!readers(&sample[..at])[kind], "sample {kind} cut at {at}");
                for patch in [&[0][..], &[1], &[7], &[250], &[251, 255, 255], &[253; 9], &[255]] {
                    readers(&[&sample[..at], patch, &sample[at + 1..]].concat());
                }
            }
        }
    }
}
