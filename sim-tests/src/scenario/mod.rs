//! The scenario file: a deployment, its rules, traffic, a timeline of faults, and expectations.

mod expect;
mod regions;
mod replay;
mod rule_file;
mod stream;
mod timeline;
mod values;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use self::expect::{Expectation, Target};
pub use self::regions::Region;
pub use self::replay::Row;
pub use self::rule_file::RuleFile;
pub use self::stream::{Arrivals, Burst, Spread, Stream, Values};
pub use self::timeline::{Action, Change, Fault, Hosts, Override, Part, Selector, Step};
use self::values::Several;
pub use self::values::{
    Between, MILLISECOND, Micros, Period, SECOND, Time, count, count_per_period, seconds,
};
use crate::promise::Promise;

pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;
/// A run keeps every decision in memory, at about 150 bytes each.
const MAX_REQUESTS: usize = 20_000_000;
const MAX_DURATION: Micros = 24 * 3_600 * SECOND;
const MAX_NODES: usize = 7;
const MAX_EDGES: usize = 5_000;
const MAX_STEPS: usize = 10_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default)]
    pub description: String,
    /// How long traffic flows. A healed phase follows.
    pub duration: Time,
    /// How long the deployment then runs with no traffic.
    #[serde(default)]
    pub rest: Time,
    /// UTC when traffic begins, which matters to calendar windows.
    #[serde(default = "default_start")]
    pub start: jiff::Timestamp,
    #[serde(default)]
    pub topology: Topology,
    pub rules: RuleFile,
    pub traffic: Vec<Stream>,
    #[serde(default)]
    pub timeline: Vec<Step>,
    #[serde(default)]
    pub expect: Vec<Expectation>,
    #[serde(default)]
    pub targets: BTreeMap<Promise, Target>,
    /// The rows of each stream that has a `replay`.
    #[serde(skip)]
    pub replays: BTreeMap<usize, Vec<Row>>,
}

fn default_start() -> jiff::Timestamp {
    // Noon on 15 January 2027: far from the end of a day, week or month.
    jiff::Timestamp::constant(1_800_014_400, 0)
}

/// `nodes` and `edges` are those of each region.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Topology {
    pub nodes: usize,
    pub edges: usize,
    /// The mean between any two machines.
    pub round_trip: Time,
    pub disk_sync: Time,
    pub max_buckets_per_rule: usize,
    /// For each edge.
    pub max_wallets: usize,
    /// Several also have a coordinator.
    pub regions: usize,
    /// How many of the regions it has at first. The default is all of them.
    pub founders: Option<usize>,
    /// One way between two regions: a time, or the least and the most.
    pub wan: Several<Time>,
    /// Of a rollout, in all.
    pub bake_time: Time,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            nodes: 3,
            edges: 2,
            round_trip: Time(500),
            disk_sync: Time(200),
            max_buckets_per_rule: allot_lease::bounds::DEFAULT_MAX_BUCKETS_PER_RULE,
            max_wallets: allot_edge::bounds::DEFAULT_MAX_WALLETS,
            regions: 1,
            founders: None,
            wan: Several(vec![Time(30 * MILLISECOND), Time(150 * MILLISECOND)]),
            bake_time: Time(0),
        }
    }
}

impl Scenario {
    /// The files that it names are looked for in `directory`.
    pub fn parse(text: &str, directory: &Path) -> Result<Self> {
        let mut scenario: Self = from_yaml(text)?;
        scenario.check()?;
        scenario.place_streams();
        scenario.rules.load(directory).context("rules")?;
        for (index, step) in scenario.timeline.iter_mut().enumerate() {
            if let Action::Change(change) = &mut step.action {
                change.load(directory).with_context(|| format!("timeline step {}", index + 1))?;
            }
        }
        for (index, stream) in scenario.traffic.iter().enumerate() {
            let Some(file) = &stream.replay else { continue };
            let rows = replay::read(&directory.join(file))?;
            let (used, edges) =
                (rows.iter().map(|row| row.edge + 1).max().unwrap_or(0), scenario.topology.edges);
            ensure!(used <= edges, "{} names {used} edges, but `topology` has {edges}", file.display());
            scenario.replays.insert(index, rows);
        }
        Ok(scenario)
    }

