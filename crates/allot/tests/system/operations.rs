//! What an operator does to nodes: configure, stop, replace, back up and recover them.

use std::fs;

use serde_json::{Value, json};

use crate::failures::under_load;
use crate::harness::{Deployment, Process, Server, assert_contains, eventually, get_status};

const RULES: &str = "
rules:
  - {name: daily, service: daily, limit: 3/12h, on_outage: closed}
  - {name: roomy, service: roomy, limit: 100000/s}
";

fn voters(region: &Deployment) -> Vec<u64> {
    let status = region.allot("cluster status --output json").json();
    let is_working = |node: &&Value| node["voter"] == true && node["error"] == "";
    status["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_working)
        .map(|node| node["id"].as_u64().unwrap())
        .collect()
}

fn spend(edge: &Server, tokens: usize) {
    for _ in 0..tokens {
        eventually("a token", || edge.allows(&json!({"service": "daily"})).then_some(()));
    }
}

/// Waits for the region's answer, past any outage decisions.
fn is_spent(edge: &Server) -> bool {
    let verdict =
        || Some(edge.check(&json!({"service": "daily"}))).filter(|verdict| verdict["reason"] != "outage");
    eventually("a verdict", verdict)["reason"] == "limit"
}

/// Starts a node again on an empty directory, and adds it.
fn rejoin(region: &mut Deployment, id: usize) {
    let node = &mut region.nodes[id - 1];
    node.process.kill();
    let add = format!("cluster add {id} {} --timeout 90s", node.grpc);
    fs::remove_dir_all(region.path(&format!("node-{id}"))).unwrap();
    region.nodes[id - 1].process.restart();
    eventually("the node listening", || get_status(&region.nodes[id - 1].http, "/healthz"));
    region.allot(&add).ok();
    region.nodes[id - 1].wait_until_ready();
}

#[test]
fn a_bad_configuration_is_refused_with_its_cause() {
    let place = Deployment::empty();
    let good = "region: r1\nnode: 1\ndata_dir: data\nmembers:\n  1: 127.0.0.1:7400\n";
    let check = |text: &str| {
        place.write("node.yaml", text);
        place.allot("serve --config node.yaml --check")
    };
    assert_eq!(check(&format!("\u{feff}{}", good.replace('\n', "\r\n"))).ok(), check(good).ok());
    let json = r#"{"region": "r1", "node": "1", "data_dir": "data", "members": {"1": "127.0.0.1:7400"}}"#;
    assert_eq!(check(json).ok(), check(good).ok());
    for (text, cause) in [
        (format!("{good}hartbeat: 1s"), &["node.yaml", "hartbeat", "heartbeat", "line 6"][..]),
        (format!("{good}heartbeat: 100"), &["unit", "line 6"]),
        (format!("{good}  1: 127.0.0.1:7402"), &["duplicate", "line 6"]),
        (format!("{good}  2: 127.0.0.1:7400"), &["two `members`"]),
        (format!("{good}listen: {{http: 127.0.0.1:7400}}"), &["a port of its own"]),
        (good.replace("node: 1", "node: one"), &["whole number", "line 2"]),
        (good.replace("node: 1", "node:\u{a0}1"), &["no-break space", "line 2"]),
        (good.replace(" data", ""), &["data_dir", "line 3"]),
        (String::new(), &["is empty"]),
        (good.replace("node: 1", "node: 2"), &["node 2 is not among"]),
        (good.replace("node: 1\n", ""), &["--node"]),
        (good.replace(":7400", ""), &["port is missing", "line 5"]),
        (good.replace("127.0.0.1", "0.0.0.0"), &["under `listen`"]),
    ] {
        check(&text).fails_with(cause);
    }
    assert!(!place.path("data").exists());
}

#[test]
fn a_data_directory_that_is_in_use_or_another_nodes_is_refused_and_unharmed() {
    let mut region = Deployment::of_size(1, 0, RULES);
    let config = fs::read_to_string(region.path("node-1.yaml")).unwrap();
    region.allot("serve --config node-1.yaml").fails_with(&["node-1", "in use by another process"]);
    region.nodes[0].process.terminate();
    region.write("other.yaml", &config.replace("region: r1", "region: r2"));
    region.allot("serve --config other.yaml").fails_with(&["belongs to node 1 of \"r1\""]);
    region.nodes[0].process.restart();
    region.nodes[0].wait_until_ready();
    assert_contains(&region.allot("rule list").ok(), &["daily"]);
}

#[test]
fn leadership_moves_on_request_and_on_sigterm() {
    let mut region = Deployment::start(RULES);
    under_load(&mut region, |region| {
        let chosen = region.follower();
        region.allot(&format!("cluster transfer-leader {}", chosen + 1)).ok();
        assert_eq!(region.leader(), chosen);
        region.allot("cluster transfer-leader 9").fails_with(&["node 9 is not a voter"]);

        let handed_over =
            |region: &Deployment| region.nodes[chosen].process.log().matches("handed over").count();
        let before = handed_over(region);
        region.nodes[chosen].process.terminate();
        assert_eq!(handed_over(region), before + 1);
        assert_ne!(region.leader(), chosen);
        assert_contains(
            &region.allot("cluster status").ok(),
            &["2 of 3 voters", "none can be lost", "unreachable"],
        );
    });
}

#[test]
fn a_wiped_node_is_refused_and_then_replaced_under_load() {
    let mut region = Deployment::start(RULES);
    spend(&region.edges[0], 3);
    under_load(&mut region, |region| {
        region.nodes[0].process.kill();
        fs::remove_dir_all(region.path("node-1")).unwrap();
        region.allot("serve --config node-1.yaml").fails_with(&["wiped", "allot cluster remove 1"]);
        region.leader();
        region.allot("cluster remove 2").fails_with(&["no majority"]);
        region.allot("cluster remove 1").ok();
        rejoin(region, 1);
        assert_eq!(voters(region), [1, 2, 3]);
        region.allot("cluster transfer-leader 1").ok();
    });
    assert!(is_spent(&region.edges[1]), "the new node has the ledger");
}

#[test]
fn a_cluster_grows_and_then_sheds_its_leader() {
    let mut region = Deployment::of_size(1, 1, RULES);
    under_load(&mut region, |region| {
        region.allot("cluster remove 1").fails_with(&["no majority"]);
        region.start_nodes(2);
        for id in [2, 3] {
            let node = &region.nodes[id - 1];
            eventually("the node listening", || get_status(&node.http, "/healthz"));
            region.allot(&format!("cluster add 7 {}", node.grpc)).fails_with(&["not node 7"]);
            region.allot(&format!("cluster add {id} {}", node.grpc)).ok();
        }
        assert_eq!(voters(region), [1, 2, 3]);
        region.allot("cluster remove 1").ok();
        region.nodes[0].process.terminate();
        assert_eq!(voters(region), [2, 3]);
    });
    assert_contains(&region.allot("rule list").ok(), &["daily"]);
}

#[test]
fn a_backup_restores_rules_and_buckets_into_a_new_cluster() {
    let old = Deployment::of_size(1, 1, RULES);
    spend(&old.edges[0], 3);
    old.allot("cluster backup -f backup").ok();
    let (rules, backup) = (old.allot("export").ok(), fs::read(old.path("backup")).unwrap());
    drop(old);

    let mut new = Deployment::empty();
    new.write_config(1, 1);
    let restore = "cluster restore -f backup --config node-1.yaml";
    fs::write(new.path("backup"), &backup[..backup.len() - 1]).unwrap();
    new.allot(restore).fails_with(&["cut short"]);
    fs::write(new.path("backup"), backup).unwrap();
    new.allot(restore).ok();
    new.allot(restore).fails_with(&["already holds"]);
    new.start_nodes(1);
    new.nodes[0].wait_until_ready();
    assert_eq!(new.allot("export").ok(), rules);
    let mut edge = new.start_edge(&[]);
    edge.wait_until_ready();
    assert!(is_spent(&edge));
}

#[test]
fn one_surviving_disk_is_enough_to_recover() {
    let mut region = Deployment::of_size(3, 1, RULES);
    spend(&region.edges[0], 3);
    let survivor = region.leader() + 1;
    let recover = format!("cluster recover --config node-{survivor}.yaml");
    region.allot(&format!("{recover} --yes")).fails_with(&["the cluster is working"]);
    region.nodes.iter_mut().for_each(|node| node.process.kill());
    region.allot(&recover).fails_with(&["--yes"]);
    region.allot(&format!("{recover} --yes")).ok();

    region.nodes[survivor - 1].process.restart();
    region.nodes[survivor - 1].wait_until_ready();
    (1..=3).filter(|&id| id != survivor).for_each(|id| rejoin(&mut region, id));
    assert_eq!(voters(&region), [1, 2, 3]);
    region.nodes[survivor - 1].process.terminate();
    region.enforce("rules: [{name: shut, service: shut, limit: 0/s}]").ok();
    eventually("the new rule", || (!region.edges[0].allows(&json!({"service": "shut"}))).then_some(()));
    assert!(is_spent(&region.edges[0]));
}

#[test]
fn a_disk_that_takes_no_more_stops_its_node_and_loses_nothing() {
    let mut region = Deployment::of_size(3, 0, RULES);
    // A limit on the size of files stands in for a full disk, which would need a file system of its own.
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        r#"trap "" XFSZ; ulimit -f 400; exec "$@""#,
        "sh",
        env!("CARGO_BIN_EXE_allot"),
        "serve",
    ]);
    command.arg("--config").arg(region.path("node-3.yaml"));
    region.nodes[2].process.terminate();
    let mut cramped = Process::start(command, &region.path("cramped.log"));
    eventually("the node listening", || get_status(&region.nodes[2].http, "/healthz"));

    let tenants: String = (0..3_000).map(|number| format!("  - name: tenant-{number:0>150}\n")).collect();
    region.enforce(&format!("tenants:\n{tenants}")).ok();
    assert_eq!(cramped.wait().code(), Some(1));
    assert_contains(&cramped.log(), &["node-3", "File too large", "free some space"]);

    region.nodes[2].process.restart();
    region.nodes[2].wait_until_ready();
    let export = |node: &Server| region.allot(&format!("export --addr {}", node.grpc)).ok();
    assert!(export(&region.nodes[2]) == export(&region.nodes[0]));
}

