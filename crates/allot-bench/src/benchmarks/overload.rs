//! A stampede of edges that offer the leader ten times what it can grant.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::task::JoinSet;

use super::{one_rule, timed};
use crate::Bench;
use crate::lease_load::{Buckets, Habit, Stream};
use crate::peers::Rate;
use crate::process::wait_for;
use crate::region::Region;
use crate::report::{Row, Unit};

const EDGES: usize = 1000;
const WALLETS: usize = 128;
const BATCH: usize = 64;
const HABIT: Habit = Habit { spends: 0, wants: 100 };
/// A little over ten, since a saturated machine misses some ticks.
const OVERLOAD: f64 = 11.0;
const OVERRIDES: usize = 3;

#[derive(Default)]
struct Reports {
    offered: AtomicUsize,
    answered: AtomicUsize,
}

/// Reports answered in a second, by a leader that is never idle and never behind.
async fn capacity(leader: SocketAddr, buckets: Buckets) -> Result<f64> {
    const STREAMS: usize = 100;
    let (started, wallets) = (Instant::now(), EDGES * WALLETS / STREAMS);
    let measured = Duration::from_secs(2)..Duration::from_secs(4);
    let play = async |number: usize| {
        let mut stream = Stream::open(leader, buckets, number * wallets..(number + 1) * wallets).await?;
        let mut answered = 0;
        while started.elapsed() < measured.end {
            stream.exchange(BATCH, HABIT).await?;
            answered += if measured.contains(&started.elapsed()) { BATCH } else { 0 };
        }
        anyhow::Ok(answered)
    };
    let answered: usize = try_join_all((0..STREAMS).map(play)).await?.into_iter().sum();
    Ok(answered as f64 / (measured.end - measured.start).as_secs_f64())
}

/// Offers a batch at every tick, whatever became of the last, and reconnects as soon as it is dropped.
async fn flood(leader: SocketAddr, buckets: Buckets, number: usize, every: Duration, reports: Arc<Reports>) {
    let mut ticks = tokio::time::interval(every);
    loop {
        let mut opening =
            std::pin::pin!(Stream::open(leader, buckets, number * WALLETS..(number + 1) * WALLETS));
        let opened = loop {
            tokio::select! {
                biased;
                opened = &mut opening => break opened,
                _ = ticks.tick() => { reports.offered.fetch_add(BATCH, Relaxed); }
            }
        };
        let Ok(mut stream) = opened else {
            ticks.tick().await;
            reports.offered.fetch_add(BATCH, Relaxed);
            continue;
        };
        loop {
            tokio::select! {
                biased;
                answers = stream.answers() => match answers {
                    Ok(answers) => _ = reports.answered.fetch_add(answers.len(), Relaxed),
                    Err(_) => break,
                },
                _ = ticks.tick() => {
                    reports.offered.fetch_add(BATCH, Relaxed);
                    stream.offer(BATCH, HABIT);
                }
            }
        }
    }
}

pub fn stampede(bench: &Bench) -> Result<Vec<Row>> {
    let rules = one_rule(Rate(10_000, 1));
    let others: String = (0..OVERRIDES)
        .map(|n| format!("  - {{name: other-{n}, service: other-{n}, limit: 1000/s}}\n"))
        .collect();
    let (region, buckets) = (Region::start(bench, &format!("{rules}{others}"), 1)?, Buckets::of(&rules)?);
    let ((leader, follower), term) = (region.roles()?, region.status()?.term);
    let capacity = bench.runtime.block_on(capacity(leader.grpc, buckets))?;

    let every = Duration::from_secs_f64((EDGES * BATCH) as f64 / (OVERLOAD * capacity));
    let (reports, mut edges, started) = (Arc::<Reports>::default(), JoinSet::new(), Instant::now());
    for number in 0..EDGES {
        edges.spawn_on(flood(leader.grpc, buckets, number, every, reports.clone()), bench.runtime.handle());
    }
    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let check = format!("http://{}/v1/check", region.sidecars[0].http);
    let mut slowest = Duration::ZERO;
    // The first meets the stampede, and the others a leader that has fallen behind.
    for rule in (0..OVERRIDES).map(|number| format!("other-{number}")) {
        let ((), took) = timed(|| {
            let command = format!("override set {rule} --limit 0/s --ttl 5m --reason benchmark --yes");
            region.allot(follower, &command.split(' ').collect::<Vec<_>>())?;
            wait_for("the override", || {
                Ok((agent.post(&check).send_json(json!({"service": rule}))?.status() == 429).then_some(()))
            })
        })?;
        slowest = slowest.max(took);
        std::thread::sleep(Duration::from_secs(3));
    }
    let rate = |count: &AtomicUsize| count.load(Relaxed) as f64 / started.elapsed().as_secs_f64();
    let (offered, answered) = (rate(&reports.offered), rate(&reports.answered));
    bench.runtime.block_on(edges.shutdown());
    Ok(vec![
        Row::new("Reports offered by 1,000 edges that connect at once", offered, Unit::PerSecond)
            .beside("the leader's capacity", capacity),
        Row::new("Reports answered meanwhile", answered, Unit::PerSecond)
            .beside("the leader's capacity", capacity),
        Row::time("An emergency override is in force at a sidecar, worst of 3", slowest).must(2.0),
        Row::new("Elections meanwhile", (region.status()?.term - term) as f64, Unit::Count).must(0.0),
    ])
}
