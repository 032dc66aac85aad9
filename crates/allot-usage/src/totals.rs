//! Running totals by rule, which is what metrics are made of.

use std::collections::BTreeMap;

use allot_rules::RuleId;
use serde::{Deserialize, Serialize};

use crate::bounds::{KEEP_MS, MAX_TOTALLED_RULES};
use crate::{Counts, Digest};

/// Enforced, then in shadow.
type Worlds = [Counts; 2];

/// The first rules to have traffic get totals of their own, and keep them until they have long had none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    rules: BTreeMap<RuleId, (Worlds, u64)>,
    others: Worlds,
}

impl Totals {
    pub fn add(&mut self, digest: &Digest, now_ms: u64) {
        if self.rules.len() >= MAX_TOTALLED_RULES {
            self.rules.retain(|_, (_, counted_ms)| now_ms.saturating_sub(*counted_ms) < KEEP_MS);
        }
        for (key, rule) in digest.rules() {
            let worlds = if self.rules.len() < MAX_TOTALLED_RULES || self.rules.contains_key(&key.space.rule)
            {
                let (worlds, counted_ms) = self.rules.entry(key.space.rule).or_default();
                *counted_ms = now_ms;
                worlds
            } else {
                &mut self.others
            };
            worlds[usize::from(key.space.shadow)].add(&rule.counts);
        }
    }

    /// Each rule that has had traffic, whether it was in shadow, and its counts. `None` is all the other rules.
    pub fn iter(&self) -> impl Iterator<Item = (Option<RuleId>, bool, Counts)> {
        let rules =
            self.rules.iter().map(|(id, (worlds, _))| (Some(*id), worlds)).chain([(None, &self.others)]);
        rules
            .flat_map(|(id, [enforced, shadow])| [(id, false, *enforced), (id, true, *shadow)])
            .filter(|(_, _, counts)| *counts != Counts::default())
    }
}
