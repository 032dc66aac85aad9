//! Reading rule files, and `allot validate`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use allot_proto::v1;
use allot_rules::bounds::MAX_FILE_BYTES;
use allot_rules::catalog::{Definition, Kind};
use allot_rules::file::{self, RuleFile};
use allot_rules::{Definitions, RuleBook, describe};
use anyhow::{Context, Result, anyhow};
use serde_json::json;
use tonic_types::StatusExt;

use crate::client::CallError;
use crate::output::{self, Clean, Format, count};

/// Files that are applied as one.
pub struct RuleFiles(Vec<RuleFile>);

impl RuleFiles {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let parse = |path: &PathBuf| {
            let name = if path == Path::new("-") { "stdin".into() } else { path.to_string_lossy() };
            let bytes = read(path).with_context(|| format!("cannot read {}", Clean(&name)))?;
            Ok(file::parse(&name, &bytes)?)
        };
        paths.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// The name of a file such as a failed command leaves behind.
    pub fn first_blank(&self) -> Option<&str> {
        self.0.iter().find(|file| file.is_blank()).map(RuleFile::name)
    }

    fn definitions(&self) -> Result<Definitions> {
        let mut types = std::collections::BTreeMap::new();
        for (name, kind) in self.0.iter().flat_map(|file| &file.definitions.dimensions) {
            let agrees = types.insert(name, kind).is_none_or(|other| other == kind);
            anyhow::ensure!(agrees, "the files give the dimension {name:?} different types; make them agree");
        }
        Ok(self.0.iter().flat_map(|file| Definition::all(&file.definitions)).collect())
    }

    pub fn to_message(&self) -> Result<v1::Definitions> {
        Ok(v1::Definitions::from(&self.definitions()?))
    }

    /// Adds the file and line to a node's refusal that is about one of the items.
    pub fn locate(&self, error: CallError) -> anyhow::Error {
        let place = error.0.get_details_error_info().and_then(|info| {
            let kind =
                Kind::ALL.into_iter().find(|kind| info.metadata.get("kind") == Some(&kind.to_string()))?;
            let path = info.metadata.get("path").into_iter().flat_map(|path| path.split_terminator('/'));
            self.place(kind, info.metadata.get("name")?, &path.map(str::to_owned).collect::<Vec<_>>())
        });
        match place {
            Some(place) => anyhow!("{place}: {error}"),
            None => error.into(),
        }
    }

    fn place(&self, kind: Kind, name: &str, path: &[String]) -> Option<String> {
        let mut places =
            self.0.iter().filter_map(|file| Some((file.name(), file.line_of(kind, name, path)?)));
        places.next_back().map(|(file, line)| format!("{}:{line}", Clean(file)))
    }
}

/// Stops one byte past the limit, which is enough for the parser to refuse it.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[derive(clap::Args)]
pub struct Validate {
    /// A rule file, or - for stdin. Several are checked as one
    #[arg(long, short, required = true)]
    file: Vec<PathBuf>,
    /// Do not check the rules and templates that are named, since other files define some of them
    #[arg(long)]
    partial: bool,
}

impl Validate {
    pub(super) fn run(self, format: Format) -> Result<()> {
        let files = RuleFiles::read(&self.file)?;
        let all = files.definitions()?;
        if !self.partial
            && let Err(clash) = all.check(&RuleBook::default())
        {
            let subject = all.subject_of(&clash);
            let place = files.place(subject.kind, &subject.name, &clash.invalid.path).unwrap_or_default();
            return Err(anyhow!("{place}: {clash}"));
        }

        let (templates, tenants) = (all.templates.len(), all.tenants.len());
        if format == Format::Json {
            let rules: Vec<_> =
                all.rules.iter().map(|rule| json!({"name": rule.name, "allows": describe(rule)})).collect();
            output::print_json(
                &json!({"rules": rules, "template_count": templates, "tenant_count": tenants}),
            );
            return Ok(());
        }
        for rule in &all.rules {
            outln!("{}: {}", Clean(&rule.name), Clean(describe(rule)));
        }
        let rules = count(all.rules.len(), "rule");
        outln!("Valid: {rules}, {} and {}.", count(templates, "template"), count(tenants, "tenant"));
        Ok(())
    }
}
