//! What nodes and edges cost at rest, and with very many buckets.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use allot_proto::v1::CheckRequest;
use allot_proto::v1::check_service_client::CheckServiceClient;
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use nix::sys::signal::{Signal, kill};

use super::{one_rule, percentile, three_rules};
use crate::Bench;
use crate::keys::tenant;
use crate::lease_load::{Buckets, Habit, Stream};
use crate::peers::Rate;
use crate::process::{Process, cpu_time, memory_bytes, wait_for};
use crate::region::{Member, Region};
use crate::report::{Row, Unit};

/// A bucket that has spent 100 of these stays live for minutes.
const HOURLY: Rate = Rate(1000, 3600);
const SPEND_ONCE: Habit = Habit { spends: 100, wants: 0 };

/// Wallets come to rest, working copies are dropped, and the allocator gives back their memory.
const AT_REST_WITHIN: Duration = Duration::from_secs(10);

pub fn idle_cpu(bench: &Bench) -> Result<Vec<Row>> {
    let region = Region::start(bench, &three_rules(Rate::AMPLE), 2)?;
    let (leader, follower) = region.roles()?;
    let members =
        [("The leader, idle", leader), ("A follower", follower), ("A sidecar", &region.sidecars[0])];
    std::thread::sleep(Duration::from_secs(1));
    let (before, span) = (members.map(|(_, member)| cpu_time(member.pid())), bench.span(4.0));
    std::thread::sleep(span);
    let row = |((work, member), before): ((&str, &Member), Result<Duration>)| {
        let percent = 100.0 * (cpu_time(member.pid())? - before?).div_duration_f64(span);
        Ok(Row::new(work, percent, Unit::PercentOfCore).must(1.0))
    };
    members.into_iter().zip(before).map(row).collect()
}

fn per_bucket(work: &str, member: &Member, bytes_before: f64, buckets: usize) -> Result<Row> {
    let bytes = (memory_bytes(member.pid())? - bytes_before) / buckets as f64;
    Ok(Row::new(work, bytes, Unit::Bytes).must(250.0).goal(100.0))
}

pub fn edge(bench: &Bench) -> Result<Vec<Row>> {
    const BUCKETS: usize = 300_000;
    let region = Region::start(bench, &one_rule(HOURLY), 1)?;
    let sidecar = &region.sidecars[0];
    let client = CheckServiceClient::new(allot_net::Transport::plaintext().channel(sidecar.grpc.into()));
    let check = async |number| {
        let dimensions = [("tenant".to_owned(), tenant(number))].into();
        let call =
            CheckRequest { service: "bench".into(), dimensions, cost: Some(100), ..CheckRequest::default() };
        ensure!(client.clone().check(call).await?.get_ref().allowed, "a new key was refused");
        Ok(())
    };
    let fill = |tenants| {
        bench
            .runtime
            .block_on(futures_util::stream::iter(tenants).map(Ok).try_for_each_concurrent(128, check))
    };
    // The first keys also pay for the sidecar's buffers.
    fill(BUCKETS..BUCKETS + 10_000)?;
    let before = memory_bytes(sidecar.pid())?;
    fill(0..BUCKETS)?;
    std::thread::sleep(AT_REST_WITHIN);
    Ok(vec![per_bucket("A sidecar's memory for each of 300,000 live buckets", sidecar, before, BUCKETS)?])
}

pub fn large_node(bench: &Bench) -> Result<Vec<Row>> {
    // The default cap on one rule's buckets.
    let count = if bench.is_quick { 1_000_000 } else { 5_000_000 };
    let rules = one_rule(HOURLY);
    let (region, buckets) = (Region::start(bench, &rules, 0)?, Buckets::of(&rules)?);
    let ((leader, follower), term) = (region.roles()?, region.status()?.term);
    let before = [memory_bytes(leader.pid())?, memory_bytes(follower.pid())?];
    let fill = async |quarter: usize| {
        let mut stream =
            Stream::open(leader.grpc, buckets, count / 4 * quarter..count / 4 * (quarter + 1)).await?;
        while !stream.has_gone_round() {
            stream.exchange(1000, SPEND_ONCE).await?;
        }
        anyhow::Ok(())
    };
    bench.runtime.block_on(try_join_all((0..4).map(fill)))?;
    let worst_p99 = grant_through_a_snapshot(bench, &region, leader, buckets)?;
    std::thread::sleep(AT_REST_WITHIN);
    let mut rows = vec![
        per_bucket(
            &format!("The leader's memory for each of {}M live buckets", count / 1_000_000),
            leader,
            before[0],
            count,
        )?,
        per_bucket("A follower's", follower, before[1], count)?,
        Row::time("Grant p99 in the worst second around a snapshot", worst_p99).goal(5e-3),
    ];

    kill(follower.pid(), Signal::SIGKILL)?;
    wait_for("the follower's end", || Ok(kill(follower.pid(), None).err()))?;
    let started = Instant::now();
    let mut again =
        Process::start(Command::new(&follower.argv[0]).args(&follower.argv[1..]).stderr(Stdio::null()))?;
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    again.wait_until("be ready", || agent.get(format!("http://{}/readyz", follower.http)).call().ok())?;
    rows.push(Row::time("A killed follower is ready again", started.elapsed()).must(10.0));
    rows.push(Row::new("Elections meanwhile", (region.status()?.term - term) as f64, Unit::Count).must(0.0));
    Ok(rows)
}

/// Reports 128,000 buckets a second until the log has grown enough for every node to take another snapshot.
/// Returns the highest p99 of any second.
fn grant_through_a_snapshot(
    bench: &Bench,
    region: &Region,
    leader: &Member,
    buckets: Buckets,
) -> Result<Duration> {
    let filled_at = region.status()?.nodes.iter().map(|node| node.applied_index).max().unwrap_or_default();
    let (address, (stop, mut stopped)) = (leader.grpc, tokio::sync::oneshot::channel::<()>());
    let load = bench.runtime.spawn(async move {
        let mut stream = Stream::open(address, buckets, 0..100_000).await?;
        let (mut ticks, mut worst) = (tokio::time::interval(Duration::from_millis(2)), Duration::ZERO);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while stopped.try_recv().is_err() {
            let (started, mut waits) = (Instant::now(), Vec::new());
            while started.elapsed() < Duration::from_secs(1) {
                ticks.tick().await;
                waits.push(stream.exchange(256, Habit { spends: 1, wants: 0 }).await?.took);
            }
            worst = worst.max(percentile(&mut waits, 0.99));
        }
        Ok(worst)
    });
    let waited = wait_for("a snapshot", || {
        std::thread::sleep(Duration::from_millis(250));
        let is_done = region.status()?.nodes.iter().all(|node| node.snapshot_index >= filled_at);
        Ok((is_done || load.is_finished()).then_some(()))
    });
    _ = stop.send(());
    waited.and(bench.runtime.block_on(load)?)
}
