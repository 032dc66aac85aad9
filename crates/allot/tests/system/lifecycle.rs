//! A rule's life, from the command line to the verdicts of edges.

use serde_json::{Value, json};

use crate::harness::{Deployment, allot, assert_contains, eventually, run};

pub const PLANS: &str = "
rules:
  - {name: api, service: directory, per: [tenant], limit: 3/hour}
templates:
  - {name: free, limits: {api: 1/hour}}
  - {name: premium, limits: {api: 50/hour}}
tenants:
  - {name: contoso, template: premium}
";

pub fn request(tenant: &str, cost: u64) -> Value {
    json!({"service": "directory", "dimensions": {"tenant": tenant}, "cost": cost, "peek": true})
}

/// Waits until the most that every edge would let the tenant spend at once is `burst`.
#[track_caller]
pub fn wait_for_burst(deployment: &Deployment, tenant: &str, burst: u64) {
    for edge in &deployment.edges {
        eventually(&format!("a burst of {burst} for {tenant}"), || {
            (edge.allows(&request(tenant, burst)) && !edge.allows(&request(tenant, burst + 1))).then_some(())
        });
    }
}

pub fn history(deployment: &Deployment, kind_and_name: (&str, &str)) -> Vec<Value> {
    let (kind, name) = kind_and_name;
    deployment.allot(&format!("{kind} history {name} -o json")).json()["records"].as_array().unwrap().clone()
}

#[test]
fn a_change_is_tried_in_shadow_promoted_rolled_back_and_deleted() {
    let mut deployment = Deployment::empty();
    deployment.settings = "heartbeat: 300ms\n".to_owned();
    let deployment = deployment.launch(3, 2, PLANS);
    let follower = &deployment.nodes[deployment.follower()].grpc;
    let on_follower = |line: &str| deployment.allot(&format!("{line} --addr {follower} --user alice"));

    deployment.write("rules.yaml", &PLANS.replace("3/hour", "2/hour"));
    let preview = on_follower("apply -f rules.yaml --dry-run").ok();
    assert_contains(
        &preview,
        &["change rule api", "-     limit: 3/h", "+     limit: 2/h", "Nothing was changed"],
    );
    assert_eq!(history(&deployment, ("rule", "api")).len(), 1);

    let next_command = format!("allot rule promote --addr {follower} api");
    assert_contains(&on_follower("apply -f rules.yaml").ok(), &["not enforced", &next_command]);
    assert_contains(&on_follower("apply -f rules.yaml").ok(), &["No changes", "not enforced", &next_command]);
    wait_for_burst(&deployment, "anyone", 3);

    on_follower("rule promote api").fails_with(&["of the required 24h", "--force"]);
    on_follower("rule promote api --force").fails_with(&["--reason"]);
    on_follower("rule promote -f rules.yaml --force --reason agreed").ok();
    wait_for_burst(&deployment, "anyone", 2);

    on_follower("rule rollback api --to 1").ok();
    wait_for_burst(&deployment, "anyone", 3);
    assert_contains(&on_follower("rule diff api 2 v3").ok(), &["-     limit: 2/h", "+     limit: 3/h"]);

    on_follower("rule delete api").fails_with(&["--reason"]);
    on_follower("rule delete api --reason retired").ok();
    eventually("the deletion", || deployment.edges[0].allows(&request("contoso", 1_000)).then_some(()));
    on_follower("rule get api").fails_with(&["was deleted"]);
    on_follower("rule rollback api --to 3").ok();
    wait_for_burst(&deployment, "contoso", 50);

    let records = history(&deployment, ("rule", "api"));
    let lines: Vec<_> =
        records[1..].iter().map(|it| json!([it["action"], it["forced"], it["stamp"]["reason"]])).collect();
    let expected = json!([
        ["ACTION_CHANGE", false, ""],
        ["ACTION_PROMOTE", true, "agreed"],
        ["ACTION_ROLLBACK", false, ""],
        ["ACTION_DELETE", false, "retired"],
        ["ACTION_ROLLBACK", false, ""],
    ]);
    assert_eq!(json!(lines), expected);
    assert!(records[1..].iter().all(|record| record["stamp"]["author"] == "alice"));
}

#[test]
fn tenants_are_raised_at_once_and_lowered_in_shadow() {
    let deployment = Deployment::of_size(1, 1, PLANS);
    deployment.allot("tenant set tailspin --template free").ok();
    wait_for_burst(&deployment, "tailspin", 1);
    deployment.allot("tenant set tailspin --override api=20/hour").ok();
    wait_for_burst(&deployment, "tailspin", 20);

    let lowered = deployment.allot("tenant set tailspin --override api=10/hour").ok();
    assert_contains(&lowered, &["not enforced", "allot tenant promote"]);
    let limit = &deployment.allot("tenant get tailspin -o json").json()["limits"][0];
    assert_eq!(limit["enforced"]["origin"], "ORIGIN_TENANT_OVERRIDE");
    assert_eq!(
        [&limit["enforced"]["limit"]["rate"], &limit["shadow"]["limit"]["rate"]],
        ["20/hour", "10/hour"]
    );
    deployment.allot("tenant promote tailspin").ok();
    wait_for_burst(&deployment, "tailspin", 10);

    deployment.allot("tenant set tailspin --template premum").fails_with(&["did you mean `premium`"]);
    deployment.allot("template delete free --reason unused").fails_with(&["tailspin"]);
    deployment.allot("tenant delete tailspin").ok();
    wait_for_burst(&deployment, "tailspin", 3);
}

