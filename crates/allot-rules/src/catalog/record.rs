//! The immutable records that the catalog is made of.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rule_id;
use crate::invalid::quoted;
use crate::{
    Clash, Definitions, DimensionType, LimitSpec, Mode, Name, Rule, RuleVersion, Section, Staged, Template,
    Tenant, Update,
};

/// Ordered so that each kind refers only to those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Dimension,
    Rule,
    Template,
    Tenant,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Dimension, Self::Rule, Self::Template, Self::Tenant];

    pub fn named(self, name: impl Into<Name>) -> Subject {
        Subject { kind: self, name: name.into() }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dimension => "dimension",
            Self::Rule => "rule",
            Self::Template => "template",
            Self::Tenant => "tenant",
        })
    }
}

/// Something that has versions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub kind: Kind,
    pub name: Name,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, quoted(&self.name))
    }
}

/// What one version of a subject says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Definition {
    Dimension(Name, DimensionType),
    Rule(Arc<Rule>),
    Template(Arc<Template>),
    Tenant(Arc<Tenant>),
}

impl Definition {
    /// The items of a file, each after those that it may refer to.
    pub fn all(definitions: &Definitions) -> impl Iterator<Item = Self> {
        let dimensions =
            definitions.dimensions.iter().map(|(name, kind)| Self::Dimension(name.clone(), *kind));
        dimensions
            .chain(definitions.rules.iter().cloned().map(Arc::new).map(Self::Rule))
            .chain(definitions.templates.iter().cloned().map(Arc::new).map(Self::Template))
            .chain(definitions.tenants.iter().cloned().map(Arc::new).map(Self::Tenant))
    }

    pub fn subject(&self) -> Subject {
        match self {
            Self::Dimension(name, _) => Kind::Dimension.named(name.clone()),
            Self::Rule(rule) => Kind::Rule.named(rule.name.clone()),
            Self::Template(template) => Kind::Template.named(template.name.clone()),
            Self::Tenant(tenant) => Kind::Tenant.named(tenant.name.clone()),
        }
    }

    pub fn as_rule(&self) -> Option<&Rule> {
        if let Self::Rule(rule) = self { Some(rule) } else { None }
    }

    /// A template's limits or a tenant's overrides, by rule name.
    pub fn limits(&self) -> Option<&BTreeMap<Name, LimitSpec>> {
        match self {
            Self::Template(template) => Some(&template.limits),
            Self::Tenant(tenant) => Some(&tenant.overrides),
            Self::Dimension(..) | Self::Rule(_) => None,
        }
    }

    /// The same, less its limits for the rules that are `gone`.
    #[must_use]
    pub fn without_limits_of(&self, gone: impl Fn(&Name) -> bool) -> Self {
        let mut trimmed = self.clone();
        if self.limits().is_some_and(|limits| limits.keys().any(&gone)) {
            match &mut trimmed {
                Self::Template(template) => Arc::make_mut(template).limits.retain(|rule, _| !gone(rule)),
                Self::Tenant(tenant) => Arc::make_mut(tenant).overrides.retain(|rule, _| !gone(rule)),
                Self::Dimension(..) | Self::Rule(_) => {}
            }
        }
        trimmed
    }

    /// Whether it is a rule with `mode: shadow`, which nothing enforces.
    pub fn stays_in_shadow(&self) -> bool {
        self.as_rule().is_some_and(|rule| rule.mode == Mode::Shadow)
    }
}

impl Definitions {
    /// The item that does not fit.
    pub fn subject_of(&self, clash: &Clash) -> Subject {
        match clash.section {
            Section::Rules => Kind::Rule.named(self.rules[clash.index].name.clone()),
            Section::Templates => Kind::Template.named(self.templates[clash.index].name.clone()),
            Section::Tenants => Kind::Tenant.named(self.tenants[clash.index].name.clone()),
        }
    }
}

impl FromIterator<Definition> for Definitions {
    fn from_iter<I: IntoIterator<Item = Definition>>(items: I) -> Self {
        let mut all = Self::default();
        for item in items {
            match item {
                Definition::Dimension(name, kind) => all.dimensions.extend([(name, kind)]),
                Definition::Rule(rule) => all.rules.push(Arc::unwrap_or_clone(rule)),
                Definition::Template(template) => all.templates.push(Arc::unwrap_or_clone(template)),
                Definition::Tenant(tenant) => all.tenants.push(Arc::unwrap_or_clone(tenant)),
            }
        }
        all
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// Counts from 1 for each subject, and is never used twice.
    pub number: u32,
    /// When it entered the place that it has in its [`State`].
    pub since_utc_ms: u64,
    /// Of a rule's buckets. Zero for the other kinds.
    pub generation: u32,
    pub definition: Definition,
}

/// The versions of a subject that are in force. It has neither once it is deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub enforced: Option<Version>,
    pub shadow: Option<Version>,
}

