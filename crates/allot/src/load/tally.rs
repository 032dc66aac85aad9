//! What a load test has seen.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display};
use std::time::Duration;

use allot_proto::v1::CheckResponse;
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::output::Clean;

/// The window that overshoot is judged over.
const WINDOW_MS: u64 = 10_000;

pub struct Tally {
    report: Report,
    latency_us: Histogram<u64>,
    /// For each millisecond of the last window with an admission, how many had been admitted before it.
    window: VecDeque<(u64, u64)>,
}

#[derive(Default, Serialize)]
pub struct Report {
    duration_ms: u64,
    offered: u64,
    admitted: u64,
    refused: u64,
    pub errors: u64,
    /// Due when too many were unanswered.
    not_sent: u64,
    waited: u64,
    outage: u64,
    /// The most admitted in any 10 s, by when the answers arrived.
    worst_10s_window: u64,
    refused_by_rule: BTreeMap<String, u64>,
    latency_us: Latency,
    pub first_error: Option<String>,
}

#[derive(Default, Serialize)]
struct Latency {
    p50: u64,
    p99: u64,
    max: u64,
}

impl Tally {
    pub fn new() -> Self {
        let latency_us = Histogram::new(3).expect("three significant digits are allowed");
        Self { report: Report::default(), latency_us, window: VecDeque::new() }
    }

    /// `at` is the time since the start, and never goes back.
    pub fn count(&mut self, response: &CheckResponse, at: Duration, latency: Duration) {
        let report = &mut self.report;
        // The histogram grows to fit, so recording cannot fail.
        self.latency_us.record(latency.as_micros() as u64).ok();
        report.waited += u64::from(response.waited);
        report.outage += u64::from(response.outage);
        if !response.allowed {
            report.refused += 1;
            *report.refused_by_rule.entry(response.rule.clone()).or_default() += 1;
            return;
        }
        let now_ms = at.as_millis() as u64;
        if self.window.back().is_none_or(|&(ms, _)| ms < now_ms) {
            self.window.push_back((now_ms, report.admitted));
        }
        while self.window.pop_front_if(|(ms, _)| *ms + WINDOW_MS <= now_ms).is_some() {}
        report.admitted += 1;
        report.worst_10s_window = report.worst_10s_window.max(report.admitted - self.window[0].1);
    }

    pub fn count_error(&mut self, error: impl Display) {
        self.report.errors += 1;
        self.report.first_error.get_or_insert_with(|| error.to_string());
    }

    pub fn count_unsent(&mut self, checks: u64) {
        self.report.not_sent += checks;
    }

    pub fn progress(&self) -> String {
        let Report { admitted, refused, errors, .. } = self.report;
        format!("{admitted} admitted, {refused} refused, {errors} errors")
    }

    pub fn report(self, duration: Duration) -> Report {
        let Self { report, latency_us, .. } = self;
        let (p50, p99) = (latency_us.value_at_quantile(0.5), latency_us.value_at_quantile(0.99));
        Report {
            duration_ms: duration.as_millis() as u64,
            offered: report.admitted + report.refused + report.errors,
            latency_us: Latency { p50, p99, max: latency_us.max() },
            ..report
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ms = |us: u64| us as f64 / 1000.0;
        writeln!(f, "offered            {} in {:.1} s", self.offered, self.duration_ms as f64 / 1000.0)?;
        if self.not_sent > 0 {
            writeln!(
                f,
                "not sent           {}, since too many were unanswered; lower --rate",
                self.not_sent
            )?;
        }
        writeln!(f, "admitted           {}", self.admitted)?;
        writeln!(f, "refused            {}", self.refused)?;
        for (rule, refused) in &self.refused_by_rule {
            writeln!(f, "                   {refused} by {}", Clean(rule))?;
        }
        writeln!(f, "errors             {}", self.errors)?;
        writeln!(f, "waited             {}", self.waited)?;
        writeln!(f, "outage decisions   {}", self.outage)?;
        writeln!(f, "worst 10 s window  {} admitted", self.worst_10s_window)?;
        let Latency { p50, p99, max } = self.latency_us;
        write!(f, "latency            p50 {:.2} ms, p99 {:.2} ms, max {:.2} ms", ms(p50), ms(p99), ms(max))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_window_slides_and_counts_only_admissions() {
        let mut tally = Tally::new();
        // No window on a whole second holds the three at 5,500 ms and the four at 15,499 ms.
        let answers =
            [(0, 2, true), (5_500, 3, true), (9_000, 50, false), (15_499, 4, true), (15_500, 2, true)];
        for (at_ms, times, allowed) in answers {
            let response = CheckResponse { allowed, ..CheckResponse::default() };
            (0..times).for_each(|_| tally.count(&response, Duration::from_millis(at_ms), Duration::ZERO));
        }
        let report = tally.report(Duration::from_secs(16));
        assert_eq!((report.offered, report.admitted, report.refused), (61, 11, 50));
        assert_eq!(report.worst_10s_window, 7);
    }
}
