//! Every bound of a node.

use std::time::Duration;

/// How long an admin call waits for the region to have a leader. It covers an election.
pub const LEADER_WAIT: Duration = Duration::from_secs(3);

/// How long an emergency override waits to be checked against the latest rules, before it makes do with this node's.
pub const OVERRIDE_READ_WAIT: Duration = Duration::from_millis(500);

/// Changes to emergency overrides that one node holds for want of a quorum.
pub const MAX_UNREPLICATED_OVERRIDES: usize = 100;

/// An admin request, which may hold every rule and tenant.
pub const MAX_ADMIN_REQUEST_BYTES: usize = 128 << 20;

/// The list in an admin response: half of what gRPC clients accept by default.
pub const MAX_ADMIN_PAGE_BYTES: usize = 2 << 20;

/// Entries in a list that only accompanies an answer, such as the events of an override.
pub const MAX_LISTED: usize = 100;

/// The message of a status. It travels twice in the trailers, which clients limit to as little as 8 KiB.
pub const MAX_STATUS_MESSAGE_BYTES: usize = 1024;

/// Inputs that wait for the granter. Past that, streams are not read and `Acquire` is refused.
pub const MAX_QUEUED_INPUTS: usize = 4096;

/// A round of granting ends once it has taken this many reports, which bounds the size of a log entry.
pub const MAX_REPORTS_PER_ROUND: usize = 2048;

/// Rounds that await their commit. Few, so that under load they grow rather than multiply.
pub const MAX_ROUNDS_IN_FLIGHT: usize = 3;

/// Messages that wait for an edge to read them. An edge that falls further behind loses its session.
pub const MAX_UNREAD_MESSAGES: usize = 256;

/// Edge streams on one node.
pub const MAX_STREAMS: usize = 10_000;

/// The longest name of an edge.
pub const MAX_EDGE_NAME_BYTES: usize = 256;

/// How long a new stream may take to say hello, and the leader to accept a relayed one.
pub const HELLO_WITHIN: Duration = Duration::from_secs(2);

/// The pause before a stream tries the leader again.
pub const REATTACH_AFTER: Duration = Duration::from_millis(50);

/// How long `Acquire` and a look at a bucket wait for the granter.
pub const GRANTER_ANSWERS_WITHIN: Duration = Duration::from_secs(2);

/// While any bucket lives, the leader logs the ledger's time this often, so that the next leader knows it.
pub const LEDGER_TICK: Duration = Duration::from_secs(1);

/// The committed buckets are kept in this many copy-on-write shards. A snapshot in progress makes a write copy one.
pub const BUCKET_SHARDS: usize = 2048;

/// Full buckets are dropped from memory within this long.
pub const SWEEP_ROUND: Duration = Duration::from_secs(16);

/// How long a stopping node lets calls finish.
pub const STOP_GRACE: Duration = Duration::from_secs(1);

/// How long a stopping leader waits for its last rollup of usage to commit.
pub const LAST_ROLLUP_WITHIN: Duration = Duration::from_millis(500);

/// How long a node waits for the leader to answer a question about usage, before it answers from its own replica.
pub const LEADER_READS_USAGE_WITHIN: Duration = Duration::from_secs(3);

/// The longest name of a release, in an edge's report.
pub const MAX_EDGE_VERSION_BYTES: usize = 64;

/// How long after an edge went silent it is listed, and counts as a gap in the record.
pub const SILENT_EDGE_SHOWN_MS: u64 = 3_600_000;

/// Edges in one answer.
pub const MAX_LISTED_EDGES: usize = 1000;

/// The time that `GetUsage` covers by default.
pub const DEFAULT_USAGE_WINDOW_MS: u64 = 60_000;

/// Keys for each rule, rules with a series, and points in a series, in one answer.
pub const MAX_TOP_KEYS: u32 = 1000;
pub const MAX_SERIES: u32 = 100;
pub const MAX_SERIES_POINTS: u64 = 200;

/// How far `Why` looks by default: on each side of a given time, and back from now.
pub const WHY_AROUND_MS: u64 = 300_000;
pub const WHY_BACK_MS: u64 = 3_600_000;

/// Episodes in one answer.
pub const MAX_EPISODES: usize = 20;