    fn check(&self) -> Result<()> {
        let (duration, Topology { nodes, edges, round_trip, disk_sync, .. }) =
            (self.duration.0, &self.topology);
        ensure!((1..=MAX_DURATION).contains(&duration), "`duration` must be above zero and at most 24h");
        ensure!(
            (1e9..7e9).contains(&(self.start.as_second() as f64)),
            "`start` must be between 2002 and 2190"
        );
        ensure!((1..=MAX_NODES).contains(nodes), "`nodes` is {nodes}, but must be 1 to {MAX_NODES}");
        ensure!((1..=MAX_EDGES).contains(edges), "`edges` is {edges}, but must be 1 to {MAX_EDGES}");
        ensure!(round_trip.0.max(disk_sync.0) <= SECOND, "`round_trip` and `disk_sync` must be at most 1s");
        ensure!(self.rest.0 <= MAX_DURATION, "`rest` must be at most 24h");
        ensure!(!self.traffic.is_empty(), "`traffic` is empty, so there would be nothing to judge");
        for (index, stream) in self.traffic.iter().enumerate() {
            stream.check(duration, *edges).with_context(|| format!("traffic entry {}", index + 1))?;
        }
        self.check_regions()?;
        let requests: f64 = self.traffic.iter().map(|stream| stream.size(duration)).sum();
        ensure!(
            requests <= MAX_REQUESTS as f64,
            "the traffic comes to {requests:.0} requests, and the most is {MAX_REQUESTS}; lower a rate or `duration`"
        );
        for (index, step) in self.timeline.iter().enumerate() {
            step.check(duration, &self.topology).with_context(|| format!("timeline step {}", index + 1))?;
        }
        let steps = self.timeline.iter().flat_map(Step::starts).take(MAX_STEPS + 1).count();
        ensure!(steps <= MAX_STEPS, "with its repeats, the timeline has over {MAX_STEPS} steps");
        for (index, expectation) in self.expect.iter().enumerate() {
            expectation.check(self).with_context(|| format!("expectation {}", index + 1))?;
        }
        self.targets.iter().try_for_each(|(promise, target)| {
            target.check(*promise).with_context(|| format!("the target for {}", promise.name()))
        })
    }

    /// UTC at a time of the run, in microseconds since the Unix epoch.
    pub fn utc(&self, time: Micros) -> u64 {
        self.start.as_microsecond() as u64 + time
    }

    /// Thirty seconds on four edges, with one rule `r` and one stream.
    #[cfg(test)]
    pub fn example(limit: &str, stream: &str, rest: &str) -> Self {
        let text = format!(
            "duration: 30s\ntopology: {{edges: 4}}\nrules: {{rules: [{{name: r, service: s, limit: {limit}}}]}}\n\
             traffic: [{{service: s, {stream}}}]\n{rest}"
        );
        Self::parse(&text, Path::new(".")).unwrap()
    }
}

fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! { strict_booleans: true }
}

pub(crate) fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_saphyr::from_str_with_options(text, yaml_options()).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        anyhow!("{}", message.trim_start_matches("error: "))
    })
}

pub(crate) fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= max_bytes, "it is over {} MiB", max_bytes >> 20);
        String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8; save it with that encoding"))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_get_an_error_that_names_them() {
        let good = "duration: 30s\nrules: {rules: [{name: r, service: s, limit: 1/s}]}\n\
            traffic:\n- {name: a, service: s, rate: 1/s}\n";
        let cases = [
            ("trafic: []", "unknown field `trafic`"),
            ("- {service: s, rate: fast}", "line 5"),
            ("- {service: s}", "traffic entry 2: it needs a `rate` or a `count`"),
            ("- {service: s, rate: 1/s, edges: 3}", "`edges` has 3, but they are 1 to 2"),
            ("- {service: s, rate: 1M/s}", "the most is 20000000"),
            ("- {replay: absent.csv}", "cannot read ./absent.csv"),
            ("timeline: [{at: 1s}]", "a step needs something to do"),
            ("timeline: [{at: 1s, kill: leader, pause: edges}]", "a step does one thing"),
            ("timeline: [{at: 1s, kill: boss}]", "\"boss\" names no machine"),
            ("timeline: [{at: 1s, kill: node-4}]", "timeline step 1: it names node 4, but they are 1 to 3"),
            ("timeline: [{at: 1m, kill: leader}]", "begins after"),
            ("timeline: [{at: 1s, full_disk: edges}]", "only nodes have disks"),
            ("topology: {regions: 3}", "traffic entry 1 needs a `region`"),
            ("timeline: [{at: 1s, isolate: r2}]", "it names r2, but `topology` has 1 regions"),
            ("timeline: [{at: 1s, kill: coordinators}]", "a single region has no coordinator"),
            ("expect: [{traffic: b, refused: 0}]", "no traffic is named \"b\""),
            ("expect: [{traffic: a}]", "it expects nothing"),
            ("targets: {waited: {at_most: 5%}}", "needs a `because`"),
            ("targets: {overshoot: {at_most: 11%, because: x}}", "past the contract"),
            ("targets: {waited: {at_most: 5ms, because: x}}", "is not a percentage"),
        ];
        assert!(Scenario::parse(good, Path::new(".")).is_ok());
        for (addition, expected) in cases {
            let error =
                format!("{:#}", Scenario::parse(&format!("{good}{addition}"), Path::new(".")).unwrap_err());
            assert!(error.contains(expected), "{addition} gave {error}");
        }
    }
}
