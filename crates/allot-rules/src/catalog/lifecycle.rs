//! What each mutation does to a subject: which version is enforced afterwards, and which runs in shadow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{
    Action, Catalog, CatalogError, Change, Definition, History, Kind, Mutation, Record, State, Step, Subject,
    TenantEdit, Version, lowering, rule_id, size,
};
use crate::bounds::{MAX_DIMENSION_TYPES, MAX_RULES, MAX_TEMPLATES, MAX_TENANTS, MAX_VERSION_BYTES};
use crate::{Definitions, DimensionType, Name, RuleBook, Tenant};

type Result<T = ()> = std::result::Result<T, CatalogError>;

/// A changeset in the making.
pub(super) struct Draft<'a> {
    catalog: &'a Catalog,
    now_utc_ms: u64,
    /// The catalog's book with the steps so far, but for those of tenants, to which nothing refers.
    book: RuleBook,
    pub steps: Vec<Step>,
    pub still_waiting: Vec<Arc<Record>>,
}

impl<'a> Draft<'a> {
    pub fn new(catalog: &'a Catalog, now_utc_ms: u64) -> Self {
        Self {
            catalog,
            now_utc_ms,
            book: catalog.book().clone(),
            steps: Vec::new(),
            still_waiting: Vec::new(),
        }
    }

    pub fn carry_out(mut self, mutation: &Mutation, home: &str) -> Result<Self> {
        match mutation {
            Mutation::Apply { definitions, source, prune, enforce } => {
                self.apply(definitions, source.as_ref(), *prune, *enforce)?;
            }
            Mutation::SetTenant { edit, enforce } => self.set_tenant(edit, *enforce)?,
            Mutation::Promote { subject, .. } => self.promote_named(subject)?,
            Mutation::PromoteAll { definitions, .. } => self.promote_all(definitions)?,
            Mutation::Rollback { subject, to } => self.roll_back(subject, *to)?,
            Mutation::Revert { sequence } => self.revert(home, *sequence),
            Mutation::Delete { subject } => {
                self.catalog.live(subject)?;
                self.check_dimension_is_unused(subject)?;
                self.push(subject.clone(), Action::Delete, State::default(), None);
            }
        }
        self.check_deleted_templates_are_unused()?;
        self.check_patterns_fit_new_types()?;
        self.check_counts()?;
        Ok(self)
    }

    fn apply(
        &mut self,
        definitions: &Definitions,
        source: Option<&Name>,
        prune: bool,
        enforce: bool,
    ) -> Result {
        let wanted: Vec<_> = Definition::all(definitions).collect();
        if prune {
            let needs_source =
                || CatalogError::Invalid("pruning needs a source; name one with --source".to_owned());
            let source = source.ok_or_else(needs_source)?;
            let catalog = self.catalog;
            let named: BTreeSet<_> = wanted.iter().map(Definition::subject).collect();
            for (subject, history) in Kind::ALL.into_iter().rev().flat_map(|kind| catalog.all_live(kind)) {
                if history.last().change.source.as_ref() == Some(source) && !named.contains(subject) {
                    if !enforce {
                        self.check_dimension_is_unused(subject)?;
                    }
                    self.push(subject.clone(), Action::Delete, State::default(), None);
                }
            }
        }
        definitions.check(&self.book).map_err(|clash| CatalogError::Malformed {
            subject: definitions.subject_of(&clash),
            invalid: clash.invalid,
        })?;
        wanted.into_iter().try_for_each(|definition| self.put(definition, source, enforce))
    }

    fn set_tenant(&mut self, edit: &TenantEdit, enforce: bool) -> Result {
        let latest = self.catalog.book().tenants().get(&edit.name).and_then(|staged| staged.latest());
        let mut tenant = match latest {
            Some(tenant) => Tenant::clone(tenant),
            None => Tenant { name: edit.name.clone(), template: None, overrides: BTreeMap::new() },
        };
        tenant.overrides.retain(|rule, _| !self.has_no_tenant_limits(rule));
        if let Some(template) = &edit.template {
            tenant.template.clone_from(template);
        }
        for (rule, limit) in &edit.overrides {
            match limit {
                Some(limit) => tenant.overrides.insert(rule.clone(), *limit),
                None => tenant.overrides.remove(rule),
            };
        }
        tenant.validate().map_err(|invalid| CatalogError::Invalid(invalid.cause))?;
        self.apply(&Definitions { tenants: vec![tenant], ..Definitions::default() }, None, false, enforce)
    }

