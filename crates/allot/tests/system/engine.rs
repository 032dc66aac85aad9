//! The embedded limiter against a real region.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use allot_edge::{Config, Decision, Limiter, Reason, Request};
use futures_util::future::join_all;
use tokio::runtime::Runtime;

use crate::harness::{Deployment, PATIENCE, Server, eventually};

/// A region with no sidecars, and a runtime for the edges that a test embeds.
struct Fleet {
    runtime: Runtime,
    region: Deployment,
}

impl Fleet {
    fn start(nodes: usize, rules: &str) -> Self {
        Self { runtime: Runtime::new().unwrap(), region: Deployment::of_size(nodes, 0, rules) }
    }

    fn edge_of(&self, nodes: &[Server], change: impl FnOnce(&mut Config)) -> Limiter {
        let mut config = Config::new(nodes.iter().map(|node| node.grpc.parse().unwrap()));
        config.ask_timeout = Duration::from_secs(10);
        change(&mut config);
        self.runtime.block_on(async {
            let limiter = Limiter::connect(config);
            tokio::time::timeout(PATIENCE, limiter.ready()).await.unwrap();
            limiter
        })
    }

    fn edge(&self) -> Limiter {
        self.edge_of(&self.region.nodes, |_| ())
    }

    fn check(&self, edge: &Limiter, request: Request<'_>) -> Decision {
        self.runtime.block_on(edge.check(&request))
    }

    fn admitted(&self, edge: &Limiter, request: Request<'_>, tries: usize) -> usize {
        (0..tries).filter(|_| self.check(edge, request).is_allowed()).count()
    }
}

const API: Request<'static> = Request::new("api");

#[test]
fn a_refused_request_spends_nothing_of_the_rules_that_admitted_it() {
    let fleet = Fleet::start(
        1,
        "rules:
  - {name: user, service: api, per: [user], limit: 5/hour}
  - {name: organisation, service: api, limit: 10/hour}",
    );
    let (first, second) = (fleet.edge(), fleet.edge());
    assert_eq!(fleet.admitted(&first, API.dimensions(&[("user", "a")]), 8), 5);
    assert_eq!(fleet.admitted(&second, API.dimensions(&[("user", "b")]), 8), 5);

    let refusal = fleet.check(&second, API.dimensions(&[("user", "c")])).refusal.unwrap();
    assert_eq!((&*refusal.rule, refusal.reason), ("organisation", Reason::Limit));
    assert!((270..=360).contains(&refusal.retry_after.unwrap().as_secs()), "{refusal:?}");
}

#[test]
fn threads_on_several_edges_admit_a_quota_exactly() {
    let fleet = Fleet::start(1, "rules: [{name: quota, service: api, limit: 1/23h, burst: 6000}]");
    let (edges, admitted) = ([fleet.edge(), fleet.edge()], AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for edge in edges.iter().cycle().take(8) {
            scope.spawn(|| admitted.fetch_add(fleet.admitted(edge, API, 1000), Relaxed));
        }
    });
    // What one edge still held when its threads were done is recalled for the other.
    let rest = eventually("the held tokens", || {
        admitted.fetch_add(fleet.admitted(&edges[0], API, 100), Relaxed);
        Some(admitted.load(Relaxed)).filter(|admitted| *admitted >= 6000)
    });
    assert_eq!(rest + fleet.admitted(&edges[1], API, 100), 6000);
}

#[test]
fn one_of_several_large_reservations_passes_and_settling_charges_the_true_cost() {
    let fleet = Fleet::start(1, "rules: [{name: llm, service: api, unit: tokens, limit: 100/23h}]");
    let edges = [fleet.edge(), fleet.edge()];
    let reserve = API.costs(&[("tokens", 60)]);
    let decisions =
        fleet.runtime.block_on(join_all(edges.iter().cycle().take(5).map(|edge| edge.check(&reserve))));
    assert_eq!(decisions.iter().filter(|decision| decision.is_allowed()).count(), 1);

    fleet.runtime.block_on(edges[0].adjust(&[Request::adjustment("api").costs(&[("tokens", -35)])]));
    let has = |tokens| fleet.check(&edges[1], API.costs(&[("tokens", tokens)]).peek()).is_allowed();
    eventually("the refund", || has(75).then_some(()));
    assert!(!has(76));

    let too_large = fleet.check(&edges[1], API.costs(&[("tokens", 101)])).refusal.unwrap();
    assert_eq!((too_large.reason, too_large.retry_after), (Reason::CostTooLarge, None));
}

#[test]
fn a_drained_bucket_stays_drained_when_its_wallet_is_evicted() {
    let fleet = Fleet::start(1, "rules: [{name: user, service: api, per: [user], limit: 2/hour}]");
    let edge = fleet.edge_of(&fleet.region.nodes, |config| config.max_wallets = 10);
    let drained = API.dimensions(&[("user", "drained")]);
    assert_eq!(fleet.admitted(&edge, drained, 2), 2);
    for user in 0..300 {
        assert!(fleet.check(&edge, API.dimensions(&[("user", &user.to_string())])).is_allowed());
    }
    eventually("the table to shrink", || (edge.stats().wallets <= 10).then_some(()));
    let decision = fleet.check(&edge, drained);
    assert!(decision.waited && !decision.is_allowed(), "{decision:?}");
}

#[test]
fn an_edge_that_knows_only_a_follower_is_served_through_it() {
    let fleet = Fleet::start(3, "rules: [{name: small, service: api, limit: 6/hour, on_outage: closed}]");
    let edges: Vec<_> = fleet.region.nodes.chunks(1).map(|node| fleet.edge_of(node, |_| ())).collect();
    let admitted: Vec<_> = edges.iter().map(|edge| fleet.admitted(edge, API, 2)).collect();
    assert_eq!(admitted, [2, 2, 2]);
    for edge in &edges {
        assert_eq!(fleet.check(edge, API).refusal.unwrap().reason, Reason::Limit);
    }
}

#[test]
fn an_edge_that_stops_returns_its_tokens() {
    let fleet = Fleet::start(1, "rules: [{name: quota, service: api, limit: 1/23h, burst: 1000000}]");
    let (leaving, staying) = (fleet.edge(), fleet.edge());
    assert_eq!(fleet.admitted(&leaving, API, 100), 100);
    fleet.runtime.block_on(leaving.shutdown());
    let has = |tokens| fleet.check(&staying, API.cost(tokens).peek()).is_allowed();
    assert!(has(999_900) && !has(999_901));
}
