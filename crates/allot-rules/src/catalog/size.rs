//! Cutting long lists into messages. Sizes are upper estimates that hold for bincode and for protobuf.

use std::collections::BTreeMap;

use super::{Change, Definition};
use crate::{LimitSpec, Name, Rule, Staged, Template, Tenant, Update};

/// Tags and lengths around a string.
const PER_STRING: usize = 8;
const PER_LIMIT: usize = 40;
/// An item's numbers and flags.
const PER_ITEM: usize = 48;

/// Runs of items that each fit `max_bytes`, or hold one larger item.
pub(super) fn batches<T>(
    items: impl Iterator<Item = T>,
    max_bytes: usize,
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.map(move |item| (size(&item), item)).peekable();
    std::iter::from_fn(move || {
        let (mut total, first) = items.next()?;
        let mut batch = vec![first];
        while let Some((bytes, item)) = items.next_if(|(bytes, _)| total + bytes <= max_bytes) {
            total += bytes;
            batch.push(item);
        }
        Some(batch)
    })
}

pub(super) fn of_change(change: &Change) -> usize {
    let versions = change.state.versions().map(|version| of_definition(&version.definition));
    text([&change.subject.name]) + text(&change.source) + PER_ITEM + versions.sum::<usize>()
}

pub(super) fn of_update(update: &Update) -> usize {
    fn staged<T>(staged: &Staged<T>, size: impl Fn(&T) -> usize) -> usize {
        staged.enforced.iter().chain(&staged.shadow).map(|value| size(value)).sum()
    }
    match update {
        Update::Rule(name, versions) => text([name]) + staged(versions, |version| of_rule(&version.rule)),
        Update::Template(name, versions) => text([name]) + staged(versions, of_template),
        Update::Tenant(name, versions) => text([name]) + staged(versions, of_tenant),
        Update::Dimension(name, _) => text([name]) + PER_ITEM,
        Update::Override(_, emergency) => {
            let strings = emergency
                .iter()
                .map(|it| text(&it.rule) + text(&it.region) + text(it.key.keys()) + text(it.key.values()));
            strings.sum::<usize>() + PER_LIMIT + PER_ITEM
        }
    }
}

pub(super) fn of_definition(definition: &Definition) -> usize {
    match definition {
        Definition::Dimension(name, _) => text([name]) + PER_ITEM,
        Definition::Rule(rule) => of_rule(rule),
        Definition::Template(template) => of_template(template),
        Definition::Tenant(tenant) => of_tenant(tenant),
    }
}

fn of_rule(rule: &Rule) -> usize {
    let conditions = rule.when.iter().chain(&rule.unless).flatten();
    let names =
        [&rule.name, &rule.service].into_iter().chain(&rule.per).chain(&rule.unit).chain(&rule.regions);
    conditions.map(|(dimension, patterns)| text([dimension]) + text(patterns)).sum::<usize>()
        + text(names)
        + text(rule.api.iter().chain([&rule.description]))
        + PER_LIMIT
        + PER_ITEM
}

fn of_template(template: &Template) -> usize {
    text([&template.name]) + of_limits(&template.limits) + PER_ITEM
}

fn of_tenant(tenant: &Tenant) -> usize {
    text([&tenant.name]) + text(&tenant.template) + of_limits(&tenant.overrides) + PER_ITEM
}

fn of_limits(limits: &BTreeMap<Name, LimitSpec>) -> usize {
    text(limits.keys()) + limits.len() * PER_LIMIT
}

fn text(strings: impl IntoIterator<Item = impl AsRef<str>>) -> usize {
    strings.into_iter().map(|string| string.as_ref().len() + PER_STRING).sum()
}
