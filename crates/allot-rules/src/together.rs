//! The checks that look at several items together.

use std::collections::{BTreeMap, HashMap};

use crate::invalid::{Invalid, invalid, quoted, suggestion};
use crate::{
    Definitions, DimensionType, LimitSpec, Name, Rule, RuleBook, TENANT_DIMENSION, Template, Tenant,
};

/// A list of [`Definitions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Rules,
    Templates,
    Tenants,
}

impl Section {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Rules => "rules",
            Self::Templates => "templates",
            Self::Tenants => "tenants",
        }
    }

    pub(crate) fn item(self) -> &'static str {
        self.key().trim_end_matches('s')
    }
}

/// An item that does not fit with the others.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{invalid}")]
pub struct Clash {
    pub section: Section,
    /// The item's place in its section.
    pub index: usize,
    /// The place of the item that has the same name, if that is the fault.
    pub first_index: Option<usize>,
    pub invalid: Invalid,
}

impl Definitions {
    /// Checks that names are unique, and that what an item refers to is defined here or in `existing`.
    pub fn check(&self, existing: &RuleBook) -> Result<(), Clash> {
        let known = Known {
            rules: self.rules.iter().map(|rule| (&*rule.name, rule)).collect(),
            templates: self.templates.iter().map(|template| (&*template.name, template)).collect(),
            dimensions: &self.dimensions,
            existing,
        };
        self.check_names(known.type_of(TENANT_DIMENSION))?;
        check_each(Section::Rules, &self.rules, |rule| rule.check_patterns(|name| known.type_of(name)))?;
        check_each(Section::Templates, &self.templates, |template| {
            let checked = known.check_limits(&template.limits, None);
            checked.map_err(|invalid| invalid.under("limits").of("template", &template.name))
        })?;
        check_each(Section::Tenants, &self.tenants, |tenant| {
            known.check_tenant(tenant).map_err(|invalid| invalid.of("tenant", &tenant.name))
        })?;
        self.check_tenant_spellings(existing, known.type_of(TENANT_DIMENSION))
    }

    /// Where `tenant` has a type, a new name may be another spelling of one that exists.
    fn check_tenant_spellings(&self, existing: &RuleBook, kind: DimensionType) -> Result<(), Clash> {
        let is_new = |tenant: &Tenant| !existing.tenants().contains_key(&tenant.name);
        if kind == DimensionType::Exact || !self.tenants.iter().any(is_new) {
            return Ok(());
        }
        let spellings: HashMap<_, _> =
            existing.tenants().keys().filter_map(|name| Some((kind.normalize(name)?, name))).collect();
        check_each(Section::Tenants, &self.tenants, |tenant| {
            match kind.normalize(&tenant.name).and_then(|normal| spellings.get(&normal)) {
                Some(other) if is_new(tenant) => {
                    Err(invalid!("it exists already as {}; use that spelling", quoted(other))
                        .of("tenant", &tenant.name))
                }
                _ => Ok(()),
            }
        })
    }

    pub(crate) fn check_names(&self, tenant_type: DimensionType) -> Result<(), Clash> {
        let exact = DimensionType::Exact;
        check_unique(Section::Rules, self.rules.iter().map(|rule| &rule.name), exact)?;
        check_unique(Section::Templates, self.templates.iter().map(|template| &template.name), exact)?;
        check_unique(Section::Tenants, self.tenants.iter().map(|tenant| &tenant.name), tenant_type)
    }
}

fn check_each<T>(
    section: Section,
    items: &[T],
    check: impl Fn(&T) -> Result<(), Invalid>,
) -> Result<(), Clash> {
    let clash = |index, invalid| Clash { section, index, first_index: None, invalid };
    items
        .iter()
        .enumerate()
        .try_for_each(|(index, item)| check(item).map_err(|invalid| clash(index, invalid)))
}

fn check_unique<'a>(
    section: Section,
    names: impl Iterator<Item = &'a Name>,
    kind: DimensionType,
) -> Result<(), Clash> {
    let mut seen = HashMap::new();
    for (index, name) in names.enumerate() {
        let normal = kind.normalize(name).unwrap_or_else(|| name.to_string());
        if let Some(first) = seen.insert(normal, index) {
            let invalid =
                invalid!("{} {} is defined twice; rename or remove one", section.item(), quoted(name));
            return Err(Clash { section, index, first_index: Some(first), invalid: invalid.under("name") });
        }
    }
    Ok(())
}

/// The definitions, laid over the book that they will be applied to.
struct Known<'a> {
    rules: BTreeMap<&'a str, &'a Rule>,
    templates: BTreeMap<&'a str, &'a Template>,
    dimensions: &'a BTreeMap<Name, DimensionType>,
    existing: &'a RuleBook,
}

impl Known<'_> {
    fn type_of(&self, name: &str) -> DimensionType {
        self.dimensions
            .get(name)
            .or_else(|| self.existing.dimensions().get(name))
            .copied()
            .unwrap_or_default()
    }

    fn rule(&self, name: &str) -> Result<&Rule, Invalid> {
        let existing = || Some(&self.existing.rules().get(name)?.latest()?.rule);
        let names = self.rules.keys().copied().chain(self.existing.rules().keys().map(|name| &**name));
        self.rules.get(name).copied().or_else(existing).ok_or_else(|| unknown("rule", name, names))
    }

    fn template(&self, name: &str) -> Result<&Template, Invalid> {
        let existing = || Some(&**self.existing.templates().get(name)?.latest()?);
        let names =
            self.templates.keys().copied().chain(self.existing.templates().keys().map(|name| &**name));
        self.templates.get(name).copied().or_else(existing).ok_or_else(|| unknown("template", name, names))
    }

    fn check_limits(
        &self,
        limits: &BTreeMap<Name, LimitSpec>,
        template: Option<&Template>,
    ) -> Result<(), Invalid> {
        limits.iter().try_for_each(|(name, &limit)| {
            let below = template.and_then(|template| template.limits.get(name));
            let limit = below.map_or(limit, |&below| limit.over(below));
            self.rule(name).and_then(|rule| limit.check_for(rule)).map_err(|invalid| invalid.under(name))
        })
    }

    fn check_tenant(&self, tenant: &Tenant) -> Result<(), Invalid> {
        let template = tenant.template.as_ref().map(|name| self.template(name)).transpose();
        let template = template.map_err(|invalid| invalid.under("template"))?;
        self.check_limits(&tenant.overrides, template).map_err(|invalid| invalid.under("overrides"))
    }
}

fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Invalid {
    invalid!("there is no {kind} {}{}", quoted(name), suggestion(name, known))
}
