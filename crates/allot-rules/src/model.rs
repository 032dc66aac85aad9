//! Rules, templates, tenants and dimension types as their authors wrote them, with no default decided.
//!
//! These types are stored with bincode, which is not self-describing: no field may be optional on the wire.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{LimitSpec, OnOutage};

pub type Name = Arc<str>;

/// The dimension that templates and tenant overrides are keyed by.
pub const TENANT_DIMENSION: &str = "tenant";
/// The dimension that names the template of a tenant that is not listed.
pub const TEMPLATE_DIMENSION: &str = "template";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub name: Name,
    pub description: String,
    pub service: Name,
    /// Patterns, of which one must match. Empty means every API.
    pub api: Vec<String>,
    /// Empty means always.
    pub when: Condition,
    /// Empty means never.
    pub unless: Condition,
    /// The dimensions whose values pick the bucket.
    pub per: Vec<Name>,
    pub limit: LimitSpec,
    /// Which of a request's costs the rule charges. `None` is requests.
    pub unit: Option<Name>,
    pub mode: Mode,
    pub on_outage: OnOutage,
    pub on_missing: OnMissing,
    /// Keeps the rule's numbers out of reply headers.
    pub hidden: bool,
    /// Empty means every region.
    pub regions: Vec<Name>,
}

impl Rule {
    /// A rule with one bucket for the whole service, and every option at its default.
    pub fn new(name: &str, service: &str, limit: LimitSpec) -> Self {
        Self {
            name: name.into(),
            description: String::new(),
            service: service.into(),
            api: Vec::new(),
            when: Condition::new(),
            unless: Condition::new(),
            per: Vec::new(),
            limit,
            unit: None,
            mode: Mode::default(),
            on_outage: OnOutage::default(),
            on_missing: OnMissing::default(),
            hidden: false,
            regions: Vec::new(),
        }
    }

    /// The value of [`unit`](Self::unit) for a unit as written.
    pub fn unit_named(name: &str) -> Option<Name> {
        (!matches!(name, "" | "requests")).then(|| name.into())
    }

    /// Whether templates and tenant overrides can set this rule's limit.
    pub fn is_per_tenant(&self) -> bool {
        self.per.iter().any(|dimension| &**dimension == TENANT_DIMENSION)
    }

    pub fn applies_in(&self, region: &str) -> bool {
        self.regions.is_empty() || self.regions.iter().any(|listed| &**listed == region)
    }

    /// Whether the balances of `other` still mean something under this rule. If not, a new generation starts.
    pub fn keeps_buckets_of(&self, other: &Self) -> bool {
        self.per == other.per && self.unit == other.unit && self.limit.algorithm == other.limit.algorithm
    }
}

/// Holds if any of its clauses does.
pub type Condition = Vec<Clause>;

/// Holds if each dimension is present and matches one of its patterns.
pub type Clause = BTreeMap<Name, Vec<String>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Enforced once promoted.
    #[default]
    Enforce,
    /// Stays in shadow whatever is promoted.
    Shadow,
}

/// What a rule does with a request that lacks one of its `per` dimensions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    #[default]
    Skip,
    /// All such requests share one bucket.
    Share,
    Refuse,
}

/// A named set of limits that tenants are put on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    pub name: Name,
    /// By rule name.
    pub limits: BTreeMap<Name, LimitSpec>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub name: Name,
    pub template: Option<Name>,
    /// By rule name.
    pub overrides: BTreeMap<Name, LimitSpec>,
}

/// How the values of a dimension are compared and grouped into buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DimensionType {
    #[default]
    Exact,
    FoldCase,
    /// Matched by CIDR, with one bucket for each network of these prefix lengths.
    Ip {
        v4_prefix: u8,
        v6_prefix: u8,
    },
}

/// What a rule file holds, in the order written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definitions {
    pub rules: Vec<Rule>,
    pub templates: Vec<Template>,
    pub tenants: Vec<Tenant>,
    pub dimensions: BTreeMap<Name, DimensionType>,
}

/// The limit of a tenant's bucket, emergency overrides aside. `template` is the one that the tenant is on.
pub fn winning_limit(rule: &Rule, template: Option<&Template>, tenant: Option<&Tenant>) -> LimitSpec {
    let layers = [template.map(|template| &template.limits), tenant.map(|tenant| &tenant.overrides)];
    let limits = layers.into_iter().filter_map(|limits| limits?.get(&rule.name));
    limits.filter(|_| rule.is_per_tenant()).fold(rule.limit, |below, limit| limit.over(below))
}
