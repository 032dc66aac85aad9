//! How long requests wait for the region.

use std::time::{Duration, Instant};

use allot_edge::{Decision, Limiter};
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use nix::sys::signal::{Signal, kill};

use super::{dimensions, one_rule, percentile, request};
use crate::Bench;
use crate::keys::tenant;
use crate::peers::Rate;
use crate::region::Region;
use crate::report::Row;

/// Too small for any credit, so the first request for each key must ask.
const SMALL: Rate = Rate(5, 1);

struct Sample {
    began: Instant,
    took: Duration,
    decision: Decision,
}

/// Checks 2,000 new keys a second, each on time whatever became of those before it.
async fn check_new_keys(limiter: Limiter, span: Duration) -> Result<Vec<Sample>> {
    let (mut ticks, mut checks) = (tokio::time::interval(Duration::from_millis(1)), Vec::new());
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for number in 0..2 * span.as_millis() as usize {
        if number % 2 == 0 {
            ticks.tick().await;
        }
        let limiter = limiter.clone();
        checks.push(tokio::spawn(async move {
            let (tenant, began) = (tenant(number), Instant::now());
            let decision = limiter.check(&request(&dimensions(&tenant))).await;
            Sample { began, took: began.elapsed(), decision }
        }));
    }
    let samples = try_join_all(checks).await?;
    ensure!(samples.iter().all(|sample| sample.decision.is_allowed()), "a new key was refused");
    Ok(samples)
}

pub fn cold_key(bench: &Bench) -> Result<Vec<Row>> {
    let region = Region::start(bench, &one_rule(SMALL), 0)?;
    let edge = region.edge()?;
    let load = bench.runtime.spawn(check_new_keys(edge.limiter.clone(), bench.span(6.0)));
    let samples = bench.runtime.block_on(load)??;
    let unanswered = samples.iter().filter(|sample| sample.decision.outage).count();
    let note = (unanswered > 0).then(|| format!("{unanswered} of {} decided by on_outage", samples.len()));
    let mut waits: Vec<_> = samples.iter().filter(|it| it.decision.waited).map(|it| it.took).collect();
    ensure!(waits.len() > samples.len() / 2, "most of the new keys did not wait");
    Ok(vec![
        Row::time("A new key's wait, p50, at 2,000 a second", percentile(&mut waits, 0.5)).note(note),
        Row::time("p99", percentile(&mut waits, 0.99)).must(1e-3).goal(0.5e-3),
    ])
}

pub fn failover(bench: &Bench) -> Result<Vec<Row>> {
    let mut gaps = Vec::new();
    for _ in 0..3 {
        let region = Region::start(bench, &one_rule(SMALL), 0)?;
        let (edge, (leader, _)) = (region.edge()?, region.roles()?);
        let load = bench.runtime.spawn(check_new_keys(edge.limiter.clone(), Duration::from_secs(3)));
        std::thread::sleep(Duration::from_millis(500));
        kill(leader.pid(), Signal::SIGKILL)?;
        let killed_at = Instant::now();
        let samples = bench.runtime.block_on(load)??;
        // A reply that was already on its way does not count.
        let later = samples.iter().filter(|sample| sample.began > killed_at + Duration::from_millis(20));
        let granted = later.filter(|sample| sample.decision.waited && !sample.decision.outage);
        gaps.extend(granted.map(|sample| sample.began + sample.took - killed_at).min());
    }
    ensure!(gaps.len() == 3, "grants had not resumed 2.5 s after the leader was killed");
    Ok(vec![
        Row::time("Grants resume after the leader is killed, worst of 3", percentile(&mut gaps, 1.0))
            .must(2.0),
    ])
}
