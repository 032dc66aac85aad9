//! Every promise holds in the library, in a sample of the matrices and on the fuzzer's first seeds.

use sim_tests::batch;
use sim_tests::library::{self, Entry, is_selected};
use sim_tests::promise::Promise;
use sim_tests::report::text::Summary;

const FUZZ_SEEDS: u64 = 60;
/// Later ones that have each found a fault.
const TELLING_SEEDS: [u64; 11] = [74, 130, 366, 369, 472, 613, 648, 665, 688, 690, 983];
const REGIONS_FUZZ_SEEDS: u64 = 15;

fn assert_all_pass(runs: impl Iterator<Item = (Entry, u64)> + Send) -> Summary {
    let (mut summary, mut failures) = (Summary::default(), Vec::new());
    batch::run_all(runs, 1, |report| {
        summary.add(&report);
        failures.extend((!report.passed).then(|| report.to_line()));
        Ok(())
    })
    .unwrap();
    assert!(summary.runs > 0 && failures.is_empty(), "\n{}", failures.join("\n"));
    summary
}

fn selected(entries: Vec<Entry>, filters: &'static str) -> impl Iterator<Item = (Entry, u64)> + Send {
    entries
        .into_iter()
        .filter(move |entry| is_selected(&entry.name, filters.split(' ')))
        .map(|entry| (entry, 1))
}

#[test]
fn the_library_passes_and_puts_every_promise_to_the_test() {
    let summary =
        assert_all_pass(selected(library::scenarios().unwrap(), "examples,faults,field,regions,rules"));
    let untested: Vec<_> =
        Promise::ALL.iter().filter(|promise| !summary.promises.contains_key(promise)).collect();
    assert!(untested.is_empty(), "no scenario reaches {untested:?}");
}

#[test]
fn the_smaller_limits_of_the_matrices_pass_with_ten_edges() {
    assert_all_pass(selected(library::cells().unwrap(), "matrix 10min,100s 10e"));
    assert_all_pass(selected(library::cells().unwrap(), "windows 100s 10e"));
    assert_all_pass(selected(library::cells().unwrap(), "matrix 100s 100e 95 cap"));
}

#[test]
fn random_faults_break_nothing() {
    assert_all_pass((1..=FUZZ_SEEDS).chain(TELLING_SEEDS).map(|seed| (library::fuzzed(seed), seed)));
}

#[test]
fn random_faults_among_regions_break_nothing() {
    assert_all_pass((1..=REGIONS_FUZZ_SEEDS).map(|seed| (library::fuzzed_regions(seed), seed)));
}
