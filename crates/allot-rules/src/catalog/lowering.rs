//! Telling a lowered limit from a raised one.

use std::collections::BTreeMap;
use std::fmt;

use crate::bounds::MAX_NAMES_SHOWN;
use crate::{EmergencyOverride, LimitSpec, Name, Rule, RuleBook, Scope, Template, Tenant};

type Limits = BTreeMap<Name, LimitSpec>;

/// Whether `new` may refuse traffic that `old` admits.
fn lowers(rule: &Rule, old: LimitSpec, new: LimitSpec) -> bool {
    match (old.resolve(rule.on_outage), new.resolve(rule.on_outage)) {
        (_, None) => false,
        (None, Some(_)) => true,
        (Some(old), Some(new)) => {
            let scaled = |count: u64, seconds: u64| u128::from(count) * u128::from(seconds);
            scaled(new.count, old.period.nominal_seconds()) < scaled(old.count, new.period.nominal_seconds())
                || new.burst < old.burst
                || (old.scope, new.scope) == (Scope::Region, Scope::Global)
        }
    }
}

/// The rule's own limit with `limits` over it, the weakest first.
fn layered<'a>(rule: &Rule, limits: impl IntoIterator<Item = Option<&'a Limits>>) -> LimitSpec {
    let layers = limits.into_iter().filter_map(|limits| limits?.get(&rule.name));
    layers.fold(rule.limit, |below, limit| limit.over(below))
}

fn enforced_rule<'a>(book: &'a RuleBook, name: &str) -> Option<&'a Rule> {
    Some(&book.rules().get(name)?.enforced.as_ref()?.rule).filter(|rule| rule.is_per_tenant())
}

fn enforced_limits<'a>(book: &'a RuleBook, template: Option<&Name>) -> Option<&'a Limits> {
    Some(&book.templates().get(template?)?.enforced.as_ref()?.limits)
}

/// `new`, but with `old`'s entry for each enforced rule whose change `must_wait`.
fn hold_back(book: &RuleBook, old: &Limits, new: &Limits, must_wait: impl Fn(&Rule) -> bool) -> Limits {
    let mut at_once = new.clone();
    for name in old.keys().chain(new.keys()) {
        if old.get(name) != new.get(name) && enforced_rule(book, name).is_some_and(&must_wait) {
            match old.get(name) {
                Some(limit) => at_once.insert(name.clone(), *limit),
                None => at_once.remove(name),
            };
        }
    }
    at_once
}

/// As much of an edit to a template as lowers no limit. A new template has no tenants, so all of it.
pub(super) fn safe_part_of_template(book: &RuleBook, new: &Template) -> Template {
    let Some(old) = enforced_limits(book, Some(&new.name)) else { return new.clone() };
    let limits = hold_back(book, old, &new.limits, |rule| {
        lowers(rule, layered(rule, [Some(old)]), layered(rule, [Some(&new.limits)]))
    });
    Template { name: new.name.clone(), limits }
}

/// As much of an edit to a tenant as applies at once: its template, and each override but those that leave
/// it with less than it has now and less than the move to that template alone would.
///
/// `after` is `before` with the other changes of the same changeset.
pub(super) fn safe_part_of_tenant(before: &RuleBook, after: &RuleBook, new: &Tenant) -> Tenant {
    let none = Limits::new();
    let old = before.tenants().get(&new.name).and_then(|staged| staged.enforced.as_deref());
    let old_overrides = old.map_or(&none, |old| &old.overrides);
    let old_template = enforced_limits(before, old.and_then(|old| old.template.as_ref()));
    let new_template = enforced_limits(after, new.template.as_ref());
    let overrides = hold_back(after, old_overrides, &new.overrides, |rule| {
        let wanted = layered(rule, [new_template, Some(&new.overrides)]);
        [old_template, new_template]
            .into_iter()
            .all(|template| lowers(rule, layered(rule, [template, Some(old_overrides)]), wanted))
    });
    Tenant { name: new.name.clone(), template: new.template.clone(), overrides }
}

