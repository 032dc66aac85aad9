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
