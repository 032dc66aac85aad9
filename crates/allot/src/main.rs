//! The allot command.

#![forbid(unsafe_code)]

#[macro_use]
mod output;

mod admin;
mod args;
mod check;
mod client;
mod cluster;
mod dev;
mod edge;
mod load;
mod logging;
mod regions;
mod security;
mod serve;
mod stop;
mod usage;
mod yaml;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use crate::output::Format;

/// A sidecar allocates for every call, and a node must give back what a flood of keys took.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Rate limits for a whole fleet, decided locally from leased tokens.
#[derive(Parser)]
#[command(name = "allot", version)]
struct Cli {
    /// How to print the result
    #[arg(long, short, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a sidecar, which decides requests for the programs beside it
    Edge(edge::Args),
    /// Ask an edge about one request; exits with 3 if it is refused
    Check(check::Args),
    /// Send checks at a steady rate, and report what was admitted
    Load(load::Args),
    /// Start a region with sidecars on this machine, to try things
    Dev(dev::Dev),
    /// Run one node of a region, or of the coordinator
    Serve(serve::Serve),
    /// Say when a caller was throttled, by which limit, and who set it
    Why(usage::why::Args),
    /// Watch the rules and keys that are throttled most
    Top(usage::top::Args),
    #[command(flatten)]
    Admin(admin::Command),
    /// Look at a region's nodes; add, remove, back up and restore them
    Cluster(cluster::Cluster),
    /// List the regions of a coordinator; add one, or evict one that is lost
    Region(regions::Region),
    /// Follow changes on their way to the regions; pause, resume or abort one
    Rollout(regions::Rollout),
    /// Make certificates for nodes, edges and people
    Cert(security::cert::Cert),
    /// Make and revoke bearer tokens
    Token(security::token::Token),
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// The allocator gives freed memory back only as it is used, so a process that went quiet would keep its peak.
fn give_back_freed_memory() {
    const EVERY: Duration = Duration::from_secs(2);
    loop {
        std::thread::sleep(EVERY);
        mimalloc::collect(true);
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { output, command } = Cli::parse();
    std::thread::spawn(give_back_freed_memory);
    let outcome = match command {
        Command::Edge(args) => args.run().await,
        Command::Check(args) => args.run(output).await,
        Command::Load(args) => args.run(output).await,
        Command::Dev(dev) => dev.run(output).await,
        Command::Serve(serve) => serve.run(output).await,
        Command::Why(args) => args.run(output).await,
        Command::Top(args) => args.run(output).await,
        Command::Admin(command) => command.run(output).await,
        Command::Cluster(cluster) => cluster.run(output).await,
        Command::Region(region) => region.run(output).await,
        Command::Rollout(rollout) => rollout.run(output).await,
        Command::Cert(cert) => cert.run(output),
        Command::Token(token) => token.run(output),
        Command::Completions { shell } => print_completions(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            errln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "allot", &mut script);
    output::print(&String::from_utf8(script)?);
    Ok(())
}
