//! The listed tenants, compiled against a [`Program`].

use std::sync::Arc;

use hashbrown::HashTable;
use imbl::ordmap::DiffItem;

use super::LimitSource;
use super::program::{Layer, Program, worlds};
use super::select::Dimension;
use super::text::{Known, TextHasher};
use crate::dimension::Scratch;
use crate::{DimensionType, RuleBook, Staged, TENANT_DIMENSION, Tenant};

/// A change copies one shard and shares the others.
const SHARDS: usize = 64;
/// No template has this number, so it leaves a rule's own limit.
pub(super) const NO_TEMPLATE: u32 = u32::MAX;

/// One cache line: with many tenants, fetching it is most of the cost of matching.
#[derive(Clone)]
#[repr(align(64))]
pub(super) struct Listing {
    /// The normal form of the tenant's name.
    key: Known,
    /// The template's number in each world. `None` where the tenant is not listed.
    pub templates: [Option<u32>; 2],
    /// Sorted by the entry's number.
    overrides: Option<Arc<Vec<(u32, Layer)>>>,
}

impl Listing {
    fn new(key: &[u8], staged: &Staged<Tenant>, program: &Program) -> Self {
        let template_of = |tenant: &Tenant| {
            let number = tenant.template.as_ref().and_then(|name| program.template_numbers.get(name));
            number.copied().unwrap_or(NO_TEMPLATE)
        };
        let templates = worlds(staged).map(|tenant| tenant.map(template_of));
        let mut overrides = Vec::new();
        for (world, tenant) in worlds(staged).into_iter().enumerate() {
            for (rule, limit) in tenant.into_iter().flat_map(|tenant| &tenant.overrides) {
                let Some(number) = program.per_tenant_entry(rule, world) else { continue };
                let entry = &program.entries[number as usize];
                let below = entry.under_template(templates[world].unwrap_or(NO_TEMPLATE));
                overrides
                    .push((number, Layer::new(limit.over(below.spec), entry.on_outage, LimitSource::Tenant)));
            }
        }
        overrides.sort_by_key(|(number, _)| *number);
        Self { key: Known::new(key), templates, overrides: (!overrides.is_empty()).then(|| overrides.into()) }
    }

    fn overridden(&self) -> impl Iterator<Item = usize> {
        self.overrides.iter().flat_map(|overrides| overrides.iter()).map(|(number, _)| *number as usize)
    }

    #[inline(always)]
    pub fn override_of(&self, entry: u32) -> Option<&Layer> {
        let overrides = self.overrides.as_deref()?;
        overrides.binary_search_by_key(&entry, |(number, _)| *number).ok().map(|found| &overrides[found].1)
    }
}

#[derive(Clone)]
pub(super) struct Tenants {
    /// Seeded, because tenants may choose their names. Nothing reads the tables in order.
    hasher: TextHasher,
    shards: [Arc<HashTable<Listing>>; SHARDS],
    kind: DimensionType,
    /// For each entry, how many tenants override it.
    overriding: Vec<u32>,
    in_shadow: usize,
    /// Whether two names have one normal form. Only one of them has a listing.
    has_clash: bool,
}

impl Tenants {
    pub fn new(book: &RuleBook, program: &Program) -> Self {
        let mut tenants = Self {
            hasher: TextHasher::random(),
            shards: std::array::from_fn(|_| {
                Arc::new(HashTable::with_capacity(book.tenants().len() / SHARDS))
            }),
            kind: Dimension::new(TENANT_DIMENSION, book).kind,
            overriding: vec![0; program.entries.len()],
            in_shadow: 0,
            has_clash: false,
        };
        // Enforced ones go first, so that a name in shadow cannot take the listing of one that it clashes with.
        for enforced in [true, false] {
            let listed = book.tenants().iter().filter(|(_, staged)| staged.enforced.is_some() == enforced);
            listed.for_each(|(name, staged)| tenants.insert(name, staged, program));
        }
        tenants
    }

    /// Follows the book from `old` to `new`, which must compile to the same program.
    pub fn updated(&self, old: &RuleBook, new: &RuleBook, program: &Program) -> Self {
        if !self.has_clash {
            let mut tenants = self.clone();
            for change in old.tenants().diff(new.tenants()) {
                if let DiffItem::Remove(name, staged) | DiffItem::Update { old: (name, staged), .. } = change
                {
                    tenants.remove(name, staged);
                }
                if let DiffItem::Add(name, staged) | DiffItem::Update { new: (name, staged), .. } = change {
                    tenants.insert(name, staged, program);
                }
            }
            if !tenants.has_clash {
                return tenants;
            }
        }
        // Which of two clashing names wins must not depend on the order in which they came.
        Self::new(new, program)
    }

    fn key_of(&self, name: &str) -> Option<Scratch> {
        let mut key = Scratch::new();
        self.kind.append_normal(name, &mut key).map(|()| key)
    }

    fn insert(&mut self, name: &str, staged: &Staged<Tenant>, program: &Program) {
        let Some(key) = self.key_of(name) else { return };
        if self.get(&key).is_some() {
            self.has_clash = true;
            return;
        }
        let listing = Listing::new(&key, staged, program);
        listing.overridden().for_each(|entry| self.overriding[entry] += 1);
        self.in_shadow += usize::from(staged.shadow.is_some());
        let (shard, hash) = locate(&self.hasher, &key);
        Arc::make_mut(&mut self.shards[shard]).insert_unique(hash, listing, |it| it.key.hash(self.hasher));
    }

    fn remove(&mut self, name: &str, staged: &Staged<Tenant>) {
        let Some(key) = self.key_of(name) else { return };
        let (shard, hash) = locate(&self.hasher, &key);
        if let Ok(found) =
            Arc::make_mut(&mut self.shards[shard]).find_entry(hash, |it| it.key.is::<false>(&key))
        {
            found.remove().0.overridden().for_each(|entry| self.overriding[entry] -= 1);
            self.in_shadow -= usize::from(staged.shadow.is_some());
        }
    }

    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<&Listing> {
        let (shard, hash) = locate(&self.hasher, key);
        self.shards[shard].find(
            hash,
            #[inline(always)]
            |listing| listing.key.is::<false>(key),
        )
    }

    #[inline(always)]
    pub fn any_overrides(&self, entry: u32) -> bool {
        self.overriding[entry as usize] > 0
    }

    pub fn any_in_shadow(&self) -> bool {
        self.in_shadow > 0
    }
}

/// The shard comes from the middle of the hash, since the table uses both ends.
#[inline(always)]
fn locate(hasher: &TextHasher, key: &[u8]) -> (usize, u64) {
    let hash = hasher.hash(key);
    ((hash >> 32) as usize % SHARDS, hash)
}
