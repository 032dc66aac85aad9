//! One entry of a scenario's `traffic`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::values::{Between, Micros, Percent, Rate, Several, Time, from_text};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    /// For `expect` to refer to. Several streams may share one.
    pub name: Option<String>,
    /// A CSV file of requests, in place of everything that describes them here.
    pub replay: Option<PathBuf>,

    pub service: Option<String>,
    #[serde(default)]
    pub api: String,
    #[serde(default)]
    pub dimensions: BTreeMap<String, Values>,
    pub cost: Option<i64>,
    #[serde(default)]
    pub costs: BTreeMap<String, i64>,
    /// Settles or refunds its costs instead of asking.
    #[serde(default)]
    pub adjust: bool,

    pub rate: Option<Rate>,
    /// The rate at `until`, reached in a straight line.
    pub ramp_to: Option<Rate>,
    /// Stops after this many. Without a rate they all arrive at once.
    pub count: Option<u64>,
    #[serde(default)]
    pub arrivals: Arrivals,
    pub burst: Option<Burst>,
    #[serde(default)]
    pub from: Time,
    pub until: Option<Time>,

    /// Needed where there are several.
    pub region: Option<super::Region>,
    /// Those of the region, numbered from 1. The default is all of them.
    pub edges: Option<Several<Between>>,
    pub spread: Option<Several<Spread>>,
    /// Shifts the spread to the next edges this often.
    pub move_every: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    #[default]
    Poisson,
    Steady,
}

/// Squeezes each period's requests into its beginning.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Burst {
    pub every: Time,
    pub within: Time,
}

/// How a stream's requests are dealt to its edges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    Even,
    InTurn,
    /// The k-th edge gets 1/k of what the first does.
    Skewed,
    /// Evenly over this part of the edges, and at least one.
    Part(f64),
    /// One of a list.
    Weight(u32),
}

impl FromStr for Spread {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.parse(), text.parse()) {
            ("even", ..) => Ok(Self::Even),
            ("in_turn", ..) => Ok(Self::InTurn),
            ("skewed", ..) => Ok(Self::Skewed),
            (_, Ok(Percent(part)), _) if part > 0.0 && part <= 1.0 => Ok(Self::Part(part)),
            (_, _, Ok(weight)) => Ok(Self::Weight(weight)),
            _ => Err(format!(
                "{text:?} is not a spread; use even, in_turn, skewed, a part of the edges like 10%, or weights like [90, 5, 5]"
            )),
        }
    }
}

/// A dimension's value: `contoso`, `user-{1..500}` (one at random) or `user-{n}` (new each time).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Values {
    One(String),
    Numbered { prefix: String, numbers: Option<Between>, suffix: String },
}

impl FromStr for Values {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('{').and_then(|(prefix, rest)| Some((prefix, rest.split_once('}')?)));
        let (prefix, numbers, suffix) = match parts {
            Some((prefix, ("n", suffix))) => (prefix, None, suffix),
            Some((prefix, (range, suffix))) if range.contains("..") => (prefix, Some(range.parse()?), suffix),
            _ => return Ok(Self::One(text.into())),
        };
        Ok(Self::Numbered { prefix: prefix.into(), numbers, suffix: suffix.into() })
    }
}

from_text!(Spread, Values);

impl Stream {
    pub fn end(&self, duration: Micros) -> Micros {
        self.until.map_or(duration, |until| until.0)
    }

    /// The edges that it uses, numbered from 0.
    pub fn edge_indices(&self, edges: usize) -> Vec<usize> {
        match &self.edges {
            None => (0..edges).collect(),
            Some(ranges) => {
                ranges.0.iter().flat_map(|range| range.least as usize - 1..range.most as usize).collect()
            }
        }
    }

    pub fn spread(&self) -> &[Spread] {
        self.spread.as_ref().map_or(&[Spread::Even], |spread| &spread.0)
    }

    /// How many requests it is expected to make.
    pub fn size(&self, duration: Micros) -> f64 {
        let length = super::values::seconds(self.end(duration) - self.from.0);
        let by_rate = self.rate.map_or(f64::INFINITY, |rate| {
            (rate.per_second + self.ramp_to.unwrap_or(rate).per_second) / 2.0 * length
        });
        if self.replay.is_some() { 0.0 } else { by_rate.min(self.count.map_or(f64::INFINITY, |n| n as f64)) }
    }

    pub(super) fn check(&self, duration: Micros, edges: usize) -> Result<()> {
        ensure!(self.end(duration) <= duration, "`until` is after the scenario's `duration`");
        ensure!(
            self.from.0 < self.end(duration),
            "`from` is not before `until` and the scenario's `duration`"
        );
        if self.replay.is_some() {
            let describes_requests = self.service.is_some()
                || !self.api.is_empty()
                || !self.dimensions.is_empty()
                || self.cost.is_some()
                || !self.costs.is_empty()
                || self.adjust;
            let times_them =
                self.rate.or(self.ramp_to).is_some() || self.count.is_some() || self.burst.is_some();
            let deals_them = self.edges.is_some() || self.spread.is_some() || self.move_every.is_some();
            ensure!(
                !(describes_requests || times_them || deals_them),
                "`replay` takes its requests from the file, so only `name`, `from` and `until` go with it"
            );
            return Ok(());
        }
        ensure!(self.service.is_some(), "it needs a `service`, or a file to `replay`");
        ensure!(self.rate.is_some() || self.count.is_some(), "it needs a `rate` or a `count`");
        ensure!(self.rate.is_some() || self.ramp_to.is_none(), "`ramp_to` needs a `rate` to start from");
        let costs = || self.cost.iter().chain(self.costs.values());
        ensure!(self.adjust || costs().all(|cost| *cost >= 0), "a negative cost needs `adjust: true`");
        ensure!(costs().all(|cost| cost.unsigned_abs() <= 1_000_000_000_000), "a cost is over a trillion");
        if let Some(Burst { every, within }) = self.burst {
            ensure!(
                every.0 > 0 && within.0 <= every.0,
                "`burst` needs `within` to be no longer than `every`"
            );
        }
        ensure!(self.move_every != Some(Time(0)), "`move_every` must not be zero");
        for range in self.edges.iter().flat_map(|ranges| &ranges.0) {
            ensure!(
                range.least >= 1 && range.most <= edges as u64,
                "`edges` has {range}, but they are 1 to {edges}"
            );
        }
        match self.spread() {
            [Spread::Weight(0)] => bail!("`spread` needs a weight above zero"),
            [_] => {}
            weights => {
                let is_weight = |spread: &Spread| matches!(spread, Spread::Weight(_));
                ensure!(weights.iter().all(is_weight), "a list in `spread` takes whole numbers only");
                ensure!(
                    weights.iter().any(|w| *w != Spread::Weight(0)),
                    "`spread` needs a weight above zero"
                );
                ensure!(
                    weights.len() <= self.edge_indices(edges).len(),
                    "`spread` has more weights than edges"
                );
            }
        }
        Ok(())
    }
}
