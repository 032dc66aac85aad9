//! `GetUsage`: counts by rule, over time and by key.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use allot_proto::v1;
use allot_rules::catalog::{Catalog, rule_id};
use allot_rules::{KeySpace, RuleId};
use allot_usage::{Counts, RuleSummary, VersionKey};
use prost::Message;
use tonic::Status;

use super::names::{KeyFilter, history_of, key_usage, rule_of};
use super::reading::{Reading, span_ms};
use crate::admin::utc_ms;
use crate::bounds::{
    DEFAULT_USAGE_WINDOW_MS, MAX_ADMIN_PAGE_BYTES, MAX_SERIES, MAX_SERIES_POINTS, MAX_TOP_KEYS,
};

const UNJUDGED: &str = "Edges were without a leader for part of this time, and a version in shadow is not judged \
                        then, so it may have throttled more.";

pub fn answer(reading: &Reading, request: v1::GetUsageRequest) -> Result<v1::GetUsageResponse, Status> {
    let until_ms = utc_ms(request.until)?.unwrap_or(reading.now_ms);
    let window_ms = span_ms("window", request.window)?.unwrap_or(DEFAULT_USAGE_WINDOW_MS);
    let since_ms = utc_ms(request.since)?.unwrap_or(until_ms.min(reading.now_ms).saturating_sub(window_ms));
    if request.until.is_some() && since_ms > until_ms {
        return Err(Status::invalid_argument("`since` is later than `until`"));
    }
    let (catalog, (window, mut coverage)) = (&reading.catalog, reading.window(since_ms, until_ms));
    let named: BTreeSet<_> = request.rules.iter().map(|name| rule_id(name)).collect();
    let is_wanted = |key: &VersionKey| {
        (named.is_empty() || named.contains(&key.space.rule))
            && (!request.current_versions || is_current(catalog, key))
    };
    let mut filter = KeyFilter::new(catalog, &request.key);
    let is_listed =
        |key: &VersionKey, values: &[u8]| request.key.is_empty() || filter.matches(key.space, values);
    let mut summaries: Vec<_> = window.summarize(is_wanted, is_listed).into_iter().collect();
    summaries.sort_by_key(|(_, summary)| Reverse((summary.counts.throttled, summary.counts.admitted)));

    if window.has_outage() && summaries.iter().any(|((_, is_shadow), _)| *is_shadow) {
        coverage.gaps.push(UNJUDGED.to_owned());
    }

    let step_ms = window.step_ms(MAX_SERIES_POINTS);
    let charted: BTreeSet<_> =
        summaries.iter().take(request.series.min(MAX_SERIES) as usize).map(|(id, _)| *id).collect();
    let series =
        window.series(step_ms, |key| charted.contains(&(key.space.rule, key.space.shadow)) && is_wanted(key));
    // Only keys can be long, so only they are held to the size of a response.
    let mut key_room = MAX_ADMIN_PAGE_BYTES / 2;
    let rules = summaries.iter().map(|(id, summary)| {
        let point = |counts: &Counts| {
            let Counts { admitted, throttled, .. } = counts.disjoint(id.1);
            v1::Point { admitted, throttled }
        };
        let mut usage = rule_usage(catalog, *id, summary, request.top_keys.min(MAX_TOP_KEYS) as usize);
        usage
            .keys
            .retain(|key| key_room.checked_sub(key.encoded_len()).map(|left| key_room = left).is_some());
        usage.points = series.get(id).into_iter().flatten().map(point).collect();
        usage
    });
    Ok(v1::GetUsageResponse {
        coverage: Some(coverage),
        rules: rules.collect(),
        step_seconds: (step_ms / 1000) as u32,
    })
}

fn is_current(catalog: &Catalog, key: &VersionKey) -> bool {
    let version = history_of(catalog, key.space.rule).and_then(|history| match key.space.shadow {
        true => history.state().latest(),
        false => history.state().enforced.as_ref(),
    });
    version.is_some_and(|version| version.number == key.version)
}

fn rule_usage(
    catalog: &Catalog,
    (rule, shadow): (RuleId, bool),
    summary: &RuleSummary,
    top_keys: usize,
) -> v1::RuleUsage {
    let mut keys: Vec<_> = summary.keys.iter().collect();
    keys.sort_by_key(|(_, usage)| Reverse((usage.counts.throttled, usage.counts.admitted)));
    let listed = keys.iter().take(top_keys).map(|((generation, values), usage)| {
        key_usage(rule_of(catalog, KeySpace { rule, generation: *generation, shadow }), values, usage)
    });
    v1::RuleUsage {
        rule: catalog.rule_name(rule).map_or_else(|| format!("{:016x}", rule.0), ToString::to_string),
        shadow,
        version: summary.version,
        counts: Some(summary.counts.into()),
        keys: listed.collect(),
        throttled_keys: keys.partition_point(|(_, usage)| usage.counts.throttled > 0) as u64,
        key_slack: summary.slack,
        points: Vec::new(),
    }
}
