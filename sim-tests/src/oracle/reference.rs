//! One exact bucket of each algorithm, which sees every request of the fleet as it arrives.

use std::ops::Range;

use jiff::tz::TimeZone;

use super::rules::{Algorithm, Limit};
use crate::scenario::{Period, SECOND};

/// The UTC window that holds a moment, in microseconds since the Unix epoch.
pub fn window(period: Period, utc: u64) -> Range<u64> {
    const DAY: u64 = 86_400 * SECOND;
    match period {
        Period::Fixed(length) => {
            // Weeks begin on Monday, and the epoch was a Thursday.
            let origin = if length.is_multiple_of(7 * DAY) { 4 * DAY } else { 0 };
            let start = utc - (utc - origin) % length;
            start..start + length
        }
        Period::Months(months) => {
            let date = TimeZone::UTC.to_datetime(jiff::Timestamp::constant((utc / SECOND) as i64, 0));
            let month = (date.year() as u64 - 1970) * 12 + date.month() as u64 - 1;
            let start_of = |month: u64| {
                let first = jiff::civil::date(1970 + (month / 12) as i16, 1 + (month % 12) as i8, 1);
                first.duration_since(jiff::civil::date(1970, 1, 1)).as_micros() as u64
            };
            let first = month - month % months;
            start_of(first)..start_of(first + months)
        }
    }
}

/// Keeps what was spent rather than what is left, because that is what survives a change of limit.
#[derive(Debug)]
pub struct Reference {
    limit: Limit,
    utc: u64,
    /// Token bucket: tokens times the period in microseconds, so that no refill is rounded. Windows: tokens.
    spent: i128,
    spent_before: i128,
    window: Range<u64>,
    /// Counts the times that the bucket was found full, or that a window began.
    pub spell: u32,
}

impl Reference {
    pub fn new(limit: Limit) -> Self {
        Self { limit, utc: 0, spent: 0, spent_before: 0, window: 0..0, spell: 0 }
    }

    fn scale(&self) -> i128 {
        if self.limit.algorithm == Algorithm::TokenBucket { self.limit.period.nominal().into() } else { 1 }
    }

    pub fn change_limit(&mut self, limit: Limit, utc: u64) {
        self.advance(utc);
        let old_scale = self.scale();
        self.limit = limit;
        if old_scale != self.scale() {
            self.spent =
                self.spent / old_scale * self.scale() + self.spent % old_scale * self.scale() / old_scale;
        }
        self.window = window(limit.period, utc);
    }

    pub fn is_at(&self, utc: u64) -> bool {
        self.utc == utc
    }

    /// Time never goes back.
    pub fn advance(&mut self, utc: u64) {
        let utc = utc.max(self.utc);
        let elapsed = utc - std::mem::replace(&mut self.utc, utc);
        if self.limit.algorithm == Algorithm::TokenBucket {
            self.spent = (self.spent - i128::from(elapsed) * i128::from(self.limit.count)).max(0);
            self.spell += u32::from(self.spent == 0);
        } else if !self.window.contains(&utc) {
            let next = window(self.limit.period, utc);
            self.spent_before = if next.start == self.window.end { self.spent } else { 0 };
            (self.spent, self.window) = (0, next);
            self.spell += 1;
        }
    }

    /// What counts against the burst, as a fraction.
    fn used(&self) -> (i128, i128) {
        if self.limit.algorithm == Algorithm::SlidingWindow {
            let (length, left) = (self.window.end - self.window.start, self.window.end - self.utc);
            (self.spent * i128::from(length) + self.spent_before * i128::from(left), length.into())
        } else {
            (self.spent, self.scale())
        }
    }

    pub fn used_tokens(&self) -> f64 {
        let (used, scale) = self.used();
        used as f64 / scale as f64
    }

    /// A cost of zero still needs a bucket that is not empty.
    pub fn admits(&self, tokens: i64) -> bool {
        let (used, scale) = self.used();
        used + i128::from(tokens.max(1)) * scale <= i128::from(self.limit.burst) * scale
    }

    pub fn spend(&mut self, tokens: i64) {
        self.spent = (self.spent + i128::from(tokens) * self.scale()).max(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc(text: &str) -> u64 {
        text.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64
    }

    fn limit(count: u64, seconds: u64, algorithm: Algorithm) -> Limit {
        Limit { count, burst: count, period: Period::Fixed(seconds * SECOND), algorithm, closed: false }
    }

    /// How many tokens it gives at that time.
    fn drain(reference: &mut Reference, time: &str) -> usize {
        reference.advance(utc(&format!("2027-01-15T12:{time}Z")));
        std::iter::from_fn(|| reference.admits(1).then(|| reference.spend(1))).count()
    }

    #[test]
    fn a_token_bucket_loses_no_fraction() {
        let mut bucket = Reference::new(limit(10, 30, Algorithm::TokenBucket));
        let got = ["00:00", "00:01", "00:02.999999", "00:03", "00:10", "00:12", "09:00"]
            .map(|at| drain(&mut bucket, at));
        assert_eq!(got, [10, 0, 0, 1, 2, 1, 10]);
    }

    #[test]
    fn a_raised_limit_keeps_what_was_spent() {
        let mut bucket = Reference::new(limit(10, 60, Algorithm::TokenBucket));
        drain(&mut bucket, "00:00");
        bucket.change_limit(limit(25, 3_600, Algorithm::TokenBucket), utc("2027-01-15T12:00:00Z"));
        assert_eq!(drain(&mut bucket, "00:00"), 15);
    }

    #[test]
    fn a_fixed_window_starts_afresh_and_a_sliding_one_weighs_the_last() {
        let times = ["00:59", "01:00", "01:30", "03:00"];
        let mut fixed = Reference::new(limit(10, 60, Algorithm::FixedWindow));
        assert_eq!(times.map(|at| drain(&mut fixed, at)), [10, 10, 0, 10]);
        let mut sliding = Reference::new(limit(10, 60, Algorithm::SlidingWindow));
        assert_eq!(times.map(|at| drain(&mut sliding, at)), [10, 0, 5, 10]);
    }

    #[test]
    fn months_and_weeks_follow_the_calendar() {
        let moment = utc("2028-02-29T23:59:59Z");
        assert_eq!(window(Period::Months(1), moment), utc("2028-02-01T00:00Z")..utc("2028-03-01T00:00Z"));
        assert_eq!(window(Period::Fixed(7 * 86_400 * SECOND), moment).start, utc("2028-02-28T00:00Z"));
    }
}
