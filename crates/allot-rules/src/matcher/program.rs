//! The rules and templates of a book, compiled for one region.

use std::collections::BTreeMap;

use super::index::Index;
use super::select::{Dimension, KeyPlan, Selector};
use super::text::ByName;
use super::{CompiledLimit, CompiledRule, LimitSource};
use crate::{KeySpace, Limit, LimitSpec, Name, OnOutage, Rule, RuleBook, RuleVersion, Staged};
use crate::{TEMPLATE_DIMENSION, TENANT_DIMENSION};

/// The value of `staged` in the enforced world, then in the shadow world.
pub(super) fn worlds<T>(staged: &Staged<T>) -> [Option<&T>; 2] {
    [staged.enforced.as_deref(), staged.latest().map(|value| &**value)]
}

/// A limit that may win, ready to be handed out or to be laid under another.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    /// `None` is unlimited.
    pub compiled: Option<CompiledLimit>,
    pub spec: LimitSpec,
}

impl Layer {
    pub fn new(spec: LimitSpec, on_outage: OnOutage, source: LimitSource) -> Self {
        Self { compiled: spec.resolve(on_outage).map(|limit| CompiledLimit { limit, source }), spec }
    }
}

/// A rule in one world. Its number is its place in [`Program::entries`].
pub(super) struct Entry {
    pub rule: CompiledRule,
    pub selector: Selector,
    pub key: KeyPlan,
    pub own: Layer,
    pub on_outage: OnOutage,
    /// Where `tenant` is in `per`.
    pub tenant_position: Option<usize>,
    /// Sorted by the template's number.
    pub templates: Vec<(u32, Layer)>,
    /// Where the first few templates are in `templates`, which spares most books the search. `u8::MAX` is absent.
    template_places: [u8; 16],
    pub twin: Twin,
    /// The same, or the greatest if the rule is not of the kind that a glance settles. That saves a test.
    pub unusual_from: Twin,
}

/// Whether the next entry is this rule in the shadow world, with the same requests in the same buckets.
/// Such a twin is not indexed: it matches where this entry does and their limits differ.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Twin {
    None,
    /// The same version, so only a template or a tenant in shadow can make it differ.
    SameVersion,
    NewVersion,
}

impl Entry {
    #[inline(always)]
    pub fn under_template(&self, template: u32) -> &Layer {
        let place = match self.template_places.get(template as usize) {
            Some(&u8::MAX) => None,
            Some(&place) => Some(usize::from(place)),
            None => self.templates.binary_search_by_key(&template, |(number, _)| *number).ok(),
        };
        place.map_or(&self.own, |place| &self.templates[place].1)
    }
}

pub(super) struct Program {
    pub services: ByName<Index>,
    pub entries: Vec<Entry>,

    /// A rule's entry in each world.
    pub by_name: BTreeMap<Name, [Option<u32>; 2]>,
    pub by_space: BTreeMap<KeySpace, u32>,
    pub template_numbers: BTreeMap<Name, u32>,
    /// The same, by the normal form of the `template` dimension.
    pub claimed_templates: ByName<u32>,
    pub template_dimension: Dimension,
    pub has_shadow_templates: bool,
}

