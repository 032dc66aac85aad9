//! From the ids and bytes of the record to the names that people use, and back.

use std::collections::BTreeMap;

use allot_lease::OVERFLOW_VALUES;
use allot_proto::v1;
use allot_rules::catalog::{Catalog, History, Kind};
use allot_rules::{KeySpace, Limit, LimitSpec, Rate, Rule, RuleId, VALUE_SEPARATOR};
use allot_usage::KeyCounts;

use crate::admin::timestamp;

pub fn history_of(catalog: &Catalog, rule: RuleId) -> Option<&History> {
    catalog.history(&Kind::Rule.named(catalog.rule_name(rule)?.clone()))
}

/// The latest version of the rule that had these buckets, even if it has been deleted.
pub fn rule_of(catalog: &Catalog, space: KeySpace) -> Option<&Rule> {
    let records = history_of(catalog, space.rule)?.records().iter().rev();
    let mut versions = records.flat_map(|record| record.change.state.versions());
    versions.find(|version| version.generation == space.generation)?.definition.as_rule()
}

fn split(values: &[u8]) -> impl Iterator<Item = &[u8]> {
    values.split(|byte| *byte == VALUE_SEPARATOR)
}

/// Picks the keys that have one of some values and contradict none.
pub struct KeyFilter<'a> {
    catalog: &'a Catalog,
    /// Spelled as keys spell them.
    wanted: BTreeMap<&'a str, String>,
    rules: BTreeMap<KeySpace, Option<&'a Rule>>,
}

impl<'a> KeyFilter<'a> {
    pub fn new(catalog: &'a Catalog, key: &'a BTreeMap<String, String>) -> Self {
        let normalize = |(name, value): (&'a String, &String)| {
            let kind = catalog.book().dimensions().get(&**name).copied().unwrap_or_default();
            (&**name, kind.normalize(value).unwrap_or_else(|| value.clone()))
        };
        Self { catalog, wanted: key.iter().map(normalize).collect(), rules: BTreeMap::new() }
    }

    pub fn rule(&mut self, space: KeySpace) -> Option<&'a Rule> {
        *self.rules.entry(space).or_insert_with(|| rule_of(self.catalog, space))
    }

    /// Whether any key of the rule could match.
    pub fn concerns(&self, rule: &Rule) -> bool {
        rule.per.iter().any(|name| self.wanted.contains_key(&**name))
    }

    pub fn matches(&mut self, space: KeySpace, values: &[u8]) -> bool {
        let Some(rule) = self.rule(space) else { return false };
        let agrees = |(name, value): (&allot_rules::Name, &[u8])| {
            self.wanted.get(&**name).is_none_or(|wanted| wanted.as_bytes() == value)
        };
        self.concerns(rule) && values != OVERFLOW_VALUES && rule.per.iter().zip(split(values)).all(agrees)
    }
}

/// The shortest way to write a limit.
pub fn spec_of(limit: &Limit) -> LimitSpec {
    let plain = LimitSpec::from(Rate::Limited { count: limit.count, period: limit.period });
    let usual = plain.resolve(limit.on_outage).unwrap_or(*limit);
    LimitSpec {
        burst: Some(limit.burst).filter(|burst| *burst != usual.burst),
        algorithm: Some(limit.algorithm).filter(|algorithm| *algorithm != usual.algorithm),
        scope: Some(limit.scope).filter(|scope| *scope != usual.scope),
        ..plain
    }
}

/// `usage` has disjoint counts.
pub fn key_usage(rule: Option<&Rule>, values: &[u8], usage: &KeyCounts) -> v1::KeyUsage {
    let overflow = values == OVERFLOW_VALUES;
    let names = rule.filter(|_| !overflow).into_iter().flat_map(|rule| &rule.per);
    let parts = names.zip(split(values)).map(|(name, value)| v1::KeyPart {
        dimension: name.to_string(),
        value: str::from_utf8(value).ok().map(str::to_owned),
    });
    v1::KeyUsage {
        key: parts.collect(),
        overflow,
        counts: Some(usage.counts.into()),
        throttled_share: usage.counts.throttled as f64 / usage.counts.requests().max(1) as f64,
        last_throttled_at: usage.throttling.map(|throttling| timestamp(throttling.span.last_ms)),
        limit: usage.throttling.map(|throttling| spec_of(&throttling.limit).into()),
    }
}
