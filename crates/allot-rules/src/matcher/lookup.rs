//! Finding rules and buckets by name or by key, for commands and displays. None of this is on the hot path.

use super::select::{Dimensions, split_values};
use super::{CompiledLimit, CompiledRule, Matcher};
use crate::dimension::Scratch;
use crate::invalid::{quoted, suggestion};
use crate::{BucketKey, KeySpace, KeyValues, Name, TEMPLATE_DIMENSION};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub key: BucketKey,
    /// `None` is unlimited.
    pub limit: Option<CompiledLimit>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error("there is no rule {}{suggestion}", quoted(.rule))]
    UnknownRule { rule: String, suggestion: String },
    #[error("rule {} has no {} version in this region", quoted(.rule), if *.shadow { "shadow" } else { "enforced" })]
    NotInForce { rule: Name, shadow: bool },
    #[error("rule {} has a bucket for each {}; give a valid {dimension}=VALUE", quoted(.rule), quoted(.dimension))]
    MissingValue { rule: Name, dimension: Name },
    #[error("the buckets of rule {} do not depend on {}; leave it out", quoted(.rule), quoted(.dimension))]
    UnusedValue { rule: Name, dimension: String },
}

impl Matcher {
    /// Every rule in each world that it can match in, by [`CompiledRule::index`].
    pub fn rules(&self) -> impl Iterator<Item = &CompiledRule> {
        self.program.entries.iter().map(|entry| &entry.rule)
    }

    pub fn rule(&self, space: KeySpace) -> Option<&CompiledRule> {
        self.program.by_space.get(&space).map(|&number| &self.program.entries[number as usize].rule)
    }

    /// The bucket of a rule for these values of its `per` dimensions. `template` may be given beside them.
    pub fn bucket(&self, rule: &str, shadow: bool, key: Dimensions) -> Result<Bucket, LookupError> {
        let Some((name, numbers)) = self.program.by_name.get_key_value(rule) else {
            let suggestion = suggestion(rule, self.program.by_name.keys().map(|name| &**name));
            return Err(LookupError::UnknownRule { rule: rule.to_owned(), suggestion });
        };
        let rule = name.clone();
        let Some(number) = numbers[usize::from(shadow)] else {
            return Err(LookupError::NotInForce { rule, shadow });
        };
        let entry = &self.program.entries[number as usize];
        let compiled = &entry.rule;
        let is_used =
            |name: &str| name == TEMPLATE_DIMENSION || compiled.per.iter().any(|per| &**per == name);
        if let Some((name, _)) = key.iter().find(|(name, _)| !is_used(name)) {
            return Err(LookupError::UnusedValue { rule, dimension: (*name).to_owned() });
        }
        let mut scratch = Scratch::new();
        let values = entry.key.values(key, &mut scratch).map_err(|position| LookupError::MissingValue {
            rule,
            dimension: compiled.per[position].clone(),
        })?;
        Ok(Bucket {
            key: BucketKey { space: compiled.space, values: KeyValues::from_slice(values) },
            limit: self.limit(entry, values, key),
        })
    }

    /// `None` if the bucket is unlimited or its rule is gone. A key does not record a template that its
    /// requests claimed, so a tenant that is not listed gets the rule's own limit here.
    pub fn limit_of(&self, key: &BucketKey) -> Option<CompiledLimit> {
        self.limit(&self.program.entries[self.rule(key.space)?.index as usize], &key.values, &[])
    }
}

impl CompiledRule {
    /// The dimensions and values of one of this rule's buckets. `None` is a dimension that was missing.
    pub fn decode(&self, values: &[u8]) -> Vec<(Name, Option<String>)> {
        let values = split_values(values).map(|value| str::from_utf8(value).ok().map(str::to_owned));
        self.per.iter().cloned().zip(values).collect()
    }
}
