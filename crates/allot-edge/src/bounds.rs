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

/// The longest that `Limiter::acquire` sleeps before it checks again, and so
/// how late it can be in noticing a raised limit or a refund.
pub const MAX_ACQUIRE_SLEEP: Duration = Duration::from_secs(1);