#[test]
fn a_damaged_log_is_refused_and_not_quietly_cut_short() {
    let mut region = Deployment::of_size(1, 0, RULES);
    region.nodes[0].process.terminate();
    let files = fs::read_dir(region.path("node-1/raft")).unwrap().map(|file| file.unwrap().path());
    let log =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "log")).max().unwrap();
    let mut bytes = fs::read(&log).unwrap();
    let inside_a_rule = bytes.windows(5).position(|window| window == b"daily").unwrap();
    bytes[inside_a_rule] ^= 1;
    fs::write(&log, bytes).unwrap();
    region.allot("serve --config node-1.yaml").fails_with(&["node-1", "Corruption", "replace the node"]);
}

#[test]
fn the_shipped_configurations_are_valid() {
    let place = Deployment::empty();
    place.allot("cert ca").ok();
    place.allot("cert issue node --role peer --host *.example.internal,*.allot.allot.svc").ok();
    place.allot("token create ops --role admin").ok();
    fs::copy(place.path("tokens.yaml"), place.path("certs/tokens.yaml")).unwrap();
    let manifests: Vec<Value> =
        serde_saphyr::from_multiple(include_str!("../../../../cluster/kubernetes/region.yaml")).unwrap();
    for (file, node, text) in [
        ("node.yaml", 1, include_str!("../../../../cluster/node/single.yaml")),
        ("node.yaml", 3, include_str!("../../../../cluster/node/region.yaml")),
        ("certs/node.yaml", 0, manifests[0]["data"]["node.yaml"].as_str().unwrap()),
    ] {
        place.write(file, text);
        place.allot(&format!("serve --config {file} --node {node} --check")).ok();
    }
    assert_contains(&place.allot("completions bash").ok(), &["transfer-leader"]);
}

#[test]
fn a_running_edge_goes_back_to_the_restored_rules() {
    let mut region = Deployment::of_size(1, 1, RULES);
    region.allot("cluster backup -f backup").ok();
    region.enforce("rules: [{name: shut, service: shut, limit: 0/s}]").ok();
    let is_shut = |edge: &Server| !edge.allows(&json!({"service": "shut"}));
    eventually("the later rule", || is_shut(&region.edges[0]).then_some(()));

    region.nodes[0].process.kill();
    fs::remove_dir_all(region.path("node-1")).unwrap();
    region.allot("cluster restore -f backup --config node-1.yaml").ok();
    region.nodes[0].process.restart();
    eventually("the later rule gone", || (!is_shut(&region.edges[0])).then_some(()));
}
