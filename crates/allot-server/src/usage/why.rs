//! `Why`: a key's episodes of throttling, in plain words.

use std::cmp::Reverse;

use allot_proto::v1::{self, episode};
use allot_rules::{Rule, describe_limit};
use allot_usage::{Counts, Episode, VersionKey, Window};
use tonic::Status;

use super::names::{KeyFilter, key_usage, rule_of, spec_of};
use super::origin::{self, Origin};
use super::reading::{Reading, span_ms};
use super::words::{self, count, grouped, quoted};
use crate::admin::{timestamp, utc_ms};
use crate::bounds::{MAX_EPISODES, WHY_AROUND_MS, WHY_BACK_MS};

pub fn answer(reading: &Reading, request: v1::WhyRequest) -> Result<v1::WhyResponse, Status> {
    if request.key.is_empty() {
        return Err(Status::invalid_argument(
            "say whom to ask about: give a dimension and its value, such as tenant=contoso",
        ));
    }
    let (at_ms, reach_ms) = (utc_ms(request.at)?, span_ms("window", request.window)?);
    let reach_ms = reach_ms.unwrap_or(if at_ms.is_some() { WHY_AROUND_MS } else { WHY_BACK_MS });
    let at_ms = at_ms.unwrap_or(reading.now_ms);
    if at_ms.saturating_sub(reach_ms) > reading.now_ms {
        return Err(Status::invalid_argument(format!(
            "that time is in the future: it is {} now",
            words::time(reading.now_ms)
        )));
    }
    let (window, mut coverage) =
        reading.window(at_ms.saturating_sub(reach_ms), at_ms.saturating_add(reach_ms));

    let mut filter = KeyFilter::new(&reading.catalog, &request.key);
    let in_service = |rule: &&Rule| request.service.is_empty() || *rule.service == request.service;
    let mut is_own = |key: &VersionKey, values: &[u8]| {
        filter.rule(key.space).filter(in_service).is_some() && filter.matches(key.space, values)
    };
    let mut episodes = window.episodes(&mut is_own);
    let summaries = window.summarize(|_| true, &mut is_own);
    let own =
        summaries.iter().filter(|((_, is_shadow), _)| !is_shadow).flat_map(|(_, rule)| rule.keys.values());
    let (throttled, is_seen) =
        own.fold((0, false), |(sum, _), key| (key.counts.throttled.saturating_add(sum), true));

    // A bucket that everyone shares matters only in the services that this key is known to call.
    let mut services = Vec::new();
    for (key, slack) in window.slack_by_rule() {
        let Some(rule) = filter.rule(key).filter(in_service).filter(|rule| filter.concerns(rule)) else {
            continue;
        };
        if summaries.get(&(key.rule, key.shadow)).is_some_and(|summary| !summary.keys.is_empty()) {
            services.push(&rule.service);
        }
        if slack > 0 && !key.shadow {
            coverage.gaps.push(format!(
                "Rule {} throttled more keys than the record has room for, so up to {} of this one may be missing.",
                quoted(&rule.name),
                count(slack, "refusal"),
            ));
        }
    }
    episodes.extend(window.episodes(|key, _| {
        let rule =
            filter.rule(key.space).filter(in_service).filter(|rule| rule.per.is_empty() && !key.space.shadow);
        rule.is_some_and(|rule| services.is_empty() || services.contains(&&rule.service))
    }));

    let mut episodes: Vec<_> =
        episodes.iter().filter_map(|it| Some((rule_of(&reading.catalog, it.rule.space)?, it))).collect();
    episodes.sort_by_key(|(rule, it)| {
        (it.rule.space.shadow, rule.per.is_empty(), Reverse(it.throttling.span.last_ms))
    });
    Ok(v1::WhyResponse {
        summary: summary(reading, &request, &window, &episodes, (throttled, is_seen), &filter),
        coverage: Some(coverage),
        throttled,
        episodes: episodes.iter().take(MAX_EPISODES).map(|(rule, it)| explain(reading, rule, it)).collect(),
        episode_count: episodes.len() as u64,
    })
}

fn summary(
    reading: &Reading,
    request: &v1::WhyRequest,
    window: &Window,
    episodes: &[(&Rule, &Episode)],
    (throttled, is_seen): (u64, bool),
    filter: &KeyFilter,
) -> String {
    let part = |(name, value): (&String, &String)| v1::KeyPart {
        dimension: name.clone(),
        value: Some(value.clone()),
    };
    let who = words::key(&request.key.iter().map(part).collect::<Vec<_>>());
    let (since, until) = (words::time(window.since_ms), words::time(window.until_ms.min(reading.now_ms)));
    let when = format!("in region {} between {since} and {until}", quoted(&reading.region));
    if throttled > 0 {
        return format!("{who} was throttled {} {when}.", count(throttled, "time"));
    }
    let mut rules = reading.catalog.book().rules().values().filter_map(|staged| staged.latest());
    let remark = if episodes.iter().any(|(rule, _)| rule.per.is_empty()) {
        " But a limit that it shares with other callers did throttle."
    } else if !episodes.is_empty() {
        " A version in shadow would have throttled it."
    } else if !rules.any(|version| filter.concerns(&version.rule)) {
        " No rule has a bucket for each value of that dimension: check its spelling."
    } else if !is_seen {
        " The record shows no requests from it at all."
    } else {
        ""
    };
    format!("Nothing was throttled for {who} {when}.{remark}")
}

