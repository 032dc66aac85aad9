//! The blast radius of what is in shadow, and what an enforced rule is throttling now.

use allot_proto::v1;
use allot_rules::grouped;
use anyhow::Result;
use prost_types::Timestamp;

use super::{covered, gap_lines, get_usage, key_table, percent};
use crate::client::Client;
use crate::output::{self, Clean, count};

/// Keys for each rule, and in the table.
const KEYS: u32 = 10;
/// Rules with a line of their own.
const RULES: usize = 20;

/// What the present versions of `rules` have done since then, or in the last minute: in shadow, or enforced.
pub async fn fetch(
    client: &Client,
    rules: Vec<String>,
    shadow: bool,
    since: Option<Timestamp>,
) -> Result<v1::GetUsageResponse> {
    let request =
        v1::GetUsageRequest { rules, since, current_versions: shadow, top_keys: KEYS, ..Default::default() };
    let mut usage = get_usage(client, &request).await?;
    usage.rules.retain(|rule| rule.shadow == shadow);
    Ok(usage)
}

pub fn print(usage: &v1::GetUsageResponse, shadow: bool) {
    let coverage = usage.coverage.clone().unwrap_or_default();
    let (title, did) =
        if shadow { ("Blast radius", "would have throttled") } else { ("Effect now", "throttled") };
    outln!(
        "{title}, over the last {} in region {}:",
        output::span(covered(&coverage)),
        Clean(&coverage.region)
    );
    if usage.rules.is_empty() {
        outln!(
            "  no request has met {}",
            if shadow { "a limit that this changes, so it is untried" } else { "it" }
        );
    }
    for rule in usage.rules.iter().take(RULES) {
        let v1::Counts { admitted, throttled, missing_dimension, .. } = rule.counts.unwrap_or_default();
        let keys = match (rule.throttled_keys, rule.key_slack) {
            (0, _) => String::new(),
            (keys, 0) => format!(", for {}", count(keys, "key")),
            (keys, _) => format!(", for more than {}", count(keys, "key")),
        };
        let missing = match missing_dimension {
            0 => String::new(),
            requests => format!("; {} of them for a missing dimension", grouped(requests)),
        };
        outln!(
            "  {} v{} {did} {} of {} requests ({}){keys}{missing}",
            Clean(&rule.rule),
            rule.version,
            grouped(throttled),
            grouped(admitted.saturating_add(throttled)),
            percent(throttled, admitted),
        );
    }
    if usage.rules.len() > RULES {
        outln!("  ... and {} that throttled less", count(usage.rules.len() - RULES, "rule"));
    }
    key_table(&usage.rules, KEYS as usize)
        .iter()
        .flat_map(|table| table.lines())
        .for_each(|line| outln!("    {line}"));
    gap_lines(Some(&coverage)).for_each(|line| outln!("  {line}"));
}
