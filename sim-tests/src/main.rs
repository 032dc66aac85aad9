//! The program behind `scripts/sim`.

#![forbid(unsafe_code)]

use std::fmt::Write as _;
use std::io::Write;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum};
use sim_tests::history::History;
use sim_tests::library::{self, Entry};
use sim_tests::report::text::{Comparison, Summary, printable};
use sim_tests::scenario::seconds;
use sim_tests::{batch, real};

/// Runs Allot's production code in a deterministic simulation, and judges it against its promises.
///
/// Exits with 0 if every promise held, 1 if one did not, and 2 if a scenario could not be run.
/// `scripts/sim test` runs the fixed set of seeds and the determinism check.
#[derive(Parser)]
#[command(name = "scripts/sim", bin_name = "scripts/sim")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[arg(long, global = true, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Run one scenario, and give a verdict for each promise
    Run {
        #[command(flatten)]
        one: One,
        /// Where to write the HTML report [default: under the build directory]
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
        /// Also write every decision as CSV
        #[arg(long, value_name = "FILE")]
        decisions: Option<PathBuf>,
    },
    /// Run a scenario with no timeline both simulated and on real processes, and say whether the two agree
    Compare {
        #[command(flatten)]
        one: One,
        /// The program that provides `allot dev`
        #[arg(long, env = "ALLOT_BIN", value_name = "FILE")]
        allot: PathBuf,
        /// The first of the loopback ports that it uses
        #[arg(long, default_value_t = 17_400)]
        base_port: u16,
    },
    /// Print a scenario's text, to copy and edit
    Show(One),
    /// Name the scenarios of the library and the cells of the matrices
    List(Filters),
    /// Run the library's scenarios
    Library(Many),
    /// Run the cells of the accuracy matrices
    Matrix(Many),
    /// Run small scenarios with random rules, traffic and faults
    Fuzz {
        /// With 3 or 5 regions and global limits
        #[arg(long)]
        regions: bool,
        #[arg(long, default_value_t = 100, conflicts_with = "minutes")]
        seeds: u64,
        /// Go on for this long instead
        #[arg(long)]
        minutes: Option<u32>,
        /// The first seed
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[command(flatten)]
        jobs: Jobs,
    },
}

#[derive(Args)]
struct One {
    /// A YAML file, a name that `list` prints, or `fuzz` or `fuzz-regions` for the fuzzer's scenario of that seed
    scenario: String,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Args)]
struct Filters {
    /// Words that a name must all have; `even,skewed` means either
    filters: Vec<String>,
}

#[derive(Args)]
struct Jobs {
    /// Runs at a time [default: the number of cores]
    #[arg(long, short)]
    jobs: Option<NonZero<usize>>,
}

#[derive(Args)]
struct Many {
    #[command(flatten)]
    filters: Filters,
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to run of each
    #[arg(long, default_value_t = 1)]
    seeds: u64,
    #[command(flatten)]
    jobs: Jobs,
}

fn main() -> ExitCode {
    match Cli::parse().execute() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            let is_piped_away = error
                .downcast_ref()
                .is_some_and(|it: &std::io::Error| it.kind() == std::io::ErrorKind::BrokenPipe);
            if !is_piped_away {
                eprintln!("error: {}", printable(&format!("{error:#}")));
            }
            ExitCode::from(2)
        }
    }
}

