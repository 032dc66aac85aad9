//! What nodes and edges read from their sockets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use allot_net::{Channel, Transport};
use allot_proto::v1::lease_service_client::LeaseServiceClient;
use allot_proto::v1::lease_service_server::{LeaseService, LeaseServiceServer};
use allot_proto::v1::{self, edge_message, node_message};
use allot_rules::{Cursor, RuleBook, UpdatePage};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http_body_util::{BodyExt, Full};
use prost::Message;
use prost::bytes::Bytes;
use prost_reflect::MethodDescriptor;
use rand::RngExt;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceExt;

use super::garbler::{API, Garbler};
use super::{RULES, assert_unharmed};
use crate::harness::{Deployment, eventually, free_ports, http};

const SEEDS: u64 = 120;

fn channel(address: &str) -> Channel {
    Transport::plaintext().channel(address.parse().unwrap())
}

/// Returns whether the call succeeded.
async fn call(channel: &Channel, path: &str, message: &[u8]) -> bool {
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let request = http::Request::post(path).header("content-type", "application/grpc");
    let request = request.body(tonic::body::Body::new(Full::new(Bytes::from(frame)))).unwrap();
    let response = channel.clone().oneshot(request).await.unwrap_or_else(|error| panic!("{path}: {error}"));
    let trailers = response.into_body().collect().await.ok().and_then(|body| body.trailers().cloned());
    trailers.is_some_and(|trailers| trailers["grpc-status"] == "0")
}

fn post(address: &str, path: &str, body: &[u8]) {
    let response = http().post(format!("http://{address}{path}")).content_type("application/json").send(body);
    response.unwrap_or_else(|error| panic!("{path}: {error}"));
}

#[tokio::test]
async fn every_method_of_a_node_and_of_a_sidecar() {
    let mut region = Deployment::of_size(1, 1, RULES);
    let (node, edge) = (&region.nodes[0], &region.edges[0]);
    // These would have the node dial an address, or wait for one that never answers.
    let is_safe = |method: &MethodDescriptor| !matches!(method.name(), "AddNode" | "AddRegion" | "Lease");
    let methods = API.services().flat_map(|service| service.methods().filter(is_safe).collect::<Vec<_>>());
    let mut succeeded = 0;
    for method in methods {
        let service = method.parent_service();
        let is_edge = matches!(service.name(), "CheckService" | "RateLimitService");
        let (server, path) =
            (if is_edge { edge } else { node }, format!("/{}/{}", service.full_name(), method.name()));
        let json_path = match is_edge {
            true => format!("/v1/{}", method.name().to_lowercase()),
            false => format!("/api/v1/{}/{}", service.name(), method.name()),
        };
        let channel = channel(&server.grpc);
        for seed in 0..SEEDS {
            let mut garbler = Garbler::new(seed);
            let message = garbler.message(&method.input());
            let bytes = message.encode_to_vec();
            succeeded += u64::from(call(&channel, &path, &bytes).await);
            if garbler.one_in(3) {
                call(&channel, &path, &garbler.damaged(&bytes)).await;
                let json = serde_json::to_vec(&message).unwrap_or_default();
                post(
                    &server.http,
                    &json_path,
                    &if garbler.one_in(2) { garbler.damaged(&json) } else { json },
                );
            }
        }
    }
    assert!(succeeded > 5 * SEEDS, "only {succeeded} calls got past the first checks");
    region.allot("export").ok();
    region.allot("top --once").ok();
    assert_unharmed(&mut region.nodes[0].process);
    assert_unharmed(&mut region.edges[0].process);
}

fn wild_batch(garbler: &mut Garbler, session: u64) -> v1::Batch {
    // The limit is sound, or hardly any batch would be answered.
    let (count, algorithm) = (garbler.tokens(), garbler.0.random_range(1..=3));
    let limit = v1::Limit {
        count,
        burst: if algorithm == v1::Algorithm::TokenBucket as i32 { garbler.tokens() } else { count },
        period: Some(v1::Period { length: Some(v1::period::Length::Seconds(garbler.tokens() as u32)) }),
        algorithm,
        scope: garbler.0.random_range(1..=2),
        on_outage: garbler.0.random_range(1..=2),
    };
    let mut batch = v1::Batch { session, limits: vec![limit], ..garbler.typed() };
    batch.reports.push(garbler.typed());
    for report in &mut batch.reports {
        // Few keys, so that reports meet what earlier ones left.
        let space = v1::KeySpace { rule_id: 1, generation: 0, shadow: garbler.one_in(5) };
        let values = if garbler.one_in(2) { "a" } else { "b" };
        (report.key, report.limit) = (Some(v1::BucketKey { space: Some(space), values: values.into() }), 0);
    }
    batch
}

