//! What commands, nodes and edges read from files. The rule parser has tests of its own.

use std::fs;

use serde_json::json;

use super::garbler::Garbler;
use super::{RULES, assert_unharmed};
use crate::harness::{Deployment, eventually, get_status};

const SEEDS: u64 = 30;

/// Runs `line` with `file` damaged in one way after another, and returns how many of those it refused.
fn refusals(place: &Deployment, file: &str, line: &str) -> usize {
    let sound = fs::read(place.path(file)).unwrap();
    let is_refused = |seed: &u64| {
        fs::write(place.path(file), Garbler::new(*seed).damaged(&sound)).unwrap();
        let outcome = place.allot(line);
        assert!(matches!(outcome.code, Some(0 | 1)), "{file}, seed {seed}: {outcome:?}");
        _ = fs::remove_dir_all(place.path("node-1"));
        outcome.code == Some(1)
    };
    let refused = (0..SEEDS).filter(is_refused).count();
    fs::write(place.path(file), sound).unwrap();
    refused
}

#[test]
fn the_settings_certificates_and_tokens_of_a_node() {
    let mut place = Deployment::empty();
    for line in
        ["cert ca", "cert issue peer --role peer --host 127.0.0.1", "token create t --role admin --ttl 1h"]
    {
        place.allot(line).ok();
    }
    place.settings +=
        "tls: {ca: certs/ca.pem, cert: certs/peer.pem, key: certs/peer.key}\ntokens: tokens.yaml\n";
    place.write_config(1, 3);
    let check = "serve --config node-1.yaml --check";
    place.allot(check).ok();
    for file in ["node-1.yaml", "tokens.yaml", "certs/ca.pem", "certs/peer.pem", "certs/peer.key"] {
        assert!(refusals(&place, file, check) > SEEDS as usize / 3, "{file}");
    }
}

#[test]
fn a_backup_and_the_rules_that_an_edge_saved() {
    let region = Deployment::of_size(1, 0, RULES);
    region.allot("cluster backup -f backup").ok();
    let place = Deployment::empty();
    place.write_config(1, 1);
    fs::copy(region.path("backup"), place.path("backup")).unwrap();
    // A damaging can happen to change nothing.
    assert!(
        refusals(&place, "backup", "cluster restore --config node-1.yaml -f backup") >= SEEDS as usize - 2
    );

    let mut edge = region.start_edge(&["--drain", "0s"]);
    let saved = region.path(&format!("edge-{}/rules.bin", edge.grpc.rsplit(':').next().unwrap()));
    let sound = eventually("the saved rules", || fs::read(&saved).ok());
    drop(region.nodes);
    for seed in 0..SEEDS {
        edge.process.kill();
        fs::write(&saved, Garbler::new(seed).damaged(&sound)).unwrap();
        edge.process.restart();
        eventually("the edge", || get_status(&edge.http, "/healthz"));
        let request = json!({"service": "a", "dimensions": {"tenant": "a"}}).to_string();
        crate::harness::http().post(format!("http://{}/v1/check", edge.http)).send(request).unwrap();
        assert_unharmed(&mut edge.process);
    }
}
