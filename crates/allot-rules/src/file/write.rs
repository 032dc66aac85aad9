//! Writes definitions as a rule file, leaving out every default.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};
use serde_saphyr::FlowSeq;

use super::words::{TypeName, Word};
use crate::{Clause, Condition, Definitions, DimensionType, LimitSpec, Name, Rule, Template, Tenant};

/// YAML that [`parse`](super::parse) reads back as the same definitions.
pub fn write(definitions: &Definitions) -> String {
    // A folded line would make a diff of two versions hard to read.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: false };
    serde_saphyr::to_string_with_options(&file(definitions), options)
        .expect("text, lists and maps are all YAML")
}

/// The same file as JSON.
pub fn to_json(definitions: &Definitions) -> Value {
    json!(file(definitions))
}

fn file(definitions: &Definitions) -> File<'_> {
    let dimensions = definitions.dimensions.iter().map(|(name, kind)| (&**name, dimension(*kind)));
    File {
        rules: definitions.rules.iter().map(rule).collect(),
        templates: definitions.templates.iter().map(template).collect(),
        tenants: definitions.tenants.iter().map(tenant).collect(),
        dimensions: dimensions.collect(),
    }
}

#[derive(Serialize)]
struct File<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rules: Vec<RuleForm<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    templates: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tenants: Vec<Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    dimensions: BTreeMap<&'a str, Value>,
}

/// `per` stands apart only so that it stays on one line.
#[derive(Serialize)]
struct RuleForm<'a> {
    #[serde(flatten)]
    selection: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    per: Option<FlowSeq<&'a [Name]>>,
    #[serde(flatten)]
    limit: Value,
    #[serde(flatten)]
    options: Value,
}

fn rule(rule: &Rule) -> RuleForm<'_> {
    fn unless_default<W: Word + Default>(value: W) -> Option<&'static str> {
        (value != W::default()).then(|| value.word())
    }
    RuleForm {
        selection: without_nulls(json!({
            "name": rule.name,
            "description": (!rule.description.is_empty()).then_some(&rule.description),
            "service": rule.service,
            "api": one_or_list(&rule.api),
            "when": condition(&rule.when),
            "unless": condition(&rule.unless),
        })),
        per: (!rule.per.is_empty()).then_some(FlowSeq(&rule.per)),
        limit: limit(&rule.limit),
        options: without_nulls(json!({
            "unit": rule.unit,
            "mode": unless_default(rule.mode),
            "on_outage": unless_default(rule.on_outage),
            "on_missing": unless_default(rule.on_missing),
            "hidden": rule.hidden.then_some(true),
            "regions": (!rule.regions.is_empty()).then_some(&rule.regions),
        })),
    }
}

fn condition(condition: &Condition) -> Value {
    let clause =
        |clause: &Clause| clause.iter().map(|(name, any)| (name.to_string(), one_or_list(any))).collect();
    one_or_list(&condition.iter().map(clause).collect::<Vec<Map<_, _>>>())
}

fn limit(spec: &LimitSpec) -> Value {
    without_nulls(json!({
        "limit": spec.rate.to_string(),
        "burst": spec.burst,
        "algorithm": spec.algorithm.map(Word::word),
        "scope": spec.scope.map(Word::word),
    }))
}

fn limits(limits: &BTreeMap<Name, LimitSpec>) -> Option<Map<String, Value>> {
    let shortest =
        |spec: &LimitSpec| if *spec == spec.rate.into() { spec.rate.to_string().into() } else { limit(spec) };
    (!limits.is_empty())
        .then(|| limits.iter().map(|(rule, spec)| (rule.to_string(), shortest(spec))).collect())
}

fn template(template: &Template) -> Value {
    without_nulls(json!({"name": template.name, "limits": limits(&template.limits)}))
}

fn tenant(tenant: &Tenant) -> Value {
    without_nulls(
        json!({"name": tenant.name, "template": tenant.template, "overrides": limits(&tenant.overrides)}),
    )
}

fn dimension(kind: DimensionType) -> Value {
    match kind {
        DimensionType::Exact => json!({"type": TypeName::String.word()}),
        DimensionType::FoldCase => json!({"fold_case": true}),
        DimensionType::Ip { v4_prefix, v6_prefix } => {
            json!({"type": TypeName::Ip.word(), "v4_prefix": v4_prefix, "v6_prefix": v6_prefix})
        }
    }
}

fn one_or_list<T: Serialize>(items: &[T]) -> Value {
    match items {
        [] => Value::Null,
        [one] => json!(one),
        list => json!(list),
    }
}

fn without_nulls(mut map: Value) -> Value {
    if let Value::Object(fields) = &mut map {
        fields.retain(|_, value| !value.is_null());
    }
    map
}
