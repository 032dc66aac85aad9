//! The fixed set of seeds that every change must pass. Run them with `scripts/sim test`.

#![cfg(madsim)]

mod command;
mod determinism;
mod promises;
mod raft;

use std::process::{Command, Output};

/// Runs the simulator's program, in a process of its own.
fn sim(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_allot-sim")).args(arguments).output().expect("the simulator starts")
}
