//! 10,000 rules and 100,000 tenants. How long they take is a matter for the benchmarks.

use std::fmt::Write;

use allot_net::Transport;
use allot_proto::v1::lease_service_client::LeaseServiceClient;
use allot_proto::v1::{self, edge_message, node_message, rule_book_item::Item};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tonic::Streaming;

use crate::harness::{Deployment, PATIENCE, assert_contains, eventually};

const RULES: usize = 10_000;
const TENANTS: usize = 100_000;

fn large_file() -> String {
    let mut file = "rules:\n".to_owned();
    for n in 0..RULES {
        writeln!(
            file,
            "  - {{name: r{n}, service: s{}, api: GET /{n}, per: [tenant], limit: 1/hour}}",
            n % 100
        )
        .unwrap();
    }
    file += "templates:\n  - {name: free, limits: {r0: 2/hour}}\n  - {name: premium, limits: {r0: 9/hour}}\ntenants:\n";
    for n in 0..TENANTS {
        writeln!(file, "  - {{name: tenant-{n}, template: free}}").unwrap();
    }
    file
}

/// The pages of the next run of updates, read by a client with gRPC's default limit on messages.
async fn next_run(messages: &mut Streaming<v1::NodeMessage>) -> Vec<v1::RulesUpdate> {
    let mut pages: Vec<v1::RulesUpdate> = Vec::new();
    while pages.last().is_none_or(|page| page.cursor.is_none()) {
        let message = allot_net::timeout(PATIENCE, messages.message()).await.unwrap().unwrap().unwrap();
        if let Some(node_message::Message::Rules(page)) = message.message {
            pages.push(page);
        }
    }
    pages
}

#[test]
fn a_large_catalog_reaches_a_new_edge_and_then_only_its_changes_do() {
    let deployment = Deployment::of_size(3, 0, "");
    let follower = &deployment.nodes[deployment.follower()].grpc;
    deployment.write("large.yaml", &large_file());
    let apply = format!("apply -f large.yaml --enforce --reason launch --timeout 90s --addr {follower}");
    assert_contains(&deployment.allot(&apply).ok(), &["110002 changes"]);

    let mut edge = deployment.start_edge(&["--ask-timeout", "10s", "--drain", "0s"]);
    edge.wait_until_ready();
    let last = format!("tenant-{}", TENANTS - 1);
    let allows = |cost: u64| {
        edge.allows(&json!({"service": "s0", "api": "GET /0", "dimensions": {"tenant": last}, "cost": cost, "peek": true}))
    };
    assert!(allows(2) && !allows(3));

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut messages = runtime.block_on(async {
        let hello = edge_message::Message::Hello(v1::Hello { edge_id: 1, stream: 1, ..Default::default() });
        let outgoing = stream::iter([v1::EdgeMessage { message: Some(hello) }]).chain(stream::pending());
        let channel = Transport::plaintext().channel(follower.parse().unwrap());
        LeaseServiceClient::new(channel).lease(outgoing).await.unwrap().into_inner()
    });
    let everything = runtime.block_on(next_run(&mut messages));
    assert_eq!(everything.iter().map(|page| page.items.len()).sum::<usize>(), RULES + 2 + TENANTS);

    deployment.allot(&format!("tenant set {last} --template premium --timeout 90s")).ok();
    let change = runtime.block_on(next_run(&mut messages));
    let [v1::RulesUpdate { reset: false, items, .. }] = &change[..] else { panic!("{} pages", change.len()) };
    assert!(
        matches!(&items[..], [v1::RuleBookItem { item: Some(Item::Tenant(tenant)) }] if tenant.name == last)
    );
    eventually("the upgrade", || allows(9).then_some(()));

    let exported = deployment.allot("export --timeout 90s").ok();
    assert_eq!(exported.matches("- name: ").count(), RULES + 2 + TENANTS);
}
