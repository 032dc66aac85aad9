//! Whether a region throttles more since a revision arrived.

use allot_proto::v1;
use allot_proto::v1::usage_service_server::UsageService;
use allot_usage::bounds::SLOT_MS;
use tonic::{Request, Status};

use super::link::{Baking, Throttling};
use crate::admin::timestamp;
use crate::bounds::{LINK_CALL_WITHIN, MIN_REQUESTS_TO_HALT, THROTTLING_BASELINE, THROTTLING_SPAN};
use crate::usage::Usage;

/// Each enforced rule's requests, and the fraction of them that it throttled.
async fn rates(
    usage: &Usage,
    baking: &Baking,
    since_ms: u64,
    until_ms: u64,
) -> Result<Vec<(String, u64, f64)>, Status> {
    let request = v1::GetUsageRequest {
        rules: baking.rules.iter().map(|rule| rule.to_string()).collect(),
        since: Some(timestamp(since_ms)),
        until: Some(timestamp(until_ms)),
        ..Default::default()
    };
    let rules = usage.get_usage(Request::new(request)).await?.into_inner().rules;
    let rate = |rule: v1::RuleUsage| {
        let v1::Counts { admitted, throttled, .. } = rule.counts.unwrap_or_default();
        (rule.rule, admitted + throttled, throttled as f64 / (admitted + throttled).max(1) as f64)
    };
    Ok(rules.into_iter().filter(|rule| !rule.shadow).map(rate).collect())
}

/// The rule whose rate has risen most, of those with enough traffic to tell.
pub(super) async fn worst(usage: &Usage, baking: &Baking, now_ms: u64) -> Result<Option<Throttling>, Status> {
    let began_ms = now_ms.saturating_sub(baking.for_ms);
    // The record has whole slots. The one in which the revision arrived has both limits, so it counts for neither.
    let bake_ms = began_ms.next_multiple_of(SLOT_MS);
    if now_ms <= bake_ms {
        return Ok(None);
    }
    let arrived_ms = began_ms.saturating_sub(LINK_CALL_WITHIN.as_millis() as u64);
    let baseline_ends_ms = arrived_ms - arrived_ms % SLOT_MS;
    let baseline_ms = baseline_ends_ms.saturating_sub(THROTTLING_BASELINE.as_millis() as u64);
    let before = rates(usage, baking, baseline_ms, baseline_ends_ms.saturating_sub(1)).await?;
    let since_ms = bake_ms.max(now_ms.saturating_sub(THROTTLING_SPAN.as_millis() as u64));
    let compare = |(rule, requests, now): (String, u64, f64)| {
        let before = before.iter().find(|(name, ..)| *name == rule).map_or(0.0, |(.., rate)| *rate);
        (requests >= MIN_REQUESTS_TO_HALT).then_some(Throttling { rule, before, now })
    };
    let compared = rates(usage, baking, since_ms, now_ms).await?.into_iter().filter_map(compare);
    Ok(compared.max_by(|a, b| (a.now - a.before).total_cmp(&(b.now - b.before))))
}
