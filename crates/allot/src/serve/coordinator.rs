//! The `coordinator` section of a node's file, which `docs/regions.md` describes.

use std::collections::{BTreeMap, BTreeSet};

use allot_net::Address;
use allot_rules::Name;
use allot_server::bounds::MAX_REGIONS;
use allot_server::coordinator::{Settings, Staging};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::config::{Span, check_region_name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    regions: BTreeMap<Name, Vec<Address>>,
    #[serde(default)]
    waves: Vec<Vec<Name>>,
    bake_time: Option<Span>,
    halt_above: Option<String>,
}

impl Section {
    pub fn resolve(self) -> Result<Settings> {
        ensure!(
            (1..=MAX_REGIONS).contains(&self.regions.len()),
            "`coordinator.regions` must name 1 to {MAX_REGIONS} regions"
        );
        let mut seen = BTreeSet::new();
        for (name, addresses) in &self.regions {
            check_region_name(name).with_context(|| format!("{name:?} in `coordinator.regions`"))?;
            ensure!(
                !addresses.is_empty(),
                "region {name} has no address; list the gRPC host:port of each of its nodes"
            );
            for address in addresses {
                ensure!(
                    seen.insert(address),
                    "{address} is in `coordinator.regions` twice; give each node its own"
                );
            }
        }
        let mut seen = BTreeSet::new();
        for name in self.waves.iter().flatten() {
            ensure!(seen.insert(name), "{name:?} is in `coordinator.waves` twice; put it in one wave");
            ensure!(
                self.regions.contains_key(name),
                "`coordinator.waves` names {name:?}, which `coordinator.regions` lacks; add it there"
            );
        }
        let mut staging = Staging { waves: self.waves, ..Staging::default() };
        staging.bake_time = self.bake_time.map_or(staging.bake_time, |Span(time)| time);
        if let Some(text) = self.halt_above {
            let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
            let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
            staging.halt_above = percent
                .with_context(|| format!("`halt_above` is {text:?}; give 0% to 100%, such as 5%"))?
                / 100.0;
        }
        Ok(Settings { regions: self.regions.into_iter().collect(), staging })
    }
}
