//! The emergency overrides in force at one time, compiled against a [`Program`].

use std::collections::BTreeMap;
use std::sync::Arc;

use super::program::Program;
use super::select::{Dimension, split_values};
use super::text::ByName;
use crate::dimension::Scratch;
use crate::{EmergencyOverride, Name, RuleBook, VALUE_SEPARATOR};

/// Overrides of the same rules and dimensions, so that any number of keys costs one look-up.
struct Group {
    dimensions: Vec<Name>,
    /// The highest-ranking override of each key.
    by_values: ByName<Arc<EmergencyOverride>>,
}

#[derive(Default)]
pub(super) struct Overrides {
    groups: Vec<Group>,
    /// The groups that cover each entry. Empty when nothing is overridden.
    by_entry: Vec<Vec<usize>>,
    pub next_expiry_utc_ms: Option<u64>,
}

impl Overrides {
    pub fn new(book: &RuleBook, program: &Program, region: &str, now_utc_ms: u64) -> Self {
        let mut in_force: Vec<_> = (book.overrides().values())
            .filter(|it| {
                it.expires_utc_ms > now_utc_ms && it.region.as_deref().is_none_or(|only| only == region)
            })
            .collect();
        let Some(next_expiry_utc_ms) = in_force.iter().map(|it| it.expires_utc_ms).min() else {
            return Self::default();
        };
        in_force.sort_by_key(|it| std::cmp::Reverse(it.rank()));

        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        for emergency in in_force {
            let dimensions: Vec<Name> = emergency.key.keys().cloned().collect();
            let keyed = normal_values(emergency, book).map(|values| (values, emergency.clone()));
            grouped.entry((&emergency.rule, dimensions)).or_default().extend(keyed);
        }

        let mut groups = Vec::new();
        let mut by_entry = vec![Vec::new(); program.entries.len()];
        for ((rule, dimensions), keyed) in grouped {
            let named: Vec<u32> = match rule {
                Some(name) => program.by_name.get(name).into_iter().flatten().flatten().copied().collect(),
                None => (0..program.entries.len() as u32).collect(),
            };
            for entry in named.into_iter().map(|entry| entry as usize) {
                if dimensions.iter().all(|name| program.entries[entry].rule.per.contains(name)) {
                    by_entry[entry].push(groups.len());
                }
            }
            groups.push(Group { dimensions, by_values: keyed.into_iter().collect() });
        }
        Self { groups, by_entry, next_expiry_utc_ms: Some(next_expiry_utc_ms) }
    }

    #[inline(always)]
    pub fn cover(&self, entry: u32) -> bool {
        self.by_entry.get(entry as usize).is_some_and(|groups| !groups.is_empty())
    }

    /// The override that wins for a bucket of `entry`, whose `values` belong to the dimensions `per`.
    pub fn winner(&self, entry: u32, per: &[Name], values: &[u8]) -> Option<&EmergencyOverride> {
        let groups = self.by_entry.get(entry as usize)?.iter().map(|&group| &self.groups[group]);
        let applying = groups.filter_map(|group| {
            let mut key = Scratch::new();
            for name in &group.dimensions {
                let (_, value) = per.iter().zip(split_values(values)).find(|(listed, _)| *listed == name)?;
                key.extend_from_slice(value);
                key.push(VALUE_SEPARATOR);
            }
            group.by_values.get::<false>(&key)
        });
        applying.map(|emergency| &**emergency).max_by_key(|emergency| emergency.rank())
    }
}

fn normal_values(emergency: &EmergencyOverride, book: &RuleBook) -> Option<Scratch> {
    let mut key = Scratch::new();
    for (name, value) in &emergency.key {
        Dimension::new(name, book).kind.append_normal(value, &mut key)?;
        key.push(VALUE_SEPARATOR);
    }
    Some(key)
}
