//! What a region promises when processes die, and when rules change.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Deployment, Server, check, eventually, get_status};

const RULES: &str = "
rules:
  - {name: hourly, service: hourly, per: [key], limit: 10/hour}
  - {name: roomy, service: roomy, limit: 100000/s}
  - {name: strict, service: strict, per: [key], limit: 10/hour, on_outage: closed}
";

fn request(service: &str, key: impl ToString) -> Value {
    json!({"service": service, "dimensions": {"key": key.to_string()}})
}

/// Only a leader can admit a new key of a closed rule.
fn wait_for_grants(edge: &Server) {
    static KEYS: AtomicU64 = AtomicU64::new(0);
    eventually("a grant", || edge.allows(&request("strict", KEYS.fetch_add(1, SeqCst))).then_some(()));
}

#[test]
fn a_small_limit_is_exact_and_survives_the_death_of_everything() {
    let mut region = Deployment::start(RULES);
    let admitted: Vec<_> =
        (0..16).map(|call| region.edges[call % 2].allows(&request("hourly", "a"))).collect();
    assert_eq!(admitted, [&[true; 10][..], &[false; 6]].concat());

    region.nodes.iter_mut().chain(&mut region.edges).for_each(|server| server.process.kill());
    region.nodes.iter_mut().chain(&mut region.edges).for_each(|server| server.process.restart());
    region.nodes.iter_mut().chain(&mut region.edges).for_each(Server::wait_until_ready);
    for edge in &region.edges {
        let verdict = edge.check(&request("hourly", "a"));
        assert_eq!((&verdict["allowed"], &verdict["reason"]), (&json!(false), &json!("limit")), "{verdict}");
        assert!(edge.allows(&request("hourly", "b")));
    }
}

/// Runs `faults` while both edges get requests that are well within their limit, none of which may fail.
pub fn under_load(region: &mut Deployment, faults: impl FnOnce(&mut Deployment)) {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (stop, sent) = (AtomicBool::new(false), AtomicU64::new(0));
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        for address in region.edges.iter().map(|edge| edge.http.clone()) {
            let (stop, sent) = (&stop, &sent);
            scope.spawn(move || {
                while !stop.load(SeqCst) {
                    let verdict = check(&address, &json!({"service": "roomy"}));
                    assert_eq!(verdict["allowed"], true, "{verdict}");
                    sent.fetch_add(1, SeqCst);
                    std::thread::sleep(Duration::from_millis(10));
                }
            });
        }
        let wait_for_traffic = || {
            let before = sent.load(SeqCst);
            eventually("traffic", || (sent.load(SeqCst) > before + 40).then_some(()));
        };
        wait_for_traffic();
        faults(region);
        wait_for_traffic();
    });
}

#[test]
fn killing_the_leader_under_load_fails_no_request() {
    let mut region = Deployment::start(RULES);
    under_load(&mut region, |region| {
        let old = region.leader();
        region.nodes[old].process.kill();
        region.edges.iter().for_each(wait_for_grants);
        assert_ne!(region.leader(), old);
    });
}

#[test]
fn with_no_nodes_edges_decide_by_on_outage_and_then_recover() {
    let mut region = Deployment::of_size(3, 0, RULES);
    let mut edge = region.start_edge(&["--ask-timeout", "500ms"]);
    edge.wait_until_ready();
    region.nodes.iter_mut().for_each(|node| node.process.kill());

    assert_eq!(edge.check(&request("strict", "new"))["reason"], "outage");
    assert_eq!((0..15).filter(|_| edge.allows(&request("hourly", "new"))).count(), 10);
    assert_eq!(get_status(&edge.http, "/healthz"), Some(200));

    region.nodes[0].process.restart();
    eventually("a node that is alive", || get_status(&region.nodes[0].http, "/healthz"));
    assert_eq!(get_status(&region.nodes[0].http, "/readyz"), Some(503), "one node of three is not ready");
    region.nodes[1].process.restart();
    wait_for_grants(&edge);
}

#[test]
fn a_rule_applied_through_a_follower_reaches_every_edge_and_a_bad_file_changes_nothing() {
    let region = Deployment::start(RULES);
    let apply = |rules: &str| {
        region.write("change.yaml", rules);
        let follower = &region.nodes[region.follower()].grpc;
        region.allot(&format!("apply -f change.yaml --enforce --reason test --addr {follower}"))
    };
    apply("rules: [{name: shut, service: shut, limit: 0/s}]").ok();
    for edge in &region.edges {
        eventually("the new rule", || {
            (edge.check(&json!({"service": "shut"}))["rule"] == "shut").then_some(())
        });
    }

    let before = region.allot("export").ok();
    let bad =
        "rules:\n  - {name: shut, service: shut, limit: 5/s}\n  - {name: other, service: other, limt: 5/s}\n";
    apply(bad).fails_with(&["change.yaml:3", "limt", "limit"]);
    assert_eq!(region.allot("export").ok(), before);
    assert!(region.edges.iter().all(|edge| !edge.allows(&json!({"service": "shut"}))));
}
