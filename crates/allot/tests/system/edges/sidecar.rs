//! The sidecar's own HTTP and gRPC interfaces.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use allot_proto::v1::check_service_client::CheckServiceClient;
use allot_proto::v1::{AdjustRequest, CheckRequest};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use super::http::{Client, Service};
use super::repository;
use crate::harness::{Deployment, Process, assert_contains, eventually, free_ports, get_status, http};

const RULES: &str = "
rules:
  - {name: tenant, service: directory, api: GET /v1/users, per: [tenant], limit: 2/hour}
  - {name: tokens, service: llm, per: [tenant], unit: tokens, limit: 100/12h}
";

fn users(tenant: impl Into<Value>) -> Value {
    json!({"service": "directory", "api": "GET /v1/users", "dimensions": {"tenant": tenant.into()}})
}

fn with(mut body: Value, key: &str, value: impl Into<Value>) -> Value {
    body[key] = value.into();
    body
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_request_is_told_its_cause_and_spends_nothing() {
    let deployment = Deployment::of_size(1, 1, RULES);
    let client = Client::new(&deployment.edges[0].http);
    let many: Value = (0..33).map(|number| (number.to_string(), "x")).collect();
    for (body, status, cause) in [
        (String::new(), 400, "bad JSON body"),
        ("[".repeat(100_000), 400, "bad JSON body"),
        (json!({}).to_string(), 400, "missing field `service`"),
        (with(users("a"), "service", "").to_string(), 400, "names no service"),
        (with(users("a"), "dimension", json!({})).to_string(), 400, "unknown field `dimension`"),
        (with(users("a"), "cost", -1).to_string(), 400, "invalid value: integer `-1`"),
        (
            with(users("a"), "dimensions", many).to_string(),
            400,
            "dimensions is 33, and the most allowed is 32",
        ),
        (users(1.5).to_string(), 400, r#"the dimension "tenant" must be a string"#),
        (users("x".repeat(2049)).to_string(), 400, "is 2049, and the most allowed is 2048"),
        (users("x".repeat(200_000)).to_string(), 413, "longer than 131072 bytes"),
    ] {
        let answer = client.post("/v1/check", body).await;
        assert_eq!(
            (answer.status, answer.header("content-type")),
            (status, Some("application/problem+json"))
        );
        assert_contains(answer.json()["detail"].as_str().unwrap(), &[cause]);
    }
    let error = CheckServiceClient::new(Client::new(&deployment.edges[0].grpc).0)
        .check(CheckRequest::default())
        .await;
    assert_eq!(error.unwrap_err().code(), tonic::Code::InvalidArgument);
    assert!(deployment.edges[0].allows(&with(users("a"), "cost", 2)));
}

#[tokio::test(flavor = "multi_thread")]
async fn bodies_as_people_write_them_name_the_same_bucket() {
    let deployment = Deployment::of_size(1, 1, RULES);
    let client = Client::new(&deployment.edges[0].http);
    for (body, status) in [
        (with(users("42"), "peek", true).to_string(), 200),
        (format!("\u{FEFF}{:#}\r\n", users(42)), 200),
        (with(users("42"), "cost", Value::Null).to_string(), 200),
        (users(42).to_string(), 429),
    ] {
        assert_eq!(client.post("/v1/check", &body).await.status, status, "{body}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn estimates_reserve_and_adjustments_settle_across_edges() {
    let deployment = Deployment::of_size(1, 2, RULES);
    let [first, second] = [0, 1].map(|edge| Client::new(&deployment.edges[edge].http));
    let tokens =
        |count: i64| json!({"service": "llm", "dimensions": {"tenant": "a"}, "costs": {"tokens": count}});
    let holds_exactly = async |count| {
        let peek = async |count| first.post("/v1/check", with(tokens(count), "peek", true)).await.status;
        assert_eq!([peek(count).await, peek(count + 1).await], [200, 429], "{count}");
    };

    let reservations =
        [&first, &second, &first, &second, &first].map(|edge| edge.post("/v1/check", tokens(60)));
    assert_eq!(join_all(reservations).await.iter().filter(|answer| answer.status == 200).count(), 1);
    assert_eq!(first.post("/v1/adjust", tokens(25 - 60)).await.status, 200);
    holds_exactly(75).await;

    let mut grpc = CheckServiceClient::new(Client::new(&deployment.edges[0].grpc).0);
    let adjustment = |count| AdjustRequest {
        service: "llm".into(),
        dimensions: [("tenant".into(), "a".into())].into(),
        costs: [("tokens".into(), count)].into(),
        ..AdjustRequest::default()
    };
    grpc.adjust(adjustment(80)).await.unwrap();
    assert_eq!(first.post("/v1/check", tokens(0)).await.status, 429);
    grpc.adjust(adjustment(-6)).await.unwrap();
    holds_exactly(1).await;

    // A refund fills the bucket no further than its burst.
    grpc.adjust(adjustment(i64::MIN)).await.unwrap();
    assert_eq!(first.post("/v1/check", tokens(100)).await.status, 200);
    assert_eq!(second.post("/v1/check", tokens(1)).await.status, 429);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edge_with_no_rules_is_alive_but_not_ready_and_lists_its_services() {
    let mut deployment = Deployment::of_size(1, 0, RULES);
    deployment.nodes[0].process.kill();
    let mut edge = deployment.start_edge(&["--drain", "0s"]);
    eventually("liveness", || get_status(&edge.http, "/healthz").filter(|status| *status == 200));
    assert_eq!(get_status(&edge.http, "/readyz"), Some(503));
    deployment.allot(&format!("check --service s --edge {}", edge.grpc)).fails_with(&["is not ready"]);

    let list = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..ServerReflectionRequest::default()
    };
    let mut reflection = ServerReflectionClient::new(Client::new(&edge.grpc).0);
    let mut replies = reflection.server_reflection_info(futures_util::stream::iter([list])).await.unwrap();
    let reply = replies.get_mut().message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(list)) = reply else { panic!("{reply:?}") };
    assert_eq!(
        list.service.iter().map(|service| &service.name).collect::<Vec<_>>(),
        ["grpc.health.v1.Health", "allot.v1.CheckService", "envoy.service.ratelimit.v3.RateLimitService"]
    );

    deployment.nodes[0].process.restart();
    edge.wait_until_ready();
    edge.process.terminate();
}

#[tokio::test(flavor = "multi_thread")]
async fn nginx_enforces_through_forward_auth() {
    let (deployment, service) = (Deployment::of_size(1, 1, RULES), Service::start().await);
    let address = format!("127.0.0.1:{}", free_ports());
    let shipped = fs::read_to_string(repository("cluster/nginx/allot.conf"))
        .unwrap()
        .replace("127.0.0.1:7407", &deployment.edges[0].http)
        .replace("127.0.0.1:8080", &service.address)
        .replace("127.0.0.1:10000", &address);
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {scratch} {shipped} }}"
    );
    let mut nginx = Command::new("nginx");
    // Debian keeps it where only root looks.
    nginx.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    nginx
        .args(["-e", "stderr", "-p"])
        .arg(deployment.path(""))
        .arg("-c")
        .arg(deployment.write("nginx.conf", &config));
    let _nginx = Process::start(nginx, &deployment.path("nginx.log"));
    eventually("nginx", || TcpStream::connect(&address).ok());

    for (path, status, left) in
        [("/v1/users", 200, 1), ("/v1/users?service=other", 200, 0), ("/v1//users/", 429, 0)]
    {
        let request = http().get(format!("http://{address}{path}")).header("x-tenant", "a");
        let response = request.header("x-forwarded-uri", "/other").call().unwrap();
        assert_eq!(response.status(), status, "{path}");
        assert_contains(
            response.headers()["ratelimit"].to_str().unwrap(),
            &[format!(r#""tenant";r={left};"#)],
        );
        assert_eq!(response.headers().contains_key("retry-after"), status == 429);
    }
    assert_eq!(service.requests(), 2);
}
