//! Bucket arithmetic: what has been spent, and how time gives it back.

use std::time::Duration;

use allot_rules::Algorithm;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::calendar::Window;
use crate::units::{Micro, Now, Share};

/// What has been spent of a [`Budget`]. It records spending rather than what is left, so a changed limit keeps it.
///
/// Every method but [`advance`](Self::advance) speaks of the time last advanced to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    /// Above the capacity in debt, and below zero while a tiny burst is stretched.
    used: Micro,
    /// A sliding window's spending in the window before.
    previous: Micro,
    /// A token bucket's refill short of one `Micro`, multiplied by the period in nanoseconds.
    carry: u64,
    /// In UTC for a window, and otherwise on the steady clock.
    at_ns: u64,
}

fn clock_ns(budget: &Budget, now: Now) -> u64 {
    if budget.has_windows() { now.utc_ns } else { now.at.0 }
}

impl Meter {
    pub fn full(budget: &Budget, now: Now) -> Self {
        Self::with_spending(Micro::ZERO, Micro::ZERO, budget, now)
    }

    pub fn with_spending(used: Micro, previous: Micro, budget: &Budget, now: Now) -> Self {
        Self { used, previous, carry: 0, at_ns: clock_ns(budget, now) }
    }

    /// Leaves out less than one `Micro` of refill.
    pub(crate) const fn to_words(self) -> [u64; 3] {
        [self.used.0 as u64, self.previous.0 as u64, self.at_ns]
    }

    pub(crate) const fn from_words([used, previous, at_ns]: [u64; 3]) -> Self {
        Self { used: Micro(used as i64), previous: Micro(previous as i64), carry: 0, at_ns }
    }

    pub const fn used(&self) -> Micro {
        self.used
    }

    pub const fn previous(&self) -> Micro {
        self.previous
    }

    fn window(&self, budget: &Budget) -> Window {
        Window::containing(self.at_ns, budget.period)
    }

    /// `None` for a token bucket.
    pub fn until_window_ends(&self, budget: &Budget) -> Option<Duration> {
        budget.has_windows().then(|| Duration::from_nanos(self.window(budget).end_ns - self.at_ns))
    }

    pub fn window_has_ended(&self, budget: &Budget, now: Now) -> bool {
        budget.has_windows() && now.utc_ns >= self.window(budget).end_ns
    }

    /// Refills up to `stretch` beyond the capacity. Time that runs backward refills nothing, then or later.
    pub fn advance(&mut self, budget: &Budget, now: Now, stretch: Micro) {
        let now_ns = clock_ns(budget, now).max(self.at_ns);
        if !budget.has_windows() {
            self.refill(budget, now_ns - self.at_ns, stretch);
        } else if self.window_has_ended(budget, now) {
            let adjacent = Window::containing(now_ns, budget.period).start_ns == self.window(budget).end_ns;
            let slides = adjacent && budget.algorithm == Algorithm::SlidingWindow;
            self.previous = if slides { self.used } else { Micro::ZERO };
            self.used = Micro::ZERO;
        }
        self.at_ns = now_ns;
    }

    fn refill(&mut self, budget: &Budget, elapsed_ns: u64, stretch: Micro) {
        let period_ns = budget.period_ns();
        let room = (self.used + stretch).0.max(0) as u128;
        let accrued = u128::from(elapsed_ns) * budget.count.0 as u128 + u128::from(self.carry);
        if accrued >= room.saturating_mul(period_ns) {
            (self.used, self.carry) = (-stretch, 0);
        } else {
            let refill = accrued / period_ns;
            self.used -= Micro(refill as i64);
            self.carry = u64::try_from(accrued - refill * period_ns).unwrap_or(u64::MAX);
        }
    }

    /// What may be spent now. Negative in debt.
    pub fn level(&self, budget: &Budget) -> Micro {
        let level = budget.capacity - self.used;
        if self.previous == Micro::ZERO {
            return level;
        }
        let window = self.window(budget);
        level - self.previous.scale(window.end_ns - self.at_ns, window.length_ns())
    }

    /// A negative amount is a refund, which never lifts the level above the capacity.
    pub fn spend(&mut self, amount: Micro) {
        self.used = (self.used + amount).max(self.used.min(Micro::ZERO));
    }

    /// Takes back spending from the window before this one. Only a sliding window still feels it.
    pub fn refund_previous_window(&mut self, amount: Micro) {
        self.previous = (self.previous - amount).max(Micro::ZERO);
    }

    /// How long until the level reaches `wanted`, if nothing more is spent. `None` if it never will.
    pub fn time_until(&self, budget: &Budget, wanted: Micro) -> Option<Duration> {
        let lacking = wanted - self.level(budget);
        if lacking <= Micro::ZERO {
            return Some(Duration::ZERO);
        }
        if wanted > budget.capacity || budget.count <= Micro::ZERO {
            return None;
        }
        let time_to_free = |amount: Micro, rate: Micro, per_ns: u128, head_start: u64| {
            let needed = (amount.0 as u128).saturating_mul(per_ns).saturating_sub(head_start.into());
            Duration::from_nanos(u64::try_from(needed.div_ceil(rate.0 as u128)).unwrap_or(u64::MAX))
        };
        let Some(until_end) = self.until_window_ends(budget) else {
            return Some(time_to_free(lacking, budget.count, budget.period_ns(), self.carry));
        };
        let window = self.window(budget);
        let lacking_at_end = wanted - (budget.capacity - self.used);
        Some(match budget.algorithm {
            Algorithm::SlidingWindow if lacking_at_end <= Micro::ZERO => {
                time_to_free(lacking, self.previous, window.length_ns().into(), 0).min(until_end)
            }
            Algorithm::SlidingWindow => {
                let next = Window::containing(window.end_ns, budget.period);
                until_end + time_to_free(lacking_at_end, self.used, next.length_ns().into(), 0)
            }
            _ => until_end,
        })
    }

