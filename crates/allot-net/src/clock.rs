//! The clock that protocols read.

use std::time::{Duration, SystemTime};

use crate::platform::{Sleep, TimeSource};

/// One machine's monotonic and wall time. Cheap to clone.
///
/// Monotonic readings are durations since an arbitrary origin, and mean nothing to another machine.
#[derive(Clone, Debug, Default)]
pub struct Clock(TimeSource);

impl Clock {
    /// The machine's clock. In simulation, a clock that keeps true time until it is given faults.
    pub fn system() -> Self {
        Self::default()
    }

    /// Monotonic time.
    #[inline]
    pub fn now(&self) -> Duration {
        self.0.now()
    }

    /// Monotonic time at a fraction of the cost. It lags [`now`](Self::now) by up to a scheduler tick
    /// (1 to 10 ms), so a coarse reading can be earlier than a precise one taken before it.
    #[inline]
    pub fn now_coarse(&self) -> Duration {
        self.0.now_coarse()
    }

    /// Wall time, which can step in either direction.
    pub fn utc(&self) -> SystemTime {
        self.0.utc()
    }

    /// Wall time in milliseconds since the Unix epoch.
    pub fn utc_ms(&self) -> u64 {
        self.utc().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
    }

    /// Waits until [`now`](Self::now) reaches `deadline`.
    pub fn sleep_until(&self, deadline: Duration) -> Sleep {
        self.sleep(deadline.saturating_sub(self.now()))
    }

    /// Waits until this clock has advanced by `span`.
    pub fn sleep(&self, span: Duration) -> Sleep {
        crate::sleep(self.0.timer_span(span))
    }

    /// The handle that gives this clock and its clones skew, drift and jumps.
    #[cfg(madsim)]
    pub fn faults(&self) -> &crate::ClockFaults {
        &self.0.faults
    }
}
