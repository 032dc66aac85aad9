//! The retry policy: when to try again, and whether to at all.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::bounds::{ATTEMPTS_PER_RETRY, MAX_SAVED_RETRIES};
use crate::random_fraction;

/// Delays that double up to a cap, with jitter so that clients which failed together spread out.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let first = first.min(longest);
        Self { first, longest, ceiling: first }
    }

    /// The next delay, drawn from the upper half of the current step.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.ceiling.mul_f64(0.5 + random_fraction() / 2.0);
        self.ceiling = self.ceiling.saturating_mul(2).min(self.longest);
        delay
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        crate::sleep(self.next_delay()).await;
    }

    /// Starts over, after a success.
    pub fn reset(&mut self) {
        self.ceiling = self.first;
    }
}

/// Keeps retries to a tenth of first attempts, so that they cannot multiply an overload.
#[derive(Debug)]
pub struct RetryBudget {
    /// Counted in first attempts.
    saved: AtomicU32,
}

impl RetryBudget {
    const FULL: u32 = MAX_SAVED_RETRIES * ATTEMPTS_PER_RETRY;

    /// Counts a first attempt, which earns a part of a retry.
    pub fn record_attempt(&self) {
        let _ = self.saved.fetch_update(Relaxed, Relaxed, |saved| (saved < Self::FULL).then_some(saved + 1));
    }

    /// Takes one retry from the budget, if it has one.
    pub fn try_retry(&self) -> bool {
        self.saved.fetch_update(Relaxed, Relaxed, |saved| saved.checked_sub(ATTEMPTS_PER_RETRY)).is_ok()
    }
}

impl Default for RetryBudget {
    fn default() -> Self {
        Self { saved: AtomicU32::new(Self::FULL) }
    }
}

#[cfg(all(test, not(madsim)))]
mod tests {
    use super::*;

    #[test]
    fn delays_double_to_the_cap_and_start_over() {
        let ms = Duration::from_millis;
        let mut backoff = Backoff::new(ms(10), ms(50));
        for ceiling in [10, 20, 40, 50, 50] {
            assert!((ms(ceiling / 2)..=ms(ceiling)).contains(&backoff.next_delay()));
        }
        backoff.reset();
        assert!(backoff.next_delay() <= ms(10));
    }

    #[test]
    fn steady_failure_retries_a_tenth_of_attempts() {
        let budget = RetryBudget::default();
        while budget.try_retry() {}
        let retries = (0..1_000).filter(|_| {
            budget.record_attempt();
            budget.try_retry()
        });
        assert_eq!(retries.count(), 100);
    }
}
