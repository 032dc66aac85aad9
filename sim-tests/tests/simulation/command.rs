//! The command, as someone with a scenario of their own meets it.

use std::fs;

use super::sim;

const SCENARIO: &str = "
duration: 1s
rules: {rules: [{name: limit, service: api, per: [user], limit: 10/hour}]}
traffic: [{service: api, dimensions: {user: \"<script>\\e[2J\"}, count: 12}]
";

/// The exit code, standard output, standard error and the HTML report.
fn run(text: &str) -> (Option<i32>, String, String, String) {
    let directory = tempfile::tempdir().unwrap();
    let (file, page) = (directory.path().join("my scenario.yaml"), directory.path().join("report.html"));
    fs::write(&file, text).unwrap();
    let output = sim(&["run", file.to_str().unwrap(), "--seed", "7", "--report", page.to_str().unwrap()]);
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code(), out, errors, fs::read_to_string(page).unwrap_or_default())
}

#[test]
fn a_failure_says_what_failed_and_how_to_replay_it() {
    let (code, out, ..) = run(&format!("{SCENARIO}expect: [{{admitted: 11}}]"));
    assert_eq!(code, Some(1));
    assert!(out.contains("expectation 1: admitted is 10, not 11"), "{out}");
    assert!(
        out.contains("Replay it with: scripts/sim run '") && out.contains("my scenario.yaml' --seed 7"),
        "{out}"
    );
}

#[test]
fn values_from_a_scenario_stay_text() {
    let (_, out, _, page) = run(SCENARIO);
    assert!(out.contains("user=<script>") && !out.contains('\x1b'), "{out}");
    assert!(page.contains("user=&lt;script&gt;") && !page.contains("<script"));
}

#[test]
fn traffic_that_no_rule_matches_gets_a_warning() {
    let (_, out, ..) = run(&SCENARIO.replace("[{service: api", "[{service: API"));
    assert!(out.contains("warning: 12 requests with service \"API\" matched no enforced limit"), "{out}");
}

#[test]
fn a_rule_that_the_region_refuses_is_an_error_and_not_a_verdict() {
    let (code, _, errors, _) =
        run(&format!("{SCENARIO}timeline: [{{at: 0s, override: {{rule: limt, disable: true, ttl: 1s}}}}]"));
    assert_eq!(code, Some(2));
    assert!(errors.contains("timeline step 1") && errors.contains("limt"), "{errors}");
}
