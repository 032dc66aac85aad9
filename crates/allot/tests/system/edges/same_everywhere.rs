//! What must not differ between the kinds of edge.

use std::process::Command;
use std::time::Instant;

use allot_edge::{Limiter, RateLimitLayer, Request, ceil_millis};
use allot_proto::v1::CheckRequest;
use allot_proto::v1::check_service_client::CheckServiceClient;
use axum::http::request::Parts;
use serde_json::{Value, json};

use super::envoy::Setup;
use super::http::{Answer, Client, Service, read_status, write_raw};
use super::{limiter, repository, tool};
use crate::harness::{Deployment, run};

/// Each way in has a tenant of its own. The periods are long, so that nothing refills during a test.
const RULES: &str = "
rules:
  - {name: tenant, service: directory, api: GET /v1/users*, per: [tenant], unless: {caller: billing}, limit: 4/hour}
  - {name: größe, service: directory, api: GET /v1/users/export, per: [tenant], limit: 1/2h}
  - {name: cap, service: directory, api: GET /capped, per: [tenant], limit: 1/hour, hidden: true}
  - {name: never, service: directory, api: DELETE *, limit: 0/hour}
  - {name: trial, service: directory, api: GET /shadowed, per: [tenant], limit: 1/hour, mode: shadow}
  - {name: tokens, service: directory, api: POST /complete, per: [tenant], unit: tokens, limit: 100/hour}
  - {name: who, service: directory, api: GET /me, per: [caller], on_missing: refuse, limit: 100/hour}
  - {name: upload, service: directory, api: [POST /upload, POST /grpc.*], per: [tenant], limit: 2/hour}
";

