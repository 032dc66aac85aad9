use serde_json::json;

use super::{RULES, pair, post, request, scraped, send, usage_of, wait_for_counts};
use crate::harness::{Deployment, Server, eventually};

fn wait_for_metric(node: &Server, expected: (u64, u64)) {
    let committed = || scraped(node, "allot_region_requests_total", "per-tenant");
    eventually("the rollup", || (committed().0 + committed().1 >= expected.0 + expected.1).then_some(()));
    assert_eq!(committed(), expected);
}

#[test]
fn counts_are_exact_through_a_killed_leader_a_departed_edge_and_a_restart() {
    let mut deployment = Deployment::of_size(3, 3, RULES);
    assert_eq!(send(&deployment.edges, &request("contoso"), 200), (50, 150));
    wait_for_metric(&deployment.nodes[0], (50, 150));

    // The leader dies with reports that it has acknowledged and not yet logged.
    let leader = deployment.leader();
    assert_eq!(send(&deployment.edges, &request("tailspin"), 60), (5, 55));
    wait_for_counts(&deployment, "per-tenant", (55, 205));
    deployment.nodes[leader].process.kill();
    let during = send(&deployment.edges, &request("fabrikam"), 90);
    let mut expected = (55 + during.0, 205 + during.1);
    wait_for_counts(&deployment, "per-tenant", expected);

    let why = deployment.allot("why tenant=tailspin --output json").json();
    assert_eq!((&why["throttled"], &why["coverage"]["gaps"]), (&json!(55), &json!([])));
    eventually("the edges' own metrics", || {
        let each =
            deployment.edges.iter().map(|edge| scraped(edge, "allot_edge_requests_total", "per-tenant"));
        (each.fold((0, 0), |sum, edge| (sum.0 + edge.0, sum.1 + edge.1)) == expected).then_some(())
    });

    let last = send(&deployment.edges[..1], &request("northwind"), 30);
    deployment.edges[0].process.terminate();
    expected = (expected.0 + last.0, expected.1 + last.1);
    wait_for_counts(&deployment, "per-tenant", expected);
    wait_for_counts(&deployment, "cap", (expected.0, 0));
    wait_for_metric(&deployment.nodes[(leader + 1) % 3], expected);

    deployment.edges.iter_mut().for_each(|edge| edge.process.kill());
    deployment.nodes.iter_mut().for_each(|node| node.process.restart());
    deployment.nodes.iter_mut().for_each(Server::wait_until_ready);
    let usage = wait_for_counts(&deployment, "per-tenant", expected);
    assert_eq!(usage["keys"][0]["key"], json!([{"dimension": "tenant", "value": "contoso"}]));
    assert_eq!(
        (pair(&usage["keys"][0]["counts"]), &usage["keys"][0]["throttled_share"]),
        ((50, 150), &json!(0.75))
    );
}

#[test]
fn shadow_missing_dimensions_and_acquire_are_counted() {
    let deployment = Deployment::of_size(1, 2, RULES);
    assert_eq!(send(&deployment.edges, &request("contoso"), 40), (40, 0));
    let trial = wait_for_counts(&deployment, "trial", (10, 30));
    assert_eq!((&trial["shadow"], &trial["throttled_keys"]), (&json!(true), &json!(1)));
    let logs = || deployment.edges.iter().map(|edge| edge.process.log()).collect::<String>();
    eventually("a line in an edge's log", || {
        logs().lines().find(|it| it.contains("would throttle") && it.contains("tenant=contoso")).map(drop)
    });

    assert_eq!(send(&deployment.edges, &json!({"service": "auth"}), 4), (0, 4));
    assert_eq!(send(&deployment.edges, &json!({"service": "auth", "peek": true}), 1), (0, 1));
    assert_eq!(
        send(&deployment.edges, &json!({"service": "auth", "dimensions": {"user": "ada"}}), 2),
        (2, 0)
    );
    assert_eq!(wait_for_counts(&deployment, "login", (2, 4))["counts"]["missing_dimension"], 4);
    assert_eq!(wait_for_counts(&deployment, "by-address", (0, 2))["counts"]["missing_dimension"], 2);

    let acquire =
        json!({"service": "directory", "dimensions": {"tenant": "adatum"}, "tokens": 30}).to_string();
    let granted =
        [(); 2].map(|()| post(&deployment.nodes[0], "LeaseService/Acquire", &acquire).1["granted"].clone());
    assert_eq!(granted, [20, 0]);
    assert_eq!(pair(&usage_of(&deployment, "per-tenant")["counts"]), (60, 1));
    assert_eq!(pair(&usage_of(&deployment, "trial")["counts"]), (20, 40));
}

#[test]
fn a_node_that_is_stopped_logs_what_it_was_told() {
    let mut deployment = Deployment::of_size(1, 1, RULES);
    assert_eq!(send(&deployment.edges, &request("tailspin"), 9), (5, 4));
    deployment.edges[0].process.terminate();
    deployment.nodes[0].process.terminate();
    deployment.nodes[0].process.restart();
    deployment.nodes[0].wait_until_ready();
    wait_for_counts(&deployment, "per-tenant", (5, 4));
}
