//! An edge's Prometheus metrics.

use std::collections::BTreeMap;

use allot_usage::metrics::Page;

use crate::engine::Engine;

/// Of [`Limiter::metrics`](crate::Limiter::metrics).
pub const METRICS_CONTENT_TYPE: &str = allot_usage::metrics::CONTENT_TYPE;

pub fn text(engine: &Engine) -> String {
    let (stats, rules, mut page) = (engine.stats(), engine.rules(), Page::new("allot_edge"));
    let labels =
        [("region", rules.matcher.region().to_owned()), ("version", env!("CARGO_PKG_VERSION").to_owned())];
    page.info("Which region this edge leases from", labels);
    page.gauge("in_contact", "1 if a leader is answering", u64::from(stats.in_contact));
    page.gauge("wallets", "Buckets that the edge keeps a wallet for", stats.wallets as u64);
    page.gauge(
        "has_rules",
        "0 while the edge has no rules, and so admits everything",
        u64::from(stats.rules.is_some()),
    );
    page.gauge(
        "rules_sequence",
        "Counts the changes to the rules that the edge has",
        stats.rules.unwrap_or_default().sequence,
    );
    page.gauge(
        "rules_age_seconds",
        "For how long a change of rules could have passed the edge by",
        stats.rules_age.as_secs_f64(),
    );
    page.gauge(
        "usage_backlog",
        "Usage reports that the region has not committed",
        stats.usage_backlog as u64,
    );
    page.counter("waited", "Decisions that waited for the region", stats.waited);
    page.counter("outage_decisions", "Decisions that on_outage made", stats.outage_decisions);
    page.counter("skipped", "Times that a rule was skipped for a missing dimension", stats.skipped);
    let names: BTreeMap<_, _> = rules.matcher.rules().map(|rule| (rule.space.rule, &rule.name)).collect();
    let totals = engine.counters.totals.lock().clone();
    page.totals(&totals, |rule| names.get(&rule).copied().cloned());
    page.finish()
}
