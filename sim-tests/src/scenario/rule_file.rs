//! Rules that a scenario names by path or holds in place.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{Change, read_text, yaml_options};

const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Value")]
pub struct RuleFile {
    written: Value,
    pub name: String,
    /// What the region is given.
    pub text: String,
    /// What the oracle reads.
    pub documents: Vec<Value>,
}

impl From<Value> for RuleFile {
    fn from(written: Value) -> Self {
        Self { written, name: "inline rules".into(), text: String::new(), documents: Vec::new() }
    }
}

impl RuleFile {
    pub(super) fn load(&mut self, directory: &Path) -> Result<()> {
        self.text = match &self.written {
            Value::String(path) => {
                self.name = path.clone();
                read_text(&directory.join(path), MAX_FILE_BYTES)?
            }
            Value::Object(_) => serde_saphyr::to_string(&self.written)?,
            _ => bail!("give the path of a rule file, or what one would hold, with its own `rules:` key"),
        };
        allot_rules::file::parse(&self.name, self.text.as_bytes()).map_err(|error| anyhow!("{error}"))?;
        self.documents = serde_saphyr::from_str_multiple_with_options(&self.text, yaml_options())
            .map_err(|e| anyhow!("{e}"))?;
        Ok(())
    }
}

impl Change {
    pub(super) fn load(&mut self, directory: &Path) -> Result<()> {
        match self {
            Self::Enforce(file) => file.load(directory),
            Self::Shadow(file) => {
                file.load(directory)?;
                let mut keys = file.documents.iter().filter_map(Value::as_object).flat_map(|map| map.keys());
                ensure!(
                    keys.all(|key| key == "rules"),
                    "`shadow` takes rules only; `enforce` takes the rest"
                );
                Ok(())
            }
            Self::Override(emergency) => {
                if let Some(limit) = &emergency.limit {
                    limit.parse::<allot_rules::Rate>().map_err(|error| anyhow!("{error}"))?;
                }
                ensure!(
                    emergency.multiply.is_none_or(|by| (0.0..=1e6).contains(&by)),
                    "`multiply` takes 0 to 1000000"
                );
                Ok(())
            }
        }
    }
}
