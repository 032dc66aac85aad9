//! The result of a run, and its forms: JSON, text for a terminal, and a page for a browser.

mod chart;
mod html;
pub mod text;

use anyhow::Result;
use serde::Serialize;

use crate::history::{Call, History, Injected};
use crate::oracle::{Oracle, Series};
use crate::promise::Promise;
use crate::scenario::{Change, Micros, Scenario};
use crate::verdict::{self, Verdict};

const MAX_WARNINGS: usize = 10;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    pub offered: usize,
    pub admitted: usize,
    pub reference_admitted: usize,
    pub refused: usize,
    pub waited: usize,
    pub outage: usize,
    pub unanswered: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct ChangeMark {
    pub what: String,
    #[serde(rename = "at_us")]
    pub at: Micros,
}

/// Everything in it follows from the scenario and the seed, so two runs can be compared byte for byte.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub scenario: String,
    pub description: String,
    pub seed: u64,
    pub passed: bool,
    /// The command that repeats this run.
    pub replay: String,
    /// A hash of every packet and decision.
    pub trace: String,
    #[serde(rename = "duration_us")]
    pub duration: Micros,
    pub nodes: usize,
    pub edges: usize,
    pub requests: Counts,
    pub log_entries: u64,
    pub verdicts: Vec<Verdict>,
    pub warnings: Vec<String>,
    pub faults: Vec<Injected>,
    pub changes: Vec<ChangeMark>,
    pub series: Vec<Series>,
}

impl Report {
    /// Judges what happened in a run.
    pub fn new(
        name: &str,
        scenario: &Scenario,
        seed: u64,
        calls: &[Call],
        history: &History,
    ) -> Result<Self> {
        let oracle = Oracle::new(scenario, calls, history)?;
        let mut measures = oracle.measures();
        measures.extend(history.checks.iter().cloned());
        let verdicts = verdict::judge(measures, scenario);
        let failed: Vec<&str> =
            verdicts.iter().filter(|it| it.status.is_failure()).map(|it| it.detail.as_str()).collect();

        let decisions = &history.decisions;
        let admitted = decisions.iter().filter(|decision| decision.admitted()).count();
        let requests = Counts {
            offered: decisions.len() + history.unanswered.len(),
            admitted,
            reference_admitted: oracle.reference_admitted(),
            refused: decisions.len() - admitted,
            waited: decisions.iter().filter(|decision| decision.waited).count(),
            outage: decisions.iter().filter(|decision| decision.outage).count(),
            unanswered: history.unanswered.len(),
        };
        let unlimited = |((service, api), count): ((&str, &str), usize)| {
            let api = if api.is_empty() { String::new() } else { format!(" and API {api:?}") };
            format!("{count} requests with service {service:?}{api} matched no enforced limit")
        };
        let changes = history.changes.iter().map(|changed| ChangeMark {
            at: changed.issued,
            what: match &changed.change {
                Change::Enforce(file) => format!("enforce {}", file.name),
                Change::Shadow(file) => format!("put {} in shadow", file.name),
                Change::Override(it) => {
                    format!("override {} for {} s", it.rule, crate::scenario::seconds(it.ttl.0))
                }
            },
        });
        Ok(Self {
            scenario: name.into(),
            description: scenario.description.trim().into(),
            seed,
            passed: failed.is_empty(),
            replay: format!("scripts/sim run {} --seed {seed}", shell_word(name)),
            trace: format!("{:016x}", history.trace),
            duration: scenario.duration.0,
            nodes: scenario.topology.nodes * scenario.topology.regions,
            edges: scenario.topology.edges * scenario.topology.regions,
            requests,
            log_entries: history.log_entries,
            warnings: oracle.unlimited().into_iter().take(MAX_WARNINGS).map(unlimited).collect(),
            faults: history.faults.clone(),
            changes: changes.collect(),
            series: oracle.series(&failed),
            verdicts,
        })
    }

    pub fn failures(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts.iter().filter(|verdict| verdict.status.is_failure())
    }

    pub fn verdict(&self, promise: Promise) -> Option<&Verdict> {
        self.verdicts.iter().find(|verdict| verdict.promise == promise)
    }

    fn setting(&self) -> String {
        let plural =
            |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let seconds = crate::scenario::seconds(self.duration);
        format!(
            "seed {}, {}, {}, {seconds} s of traffic",
            self.seed,
            plural(self.nodes, "node"),
            plural(self.edges, "edge")
        )
    }

    /// Faults and changes of rules in order of time: when each began and ended, and what it was.
    fn events(&self) -> Vec<(Micros, Micros, &str)> {
        let faults = self.faults.iter().map(|fault| (fault.from, fault.until, fault.what.as_str()));
        let mut events: Vec<_> =
            faults.chain(self.changes.iter().map(|it| (it.at, it.at, it.what.as_str()))).collect();
        events.sort();
        events
    }
}

fn shell_word(word: &str) -> String {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
