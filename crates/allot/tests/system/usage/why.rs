use serde_json::json;

use super::{HOSTILE, RULES, request, scrape, send, wait_for_counts};
use crate::harness::{Deployment, assert_contains, eventually, run};

#[test]
fn why_names_the_limit_its_origin_and_its_author() {
    let deployment = Deployment::of_size(1, 1, RULES);
    let edges = &deployment.edges;
    deployment
        .allot(
            "override set per-tenant --limit 2/23h --key tenant=adatum --ttl 1h --reason abuse --user oncall",
        )
        .ok();
    eventually("the override at the edge", || {
        let peek =
            json!({"service": "directory", "dimensions": {"tenant": "adatum"}, "cost": 3, "peek": true});
        (!edges[0].allows(&peek)).then_some(())
    });
    let claimed = json!({"service": "directory", "dimensions": {"tenant": "litware", "template": "free"}});
    for (request, count) in [
        (request("contoso"), 60),
        (request("tailspin"), 8),
        (request("fabrikam"), 21),
        (request("adatum"), 6),
        (claimed, 7),
        (request("proseware"), 11),
        (request("quiet"), 1),
    ] {
        send(edges, &request, count);
    }
    send(edges, &json!({"service": "auth", "dimensions": {"user": "ADA"}}), 3);
    send(edges, &json!({"service": "auth", "dimensions": {"user": "ada"}, "cost": 4}), 1);
    wait_for_counts(&deployment, "per-tenant", (94, 20));
    wait_for_counts(&deployment, "login", (3, 1));

    let why = |arguments: &str| deployment.allot(&format!("why {arguments}")).ok();
    let parts =
        ["throttled 10 times in region r1", "per-tenant v1 refused 10 of ", "50 requests per 23 hours"];
    assert_contains(&why("tenant=contoso"), &parts);
    assert_contains(
        &why("tenant=contoso"),
        &["tenant override of contoso", "No edge was cut off", ": \"test\""],
    );
    assert_contains(&why("tenant=tailspin"), &["refused 3 of ", "from template free"]);
    assert_contains(&why("tenant=litware"), &["refused 2 of ", "from template free"]);
    assert_contains(&why("tenant=fabrikam"), &["refused 1 of ", "the rule's own"]);
    assert_contains(
        &why("tenant=adatum"),
        &["refused 4 of ", "from emergency override", "by oncall", "abuse"],
    );
    assert_contains(
        &why("user=Ada"),
        &["login v1 refused 1 of ", "1 request cost more than the bucket can ever hold"],
    );
    eventually("the shadow's verdict", || {
        why("tenant=proseware").contains("would have refused 1 of ").then_some(())
    });
    assert_contains(&why("tenant=proseware"), &["Nothing was throttled", "A version in shadow would have"]);
    assert!(why("tenant=quiet").trim_end().ends_with("Z."));
    assert_contains(&why("tenant=nobody"), &["Nothing was throttled", "no requests from it"]);
    assert_contains(&why("tenat=contoso"), &["check its spelling"]);
    assert_contains(&why("tenant=contoso --service auth"), &["Nothing was throttled"]);

    let at = |time: &str| run(deployment.command().args(["why", "tenant=contoso", "--at", time]));
    assert_contains(&at("1m ago").ok(), &["throttled 10 times"]);
    assert_contains(&at("1h ago").ok(), &["Nothing was throttled"]);
    assert_contains(&at("3 days ago").ok(), &["The record is incomplete", "only 48 hours"]);
    at("2999-01-01T00:00:00Z").fails_with(&["in the future"]);

    // The answer is of the time asked about, whatever has changed since.
    deployment.allot("rule delete per-tenant --reason gone --user someone-else").ok();
    assert_contains(&why("tenant=fabrikam"), &["refused 1 of ", "the rule's own", ": \"test\""]);
}

#[test]
fn why_tells_of_outages_and_of_what_it_cannot_know() {
    let mut deployment = Deployment::of_size(3, 0, RULES);
    deployment.edges =
        [(); 2].map(|()| deployment.start_edge(&["--ask-timeout", "2s", "--drain", "0s"])).into();
    deployment.edges.iter_mut().for_each(|edge| edge.wait_until_ready());
    deployment.nodes[1..].iter_mut().for_each(|node| node.process.kill());
    eventually("a stale answer", || {
        deployment.allot("why tenant=x").ok().contains("No leader answered").then_some(())
    });
    eventually("the outage", || {
        scrape(&deployment.edges[0]).contains("allot_edge_in_contact 0").then_some(())
    });
    assert_eq!(send(&deployment.edges[..1], &request("tailspin"), 12), (5, 7));

    deployment.nodes[1..].iter_mut().for_each(|node| node.process.restart());
    wait_for_counts(&deployment, "per-tenant", (5, 7));
    let name = |edge: usize| format!("edge-{}", deployment.edges[edge].grpc.rsplit(':').next().unwrap());
    let (cut_off, silent) =
        (format!("({}) made 7 of these refusals", name(0)), format!("Edge {} has been silent", name(1)));
    assert_contains(&deployment.allot("why tenant=tailspin").ok(), &[cut_off]);

    send(&deployment.edges[1..], &request("contoso"), 1);
    wait_for_counts(&deployment, "per-tenant", (6, 7));
    deployment.edges[1].process.kill();
    eventually("the gap", || deployment.allot("why tenant=tailspin").ok().contains(&silent).then_some(()));
}

#[test]
fn a_hostile_name_stays_text() {
    let deployment = Deployment::of_size(1, 1, RULES);
    assert_eq!(send(&deployment.edges, &request(HOSTILE), 25), (20, 5));
    let usage = wait_for_counts(&deployment, "per-tenant", (20, 5));
    assert_eq!(usage["keys"][0]["key"][0]["value"], HOSTILE);

    let why = run(deployment.command().args(["why", &format!("tenant={HOSTILE}")])).ok();
    assert_contains(&why, &["throttled 5 times"]);
    let log = eventually("the shadow's log", || {
        Some(deployment.edges[0].process.log()).filter(|log| log.contains("would throttle"))
    });
    for text in [why, deployment.allot("top").ok(), log] {
        assert!(text.contains("<script>") && !text.contains('\x1b'), "{text}");
        assert!(text.lines().all(|line| line.contains("<script>") == line.contains("[31m\\n")), "{text}");
    }
    for server in deployment.nodes.iter().chain(&deployment.edges) {
        assert!(!scrape(server).contains("script"));
    }
}
