//! Emergency overrides, also when the region is in trouble.

use serde_json::Value;

use crate::harness::{Deployment, assert_contains, eventually};
use crate::lifecycle::{PLANS, request, wait_for_burst};

fn set(deployment: &Deployment, flags: &str) -> Value {
    deployment.allot(&format!("override set {flags} --reason incident -o json")).json()["override"].clone()
}

#[test]
fn an_override_scales_blocks_or_lifts_a_limit_until_it_is_cleared() {
    let deployment = Deployment::start(PLANS);
    let follower = &deployment.nodes[deployment.follower()].grpc;
    let doubled = set(&deployment, &format!("api --multiply 2 --ttl 1h --addr {follower}"));
    assert_eq!(doubled["replicated"], true);
    wait_for_burst(&deployment, "contoso", 100);

    set(&deployment, "--all-rules --key tenant=abuser --limit 0/s --ttl 1h");
    eventually("the block", || (!deployment.edges[0].allows(&request("abuser", 1))).then_some(()));
    wait_for_burst(&deployment, "anyone", 6);

    let lower = "override set api --limit 10/hour --ttl 1h --reason incident";
    deployment.allot(lower).fails_with(&["contoso", "premium", "--yes"]);
    deployment.allot("override set api --disable --reason incident").fails_with(&["--ttl"]);
    deployment.allot("override set api --disable --ttl 25h --reason incident").fails_with(&["at most 24h"]);
    deployment.allot("override set api --disable --ttl 1h").fails_with(&["--reason"]);
    deployment.allot("override set api --disable --ttl 1h --reason r --region mars").fails_with(&["mars"]);

    let id = doubled["id"].as_str().unwrap();
    assert_contains(&deployment.allot(&format!("override extend {id} --ttl 2h")).ok(), &["expires in"]);
    deployment.allot(&format!("override clear {id} --reason over")).ok();
    wait_for_burst(&deployment, "contoso", 50);
    assert!(!deployment.allot("override list").ok().contains(id));
    assert_contains(&deployment.allot("rule history api").ok(), &[id, "extend", "clear", "over"]);

    assert_contains(&deployment.allot(&format!("{lower} --yes")).ok(), &["lowers", "contoso"]);
    wait_for_burst(&deployment, "contoso", 10);
}

#[test]
fn a_node_with_no_quorum_takes_an_override_and_replicates_it_later() {
    let mut deployment = Deployment::start(PLANS);
    let survivor = deployment.follower();
    let others = [(survivor + 1) % 3, (survivor + 2) % 3];
    others.iter().for_each(|node| deployment.nodes[*node].process.kill());

    let answer = deployment.allot("override set api --disable --ttl 1h --reason outage").ok();
    assert_contains(&answer, &["is active", "not replicated yet"]);
    for edge in &deployment.edges {
        eventually("the override", || edge.allows(&request("anyone", 1_000)).then_some(()));
    }
    assert_contains(&deployment.allot("override list").ok(), &["not replicated yet"]);
    deployment.allot("rule list --timeout 1s").fails_with(&["no leader"]);
    assert_contains(&deployment.allot("rule list --stale").ok(), &["3/hour"]);

    others.iter().for_each(|node| deployment.nodes[*node].process.restart());
    let other = deployment.nodes[others[0]].grpc.clone();
    deployment.nodes[others[0]].wait_until_ready();
    let id = eventually("the override on another node", || {
        let listed = deployment.allot(&format!("override list --addr {other} -o json")).json();
        Some(listed["overrides"][0]["id"].as_str()?.to_owned())
    });
    deployment.nodes[survivor].process.kill();
    deployment.allot(&format!("override clear {id}")).ok();
    wait_for_burst(&deployment, "anyone", 3);
}

#[test]
fn an_override_expires_on_an_edge_that_is_cut_off() {
    let mut deployment = Deployment::of_size(1, 1, PLANS);
    let id = set(&deployment, "api --disable --ttl 1h")["id"].as_str().unwrap().to_owned();
    eventually("the override", || deployment.edges[0].allows(&request("anyone", 1_000)).then_some(()));
    deployment.allot(&format!("override extend {id} --ttl 10s")).ok();
    // Updates arrive in order, so an edge that has this one has the new TTL.
    deployment.enforce("rules: [{name: marker, service: marker, limit: 0/s}]").ok();
    eventually("the marker", || {
        (!deployment.edges[0].allows(&serde_json::json!({"service": "marker"}))).then_some(())
    });

    deployment.nodes[0].process.kill();
    eventually("the expiry", || (!deployment.edges[0].allows(&request("anyone", 1_000))).then_some(()));
}