    /// How long until nothing spent is remembered.
    pub fn time_until_full(&self, budget: &Budget) -> Duration {
        self.time_until(budget, budget.capacity).unwrap_or(Duration::MAX)
    }

    /// Moves out the spending that belongs to `part`, of a meter that stands for `whole`.
    #[must_use]
    pub fn split_off(&mut self, part: Share, whole: Share) -> Self {
        let of_part = |amount: Micro| amount.scale(part.ppm().into(), whole.ppm().max(1).into());
        let split = Self { used: of_part(self.used), previous: of_part(self.previous), carry: 0, ..*self };
        self.used -= split.used;
        self.previous -= split.previous;
        split
    }

    /// Takes in the spending of a meter that stands at the same time.
    pub fn absorb(&mut self, other: &Self) {
        self.used += other.used;
        self.previous += other.previous;
    }

    /// Keeps what was spent for use under another budget, which may follow another clock.
    pub fn convert(&mut self, to: &Budget, now: Now) {
        let previous = if to.algorithm == Algorithm::SlidingWindow { self.previous } else { Micro::ZERO };
        *self = Self::with_spending(self.used.max(Micro::ZERO), previous, to, now);
    }
}

#[cfg(test)]
mod tests {
    use allot_rules::{MAX_TOKENS, Period};
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::testing::{START, limit, millis};

    fn budget(count: u64, seconds: u32, algorithm: Algorithm) -> Budget {
        Budget::of(&allot_rules::Limit { algorithm, ..limit(count, seconds) })
    }

    fn emptied(budget: &Budget) -> Meter {
        Meter::with_spending(budget.capacity, Micro::ZERO, budget, START)
    }

    #[test]
    fn frequent_calls_lose_no_refill() {
        let budget = budget(10, 30, Algorithm::TokenBucket);
        let mut meter = emptied(&budget);
        let mut admitted_at = Vec::new();
        for ms in 1..=9000 {
            meter.advance(&budget, START + millis(ms), Micro::ZERO);
            if meter.level(&budget).whole() > 0 {
                meter.spend(Micro::tokens(1));
                admitted_at.push(ms);
            }
        }
        assert_eq!(admitted_at, [3000, 6000, 9000]);
    }

    #[test]
    fn ten_idle_years_at_the_largest_rate_fill_the_bucket() {
        let budget = budget(MAX_TOKENS, 1, Algorithm::TokenBucket);
        let mut meter = emptied(&budget);
        meter.advance(&budget, START + Duration::from_secs(10 * 366 * 86_400), Micro::ZERO);
        assert_eq!(meter.level(&budget).whole(), MAX_TOKENS);
    }

    #[test]
    fn a_refund_never_lifts_the_level_above_the_burst() {
        let budget = budget(5, 60, Algorithm::TokenBucket);
        let mut meter = emptied(&budget);
        meter.spend(Micro::signed(-1));
        assert_eq!(meter.level(&budget).whole(), 1);
        meter.spend(Micro::signed(-100));
        assert_eq!(meter.level(&budget).whole(), 5);
    }

    #[test]
    fn a_clock_that_steps_back_and_forth_refills_once() {
        let budget = budget(5, 1, Algorithm::FixedWindow);
        let mut meter = Meter::full(&budget, START + millis(2000));
        meter.spend(Micro::tokens(5));
        for ms in [0, 1000, 2000, 2999] {
            meter.advance(&budget, START + millis(ms), Micro::ZERO);
            assert_eq!(meter.level(&budget), Micro::ZERO);
        }
    }

    #[test]
    fn a_sliding_window_weighs_the_window_before() {
        let budget = budget(100, 10, Algorithm::SlidingWindow);
        let mut meter = emptied(&budget);
        for (ms, level) in [(9999, 0), (12_500, 25), (19_000, 90), (20_000, 100)] {
            meter.advance(&budget, START + millis(ms), Micro::ZERO);
            assert_eq!(meter.level(&budget).whole(), level);
        }
    }

    #[test]
    fn the_predicted_wait_is_enough_and_no_more() {
        let mut random = StdRng::seed_from_u64(1);
        let algorithms = [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow];
        for case in 0..3000 {
            let count = random.random_range(1..2000);
            let mut budget = budget(count, random.random_range(1..100), algorithms[case % 3]);
            if case % 10 == 0 {
                budget.period = Period::Months(1);
            }
            let (mut meter, mut now) = (Meter::full(&budget, START), START);
            for _ in 0..3 {
                now = now + Duration::from_nanos(random.random_range(0..budget.period_ns() as u64));
                meter.advance(&budget, now, Micro::ZERO);
                meter.spend(Micro::tokens(random.random_range(0..=count)));
            }
            let wanted = Micro::tokens(random.random_range(1..=count));
            let wait = meter.time_until(&budget, wanted).unwrap();
            let level_after = |wait| {
                let mut later = meter;
                later.advance(&budget, now + wait, Micro::ZERO);
                later.level(&budget)
            };
            assert!(level_after(wait) >= wanted, "case {case}");
            // A slow sliding window frees one `Micro` in more than a nanosecond.
            let slack = Duration::from_nanos((budget.period_ns() / 500_000) as u64);
            assert!(wait <= slack || level_after(wait - slack) < wanted, "case {case}");
        }
    }
}
