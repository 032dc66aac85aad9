//! A [`RuleBook`] compiled to answer one question quickly: which buckets does this request count against?
//!
//! ```text
//! service ──► index ──► selector ──► key ──► rule, template, tenant, emergency override ──► Match
//! ```

mod index;
mod lookup;
mod overrides;
mod program;
mod select;
mod tenants;
mod text;

use std::sync::Arc;

pub use index::Shortlist;
pub use lookup::{Bucket, LookupError};
use overrides::Overrides;
use program::{Entry, Layer, Program, Twin};
use select::Dimensions;
use smol_str::SmolStr;
use tenants::{NO_TEMPLATE, Tenants};
pub use text::{ends, same_bytes};

use crate::dimension::Scratch;
use crate::{KeySpace, Limit, Name, OnMissing, OverrideId, RuleBook, VALUE_MISSING};

/// What one rule makes of a request. Any of these may be from the shadow world: see `rule.space.shadow`.
#[derive(Clone, Copy, Debug)]
pub enum Match<'m, 'a> {
    Bucket {
        rule: &'m CompiledRule,
        limit: &'a CompiledLimit,
        values: &'a [u8],
    },
    /// The request lacks a `per` dimension, and the rule refuses it for that.
    Missing {
        rule: &'m CompiledRule,
    },
    /// The request lacks a `per` dimension, and the rule lets it pass.
    Skipped {
        rule: &'m CompiledRule,
    },
}

/// A version of a rule in the enforced or the shadow world.
#[derive(Clone, Debug)]
pub struct CompiledRule {
    pub name: Name,
    /// The name again, for decisions. A short one is copied, where counting references would have every thread write
    /// one cache line.
    pub label: SmolStr,
    pub service: Name,
    pub space: KeySpace,
    pub version: u32,
    /// `None` is requests.
    pub unit: Option<Name>,
    pub per: Vec<Name>,
    /// Keeps the rule's numbers out of reply headers.
    pub hidden: bool,
    /// Its place in [`Matcher::rules`]. Another matcher may number it differently.
    pub index: u32,
    /// Some template gives it a limit.
    has_templates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompiledLimit {
    pub limit: Limit,
    pub source: LimitSource,
}

/// The layer whose limit won.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitSource {
    Rule,
    Template,
    Tenant,
    Override(OverrideId),
}

/// Immutable, and cheap to clone.
#[derive(Clone)]
pub struct Matcher {
    program: Arc<Program>,
    tenants: Arc<Tenants>,
    overrides: Arc<Overrides>,
    /// The least kind of twin whose limits can differ from the enforced ones.
    differing_twins: Twin,
    book: RuleBook,
    region: Name,
}

/// A rule that may apply to a request.
#[derive(Clone, Copy)]
pub struct Candidate<'m>(&'m Entry);

impl<'m> Candidate<'m> {
    #[inline(always)]
    pub const fn rule(self) -> &'m CompiledRule {
        &self.0.rule
    }

    #[inline(always)]
    pub fn applies(self, api: &str, dimensions: Dimensions) -> bool {
        self.0.selector.selects(api, dimensions)
    }
}

/// What [`Matcher::glance`] makes of a rule.
pub enum Glance<'a> {
    DoesNotApply,
    Key { values: &'a [u8], variant: u64 },
    Unclear,
}

#[inline(always)]
fn variant(rule: &CompiledRule, claimed_template: u32) -> u64 {
    // With no template this is the rule's index, which takes no arithmetic.
    u64::from(claimed_template ^ NO_TEMPLATE) << 32 | u64::from(rule.index)
}

impl Matcher {
    pub fn new(book: &RuleBook, region: &str, now_utc_ms: u64) -> Self {
        let program = Program::new(book, region);
        let tenants = Tenants::new(book, &program);
        Self::assemble(program.into(), tenants.into(), book, region.into(), now_utc_ms)
    }

    /// The same as [`Self::new`] in this region, but a change to tenants or overrides alone costs little.
    #[must_use]
    pub fn recompile(&self, book: &RuleBook, now_utc_ms: u64) -> Self {
        let old = &self.book;
        let same_program = old.rules().diff(book.rules()).next().is_none()
            && old.templates().diff(book.templates()).next().is_none()
            && old.dimensions().diff(book.dimensions()).next().is_none();
        if !same_program {
            return Self::new(book, &self.region, now_utc_ms);
        }
        let tenants = self.tenants.updated(old, book, &self.program);
        Self::assemble(self.program.clone(), tenants.into(), book, self.region.clone(), now_utc_ms)
    }

