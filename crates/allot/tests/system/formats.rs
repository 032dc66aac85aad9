//! Data that a release has written must open in every later one.
//!
//! `tests/fixtures` has a directory for each release. Before a release, write its own:
//! `ALLOT_WRITE_FIXTURE=1 scripts/test -p allot --test system formats`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::harness::{Deployment, assert_contains, run};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const RESTORE: &str = "cluster restore --config node-1.yaml -f backup";

fn tar(directory: &Path, arguments: &str, archive: &Path) {
    let (flags, names) = arguments.split_once(' ').unwrap_or((arguments, ""));
    run(Command::new("tar").current_dir(directory).arg(flags).arg(archive).args(names.split_whitespace()))
        .ok();
}

/// Leaves rules, history, an override and buckets both in a snapshot and in the log after it.
fn write_fixture(fixture: &Path) {
    let use_it = |region: &mut Deployment, limit: &str| {
        region.nodes[0].wait_until_ready();
        let rules = include_str!("../../../../cluster/rules/directory.yaml");
        region.enforce(rules).ok();
        region.enforce(&format!("rules: [{{name: kept, service: kept, per: [key], limit: {limit}}}]")).ok();
        region.allot("override set kept --key key=other --multiply 2 --ttl 1h --reason fixture --yes").ok();
        let mut edge = region.start_edge(&["--ask-timeout", "10s"]);
        edge.wait_until_ready();
        assert!(edge.allows(&json!({"service": "kept", "dimensions": {"key": "a"}})));
        edge.process.terminate();
    };
    let mut first = Deployment::of_size(1, 0, "");
    use_it(&mut first, "10/hour");
    first.allot("cluster backup -f backup").ok();

    let mut second = Deployment::empty();
    second.write_config(1, 1);
    fs::copy(first.path("backup"), second.path("backup")).unwrap();
    second.allot(RESTORE).ok();
    second.start_nodes(1);
    use_it(&mut second, "20/hour");
    second.allot("cluster backup -f backup").ok();
    second.nodes[0].process.terminate();
    // RocksDB's own log names paths of the machine that wrote it, and is not read back.
    for file in fs::read_dir(second.path("node-1/raft")).unwrap().map(Result::unwrap) {
        if file.file_name().to_string_lossy().starts_with("LOG") {
            fs::remove_file(file.path()).unwrap();
        }
    }
    fs::create_dir_all(fixture).unwrap();
    tar(&second.path(""), "-czf node-1", &fixture.join("data.tar.gz"));
    fs::write(fixture.join("backup"), fs::read(second.path("backup")).unwrap()).unwrap();
}

fn check(mut region: Deployment) {
    region.start_nodes(1);
    region.nodes[0].wait_until_ready();
    assert_contains(&region.allot("export").ok(), &["directory-tenant", "contoso", "20/h"]);
    assert_contains(&region.allot("rule get kept --version 1").ok(), &["10/h"]);
    region.enforce("rules: [{name: kept, service: kept, per: [key], limit: 30/hour}]").ok();
}

#[test]
fn the_data_and_the_backup_of_every_release_still_open() {
    let own = Path::new(FIXTURES).join(env!("CARGO_PKG_VERSION"));
    if std::env::var_os("ALLOT_WRITE_FIXTURE").is_some() {
        write_fixture(&own);
    }
    assert!(own.is_dir(), "this release has no fixture yet");
    for fixture in fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path()) {
        println!("{}", fixture.display());
        let upgraded = Deployment::empty();
        tar(&upgraded.path(""), "-xzf", &fixture.join("data.tar.gz"));
        check(upgraded);

        let restored = Deployment::empty();
        restored.write_config(1, 1);
        fs::copy(fixture.join("backup"), restored.path("backup")).unwrap();
        restored.allot(RESTORE).ok();
        check(restored);
    }
}
