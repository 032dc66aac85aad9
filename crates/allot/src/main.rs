//! The allot command.

#![forbid(unsafe_code)]

#[macro_use]
mod output;

mod admin;
mod args;
mod client;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::output::Format;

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
    #[command(flatten)]
    Admin(admin::Command),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { output, command } = Cli::parse();
    let outcome = match command {
        Command::Admin(command) => command.run(output).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            errln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
