//! Seeded nonsense for every decoder, in real processes. These are built with overflow checks, and none may panic.

mod files;
mod garbler;
mod wire;

use crate::harness::Process;

const RULES: &str = "
dimensions: {ip: {type: ip}}
rules:
  - {name: a, service: a, per: [tenant], limit: 1000/s}
  - {name: b, service: a, per: [ip], unit: b, on_outage: closed, algorithm: sliding_window, limit: 5/hour}
  - {name: kept, service: kept, limit: 1000/s}
templates: [{name: a, limits: {a: 10/min}}]
";

#[track_caller]
fn assert_unharmed(process: &mut Process) {
    let log = process.log();
    let panics: Vec<_> =
        log.match_indices("panicked").map(|(at, _)| log[at..].lines().take(2).collect::<String>()).collect();
    assert_eq!(panics, [""; 0]);
    assert!(process.is_running());
}
