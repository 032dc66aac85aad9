//! Every bound of the transport.

use std::time::Duration;

/// How long resolving, connecting and any handshake may take together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a server waits for a client to finish the TLS handshake.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A client pings a connection that has been silent for this long.
pub const CLIENT_PING_INTERVAL: Duration = Duration::from_secs(2);

/// A client gives up a connection whose ping goes unanswered for this long.
pub const CLIENT_PING_TIMEOUT: Duration = Duration::from_secs(3);

/// A server pings a connection that has been silent for this long. It only frees resources by it, so
/// it is more patient than a client, which has to find another server.
pub const SERVER_PING_INTERVAL: Duration = Duration::from_secs(10);

/// A server closes a connection whose ping goes unanswered for this long.
pub const SERVER_PING_TIMEOUT: Duration = Duration::from_secs(10);

/// How long an HTTP/1 connection may take to send the head of its next request. It outlasts the idle
/// timeouts of common client pools, so that the client is the side that closes.
pub const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Open connections per listener. Further ones wait in the kernel's queue.
pub const MAX_CONNECTIONS: u32 = 16_384;

/// Calls in flight on one HTTP/2 connection.
pub const MAX_STREAMS_PER_CONNECTION: u32 = 4_096;

/// Bulk calls and handshakes in flight on a listener, past which further ones run on threads of their own.
pub const BULK_CALLS_BEFORE_OVERFLOW: usize = 64;

/// The size of a request's headers.
pub const MAX_HEADER_BYTES: u32 = 64 * 1024;

/// Unread bytes per HTTP/2 stream.
pub const STREAM_WINDOW_BYTES: u32 = 2 * 1024 * 1024;

/// Unread bytes per HTTP/2 connection. One stalled stream leaves room for the others.
pub const CONNECTION_WINDOW_BYTES: u32 = 8 * 1024 * 1024;

/// The pause after a failed `accept`, which mostly means that file descriptors have run out.
pub const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// First attempts that earn one retry.
pub const ATTEMPTS_PER_RETRY: u32 = 10;

/// Retries that can be saved up, and that a new budget starts with.
pub const MAX_SAVED_RETRIES: u32 = 10;
