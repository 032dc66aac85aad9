//! Adding and removing members. Only the leader can, and each step is safe to repeat.

use std::collections::BTreeSet;

use allot_net::{Address, watch};
use futures_util::future::BoxFuture;
use openraft::errors::RaftError;
use openraft::{ChangeMembers, ServerState};

use super::{Group, Leadership};
use crate::bounds::{CATCH_UP_TIMEOUT, MAX_MEMBERS};
use crate::peer::{Call, Hello};
use crate::types::{Member, Metrics, Raft};
use crate::{Error, NodeId};

impl Group {
    /// Sends the state to a node that is running on an empty disk, and then gives it a vote.
    pub fn add_member(&self, id: NodeId, address: Address) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            let metrics = self.metrics_as_leader()?;
            let hello = self.peers().stranger(id, address.clone()).call::<Hello>(&Call::Hello).await;
            let hello = hello.map_err(|status| {
                Error::Refused(format!(
                    "{}; start node {id} on an empty data directory first",
                    status.message()
                ))
            })?;
            let members = &metrics.membership_config;
            match members.get_node(&id) {
                Some(known) if known.disk == hello.disk && self.peers().address_of(id, known) == address => {}
                Some(known) if known.disk == hello.disk => {
                    let moved = Member { address, disk: hello.disk, is_founder: false };
                    self.change_members(ChangeMembers::SetNodes([(id, moved)].into())).await?;
                }
                Some(_) => {
                    return refuse(format!(
                        "node {id} is a member with another data directory; remove it first"
                    ));
                }
                None if !hello.member_disks.is_empty() => {
                    return refuse(format!(
                        "node {id} has been in a cluster; start it on an empty data directory"
                    ));
                }
                None if members.nodes().count() >= MAX_MEMBERS => {
                    return refuse(format!("a cluster has at most {MAX_MEMBERS} nodes; remove one first"));
                }
                None => {
                    let learner = Member { address, disk: hello.disk, is_founder: false };
                    self.change_members(ChangeMembers::AddNodes([(id, learner)].into())).await?;
                }
            }
            self.wait_until_caught_up(id).await?;
            self.change_members(ChangeMembers::AddVoterIds([id].into())).await
        })
    }

    /// Removes a member, unless those that would remain cannot form a majority now. A leader that is asked
    /// to remove itself hands over, and fails with [`Error::NotLeader`].
    pub fn remove_member(&self, id: NodeId) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            let metrics = self.metrics_as_leader()?;
            let members = &metrics.membership_config;
            if members.get_node(&id).is_none() {
                let ids: Vec<_> = members.nodes().map(|(id, _)| id).collect();
                return refuse(format!("node {id} is not a member; the members are {ids:?}"));
            }
            let mut voters: BTreeSet<_> = members.voter_ids().collect();
            if !voters.remove(&id) {
                return self.change_members(ChangeMembers::RemoveNodes([id].into())).await;
            }
            let answering = voters.iter().filter(|&&voter| self.has_answered_lately(&metrics, voter)).count();
            if answering * 2 <= voters.len() {
                return refuse(format!(
                    "without node {id}, {answering} of {} voters would be answering, which is no majority; \
                     bring the others back or remove them first",
                    voters.len()
                ));
            }
            if id == self.node() {
                self.transfer_leadership(None).await?;
                return Err(self.not_leading());
            }
            self.change_members(ChangeMembers::RemoveVoters([id].into())).await
        })
    }

    pub(super) fn metrics_as_leader(&self) -> Result<Metrics, Error> {
        let metrics = self.0.metrics.borrow().clone();
        if metrics.state == ServerState::Leader { Ok(metrics) } else { Err(self.not_leading()) }
    }

    fn not_leading(&self) -> Error {
        Error::NotLeader(self.0.leadership.borrow().leader.clone())
    }

    /// A voter that is far behind would count towards the majority, and hold up commits.
    async fn wait_until_caught_up(&self, id: NodeId) -> Result<(), Error> {
        let target = self.metrics_as_leader()?.last_applied;
        let mut metrics = self.0.metrics.clone();
        let settled = metrics.wait_for(|metrics| {
            metrics.replication.as_ref().is_none_or(|matched| matched.get(&id).is_none_or(|&at| at >= target))
        });
        let behind = |_| Error::Refused(format!("node {id} is still catching up; run the command again"));
        allot_net::timeout(CATCH_UP_TIMEOUT, settled)
            .await
            .map_err(behind)?
            .map(drop)
            .map_err(|_| Error::Stopped)
    }

    async fn change_members(&self, change: ChangeMembers<NodeId, Member>) -> Result<(), Error> {
        // A change takes two entries, and must not stop between them because its caller went away.
        let raft = self.raft().clone();
        match allot_net::spawn_detached(async move { raft.change_membership(change, false).await }).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(RaftError::APIError(error))) => Err(self.write_error(error)),
            Ok(Err(RaftError::Fatal(_))) | Err(_) => Err(Error::Stopped),
        }
    }
}

fn refuse(reason: String) -> Result<(), Error> {
    Err(Error::Refused(reason))
}

/// A leader that dies halfway through a change leaves the group needing both the old majority and the new.
pub(super) async fn finish_interrupted_changes(raft: Raft, mut leadership: watch::Receiver<Leadership>) {
    while leadership.changed().await.is_ok() {
        let is_leading = leadership.borrow().is_leading;
        let is_halfway = raft.metrics().borrow().membership_config.get_joint_config().len() > 1;
        if is_leading
            && is_halfway
            && let Err(error) =
                raft.change_membership(ChangeMembers::AddVoterIds(BTreeSet::new()), false).await
        {
            tracing::warn!(%error, "cannot finish a change of members");
        }
    }
}
