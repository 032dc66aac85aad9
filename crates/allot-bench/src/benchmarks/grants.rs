//! What a grant costs the leader, replicated and synced, beside one Redis that keeps nothing on disk.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use super::one_rule;
use crate::Bench;
use crate::lease_load::{Buckets, Habit, Stream};
use crate::peers::Rate;
use crate::process::{Process, cpu_time, cpu_time_during, free_ports, output_of};
use crate::region::Region;
use crate::report::{Row, Unit};

const STREAMS: usize = 100;
const BUCKETS: usize = 100_000;
const BATCH: usize = 64;
const RATE: Rate = Rate(10_000, 1);
const GRANT: u64 = 100;

/// A token bucket: the key, then the rate, the burst and the tokens wanted.
const LUA_BUCKET: &str = "
local rate, burst, wanted = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local state = redis.call('HMGET', KEYS[1], 'tokens', 'at')
local tokens = math.min(burst, (tonumber(state[1]) or burst) + (now - (tonumber(state[2]) or now)) * rate / 1000)
local granted = math.min(wanted, math.floor(tokens))
redis.call('HSET', KEYS[1], 'tokens', tokens - granted, 'at', now)
redis.call('PEXPIRE', KEYS[1], 60000)
return granted";

pub fn beside_redis(bench: &Bench) -> Result<Vec<Row>> {
    let redis = redis(bench)?;
    let row = |work, rate| Row::new(work, rate, Unit::PerCpuSecond).beside("Redis, Lua bucket", redis);
    let [leader, region] = allot(bench, BUCKETS, 1)?;
    let mut rows = vec![
        row("Grants, by the leader's CPU", leader).must(2.0).goal(5.0),
        row("By the CPU of all three nodes", region),
    ];
    if !bench.is_quick {
        rows.push(row(
            "By the leader's CPU, with ten edges on each bucket",
            allot(bench, BUCKETS / 10, 10)?[0],
        ));
        rows.push(row("With a hundred edges on each bucket", allot(bench, BUCKETS / 100, 100)?[0]));
    }
    Ok(rows)
}

/// Grants for each CPU second of the leader, and of all the nodes.
fn allot(bench: &Bench, bucket_count: usize, edges_per_bucket: usize) -> Result<[f64; 2]> {
    let rules = one_rule(RATE);
    let (region, buckets) = (Region::start(bench, &rules, 0)?, Buckets::of(&rules)?);
    let (leader, _) = region.roles()?;
    let (grants, streams_warm) = (AtomicUsize::new(0), tokio::sync::Semaphore::new(0));
    let play_edge = async |number: usize| -> Result<()> {
        let count = bucket_count * edges_per_bucket / STREAMS;
        let first = number / edges_per_bucket * count;
        let mut stream = Stream::open(leader.grpc, buckets, first..first + count).await?;
        let habit = Habit { spends: 0, wants: GRANT / edges_per_bucket as u64 };
        while !stream.has_gone_round() {
            stream.exchange(BATCH, habit).await?;
        }
        streams_warm.add_permits(1);
        loop {
            let exchange = stream.exchange(BATCH, habit).await?;
            grants.fetch_add(exchange.grants, Relaxed);
        }
    };
    let reading = || {
        let all = region.nodes.iter().map(|node| cpu_time(node.pid())).sum::<Result<Duration>>()?;
        anyhow::Ok((grants.load(Relaxed), [cpu_time(leader.pid())?, all]))
    };
    let measure = async {
        drop(streams_warm.acquire_many(STREAMS as u32).await?);
        let (granted, before) = reading()?;
        allot_net::sleep(bench.span(4.0)).await;
        let (granted_by_now, after) = reading()?;
        Ok([0, 1]
            .map(|whose| (granted_by_now - granted) as f64 / (after[whose] - before[whose]).as_secs_f64()))
    };
    bench.runtime.block_on(async {
        tokio::select! {
            biased;
            rates = measure => rates,
            Err(error) = try_join_all((0..STREAMS).map(play_edge)) => Err(error),
        }
    })
}

fn redis(bench: &Bench) -> Result<f64> {
    let (address, directory) = (free_ports(1)?, tempfile::tempdir()?);
    let port = address.port().to_string();
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).current_dir(&directory);
    let server = Process::serve(&mut command, address)?;
    let client = |program, arguments: &[&str]| {
        output_of(Command::new(program).args(["-h", "127.0.0.1", "-p", &port]).args(arguments))
    };
    let script = client("redis-cli", &["script", "load", LUA_BUCKET])?;
    let (rate, wanted) = (RATE.0.to_string(), GRANT.to_string());
    let call = ["evalsha", script.trim(), "1", "tenant-__rand_int__", &rate, &rate, &wanted];
    let answer = client("redis-cli", &call)?;
    ensure!(answer.trim() == wanted, "the Lua bucket answered {answer:?}");
    let load = |calls: usize| {
        let flags = format!("-q -c {STREAMS} -P {BATCH} -r {BUCKETS} -n {calls}");
        client("redis-benchmark", &flags.split(' ').chain(call).collect::<Vec<_>>())
    };
    load(2 * BUCKETS)?;
    let calls = STREAMS * BATCH * if bench.is_quick { 40 } else { 100 };
    let (_, cpu) = cpu_time_during(server.pid(), || load(calls))?;
    Ok(calls as f64 / cpu.as_secs_f64())
}
