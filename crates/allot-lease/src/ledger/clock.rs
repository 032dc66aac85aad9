//! The ledger's own time, which passes from leader to leader without a step.

use std::time::Duration;

use crate::units::{Moment, Now, nanos};

/// The ledger's UTC closes on the leader's wall clock by one part in this many.
const SLEW_DIVISOR: u64 = 200;
/// A wall clock that is this far ahead has been set, not drifted, and calendar windows follow it at once.
const STEP_BEYOND: Duration = Duration::from_secs(60);

/// Ledger time on one leader. Only its monotonic clock moves `at`, so no wall clock can refill a token bucket.
/// UTC never runs backward, so no window opens twice.
#[derive(Clone, Copy, Debug)]
pub struct LedgerClock {
    now: Now,
    read_at: Moment,
}

impl LedgerClock {
    /// Carries on from `now`, which is the ledger's time when this node's monotonic clock reads `monotonic`.
    pub const fn resume(now: Now, monotonic: Moment) -> Self {
        Self { now, read_at: monotonic }
    }

    pub fn read(&mut self, monotonic: Moment, wall_ns: u64) -> Now {
        let elapsed = monotonic.since(self.read_at);
        self.read_at = self.read_at.max(monotonic);
        self.now = self.now + elapsed;
        let (utc_ns, slew) = (self.now.utc_ns, nanos(elapsed) / SLEW_DIVISOR);
        self.now.utc_ns = if wall_ns > utc_ns.saturating_add(nanos(STEP_BEYOND)) {
            wall_ns
        } else if wall_ns < utc_ns.saturating_sub(nanos(STEP_BEYOND)) {
            // Half speed: windows go on opening while the wall clock catches up.
            utc_ns - nanos(elapsed) / 2
        } else {
            wall_ns.clamp(utc_ns.saturating_sub(slew), utc_ns.saturating_add(slew))
        };
        self.now
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{START, millis};

    #[test]
    fn a_wall_clock_that_jumps_two_seconds_moves_nothing_at_once() {
        for jump_ns in [2_000_000_000, -2_000_000_000] {
            let mut clock = LedgerClock::resume(START, Moment(0));
            let expected = START + millis(1000);
            let now = clock.read(Moment(0) + millis(1000), expected.utc_ns.wrapping_add_signed(jump_ns));
            assert_eq!(now.at, expected.at);
            assert_eq!(now.utc_ns.abs_diff(expected.utc_ns), 5_000_000);
        }
    }

    #[test]
    fn a_wall_clock_that_is_set_moves_windows_but_not_refills() {
        let mut clock = LedgerClock::resume(START, Moment(0));
        let tomorrow = START + Duration::from_secs(86_400);
        assert_eq!(clock.read(Moment(0), tomorrow.utc_ns), Now { at: START.at, utc_ns: tomorrow.utc_ns });
    }
}
