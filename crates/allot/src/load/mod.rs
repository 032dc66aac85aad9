//! `allot load`: offers one request at a steady rate, and reports what the edges did with it.
//!
//! The load is open-loop: a check is sent when it is due, however slowly the earlier ones are answered.

mod tally;

use std::pin::pin;
use std::time::{Duration, Instant};

use allot_rules::Rate;
use anyhow::{bail, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tonic::Code;

use self::tally::Tally;
use crate::check::{self, Target};
use crate::client::CallError;
use crate::output::Format;
use crate::{args, output};

/// Past this many unanswered checks, those that fall due are counted as not sent.
const MAX_IN_FLIGHT: usize = 4_000;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Checks per second over all the edges, or a rate such as 90/min
    #[arg(long, value_parser = pace)]
    rate: Pace,
    /// How long to go on, such as 30s
    #[arg(long, value_parser = args::duration, value_name = "TIME")]
    duration: Duration,
}

/// `count` checks, evenly spaced, in every `period`.
#[derive(Clone, Copy, Debug)]
struct Pace {
    count: u64,
    period: Duration,
}

fn pace(text: &str) -> Result<Pace, String> {
    let text = if text.contains('/') { text.to_owned() } else { format!("{text}/s") };
    match text.parse::<Rate>().map_err(|error| error.to_string())? {
        Rate::Limited { count: count @ 1.., period } => {
            Ok(Pace { count, period: Duration::from_secs(period.nominal_seconds()) })
        }
        _ => Err("the rate must be more than zero".to_owned()),
    }
}

impl Pace {
    /// How many checks fall due before `elapsed`. The first is due at once.
    fn due_before(self, elapsed: Duration) -> u64 {
        let due = elapsed.as_nanos().saturating_mul(self.count.into()).div_ceil(self.period.as_nanos());
        u64::try_from(due).unwrap_or(u64::MAX)
    }

    fn time_of(self, check: u64) -> Duration {
        self.period.mul_f64(check as f64 / self.count as f64)
    }
}

impl Args {
    pub async fn run(self, format: Format) -> anyhow::Result<()> {
        ensure!(!self.duration.is_zero(), "--duration must be more than zero");
        let request = self.target.request()?;
        let (edges, failures) = self.target.ready_edges().await?;
        for failure in failures {
            errln!("warning: leaving out an edge: {failure}");
        }
        let mut interrupted = pin!(crate::stop::requested()?);
        let (mut tally, mut in_flight) = (Tally::new(), FuturesUnordered::new());
        let (mut offered, mut to_offer) = (0, self.rate.due_before(self.duration));
        let mut next_progress = PROGRESS_INTERVAL;
        let started = Instant::now();
        let mut timer = Box::pin(allot_net::sleep_until(started));
        while offered < to_offer || !in_flight.is_empty() {
            tokio::select! {
                biased;
                () = &mut interrupted, if offered < to_offer => to_offer = offered,
                () = &mut timer => {
                    let elapsed = started.elapsed();
                    let due = self.rate.due_before(elapsed).min(to_offer);
                    while offered < due && in_flight.len() < MAX_IN_FLIGHT {
                        let edge = edges[offered as usize % edges.len()].clone();
                        let (sent, answer) = (Instant::now(), check::send(edge, request.clone()));
                        in_flight.push(async move { (answer.await, sent.elapsed()) });
                        offered += 1;
                    }
                    tally.count_unsent(due - offered);
                    offered = due;
                    if elapsed >= next_progress {
                        errln!("{:>5} s  {}", elapsed.as_secs(), tally.progress());
                        next_progress = Duration::from_secs(elapsed.as_secs()) + PROGRESS_INTERVAL;
                    }
                    let next_check = if offered < to_offer { self.rate.time_of(offered) } else { Duration::MAX };
                    timer.set(allot_net::sleep_until(started + next_check.min(next_progress)));
                }
                Some((answer, latency)) = in_flight.next() => match answer {
                    Ok(response) => tally.count(&response, started.elapsed(), latency),
                    Err(status) if status.code() == Code::InvalidArgument => bail!(CallError(status)),
                    Err(status) => tally.count_error(CallError(status)),
                },
            }
        }

        let report = tally.report(started.elapsed());
        match format {
            Format::Text => outln!("{report}"),
            Format::Json => output::print_json(&serde_json::to_value(&report)?),
        }
        match &report.first_error {
            Some(error) => bail!("{} failed; the first: {error}", output::count(report.errors, "check")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_offers_its_rate_times_its_duration() {
        for (rate, seconds, checks) in [("3000", 10, 30_000), ("10k/s", 1, 10_000), ("90/min", 2, 3)] {
            let (pace, duration) = (pace(rate).unwrap(), Duration::from_secs(seconds));
            assert_eq!(pace.due_before(duration), checks);
            assert!(pace.time_of(checks - 1) < duration);
        }
        assert!(pace("0").is_err());
    }
}
