//! What `promote` and `delete` say about traffic, against what the callers counted.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use allot_net::Transport;
use allot_proto::v1::CheckRequest;
use allot_proto::v1::check_service_client::CheckServiceClient;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Deployment, PATIENCE, assert_contains, eventually};
use crate::lifecycle::{PLANS, wait_for_burst};

fn check(tenant: &str) -> Value {
    json!({"service": "directory", "dimensions": {"tenant": tenant}})
}

/// The fraction that one exact bucket of 100/s refuses of requests made at these times.
fn refused_by_reference(times: &[Instant]) -> f64 {
    let (mut tokens, mut last, mut refused) = (100.0, times[0], 0);
    for &time in times {
        tokens = f64::min(100.0, tokens + 100.0 * (time - last).as_secs_f64());
        last = time;
        if tokens >= 1.0 { tokens -= 1.0 } else { refused += 1 }
    }
    f64::from(refused) / times.len() as f64
}

/// About 400 checks a second over both edges, none of which may be refused. Gives the time of each.
#[tokio::main(flavor = "current_thread")]
async fn offer_load(deployment: &Deployment, sent: &AtomicUsize, stop: &AtomicBool) -> Vec<Instant> {
    let edges: Vec<_> = deployment
        .edges
        .iter()
        .map(|edge| Transport::plaintext().channel(edge.grpc.parse().unwrap()))
        .collect();
    let request = CheckRequest {
        service: "directory".into(),
        dimensions: [("tenant".into(), "busy".into())].into(),
        ..Default::default()
    };
    let check = async |turn: usize| {
        let verdict = CheckServiceClient::new(edges[turn % 2].clone()).check(request.clone()).await.unwrap();
        assert!(verdict.get_ref().allowed, "a request was throttled");
        Instant::now()
    };
    let (started, mut times) = (Instant::now(), Vec::new());
    while !stop.load(SeqCst) && started.elapsed() < 2 * PATIENCE {
        let next = allot_net::sleep(Duration::from_millis(100));
        times.extend(join_all((0..40).map(&check)).await);
        sent.store(times.len(), SeqCst);
        next.await;
    }
    times.sort();
    times
}

fn requests(counts: &Value) -> Option<usize> {
    Some((counts["admitted"].as_u64()? + counts["throttled"].as_u64()?) as usize)
}

#[test]
fn a_drastic_cut_under_load_throttles_nobody_and_promote_tells_what_it_would_have() {
    const IN_SHADOW: usize = 6_000;
    let rule = |limit| format!("rules: [{{name: api, service: directory, per: [tenant], limit: {limit}}}]");
    let deployment = Deployment::start(&rule("10000/s"));
    deployment.write("cut.yaml", &rule("100/s"));
    let impact =
        || deployment.allot("rule promote api --dry-run -o json").json()["impact"]["rules"][0].clone();

    let (sent, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let (times, sent_before) = thread::scope(|scope| {
        let load = scope.spawn(|| offer_load(&deployment, &sent, &stop));
        eventually("load", || (sent.load(SeqCst) > 200).then_some(()));
        let sent_before = sent.load(SeqCst);
        assert_contains(&deployment.allot("apply -f cut.yaml").ok(), &["not enforced"]);
        let enough = sent.load(SeqCst) + IN_SHADOW;
        eventually("enough load in shadow", || {
            (sent.load(SeqCst) > enough || load.is_finished()).then_some(())
        });
        stop.store(true, SeqCst);
        (load.join().unwrap(), sent_before)
    });

    // Each edge reports in order, so once these are counted, so is all that came before.
    assert!(deployment.edges.iter().all(|edge| edge.allows(&check("quiet"))));
    let (shadow, counted) = eventually("every report", || {
        let shadow = impact();
        let counted = requests(&shadow["keys"][0]["counts"])?;
        (requests(&shadow["counts"])? == counted + 2).then_some((shadow, counted))
    });
    assert!(
        (IN_SHADOW * 9 / 10..=times.len() - sent_before).contains(&counted),
        "{counted} of {}",
        times.len()
    );
    assert_eq!(
        (&shadow["keys"][0]["key"][0]["value"], &shadow["throttled_keys"]),
        (&json!("busy"), &json!(1))
    );
    let (shown, truth) = (
        shadow["keys"][0]["throttled_share"].as_f64().unwrap(),
        refused_by_reference(&times[times.len() - counted..]),
    );
    println!("promote shows {shown:.4} of {counted} requests; the reference refuses {truth:.4}");
    assert!((shown - truth).abs() < 0.02, "promote shows {shown}, and the reference refuses {truth}");

    assert_contains(
        &deployment.allot("rule promote api").ok(),
        &["Blast radius", "tenant=busy", "v2 enforced"],
    );
}

#[test]
fn a_lowered_template_and_a_deletion_show_whom_they_concern_even_when_refused() {
    let mut deployment = Deployment::empty();
    deployment.settings = "heartbeat: 300ms\n".to_owned();
    let deployment = deployment.launch(1, 1, PLANS);
    deployment.write("cut.yaml", "templates: [{name: premium, limits: {api: 10/hour}}]");
    assert_contains(&deployment.allot("apply -f cut.yaml").ok(), &["not enforced", "allot template promote"]);
    // Updates arrive in order, so an edge that has this one has the cut.
    deployment.allot("tenant set tailspin --template free").ok();
    wait_for_burst(&deployment, "tailspin", 1);
    let admitted = |tenant, count| (0..count).filter(|_| deployment.edges[0].allows(&check(tenant))).count();
    assert_eq!((admitted("contoso", 40), admitted("tailspin", 5)), (40, 1));

    for (line, counts, tenant, cause) in [
        ("template promote premium", "would have throttled 30 of 40 requests", "tenant=contoso", "--force"),
        ("rule delete api", "throttled 4 of 45 requests", "tenant=tailspin", "--reason"),
    ] {
        let outcome =
            eventually(counts, || Some(deployment.allot(line)).filter(|it| it.stdout.contains(counts)));
        assert_contains(&outcome.stdout, &[tenant]);
        outcome.fails_with(&[cause]);
    }
}
