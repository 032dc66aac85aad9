//! Envoy's rate limit service, called by a real Envoy and directly.

use std::thread;
use std::time::Duration;

use allot_proto::envoy::rate_limit_descriptor::RateLimitOverride;
use allot_proto::envoy::rate_limit_response::Code;
use allot_proto::envoy::rate_limit_response::rate_limit::Unit;
use allot_proto::envoy::rate_limit_service_client::RateLimitServiceClient;
use allot_proto::envoy::{Entry, RateLimitDescriptor, RateLimitRequest, RateLimitResponse};
use serde_json::json;
use tonic::Status;

use super::envoy::{Setup, socket_address};
use super::example_rules;
use super::http::{Client, Service};
use super::load::offer;
use crate::harness::{Deployment, Signal, assert_contains, eventually, get_status};

const RULES: &str = "
rules:
  - {name: user, service: directory, per: [user], limit: 5/hour}
  - {name: team, service: directory, per: [team], limit: 8/30m}
  - {name: cap, service: directory, api: GET /capped, limit: 2/hour}
  - {name: tokens, service: directory, api: POST /complete, per: [tenant], unit: tokens, limit: 100/hour}
  - {name: login, service: auth, per: [ip], limit: 1/hour, on_outage: closed}
";

#[tokio::test(flavor = "multi_thread")]
async fn the_shipped_config_keeps_the_cap_without_a_tenant_and_fails_closed_only_on_login() {
    Setup::shipped("sidecar").validate().ok();
    let (mut deployment, service) = (Deployment::of_size(1, 1, RULES), Service::start().await);
    let envoy = Setup::sidecar(&deployment, &service).start();
    assert_eq!(envoy.client.repeat(3, "GET /capped", &[]).await, [200, 200, 429]);
    for (forged, status) in [("192.0.2.1", 200), ("192.0.2.2", 429)] {
        assert_eq!(envoy.client.send("POST /login", &[("x-forwarded-for", forged)]).await.status, status);
    }

    deployment.edges[0].process.kill();
    assert_eq!(envoy.client.send("GET /capped", &[]).await.status, 200);
    for line in ["POST /login", "POST //LOGIN", "POST /a/../login"] {
        assert_eq!(envoy.client.send(line, &[]).await.status, 503, "{line}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_are_charged_into_debt_when_the_stream_ends_over_a_unix_socket() {
    let (deployment, service) = (Deployment::of_size(1, 0, RULES), Service::start().await);
    let socket = deployment.path("edge.sock");
    let mut edge =
        deployment.start_edge(&["--ask-timeout", "60s", "--grpc", &format!("unix:{}", socket.display())]);
    edge.wait_until_ready();
    let mut setup = Setup::sidecar(&deployment, &service);
    setup.set_endpoints("allot", [json!({"pipe": {"path": socket}})]);
    setup.add_descriptor(
        json!({"apply_on_stream_done": true, "hits_addend": {"format": "%RESP(x-tokens-used)%"}}),
        &[("allot.unit", "tokens"), ("allot.charge", "afterwards")],
    );
    let envoy = setup.start();

    let complete = async || envoy.client.send("POST /complete", &[("x-tenant", "a"), ("x-use", "150")]).await;
    assert_eq!(complete().await.status, 200);
    let peek =
        json!({"service": "directory", "api": "POST /complete", "dimensions": {"tenant": "a"}, "peek": true});
    eventually("the charge", || (!edge.allows(&peek)).then_some(()));
    let refusal = complete().await;
    // A debt of 50 takes half an hour to repay.
    assert!(
        (1700..1900).contains(&refusal.header("retry-after").unwrap().parse::<u64>().unwrap()),
        "{refusal:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sidecar_that_is_stopped_under_load_fails_no_request() {
    let (mut deployment, service) = (Deployment::of_size(1, 1, &example_rules()), Service::start().await);
    let mut leaving = deployment.start_edge(&["--ask-timeout", "60s", "--drain", "3s"]);
    leaving.wait_until_ready();
    let mut setup = Setup::sidecar(&deployment, &service);
    setup.set_endpoints("allot", [&leaving, &deployment.edges[0]].map(|edge| socket_address(&edge.grpc)));
    let envoy = setup.start();
    let address = envoy.address.clone();
    let load = thread::spawn(move || offer(&address, "x-tenant: northwind", 200, Duration::from_secs(8)));
    eventually("traffic", || (service.requests() > 50).then_some(()));

    leaving.process.signal(Signal::TERM);
    eventually("readiness drop", || get_status(&leaving.http, "/readyz").filter(|status| *status == 503));
    assert!(leaving.allows(&json!({"service": "directory"})));
    assert!(leaving.process.wait().success());
    let exchanges = load.join().unwrap();
    assert!(exchanges.iter().all(|exchange| exchange.has_status("200")));
    assert_eq!(envoy.stat("cluster.service.ratelimit.ok"), exchanges.len() as u64);
    deployment.edges[0].process.terminate();
}

fn descriptor(key: &'static str, value: &'static str, hits: u64) -> RateLimitDescriptor {
    let entries = vec![Entry { key: key.into(), value: value.into() }];
    RateLimitDescriptor { entries, hits_addend: Some(hits), ..RateLimitDescriptor::default() }
}

async fn call(
    deployment: &Deployment,
    descriptors: &[RateLimitDescriptor],
) -> Result<RateLimitResponse, Status> {
    let call =
        RateLimitRequest { domain: "directory".into(), descriptors: descriptors.into(), hits_addend: 0 };
    let mut client = RateLimitServiceClient::new(Client::new(&deployment.edges[0].grpc).0);
    Ok(client.should_rate_limit(call).await?.into_inner())
}

#[tokio::test(flavor = "multi_thread")]
async fn descriptors_have_their_own_costs_and_statuses_in_one_decision() {
    use Code::{Ok, OverLimit};
    let deployment = Deployment::of_size(1, 1, RULES);
    let (user, team) = (|hits| descriptor("user", "ada", hits), |hits| descriptor("team", "core", hits));
    let refund = |hits| RateLimitDescriptor { is_negative_hits: true, ..user(hits) };
    for (descriptors, overall, statuses) in [
        (vec![user(2), team(3), descriptor("other", "x", 1)], Ok, vec![(Ok, 3), (Ok, 5), (Ok, 0)]),
        (vec![user(4), team(1)], OverLimit, vec![(OverLimit, 3), (Ok, 5)]),
        (vec![user(0), team(0)], Ok, vec![(Ok, 3), (Ok, 5)]),
        (vec![user(1), user(3)], Ok, vec![(Ok, 0), (Ok, 0)]),
        (vec![user(0)], OverLimit, vec![(OverLimit, 0)]),
        (vec![refund(2)], Ok, vec![(Ok, 0)]),
        (vec![user(1)], Ok, vec![(Ok, 1)]),
        (vec![], Ok, vec![]),
    ] {
        let response = call(&deployment, &descriptors).await.unwrap();
        let seen: Vec<_> =
            response.statuses.iter().map(|status| (status.code(), status.limit_remaining)).collect();
        assert_eq!((response.overall_code(), seen), (overall, statuses), "{descriptors:?}");
    }

    let response = call(&deployment, &[user(5), team(0)]).await.unwrap();
    let limits = response.statuses.iter().map(|status| status.current_limit.as_ref().unwrap());
    let limits: Vec<_> = limits.map(|limit| (&*limit.name, limit.requests_per_unit, limit.unit())).collect();
    assert_eq!(limits, [("user", 5, Unit::Hour), ("team", 8, Unit::Unknown)]);
    assert_eq!(response.dynamic_metadata.unwrap().fields["rule"], "user".into());
    // Envoy did not say what its client speaks.
    assert!(response.response_headers_to_add.iter().any(|header| header.key == "grpc-retry-pushback-ms"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_override_is_refused_and_spends_nothing() {
    let deployment = Deployment::of_size(1, 1, RULES);
    let limit = Some(RateLimitOverride { requests_per_unit: 100, unit: Unit::Second.into() });
    let overridden = RateLimitDescriptor { limit, ..descriptor("team", "core", 1) };
    let error = call(&deployment, &[descriptor("user", "ada", 5), overridden]).await.unwrap_err();
    assert_eq!(error.code(), tonic::Code::InvalidArgument);
    assert_contains(error.message(), &["limit override"]);
    assert_contains(&deployment.edges[0].process.log(), &["limit override"]);
    assert_eq!(call(&deployment, &[descriptor("user", "ada", 5)]).await.unwrap().overall_code(), Code::Ok);
}
