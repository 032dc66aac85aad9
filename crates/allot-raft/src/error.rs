//! What can go wrong with one call, and with the whole node.

use tonic::Status;

use crate::{Leader, NodeId, bounds};

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was written. A leader that has lost its quorum also says this, and may get it back in
    /// the same term, so a later proposal can still commit.
    #[error("{}", not_leader(.0))]
    NotLeader(Option<Leader>),

    /// The command may or may not have been committed.
    #[error("the leader changed before the write was confirmed, so it may or may not have taken effect")]
    Unconfirmed,

    #[error("a command of {0} bytes is over the limit of {max}", max = bounds::MAX_COMMAND_BYTES)]
    TooLarge(usize),

    /// A node that had to answer did not.
    #[error("{0}")]
    Unavailable(String),

    /// The group is not in a state that allows it.
    #[error("{0}")]
    Refused(String),

    /// A command that was in flight may or may not have been committed.
    #[error("this node is stopping; try another")]
    Stopped,
}

fn not_leader(leader: &Option<Leader>) -> String {
    match leader {
        Some(Leader { id, address }) => format!("this node is not the leader; node {id} at {address} is"),
        None => {
            "there is no leader that can reach a majority of the nodes; see `allot cluster status`".to_owned()
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::TooLarge(_) => Self::invalid_argument(error.to_string()),
            Error::Refused(reason) => Self::failed_precondition(reason),
            _ => Self::unavailable(error.to_string()),
        }
    }
}

/// Why a node cannot start, or has stopped by itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("bad Raft settings: {0}")]
    Settings(String),

    #[error(
        "the data directory cannot be used: {0}. If the disk is full, free some space and start the node \
         again; if it is damaged, replace the node"
    )]
    Disk(String),

    #[error(
        "the data directory belongs to node {node} of {cluster:?}, and the configuration names another; \
         check the directory, the region and the node id"
    )]
    ForeignDisk { cluster: String, node: NodeId },

    #[error(
        "the data directory has format {found}, and this program reads {expected}; run the release that wrote it"
    )]
    Format { found: String, expected: String },

    #[error(
        "the cluster knows node {node} by another data directory, so this one was wiped or comes from another \
         cluster. Put the right one back, or replace the node: run `allot cluster remove {node}`, start it on \
         an empty directory, and run `allot cluster add {node} ADDRESS`"
    )]
    Disowned { node: NodeId },

    #[error("an internal fault: {0}")]
    Internal(String),
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}