#[tokio::test]
async fn a_lease_stream_from_a_deranged_edge() {
    let mut region = Deployment::of_size(1, 1, RULES);
    let mut client = LeaseServiceClient::new(channel(&region.nodes[0].grpc));
    let mut answers = 0;
    for seed in 0..20 * SEEDS {
        let (mut garbler, (outbound, messages)) = (Garbler::new(seed), mpsc::unbounded_channel());
        let send = |message| _ = outbound.send(v1::EdgeMessage { message: Some(message) });
        let (edge_id, stream, identity) = (seed % 4, seed + 1, None);
        send(edge_message::Message::Hello(v1::Hello { edge_id, stream, identity, ..garbler.typed() }));
        let Ok(response) = client.lease(UnboundedReceiverStream::new(messages)).await else { continue };
        let mut inbound = response.into_inner();
        while let Ok(Some(v1::NodeMessage { message: Some(message) })) = inbound.message().await {
            match message {
                node_message::Message::Session(session) if session.number != 0 => {
                    if garbler.one_in(3) {
                        send(edge_message::Message::Usage(garbler.typed()));
                    }
                    send(edge_message::Message::Batch(wild_batch(&mut garbler, session.number)));
                }
                node_message::Message::Reply(reply) => {
                    answers += reply.answers.len() as u64;
                    break;
                }
                node_message::Message::Session(_) => break,
                _ => {}
            }
        }
    }
    assert!(answers > 5 * SEEDS, "only {answers} reports were answered");
    region.allot("top --once").ok();
    assert_unharmed(&mut region.nodes[0].process);
    assert!(region.edges[0].allows(&json!({"service": "kept"})));
}

static REPORTS_ANSWERED: AtomicU64 = AtomicU64::new(0);

/// Sends sound rules, and then answers that fit their batch and say anything at all.
struct DerangedNode;

#[tonic::async_trait]
impl LeaseService for DerangedNode {
    type LeaseStream = BoxStream<'static, Result<v1::NodeMessage, Status>>;

    async fn lease(
        &self,
        call: Request<Streaming<v1::EdgeMessage>>,
    ) -> Result<Response<Self::LeaseStream>, Status> {
        static STREAMS: AtomicU64 = AtomicU64::new(0);
        let mut garbler = Garbler::new(STREAMS.fetch_add(1, Relaxed));
        let book =
            RuleBook::from(allot_rules::file::parse("rules.yaml", RULES.as_bytes()).unwrap().definitions);
        let page =
            UpdatePage { reset: true, updates: book.items().collect(), cursor: Some(Cursor::default()) };
        let answer =
            move |message: Result<v1::EdgeMessage, Status>| match message.ok().and_then(|it| it.message) {
                Some(edge_message::Message::Hello(_)) => vec![
                    Some(node_message::Message::Rules(v1::RulesUpdate::from_page(&page, "r1", 0))),
                    Some(node_message::Message::Session(v1::Session { number: 1, ..garbler.typed() })),
                ],
                Some(edge_message::Message::Batch(batch)) => {
                    let answers = batch.reports.iter().map(|_| garbler.typed()).collect();
                    let outcome =
                        |_| v1::AskOutcome { verdict: garbler.0.random_range(1..=3), ..garbler.typed() };
                    let outcomes = batch.asks.iter().map(outcome).collect();
                    REPORTS_ANSWERED.fetch_add(batch.reports.len() as u64, Relaxed);
                    let reply =
                        node_message::Message::Reply(v1::Reply { answers, outcomes, ..garbler.typed() });
                    // Other rules could leave the edge with nothing to ask, so the stream ends after any such message.
                    let last = garbler.one_in(10).then(|| [garbler.typed::<v1::NodeMessage>().message, None]);
                    [Some(reply)].into_iter().chain(last.into_iter().flatten()).collect()
                }
                _ => Vec::new(),
            };
        let messages = call.into_inner().map(answer).flat_map(futures_util::stream::iter);
        let messages = messages.take_while(|message| std::future::ready(message.is_some()));
        Ok(Response::new(messages.map(|message| Ok(v1::NodeMessage { message })).boxed()))
    }

    async fn acquire(&self, _: Request<v1::AcquireRequest>) -> Result<Response<v1::AcquireResponse>, Status> {
        Err(Status::unimplemented("edges do not call this"))
    }
}

#[test]
fn a_sidecar_that_follows_a_deranged_node() {
    let (runtime, address) = (tokio::runtime::Runtime::new().unwrap(), format!("127.0.0.1:{}", free_ports()));
    let listener = runtime.block_on(Transport::plaintext().listen(&address.parse().unwrap())).unwrap();
    let routes = tonic::service::Routes::new(LeaseServiceServer::new(DerangedNode)).prepare();
    runtime.spawn(listener.serve(routes, std::future::pending(), Duration::ZERO));
    let place = Deployment::empty();
    let mut edge = place.start_edge(&["--addr", &address, "--ask-timeout", "50ms"]);
    edge.wait_until_ready();
    let mut seed = 0;
    eventually("enough answers", || {
        for _ in 0..50 {
            seed += 1;
            let dimensions = json!({"tenant": seed % 170, "ip": format!("127.0.0.{}", seed % 50)});
            edge.check(&json!({"service": "a", "dimensions": dimensions, "cost": seed % 700}));
        }
        assert_unharmed(&mut edge.process);
        (REPORTS_ANSWERED.load(Relaxed) > 10 * SEEDS).then_some(())
    });
}
