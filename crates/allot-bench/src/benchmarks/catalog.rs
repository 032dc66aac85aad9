//! Rule changes, timed as an operator sees them: from the start of the `allot` command.

use std::time::Duration;

use allot_edge::Limiter;
use anyhow::{Result, ensure};

use super::{
    beside_a_tenth, dimensions, one_rule, other_rules, percentile, request, tenants, three_rules, timed,
};
use crate::Bench;
use crate::keys::tenant;
use crate::peers::Rate;
use crate::process::wait_for;
use crate::region::{Member, Region};
use crate::report::Row;

const ENFORCE: [&str; 3] = ["--enforce", "--reason", "benchmark"];

/// A limit of zero is the one that every edge applies at once, without asking.
fn is_refused(limiter: &Limiter, tenant: &str) -> bool {
    !limiter.try_check(&request(&dimensions(tenant)).peek()).is_allowed()
}

/// Runs a command that changes whether the tenant is refused, until every one of `limiters` shows it.
fn time_change(
    region: &Region,
    node: &Member,
    command: &[&str],
    limiters: &[&Limiter],
    tenant: &str,
) -> Result<Duration> {
    let was_refused = is_refused(limiters[0], tenant);
    let ((), took) = timed(|| {
        region.allot(node, &[command, &ENFORCE].concat())?;
        wait_for("a change at the edges", || {
            Ok(limiters.iter().all(|it| is_refused(it, tenant) != was_refused).then_some(()))
        })
    })?;
    Ok(took)
}

pub fn spread(bench: &Bench) -> Result<Vec<Row>> {
    let region = Region::start(bench, &one_rule(Rate::AMPLE), 0)?;
    let edges = (0..20).map(|_| region.edge()).collect::<Result<Vec<_>>>()?;
    let (limiters, (_, follower)) =
        (edges.iter().map(|edge| &edge.limiter).collect::<Vec<_>>(), region.roles()?);
    let change = |rate| {
        region.file("change.yaml", one_rule(rate))?;
        time_change(&region, follower, &["apply", "-f", "change.yaml"], &limiters, "contoso")
    };
    let mut times =
        [Rate(0, 1), Rate::AMPLE].into_iter().cycle().take(10).map(change).collect::<Result<Vec<_>>>()?;
    let work = "A rule applied through a follower is in force on 20 edges, worst of 10";
    Ok(vec![Row::time(work, percentile(&mut times, 1.0)).must(0.25)])
}

pub fn large(bench: &Bench) -> Result<Vec<Row>> {
    let works = [
        "`apply` of 10,000 rules and 100,000 tenants",
        "`export` of them",
        "They reach a new edge",
        "A change to one tenant is in force there",
        "A change to one rule is in force there",
    ];
    Ok(beside_a_tenth(works, with_catalog(bench, 10_000)?, with_catalog(bench, 1000)?))
}

fn with_catalog(bench: &Bench, rules: usize) -> Result<[Duration; 5]> {
    let region = Region::start(bench, &three_rules(Rate::AMPLE), 0)?;
    let (_, node) = region.roles()?;
    region.file("large.yaml", three_rules(Rate::AMPLE) + &other_rules(rules - 3) + &tenants(10 * rules))?;
    let (_, apply) = timed(|| region.allot(node, &[&["apply", "-f", "large.yaml"][..], &ENFORCE].concat()))?;
    let (exported, export) = timed(|| region.allot(node, &["export"]))?;
    let last = tenant(10 * rules - 1);
    ensure!(exported.contains(&last), "the export lacks {last}");
    let (edge, arrival) = timed(|| region.edge())?;
    let command = ["tenant", "set", &last, "--override", "tenant=0/s"];
    let one_tenant = time_change(&region, node, &command, &[&edge.limiter], &last)?;
    region.file("cap.yaml", "rules: [{name: cap, service: bench, limit: 0/s}]")?;
    let one_rule = time_change(&region, node, &["apply", "-f", "cap.yaml"], &[&edge.limiter], &tenant(0))?;
    Ok([apply, export, arrival, one_tenant, one_rule])
}
