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

/// A round that nobody waits for is logged this soon. Each commit holds up the asks that meet it, but what is not
/// logged yet is lost if its edge dies with the leader.
pub const LOG_WITHIN: Duration = Duration::from_millis(20);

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

/// The committed buckets are kept in this many shards, so that growing or sweeping one takes no time to speak of.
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

/// Regions under one coordinator.
pub const MAX_REGIONS: usize = 32;

/// One message between regions. The largest is a rule file on its way to the coordinator.
pub const MAX_LINK_MESSAGE_BYTES: usize = MAX_ADMIN_REQUEST_BYTES;

/// For a small call to another region: a new connection with TLS, and a commit, at 300 ms a round trip.
pub const LINK_CALL_WITHIN: Duration = Duration::from_millis(1500);

/// What an exchange of shares is given on top of that, for each bucket in it.
pub const EXCHANGE_TIME_PER_BUCKET: Duration = Duration::from_micros(100);

/// Rounds of exchanges begin no closer together, however near the regions are.
pub const ROUNDS_APART: Duration = Duration::from_millis(100);

/// Lists of concerns that wait for the next round. Past that, regions are not asked for more.
pub const MAX_QUEUED_CONCERNS: usize = 64;

/// How often the coordinator calls on a region while nothing changes.
pub const VISIT_EVERY: Duration = Duration::from_millis(500);

/// How often it looks at the roster and the rollouts while nothing changes.
pub const STEER_EVERY: Duration = Duration::from_millis(500);

/// A rollout stops waiting for a region that has not answered for this long.
pub const AWAY_AFTER: Duration = Duration::from_secs(10);

/// A call that imports revisions is sent once it has this much, and has at most so many revisions.
pub const IMPORT_BYTES: usize = 1 << 20;
pub const IMPORT_COMMANDS: usize = 256;
pub const IMPORT_WITHIN: Duration = Duration::from_secs(15);

/// How long the coordinator may take over a write that a region passes on, such as a very large apply.
pub const COORDINATOR_WRITES_WITHIN: Duration = Duration::from_secs(110);

/// Complete rollouts that are kept for people to see.
pub const MAX_FINISHED_ROLLOUTS: usize = 100;

/// How often a wave that bakes is asked how much it throttles.
pub const READ_THROTTLING_EVERY: Duration = Duration::from_secs(2);

/// The rate of throttling over this long is compared with the rate over `THROTTLING_BASELINE` before the bake.
pub const THROTTLING_SPAN: Duration = Duration::from_secs(60);
pub const THROTTLING_BASELINE: Duration = Duration::from_secs(300);

/// A rule with fewer requests in that span cannot halt a rollout.
pub const MIN_REQUESTS_TO_HALT: u64 = 100;

/// How long the answer to an override waits for the other regions.
pub const CONFIRM_OVERRIDE_WITHIN: Duration = Duration::from_secs(4);

/// A region that has not confirmed by then is also asked through each of the others.
pub const RELAY_OVERRIDE_AFTER: Duration = Duration::from_secs(1);

/// The pause before overrides are sent again to a region that has not confirmed them.
pub const RESEND_OVERRIDES_AFTER: Duration = Duration::from_millis(500);

/// Well under what a node accepts without a quorum.
pub const OVERRIDES_PER_CALL: usize = 32;

/// The body of a call to the JSON API. A larger rule file goes by gRPC.
pub const MAX_JSON_REQUEST_BYTES: usize = 32 << 20;