    fn assemble(
        program: Arc<Program>,
        tenants: Arc<Tenants>,
        book: &RuleBook,
        region: Name,
        now_utc_ms: u64,
    ) -> Self {
        let overrides = Overrides::new(book, &program, &region, now_utc_ms).into();
        let has_shadow_edits = program.has_shadow_templates || tenants.any_in_shadow();
        let differing_twins = if has_shadow_edits { Twin::SameVersion } else { Twin::NewVersion };
        Self { program, tenants, overrides, differing_twins, book: book.clone(), region }
    }

    pub fn book(&self) -> &RuleBook {
        &self.book
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    /// When the next emergency override expires, in UTC milliseconds. Recompile then.
    pub fn valid_until(&self) -> Option<u64> {
        self.overrides.next_expiry_utc_ms
    }

    /// Gives what each rule makes of the request, at most once for each rule in each world. An unlimited
    /// bucket gives nothing, and neither does the shadow world where it agrees with the enforced one.
    ///
    /// Allocates only to build a key of more than 256 bytes, or to test more than 128 rules.
    pub fn visit<'m>(
        &'m self,
        service: &str,
        api: &str,
        dimensions: Dimensions,
        mut each: impl FnMut(Match<'m, '_>),
    ) {
        for &index in self.candidates(service, api, dimensions, &mut Shortlist::new()) {
            let candidate = self.candidate(index);
            if candidate.applies(api, dimensions) {
                self.resolve(candidate, dimensions, &mut each);
            }
        }
    }

