//! Times Allot beside its peers. Run it through `scripts/bench`; docs/performance.md gives the methods.

mod allocations;
mod benchmarks;
mod cores;
mod keys;
mod lease_load;
mod peers;
mod process;
mod region;
mod report;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::report::{Row, Verdict};

#[global_allocator]
static ALLOCATOR: allocations::Counting = allocations::Counting;

/// Times Allot beside its peers, on loopback. Exits with 1 if a benchmark cannot run.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Cli {
    /// Run only the benchmarks whose names contain one of these
    filter: Vec<String>,
    /// The main ratios, in under a minute
    #[arg(long)]
    quick: bool,
    #[arg(long, value_enum, default_value = "markdown")]
    output: Format,
    /// Print the benchmarks' names, and run nothing
    #[arg(long)]
    list: bool,
    /// Be a peer's server, in a process whose CPU time is its own
    #[arg(long, hide = true, requires = "listen")]
    serve: Option<peers::Server>,
    #[arg(long, hide = true)]
    listen: Option<SocketAddr>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Markdown,
    Json,
}

/// What every benchmark is given.
pub struct Bench {
    pub is_quick: bool,
    /// Has this program, `allot` and the Envoy filter.
    pub binaries: PathBuf,
    pub runtime: tokio::runtime::Runtime,
}

impl Bench {
    /// How long to measure, given how long a full run does.
    pub fn span(&self, full_seconds: f64) -> Duration {
        Duration::from_secs_f64(if self.is_quick { full_seconds / 2.0 } else { full_seconds })
    }
}

fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Runtime::new()?;
    if let Some((server, address)) = cli.serve.zip(cli.listen) {
        return runtime.block_on(server.serve(address)).map(|()| ExitCode::SUCCESS);
    }
    let mut chosen = benchmarks::all();
    chosen.retain(|benchmark| match &cli.filter[..] {
        [] => benchmark.is_quick || !cli.quick,
        filter => filter.iter().any(|part| benchmark.name.contains(part)),
    });
    ensure!(!chosen.is_empty(), "no benchmark has such a name; see --list");
    if cli.list {
        chosen.iter().for_each(|benchmark| println!("{}", benchmark.name));
        return Ok(ExitCode::SUCCESS);
    }

    let bench = Bench { is_quick: cli.quick, binaries: std::env::current_exe()?.with_file_name(""), runtime };
    let (mut rows, mut status) = (Vec::<(&str, Row)>::new(), ExitCode::SUCCESS);
    for benchmark in &chosen {
        eprint!("{} ... ", benchmark.name);
        let started = Instant::now();
        match (benchmark.run)(&bench) {
            Ok(measured) => {
                let misses = measured.iter().any(|row| row.verdict() == Some(Verdict::Misses));
                eprintln!("{:.0} s{}", started.elapsed().as_secs_f64(), if misses { ", misses" } else { "" });
                rows.extend(measured.into_iter().map(|row| (benchmark.name, row)));
            }
            Err(error) => {
                eprintln!("failed: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
    }
    match cli.output {
        Format::Markdown => print!("{}", report::markdown(&rows)),
        Format::Json => println!("{:#}", report::json(&rows)),
    }
    Ok(status)
}
