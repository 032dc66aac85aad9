//! `allot dev`.

use std::fs;
use std::process::Command;

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::harness::{
    Deployment, Process, Signal, assert_contains, check, eventually, free_ports, get_status,
};

/// Starts it in `place`, which only lends its directory, and waits for `endpoints.json`.
fn start(place: &Deployment, base_port: u16) -> (Process, Value) {
    let mut command = place.command();
    command.args("dev --rules rules.yaml --data-dir data --edges 1 --ask-timeout 10s --base-port".split(' '));
    command.arg(base_port.to_string());
    let mut dev = Process::start(command, &place.path("dev.log"));
    let endpoints = eventually("endpoints.json", || {
        assert!(dev.is_running());
        fs::read(place.path("data/endpoints.json")).ok()
    });
    (dev, serde_json::from_slice(&endpoints).unwrap())
}

fn http_addresses(endpoints: &Value) -> impl Iterator<Item = &str> {
    let processes = ["nodes", "edges"].into_iter().flat_map(|kind| endpoints[kind].as_array().unwrap());
    processes.map(|process| process["http"].as_str().unwrap())
}

#[test]
fn it_runs_a_region_leaves_the_dead_alone_and_carries_on_with_its_data() {
    let (place, base_port) = (Deployment::empty(), free_ports());
    place.write("rules.yaml", "rules: [{name: once, service: once, limit: 1/hour}]");
    let (mut dev, endpoints) = start(&place, base_port);
    assert_eq!(endpoints["nodes"][2]["grpc"], format!("127.0.0.1:{}", base_port + 4));
    assert_eq!(endpoints["edges"][0]["http"], format!("127.0.0.1:{}", base_port + 7));
    assert_eq!((&endpoints["edges"][0]["region"], &endpoints["coordinators"]), (&json!("r1"), &json!([])));
    let allows = |endpoints: &Value| {
        check(endpoints["edges"][0]["http"].as_str().unwrap(), &json!({"service": "once"}))["allowed"] == true
    };
    assert!(allows(&endpoints) && !allows(&endpoints));
    place.allot(&format!("dev --base-port {base_port}")).fails_with(&["cannot listen", "--base-port"]);
    place.allot(&format!("dev --data-dir data --base-port {}", free_ports())).fails_with(&["in use"]);

    let node = &endpoints["nodes"][0];
    kill_process(Pid::from_raw(node["pid"].as_i64().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    eventually("the notice", || dev.log().contains("node-1 has ended").then_some(()));
    let http = node["http"].as_str().unwrap();
    assert_eq!(get_status(http, "/healthz"), None);
    let argv: Vec<String> = serde_json::from_value(node["argv"].clone()).unwrap();
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    let revived = Process::start(command, &place.path("revived.log"));
    eventually("the node ready again", || get_status(http, "/readyz").filter(|&status| status == 200));
    drop(revived);

    dev.terminate();
    assert_contains(&dev.log(), &["Allot is ready", "cluster status"]);
    assert!(http_addresses(&endpoints).all(|http| get_status(http, "/healthz").is_none()));

    let (mut dev, endpoints) = start(&place, free_ports());
    assert!(!allows(&endpoints), "the bucket is still empty, on other ports too");
    dev.kill();
    for http in http_addresses(&endpoints) {
        eventually("the orphan stop", || get_status(http, "/healthz").is_none().then_some(()));
    }
}

#[test]
fn a_bad_rule_file_starts_nothing() {
    let place = Deployment::empty();
    place.write("rules.yaml", "rules:\n  - {name: a, service: a, limit: lots}\n");
    let line = format!("dev --rules rules.yaml --data-dir data --base-port {}", free_ports());
    place.allot(&line).fails_with(&["rules.yaml:2"]);
    assert!(!place.path("data").exists());
}