    /// Makes `wanted` the latest version of its subject, enforcing as much of it as needs no time in shadow.
    fn put(&mut self, wanted: Definition, source: Option<&Name>, enforce: bool) -> Result {
        let subject = wanted.subject();
        let history = self.catalog.history(&subject);
        let before = history.map(History::state).cloned().unwrap_or_default();
        let wanted = match before.latest() {
            Some(latest) if self.says_the_same(&latest.definition, &wanted) => latest.definition.clone(),
            _ => self.checked(wanted)?,
        };
        let enforced = if enforce { enforceable(&wanted) } else { self.safe_part(&wanted, &before)? };
        let after = self.state(history, enforced, wanted);

        let action = match before.latest() {
            None => Action::Create,
            Some(_) if after == before => {
                let owner = history.and_then(|history| history.last().change.source.as_ref());
                if source.is_none_or(|source| Some(source) == owner) {
                    let waiting = history.filter(|_| before.awaiting_promotion().is_some());
                    self.still_waiting.extend(waiting.map(|history| history.last().clone()));
                    return Ok(());
                }
                Action::Adopt
            }
            Some(_) if after.shadow.is_none() && after.enforced == before.enforced => Action::Withdraw,
            Some(latest) if after.latest().is_some_and(|new| new.number == latest.number) && enforce => {
                Action::Promote
            }
            Some(_) => Action::Change,
        };
        self.push(subject, action, after, source);
        Ok(())
    }

    /// What is enforced once `wanted` is asked for without force.
    fn safe_part(&self, wanted: &Definition, before: &State) -> Result<Option<Definition>> {
        let enforced = before.enforced.as_ref().map(|version| version.definition.clone());
        if before.latest().is_some_and(|latest| latest.definition == *wanted) {
            return Ok(enforced);
        }
        Ok(match wanted {
            Definition::Rule(_) => enforced,
            Definition::Dimension(name, kind) => {
                if *kind != self.book.dimensions().get(name).copied().unwrap_or(DimensionType::Exact) {
                    self.check_dimension_is_unused(&wanted.subject())?;
                }
                Some(wanted.clone())
            }
            Definition::Template(template) => {
                Some(Definition::Template(Arc::new(lowering::safe_part_of_template(&self.book, template))))
            }
            Definition::Tenant(tenant) => {
                let safe = lowering::safe_part_of_tenant(self.catalog.book(), &self.book, tenant);
                Some(Definition::Tenant(Arc::new(safe)))
            }
        })
    }

    /// The state that enforces `enforced`, with `wanted` in shadow if that is more. A version that is in force
    /// already keeps its number.
    fn state(&self, history: Option<&History>, enforced: Option<Definition>, wanted: Definition) -> State {
        let before = history.map(History::state).cloned().unwrap_or_default();
        let mut last_number = None;
        let mut place = |definition: Definition, incumbent: &Option<Version>| {
            if let Some(incumbent) = incumbent.as_ref().filter(|it| it.definition == definition) {
                return incumbent.clone();
            }
            if let Some(shadow) = before.shadow.as_ref().filter(|it| it.definition == definition) {
                return Version { since_utc_ms: self.now_utc_ms, ..shadow.clone() };
            }
            let last = last_number.get_or_insert_with(|| history.map_or(0, History::last_version_number));
            *last += 1;
            let generation =
                history.zip(definition.as_rule()).map_or(0, |(past, rule)| past.generation_for(rule));
            Version { number: *last, since_utc_ms: self.now_utc_ms, generation, definition }
        };
        let enforced = enforced.map(|definition| place(definition, &before.enforced));
        let is_all = enforced.as_ref().is_some_and(|version| version.definition == wanted);
        State { shadow: (!is_all).then(|| place(wanted, &before.shadow)), enforced }
    }