fn explain(reading: &Reading, rule: &Rule, episode: &Episode) -> v1::Episode {
    let Episode { rule: version, values, usage, throttling, .. } = episode;
    let origin = origin::find(&reading.catalog, &reading.region, rule, episode);
    let key = key_usage(Some(rule), values, usage);
    let demand_per_second = usage.tokens as f64 * 1000.0 / usage.seen.length_ms().max(1000) as f64;
    let unit = rule.unit.as_deref().unwrap_or("requests");

    let mut explanation = vec![
        heading(rule, episode, &key),
        format!(
            "The limit was {}, {}.",
            describe_limit(spec_of(&throttling.limit), rule.unit.as_deref()),
            source(origin.as_ref())
        ),
        match usage.seen.length_ms() {
            ..2000 => format!("Demand was {} {unit} within two seconds.", grouped(usage.tokens)),
            _ => format!("Demand was about {} {unit} per second.", words::rate(demand_per_second)),
        },
    ];
    let region_share = throttling.region_share.fraction();
    if region_share < 1.0 {
        explanation.push(format!(
            "Region {}'s share of that limit was {:.1}% at the end, and these counts are its own.",
            quoted(&reading.region),
            region_share * 100.0,
        ));
    }
    if usage.counts.cost_too_large > 0 {
        let requests = count(usage.counts.cost_too_large, "request");
        explanation
            .push(format!("{requests} cost more than the bucket can ever hold, so no retry could succeed."));
    }
    explanation.push(cut_off(episode));
    explanation.extend(origin.as_ref().map(|Origin { stamp, .. }| {
        let reason = if stamp.reason.is_empty() { String::new() } else { format!(": {:?}", stamp.reason) };
        format!(
            "It was last changed by {} at {}{reason}.",
            quoted(&stamp.author),
            words::time(stamp.time_utc_ms)
        )
    }));
    let stamp = origin.as_ref().map(|origin| origin.stamp);
    v1::Episode {
        rule: rule.name.to_string(),
        version: version.version,
        shadow: version.space.shadow,
        shared: rule.per.is_empty(),
        usage: Some(key),
        began_at: Some(timestamp(throttling.span.first_ms)),
        demand_per_second,
        region_share,
        origin: origin.as_ref().map_or(episode::Origin::Unspecified, |origin| origin.kind).into(),
        changed_by: stamp.map(|stamp| stamp.author.to_string()).unwrap_or_default(),
        changed_at: stamp.map(|stamp| timestamp(stamp.time_utc_ms)),
        change_reason: stamp.map(|stamp| stamp.reason.clone()).unwrap_or_default(),
        origin_name: origin.map(|origin| origin.name).unwrap_or_default(),
        cut_off_edges: episode.cut_off_edges.iter().map(ToString::to_string).collect(),
        explanation,
    }
}

fn heading(
    rule: &Rule,
    Episode { rule: version, usage, throttling, .. }: &Episode,
    key: &v1::KeyUsage,
) -> String {
    let number = if version.version == 0 { String::new() } else { format!(" v{}", version.version) };
    let did = if version.space.shadow { ", in shadow, would have refused" } else { " refused" };
    let whose = if rule.per.is_empty() { "all callers".to_owned() } else { words::key(&key.key) };
    let when = match (words::time(throttling.span.first_ms), words::time(throttling.span.last_ms)) {
        (first, last) if first == last => format!("at {first}"),
        (first, last) => format!("from {first} to {last}"),
    };
    format!(
        "Rule {}{number}{did} {} of {} ({:.0}%) for {whose}, {when}.",
        quoted(&rule.name),
        grouped(usage.counts.throttled),
        count(usage.counts.requests(), "request"),
        key.throttled_share * 100.0,
    )
}

fn source(origin: Option<&Origin>) -> String {
    let Some(Origin { kind, name, expires_utc_ms, .. }) = origin else {
        return "which the rules of that time do not account for: an edge may have had older ones".to_owned();
    };
    match (kind, expires_utc_ms) {
        (_, Some(expires_ms)) => {
            format!("from emergency override {name}, set to expire at {}", words::time(*expires_ms))
        }
        (episode::Origin::Template, _) => format!("from template {}", quoted(name)),
        (episode::Origin::TenantOverride, _) => format!("from the tenant override of {}", quoted(name)),
        _ => "which is the rule's own".to_owned(),
    }
}

fn cut_off(Episode { usage, cut_off_edges, .. }: &Episode) -> String {
    let Counts { cut_off, .. } = usage.counts;
    let names = cut_off_edges.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
    match (cut_off, cut_off_edges.len()) {
        (0, 0) => "No edge was cut off.".to_owned(),
        (0, _) => format!(
            "Edges were cut off from the leader for a time ({names}), but made none of these refusals then."
        ),
        _ => format!(
            "Edges that were cut off from the leader ({names}) made {} of these refusals alone, by the rule's on_outage.",
            grouped(cut_off)
        ),
    }
}
