//! A real Envoy, by way of `scripts/bench-envoy`.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Bench;
use crate::peers::Server;
use crate::process::{free_ports, output_of};
use crate::report::{Row, Unit};

/// A smaller difference is noise.
const RESOLUTION_US: f64 = 1.0;

pub fn added_latency(bench: &Bench) -> Result<Vec<Row>> {
    let (_limitador, address) = Server::Limitador.start(bench)?;
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/bench-envoy"));
    command.args(["--output", "json", "--bin-dir"]).arg(&bench.binaries);
    command.args([
        "--peer-port",
        &address.port().to_string(),
        "--base-port",
        &free_ports(8)?.port().to_string(),
    ]);
    let result: Value = serde_json::from_str(&output_of(&mut command)?)?;
    let figure =
        |setup: &str, name: &str| result["setups"][setup][name].as_f64().context("a figure is missing");
    let added = |setup| figure(setup, "added_p50_us").map(|us| us.max(RESOLUTION_US) / 1e6);
    let latency = |work, setup| {
        anyhow::Ok(
            Row::new(work, added(setup)?, Unit::Seconds).beside("Envoy calling limitador", added("peer")?),
        )
    };
    let throughput = |work, setup| {
        let (rate, kept) = (figure(setup, "requests_per_s")?, figure(setup, "throughput_kept")?);
        anyhow::Ok(Row::new(work, rate, Unit::PerSecond).beside("no limiter", rate / kept))
    };
    Ok(vec![
        latency("The filter, added p50", "filter")?.must(10.0).goal(25.0),
        Row::new("Of that, Envoy's call of a module that does nothing", added("disabled")?, Unit::Seconds),
        latency("The sidecar, added p50", "sidecar")?,
        throughput("The filter, 32 connections", "filter")?.must(0.9),
        throughput("The sidecar, 32 connections", "sidecar")?,
    ])
}
