//! What was measured, and how it is printed.

use std::fmt::Write;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    PerSecond,
    PerCpuSecond,
    Bytes,
    PercentOfCore,
    Count,
}

impl Unit {
    const fn more_is_better(self) -> bool {
        matches!(self, Self::PerSecond | Self::PerCpuSecond)
    }

    fn show(self, value: f64) -> String {
        let scaled = |scales: &[(f64, &str)]| {
            let (scale, name) = scales.iter().rfind(|(scale, _)| value >= *scale).unwrap_or(&scales[0]);
            format!("{}{name}", figures(value / scale))
        };
        let count = || scaled(&[(1.0, ""), (1e3, "k"), (1e6, "M")]);
        match self {
            Self::Seconds => scaled(&[(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms"), (1.0, " s")]),
            Self::PerSecond => format!("{}/s", count()),
            Self::PerCpuSecond => format!("{}/CPU-s", count()),
            Self::Bytes => format!("{value:.0} B"),
            Self::PercentOfCore => format!("{}%", figures(value)),
            Self::Count => count(),
        }
    }
}

/// Two or three significant figures.
fn figures(value: f64) -> String {
    let rounded = match value.abs() {
        20.0.. => format!("{value:.0}."),
        2.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.4}"),
    };
    rounded.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Misses,
    MeetsMust,
    MeetsGoal,
}

#[derive(Debug, Serialize)]
struct Beside {
    name: String,
    value: f64,
}

/// One figure of Allot's. Its bars are for the ratio if it stands beside something, and else for the figure.
#[derive(Debug, Serialize)]
pub struct Row {
    work: String,
    unit: Unit,
    value: f64,
    beside: Option<Beside>,
    must: Option<f64>,
    goal: Option<f64>,
    note: Option<String>,
}

impl Row {
    pub fn new(work: impl Into<String>, value: f64, unit: Unit) -> Self {
        Self { work: work.into(), unit, value, beside: None, must: None, goal: None, note: None }
    }

    pub fn time(work: impl Into<String>, time: Duration) -> Self {
        Self::new(work, time.as_secs_f64(), Unit::Seconds)
    }

    /// `value` is in the row's unit.
    pub fn beside(self, name: impl Into<String>, value: f64) -> Self {
        Self { beside: Some(Beside { name: name.into(), value }), ..self }
    }

    pub fn must(self, must: f64) -> Self {
        Self { must: Some(must), ..self }
    }

    pub fn goal(self, goal: f64) -> Self {
        Self { goal: Some(goal), ..self }
    }

    /// Something that a reader of the figure should know.
    pub fn note(self, note: Option<String>) -> Self {
        Self { note, ..self }
    }

    /// How many times better Allot is.
    fn ratio(&self) -> Option<f64> {
        let other = self.beside.as_ref()?.value;
        Some(if self.unit.more_is_better() { self.value / other } else { other / self.value })
    }

    pub fn verdict(&self) -> Option<Verdict> {
        let reaches = |bar: f64| match self.ratio() {
            Some(ratio) => ratio >= bar,
            None if self.unit.more_is_better() => self.value >= bar,
            None => self.value <= bar,
        };
        self.must.or(self.goal)?;
        Some(match (self.must.is_none_or(reaches), self.goal.is_some_and(reaches)) {
            (false, _) => Verdict::Misses,
            (true, false) => Verdict::MeetsMust,
            (true, true) => Verdict::MeetsGoal,
        })
    }

    fn cells(&self) -> [String; 6] {
        let times = |ratio| format!("{}x", figures(ratio));
        let bar = |bar: Option<f64>, is_met: bool| {
            let text = bar.map(|bar| if self.beside.is_some() { times(bar) } else { self.unit.show(bar) });
            text.map(|text| if is_met { text } else { format!("{text}, **missed**") }).unwrap_or_default()
        };
        let beside = self.beside.as_ref().map(|it| format!("{}: {}", it.name, self.unit.show(it.value)));
        [
            self.note.iter().fold(self.work.clone(), |work, note| format!("{work} ({note})")),
            self.unit.show(self.value),
            beside.unwrap_or_default(),
            self.ratio().map(times).unwrap_or_default(),
            bar(self.must, self.verdict() != Some(Verdict::Misses)),
            bar(self.goal, self.verdict() == Some(Verdict::MeetsGoal)),
        ]
    }
}

fn machine() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{cores} cores of {}", model.map_or(std::env::consts::ARCH, |(_, model)| model))
}

/// Each row comes with the name of its benchmark.
pub fn markdown(rows: &[(&str, Row)]) -> String {
    let mut text = format!("Measured on {}.\n\n", machine());
    text += "| Benchmark | Work | Allot | Beside | Ratio | Must | Goal |\n|---|---|--:|---|--:|---|---|\n";
    let mut above = "";
    for (name, row) in rows {
        let is_first = std::mem::replace(&mut above, name) != *name;
        let name = if is_first { format!("`{name}`") } else { String::new() };
        _ = writeln!(text, "| {name} | {} |", row.cells().join(" | "));
    }
    text
}

pub fn json(rows: &[(&str, Row)]) -> Value {
    let row = |(name, row): &(&str, Row)| {
        let mut object = json!(row);
        (object["benchmark"], object["ratio"]) = (json!(name), json!(row.ratio()));
        object["verdict"] = json!(row.verdict());
        object
    };
    json!({"machine": machine(), "rows": rows.iter().map(row).collect::<Value>()})
}
