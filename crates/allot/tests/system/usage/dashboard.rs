use std::process::Command;

use serde_json::json;

use super::RULES;
use crate::harness::{Deployment, Server, run};

/// The tests themselves are in JavaScript, beside the dashboard. scripts/test installs what they need.
#[test]
fn the_dashboard_works_in_a_browser() {
    let mut deployment = Deployment::empty();
    deployment.settings = deployment.settings.replace("min_shadow: 0s", "min_shadow: 1h");
    deployment.start_nodes(3);
    deployment.nodes.iter_mut().for_each(Server::wait_until_ready);
    deployment.edges =
        [(); 2].map(|()| deployment.start_edge(&["--ask-timeout", "10s", "--drain", "0s"])).into();
    deployment.edges.iter_mut().for_each(Server::wait_until_ready);

    let describe = |servers: &[Server]| {
        let describe =
            |server: &Server| json!({"grpc": server.grpc, "http": server.http, "pid": server.process.id()});
        servers.iter().map(describe).collect::<Vec<_>>()
    };
    let fixture = json!({
        "program": env!("CARGO_BIN_EXE_allot"),
        "rules": deployment.write("rules.yaml", RULES),
        "nodes": describe(&deployment.nodes),
        "edges": describe(&deployment.edges),
    });
    let mut node = Command::new("node");
    node.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../allot-server/dashboard"));
    run(node.args(["--test-reporter=spec", "tests/dashboard.js"]).env("ALLOT_FIXTURE", fixture.to_string()))
        .ok();
}
