//! How a node is set up.

use std::collections::BTreeMap;
use std::time::Duration;

use allot_net::Address;
use openraft::SnapshotPolicy;

use crate::bounds;

pub type NodeId = u64;

#[derive(Clone, Debug)]
pub struct Config {
    /// The group's name. A node refuses a disk or a peer that has another.
    pub cluster: String,
    pub node: NodeId,
    /// The nodes that found the group, once all of them are up. For a node that joins later, any nodes
    /// of the group. The founders' addresses can be changed here at any restart.
    pub members: BTreeMap<NodeId, Address>,
    pub timing: Timing,
    pub compaction: Compaction,
}

/// Followers replace a dead leader between `election_max + election_min` and twice `election_max` after
/// they last heard it. A split vote adds up to `election_max`. Every member must use the same values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub heartbeat: Duration,
    pub election_min: Duration,
    /// Also the length of the leader lease.
    pub election_max: Duration,
}

/// The log is folded into a snapshot when it has grown by either amount. A quarter of that is kept, so
/// that a follower which is a little behind needs no snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compaction {
    pub after_entries: u64,
    pub after_bytes: u64,
}

impl Timing {
    /// Timing for a given heartbeat, which should be several round trips and syncs long.
    pub fn with_heartbeat(heartbeat: Duration) -> Self {
        Self { heartbeat, election_min: heartbeat * 5 / 2, election_max: heartbeat * 9 / 2 }
    }

    /// Silence for this long means that an election has been held, or cannot be.
    pub(crate) fn contact_timeout(&self) -> Duration {
        self.election_max * 2
    }
}

impl Default for Timing {
    /// A new leader within 0.9 s, and within 2 s even after two split votes.
    fn default() -> Self {
        Self::with_heartbeat(Duration::from_millis(100))
    }
}

impl Default for Compaction {
    fn default() -> Self {
        Self { after_entries: 50_000, after_bytes: 32 * 1024 * 1024 }
    }
}

impl Config {
    pub fn new(cluster: impl Into<String>, node: NodeId, members: BTreeMap<NodeId, Address>) -> Self {
        Self {
            cluster: cluster.into(),
            node,
            members,
            timing: Timing::default(),
            compaction: Compaction::default(),
        }
    }

    pub(crate) fn for_openraft(&self) -> openraft::Config {
        let ms = |duration: Duration| duration.as_millis() as u64;
        openraft::Config {
            cluster_name: self.cluster.clone(),
            heartbeat_interval: ms(self.timing.heartbeat),
            election_timeout_min: ms(self.timing.election_min),
            election_timeout_max: ms(self.timing.election_max),
            enable_pre_vote: Some(true),
            backoff: Some("20ms 40ms ...200ms".to_owned()),
            install_snapshot_timeout: ms(bounds::SNAPSHOT_TIMEOUT),
            max_payload_entries: bounds::MAX_APPEND_ENTRIES,
            // A waiting request pays for the commit, so latency counts for more than batch size.
            broadcast_submitted_on_append: Some(true),
            // openraft counts only entries; `group::compactor` also counts bytes.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..openraft::Config::default()
        }
    }
}
