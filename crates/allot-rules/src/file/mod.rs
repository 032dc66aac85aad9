//! The rule file, which `docs/rules.md` describes: reading it, checking it and writing it.

mod read;
mod tree;
mod words;
mod write;

use std::fmt;

pub use write::{to_json, write};

use crate::bounds::MAX_FILE_BYTES;
use crate::catalog::Kind;
use crate::invalid::printable;
use crate::{Clash, Definitions, RuleBook, Section, TENANT_DIMENSION};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct FileError {
    pub file: String,
    /// Counted from 1. `None` if the fault is in the file as a whole.
    pub line: Option<u32>,
    pub cause: String,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", printable(&self.file), self.cause)
    }
}

/// A [`FileError`] that does not know its file yet.
struct Fault {
    line: Option<u32>,
    cause: String,
}

impl Fault {
    fn at(line: u32, cause: String) -> Self {
        Self { line: Some(line), cause }
    }

    fn in_file(self, file: &str) -> FileError {
        FileError { file: file.to_owned(), line: self.line, cause: self.cause }
    }
}

/// A file whose items are each valid, and have unique names.
#[derive(Clone, Debug)]
pub struct RuleFile {
    pub definitions: Definitions,
    name: String,
    /// Parsed again when a line is wanted, which is rare, and far smaller than its tree.
    source: String,
}

/// Reads YAML or JSON, in UTF-8 or in whatever a byte order mark says. `name` is for errors.
///
/// What the items refer to may be defined elsewhere, so [`RuleFile::check_references`] is a separate step.
pub fn parse(name: &str, bytes: &[u8]) -> Result<RuleFile, FileError> {
    let source = decode(bytes).map_err(|fault| fault.in_file(name))?;
    let definitions = tree::documents(&source).and_then(|documents| read::definitions(&documents));
    let file = RuleFile {
        definitions: definitions.map_err(|fault| fault.in_file(name))?,
        name: name.to_owned(),
        source,
    };
    let tenant_type = file.definitions.dimensions.get(TENANT_DIMENSION).copied().unwrap_or_default();
    file.definitions.check_names(tenant_type).map_err(|clash| file.place(clash))?;
    Ok(file)
}

fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > MAX_FILE_BYTES {
        let cause = format!("the file is larger than {} MiB; split it", MAX_FILE_BYTES >> 20);
        return Err(Fault { line: None, cause });
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // The parser takes a NUL for the end of the file, and would drop the rules after it.
    let is_bad = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    match (1..).zip(text.lines()).find(|(_, line)| line.contains(is_bad)) {
        Some((line, _)) => Err(Fault::at(line, "this is not UTF-8 text; save the file as UTF-8".to_owned())),
        None => Ok(text.into_owned()),
    }
}

impl RuleFile {
    /// Checks that the rules, templates and dimension types that items rely on are here or in `existing`.
    pub fn check_references(&self, existing: &RuleBook) -> Result<(), FileError> {
        self.definitions.check(existing).map_err(|clash| self.place(clash))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has nothing but comments, not even an empty list.
    pub fn is_blank(&self) -> bool {
        self.source.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'))
    }

    /// The line of an item, or of the key at `path` within it.
    pub fn line_of(&self, kind: Kind, name: &str, path: &[String]) -> Option<u32> {
        let Definitions { rules, templates, tenants, .. } = &self.definitions;
        let (section, index) = match kind {
            Kind::Rule => (Section::Rules, rules.iter().position(|it| &*it.name == name)),
            Kind::Template => (Section::Templates, templates.iter().position(|it| &*it.name == name)),
            Kind::Tenant => (Section::Tenants, tenants.iter().position(|it| &*it.name == name)),
            Kind::Dimension => return None,
        };
        self.line(section, index?, path)
    }

    fn line(&self, section: Section, index: usize, path: &[String]) -> Option<u32> {
        let documents = tree::documents(&self.source).ok()?;
        Some(read::items(&documents, section).ok()?.get(index)?.line_of(path))
    }

    fn place(&self, Clash { section, index, first_index, invalid }: Clash) -> FileError {
        let first_line = first_index.and_then(|first| self.line(section, first, &invalid.path));
        let first = first_line.map(|line| format!(" (the first is on line {line})")).unwrap_or_default();
        Fault { line: self.line(section, index, &invalid.path), cause: invalid.cause + &first }
            .in_file(&self.name)
    }
}
