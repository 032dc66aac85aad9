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

use index::Candidates;
pub use lookup::{Bucket, LookupError};
use overrides::Overrides;
use program::{Entry, Layer, Program, Twin};
use select::Dimensions;
use tenants::{Listing, NO_TEMPLATE, Tenants};
use text::mix;
pub use text::same_bytes;

use crate::dimension::Scratch;
use crate::{KeySpace, Limit, Name, OnMissing, OverrideId, Period, RuleBook, VALUE_MISSING};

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
    pub service: Name,
    pub space: KeySpace,
    /// [`KeySpace::fixed_hash`] of `space`.
    pub space_hash: u64,
    pub version: u32,
    /// `None` is requests.
    pub unit: Option<Name>,
    pub per: Vec<Name>,
    /// Keeps the rule's numbers out of reply headers.
    pub hidden: bool,
    /// Its place in [`Matcher::rules`]. Another matcher may number it differently.
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompiledLimit {
    pub limit: Limit,
    /// [`Limit::fingerprint`] of `limit`.
    pub fingerprint: u64,
    pub source: LimitSource,
}

impl CompiledLimit {
    pub fn new(limit: Limit, source: LimitSource) -> Self {
        Self { limit, fingerprint: limit.fingerprint(), source }
    }
}

/// The layer whose limit won.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitSource {
    Rule,
    Template,
    Tenant,
    Override(OverrideId),
}

impl Limit {
    /// A hash that is the same in every process, so that one comparison notices a changed limit.
    pub fn fingerprint(&self) -> u64 {
        let period = match self.period {
            Period::Seconds(seconds) => u64::from(seconds),
            Period::Months(months) => u64::from(months) | 1 << 32,
        };
        let options = (self.algorithm as u64) << 16 | (self.scope as u64) << 8 | self.on_outage as u64;
        mix(mix(self.count, self.burst), period | options << 40)
    }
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

/// A request's dimensions, and its tenant once some rule has needed it.
struct Subject<'m, 'a> {
    dimensions: Dimensions<'a>,
    listing: Option<Option<&'m Listing>>,
}

impl<'a> Subject<'_, 'a> {
    #[inline]
    fn new(dimensions: Dimensions<'a>) -> Self {
        Self { dimensions, listing: None }
    }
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
    #[inline]
    pub fn visit<'m>(
        &'m self,
        service: &str,
        api: &str,
        dimensions: Dimensions,
        mut each: impl FnMut(Match<'m, '_>),
    ) {
        let Some(index) = self.program.services.get::<false>(service.as_bytes()) else { return };
        let (mut subject, mut scratch, mut found) =
            (Subject::new(dimensions), Scratch::new(), Candidates::new());
        for &number in index.candidates(api, dimensions, &mut found) {
            let entry = &self.program.entries[number as usize];
            if !entry.selector.selects(api, dimensions) {
                continue;
            }
            let rule = &self.program.rules[number as usize];
            let Ok(values) = entry.key.values(dimensions, &mut scratch) else {
                let refuses = entry.key.on_missing == OnMissing::Refuse && !self.is_disabled(number);
                each(if refuses { Match::Missing { rule } } else { Match::Skipped { rule } });
                continue;
            };
            let overridden;
            let limit = if self.overrides.cover(number) {
                overridden = self.limit(number, values, &mut subject);
                &overridden
            } else {
                &self.layer(entry, rule, values, &mut subject).compiled
            };
            if let Some(limit) = limit {
                each(Match::Bucket { rule, limit, values });
            }
            if entry.twin >= self.differing_twins
                && let Some(shadow) = self.limit(number + 1, values, &mut subject)
                && limit.is_none_or(|enforced| enforced.limit != shadow.limit)
            {
                each(Match::Bucket {
                    rule: &self.program.rules[number as usize + 1],
                    limit: &shadow,
                    values,
                });
            }
        }
    }

    /// The winner among the rule's own limit, the template's and the tenant's.
    #[inline(always)]
    fn layer<'m>(
        &'m self,
        entry: &'m Entry,
        rule: &CompiledRule,
        values: &[u8],
        subject: &mut Subject<'m, '_>,
    ) -> &'m Layer {
        let Some(position) = entry.tenant_position else { return &entry.own };
        if entry.templates.is_empty() && !self.tenants.any_overrides(rule.index) {
            return &entry.own;
        }
        let tenant = entry.key.value_at(values, position);
        let listing = match subject.listing {
            Some(listing) => listing,
            None => *subject.listing.insert(self.tenants.get(tenant)),
        };
        let world = usize::from(rule.space.shadow);
        if let Some(listing) = listing
            && let Some(template) = listing.templates[world]
        {
            return listing.override_of(rule.index).unwrap_or_else(|| entry.under_template(template));
        }
        // Requests with no tenant share one bucket, so none of them may choose its limit.
        if tenant == [VALUE_MISSING] {
            &entry.own
        } else {
            entry.under_template(self.claimed_template(subject))
        }
    }

    #[inline]
    fn claimed_template(&self, subject: &Subject) -> u32 {
        let number_of = |name: &[u8]| self.program.claimed_templates.get::<false>(name).copied();
        self.program.template_dimension.read(subject.dimensions, number_of).flatten().unwrap_or(NO_TEMPLATE)
    }

    /// The winner among all layers. `None` is unlimited.
    #[inline(never)]
    fn limit<'m>(
        &'m self,
        number: u32,
        values: &[u8],
        subject: &mut Subject<'m, '_>,
    ) -> Option<CompiledLimit> {
        let (entry, rule) = (&self.program.entries[number as usize], &self.program.rules[number as usize]);
        let layer = self.layer(entry, rule, values, subject);
        let Some(emergency) = self.overrides.winner(number, &rule.per, values) else {
            return layer.compiled;
        };

        Layer::new(emergency.action.apply(layer.spec), entry.on_outage, LimitSource::Override(emergency.id))
            .compiled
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
