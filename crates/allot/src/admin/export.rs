//! `allot export`.

use std::collections::BTreeSet;

use allot_proto::v1::{self, Kind};
use allot_rules::catalog::Definition;
use allot_rules::{Definitions, Mode, file};
use anyhow::Result;
use prost_types::Timestamp;

use super::{ReadArgs, Session, emergency, text};
use crate::args;
use crate::output::{self, Clean, Format, to_json};

#[derive(clap::Args)]
pub struct Export {
    /// What was enforced at this time (RFC 3339, "2h ago" or "now"), rather than what was applied last
    #[arg(long, value_parser = args::time, value_name = "TIME")]
    at: Option<Timestamp>,
    /// Only what applies in this region
    #[arg(long)]
    region: Option<String>,
    #[command(flatten)]
    read: ReadArgs,
}

impl Export {
    pub(super) async fn run(self, Session { client, format }: &Session) -> Result<()> {
        let listed = self.read.items(client, Kind::Unspecified, self.at).await?;
        let request = v1::ListOverridesRequest { at: self.at, ..Default::default() };
        let mut overrides = emergency::fetch(client, request).await?.overrides;
        overrides.retain(|it| {
            it.region.is_empty() || self.region.as_ref().is_none_or(|region| *region == it.region)
        });
        let definitions = self.definitions(&listed.items)?;
        let in_shadow = listed.items.iter().filter(|item| item.promotable_at.is_some());

        // Keys that start with `x-` are ignored when the file is applied, as the comments are.
        if *format == Format::Json {
            let mut json = file::to_json(&definitions);
            json["x-revision"] = listed.revision.into();
            json["x-in-shadow"] = in_shadow.map(to_json).collect();
            json["x-emergency-overrides"] = overrides.iter().map(to_json).collect();
            output::print_json(&json);
            return Ok(());
        }
        match self.at {
            Some(_) => outln!("# As enforced at {}", output::time(self.at)),
            None => outln!("# As last applied, at revision {}", listed.revision),
        }
        for item in in_shadow {
            let [enforced, shadow] =
                [&item.enforced, &item.shadow].map(|version| text::summary(version.as_ref()));
            outln!("# {}: in shadow, not enforced: {shadow}; enforced: {enforced}", text::title(item));
        }
        for emergency in &overrides {
            outln!("# Emergency {}", Clean(text::emergency(emergency)));
        }
        outln!("{}", file::write(&definitions).trim_end());
        Ok(())
    }

    fn definitions(&self, items: &[v1::Item]) -> Result<Definitions> {
        let mut chosen = Vec::new();
        for item in items {
            let enforced = item.enforced.as_ref().filter(|_| self.at.is_some());
            let Some(version) = enforced.or(text::latest(item)) else { continue };
            let mut definition = text::definition(&item.name, version)?;
            if let Definition::Rule(rule) = &mut definition {
                if self.region.as_ref().is_some_and(|region| !rule.applies_in(region)) {
                    continue;
                }
                if self.at.is_some() && enforced.is_none() {
                    std::sync::Arc::make_mut(rule).mode = Mode::Shadow;
                }
            }
            chosen.push(definition);
        }
        // A file may not set a limit that has no effect, but the catalog keeps those of deleted rules.
        let rules = chosen.iter().filter_map(Definition::as_rule).filter(|rule| rule.is_per_tenant());
        let limited: BTreeSet<_> = rules.map(|rule| &rule.name).collect();
        Ok(chosen
            .iter()
            .map(|definition| definition.without_limits_of(|rule| !limited.contains(rule)))
            .collect())
    }
}
