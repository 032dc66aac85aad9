//! What happened in a run, as callers and operators saw it. This is all that the oracle gets.

use std::ops::Range;

use serde::Serialize;

use crate::promise::Measure;
use crate::scenario::{Change, Micros};

/// A request without its time and place. Equal ones are stored once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Call {
    /// Its place in the scenario's `traffic`.
    pub stream: usize,
    pub service: String,
    pub api: String,
    pub dimensions: Vec<(String, String)>,
    pub cost: i64,
    pub costs: Vec<(String, i64)>,
    pub adjust: bool,
}

/// One answer that a caller received.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decided {
    pub arrived: Micros,
    pub answered: Micros,
    pub call: u32,
    /// Which edge answered. An edge gets a new number when it restarts.
    pub process: u32,
    /// The rule that refused.
    pub refused_by: Option<smol_str::SmolStr>,
    pub waited: bool,
    pub outage: bool,
    /// Its edge was paused while it waited, so the wait says nothing of the limiter.
    pub frozen: bool,
}

impl Decided {
    pub fn admitted(&self) -> bool {
        self.refused_by.is_none()
    }
}

/// A fault as it was injected.
#[derive(Clone, Debug, Hash, Serialize)]
pub struct Injected {
    pub what: String,
    #[serde(rename = "from_us")]
    pub from: Micros,
    #[serde(rename = "until_us")]
    pub until: Micros,
    #[serde(skip)]
    pub effect: Effect,
}

/// What a fault means for the promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Took the leader alone out of a group that can elect another.
    LeaderLost,
    /// Ended an edge that may not have been able to say goodbye.
    EdgeLost,
    /// Touched the coordinator's machines and no others.
    CoordinatorOnly,
    /// Made clocks disagree with UTC.
    ClocksOff,
    Other,
}

/// A change of rules as an operator made it.
#[derive(Clone, Debug)]
pub struct Changed {
    pub change: Change,
    pub issued: Micros,
    pub acknowledged: Micros,
    /// When the last running edge had it.
    pub reached_edges: Option<Micros>,
}

#[derive(Debug, Default)]
pub struct History {
    /// In order of arrival.
    pub decisions: Vec<Decided>,
    /// The arrival and call of each request that found no edge running, or whose edge died while it waited.
    pub unanswered: Vec<(Micros, u32)>,
    pub faults: Vec<Injected>,
    /// In the order in which they were issued.
    pub changes: Vec<Changed>,
    /// When an edge left or rejoined the load balancer, which moves demand between edges.
    pub reroutes: Vec<Micros>,
    /// What the checkers, which look inside the processes, found.
    pub checks: Vec<Measure>,
    /// For each expectation that names a rule, by its place in `expect`.
    pub readings: std::collections::BTreeMap<usize, Reading>,
    /// By call and rule: what the region had charged to the bucket at the end, for fixed windows.
    pub charged: std::collections::BTreeMap<(u32, String), i64>,
    /// How much the region logged in all, which is what the traffic cost it.
    pub log_entries: u64,
    /// When the region was read.
    pub ended: Micros,
    /// A hash of everything above and of every packet sent.
    pub trace: u64,
}

pub fn overlap(a: &Range<Micros>, b: &Range<Micros>) -> bool {
    a.start < b.end && b.start < a.end
}

/// What the region said of a bucket once the edges had shut down.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Reading {
    pub used: Option<u64>,
    pub would_throttle: Option<u64>,
}