/// API, caller, cost and tokens; then the verdict, `RateLimit-Policy`, `RateLimit` and `Retry-After`.
type Case = (&'static str, &'static str, u64, u64, [&'static str; 4]);

const TENANT: &str = r#""tenant";q=4;w=3600"#;
const TOKENS: &str = r#""tokens";q=100;w=3600"#;

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("GET /v1/users", "", 1, 0, ["allowed", TENANT, r#""tenant";r=3;t=900"#, ""]),
    ("GET /v1/users", "", 0, 0, ["allowed", TENANT, r#""tenant";r=3;t=900"#, ""]),
    ("GET /v1/users/export", "", 1, 0, [
        "allowed",
        r#""gr%C3%B6%C3%9Fe";q=1;w=7200, "tenant";q=4;w=3600"#,
        r#""gr%C3%B6%C3%9Fe";r=0;t=7200, "tenant";r=2;t=1800"#,
        "",
    ]),
    // Refused by one rule, it spends nothing of the other.
    ("GET /v1/users/export", "", 1, 0, [
        "größe: limit", r#""gr%C3%B6%C3%9Fe";q=1;w=7200"#, r#""gr%C3%B6%C3%9Fe";r=0;t=7200"#, "7200",
    ]),
    ("GET /v1/users", "", 3, 0, ["tenant: limit", TENANT, r#""tenant";r=2;t=900"#, "900"]),
    ("GET /v1/users", "", 5, 0, ["tenant: cost_too_large", TENANT, r#""tenant";r=2"#, ""]),
    ("GET /v1/users", "", 2, 0, ["allowed", TENANT, r#""tenant";r=0;t=3600"#, ""]),
    ("GET /V1/Users", "", 1, 0, ["tenant: limit", TENANT, r#""tenant";r=0;t=900"#, "900"]),
    ("GET /v1/users", "billing", 1, 0, ["allowed", "", "", ""]),
    // Both rules refuse, and the longer wait is told.
    ("GET /v1/users/export", "", 1, 0, [
        "größe: limit", r#""gr%C3%B6%C3%9Fe";q=1;w=7200"#, r#""gr%C3%B6%C3%9Fe";r=0;t=7200"#, "7200",
    ]),
    ("GET /capped", "", 1, 0, ["allowed", "", "", ""]),
    ("GET /capped", "", 1, 0, ["cap: limit", "", "", "3600"]),
    ("DELETE /v1/users", "", 1, 0, ["never: limit", r#""never";q=0;w=3600"#, r#""never";r=0"#, ""]),
    ("GET /shadowed", "", 1, 0, ["allowed", "", "", ""]),
    ("GET /shadowed", "", 1, 0, ["allowed", "", "", ""]),
    ("POST /complete", "", 1, 60, ["allowed", TOKENS, r#""tokens";r=40;t=2160"#, ""]),
    ("POST /complete", "", 1, 60, ["tokens: limit", TOKENS, r#""tokens";r=40;t=720"#, "720"]),
    ("GET /me", "", 1, 0, ["who: missing_dimension", "", "", ""]),
    ("GET /unlimited", "", 1, 0, ["allowed", "", "", ""]),
];

enum Way {
    Library(Limiter),
    Json(Client),
    Grpc(Client),
    ForwardAuth(Client),
    /// The request itself goes through something that limits it.
    InLine(Client),
}

/// The verdict and the three headers, and `retry_after_ms`.
type Seen = ([String; 4], Option<u64>);

fn seen<'a>(
    refusal: Option<(&str, &str)>,
    header: impl Fn(&str) -> Option<&'a str>,
    wait_ms: Option<u64>,
) -> Seen {
    let verdict = refusal.map_or("allowed".to_owned(), |(rule, reason)| format!("{rule}: {reason}"));
    let [policy, state, retry] = ["ratelimit-policy", "ratelimit", "retry-after"]
        .map(|name| header(name).unwrap_or_default().to_owned());
    ([verdict, policy, state, retry], wait_ms)
}

fn seen_in(answer: &Answer) -> Seen {
    assert!(answer.headers.keys().all(|name| !name.as_str().starts_with("grpc")), "{answer:?}");
    if answer.status == 200 {
        return seen(None, |name| answer.header(name), None);
    }
    assert_eq!((answer.status, answer.header("content-type")), (429, Some("application/problem+json")));
    let problem = answer.json();
    let refusal = problem["rule"].as_str().zip(problem["reason"].as_str());
    seen(refusal, |name| answer.header(name), problem["retry_after_ms"].as_u64())
}

impl Way {
    async fn try_case(&self, tenant: &str, &(api, caller, cost, tokens, _): &Case) -> Seen {
        let mut dimensions = vec![("tenant", tenant)];
        let (cost_text, tokens_text) = (cost.to_string(), tokens.to_string());
        let mut headers = vec![("x-tenant", tenant), ("x-cost", &cost_text), ("x-tokens", &tokens_text)];
        if !caller.is_empty() {
            dimensions.push(("caller", caller));
            headers.push(("x-caller", caller));
        }
        let call = CheckRequest {
            service: "directory".into(),
            api: api.into(),
            dimensions: dimensions.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            cost: Some(cost),
            costs: [("tokens".into(), tokens)].into(),
            peek: false,
        };
        match self {
            Self::Library(limiter) => {
                let costs = [("tokens", tokens)];
                let request =
                    Request::new("directory").api(api).dimensions(&dimensions).cost(cost).costs(&costs);
                let explained = limiter.begin(&[request]).await;
                let (headers, refusal) = (explained.headers(), explained.decision.refusal.as_ref());
                let wait_ms = refusal.and_then(|refusal| refusal.retry_after).map(ceil_millis);
                seen(refusal.map(|it| (&*it.rule, it.reason.as_str())), |name| headers.get(name), wait_ms)
            }
            Self::Json(client) => {
                let CheckRequest { service, dimensions, costs, .. } = call;
                let body = json!({"service": service, "api": api, "dimensions": dimensions, "cost": cost, "costs": costs});
                seen_in(&client.post("/v1/check", body).await)
            }
            Self::Grpc(client) => {
                let reply = CheckServiceClient::new(client.0.clone()).check(call).await.unwrap().into_inner();
                let refusal = (!reply.allowed).then_some((&*reply.rule, &*reply.reason));
                seen(refusal, |name| reply.headers.get(name).map(String::as_str), reply.retry_after_ms)
            }
            Self::ForwardAuth(client) => {
                let (method, path) = api.split_once(' ').unwrap();
                headers.extend([("x-forwarded-method", method), ("x-forwarded-uri", path)]);
                let line = "GET /v1/forward-auth?service=directory&dimensions.tenant=header:x-tenant\
                    &dimensions.caller=header:x-caller&cost=header:x-cost&costs.tokens=header:x-tokens";
                seen_in(&client.send(line, &headers).await)
            }
            Self::InLine(client) => seen_in(&client.send(api, &headers).await),
        }
    }
}

/// Whether the texts are equal, but that each time may have run down by as many seconds as have passed.
fn agrees(seen: &str, expected: &str, seconds_passed: u64) -> bool {
    let parts = |text: &str| text.split([';', ',']).map(str::to_owned).collect::<Vec<_>>();
    let time = |part: &str| part.trim_start_matches("t=").parse::<u64>().ok();
    let (seen, expected) = (parts(seen), parts(expected));
    seen.len() == expected.len()
        && seen.iter().zip(&expected).all(|(seen, expected)| match (time(seen), time(expected)) {
            (Some(seen), Some(expected)) => (expected - seconds_passed..=expected).contains(&seen),
            _ => seen == expected,
        })
}

async fn behind_the_layer(deployment: &Deployment) -> Service {
    let number = |name: &'static str, default: u64| {
        move |head: &Parts| {
            head.headers.get(name).map_or(default, |text| text.to_str().unwrap().parse().unwrap())
        }
    };
    let layer = RateLimitLayer::new(limiter(deployment).await, "directory")
        .header("tenant", "x-tenant")
        .header("caller", "x-caller")
        .cost(number("x-cost", 1))
        .cost_in("tokens", number("x-tokens", 0));
    Service::wrapped(|routes| routes.layer(layer)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn one_table_gives_the_same_verdicts_and_headers_through_every_way_in() {
    let (deployment, service) = (Deployment::of_size(1, 1, RULES), Service::start().await);
    let layered = behind_the_layer(&deployment).await;
    let mut filter = Setup::filter(&deployment, &service);
    filter.settings()["cost"] = json!({"header": "x-cost"});
    filter.settings()["costs"] = json!({"tokens": {"header": "x-tokens"}});
    let mut sidecar = Setup::sidecar(&deployment, &service);
    sidecar
        .add_descriptor(json!({"hits_addend": {"format": "%REQ(x-tokens)%"}}), &[("allot.unit", "tokens")]);
    sidecar.route(1)["typed_per_filter_config"]["allot_open"]["rate_limits"][0]["hits_addend"] =
        json!({"format": "%REQ(x-cost)%"});
    let (filter, sidecar, edge) = (filter.start(), sidecar.start(), &deployment.edges[0]);

    for (name, way) in [
        ("library", Way::Library(limiter(&deployment).await)),
        ("layer", Way::InLine(Client::new(&layered.address))),
        ("http", Way::Json(Client::new(&edge.http))),
        ("grpc", Way::Grpc(Client::new(&edge.grpc))),
        ("forward-auth", Way::ForwardAuth(Client::new(&edge.http))),
        ("envoy-sidecar", Way::InLine(sidecar.client.clone())),
        ("envoy-filter", Way::InLine(filter.client.clone())),
    ] {
        let started = Instant::now();
        for (row, case) in CASES.iter().enumerate() {
            let (seen, wait_ms) = way.try_case(name, case).await;
            let passed = started.elapsed().as_secs() + 1;
            let is_as_expected =
                seen.iter().zip(case.4).all(|(seen, expected)| agrees(seen, expected, passed));
            assert!(is_as_expected, "{name}, row {row}:\n     saw {seen:?}\nexpected {:?}", case.4);
            assert_eq!(wait_ms.map(|ms| ms.div_ceil(1000)), seen[3].parse().ok(), "{name}, row {row}");
        }
    }
    let admitted = CASES.iter().filter(|case| case.4[0] == "allowed").count();
    assert_eq!((layered.requests(), service.requests()), (admitted, 2 * admitted));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stock_grpc_client_is_told_that_it_is_over_and_when_to_retry() {
    let (deployment, service) = (Deployment::of_size(1, 1, RULES), Service::start().await);
    let layered = behind_the_layer(&deployment).await;
    let filter = Setup::filter(&deployment, &service).start();
    let sidecar = Setup::sidecar(&deployment, &service).start();

    for (name, address) in
        [("layer", &layered.address), ("filter", &filter.address), ("sidecar", &sidecar.address)]
    {
        let started = Instant::now();
        let mut client = Command::new(tool("python"));
        client.arg(repository("crates/allot/tests/system/edges/grpc_client.py"));
        let calls = run(client.args([address, name, "unary", "stream", "unary", "stream"])).json();
        let calls: &[Value] = calls.as_array().unwrap();
        assert_eq!(calls[..2], [json!({"code": "OK"}), json!({"code": "OK"})], "{name}");
        for call in &calls[2..] {
            assert_eq!(call["code"], "RESOURCE_EXHAUSTED", "{name}: {call}");
            assert!(
                call["message"].as_str().unwrap().starts_with("refused by rule upload"),
                "{name}: {call}"
            );
            let soonest_ms = 1_800_000 - started.elapsed().as_millis() as u64 - 1;
            for hint in ["pushback_ms", "retry_info_ms"] {
                assert!((soonest_ms..=1_801_000).contains(&call[hint].as_u64().unwrap()), "{name}: {call}");
            }
        }
    }
    assert_eq!((layered.requests(), service.requests()), (2, 4));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_with_a_body_is_held_until_its_verdict() {
    let (deployment, service) = (Deployment::of_size(1, 2, RULES), Service::start().await);
    let filter = Setup::filter(&deployment, &service).start();
    let mut sidecar = Setup::sidecar(&deployment, &service);
    sidecar.set_endpoints("allot", [super::envoy::socket_address(&deployment.edges[0].grpc)]);
    let sidecar = sidecar.start();

    for (name, envoy) in [("filter", &filter), ("sidecar", &sidecar)] {
        // Another edge empties the bucket, so Envoy's must ask. The body is there before the answer can be.
        let spend_all =
            json!({"service": "directory", "api": "POST /upload", "dimensions": {"tenant": name}, "cost": 2});
        assert!(deployment.edges[1].allows(&spend_all));
        let header = format!("x-tenant: {name}");
        assert_eq!(read_status(write_raw(&envoy.address, "POST /upload", header.as_bytes(), b"body")), 429);

        // This is more than Envoy would buffer.
        let (tenant, body) = (format!("{name}-fresh"), "x".repeat(3 << 20));
        let answer = envoy.client.try_send("POST /upload", &[("x-tenant", &tenant)], &body).await.unwrap();
        assert_eq!((answer.status, answer.body), (200, body.len().to_string()));
    }
    assert_eq!(filter.stat("allot.paused"), 2);
    assert_eq!(service.requests(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_spelling_of_a_request_dodges_a_limit() {
    let (deployment, service) = (Deployment::of_size(1, 1, RULES), Service::start().await);
    let layered = behind_the_layer(&deployment).await;
    let filter = Setup::filter(&deployment, &service).without_envoys_defences().start();
    let sidecar = Setup::sidecar(&deployment, &service).without_envoys_defences().start();

    for (name, address) in
        [("layer", &layered.address), ("filter", &filter.address), ("sidecar", &sidecar.address)]
    {
        let status = |line: &str, tenant: &[u8]| {
            read_status(write_raw(address, line, &[b"x-tenant: ", name.as_bytes(), tenant].concat(), b""))
        };
        assert_eq!(status("GET /capped", b""), 200);
        for path in
            ["/capped?a=b", "/capped/", "//capped", "/x/../capped", "/%63apped", "/CAPPED", "/capped;a"]
        {
            assert_eq!(status(&format!("GET {path}"), b""), 429, "{name}: {path}");
        }
        assert_eq!([status("GET /capped", b"\xFF"), status("GET /capped", b"\xFF")], [200, 429], "{name}");
        // Envoy gives every refusal by a rate limit service the same status.
        let too_long = if name == "sidecar" { 429 } else { 400 };
        assert_eq!(status("GET /capped", &[b'x'; 3000]), too_long, "{name}");
    }
}
