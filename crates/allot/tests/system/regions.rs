//! Several regions: global limits, rollouts and overrides.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::harness::{
    Deployment, Outcome, Process, Server, Signal, assert_contains, check, eventually, free_port_range,
    free_ports,
};

/// Asks until the edge has admitted `at_least` and then refused, and returns how many it admitted.
fn drain(edge: &str, request: &Value, at_least: u64) -> u64 {
    let mut admitted = 0;
    eventually("the limit spent", || {
        let run = (0..100).take_while(|_| check(edge, request)["allowed"] == true).count() as u64;
        admitted += run;
        (run < 100 && admitted >= at_least).then_some(())
    });
    admitted
}

fn shares(bucket: &Value) -> Vec<f64> {
    let regions = bucket["enforced"]["regions"].as_array().unwrap();
    regions.iter().map(|region| region["share"].as_f64().unwrap()).collect()
}

#[test]
fn three_regions_enforce_one_limit_and_survive_the_loss_of_one() {
    let place = Deployment::empty();
    let rules = "rules:
      - {name: quota, service: quota, per: [tenant], limit: 90/year}
      - {name: rate, service: rate, limit: 60/20s, scope: global}";
    place.write("rules.yaml", rules);
    let mut command = place.command();
    command.args(
        "dev --regions 3 --rules rules.yaml --data-dir data --edges 1 --ask-timeout 10s --base-port"
            .split(' '),
    );
    command.arg(free_port_range(30).to_string());
    let mut dev = Process::start(command, &place.path("dev.log"));
    let endpoints = eventually("endpoints.json", || {
        assert!(dev.is_running());
        fs::read(place.path("data/endpoints.json")).ok()
    });
    let endpoints: Value = serde_json::from_slice(&endpoints).unwrap();
    let all = |kind: &str| endpoints[kind].as_array().unwrap();
    let edge = |region: usize| all("edges")[region]["http"].as_str().unwrap();
    let addresses: Vec<_> = all("nodes")[..3].iter().map(|node| node["grpc"].as_str().unwrap()).collect();
    let allot = |line: &str| place.allot(&format!("{line} --addr {} --timeout 90s", addresses.join(",")));
    let quota = |tenant: &str| json!({"service": "quota", "dimensions": {"tenant": tenant}});
    assert_eq!((all("nodes").len(), all("coordinators").len()), (9, 3));

    // What one region leaves of a quota can all be spent in another, and then there is no more anywhere.
    assert!((0..5).all(|_| check(edge(1), &quota("a"))["allowed"] == true));
    assert_eq!(drain(edge(0), &quota("a"), 85), 85);
    assert!((0..3).all(|region| check(edge(region), &quota("a"))["allowed"] == false));
    let bucket = allot("bucket get quota tenant=a --output json").json();
    assert_eq!(
        shares(&bucket).iter().map(|share| (share * 90.0).round()).collect::<Vec<_>>(),
        [85.0, 5.0, 0.0]
    );
    assert_contains(&allot("bucket get quota tenant=a").ok(), &["REGION", "DEMAND", "SHARE", "r3", "94.4%"]);

    // The third region goes, with its member of the coordinator. Its third stays reserved.
    let lost = all("nodes").iter().chain(all("edges")).filter(|process| process["region"] == "r3");
    for process in lost.chain(&all("coordinators")[2..]) {
        kill_process(Pid::from_raw(process["pid"].as_i64().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    }
    assert_eq!(drain(edge(1), &quota("b"), 60), 60);
    assert_eq!(check(edge(0), &quota("b"))["allowed"], false);
    let until_share_is = |least: f64| {
        eventually("the busy region's share grow", || {
            (0..40).for_each(|_| _ = check(edge(0), &json!({"service": "rate"})));
            let shares = shares(&allot("bucket get rate --output json").json());
            (shares[0] > least).then_some(shares[0])
        })
    };
    assert!(until_share_is(0.6) < 0.67);
    let unconfirmed = allot("override set quota --key tenant=c --limit 0/s --ttl 10m --reason test");
    assert_contains(&unconfirmed.stdout, &["Confirmed by r2."]);
    unconfirmed.fails_with(&["not confirmed by r3"]);
    eventually("the override in r2", || (check(edge(1), &quota("c"))["allowed"] == false).then_some(()));

    eventually("r3 away", || allot("region list").stdout.contains("r3 is away").then_some(()));
    eventually("the eviction", || (allot("region evict r3 --reason lost").code == Some(0)).then_some(()));
    until_share_is(0.9);
    dev.terminate();
    place.allot(&format!("dev --data-dir data --base-port {}", free_ports())).fails_with(&["--regions 3"]);
}

/// Regions of one node and one edge each, and a coordinator of one node.
struct Regions {
    coordinator: Server,
    nodes: Vec<Server>,
    edges: Vec<Server>,
    place: Deployment,
}

impl Regions {
    /// The first `founders` are in the coordinator's file.
    fn start(count: usize, founders: usize, staging: &str) -> Self {
        let (place, first_port) = (Deployment::empty(), free_ports());
        let address =
            |number: usize, offset: usize| format!("127.0.0.1:{}", first_port as usize + 2 * number + offset);
        let run = |name: &str, number: usize, line: String| {
            let mut command = place.command();
            command.args(line.split(' '));
            let process = Process::start(command, &place.path(&format!("{name}.log")));
            Server { grpc: address(number, 0), http: address(number, 1), process }
        };
        let serve = |name: &str, number: usize, text: String| {
            let rest = format!(
                "node: 1\ndata_dir: {name}\nmembers: {{1: {}}}\n{}",
                address(number, 0),
                place.settings
            );
            place.write(&format!("{name}.yaml"), &format!("{text}\n{rest}"));
            run(name, number, format!("serve --config {name}.yaml"))
        };
        let listed: Vec<_> =
            (1..=founders).map(|number| format!("r{number}: [{}]", address(number, 0))).collect();
        let coordinator = serve(
            "coordinator",
            0,
            format!("coordinator: {{regions: {{{}}}, {staging}}}", listed.join(", ")),
        );
        let node = |number| {
            serve(
                &format!("r{number}"),
                number,
                format!("region: r{number}\ncoordinators: [{}]", address(0, 0)),
            )
        };
        let edge = |number| {
            let (name, [grpc, http]) =
                (format!("edge-{number}"), [0, 1].map(|offset| address(count + number, offset)));
            let flags = format!("--grpc {grpc} --http {http} --data-dir {name} --ask-timeout 10s --drain 0s");
            run(&name, count + number, format!("edge --addr {} {flags}", address(number, 0)))
        };
        let (nodes, edges) = ((1..=count).map(node).collect(), (1..=count).map(edge).collect());
        let mut regions = Self { coordinator, nodes, edges, place };
        let Self { coordinator, nodes, edges, .. } = &mut regions;
        nodes.iter_mut().chain(edges).chain([coordinator]).for_each(Server::wait_until_ready);
        regions.until_active(founders);
        regions
    }

    /// Regions count from 1.
    fn allot(&self, region: usize, line: &str) -> Outcome {
        self.place.allot(&format!("{line} --addr {}", self.nodes[region - 1].grpc))
    }

    fn enforce(&self, region: usize, rules: &str) -> Outcome {
        self.place.write("rules.yaml", rules);
        self.allot(region, "apply -f rules.yaml --enforce --reason test")
    }

    fn until_active(&self, count: usize) {
        eventually("every region active", || {
            let listed = self.allot(1, "region list --output json").json();
            let active = listed["regions"].as_array()?.iter().filter(|it| it["state"] == "STATE_ACTIVE");
            (active.count() == count && listed["changing"] == false).then_some(())
        });
    }

    fn has(&self, region: usize, text: &str) -> bool {
        self.allot(region, "export").ok().contains(text)
    }

    #[track_caller]
    fn until_it_has(&self, region: usize, text: &str) {
        eventually(text, || self.has(region, text).then_some(()));
    }
}

const API: &str = "rules: [{name: api, service: api, per: [tenant], limit: 1000/s}]";

#[test]
fn a_rollout_goes_in_waves_halts_by_itself_and_can_be_undone() {
    let mut regions = Regions::start(3, 3, "bake_time: 1h, halt_above: 10%");
    assert_contains(&regions.enforce(3, API).ok(), &["Revision 1", "allot rollout status"]);
    regions.until_it_has(1, "1000/s");
    assert!(!regions.has(2, "1000/s") && !regions.has(3, "1000/s"));
    assert_contains(
        &regions.allot(2, "rollout pause 1 --reason lunch").ok(),
        &["paused at wave 1 of 3", "lunch"],
    );
    assert_contains(&regions.allot(2, "rollout resume 1").ok(), &["rolling at wave 1 of 3"]);
    regions.allot(2, "rollout finish 1").fails_with(&["--reason"]);
    regions.allot(2, "rollout finish 1 --reason first").ok();
    regions.until_it_has(3, "1000/s");
    regions.allot(2, "rollout abort 1 --reason late").fails_with(&["allot rule rollback"]);
    regions.allot(2, "rollout status 9").fails_with(&["no revision 9"]);

    // A typo, applied in the last region, reaches only the first.
    regions.enforce(3, &API.replace("1000/s", "7/hour")).ok();
    let request = json!({"service": "api", "dimensions": {"tenant": "a"}});
    let status = eventually("the halt", || {
        (0..50).for_each(|_| _ = regions.edges[0].check(&request));
        sleep(Duration::from_millis(200));
        Some(regions.allot(2, "rollout status 2").ok()).filter(|status| status.contains("halted"))
    });
    assert_contains(&status, &["in r1, rule \"api\" throttles", "allot rollout abort"]);

    // A tenant goes past it, to a region that was away, too.
    regions.nodes[1].process.kill();
    regions.allot(1, "tenant set contoso --override api=5000/s").ok();
    regions.until_it_has(3, "contoso");
    regions.nodes[1].process.restart();
    regions.nodes[1].wait_until_ready();
    regions.until_it_has(2, "contoso");

    assert_contains(
        &regions.allot(3, "rollout abort 2 --reason typo").ok(),
        &["aborted", "undone by revision 4"],
    );
    regions.until_it_has(1, "1000/s");
    assert_contains(&regions.allot(1, "rule history api").ok(), &["typo"]);
    assert!([2, 3].iter().all(|region| !regions.allot(*region, "rule history api").ok().contains("7/")));
}

#[test]
fn with_the_coordinator_down_overrides_spread_and_a_region_changes_its_own_rules() {
    let mut regions = Regions::start(2, 2, "bake_time: 0s");
    let own = "{name: own, service: own, regions: [r2], limit: 11/s}";
    regions.enforce(1, &API.replace("}]", &format!("}}, {own}]"))).ok();
    regions.until_it_has(2, "11/s");
    regions.coordinator.process.kill();

    assert_contains(
        &regions.allot(2, "override set api --limit 0/s --ttl 10m --reason test --yes").ok(),
        &["Confirmed by r1."],
    );
    let request = json!({"service": "api", "dimensions": {"tenant": "a"}});
    eventually("the override in r1", || (!regions.edges[0].allows(&request)).then_some(()));
    regions
        .allot(1, "override set api --disable --region r9 --ttl 1m --reason test")
        .fails_with(&["no region \"r9\"", "r2"]);
    regions.enforce(2, &format!("rules: [{}]", own.replace("11/s", "22/s"))).ok();
    assert!(regions.has(2, "22/s"));
    regions
        .allot(2, "tenant set contoso --timeout 1s")
        .fails_with(&["the coordinator does not answer", "regions: [r2]"]);

    // One that was down hears of the end of it from the other.
    let listed = regions.allot(2, "override list --output json").json();
    regions.nodes[0].process.kill();
    regions
        .allot(2, &format!("override clear {}", listed["overrides"][0]["id"].as_str().unwrap()))
        .fails_with(&["r1"]);
    regions.nodes[0].process.restart();
    regions.nodes[0].wait_until_ready();
    eventually("its end in r1", || {
        regions.allot(1, "override list").ok().contains("No emergency").then_some(())
    });
}

#[test]
fn a_region_joins_and_one_that_lost_its_data_joins_again() {
    let mut regions = Regions::start(3, 2, "bake_time: 0s");
    regions.enforce(1, "rules: [{name: quota, service: quota, limit: 60/year}]").ok();
    regions.until_it_has(2, "quota");
    let request = json!({"service": "quota"});
    eventually("the rule at the edge", || {
        (regions.edges[1].check(&json!({"service": "quota", "cost": 61}))["allowed"] == false).then_some(())
    });
    assert!((0..10).all(|_| regions.edges[1].allows(&request)));

    let (second, third) = (regions.nodes[1].grpc.clone(), regions.nodes[2].grpc.clone());
    regions.allot(1, &format!("region add r3 {second}")).fails_with(&["that of \"r2\""]);
    regions.allot(1, "region evict r7 --reason test").fails_with(&["no region \"r7\""]);
    regions.allot(1, "region evict r1 r2 --reason test").fails_with(&["no region"]);
    regions.allot(1, &format!("region add r3 {third}")).ok();
    regions.until_active(3);
    eventually("the rule at the new edge", || {
        (regions.edges[2].check(&json!({"service": "quota", "cost": 61}))["allowed"] == false).then_some(())
    });
    assert_eq!(drain(&regions.edges[2].http, &request, 50), 50);

    // It has forgotten what it spent and what it gave away, so it must start this window with nothing.
    regions.nodes[0].process.kill();
    fs::remove_dir_all(regions.place.path("r1")).unwrap();
    regions.nodes[0].process.restart();
    regions.nodes[0].wait_until_ready();
    regions.until_it_has(1, "quota");
    regions.until_active(3);
    assert_eq!(shares(&regions.allot(1, "bucket get quota --output json").json())[0], 0.0);
}

#[test]
fn mistakes_in_a_coordinator_s_file_are_named() {
    let place = Deployment::empty();
    let regions = "regions: {r1: [127.0.0.1:1], r2: [127.0.0.1:2]}";
    let cases = [
        (format!("coordinator: {{{regions}, waves: [[r1], [r3]]}}"), "names \"r3\""),
        (format!("coordinator: {{{regions}, waves: [[r1], [r1]]}}"), "twice"),
        (format!("coordinator: {{{regions}, halt_above: 0.05}}"), "such as 5%"),
        (format!("coordinator: {{{regions}, bake: 1h}}"), "bake_time"),
        (format!("coordinator: {{{regions}}}\nregion: r1"), "takes no `region`"),
        ("coordinator: {regions: {r1: []}}".to_owned(), "r1 has no address"),
        ("coordinator: {regions: {}}".to_owned(), "1 to 32 regions"),
        ("region: coordinator".to_owned(), "no region can be named"),
    ];
    for (text, expected) in cases {
        place.write("node.yaml", &format!("{text}\nnode: 1\ndata_dir: data\nmembers: {{1: 127.0.0.1:3}}\n"));
        place.allot("serve --check --config node.yaml").fails_with(&[expected]);
    }
}

#[test]
fn a_region_by_itself_says_that_it_has_no_coordinator() {
    Deployment::of_size(1, 0, "").allot("rollout status").fails_with(&["no coordinator"]);
}
