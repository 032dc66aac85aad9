//! A node's Prometheus metrics.

use std::sync::Arc;

use allot_net::Clock;
use allot_raft::{Group, Host};
use allot_usage::metrics::{CONTENT_TYPE, Page};
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;

use crate::lease::Granter;
use crate::region::Region;
use crate::usage::Usage;

#[derive(Clone)]
pub struct Metrics {
    pub host: Host<Region>,
    pub granter: Granter,
    pub usage: Arc<Usage>,
    pub clock: Clock,
}

/// What any member of a Raft group has.
fn member_page(group: &Group) -> Page {
    let mut page = Page::new("allot_node");
    let (report, leadership) = (group.report(), group.leadership().borrow().clone());
    let labels = [
        ("region", group.config().cluster.to_string()),
        ("node", group.node().to_string()),
        ("version", report.version),
    ];
    page.info("Which node this is", labels);
    page.gauge(
        "is_leader",
        "1 if this node leads",
        u64::from(leadership.is_leading && leadership.in_contact),
    );
    page.gauge(
        "has_leader",
        "1 if this node is in contact with a leader that has a majority",
        u64::from(leadership.in_contact),
    );
    page.gauge("raft_term", "The Raft term, which grows with each election", report.term);
    page.gauge("raft_applied_index", "The last log entry that this node has applied", report.applied_index);
    page.gauge("raft_log_bytes", "The size of the log on disk", report.log_bytes);
    page.gauge("raft_snapshot_bytes", "The size of the last snapshot", report.snapshot_bytes);
    page
}

pub async fn serve_member(State(group): State<Group>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], member_page(&group).finish())
}

pub async fn serve(State(Metrics { host, granter, usage, clock }): State<Metrics>) -> impl IntoResponse {
    let mut page = member_page(host.group());
    let (catalog, history, buckets) = {
        let replica = host.read();
        (replica.catalog.clone(), replica.usage.clone(), replica.buckets.len())
    };
    let (book, now_ms) = (catalog.book(), clock.utc_ms());
    let overrides = book.overrides().values().filter(|it| now_ms < it.expires_utc_ms).count();
    let in_shadow = book.rules().values().filter(|rule| rule.shadow.is_some()).count();
    page.gauge("buckets", "Buckets that are not full, or have tokens out", buckets as u64);
    page.gauge("rules", "Rules in force", book.rules().len() as u64);
    page.gauge("rules_in_shadow", "Rules that have a version in shadow", in_shadow as u64);
    page.gauge(
        "rules_sequence",
        "Counts the changes to the rules that this node has",
        catalog.cursor().sequence,
    );
    page.gauge("overrides_active", "Emergency overrides in force", overrides as u64);
    page.gauge("usage_key_bytes", "What keys take of the record of usage", history.key_bytes() as u64);
    if let Some((connected, silent)) = usage.edge_counts() {
        page.gauge("edges_connected", "Edges that lease from this leader", connected);
        page.gauge(
            "edges_silent",
            "Edges that were killed or cut off in the last hour, and have not come back",
            silent,
        );
        if let Ok(debt) = granter.debt().await {
            page.gauge("debt_tokens", "How far below zero the buckets in use are, in all", debt);
        }
    }
    let mut region = Page::new("allot_region");
    region.totals(history.totals(), |rule| catalog.rule_name(rule).cloned());
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], page.finish() + &region.finish())
}
