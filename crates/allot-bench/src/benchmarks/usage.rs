//! The questions that operators and the dashboard ask, after traffic that throttled every tenant.

use std::time::Duration;

use allot_proto::v1::GetUsageRequest;
use allot_proto::v1::usage_service_client::UsageServiceClient;
use anyhow::Result;
use futures_util::StreamExt;

use super::{beside_a_tenth, one_rule, other_rules, percentile, request, timed};
use crate::Bench;
use crate::keys::tenant;
use crate::peers::Rate;
use crate::process::wait_for;
use crate::region::Region;
use crate::report::Row;

pub fn queries(bench: &Bench) -> Result<Vec<Row>> {
    let works =
        ["`why`, with 1,000 rules and 10,000 throttled tenants", "The dashboard's query for all rules"];
    Ok(beside_a_tenth(works, after_traffic(bench, 1000)?, after_traffic(bench, 100)?))
}

fn after_traffic(bench: &Bench, rules: usize) -> Result<[Duration; 2]> {
    let region = Region::start(bench, &(one_rule(Rate(1, 3600)) + &other_rules(rules - 1)), 0)?;
    let (edge, (leader, _)) = (region.edge()?, region.roles()?);
    let call_often = async |number: usize| {
        let (tenant, caller) = (tenant(number), format!("caller-{}", number % rules));
        for _ in 0..5 {
            _ = edge.limiter.check(&request(&[("tenant", &tenant), ("caller", &caller)])).await;
        }
    };
    bench.runtime.block_on(futures_util::stream::iter(0..10 * rules).for_each_concurrent(128, call_often));
    // Leaving sends the last report.
    drop(edge);

    let mut client = UsageServiceClient::new(allot_net::Transport::plaintext().channel(leader.grpc.into()));
    let mut get_usage = || {
        let query = GetUsageRequest { top_keys: 5, series: 60, ..GetUsageRequest::default() };
        anyhow::Ok(bench.runtime.block_on(client.get_usage(query))?.into_inner().rules)
    };
    wait_for("usage", || Ok((!get_usage()?.is_empty()).then_some(())))?;
    let key = format!("tenant={}", tenant(0));
    Ok([median_time(|| region.allot(leader, &["why", &key]))?, median_time(get_usage)?])
}

fn median_time<T>(mut work: impl FnMut() -> Result<T>) -> Result<Duration> {
    let mut times = (0..5).map(|_| Ok(timed(&mut work)?.1)).collect::<Result<Vec<_>>>()?;
    Ok(percentile(&mut times, 0.5))
}
