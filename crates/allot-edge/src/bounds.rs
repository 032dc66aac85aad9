//! Every bound of an edge.

use std::time::Duration;

/// The longest name of a service, a dimension or a unit.
pub const MAX_NAME_BYTES: usize = allot_rules::bounds::MAX_NAME_BYTES;

/// The longest API. Common web servers refuse a longer request line.
pub const MAX_API_BYTES: usize = 8192;

/// The most dimensions in one request.
pub const MAX_DIMENSIONS: usize = 32;

/// The most bytes in all the dimension values of one request, and so the longest bucket key.
pub const MAX_KEY_BYTES: usize = 2048;

/// The most units that one request has a cost in, besides requests.
pub const MAX_UNITS: usize = 16;

/// The shortest that `Limiter::acquire` sleeps before it checks again, so that it never spins.
pub const MIN_ACQUIRE_SLEEP: Duration = Duration::from_millis(1);

/// The longest that it sleeps, and so how late it can be in noticing a raised limit or a refund.
pub const MAX_ACQUIRE_SLEEP: Duration = Duration::from_secs(1);

/// How long a request waits for the region by default: under the 20 ms that Envoy gives a rate limit service.
pub const DEFAULT_ASK_TIMEOUT: Duration = Duration::from_millis(15);

/// How many wallets an edge keeps by default. Past that it drops idle ones, whose buckets the region remembers.
pub const DEFAULT_MAX_WALLETS: usize = 2_000_000;

/// How many more wallets there may be while all are in use. Past that, new keys of a rule share one bucket.
pub const SPARE_WALLETS: usize = 65_536;

/// An edge with more wallets than this in use is crowded: those that use a sliver of their limit stop reporting.
pub const CROWDED_WALLETS: usize = 4096;

/// A crowded edge gathers renewals for this long, unless a request waits. Each batch can cost the region a commit.
pub const CROWDED_PAUSE: Duration = Duration::from_millis(8);

/// The most requests that wait for the region at once. `on_outage` decides further ones.
pub const MAX_WAITING: usize = 65_536;

/// A batch is sent once it has this many reports and asks. With the longest keys that is half of gRPC's 4 MiB.
pub const MAX_BATCH_ITEMS: usize = 1024;

/// The most batches that await a reply.
pub const MAX_BATCHES_IN_FLIGHT: usize = 16;

/// When the region has owed an answer for this long (or for the ask timeout, if that is longer), requests stop
/// waiting for it and no more batches are sent.
pub const STALLED_AFTER: Duration = Duration::from_millis(100);

/// How long an edge waits for a node to accept its stream before it tries the next.
pub const OPEN_STREAM_WITHIN: Duration = Duration::from_millis(400);

/// How long an edge stays with a node that knows no leader, if it has others to try. An election takes about as long.
pub const LEADERLESS_DWELL: Duration = Duration::from_millis(800);

/// The pause after every node has been tried: at first, and at most.
pub const RECONNECT_DELAYS: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(400));

/// An edge that could not reach the leader directly goes through another node, and probes the leader this often.
pub const DIRECT_PROBE_EVERY: Duration = Duration::from_secs(1);

/// If the leader answers probes and still gives no session, the first probe comes twice as late each time, up to this.
pub const MAX_DIRECT_RETRY_AFTER: Duration = Duration::from_secs(60);

/// An edge with saved rules is ready after this long even if no leader has answered.
pub const READY_WITHOUT_LEADER_AFTER: Duration = Duration::from_secs(5);

/// The shortest time between two savings of the rules.
pub const SAVE_RULES_EVERY: Duration = Duration::from_secs(1);

/// How long an edge that is stopping waits for the region to take back its tokens.
pub const LEAVE_WITHIN: Duration = Duration::from_secs(1);

/// How far the coarse clock can lag. Tokens this close to expiry are checked against the precise one.
pub const COARSE_CLOCK_LAG: Duration = Duration::from_millis(10);

/// Pages of rules that wait to be applied. They hold 100,000 tenants, so that grants, which arrive on the same stream,
/// do not wait for the compiler.
pub const MAX_QUEUED_RULE_PAGES: usize = 256;

/// An edge logs what shadow versions would have throttled at most this often, and for this many of them.
pub const LOG_SHADOW_EVERY: Duration = Duration::from_secs(10);
pub const MAX_SHADOW_LOG_LINES: usize = 10;

/// How many threads can read the rules without sharing a cache line.
pub const THREAD_SEATS: usize = 128;

/// How many threads can spend from one contended bucket without sharing a cache line.
pub const PURSE_STRIPES: usize = 16;

/// Collisions between two refills that make a purse worth striping.
pub const COLLISIONS_BEFORE_STRIPING: u64 = 16;

/// So many requests between two refills do too: threads that take turns at a cache line never collide, but each waits.
pub const REQUESTS_BEFORE_STRIPING: u32 = 64;

/// The most purses that have stripes, at 8 bytes for each thread that uses them.
pub const MAX_STRIPED_PURSES: usize = 32_768;

/// A bucket with a longer key has no purse, so each of its checks locks its wallet.
pub const MAX_PURSE_KEY_BYTES: usize = 256;

/// The same goes for a request with more buckets than this.
pub const MAX_BUCKETS_AT_ONCE: usize = 32;

/// The size of the smallest till, which takes 32 KB.
pub const LEAST_TILL_HOMES: usize = 1024;

/// How far from its home a purse can be. In a till that is half full, one in a thousand finds no place so near.
pub const TILL_PLACES_SEARCHED: usize = 16;

/// Resting wallets are kept in this many tables, so that a request never waits long for one to grow or be swept.
pub const ATTIC_SHELVES: usize = 256;