impl State {
    /// The version that was asked for last.
    pub fn latest(&self) -> Option<&Version> {
        self.shadow.as_ref().or(self.enforced.as_ref())
    }

    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.enforced.iter().chain(&self.shadow)
    }

    /// The shadow version, if promoting it would change what is enforced.
    pub fn awaiting_promotion(&self) -> Option<&Version> {
        self.shadow.as_ref().filter(|shadow| self.enforced.is_some() || !shadow.definition.stays_in_shadow())
    }

    /// The rules for which a template or a tenant has another limit in shadow than it has enforced.
    pub fn rules_limited_in_shadow(&self) -> impl Iterator<Item = &Name> {
        let [enforced, shadow] = [&self.enforced, &self.shadow].map(|it| it.as_ref()?.definition.limits());
        enforced.zip(shadow).into_iter().flat_map(|(enforced, shadow)| {
            let removed = enforced.keys().filter(|rule| !shadow.contains_key(*rule));
            shadow.keys().filter(|rule| enforced.get(*rule) != shadow.get(*rule)).chain(removed)
        })
    }

    fn staged<T>(&self, pick: impl Fn(&Version) -> Option<Arc<T>>) -> Staged<T> {
        Staged {
            enforced: self.enforced.as_ref().and_then(&pick),
            shadow: self.shadow.as_ref().and_then(&pick),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Create,
    Change,
    /// Dropped the shadow version, because the enforced one was asked for again.
    Withdraw,
    /// Only the source changed.
    Adopt,
    Promote,
    Rollback {
        to: u32,
    },
    Delete,
}

/// What a changeset does to one subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub subject: Subject,
    pub action: Action,
    /// The whole state afterwards, so that no reader has to replay what came before.
    pub state: State,
    /// The source that may prune it.
    pub source: Option<Name>,
}

impl Change {
    /// What it does to a book.
    pub fn update(&self) -> Update {
        let (name, state) = (self.subject.name.clone(), &self.state);
        match self.subject.kind {
            Kind::Dimension => {
                let kind = state.latest().and_then(|version| match version.definition {
                    Definition::Dimension(_, kind) => Some(kind),
                    _ => None,
                });
                Update::Dimension(name, kind)
            }
            Kind::Rule => {
                let staged = state.staged(|&Version { number, generation, ref definition, .. }| {
                    let rule = definition.as_rule()?.clone();
                    Some(Arc::new(RuleVersion { id: rule_id(&rule.name), generation, version: number, rule }))
                });
                Update::Rule(name, staged)
            }
            Kind::Template => {
                let staged = state.staged(|version| match &version.definition {
                    Definition::Template(template) => Some(template.clone()),
                    _ => None,
                });
                Update::Template(name, staged)
            }
            Kind::Tenant => {
                let staged = state.staged(|version| match &version.definition {
                    Definition::Tenant(tenant) => Some(tenant.clone()),
                    _ => None,
                });
                Update::Tenant(name, staged)
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChangesetId {
    /// The region or coordinator that decided it.
    pub home: Name,
    /// Counts from 1 in each home. Users know it as the revision.
    pub sequence: u64,
}

/// When a change was made, by whom and why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub time_utc_ms: u64,
    pub author: Name,
    pub reason: String,
    pub idempotency_key: Name,
    /// Of what was asked for, which tells a retry from another request with the same key.
    pub fingerprint: u64,
}

/// Changes that take effect together or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changeset {
    pub id: ChangesetId,
    pub stamp: Stamp,
    /// It was made with `enforce` or `force`, which skip the time in shadow.
    pub forced: bool,
    pub change_count: u32,
}

/// A point in one catalog's past: the number of changesets that it had taken. Reading at a moment never shows
/// half of a changeset, whatever the clocks of their leaders said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

/// One line of a subject's history.
#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    /// The first moment at which it was in force.
    pub moment: Moment,
    pub changeset: Arc<Changeset>,
    pub change: Change,
}
