//! Results for a terminal.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Serialize;

use super::{Counts, Report};
use crate::promise::Promise;
use crate::scenario::seconds;
use crate::verdict::{Status, Verdict};

const MAX_EVENTS_SHOWN: usize = 20;

/// Names and values come from users' files, and must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// Pads every column but the last.
fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

fn row(verdict: &Verdict, last: String) -> [String; 6] {
    let [target, contract] = verdict.shown_bounds();
    [
        verdict.status.word().into(),
        verdict.promise.name().into(),
        verdict.shown_figure(),
        target,
        contract,
        last,
    ]
}

impl Report {
    pub fn to_text(&self) -> String {
        let mut text = format!("{} ({})\n", self.scenario, self.setting());
        if !self.description.is_empty() {
            _ = writeln!(text, "{}", self.description);
        }
        let events = self.events();
        for (from, until, what) in events.iter().take(MAX_EVENTS_SHOWN) {
            let lasts =
                if until > from { format!(", for {:.1} s", seconds(until - from)) } else { String::new() };
            _ = writeln!(text, "  {:7.2} s  {what}{lasts}", seconds(*from));
        }
        if events.len() > MAX_EVENTS_SHOWN {
            _ = writeln!(text, "  and {} more", events.len() - MAX_EVENTS_SHOWN);
        }
        let Counts { offered, admitted, reference_admitted, refused, waited, outage, unanswered } =
            self.requests;
        _ = writeln!(
            text,
            "\n{offered} requests: {admitted} admitted ({reference_admitted} by the reference), {refused} refused, \
             {unanswered} unanswered; {waited} waited, {outage} outage decisions; {} log entries\n",
            self.log_entries
        );
        let header = ["", "PROMISE", "WORST", "TARGET", "CONTRACT", "WHERE"].map(String::from);
        let rows = self.verdicts.iter().map(|it| row(it, it.explanation()));
        text += &table(std::iter::once(header).chain(rows));
        self.warnings.iter().for_each(|warning| _ = write!(text, "\nwarning: {warning}"));
        _ = match self.passed {
            true => writeln!(text, "\nPassed (trace {}).", self.trace),
            false => writeln!(text, "\nFAILED (trace {}). Replay it with: {}", self.trace, self.replay),
        };
        printable(&text)
    }

    /// One line, with the figures that failed and the command that replays them.
    pub fn to_line(&self) -> String {
        let failures = self.failures().map(|it| format!("{} {}", it.promise.name(), it.shown_figure()));
        printable(&match self.passed {
            true => format!("ok    {} (seed {})", self.scenario, self.seed),
            false => format!(
                "FAIL  {:40} {}  <- {}",
                self.scenario,
                failures.collect::<Vec<_>>().join(", "),
                self.replay
            ),
        })
    }
}

/// The worst figure of each promise over many runs.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub runs: usize,
    /// The commands that replay them.
    pub failed: Vec<String>,
    pub simulated_seconds: f64,
    pub promises: BTreeMap<Promise, Standing>,
}

#[derive(Debug, Serialize)]
pub struct Standing {
    /// The runs that put it to the test, and those of them in which it was excused or failed.
    pub runs: usize,
    pub excused: usize,
    pub failed: usize,
    pub worst: Verdict,
    pub worst_in: String,
}

impl Summary {
    pub fn add(&mut self, report: &Report) {
        self.runs += 1;
        self.failed.extend((!report.passed).then(|| report.replay.clone()));
        self.simulated_seconds += seconds(report.duration);
        for verdict in &report.verdicts {
            let (worst, worst_in) = (verdict.clone(), format!("{} --seed {}", report.scenario, report.seed));
            let first =
                Standing { runs: 0, excused: 0, failed: 0, worst: worst.clone(), worst_in: worst_in.clone() };
            let standing = self.promises.entry(verdict.promise).or_insert(first);
            standing.runs += 1;
            standing.excused += usize::from(verdict.status == Status::Excused);
            standing.failed += usize::from(verdict.status.is_failure());
            if verdict.is_worse_than(&standing.worst) {
                (standing.worst, standing.worst_in) = (worst, worst_in);
            }
        }
    }

    pub fn to_text(&self) -> String {
        let header = ["", "PROMISE", "WORST", "TARGET", "CONTRACT", "RUNS", "EXCUSED", "FAILED", "WORST IN"];
        let rows = self.promises.values().map(|it| {
            let [status, name, figure, target, contract, place] = row(&it.worst, it.worst_in.clone());
            let [runs, excused, failed] = [it.runs, it.excused, it.failed].map(|count| count.to_string());
            [status, name, figure, target, contract, runs, excused, failed, place]
        });
        let table = table(std::iter::once(header.map(String::from)).chain(rows));
        printable(&format!("{table}\n{} of {} runs passed.\n", self.runs - self.failed.len(), self.runs))
    }
}

/// The same requests, simulated and on real processes.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// They admitted the same to within 1% or one request, and the same promises held.
    pub agree: bool,
    pub simulated: Report,
    pub real: Report,
}

impl Comparison {
    pub fn new(mut simulated: Report, real: Report) -> Self {
        simulated.verdicts.retain(|verdict| real.verdict(verdict.promise).is_some());
        let (admitted, really) = (simulated.requests.admitted, real.requests.admitted);
        let fail_alike = simulated.failures().map(|it| it.promise).eq(real.failures().map(|it| it.promise));
        Self { agree: fail_alike && admitted.abs_diff(really) <= (admitted / 100).max(1), simulated, real }
    }

    pub fn to_text(&self) -> String {
        let row = |name: &str, cell: &dyn Fn(&Report) -> String| {
            [name.into(), cell(&self.simulated), cell(&self.real)]
        };
        let mut rows = vec![
            ["", "SIMULATED", "REAL"].map(String::from),
            row("offered", &|report| report.requests.offered.to_string()),
            row("admitted", &|report| report.requests.admitted.to_string()),
            row("by the reference", &|report| report.requests.reference_admitted.to_string()),
            row("decisions that waited", &|report| report.requests.waited.to_string()),
            row("outage decisions", &|report| report.requests.outage.to_string()),
        ];
        for promise in self.real.verdicts.iter().map(|verdict| verdict.promise) {
            let shown = |it: &Verdict| format!("{} ({})", it.shown_figure(), it.status.word());
            rows.push(row(promise.name(), &|report| report.verdict(promise).map(shown).unwrap_or_default()));
        }
        format!("{}\nThe two {}.\n", table(rows), if self.agree { "agree" } else { "DISAGREE" })
    }
}
