//! What the unit tests share.

use std::time::Duration;

use allot_rules::{Algorithm, Limit, OnOutage, Period, Scope};

use crate::{Moment, Now};

/// Midnight on the first of January 2027.
pub const START: Now = Now { at: Moment(1_000_000_000), utc_ns: 1_798_761_600_000_000_000 };

pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn limit(count: u64, seconds: u32) -> Limit {
    Limit {
        count,
        burst: count,
        period: Period::Seconds(seconds),
        algorithm: Algorithm::TokenBucket,
        scope: Scope::Region,
        on_outage: OnOutage::Open,
    }
}