    fn promote_named(&mut self, subject: &Subject) -> Result {
        let catalog = self.catalog;
        let history = catalog.live(subject)?;
        if self.promote(history) {
            return Ok(());
        }
        if history.state().shadow.is_some() {
            return Err(CatalogError::StaysInShadow(subject.clone()));
        }
        if subject.kind == Kind::Rule {
            for (_, history) in catalog.all_live(Kind::Template).chain(catalog.all_live(Kind::Tenant)) {
                if history.state().rules_limited_in_shadow().any(|rule| *rule == subject.name) {
                    self.promote(history);
                }
            }
        }
        if self.steps.is_empty() { Err(CatalogError::NothingInShadow(subject.clone())) } else { Ok(()) }
    }

    fn promote_all(&mut self, definitions: &Definitions) -> Result {
        let wanted: BTreeMap<_, _> = Definition::all(definitions).map(|it| (it.subject(), it)).collect();
        for (subject, definition) in wanted {
            let is_applied = |history: &&History| {
                history
                    .state()
                    .latest()
                    .is_some_and(|latest| self.says_the_same(&latest.definition, &definition))
            };
            let history = self.catalog.history(&subject).filter(is_applied);
            self.promote(history.ok_or(CatalogError::NotApplied(subject))?);
        }
        Ok(())
    }

    /// Whether there was anything to promote.
    fn promote(&mut self, history: &History) -> bool {
        let Some(Version { definition, .. }) = history.state().awaiting_promotion() else { return false };
        let after = self.state(Some(history), enforceable(definition), definition.clone());
        self.push(definition.subject(), Action::Promote, after, None);
        true
    }

    fn roll_back(&mut self, subject: &Subject, to: u32) -> Result {
        let history = self.catalog.known(subject)?;
        let wanted = self.catalog.version(subject, to)?.1.definition.clone();
        if let Definition::Tenant(tenant) = &wanted
            && let Some(template) = &tenant.template
        {
            self.catalog.live(&Kind::Template.named(template.clone()))?;
        }
        let before = history.state();
        let enforced = if history.was_enforced(&wanted) {
            Some(wanted.clone())
        } else {
            self.safe_part(&wanted, before)?
        };
        let after = self.state(Some(history), enforced, wanted);
        if after != *before {
            self.push(subject.clone(), Action::Rollback { to }, after, None);
        }
        Ok(())
    }

    fn revert(&mut self, home: &str, sequence: u64) {
        let catalog = self.catalog;
        for record in catalog.records(home, sequence).iter().rev() {
            let Change { subject, state, .. } = &record.change;
            let Some(history) = catalog.history(subject).filter(|history| history.state() == state) else {
                continue;
            };
            let before = history.records().iter().rfind(|earlier| earlier.moment < record.moment);
            let before = before.map(|earlier| earlier.change.state.clone()).unwrap_or_default();
            let action =
                before.latest().map_or(Action::Delete, |latest| Action::Rollback { to: latest.number });
            self.push(subject.clone(), action, before, None);
        }
    }

    /// With no `source`, the subject keeps the one it has.
    fn push(&mut self, subject: Subject, action: Action, state: State, source: Option<&Name>) {
        let before = self.catalog.history(&subject).map(|history| history.last().clone());
        let owner =
            before.as_ref().filter(|_| action != Action::Create).and_then(|it| it.change.source.as_ref());
        let change = Change { source: source.or(owner).cloned(), subject, action, state };
        if change.subject.kind != Kind::Tenant {
            self.book.apply(change.update());
        }
        self.steps.push(Step { before, change });
    }

    /// Templates and tenants keep their limits for a deleted rule, so that rolling the deletion back restores
    /// everything. An export leaves those out, and applying it must still change nothing.
    fn says_the_same(&self, stored: &Definition, wanted: &Definition) -> bool {
        stored == wanted || stored.without_limits_of(|rule| self.has_no_tenant_limits(rule)) == *wanted
    }

