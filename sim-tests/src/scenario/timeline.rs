//! A scenario's `timeline`: faults, and changes to the rules.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::values::{Between, Micros, Offset, Percent, Several, Time, from_text};
use super::{Region, RuleFile, Topology};

/// Names some machines. Roles are looked up when the step begins, and are the first region's unless one is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    Leader,
    /// One of them.
    Follower,
    Followers,
    Nodes(Option<Between>),
    Edges(Option<Between>),
    All,
    In(Region, Part),
    Coordinators(Option<Between>),
    CoordinatorLeader,
}

/// Of one region's machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Leader,
    Nodes,
    Edges,
    /// With its member of the coordinator.
    All,
}

pub type Hosts = Several<Selector>;

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (place, part) = text.split_once('/').unwrap_or((text, "all"));
        let parts =
            [("leader", Part::Leader), ("nodes", Part::Nodes), ("edges", Part::Edges), ("all", Part::All)];
        if let (Ok(region), Some((_, part))) =
            (place.parse(), parts.into_iter().find(|(word, _)| *word == part))
        {
            return Ok(Self::In(region, part));
        }
        Ok(match (text, text.split_once('-')) {
            ("leader", _) => Self::Leader,
            ("follower", _) => Self::Follower,
            ("followers", _) => Self::Followers,
            ("nodes", _) => Self::Nodes(None),
            ("edges", _) => Self::Edges(None),
            ("all", _) => Self::All,
            ("coordinators", _) => Self::Coordinators(None),
            ("coordinator-leader", _) => Self::CoordinatorLeader,
            (_, Some(("coordinator", numbers))) => Self::Coordinators(Some(numbers.parse()?)),
            (_, Some(("node", numbers))) => Self::Nodes(Some(numbers.parse()?)),
            (_, Some(("edge", numbers))) => Self::Edges(Some(numbers.parse()?)),
            _ => {
                return Err(format!(
                    "{text:?} names no machine; use leader, follower, followers, nodes, edges, all, node-1, edge-3, edge-1..5, \
                     r2, r2/leader, r2/nodes, r2/edges, coordinators, coordinator-1 or coordinator-leader"
                ));
            }
        })
    }
}

