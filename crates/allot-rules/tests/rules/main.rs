//! The rule file and the matcher, through the crate's public API.

mod bad_files;
mod files;
mod limits;
mod matching;
mod naive;
mod random_books;

use allot_rules::{Definitions, RuleBook, file};

const EVERYTHING: &str = include_str!("everything.yaml");

/// Parses and checks a file that stands alone. An error is given as its user would see it.
fn load(bytes: impl AsRef<[u8]>) -> Result<Definitions, String> {
    let file = file::parse("rules.yaml", bytes.as_ref()).map_err(|error| error.to_string())?;
    file.check_references(&RuleBook::default()).map_err(|error| error.to_string())?;
    Ok(file.definitions)
}
