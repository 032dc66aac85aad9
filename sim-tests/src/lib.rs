//! Deterministic simulation of the production code. `docs/simulation.md` is the manual.
//!
//! ```text
//! scenario ─► traffic ─► world ─► history ─► oracle ─► verdict ─► report
//!                          └─► checkers ─────────────────┘
//! ```
//!
//! The world and its checkers exist only under `--cfg madsim`, which `scripts/sim` sets.

#![forbid(unsafe_code)]

pub mod batch;
#[cfg(madsim)]
mod checkers;
pub mod disk;
pub mod fuzz;
pub mod history;
pub mod library;
pub mod oracle;
pub mod promise;
pub mod real;
pub mod report;
pub mod scenario;
pub mod traffic;
pub mod verdict;
#[cfg(madsim)]
mod world;