impl Program {
    pub fn new(book: &RuleBook, region: &str) -> Self {
        let template_dimension = Dimension::new(TEMPLATE_DIMENSION, book);
        let templates = || book.templates().keys().zip(0..);
        let claimed = |(name, number): (&Name, u32)| Some((template_dimension.kind.normalize(name)?, number));
        let mut program = Self {
            services: ByName::default(),
            entries: Vec::new(),

            by_name: BTreeMap::new(),
            by_space: BTreeMap::new(),
            template_numbers: templates().map(|(name, number)| (name.clone(), number)).collect(),
            claimed_templates: templates().filter_map(claimed).collect(),
            template_dimension,
            has_shadow_templates: book.templates().values().any(|staged| staged.shadow.is_some()),
        };

        let mut services = BTreeMap::<&str, Vec<(u32, &Rule)>>::new();
        for (name, staged) in book.rules() {
            let [enforced, shadow] =
                worlds(staged).map(|version| version.filter(|it| it.rule.applies_in(region)));
            let is_new_version = staged.shadow.is_some();
            let shadow = shadow.filter(|version| is_new_version || version.rule.is_per_tenant());
            let twin = match enforced.zip(shadow) {
                Some(_) if !is_new_version => Twin::SameVersion,
                Some((enforced, shadow)) if counts_alike(enforced, shadow) => Twin::NewVersion,
                _ => Twin::None,
            };
            let numbers = [
                enforced.map(|version| program.push(version, false, twin, book)),
                shadow.map(|version| program.push(version, true, Twin::None, book)),
            ];
            let indexed = [numbers[0].zip(enforced), numbers[1].zip(shadow).filter(|_| twin == Twin::None)];
            for (number, version) in indexed.into_iter().flatten() {
                services.entry(&version.rule.service).or_default().push((number, &version.rule));
            }
            program.by_name.insert(name.clone(), numbers);
        }
        // The likeliest to refuse go first, which spares a refused request the rest.
        for rules in services.values_mut() {
            rules.sort_by_cached_key(|&(number, rule)| {
                let own = program.entries[number as usize].own.compiled;
                let per_hour =
                    |limit: Limit| limit.count.saturating_mul(3600) / limit.period.nominal_seconds();
                (own.map_or(u64::MAX, |own| per_hour(own.limit)), rule.per.is_empty())
            });
        }
        program.services =
            services.iter().map(|(service, rules)| (service, Index::new(rules, book))).collect();
        program.add_templates(book);
        program
    }

    fn push(&mut self, version: &RuleVersion, shadow: bool, twin: Twin, book: &RuleBook) -> u32 {
        let rule = &version.rule;
        let index = self.entries.len() as u32;
        let space = KeySpace { rule: version.id, generation: version.generation, shadow };
        self.by_space.insert(space, index);
        let compiled = CompiledRule {
            name: rule.name.clone(),
            label: rule.name.as_ref().into(),
            service: rule.service.clone(),
            space,

            version: version.version,
            unit: rule.unit.clone(),
            per: rule.per.clone(),
            hidden: rule.hidden,
            index,
            has_templates: false,
        };
        let is_usual = !shadow && rule.unit.is_none();
        self.entries.push(Entry {
            rule: compiled,
            selector: Selector::new(rule, book),
            key: KeyPlan::new(rule, book),
            own: Layer::new(rule.limit, rule.on_outage, LimitSource::Rule),
            on_outage: rule.on_outage,
            tenant_position: rule.per.iter().position(|name| &**name == TENANT_DIMENSION),
            templates: Vec::new(),
            template_places: [u8::MAX; _],
            twin,
            unusual_from: if is_usual { twin } else { Twin::NewVersion },
        });
        index
    }

    fn add_templates(&mut self, book: &RuleBook) {
        for (staged, template_number) in book.templates().values().zip(0..) {
            for (world, template) in worlds(staged).into_iter().enumerate() {
                for (rule, limit) in template.into_iter().flat_map(|template| &template.limits) {
                    let Some(number) = self.per_tenant_entry(rule, world) else { continue };
                    let entry = &mut self.entries[number as usize];
                    let layer =
                        Layer::new(limit.over(entry.own.spec), entry.on_outage, LimitSource::Template);
                    if let Some(place) = entry.template_places.get_mut(template_number as usize) {
                        *place = entry.templates.len() as u8;
                    }
                    entry.templates.push((template_number, layer));
                    entry.rule.has_templates = true;
                }
            }
        }
    }

    /// A template or a tenant may still name a rule that was deleted, or that is no longer per tenant.
    pub fn per_tenant_entry(&self, rule: &str, world: usize) -> Option<u32> {
        self.by_name.get(rule)?[world]
            .filter(|&number| self.entries[number as usize].tenant_position.is_some())
    }
}

/// Whether two versions put the same requests in the same buckets.
fn counts_alike(a: &RuleVersion, b: &RuleVersion) -> bool {
    let counting =
        |RuleVersion { id, generation, rule, .. }: &RuleVersion| (*id, *generation, rule.on_missing);
    let (x, y) = (&a.rule, &b.rule);
    counting(a) == counting(b)
        && (&x.service, &x.api, &x.when, &x.unless) == (&y.service, &y.api, &y.when, &y.unless)
        && x.keeps_buckets_of(y)
}
