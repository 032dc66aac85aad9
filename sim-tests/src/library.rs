//! Finds scenarios by name: files, the library, the cells of matrices, and the fuzzer's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::fuzz;
use crate::scenario::{MAX_FILE_BYTES, Scenario, from_yaml, read_text};

/// A scenario's text, not yet parsed.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub text: String,
    /// Where the files that it names are.
    directory: PathBuf,
}

impl Entry {
    pub fn parse(&self) -> Result<Scenario> {
        Scenario::parse(&self.text, &self.directory).with_context(|| self.name.clone())
    }

    fn read(name: String, path: &Path) -> Result<Self> {
        let directory = path.parent().unwrap_or(path).into();
        Ok(Self { name, text: read_text(path, MAX_FILE_BYTES)?, directory })
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn sorted_entries(directory: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries =
        std::fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir() || path.extension().is_some_and(|extension| extension == "yaml"));
    paths.sort();
    Ok(paths
        .into_iter()
        .map(|path| (path.file_stem().unwrap_or_default().display().to_string(), path))
        .collect())
}

/// `scenarios/GROUP/NAME.yaml`, as `GROUP/NAME`.
pub fn scenarios() -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (group, directory) in
        sorted_entries(&root().join("scenarios"))?.into_iter().filter(|it| it.1.is_dir())
    {
        for (name, path) in sorted_entries(&directory)? {
            entries.push(Entry::read(format!("{group}/{name}"), &path)?);
        }
    }
    Ok(entries)
}

/// A scenario with `${variables}`, and axes whose values set them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Matrix {
    template: String,
    /// Each maps the names of its values to the variables that they set. Later axes win.
    axes: Vec<serde_json::Map<String, Value>>,
    /// Entries of `targets`, each for the cells that it selects. Later ones win.
    #[serde(default)]
    targets: Vec<CellTarget>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CellTarget {
    /// Written like a filter.
    #[serde(default)]
    cells: String,
    promise: String,
    at_most: String,
    because: Option<String>,
}

/// `matrices/GROUP.yaml`, as `GROUP/VALUE-VALUE-...`.
pub fn cells() -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (group, path) in sorted_entries(&root().join("matrices"))? {
        let matrix: Matrix =
            from_yaml(&read_text(&path, MAX_FILE_BYTES)?).with_context(|| path.display().to_string())?;
        let mut cells = vec![(Vec::new(), serde_json::Map::new())];
        for axis in &matrix.axes {
            cells = cells
                .iter()
                .flat_map(|cell| axis.iter().map(move |value| (cell.clone(), value)))
                .map(
                    |((mut names, mut variables), (name, value)): ((Vec<&str>, serde_json::Map<_, _>), _)| {
                        names.push(name);
                        variables.extend(value.as_object().cloned().unwrap_or_default());
                        (names, variables)
                    },
                )
                .collect();
        }
        for (names, variables) in cells {
            let name = format!("{group}/{}", names.join("-"));
            let text = matrix.fill(&name, &variables).with_context(|| name.clone())?;
            entries.push(Entry { name, text, directory: root().join("matrices") });
        }
    }
    Ok(entries)
}

impl Matrix {
    fn fill(&self, name: &str, variables: &serde_json::Map<String, Value>) -> Result<String> {
        let mut text = self.template.clone();
        // Backwards, so that a value may use the variables of earlier axes.
        for (variable, value) in variables.iter().rev() {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            text = text.replace(&format!("${{{variable}}}"), value.trim_end());
        }
        ensure!(!text.contains("${"), "a variable has no value in:\n{text}");
        let targets = self.targets.iter().filter(|target| is_selected(name, target.cells.split_whitespace()));
        let targets: BTreeMap<_, _> = targets
            .map(|it| (&it.promise, serde_json::json!({"at_most": it.at_most, "because": it.because})))
            .collect();
        Ok(text + &serde_saphyr::to_string(&BTreeMap::from([("targets", targets)]))?)
    }
}

/// A name must match every filter. A filter is whole words of the name, or several choices with commas.
pub fn is_selected<'a>(name: &str, filters: impl IntoIterator<Item = &'a str>) -> bool {
    let words = |text: &str| format!("-{}-", text.trim_matches(['/', '-']).replace('/', "-"));
    filters.into_iter().all(|filter| filter.split(',').any(|choice| words(name).contains(&words(choice))))
}

/// The scenario that the fuzzer makes from a seed. It is run with the same seed.
pub fn fuzzed(seed: u64) -> Entry {
    Entry { name: "fuzz".into(), text: fuzz::scenario(seed), directory: root().into() }
}

/// The same, with several regions.
pub fn fuzzed_regions(seed: u64) -> Entry {
    Entry { name: "fuzz-regions".into(), text: fuzz::regions::scenario(seed), directory: root().into() }
}

/// A file, `fuzz`, `fuzz-regions`, or a name that `scripts/sim list` prints.
pub fn find(name: &str, seed: u64) -> Result<Entry> {
    let path = Path::new(name);
    match name {
        "fuzz" => return Ok(fuzzed(seed)),
        "fuzz-regions" => return Ok(fuzzed_regions(seed)),
        _ => {}
    }
    if path.is_file() || path.extension().is_some() {
        return Entry::read(name.into(), path);
    }
    let found = scenarios()?.into_iter().chain(cells()?).find(|entry| entry.name == name);
    found.with_context(|| format!("{name} is neither a file nor a scenario that `scripts/sim list` names"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scenario_parses_and_says_what_it_is_for() {
        for entry in scenarios()
            .unwrap()
            .into_iter()
            .chain(cells().unwrap())
            .chain((0..200).flat_map(|seed| [fuzzed(seed), fuzzed_regions(seed)]))
        {
            let scenario = entry.parse().unwrap_or_else(|error| panic!("{error:#}\n{}", entry.text));
            assert!(!scenario.description.is_empty(), "{}", entry.name);
        }
    }

    #[test]
    fn filters_match_whole_words() {
        let name = "matrix/100s-10e-95-even";
        assert!(is_selected(name, ["matrix/", "10e-95", "skewed,even"]));
        assert!(!is_selected(name, ["10e", "skewed"]));
        assert!(!is_selected(name, ["00s"]));
    }
}
