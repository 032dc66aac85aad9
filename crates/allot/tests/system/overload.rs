//! A region that is asked for more than it can do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use allot_net::{Address, Channel, Transport};
use allot_proto::v1::lease_service_client::LeaseServiceClient;
use allot_proto::v1::{self, edge_message, node_message};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::harness::{Deployment, PATIENCE, eventually};

const RULES: &str = "
rules:
  - {name: flooded, service: flooded, per: [key], limit: 10/s}
  - {name: drained, service: drained, limit: 1/hour}
  - {name: other, service: other, limit: 1000/s}
";
const EDGES: u64 = 1_000;
const CALLS_IN_FLIGHT: u64 = 5_000;
const MOST_CALLS: u64 = 500_000;

fn channel(node: &Address) -> Channel {
    Transport::plaintext().channel(node.clone())
}

/// Connects as an edge does, and returns the stream once a leader has given it a session.
async fn open_session(node: Address, edge_id: u64) -> tonic::Streaming<v1::NodeMessage> {
    for attempt in 1.. {
        let hello = v1::Hello { edge_id, stream: attempt, ..v1::Hello::default() };
        let hello = v1::EdgeMessage { message: Some(edge_message::Message::Hello(hello)) };
        let outbound = stream::iter([hello]).chain(stream::pending());
        if let Ok(response) = LeaseServiceClient::new(channel(&node)).lease(outbound).await {
            let mut inbound = response.into_inner();
            while let Ok(Some(v1::NodeMessage { message })) = inbound.message().await {
                if matches!(message, Some(node_message::Message::Session(session)) if session.number != 0) {
                    return inbound;
                }
            }
        }
        allot_net::sleep(std::time::Duration::from_millis(200)).await;
    }
    unreachable!("the attempts do not run out")
}

/// Asks for a new key's token again as soon as it has an answer.
async fn flood(node: Address, connection: Channel, calls: Arc<AtomicU64>) {
    while let key @ ..MOST_CALLS = calls.fetch_add(1, Relaxed) {
        let dimensions = [("key".to_owned(), key.to_string())].into();
        let request =
            v1::AcquireRequest { service: "flooded".into(), dimensions, ..v1::AcquireRequest::default() };
        if let Err(status) = LeaseServiceClient::new(connection.clone()).acquire(request).await {
            let is_shed = matches!(status.code(), tonic::Code::ResourceExhausted | tonic::Code::Unavailable);
            assert!(is_shed, "{node}: {status}");
        }
    }
}

#[test]
fn a_stampede_and_a_flood_of_keys_cost_no_election_and_block_no_override() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(limit.maximum.unwrap_or(8_192).min(8_192)), ..limit })
        .unwrap();
    let region = Deployment::of_size(3, 1, RULES);
    let (edge, leader) = (&region.edges[0], region.leader());
    assert!(edge.allows(&json!({"service": "drained"})));
    let term = || region.allot("cluster status --output json").json()["term"].clone();
    let first_term = term();

    let nodes: Vec<Address> = region.nodes.iter().map(|node| node.grpc.parse().unwrap()).collect();
    let (runtime, calls) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(AtomicU64::new(0)));
    let started = Instant::now();
    let sessions =
        join_all((0..EDGES).map(|id| runtime.spawn(open_session(nodes[id as usize % 3].clone(), id + 1))));
    let _sessions = runtime.block_on(async { allot_net::timeout(PATIENCE, sessions).await }).unwrap();
    println!("{EDGES} streams had sessions after {:?}", started.elapsed());

    let started = Instant::now();
    let connections: Vec<_> = (0..10).map(|_| channel(&nodes[leader])).collect();
    let flooders = connections.iter().cycle().take(CALLS_IN_FLIGHT as usize);
    let flooders: Vec<_> = flooders
        .map(|connection| runtime.spawn(flood(nodes[leader].clone(), connection.clone(), calls.clone())))
        .collect();
    eventually("the flood", || (calls.load(Relaxed) > 3 * CALLS_IN_FLIGHT).then_some(()));

    let overridden = Instant::now();
    region.allot("override set other --limit 0/s --ttl 5m --reason test --yes --timeout 90s").ok();
    eventually("the override", || (!edge.allows(&json!({"service": "other"}))).then_some(()));
    println!("the override took {:?}", overridden.elapsed());
    let made = calls.swap(MOST_CALLS, Relaxed);
    println!("{:.0} calls a second were answered", made as f64 / started.elapsed().as_secs_f64());
    runtime.block_on(join_all(flooders)).into_iter().for_each(Result::unwrap);

    assert_eq!(term(), first_term);
    assert_eq!(edge.check(&json!({"service": "drained"}))["reason"], "limit");
}
