//! What is in force, and the updates that keep a copy of it current.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{Definitions, DimensionType, EmergencyOverride, Mode, Name, OverrideId};
use crate::{Rule, RuleId, Template, Tenant};

/// An enforced value, and the edit of it that runs in shadow.
///
/// A book describes two worlds. The enforced one has every `enforced` value. The shadow one has every
/// `shadow` value, and the enforced value where there is none: it is what promoting everything would enforce.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged<T> {
    pub enforced: Option<Arc<T>>,
    pub shadow: Option<Arc<T>>,
}

impl<T> Staged<T> {
    pub fn enforced(value: T) -> Self {
        Self { enforced: Some(Arc::new(value)), shadow: None }
    }

    pub fn shadow(value: T) -> Self {
        Self { enforced: None, shadow: Some(Arc::new(value)) }
    }

    /// The value in the shadow world.
    pub fn latest(&self) -> Option<&Arc<T>> {
        self.shadow.as_ref().or(self.enforced.as_ref())
    }

    pub fn is_empty(&self) -> bool {
        self.latest().is_none()
    }
}

// Derives would demand the same traits of `T`.
impl<T> Clone for Staged<T> {
    fn clone(&self) -> Self {
        Self { enforced: self.enforced.clone(), shadow: self.shadow.clone() }
    }
}

impl<T> Default for Staged<T> {
    fn default() -> Self {
        Self { enforced: None, shadow: None }
    }
}

/// One immutable version of a rule, with the identity of its buckets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleVersion {
    pub id: RuleId,
    pub generation: u32,
    pub version: u32,
    pub rule: Rule,
}

/// The whole new state of one item of a book. An empty [`Staged`] or a `None` removes the item.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Update {
    Rule(Name, Staged<RuleVersion>),
    Template(Name, Staged<Template>),
    Tenant(Name, Staged<Tenant>),
    Dimension(Name, Option<DimensionType>),
    Override(OverrideId, Option<Arc<EmergencyOverride>>),
}

/// How far a copy of a book has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cursor {
    /// Tells one catalog's history from another's, such as that of a region that was set up again.
    pub epoch: u64,
    pub sequence: u64,
}

/// Part of a run of updates. A receiver puts a run in force only when it has the last page.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdatePage {
    /// Start from an empty book: the run holds everything.
    pub reset: bool,
    pub updates: Vec<Update>,
    /// Set on the last page of a run.
    pub cursor: Option<Cursor>,
}

/// Everything in force. Its maps are persistent, so a clone is free and shares whatever does not change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleBook {
    rules: OrdMap<Name, Staged<RuleVersion>>,
    templates: OrdMap<Name, Staged<Template>>,
    tenants: OrdMap<Name, Staged<Tenant>>,
    dimensions: OrdMap<Name, DimensionType>,
    overrides: OrdMap<OverrideId, Arc<EmergencyOverride>>,
}

impl RuleBook {
    pub fn rules(&self) -> &OrdMap<Name, Staged<RuleVersion>> {
        &self.rules
    }

    pub fn templates(&self) -> &OrdMap<Name, Staged<Template>> {
        &self.templates
    }

    pub fn tenants(&self) -> &OrdMap<Name, Staged<Tenant>> {
        &self.tenants
    }

    pub fn dimensions(&self) -> &OrdMap<Name, DimensionType> {
        &self.dimensions
    }

    /// May hold expired ones, which a matcher ignores.
    pub fn overrides(&self) -> &OrdMap<OverrideId, Arc<EmergencyOverride>> {
        &self.overrides
    }

    pub fn apply(&mut self, update: Update) {
        fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        fn present<T>(staged: Staged<T>) -> Option<Staged<T>> {
            (!staged.is_empty()).then_some(staged)
        }
        match update {
            Update::Rule(name, staged) => set(&mut self.rules, name, present(staged)),
            Update::Template(name, staged) => set(&mut self.templates, name, present(staged)),
            Update::Tenant(name, staged) => set(&mut self.tenants, name, present(staged)),
            Update::Dimension(name, kind) => set(&mut self.dimensions, name, kind),
            Update::Override(id, emergency) => set(&mut self.overrides, id, emergency),
        }
    }

    /// Applies a page, and gives the cursor if that completed its run.
    pub fn apply_page(&mut self, page: UpdatePage) -> Option<Cursor> {
        if page.reset {
            *self = Self::default();
        }
        page.updates.into_iter().for_each(|update| self.apply(update));
        page.cursor
    }

    /// The updates that build this book from an empty one.
    pub fn items(&self) -> impl Iterator<Item = Update> + '_ {
        let rules = self.rules.iter().map(|(name, staged)| Update::Rule(name.clone(), staged.clone()));
        let templates =
            self.templates.iter().map(|(name, staged)| Update::Template(name.clone(), staged.clone()));
        let tenants = self.tenants.iter().map(|(name, staged)| Update::Tenant(name.clone(), staged.clone()));
        let dimensions =
            self.dimensions.iter().map(|(name, kind)| Update::Dimension(name.clone(), Some(*kind)));
        let overrides =
            self.overrides.iter().map(|(id, emergency)| Update::Override(*id, Some(emergency.clone())));
        dimensions.chain(rules).chain(templates).chain(tenants).chain(overrides)
    }
}

/// A file by itself, as if applied to an empty catalog and promoted.
impl From<Definitions> for RuleBook {
    fn from(definitions: Definitions) -> Self {
        let mut book = Self { dimensions: definitions.dimensions.into_iter().collect(), ..Self::default() };
        for (id, rule) in (1..).zip(definitions.rules) {
            let stage = if rule.mode == Mode::Shadow { Staged::shadow } else { Staged::enforced };
            book.rules.insert(
                rule.name.clone(),
                stage(RuleVersion { id: RuleId(id), generation: 0, version: 1, rule }),
            );
        }
        for template in definitions.templates {
            book.templates.insert(template.name.clone(), Staged::enforced(template));
        }
        for tenant in definitions.tenants {
            book.tenants.insert(tenant.name.clone(), Staged::enforced(tenant));
        }
        book
    }
}
