//! Every bound of the sidecar. Those on a single request are in [`allot_edge::bounds`].

use std::time::Duration;

/// The largest body of a check or an adjustment, in JSON or protobuf.
pub const MAX_BODY_BYTES: usize = 128 << 10;

/// The most descriptors in one call from Envoy.
pub const MAX_DESCRIPTORS: usize = 64;

/// The largest call from Envoy. Envoy fails open on an error, so this is well above what a client can
/// put into a call through Envoy's 60 KiB of headers.
pub const MAX_ENVOY_CALL_BYTES: usize = 4 << 20;

/// How long calls in flight have to finish once the listeners close.
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