from_text!(Selector);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenStep")]
pub struct Step {
    pub at: Micros,
    /// Without one, a fault lasts until the traffic ends.
    pub lasts: Option<Micros>,
    pub repeat: Option<Repeat>,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Repeat {
    pub every: Time,
    pub times: u16,
}

#[derive(Clone, Debug)]
pub enum Action {
    Fault(Hosts, Fault),
    Change(Change),
    Join(Region),
    Evict(Region),
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// The process dies, and its peers hear its connections close.
    Kill,
    /// The machine goes silent, and loses the writes that it had not synced.
    PowerOff,
    /// A graceful shutdown.
    Stop,
    Pause,
    /// Cut off from every machine that is not named.
    Isolate,
    Partition {
        from: Hosts,
        one_way: bool,
    },
    Lose(f64),
    Delay(Micros),
    /// Resets every connection once.
    Disconnect,
    SlowDisk(Micros),
    FullDisk,
    /// Steps the wall clock, and steps it back at the end.
    ClockJump(i64),
    ClockDrift(f64),
}

#[derive(Clone, Debug)]
pub enum Change {
    Enforce(RuleFile),
    Shadow(RuleFile),
    Override(Override),
}

/// An emergency override.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Override {
    pub rule: String,
    #[serde(default)]
    pub key: BTreeMap<String, String>,
    pub limit: Option<String>,
    pub multiply: Option<f64>,
    #[serde(default)]
    pub disable: bool,
    pub ttl: Time,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    at: Time,
    #[serde(rename = "for")]
    lasts: Option<Time>,
    repeat: Option<Repeat>,
    kill: Option<Hosts>,
    power_off: Option<Hosts>,
    stop: Option<Hosts>,
    pause: Option<Hosts>,
    isolate: Option<Hosts>,
    partition: Option<Partition>,
    lose: Option<Amount<Percent>>,
    delay: Option<Amount<Time>>,
    disconnect: Option<Hosts>,
    slow_disk: Option<Amount<Time>>,
    full_disk: Option<Hosts>,
    clock_jump: Option<Amount<Offset>>,
    clock_drift: Option<Amount<Percent>>,
    enforce: Option<RuleFile>,
    shadow: Option<RuleFile>,
    #[serde(rename = "override")]
    emergency: Option<Override>,
    join: Option<Region>,
    evict: Option<Region>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Partition {
    between: Hosts,
    and: Hosts,
    #[serde(default)]
    one_way: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Amount<T> {
    hosts: Hosts,
    by: T,
}

impl TryFrom<WrittenStep> for Step {
    type Error = &'static str;

    fn try_from(step: WrittenStep) -> Result<Self, Self::Error> {
        let on = |hosts: Option<Hosts>, fault| hosts.map(|hosts| Action::Fault(hosts, fault));
        let actions = [
            on(step.kill, Fault::Kill),
            on(step.power_off, Fault::PowerOff),
            on(step.stop, Fault::Stop),
            on(step.pause, Fault::Pause),
            on(step.isolate, Fault::Isolate),
            on(step.disconnect, Fault::Disconnect),
            on(step.full_disk, Fault::FullDisk),
            step.partition
                .map(|p| Action::Fault(p.between, Fault::Partition { from: p.and, one_way: p.one_way })),
            step.lose.map(|it| Action::Fault(it.hosts, Fault::Lose(it.by.0))),
            step.delay.map(|it| Action::Fault(it.hosts, Fault::Delay(it.by.0))),
            step.slow_disk.map(|it| Action::Fault(it.hosts, Fault::SlowDisk(it.by.0))),
            step.clock_jump.map(|it| Action::Fault(it.hosts, Fault::ClockJump(it.by.0))),
            step.clock_drift.map(|it| Action::Fault(it.hosts, Fault::ClockDrift(it.by.0))),
            step.enforce.map(|rules| Action::Change(Change::Enforce(rules))),
            step.shadow.map(|rules| Action::Change(Change::Shadow(rules))),
            step.emergency.map(|emergency| Action::Change(Change::Override(emergency))),
            step.join.map(Action::Join),
            step.evict.map(Action::Evict),
        ];
        let mut actions = actions.into_iter().flatten();
        let action = actions.next().ok_or("a step needs something to do, such as `kill: leader`")?;
        if actions.next().is_some() {
            return Err("a step does one thing; write another step with the same `at`");
        }
        Ok(Self { at: step.at.0, lasts: step.lasts.map(|time| time.0), repeat: step.repeat, action })
    }
}

impl Step {
    /// When it begins, once for each repeat.
    pub fn starts(&self) -> impl Iterator<Item = Micros> + use<> {
        let (at, Repeat { every, times }) =
            (self.at, self.repeat.unwrap_or(Repeat { every: Time(0), times: 1 }));
        (0..u64::from(times)).map(move |index| at + index * every.0)
    }

    pub(super) fn check(&self, duration: Micros, topology: &Topology) -> Result<()> {
        ensure!(self.starts().next().is_some(), "`repeat` needs `times` to be at least 1");
        ensure!(self.starts().all(|at| at < duration), "it begins after the scenario's `duration` has ended");
        match &self.action {
            Action::Fault(hosts, fault) => fault.check(hosts, topology),
            Action::Join(region) | Action::Evict(region) => {
                ensure!(
                    topology.regions > 1 && self.lasts.is_none(),
                    "`join` and `evict` take several regions, and no `for`"
                );
                topology.check_region(*region)
            }
            Action::Change(change) => {
                ensure!(self.lasts.is_none(), "a change of rules takes no `for`; an override has a `ttl`");
                if let Change::Override(it) = change {
                    let effects = [it.limit.is_some(), it.multiply.is_some(), it.disable];
                    let effects = effects.into_iter().filter(|given| *given).count();
                    ensure!(effects == 1, "an override needs one of `limit`, `multiply` and `disable`");
                }
                Ok(())
            }
        }
    }
}

impl Fault {
    fn check(&self, hosts: &Hosts, topology: &Topology) -> Result<()> {
        let others = if let Self::Partition { from, .. } = self { &from.0[..] } else { &[] };
        for selector in hosts.0.iter().chain(others) {
            let (kind, range, count) = match *selector {
                Selector::Nodes(Some(range)) => ("node", range, topology.nodes * topology.regions),
                Selector::Edges(Some(range)) => ("edge", range, topology.edges * topology.regions),
                Selector::Coordinators(_) | Selector::CoordinatorLeader if topology.regions == 1 => {
                    anyhow::bail!("a single region has no coordinator")
                }
                Selector::Coordinators(Some(range)) => ("coordinator", range, topology.coordinators()),
                Selector::In(region, _) => {
                    topology.check_region(region)?;
                    continue;
                }
                Selector::Follower | Selector::Followers => {
                    ensure!(topology.nodes > 1, "a single node has no follower");
                    continue;
                }
                _ => continue,
            };
            ensure!(
                range.least >= 1 && range.most <= count as u64,
                "it names {kind} {range}, but they are 1 to {count}"
            );
        }
        let names_edges = hosts.0.iter().any(|host| {
            matches!(host, Selector::Edges(_) | Selector::All | Selector::In(_, Part::Edges | Part::All))
        });
        match self {
            Self::SlowDisk(_) | Self::FullDisk => ensure!(!names_edges, "only nodes have disks"),
            Self::Lose(part) => {
                ensure!((0.0..1.0).contains(part), "`lose` takes 0% to 99%; for all, use `isolate`")
            }
            Self::ClockDrift(part) => ensure!(part.abs() <= 0.5, "`clock_drift` takes -50% to 50%"),
            _ => {}
        }
        Ok(())
    }

    /// For reports, followed by the hosts.
    pub fn describe(&self) -> String {
        let milliseconds = |time: i64| time as f64 / 1e3;
        match *self {
            Self::Kill => "kill".into(),
            Self::PowerOff => "power off".into(),
            Self::Stop => "stop".into(),
            Self::Pause => "pause".into(),
            Self::Isolate => "isolate".into(),
            Self::Partition { one_way: false, .. } => "partition".into(),
            Self::Partition { one_way: true, .. } => "one-way partition from".into(),
            Self::Lose(part) => format!("lose {:.1}% of packets at", part * 100.0),
            Self::Delay(by) => format!("delay packets by {} ms at", milliseconds(by as i64)),
            Self::Disconnect => "reset connections of".into(),
            Self::SlowDisk(by) => format!("slow syncs by {} ms on", milliseconds(by as i64)),
            Self::FullDisk => "fill the disk of".into(),
            Self::ClockJump(by) => format!("step the clock {:+} ms on", milliseconds(by)),
            Self::ClockDrift(part) => format!("drift the clock {:+.2}% on", part * 100.0),
        }
    }
}
