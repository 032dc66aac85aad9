//! The state of every member, for people.

use allot_net::Address;
use futures_util::future::{BoxFuture, join_all};
use openraft::{LogIdOptionExt, ServerState};
use serde::{Deserialize, Serialize};

use super::Group;
use crate::NodeId;
use crate::peer::{Call, Hello};
use crate::types::Member;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Leader,
    Follower,
    Candidate,
    /// Does not vote: it is catching up, or is not a member.
    Learner,
}

/// One node's own account of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    /// The release that it runs.
    pub version: String,
    pub role: Role,
    pub term: u64,
    pub last_index: u64,
    pub applied_index: u64,
    pub snapshot_index: u64,
    pub snapshot_bytes: u64,
    pub log_entries: u64,
    pub log_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct MemberStatus {
    pub id: NodeId,
    pub address: Address,
    pub is_voter: bool,
    /// Why the member did not answer, if it did not.
    pub report: Result<NodeReport, String>,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub term: u64,
    /// `None` unless it is in contact.
    pub leader: Option<NodeId>,
    /// Before the group is founded, those that will found it.
    pub members: Vec<MemberStatus>,
}

impl Group {
    /// This node's state, without asking any other.
    pub fn report(&self) -> NodeReport {
        let metrics = self.0.metrics.borrow();
        let log_end = metrics.last_log_index.map_or(0, |index| index + 1);
        NodeReport {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            role: match metrics.state {
                ServerState::Leader => Role::Leader,
                ServerState::Follower => Role::Follower,
                ServerState::Candidate => Role::Candidate,
                ServerState::Learner | ServerState::Shutdown => Role::Learner,
            },
            term: metrics.current_term,
            last_index: metrics.last_log_index.unwrap_or(0),
            applied_index: metrics.last_applied.index().unwrap_or(0),
            snapshot_index: metrics.snapshot.index().unwrap_or(0),
            snapshot_bytes: self.store().images.current().map_or(0, |current| current.snapshot.bytes()),
            log_entries: log_end.saturating_sub(metrics.purged.next_index()),
            log_bytes: self.store().log.bytes_of(0..u64::MAX),
        }
    }

    pub(crate) fn hello(&self) -> Hello {
        let members = self.0.metrics.borrow().membership_config.clone();
        let member_disks = members.nodes().map(|(&id, member)| (id, member.disk)).collect();
        Hello { disk: self.store().identity.disk, member_disks, report: self.report() }
    }

    /// Asks every member for its report. It needs no leader.
    pub fn status(&self) -> BoxFuture<'_, Status> {
        Box::pin(async {
            let membership = self.0.metrics.borrow().membership_config.clone();
            let mut asks = Vec::new();
            for (&id, member) in membership.nodes() {
                let is_voter = membership.voter_ids().any(|voter| voter == id);
                asks.push(self.ask(id, self.peers().address_of(id, member), is_voter, Some(member)));
            }
            if asks.is_empty() {
                asks.extend(
                    self.config()
                        .members
                        .iter()
                        .map(|(&id, address)| self.ask(id, address.clone(), true, None)),
                );
            }
            let members = join_all(asks).await;
            let leadership = self.0.leadership.borrow();
            let leader = leadership.leader.as_ref().filter(|_| leadership.in_contact).map(|leader| leader.id);
            Status { term: leadership.term, leader, members }
        })
    }

    async fn ask(
        &self,
        id: NodeId,
        address: Address,
        is_voter: bool,
        member: Option<&Member>,
    ) -> MemberStatus {
        let hello = if id == self.node() {
            Ok(self.hello())
        } else {
            self.peers().stranger(id, address.clone()).call::<Hello>(&Call::Hello).await
        };
        let report = match hello {
            Ok(hello) if member.is_none_or(|member| member.disk == hello.disk) => Ok(hello.report),
            Ok(_) => Err("it does not have the data directory that it joined with".to_owned()),
            Err(status) => Err(status.message().to_owned()),
        };
        MemberStatus { id, address, is_voter, report }
    }
}
