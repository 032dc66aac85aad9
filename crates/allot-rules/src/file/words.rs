//! The vocabulary of a rule file. A test holds `docs/rules.schema.json` to it.

use crate::{Algorithm, Mode, OnMissing, OnOutage, Scope};

pub(super) const FILE_KEYS: &[&str] = &["rules", "templates", "tenants", "dimensions", "$schema"];
pub(super) const RULE_KEYS: &[&str] = &[
    "name",
    "description",
    "service",
    "api",
    "when",
    "unless",
    "per",
    "limit",
    "burst",
    "algorithm",
    "scope",
    "unit",
    "mode",
    "on_outage",
    "on_missing",
    "hidden",
    "regions",
];
pub(super) const LIMIT_KEYS: &[&str] = &["limit", "burst", "algorithm", "scope"];
pub(super) const TEMPLATE_KEYS: &[&str] = &["name", "limits"];
pub(super) const TENANT_KEYS: &[&str] = &["name", "template", "overrides"];
pub(super) const DIMENSION_KEYS: &[&str] = &["type", "fold_case", "v4_prefix", "v6_prefix"];

/// A value that is written as one of a few words.
pub(super) trait Word: Copy + PartialEq + 'static {
    const WORDS: &[(&str, Self)];

    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, value)| *value == self).expect("every value has a word").0
    }
}

impl Word for Algorithm {
    const WORDS: &[(&str, Self)] = &[
        ("token_bucket", Self::TokenBucket),
        ("fixed_window", Self::FixedWindow),
        ("sliding_window", Self::SlidingWindow),
    ];
}

impl Word for Scope {
    const WORDS: &[(&str, Self)] = &[("region", Self::Region), ("global", Self::Global)];
}

impl Word for Mode {
    const WORDS: &[(&str, Self)] = &[("enforce", Self::Enforce), ("shadow", Self::Shadow)];
}

impl Word for OnOutage {
    const WORDS: &[(&str, Self)] = &[("open", Self::Open), ("closed", Self::Closed)];
}

impl Word for OnMissing {
    const WORDS: &[(&str, Self)] = &[("skip", Self::Skip), ("share", Self::Share), ("refuse", Self::Refuse)];
}

impl Word for bool {
    const WORDS: &[(&str, Self)] =
        &[("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)];
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TypeName {
    String,
    Ip,
}

impl Word for TypeName {
    const WORDS: &[(&str, Self)] = &[("string", Self::String), ("ip", Self::Ip)];
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_published_schema_has_the_keys_and_words_that_the_parser_reads() {
        let schema: Value = serde_json::from_str(include_str!("../../../../docs/rules.schema.json")).unwrap();
        let keys =
            |object: &Value| object["properties"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        let definitions = &schema["definitions"];
        assert_eq!(keys(&schema), FILE_KEYS);
        assert_eq!(keys(&definitions["rule"]), RULE_KEYS);
        assert_eq!(keys(&definitions["limit_with_options"]), LIMIT_KEYS);
        assert_eq!(keys(&definitions["template"]), TEMPLATE_KEYS);
        assert_eq!(keys(&definitions["tenant"]), TENANT_KEYS);
        assert_eq!(keys(&definitions["dimension"]), DIMENSION_KEYS);

        fn words<W: Word>() -> Value {
            W::WORDS.iter().map(|(word, _)| *word).collect()
        }
        let rule = &definitions["rule"]["properties"];
        assert_eq!(definitions["algorithm"]["enum"], words::<Algorithm>());
        assert_eq!(definitions["scope"]["enum"], words::<Scope>());
        assert_eq!(rule["mode"]["enum"], words::<Mode>());
        assert_eq!(rule["on_outage"]["enum"], words::<OnOutage>());
        assert_eq!(rule["on_missing"]["enum"], words::<OnMissing>());
        assert_eq!(definitions["dimension"]["properties"]["type"]["enum"], words::<TypeName>());
    }
}