    fn has_no_tenant_limits(&self, rule: &Name) -> bool {
        self.book
            .rules()
            .get(rule)
            .and_then(|staged| staged.latest())
            .is_none_or(|it| !it.rule.is_per_tenant())
    }

    /// Checks what a file cannot know by itself.
    fn checked(&self, definition: Definition) -> Result<Definition> {
        let subject = definition.subject();
        if size::of_definition(&definition) > MAX_VERSION_BYTES {
            let cause = format!("{subject} takes more than {} KiB; split it up", MAX_VERSION_BYTES >> 10);
            return Err(CatalogError::Invalid(cause));
        }
        if subject.kind == Kind::Rule
            && let Some(other) =
                self.catalog.rule_name(rule_id(&subject.name)).filter(|it| **it != subject.name)
        {
            return Err(CatalogError::Invalid(format!(
                "{subject} would get the id of rule {other:?}; rename it"
            )));
        }
        Ok(definition)
    }

    /// A book has one type for each dimension, so a change to it cannot run in shadow.
    fn check_dimension_is_unused(&self, subject: &Subject) -> Result {
        if subject.kind != Kind::Dimension {
            return Ok(());
        }
        let mut enforced =
            self.book.rules().values().filter_map(|staged| Some(&staged.enforced.as_ref()?.rule));
        let user = enforced.find(|rule| {
            rule.per.contains(&subject.name)
                || rule.when.iter().chain(&rule.unless).any(|clause| clause.contains_key(&subject.name))
        });
        user.map_or(Ok(()), |rule| {
            Err(CatalogError::DimensionInUse { dimension: subject.clone(), rule: rule.name.clone() })
        })
    }

    fn check_deleted_templates_are_unused(&self) -> Result {
        let changes = || self.steps.iter().map(|step| &step.change);
        if !changes().any(|change| change.action == Action::Delete && change.subject.kind == Kind::Template) {
            return Ok(());
        }
        let changed: BTreeMap<_, _> = changes().map(|change| (&change.subject, &change.state)).collect();
        for (subject, history) in self.catalog.all_live(Kind::Tenant) {
            for version in changed.get(subject).copied().unwrap_or(history.state()).versions() {
                if let Definition::Tenant(tenant) = &version.definition
                    && let Some(name) =
                        tenant.template.as_ref().filter(|it| !self.book.templates().contains_key(*it))
                {
                    let template = Kind::Template.named(name.clone());
                    return Err(CatalogError::TemplateInUse { template, tenant: tenant.name.clone() });
                }
            }
        }
        Ok(())
    }

    fn check_patterns_fit_new_types(&self) -> Result {
        if !self.steps.iter().any(|step| step.change.subject.kind == Kind::Dimension) {
            return Ok(());
        }
        let type_of = |name: &str| self.book.dimensions().get(name).copied().unwrap_or_default();
        let mut versions =
            self.book.rules().values().flat_map(|staged| staged.enforced.iter().chain(&staged.shadow));
        versions
            .try_for_each(|version| version.rule.check_patterns(type_of))
            .map_err(|invalid| CatalogError::Invalid(invalid.cause))
    }

    fn check_counts(&self) -> Result {
        let of_tenants = self.steps.iter().filter(|step| step.change.subject.kind == Kind::Tenant);
        let tenants = of_tenants.fold(self.book.tenants().len(), |count, step| {
            count + usize::from(step.change.state.latest().is_some())
                - usize::from(step.state_before().latest().is_some())
        });
        let counts = [
            (Kind::Dimension, self.book.dimensions().len(), MAX_DIMENSION_TYPES),
            (Kind::Rule, self.book.rules().len(), MAX_RULES),
            (Kind::Template, self.book.templates().len(), MAX_TEMPLATES),
            (Kind::Tenant, tenants, MAX_TENANTS),
        ];
        let exceeded = counts.into_iter().find(|(_, count, max)| count > max);
        exceeded.map_or(Ok(()), |(kind, _, max)| Err(CatalogError::TooMany { kind, max }))
    }
}

/// What is enforced once `definition` has had its time in shadow.
fn enforceable(definition: &Definition) -> Option<Definition> {
    (!definition.stays_in_shadow()).then(|| definition.clone())
}
