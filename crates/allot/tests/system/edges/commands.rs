//! `allot check`, `allot load`, and the example edge in Python.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{repository, tool};
use crate::harness::{Deployment, assert_contains, free_ports, run};

const RULES: &str = "
rules:
  - {name: tenant, service: directory, per: [tenant], limit: 10/hour}
  - {name: tokens, service: llm, unit: tokens, limit: 100/hour}
  - {name: large, service: search, limit: 100k/s}
";

#[test]
fn check_says_the_verdict_in_words_in_json_and_in_its_exit_code() {
    let deployment = Deployment::of_size(1, 1, RULES);
    let check = |flags: &str| deployment.allot(&format!("check {flags}"));
    assert_eq!(check("--service directory --cost 10 --peek tenant=a --output json").json()["allowed"], true);
    assert_contains(&check("--service directory --cost 10 tenant=a").ok(), &["allowed", r#""tenant";r=0"#]);
    let refused = check("--service directory tenant=a");
    assert_eq!(refused.code, Some(3));
    assert_contains(&refused.stdout, &["refused by tenant (limit); retry in ", "retry-after: "]);
    let hopeless: Value =
        serde_json::from_str(&check("--service llm --costs tokens=101 -o json").stdout).unwrap();
    assert_eq!((&hopeless["reason"], hopeless.get("retry_after_ms")), (&json!("cost_too_large"), None));

    let (nowhere, edge) = (format!("127.0.0.1:{}", free_ports()), &deployment.edges[0].grpc);
    check(&format!("--service s --edge {nowhere},{edge}")).ok();
    check(&format!("--service s --edge {nowhere}")).fails_with(&["cannot connect", "--edge"]);
    check(&format!("--service s --edge {}", deployment.nodes[0].grpc))
        .fails_with(&["not the gRPC port of an edge"]);
    check("--service s a=1 a=2").fails_with(&["given twice"]);
}

#[test]
fn load_reports_what_the_edges_did() {
    let deployment = Deployment::of_size(1, 2, RULES);
    let outcome =
        deployment.allot("load --service directory --rate 40 --duration 1500ms tenant=a --output json");
    assert_contains(&outcome.stderr, &[" admitted, ", " refused, 0 errors"]);
    let report = outcome.json();
    let counts =
        ["offered", "admitted", "refused", "errors", "worst_10s_window"].map(|key| report[key].as_u64());
    assert_eq!(counts, [60, 10, 50, 0, 10].map(Some));
    assert_eq!(report["refused_by_rule"], json!({"tenant": 50}));
    assert!(report["latency_us"]["p50"].as_u64() > Some(0));

    let text = deployment.allot("load --service directory --rate 600/min --duration 200ms tenant=a").ok();
    assert_contains(&text, &["2 by tenant", "worst 10 s window  0 admitted", "p99"]);
    deployment.allot("load --service= --rate 1 --duration 1s").fails_with(&["names no service"]);
}

#[test]
fn the_python_edge_leases_in_bulk_shares_the_limit_and_fails_open() {
    let mut deployment = Deployment::of_size(1, 1, RULES);
    let (stubs, node) = (deployment.path(""), deployment.nodes[0].grpc.clone());
    let mut protoc = Command::new(tool("python"));
    protoc.args(["-m", "grpc_tools.protoc", "-I."]);
    let files = std::fs::read_dir(repository("proto/allot/v1")).unwrap();
    protoc.args(files.map(|file| Path::new("allot/v1").join(file.unwrap().file_name())));
    run(protoc.current_dir(repository("proto")).arg(format!("--python_out={}", stubs.display()))).ok();
    let edge = |flags: &str| {
        let mut python = Command::new(tool("python"));
        python
            .env("PYTHONPATH", &stubs)
            .env("no_proxy", "127.0.0.1")
            .arg(repository("docs/examples/edge.py"));
        run(python.args(["--addr", &node, "--timeout", "60"]).args(flags.split(' '))).json()
    };

    deployment.allot("check --service directory --cost 3 tenant=a").ok();
    let small = edge("--service directory --requests 50 tenant=a");
    assert_eq!(
        [&small["admitted"], &small["refused_by"], &small["outage"]],
        [&json!(7), &json!(["tenant"]), &json!(0)]
    );
    let large = edge("--service search --requests 5000");
    assert_eq!((large["admitted"].as_u64(), large["outage"].as_u64()), (Some(5000), Some(0)));
    assert!(large["calls"].as_u64() < Some(500), "{large}");

    deployment.nodes[0].process.kill();
    assert_eq!(edge("--service directory --requests 50 tenant=a")["outage"], 50);
}
