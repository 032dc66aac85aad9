//! The types that openraft is instantiated with.

use std::any::Any;
use std::fmt;

use allot_net::Address;
use bytes::Bytes;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

use crate::NodeId;

/// Counts changes to the encoding of the store's records and of messages between nodes.
pub(crate) const RAFT_FORMAT: u32 = 1;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Command,
        R = Reply,
        NodeId = NodeId,
        Node = Member,
        // One leader per term, so that a term names a leadership.
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, NodeId>,
        Responder<T> = openraft::impls::OneshotResponder<Self, T>,
        AsyncRuntime = crate::runtime::Runtime,
);

pub(crate) type Raft = openraft::Raft<Types, crate::store::Applier>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, std::sync::Arc<crate::store::Image>>;

/// An encoded command of the state machine.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Command(pub Bytes);

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// The state machine's reply. It never leaves the process, though openraft asks for serde.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    #[serde(skip)]
    pub value: Option<Box<dyn Any + Send + Sync>>,
}

/// A random number that a data directory is given when it is first used.
pub(crate) type DiskId = u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub address: Address,
    pub disk: DiskId,
    /// A founder is reached at the address in each node's configuration, if it has one there.
    pub is_founder: bool,
}

impl Default for Member {
    /// openraft's conformance suite needs one.
    fn default() -> Self {
        Self { address: Address::Tcp("localhost:0".to_owned()), disk: 0, is_founder: false }
    }
}
