//! `acquire` and `try_check`, against a real region.

use std::time::{Duration, Instant};

use allot_edge::{Reason, Request};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::limiter;
use crate::harness::{Deployment, PATIENCE};

const RULES: &str = "
rules:
  - {name: paced, service: paced, limit: 20/s, burst: 5}
  - {name: hourly, service: hourly, limit: 1/hour}
  - {name: closed, service: closed, limit: 10/hour, on_outage: closed}
";

#[tokio::test(flavor = "multi_thread")]
async fn acquire_paces_its_callers_in_the_order_that_they_came() {
    let deployment = Deployment::of_size(1, 0, RULES);
    let (limiter, started) = (limiter(&deployment).await, Instant::now());
    let costs = [5, 5, 1, 1, 5, 1, 1, 1, 5];
    let acquire = async |cost| {
        limiter.acquire(&Request::new("paced").cost(cost)).await.unwrap();
        started.elapsed()
    };
    let times: Vec<_> = costs.into_iter().map(acquire).collect::<FuturesOrdered<_>>().collect().await;
    assert!(times.is_sorted(), "{times:?}");
    // All but the burst had to be refilled, which no machine can do sooner.
    assert!(started.elapsed() >= Duration::from_millis(900), "{times:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn acquire_fails_where_no_wait_helps_and_notices_a_raised_limit() {
    let deployment = Deployment::of_size(1, 0, RULES);
    let (limiter, request) = (limiter(&deployment).await, Request::new("hourly"));
    assert_eq!(limiter.acquire(&request.cost(2)).await.unwrap_err().reason, Reason::CostTooLarge);
    limiter.acquire(&request).await.unwrap();
    // This caller gives up, and must not keep its place.
    allot_net::timeout(Duration::from_millis(50), limiter.acquire(&request)).await.unwrap_err();

    let waiting = allot_net::spawn(async move { limiter.acquire(&request).await });
    deployment.enforce(&RULES.replace("1/hour", "2/hour")).ok();
    allot_net::timeout(PATIENCE, waiting).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn try_check_decides_by_on_outage_where_check_would_ask() {
    let deployment = Deployment::of_size(1, 0, RULES);
    let limiter = limiter(&deployment).await;
    assert!(limiter.try_check(&Request::new("hourly")).is_allowed());
    assert_eq!(limiter.try_check(&Request::new("closed")).refusal.unwrap().reason, Reason::Outage);
    assert!(limiter.check(&Request::new("closed")).await.is_allowed());
}