    /// The first step of [`visit`](Self::visit), for a caller that knows the limits already. With many tenants,
    /// looking those up is most of the cost. Gives each rule's [`index`](CompiledRule::index).
    #[inline(always)]
    pub fn candidates<'r>(
        &'r self,
        service: &str,
        api: &str,
        dimensions: Dimensions,
        room: &'r mut Shortlist,
    ) -> &'r [u32] {
        let index = self.program.services.get::<false>(service.as_bytes());
        index.map_or(&[], |index| index.candidates(api, dimensions, room))
    }

    /// One of the [`candidates`](Self::candidates).
    #[inline(always)]
    pub fn candidate(&self, index: u32) -> Candidate<'_> {
        Candidate(&self.program.entries[index as usize])
    }

    /// The last step of [`visit`](Self::visit), for a rule that applies.
    pub fn resolve<'m>(
        &'m self,
        Candidate(entry): Candidate<'m>,
        dimensions: Dimensions,
        mut each: impl FnMut(Match<'m, '_>),
    ) {
        let (rule, mut scratch) = (&entry.rule, Scratch::new());
        let Ok(values) = entry.key.values(dimensions, &mut scratch) else {
            let refuses = entry.key.on_missing == OnMissing::Refuse && !self.is_disabled(rule.index);
            return each(if refuses { Match::Missing { rule } } else { Match::Skipped { rule } });
        };
        let limit = self.limit(entry, values, dimensions);
        if let Some(limit) = &limit {
            each(Match::Bucket { rule, limit, values });
        }
        if entry.twin >= self.differing_twins
            && let twin = &self.program.entries[rule.index as usize + 1]
            && let Some(shadow) = self.limit(twin, values, dimensions)
            && limit.is_none_or(|enforced| enforced.limit != shadow.limit)
        {
            each(Match::Bucket { rule: &twin.rule, limit: &shadow, values });
        }
    }

    /// Reads the key's values, if [`resolve`](Self::resolve) would give the one bucket with them, or nothing.
    #[inline(always)]
    pub fn read_only_key<T>(
        &self,
        Candidate(entry): Candidate<'_>,
        dimensions: Dimensions,
        read: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let mut scratch = Scratch::new();
        read(entry.key.values(dimensions, &mut scratch).ok().filter(|_| entry.twin < self.differing_twins)?)
    }

    /// What [`Candidate::applies`], [`read_only_key`](Self::read_only_key) and [`variant`](Self::variant) give for a
    /// rule of the usual kind: enforced, counting requests, with one plain dimension in its key at most.
    #[inline(always)]
    pub fn glance<'a>(
        &self,
        Candidate(entry): Candidate<'_>,
        api: &str,
        dimensions: Dimensions<'a>,
    ) -> Glance<'a> {
        if entry.unusual_from >= self.differing_twins {
            return Glance::Unclear;
        }
        match entry.selector.glance(api, dimensions) {
            Some(true) => {}
            Some(false) => return Glance::DoesNotApply,
            None => return Glance::Unclear,
        }
        let claims = entry.rule.has_templates && self.program.template_dimension.find(dimensions).is_some();
        match entry.key.as_given(dimensions) {
            Some(values) if !claims => Glance::Key { values, variant: variant(&entry.rule, NO_TEMPLATE) },
            _ => Glance::Unclear,
        }
    }

    /// Whether all that the rule can do to a request that costs one token is to spend it, or to find a bucket empty.
    pub fn is_plain(&self, rule: &CompiledRule) -> bool {
        let entry = &self.program.entries[rule.index as usize];
        let mut layers = entry.templates.iter().map(|(_, layer)| layer).chain([&entry.own]);
        rule.unit.is_none()
            && !rule.space.shadow
            && entry.key.on_missing != OnMissing::Refuse
            && !self.tenants.any_overrides(rule.index)
            && !self.overrides.cover(rule.index)
            && layers.all(|layer| layer.compiled.is_none_or(|it| it.limit.count > 0 && it.limit.burst > 0))
    }

    /// All that a bucket's limit depends on, besides this matcher and the key's values: the rule, and the template
    /// that the request claims.
    #[inline(always)]
    pub fn variant(&self, rule: &CompiledRule, dimensions: Dimensions) -> u64 {
        let claim = if rule.has_templates { self.claimed_template(dimensions) } else { NO_TEMPLATE };
        variant(rule, claim)
    }

    /// The winner among the rule's own limit, the template's and the tenant's.
    #[inline(always)]
    fn layer<'m>(&'m self, entry: &'m Entry, values: &[u8], dimensions: Dimensions) -> &'m Layer {
        let (rule, Some(position)) = (&entry.rule, entry.tenant_position) else { return &entry.own };
        if !rule.has_templates && !self.tenants.any_overrides(rule.index) {
            return &entry.own;
        }
        let tenant = entry.key.value_at(values, position);
        if let Some(listing) = self.tenants.get(tenant)
            && let Some(template) = listing.templates[usize::from(rule.space.shadow)]
        {
            return listing.override_of(rule.index).unwrap_or_else(|| entry.under_template(template));
        }
        // Requests with no tenant share one bucket, so none of them may choose its limit.
        if tenant == [VALUE_MISSING] {
            &entry.own
        } else {
            entry.under_template(self.claimed_template(dimensions))
        }
    }

    #[inline(never)]
    fn claimed_template(&self, dimensions: Dimensions) -> u32 {
        let number_of = |name: &[u8]| self.program.claimed_templates.get::<false>(name).copied();
        self.program.template_dimension.read(dimensions, number_of).flatten().unwrap_or(NO_TEMPLATE)
    }

    /// The winner among all layers. `None` is unlimited.
    fn limit(&self, entry: &Entry, values: &[u8], dimensions: Dimensions) -> Option<CompiledLimit> {
        let (layer, rule) = (self.layer(entry, values, dimensions), &entry.rule);
        let is_covered = self.overrides.cover(rule.index);
        match is_covered.then(|| self.overrides.winner(rule.index, &rule.per, values)).flatten() {
            None => layer.compiled,
            Some(emergency) => {
                let source = LimitSource::Override(emergency.id);
                Layer::new(emergency.action.apply(layer.spec), entry.on_outage, source).compiled
            }
        }
    }

    /// Disabling a whole rule also stops it refusing requests that lack a dimension.
    #[cold]
    fn is_disabled(&self, number: u32) -> bool {
        self.overrides.winner(number, &[], &[]).is_some_and(|it| it.action == crate::OverrideAction::Disable)
    }
}

/// Matches nothing.
impl Default for Matcher {
    fn default() -> Self {
        Self::new(&RuleBook::default(), "", 0)
    }
}

impl std::fmt::Debug for Matcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut matcher = f.debug_struct("Matcher");
        matcher.field("region", &self.region).field("rules", &self.book.rules().len()).finish_non_exhaustive()
    }
}
