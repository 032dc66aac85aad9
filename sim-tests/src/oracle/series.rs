//! Rates over time, for the report.

use serde::Serialize;

use super::{Bucket, Oracle, Ruling};
use crate::scenario::{MILLISECOND, Micros, SECOND, seconds};

const MAX_BUCKETS: usize = 8;
const MAX_STEPS: u64 = 150;
/// A step is made long enough to hold about this many requests, or the chart shows only noise.
const REQUESTS_PER_STEP: u64 = 20;

/// One bucket's tokens per second, in equal steps from the start of traffic.
#[derive(Clone, Debug, Serialize)]
pub struct Series {
    pub bucket: String,
    #[serde(rename = "step_us")]
    pub step: Micros,
    pub offered: Vec<f64>,
    pub admitted: Vec<f64>,
    pub reference: Vec<f64>,
}

impl Oracle<'_> {
    /// The buckets that `details` begin with, and then the busiest.
    pub fn series(&self, details: &[&str]) -> Vec<Series> {
        let named: Vec<&str> =
            details.iter().filter_map(|detail| Some(detail.rsplit_once(": ")?.0)).collect();
        let mut buckets: Vec<&Bucket> =
            self.buckets.iter().filter(|bucket| !bucket.hits.is_empty()).collect();
        buckets.sort_by_cached_key(|bucket| {
            let is_named = !named.is_empty() && named.contains(&bucket.name.to_string().as_str());
            std::cmp::Reverse((is_named, bucket.hits.len()))
        });
        buckets.into_iter().take(MAX_BUCKETS).map(|bucket| self.series_of(bucket)).collect()
    }

    fn series_of(&self, bucket: &Bucket) -> Series {
        let duration = self.scenario.duration.0;
        let wanted = duration / (bucket.hits.len() as u64 / REQUESTS_PER_STEP).clamp(15, MAX_STEPS);
        let round =
            [100, 200, 500, 1_000, 2_000, 5_000, 10_000, 30_000, 60_000].map(|step| step * MILLISECOND);
        let step = round.into_iter().find(|step| *step >= wanted).unwrap_or(600 * SECOND);
        let zeros = vec![0.0; duration.div_ceil(step) as usize];
        let (mut offered, mut admitted, mut reference) = (zeros.clone(), zeros.clone(), zeros);
        for hit in bucket.hits.iter().filter(|hit| self.ruling(hit) != Ruling::Adjustment) {
            let decision = self.decision(hit);
            let index = decision.arrived.min(duration - 1) / step;
            let rate = hit.tokens as f64 / seconds(step.min(duration - index * step));
            offered[index as usize] += rate;
            admitted[index as usize] += if decision.admitted() { rate } else { 0.0 };
            reference[index as usize] += if self.ruling(hit) == Ruling::Admitted { rate } else { 0.0 };
        }
        Series { bucket: bucket.name.to_string(), step, offered, admitted, reference }
    }
}