#[test]
fn a_bucket_keeps_what_was_spent_through_changes_until_it_is_reset() {
    let deployment = Deployment::of_size(1, 2, PLANS);
    let spend = json!({"service": "directory", "dimensions": {"tenant": "anyone"}});
    let admitted = || (0..8).filter(|turn| deployment.edges[turn % 2].allows(&spend)).count();
    assert_eq!(admitted(), 3);
    let bucket = deployment.allot("bucket get api tenant=anyone -o json").json();
    assert_eq!([&bucket["enforced"]["used"], &bucket["enforced"]["remaining"]], [3, 0]);

    deployment.enforce(&PLANS.replace("3/hour", "5/hour")).ok();
    wait_for_burst(&deployment, "someone-else", 5);
    assert_eq!(admitted(), 2);

    assert_contains(&deployment.allot("bucket reset api tenant=anyone").ok(), &["5 of 5 left"]);
    wait_for_burst(&deployment, "anyone", 5);
    assert_eq!(admitted(), 5);
    deployment.allot("bucket get api").fails_with(&["tenant=VALUE"]);
}

#[test]
fn files_apply_whole_prune_by_source_and_export_back() {
    let deployment = Deployment::of_size(1, 0, "rules: [{name: by-hand, service: s, limit: 1/s}]");
    deployment.write("plans.yaml", PLANS);
    deployment.write(
        "more.yaml",
        "rules: [{name: more, service: s, limit: 1/s}]\ntenants:\n  - name: t\n    template: fre\n",
    );
    let both = "-f plans.yaml -f more.yaml";
    for command in ["validate", "apply"] {
        deployment.allot(&format!("{command} {both}")).fails_with(&["more.yaml:4:", "did you mean `free`"]);
    }
    let names = || {
        let listed = deployment.allot("rule list -o json").json();
        listed["items"].as_array().unwrap().iter().map(|item| item["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(names(), ["by-hand"]);

    deployment.write("more.yaml", "rules: [{name: more, service: s, limit: 1/s}]");
    deployment.allot(&format!("apply {both} --source git --enforce --reason launch")).ok();
    assert_contains(&deployment.allot("apply -f plans.yaml --source git").ok(), &["No changes"]);
    assert_contains(
        &deployment.allot("apply -f plans.yaml --source git --prune").ok(),
        &["delete rule more"],
    );
    deployment.write("truncated.yaml", "");
    deployment.allot("apply -f truncated.yaml --source git --prune").fails_with(&["is empty"]);
    assert_eq!(names(), ["api", "by-hand"]);

    deployment.write("plans.yaml", &PLANS.replace("3/hour", "2/hour").replace("50/hour", "40/hour"));
    deployment.allot("apply -f plans.yaml").ok();
    deployment.allot("override set api --multiply 2 --ttl 1h --reason surge").ok();
    for deleted in [false, true] {
        if deleted {
            deployment.allot("rule delete api --reason retired").ok();
        }
        for format in ["text", "json"] {
            deployment.write("export", &deployment.allot(&format!("export -o {format}")).ok());
            deployment.allot("validate -f export").ok();
            assert_contains(&deployment.allot("apply -f export").ok(), &["No changes"]);
        }
    }
}

#[test]
fn validate_needs_no_cluster_and_other_commands_say_that_there_is_none() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../cluster/rules/directory.yaml");
    let described = run(allot().args(["validate", "-f", example])).ok();
    assert_contains(&described, &["directory-tenant: ", "Valid: 3 rules, 4 templates and 4 tenants."]);
    run(allot().args(["validate", "-f", "absent.yaml"])).fails_with(&["cannot read absent.yaml"]);
    let nobody = format!("127.0.0.1:{}", crate::harness::free_ports());
    run(allot().args(["rule", "list", "--addr", &nobody])).fails_with(&["cannot connect", &nobody, "--addr"]);
}

#[test]
fn what_other_people_wrote_cannot_drive_a_terminal() {
    const HOSTILE: &str = "x\u{1b}[2J\u{9b}0m\u{202e}\r\nFORGED'$(id)";
    let deployment = Deployment::of_size(1, 0, PLANS);
    let key = format!("tenant={HOSTILE}");
    let described = json!({"rules": [{"name": "d", "service": "s", "limit": "1/s", "description": HOSTILE}]});
    deployment.write("hostile.json", &described.to_string());
    let by_them = ["--user", HOSTILE, "--reason", HOSTILE];
    let run_with = |words: &[&str], more: &[&str]| run(deployment.command().args(words).args(more));
    run_with(&["tenant", "set", "contoso", "--template", "free"], &by_them).ok();
    run_with(&["override", "set", "api", "--disable", "--ttl", "1h"], &by_them).ok();

    let mut printed = String::new();
    for words in [
        &["tenant", "set", HOSTILE, "--override", "api=1/hour"][..],
        &["override", "set", "api", "--disable", "--ttl", "1h", "--reason", "r", "--key", &key],
        &["apply", "-f", "hostile.json", "--source", HOSTILE],
        &["rule", "get", "d"],
        &["rule", "get", HOSTILE],
        &["rule", "history", "api"],
        &["tenant", "get", "contoso"],
        &["tenant", "history", "contoso"],
        &["tenant", "list"],
        &["override", "list"],
        &["bucket", "get", "api", &key],
        &["bucket", "reset", "api", &key, "--reason", HOSTILE],
        &["export"],
    ] {
        for format in ["text", "json"] {
            let outcome = run_with(words, &["-o", format]);
            printed += &(outcome.stdout + &outcome.stderr);
        }
    }
    printed += &deployment.nodes[0].process.log();
    assert!(printed.matches("FORGED").count() > 20, "{printed}");
    assert!(!printed.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')), "{printed:?}");
    assert!(!printed.contains("\nFORGED"), "{printed}");
    let stamp = &history(&deployment, ("tenant", "contoso"))[1]["stamp"];
    assert_eq!([&stamp["author"], &stamp["reason"]], [HOSTILE; 2]);
}