/// Whose limit an emergency override would lower. Each list holds only the first few names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lowered {
    pub tenants: Vec<Name>,
    pub tenant_count: usize,
    /// Templates whose limit is lowered, for listed tenants and for those that a request puts on them.
    pub templates: Vec<Name>,
    /// Rules whose own limit is lowered, which everyone without a template or an override has.
    pub rules: Vec<Name>,
}

impl Lowered {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// For an override with no key, against the limits and the other such overrides in force.
    pub(super) fn by(emergency: &EmergencyOverride, book: &RuleBook) -> Self {
        let mut others: Vec<_> = book.overrides().values().collect();
        others.retain(|other| other.key.is_empty() && other.expires_utc_ms > emergency.created_utc_ms);
        let lowered = |rule: &Rule, layers: [Option<&Limits>; 2]| {
            if !emergency.covers(rule) {
                return false;
            }
            let displaced = layered(rule, layers.map(|limits| limits.filter(|_| rule.is_per_tenant())));
            let rival = others.iter().filter(|other| other.covers(rule)).max_by_key(|other| other.rank());
            let in_force = rival.map_or(displaced, |rival| rival.action.apply(displaced));
            rival.is_none_or(|rival| rival.rank() < emergency.rank())
                && lowers(rule, in_force, emergency.action.apply(displaced))
        };
        let rules = book.rules().values().filter_map(|staged| Some(&staged.enforced.as_ref()?.rule));
        let by_default: Vec<_> = rules.filter(|rule| lowered(rule, [None, None])).collect();
        let per_tenant: Vec<_> = by_default.iter().filter(|rule| rule.is_per_tenant()).collect();
        let lowered_in = |limits: &Limits, layers: [Option<&Limits>; 2], skip: Option<&Limits>| {
            let named = limits.keys().filter(|name| skip.is_none_or(|skip| !skip.contains_key(*name)));
            named.filter_map(|name| enforced_rule(book, name)).any(|rule| lowered(rule, layers))
        };

        let templates = book.templates().values().filter_map(|staged| staged.enforced.as_deref());
        let templates = templates.filter(|it| lowered_in(&it.limits, [Some(&it.limits), None], None));
        let tenants =
            book.tenants().values().filter_map(|staged| staged.enforced.as_deref()).filter(|tenant| {
                let (template, own) = (enforced_limits(book, tenant.template.as_ref()), &tenant.overrides);
                let layers = [template, Some(own)];
                lowered_in(own, layers, None)
                    || template.is_some_and(|limits| lowered_in(limits, layers, Some(own)))
                    || per_tenant
                        .iter()
                        .any(|rule| layers.iter().flatten().all(|it| !it.contains_key(&rule.name)))
            });
        let mut tenants: Vec<_> = tenants.map(|tenant| tenant.name.clone()).collect();
        let tenant_count = tenants.len();
        tenants.truncate(MAX_NAMES_SHOWN);
        Self {
            tenants,
            tenant_count,
            templates: templates.take(MAX_NAMES_SHOWN).map(|template| template.name.clone()).collect(),
            rules: by_default.iter().take(MAX_NAMES_SHOWN).map(|rule| rule.name.clone()).collect(),
        }
    }
}

impl fmt::Display for Lowered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted =
            |names: &[Name]| names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ");
        let mut groups = Vec::new();
        match self.tenant_count - self.tenants.len() {
            _ if self.tenants.is_empty() => {}
            0 => groups.push(format!("tenant {}", quoted(&self.tenants))),
            more => groups.push(format!("tenant {} and {more} more", quoted(&self.tenants))),
        }
        if !self.templates.is_empty() {
            groups.push(format!("everyone on template {}", quoted(&self.templates)));
        }
        if !self.rules.is_empty() {
            groups.push(format!("everyone who has the default limit of {}", quoted(&self.rules)));
        }
        f.write_str(&groups.join(", and of "))
    }
}
