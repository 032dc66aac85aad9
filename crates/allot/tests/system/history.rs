//! The record of changes: through restarts and compaction, and with writers that race or retry.

use std::thread;

use serde_json::Value;

use crate::harness::{Deployment, assert_contains, eventually, run};
use crate::lifecycle::{PLANS, history};

#[test]
fn the_past_reads_the_same_after_compaction_and_a_crash_of_every_node() {
    let mut deployment = Deployment::empty();
    deployment.settings += "compact_after_entries: 8\n";
    let mut deployment = deployment.launch(3, 0, PLANS);
    let set = deployment.allot("override set api --multiply 2 --ttl 1h --reason surge -o json").json();
    let then = set["override"]["events"][0]["stamp"]["time"].as_str().unwrap();
    let id = set["override"]["id"].as_str().unwrap();
    deployment.allot(&format!("override clear {id}")).ok();
    deployment.enforce(&PLANS.replace("3/hour", "4/hour").replace("50/hour", "60/hour")).ok();
    let retry = "tenant set contoso --template free --idempotency-key invoice-1";
    deployment.allot(retry).ok();
    let last_change = history(&deployment, ("tenant", "contoso"))[1]["revision"].clone();

    let readings = |deployment: &Deployment| {
        [format!("rule get api --at {then}"), "rule history api".to_owned(), format!("export --at {then}")]
            .map(|line| deployment.allot(&format!("{line} --timeout 90s")).ok())
    };
    let before = readings(&deployment);
    for past in [&before[0], &before[2]] {
        assert_contains(past, &["3/hour", "50/hour", id, "multiply by 2", "surge"]);
        assert!(!past.contains("4/hour") && !past.contains("60/hour"), "{past}");
    }
    assert!(!deployment.allot("export --at now").ok().contains(id));
    run(deployment.command().args(["rule", "get", "api", "--at", "2h ago"])).fails_with(&["did not exist"]);

    let nodes = |deployment: &Deployment| deployment.allot("cluster status -o json").json()["nodes"].clone();
    let logged = nodes(&deployment)[deployment.leader()]["applied_index"].as_u64().unwrap();
    let mut signups = 0..;
    eventually("those changes leave every log", || {
        deployment.allot(&format!("tenant set t{}", signups.next()?)).ok();
        let first_kept =
            |node: &Value| node["last_index"].as_u64()?.checked_sub(node["log_entries"].as_u64()?);
        nodes(&deployment).as_array()?.iter().all(|node| first_kept(node) > Some(logged)).then_some(())
    });
    deployment.nodes.iter_mut().for_each(|node| node.process.kill());
    deployment.nodes.iter_mut().for_each(|node| node.process.restart());
    deployment.nodes.iter_mut().for_each(|node| node.wait_until_ready());

    assert_eq!(readings(&deployment), before);
    let retried = deployment.allot(&format!("{retry} -o json")).json();
    assert_eq!((&retried["replayed"], &retried["revision"]), (&Value::Bool(true), &last_change));
}

#[test]
fn of_writers_who_read_the_same_revision_one_wins_and_the_rest_conflict() {
    let deployment = Deployment::of_size(3, 0, PLANS);
    let apply = |writer: usize, flags: &str| {
        deployment
            .write(&format!("{writer}.yaml"), &PLANS.replace("3/hour", &format!("{}/hour", 100 + writer)));
        let node = &deployment.nodes[writer % 3].grpc;
        deployment.allot(&format!("apply -f {writer}.yaml --addr {node} --timeout 90s {flags}"))
    };
    let outcomes = thread::scope(|scope| {
        [0, 1, 2, 3, 4, 5]
            .map(|writer| scope.spawn(move || apply(writer, "--expect-revision 1")))
            .map(|it| it.join().unwrap())
    });
    let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(|outcome| outcome.code == Some(0));
    assert_eq!(won.len(), 1);
    lost.into_iter().for_each(|outcome| outcome.fails_with(&["conflict", "rule `api`", "revision 2"]));
    assert_eq!(history(&deployment, ("rule", "api")).len(), 2);
    deployment.allot("tenant set unrelated --expect-revision 1").ok();
}

#[test]
fn a_write_retried_on_any_node_and_past_a_dead_leader_makes_one_version() {
    let mut deployment = Deployment::of_size(3, 0, PLANS);
    let upgrade = "tenant set tailspin --template premium --idempotency-key order-7 --timeout 90s";
    thread::scope(|scope| {
        for node in &deployment.nodes {
            scope.spawn(|| deployment.allot(&format!("{upgrade} --addr {}", node.grpc)).ok());
        }
    });
    deployment.allot("tenant set tailspin --template free").ok();
    let leader = deployment.leader();
    deployment.nodes[leader].process.kill();

    assert_contains(&deployment.allot(upgrade).ok(), &["Already done, as revision 2"]);
    let templates: Vec<_> = history(&deployment, ("tenant", "tailspin"))
        .iter()
        .map(|it| it["enforced"]["tenant"]["template"].clone())
        .collect();
    assert_eq!(templates, ["premium", "free"]);
    deployment
        .allot(&upgrade.replace("tailspin", "fabrikam"))
        .fails_with(&["already used for a different request"]);
}

#[test]
fn every_node_reads_a_write_that_another_has_just_answered() {
    let deployment = Deployment::of_size(3, 0, PLANS);
    for turn in 0..9 {
        let on_node = |node: usize, line: &str| {
            deployment.allot(&format!("{line} --addr {}", deployment.nodes[node % 3].grpc))
        };
        let revision = on_node(turn, &format!("tenant set t{turn} -o json")).json()["revision"].clone();
        assert_eq!(on_node(turn + 1, &format!("tenant get t{turn} -o json")).json()["revision"], revision);
    }
}
