//! The API's messages in words.

use std::time::{Duration, SystemTime};

use allot_proto::v1::{self, override_action, version, winning_limit::Origin};
use allot_rules::catalog::Definition;
use allot_rules::file;
use anyhow::{Context, Result};
use similar::TextDiff;

use crate::output::{self, Clean};

/// An enum value of the API as a word: `KIND_RULE` is `rule`.
pub fn word(constant: &str) -> String {
    constant.split_once('_').map_or(constant, |(_, name)| name).to_lowercase()
}

pub fn title(item: &v1::Item) -> String {
    format!("{} {}", word(item.kind().as_str_name()), Clean(&item.name))
}

pub fn latest(item: &v1::Item) -> Option<&v1::Version> {
    item.shadow.as_ref().or(item.enforced.as_ref())
}

/// Which of its versions are in force, and how.
pub fn state(item: &v1::Item) -> String {
    match (&item.enforced, &item.shadow) {
        (None, None) => "deleted".to_owned(),
        (Some(enforced), None) => format!("v{} enforced", enforced.number),
        (None, Some(shadow)) => format!("v{} in shadow, not enforced", shadow.number),
        (Some(enforced), Some(shadow)) => {
            format!("v{} in shadow, not enforced; v{} enforced", shadow.number, enforced.number)
        }
    }
}

/// What the change that left it so did.
pub fn action(item: &v1::Item) -> String {
    let action = word(item.action().as_str_name());
    match item.rolled_back_to {
        Some(to) => format!("{action} to v{to}"),
        None if item.forced => format!("{action} (forced)"),
        None => action,
    }
}

pub fn stamp(stamp: Option<&v1::Stamp>) -> String {
    let Some(v1::Stamp { time, author, reason }) = stamp else { return String::new() };
    let colon = if reason.is_empty() { "" } else { ": " };
    format!("{} by {}{colon}{}", output::time(*time), Clean(author), Clean(reason))
}

/// Zero if it has passed.
pub fn until(time: Option<prost_types::Timestamp>) -> Duration {
    let time = time.and_then(|time| SystemTime::try_from(time).ok());
    time.and_then(|time| time.duration_since(SystemTime::now()).ok()).unwrap_or_default()
}

pub fn limit(limit: &v1::LimitSpec) -> String {
    let burst = limit.burst.map(|burst| format!("burst {burst}"));
    let algorithm = (limit.algorithm != 0).then(|| word(limit.algorithm().as_str_name()));
    let scope = (limit.scope != 0).then(|| word(limit.scope().as_str_name()));
    let options: Vec<_> = [burst, algorithm, scope].into_iter().flatten().collect();
    if options.is_empty() { limit.rate.clone() } else { format!("{} ({})", limit.rate, options.join(", ")) }
}

pub fn winning_limit(winner: Option<&v1::WinningLimit>) -> String {
    let Some((winner, spec)) = winner.and_then(|it| Some((it, it.limit.as_ref()?))) else {
        return "-".to_owned();
    };
    let origin = match winner.origin() {
        Origin::Unspecified | Origin::Rule => "the rule",
        Origin::Template => "the template",
        Origin::TenantOverride => "the tenant's override",
        Origin::EmergencyOverride => "an emergency override",
    };
    format!("{}, from {origin}", limit(spec))
}

pub fn pairs<'a, V: std::fmt::Display>(pairs: impl IntoIterator<Item = (&'a String, V)>) -> String {
    let pairs: Vec<_> =
        pairs.into_iter().map(|(key, value)| Clean(format!("{key}={value}")).to_string()).collect();
    pairs.join(" ")
}

/// A version on one line.
pub fn summary(version: Option<&v1::Version>) -> String {
    let Some(v1::Version { number, definition: Some(definition), .. }) = version else {
        return "-".to_owned();
    };
    let limits = |limits: &std::collections::BTreeMap<String, v1::LimitSpec>| match limits.len() {
        0..=3 => pairs(limits.iter().map(|(rule, limit)| (rule, &limit.rate))),
        many => output::count(many, "limit"),
    };
    let content = match definition {
        version::Definition::Rule(rule) => rule.limit.as_ref().map(limit).unwrap_or_default(),
        version::Definition::Template(template) => limits(&template.limits),
        version::Definition::Tenant(tenant) => format!("{} {}", tenant.template, limits(&tenant.overrides)),
        version::Definition::Dimension(_) => String::new(),
    };
    format!("v{number} {}", Clean(content.trim())).trim_end().to_owned()
}

/// Whom an emergency override applies to.
pub fn override_target(emergency: &v1::Override) -> String {
    let mut target = if emergency.rule.is_empty() { "all rules".to_owned() } else { emergency.rule.clone() };
    if !emergency.key.is_empty() {
        target += &format!(" for {}", pairs(&emergency.key));
    }
    if !emergency.region.is_empty() {
        target += &format!(" in {}", emergency.region);
    }
    target
}

pub fn override_action(emergency: &v1::Override) -> String {
    match emergency.action.as_ref().and_then(|action| action.action.as_ref()) {
        Some(override_action::Action::Limit(spec)) => format!("limit {}", limit(spec)),
        Some(override_action::Action::Multiply(factor)) => format!("multiply by {factor}"),
        Some(override_action::Action::Disable(_)) | None => "disable".to_owned(),
    }
}

/// An emergency override on one line.
pub fn emergency(emergency: &v1::Override) -> String {
    let (target, action) = (override_target(emergency), override_action(emergency));
    let set = stamp(emergency.events.first().and_then(|event| event.stamp.as_ref()));
    format!(
        "override {}: {target}: {action} until {}; set {set}",
        emergency.id,
        output::time(emergency.expires_at)
    )
}

pub fn definition(name: &str, version: &v1::Version) -> Result<Definition> {
    Ok(
        match version
            .definition
            .clone()
            .context("the node sent a version of a kind that this command does not know")?
        {
            version::Definition::Dimension(kind) => Definition::Dimension(name.into(), kind.try_into()?),
            version::Definition::Rule(rule) => Definition::Rule(std::sync::Arc::new(rule.try_into()?)),
            version::Definition::Template(template) => {
                Definition::Template(std::sync::Arc::new(template.try_into()?))
            }
            version::Definition::Tenant(tenant) => {
                Definition::Tenant(std::sync::Arc::new(tenant.try_into()?))
            }
        },
    )
}

/// A version as its lines in a rule file, or no lines.
pub fn yaml(name: &str, version: Option<&v1::Version>) -> Result<String> {
    let Some(version) = version else { return Ok(String::new()) };
    let file = file::write(&[definition(name, version)?].into_iter().collect());
    Ok(file.split_inclusive('\n').skip(1).collect())
}

/// The lines that differ, with a few around them.
pub fn diff(name: &str, old: Option<&v1::Version>, new: Option<&v1::Version>) -> Result<String> {
    let (old, new) = (yaml(name, old)?, yaml(name, new)?);
    let diff = TextDiff::from_lines(&old, &new);
    let hunks = diff.grouped_ops(4).into_iter().map(|hunk| {
        let changes = hunk.iter().flat_map(|operation| diff.iter_changes(operation));
        changes.map(|change| format!("{} {change}", change.tag())).collect::<String>()
    });
    Ok(hunks.collect::<Vec<_>>().join("  ...\n"))
}
