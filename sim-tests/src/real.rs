//! Sends a scenario's traffic to real processes, started by `allot dev`, to compare them with the simulation.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::history::{Call, Decided, History};
use crate::library::Entry;
use crate::promise::Promise;
use crate::report::Report;
use crate::scenario::{Micros, Scenario};
use crate::traffic::{Arrival, Traffic};

const START_WITHIN: Duration = Duration::from_secs(60);
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// Enough that one slow answer does not hold up the requests behind it.
const CALLERS_PER_EDGE: usize = 4;
const MAX_EDGES: usize = 20;

/// The promises that do not depend on how fast this machine is, or on looking inside a process.
const COMPARABLE: &[Promise] = &[
    Promise::Overshoot,
    Promise::OvershootLongPeriod,
    Promise::SustainedOverload,
    Promise::AboveTenN,
    Promise::FreshBurst,
    Promise::FalseBlocks,
    Promise::Shortfall,
    Promise::ShortfallNearLimit,
    Promise::Waited,
    Promise::WaitedNearLimit,
    Promise::CertainRefusals,
    Promise::Expectations,
];

#[derive(Deserialize)]
struct Endpoints {
    edges: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    http: String,
}

#[derive(Deserialize)]
struct Answer {
    rule: Option<String>,
    #[serde(default)]
    waited: bool,
    #[serde(default)]
    outage: bool,
}

/// Stops with its children when dropped.
struct Deployment(Child);

impl Drop for Deployment {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            _ = rustix::process::kill_process(
                rustix::process::Pid::from_child(&self.0),
                rustix::process::Signal::TERM,
            );
            _ = self.0.wait();
        }
    }
}

pub fn run(entry: &Entry, seed: u64, allot: &Path, base_port: u16) -> Result<Report> {
    let mut scenario = entry.parse()?;
    ensure!(
        scenario.timeline.is_empty()
            && (scenario.topology.regions, scenario.topology.nodes) == (1, 3)
            && scenario.topology.edges <= MAX_EDGES
            && !scenario.traffic.iter().any(|stream| stream.adjust)
            && scenario.expect.iter().all(|expectation| expectation.rule.is_none()),
        "real processes take a scenario with three nodes, at most {MAX_EDGES} edges, and no `timeline`, `adjust` or \
         expectation of a `rule`"
    );
    let traffic = Traffic::generate(&scenario, seed);
    let directory = tempfile::tempdir()?;
    let (_deployment, edges) = deploy(&scenario, allot, base_port, directory.path())?;

    let mut callers: BTreeMap<_, Vec<Arrival>> = BTreeMap::new();
    for (index, arrival) in traffic.arrivals.iter().enumerate() {
        callers.entry((arrival.edge, index % CALLERS_PER_EDGE)).or_default().push(*arrival);
    }
    let origin = Instant::now();
    scenario.start = jiff::Timestamp::now();
    let answered = std::thread::scope(|scope| {
        let (calls, edges) = (&traffic.calls, &edges);
        let threads: Vec<_> = callers
            .values()
            .map(|arrivals| scope.spawn(move || send(arrivals, calls, edges, origin)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a caller panicked"))
            .collect::<Result<Vec<_>>>()
    })?;

    let mut history = History { decisions: answered.concat(), ..History::default() };
    history.decisions.sort_by_key(|decision| decision.arrived);
    let mut report = Report::new(&entry.name, &scenario, seed, &traffic.calls, &history)?;
    report.verdicts.retain(|verdict| COMPARABLE.contains(&verdict.promise));
    report.passed = report.failures().count() == 0;
    Ok(report)
}

fn deploy(
    scenario: &Scenario,
    allot: &Path,
    base_port: u16,
    directory: &Path,
) -> Result<(Deployment, Vec<Endpoint>)> {
    let (rules, data) = (directory.join("rules.yaml"), directory.join("data"));
    std::fs::write(&rules, &scenario.rules.text)?;
    let child = Command::new(allot)
        .args(["dev", "--edges", &scenario.topology.edges.to_string(), "--base-port", &base_port.to_string()])
        .args([Path::new("--rules"), &rules, Path::new("--data-dir"), &data])
        .stdout(Stdio::null())
        .spawn();
    let mut deployment = Deployment(child.with_context(|| format!("cannot start {}", allot.display()))?);
    let began = Instant::now();
    while began.elapsed() < START_WITHIN {
        if let Some(status) = deployment.0.try_wait()? {
            bail!("`allot dev` ended with {status}");
        }
        let text = std::fs::read_to_string(data.join("endpoints.json")).unwrap_or_default();
        if let Ok(Endpoints { edges }) = serde_json::from_str(&text) {
            return Ok((deployment, edges));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    bail!("`allot dev` was not ready within {START_WITHIN:?}")
}

fn send(arrivals: &[Arrival], calls: &[Call], edges: &[Endpoint], origin: Instant) -> Result<Vec<Decided>> {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let agent = config.timeout_global(Some(ANSWER_WITHIN)).build().new_agent();
    let now = || origin.elapsed().as_micros() as Micros;
    let check = |&Arrival { at, edge, call }: &Arrival| {
        let Call { service, api, dimensions, cost, costs, .. } = &calls[call as usize];
        let body = serde_json::json!({
            "service": service,
            "api": api,
            "dimensions": BTreeMap::from_iter(dimensions.clone()),
            "cost": cost,
            "costs": BTreeMap::from_iter(costs.clone()),
        });
        std::thread::sleep(Duration::from_micros(at.saturating_sub(now())));
        let (arrived, url) = (now(), format!("http://{}/v1/check", edges[edge as usize].http));
        let mut response = agent.post(&url).send_json(body).with_context(|| url.clone())?;
        let status = response.status().as_u16();
        ensure!(
            matches!(status, 200 | 429),
            "{url} answered {status}: {}",
            response.body_mut().read_to_string()?
        );
        let Answer { rule, waited, outage } = response.body_mut().read_json()?;
        let refused_by = (status == 429).then(|| rule.unwrap_or_default().into());
        Ok(Decided {
            arrived,
            answered: now(),
            call,
            process: edge,
            refused_by,
            waited,
            outage,
            frozen: false,
        })
    };
    arrivals.iter().map(check).collect()
}
