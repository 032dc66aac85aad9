//! Every benchmark, by name.

mod catalog;
mod check;
mod envoy;
mod grants;
mod memory;
mod overload;
mod rebalance;
mod sidecar;
mod simulator;
mod usage;
mod waits;

use std::time::{Duration, Instant};

use anyhow::Result;

use self::check::Traffic;
use crate::Bench;
use crate::keys::Popularity::{Uniform, Zipf};
use crate::peers::{AMPLE_PER_SECOND, Rate};
use crate::report::Row;

pub struct Benchmark {
    pub name: &'static str,
    /// It is part of `--quick`.
    pub is_quick: bool,
    pub run: fn(&Bench) -> Result<Vec<Row>>,
}

pub fn all() -> Vec<Benchmark> {
    const BUSY: Rate = Rate(10_000, 1);
    let quick = |name, run| Benchmark { name, is_quick: true, run };
    let full = |name, run| Benchmark { name, is_quick: false, run };
    vec![
        quick("check/1-key", |b| check::three_rules(b, Traffic::admitted(1, Uniform, Rate::AMPLE))),
        quick("check/10k-uniform", |b| check::three_rules(b, Traffic::admitted(10_000, Uniform, BUSY))),
        full("check/10k-zipf", |b| check::three_rules(b, Traffic::admitted(10_000, Zipf, Rate::AMPLE))),
        full("check/1m-uniform", |b| check::three_rules(b, Traffic::admitted(1_000_000, Uniform, BUSY))),
        full("check/1m-zipf", |b| check::three_rules(b, Traffic::admitted(1_000_000, Zipf, Rate::AMPLE))),
        full("check/refused-1-key", |b| check::three_rules(b, Traffic::refused(1, Rate(100, 1)))),
        full("check/refused-10k", |b| check::three_rules(b, Traffic::refused(10_000, Rate(1, 3600)))),
        quick("check/one-rule", check::one_rule),
        quick("check/10k-rules", check::many_rules),
        full("check/listed-tenants", check::listed_tenants),
        quick("sidecar/rls", sidecar::envoy_protocol),
        full("sidecar/check", sidecar::own_protocols),
        full("envoy", envoy::added_latency),
        quick("region/grants", grants::beside_redis),
        quick("region/cold-key", waits::cold_key),
        full("region/failover", waits::failover),
        full("region/overload", overload::stampede),
        full("region/idle", memory::idle_cpu),
        full("region/5m-buckets", memory::large_node),
        full("edge/memory", memory::edge),
        full("catalog/spread", catalog::spread),
        full("catalog/large", catalog::large),
        full("global/rebalance", rebalance::all_buckets_move),
        full("usage/queries", usage::queries),
        full("simulator", simulator::runs),
    ]
}

/// A cap, a limit for each tenant and one for each caller. All three match every request of the benchmarks.
fn three_rules(Rate(count, seconds): Rate) -> String {
    format!(
        "rules:
  - {{name: tenant, service: bench, api: GET /v1/users*, per: [tenant], limit: {count}/{seconds}s}}
  - {{name: cap, service: bench, limit: {AMPLE_PER_SECOND}/s}}
  - {{name: caller, service: bench, per: [caller], limit: {AMPLE_PER_SECOND}/s}}
"
    )
}

/// A limit for each tenant.
fn one_rule(Rate(count, seconds): Rate) -> String {
    format!("rules:\n  - {{name: tenant, service: bench, per: [tenant], limit: {count}/{seconds}s}}\n")
}

/// More rules for the list that [`three_rules`] or [`one_rule`] began. They are of the same service, and match
/// other APIs or other callers.
fn other_rules(count: usize) -> String {
    let rule = |number| {
        let selector = match number % 2 {
            0 => format!("api: GET /v1/things{number}/*"),
            _ => format!("when: {{caller: caller-{number}}}"),
        };
        format!("  - {{name: rule-{number}, service: bench, {selector}, per: [tenant], limit: 100/s}}\n")
    };
    (0..count).map(rule).collect()
}

/// What follows the rules: tenants on four plans, a tenth of them with a limit of their own. All allow 10,000/s.
fn tenants(count: usize) -> String {
    let plan =
        |number| format!("  - {{name: plan-{number}, limits: {{tenant: {}/s}}}}\n", 10_000 * (number + 1));
    let tenant = |number| {
        let own = if number % 10 == 0 { ", overrides: {tenant: 50000/s}" } else { "" };
        format!("  - {{name: {}, template: plan-{}{own}}}\n", crate::keys::tenant(number), number % 4)
    };
    let (plans, tenants): (String, String) = ((0..4).map(plan).collect(), (0..count).map(tenant).collect());
    format!("templates:\n{plans}tenants:\n{tenants}")
}

fn dimensions(tenant: &str) -> [(&str, &str); 2] {
    [("tenant", tenant), ("caller", "web")]
}

#[inline(always)]
fn request<'a>(dimensions: &'a [(&'a str, &'a str)]) -> allot_edge::Request<'a> {
    allot_edge::Request::new("bench").api("GET /v1/users/42").dimensions(dimensions)
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed()))
}

/// A ratio of 0.1 or more means that the time grows no faster than the work.
fn beside_a_tenth<const N: usize>(works: [&str; N], whole: [Duration; N], tenth: [Duration; N]) -> Vec<Row> {
    let row =
        |at: usize| Row::time(works[at], whole[at]).beside("a tenth of the size", tenth[at].as_secs_f64());
    (0..N).map(row).collect()
}

/// The value that `fraction` of them do not exceed.
fn percentile<T: Copy + Ord>(values: &mut [T], fraction: f64) -> T {
    let rank = (values.len() as f64 * fraction).ceil() as usize;
    *values.select_nth_unstable(rank.max(1) - 1).1
}
