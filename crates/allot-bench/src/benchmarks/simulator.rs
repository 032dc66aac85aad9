//! A run of the simulator as an SRE makes one, and runs that are ten times as large in one way each.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::{beside_a_tenth, timed};
use crate::Bench;
use crate::process::output_of;
use crate::report::Row;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/sim");

#[derive(Clone, Copy)]
struct Size {
    seconds: u32,
    edges: u32,
    tenants: u32,
}

const USUAL: Size = Size { seconds: 30, edges: 4, tenants: 10 };

pub fn runs(_: &Bench) -> Result<Vec<Row>> {
    // Builds it, if need be.
    output_of(Command::new(SCRIPT).arg("list"))?;
    let works = [
        "`scripts/sim run` of 5 minutes, 4 edges and 10 tenants",
        "Of 30 s and 40 edges",
        "Of 30 s and 100 tenants",
    ];
    let larger = [
        run(Size { seconds: 10 * USUAL.seconds, ..USUAL })?,
        run(Size { edges: 10 * USUAL.edges, ..USUAL })?,
        run(Size { tenants: 10 * USUAL.tenants, ..USUAL })?,
    ];
    Ok(beside_a_tenth(works, larger, [run(USUAL)?; 3]))
}

/// Each tenant sends each edge 50 requests a second, which comes to half its limit.
fn run(Size { seconds, edges, tenants }: Size) -> Result<Duration> {
    let (rate, limit) = (50 * edges * tenants, 100 * edges);
    let scenario = format!(
        "duration: {seconds}s
topology: {{edges: {edges}}}
rules: {{rules: [{{name: tenant, service: bench, per: [tenant], limit: {limit}/s}}]}}
traffic: [{{service: bench, dimensions: {{tenant: 't{{1..{tenants}}}'}}, rate: {rate}/s}}]
timeline: [{{at: 15s, for: 5s, kill: leader}}]
"
    );
    let directory = tempfile::tempdir()?;
    std::fs::write(directory.path().join("scenario.yaml"), scenario)?;
    let arguments = ["run", "scenario.yaml", "--report", "report.html"];
    Ok(timed(|| output_of(Command::new(SCRIPT).args(arguments).current_dir(&directory)))?.1)
}
