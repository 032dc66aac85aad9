//! What the limiter has done: `why`, `top`, and the effect of a rule that is about to be promoted or deleted.

pub mod effect;
pub mod top;
pub mod why;

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use allot_proto::v1;
use allot_proto::v1::usage_service_client::UsageServiceClient;
use allot_rules::grouped;
use anyhow::Result;

use crate::admin::text;
use crate::client::Client;
use crate::output::{self, Clean};

async fn get_usage(client: &Client, request: &v1::GetUsageRequest) -> Result<v1::GetUsageResponse> {
    let send = async |channel, request| UsageServiceClient::new(channel).get_usage(request).await;
    Ok(client.call(request, send).await?)
}

/// The time that the counts are of.
fn covered(coverage: &v1::Coverage) -> Duration {
    let time = |time: Option<prost_types::Timestamp>| SystemTime::try_from(time?).ok();
    let ends = time(coverage.since).zip(time(coverage.until));
    ends.and_then(|(since, until)| until.duration_since(since).ok()).unwrap_or_default()
}

fn gap_lines(coverage: Option<&v1::Coverage>) -> impl Iterator<Item = String> {
    coverage
        .into_iter()
        .flat_map(|coverage| &coverage.gaps)
        .map(|gap| format!("The record is incomplete: {}", Clean(gap)))
}

fn percent(part: u64, rest: u64) -> String {
    match part as f64 * 100.0 / (part as f64 + rest as f64) {
        _ if part == 0 => "0%".to_owned(),
        ..0.05 => "<0.1%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}

fn rule_label(rule: &v1::RuleUsage) -> String {
    format!("{}{}", rule.rule, if rule.shadow { " (shadow)" } else { "" })
}

fn key_label(usage: &v1::KeyUsage) -> String {
    let part = |part: &v1::KeyPart| match &part.value {
        Some(value) => format!("{}={value}", part.dimension),
        None => format!("(no {})", part.dimension),
    };
    match &usage.key[..] {
        [] if usage.overflow => "(the overflow bucket)".to_owned(),
        [] => "(all callers)".to_owned(),
        parts => parts.iter().map(part).collect::<Vec<_>>().join(" "),
    }
}

/// The most throttled keys of all these rules, or `None` if no key was throttled.
fn key_table<'a>(rules: impl IntoIterator<Item = &'a v1::RuleUsage>, most: usize) -> Option<String> {
    let keys = rules
        .into_iter()
        .flat_map(|rule| rule.keys.iter().map(move |key| (rule, key, key.counts.unwrap_or_default())));
    let mut keys: Vec<_> = keys.filter(|(_, _, counts)| counts.throttled > 0).collect();
    keys.sort_by_key(|(_, _, counts)| Reverse(counts.throttled));
    let rows = keys.iter().take(most).map(|(rule, key, counts)| {
        [
            key_label(key),
            rule_label(rule),
            key.limit.as_ref().map(text::limit).unwrap_or_default(),
            grouped(counts.admitted),
            grouped(counts.throttled),
            percent(counts.throttled, counts.admitted),
        ]
    });
    (!keys.is_empty())
        .then(|| output::table(["KEY", "RULE", "LIMIT", "ADMITTED", "THROTTLED", "OF ITS TRAFFIC"], rows))
}
