//! What a scenario says of several regions.

use std::str::FromStr;

use anyhow::{Result, ensure};

use super::values::{Between, Micros, SECOND, Several, from_text};
use super::{Scenario, Time, Topology};

const MAX_REGIONS: usize = 9;
/// The members of the coordinator. They are in the first regions, one in each.
pub const COORDINATORS: usize = 3;

/// Written `r1`, `r2` and so on, and counted from 0 here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region(pub usize);

impl FromStr for Region {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.strip_prefix('r').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        number.map(Self).ok_or_else(|| format!("{text:?} names no region; they are r1, r2 and so on"))
    }
}

from_text!(Region);

impl std::fmt::Display for Region {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "r{}", self.0 + 1)
    }
}

impl Topology {
    pub fn all_regions(&self) -> impl Iterator<Item = Region> + Clone + use<> {
        (0..self.regions).map(Region)
    }

    pub const fn coordinators(&self) -> usize {
        if self.regions > 1 { COORDINATORS } else { 0 }
    }

    /// How long after a fault ends everything counts as healthy again. A coordinator's election takes seconds.
    pub const fn recovery(&self) -> Micros {
        if self.regions > 1 { 10 * SECOND } else { 5 * SECOND }
    }

    /// The least and the most that a packet takes from one region to another.
    pub fn wan_latencies(&self) -> (Micros, Micros) {
        let latencies = || self.wan.0.iter().map(|Time(latency)| *latency);
        (latencies().min().unwrap_or(0), latencies().max().unwrap_or(0))
    }

    pub(super) fn check_region(&self, region: Region) -> Result<()> {
        ensure!(region.0 < self.regions, "it names {region}, but `topology` has {} regions", self.regions);
        Ok(())
    }
}

impl Scenario {
    pub(super) fn check_regions(&self) -> Result<()> {
        let Topology { regions, founders, .. } = self.topology;
        ensure!(
            (1..=MAX_REGIONS).contains(&regions),
            "`regions` is {regions}, but must be 1 to {MAX_REGIONS}"
        );
        ensure!(founders.is_none_or(|it| (1..=regions).contains(&it)), "`founders` must be 1 to `regions`");
        let (least, most) = self.topology.wan_latencies();
        ensure!(
            least > 0 && most <= SECOND / 5,
            "`wan` takes one or two times, above zero and at most 200ms"
        );
        for (number, stream) in (1..).zip(&self.traffic) {
            ensure!(
                regions == 1 || stream.replay.is_none(),
                "traffic entry {number}: `replay` takes a single region"
            );
            ensure!(
                regions == 1 || stream.region.is_some(),
                "traffic entry {number} needs a `region`, such as r1"
            );
            self.topology.check_region(stream.region.unwrap_or_default())?;
        }
        Ok(())
    }

    /// A stream's edges are written as those of its region, and used as those of all regions in a row.
    pub(super) fn place_streams(&mut self) {
        let edges = self.topology.edges as u64;
        for stream in &mut self.traffic {
            let Some(Region(region)) = stream.region else { continue };
            let within =
                stream.edges.take().map_or(vec![Between { least: 1, most: edges }], |ranges| ranges.0);
            let first = region as u64 * edges;
            let placed =
                within.into_iter().map(|it| Between { least: first + it.least, most: first + it.most });
            stream.edges = Some(Several(placed.collect()));
        }
    }
}