impl Cli {
    /// Whether every promise held.
    fn execute(self) -> Result<bool> {
        let format = self.output;
        match self.command {
            Command::Run { one, report: page, decisions } => {
                let (report, history) = batch::run(&library::find(&one.scenario, one.seed)?, one.seed)?;
                let page = page.map_or_else(|| default_page(&one), Ok)?;
                save(&page, &report.to_html())?;
                decisions.map(|path| save(&path, &decisions_csv(&history))).transpose()?;
                format.print(&report, &report.to_text())?;
                eprintln!("Report: {}", page.display());
                tell_speed(seconds(report.duration));
                Ok(report.passed)
            }
            Command::Compare { one: One { scenario, seed }, allot, base_port } => {
                let entry = library::find(&scenario, seed)?;
                let real = real::run(&entry, seed, &allot, base_port)?;
                let comparison = Comparison::new(batch::run(&entry, seed)?.0, real);
                format.print(&comparison, &comparison.to_text()).map(|()| comparison.agree)
            }
            Command::Show(One { scenario, seed }) => {
                let text = library::find(&scenario, seed)?.text;
                format.print(&text, &printable(&text)).map(|()| true)
            }
            Command::List(filters) => {
                let (mut listed, mut text) = (Vec::new(), String::new());
                for entry in filters.select([library::scenarios()?, library::cells()?].concat())? {
                    let description = entry.parse()?.description.trim().to_owned();
                    _ = writeln!(text, "{:40}  {description}", entry.name);
                    listed.push(serde_json::json!({"name": entry.name, "description": description}));
                }
                format.print(&listed, &printable(&text)).map(|()| true)
            }
            Command::Library(many) => many.run(library::scenarios()?, format),
            Command::Matrix(many) => many.run(library::cells()?, format),
            Command::Fuzz { regions, seeds, minutes, seed, jobs } => {
                let fuzzed = if regions { library::fuzzed_regions } else { library::fuzzed };
                let deadline = minutes.map(|minutes| Instant::now() + Duration::from_secs(60) * minutes);
                let goes_on =
                    |next: &u64| deadline.map_or(next - seed < seeds, |deadline| Instant::now() < deadline);
                jobs.run((seed..=u64::MAX).take_while(goes_on).map(|seed| (fuzzed(seed), seed)), format)
            }
        }
    }
}

impl Format {
    fn print(self, json: &impl serde::Serialize, text: &str) -> Result<()> {
        let text = if self == Self::Json { &(serde_json::to_string_pretty(json)? + "\n") } else { text };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

impl Filters {
    fn select(&self, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
        entries.retain(|entry| library::is_selected(&entry.name, self.filters.iter().map(String::as_str)));
        ensure!(!entries.is_empty(), "no name has all of {:?}; `scripts/sim list` shows them", self.filters);
        Ok(entries)
    }
}

impl Many {
    fn run(self, entries: Vec<Entry>, format: Format) -> Result<bool> {
        let seeds = (self.seed..=u64::MAX).take(self.seeds as usize);
        let entries = self.filters.select(entries)?.into_iter();
        self.jobs.run(entries.flat_map(|entry| seeds.clone().map(move |seed| (entry.clone(), seed))), format)
    }
}

impl Jobs {
    /// Prints a line for each run, and then the worst figure of each promise.
    fn run(self, runs: impl Iterator<Item = (Entry, u64)> + Send, format: Format) -> Result<bool> {
        let jobs = self.jobs.map_or_else(std::thread::available_parallelism, Ok)?.get();
        let mut summary = Summary::default();
        batch::run_all(runs, jobs, |report| {
            summary.add(&report);
            let mut progress: Box<dyn Write> = if format == Format::Json {
                Box::new(std::io::stderr())
            } else {
                Box::new(std::io::stdout())
            };
            Ok(writeln!(progress, "{}", report.to_line())?)
        })?;
        ensure!(summary.runs > 0, "nothing was run; ask for at least one seed or minute");
        format.print(&summary, &format!("\n{}", summary.to_text()))?;
        tell_speed(summary.simulated_seconds);
        Ok(summary.failed.is_empty())
    }
}

fn default_page(one: &One) -> Result<PathBuf> {
    let directory = std::env::current_exe()?.with_file_name("reports");
    std::fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    let name = Path::new(&one.scenario).file_stem().unwrap_or_default().display();
    Ok(directory.join(format!("{name}-{}.html", one.seed)))
}

fn save(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn decisions_csv(history: &History) -> String {
    let mut csv = String::from("arrived_us,wait_us,process,call,refused_by,waited,outage\n");
    for it in &history.decisions {
        let (wait, rule) = (it.answered - it.arrived, it.refused_by.as_deref().unwrap_or(""));
        _ = writeln!(
            csv,
            "{},{wait},{},{},{rule},{},{}",
            it.arrived, it.process, it.call, it.waited, it.outage
        );
    }
    csv
}

fn tell_speed(simulated: f64) {
    let used = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let used = used.tv_sec as f64 + used.tv_nsec as f64 / 1e9;
    eprintln!("{simulated} s of traffic took {used:.2} s of CPU: {:.0} s per CPU second", simulated / used);
}
