//! Every bound of the host. Those that a deployment can change are in [`Config`](crate::Config).

use std::time::Duration;

const MIB: usize = 1024 * 1024;

/// One encoded command.
pub const MAX_COMMAND_BYTES: usize = 4 * MIB;

/// One encoded chunk of a snapshot.
pub const MAX_CHUNK_BYTES: usize = 16 * MIB;

/// Chunks are packed until a block has this size. A block is one write and one message.
pub const BLOCK_BYTES: usize = MIB;

/// Entries are added to an append until it has this size, so that it is answered within a heartbeat.
pub const APPEND_BYTES: usize = MIB;

/// Entries in one append.
pub const MAX_APPEND_ENTRIES: u64 = 4_096;

/// One message between nodes: a full block whose last chunk is of the largest size, and its envelope.
pub const MAX_MESSAGE_BYTES: usize = MAX_CHUNK_BYTES + 2 * BLOCK_BYTES;

/// The memory that decoding one value may ask for, whatever lengths damaged input claims.
pub const MAX_DECODED_BYTES: usize = 256 * MIB;

/// What an entry counts for beyond its command, in memory and on disk.
pub const ENTRY_OVERHEAD_BYTES: usize = 128;

/// A large state is not written out again until the log is half its size, or has this one.
pub const MAX_DEFERRED_LOG_BYTES: u64 = 256 * MIB as u64;

/// How long a write that nothing waits for may be held back, to share a trip to the disk.
pub const LAZY_WRITE_DELAY: Duration = Duration::from_millis(100);

/// A write that takes this long stops the node, as a failed one does.
pub const DISK_HANGS_AFTER: Duration = Duration::from_secs(30);

/// Sending and installing a whole snapshot.
pub const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(600);

/// The wait for the next block of a snapshot that is arriving.
pub const BLOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// A read barrier or a proposal by way of the leader, including the wait for this node to catch up.
pub const ERRAND_TIMEOUT: Duration = Duration::from_secs(3);

/// The part of the leader lease that is not used, to allow for clocks that run at different rates.
pub const LEASE_DRIFT_MARGIN: f64 = 0.1;

/// Members of one group: seven voters, and one that is taking another's place.
pub const MAX_MEMBERS: usize = 8;

/// How long one request to add a member waits for it to catch up.
pub const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(100);
