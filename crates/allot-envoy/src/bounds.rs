//! Every bound of the filter. Those on a single request are in [`allot_edge::bounds`].

use std::time::Duration;

/// How long a new edge may hold up Envoy's main thread while it waits for its rules.
pub const DEFAULT_STARTUP_WAIT: Duration = Duration::from_secs(2);

/// How long a stopping edge waits for its threads, one of which may be stuck resolving a name.
pub const THREAD_EXIT_WAIT: Duration = Duration::from_secs(1);
