//! UTC-aligned windows.

use allot_rules::Period;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

pub(crate) const SECOND_NS: u64 = 1_000_000_000;
const DAY_NS: u64 = 86_400 * SECOND_NS;
const WEEK_NS: u64 = 7 * DAY_NS;
const EPOCH: Date = jiff::civil::date(1970, 1, 1);

/// From `start_ns` up to but not including `end_ns`, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Window {
    pub fn containing(utc_ns: u64, period: Period) -> Self {
        match period {
            Period::Seconds(seconds) => {
                let length = u64::from(seconds) * SECOND_NS;
                // The epoch was a Thursday, and weeks begin on Monday.
                let lead = if length.is_multiple_of(WEEK_NS) { 3 * DAY_NS } else { 0 };
                let elapsed = utc_ns.saturating_add(lead) % length;
                Self {
                    start_ns: utc_ns.saturating_sub(elapsed),
                    end_ns: utc_ns.saturating_add(length - elapsed),
                }
            }
            Period::Months(months) => {
                let time = Timestamp::from_second((utc_ns / SECOND_NS) as i64).unwrap_or(Timestamp::MAX);
                let today = TimeZone::UTC.to_datetime(time);
                let month = i64::from(today.year() - 1970) * 12 + i64::from(today.month() - 1);
                let first = month - month % i64::from(months);
                Self { start_ns: month_start_ns(first), end_ns: month_start_ns(first + i64::from(months)) }
            }
        }
    }

    pub const fn length_ns(self) -> u64 {
        self.end_ns - self.start_ns
    }
}

fn month_start_ns(months_since_epoch: i64) -> u64 {
    let date = 0.months().try_months(months_since_epoch).and_then(|span| EPOCH.checked_add(span));
    date.map_or(u64::MAX, |date| (date.duration_since(EPOCH).as_secs() as u64).saturating_mul(SECOND_NS))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(time: &str, period: Period) -> [String; 2] {
        let utc_ns = time.parse::<Timestamp>().unwrap().as_nanosecond() as u64;
        let window = Window::containing(utc_ns, period);
        [window.start_ns, window.end_ns].map(|ns| Timestamp::from_nanosecond(ns.into()).unwrap().to_string())
    }

    #[test]
    fn windows_follow_the_utc_calendar() {
        let leap_day = "2028-02-29T23:59:59Z";
        assert_eq!(window(leap_day, Period::Months(1)), ["2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"]);
        assert_eq!(window(leap_day, Period::Months(12)), ["2028-01-01T00:00:00Z", "2029-01-01T00:00:00Z"]);
        assert_eq!(window(leap_day, Period::Seconds(900)), ["2028-02-29T23:45:00Z", "2028-03-01T00:00:00Z"]);
        let week = Period::Seconds(7 * 86_400);
        assert_eq!(window(leap_day, week), ["2028-02-28T00:00:00Z", "2028-03-06T00:00:00Z"]);
    }
}
