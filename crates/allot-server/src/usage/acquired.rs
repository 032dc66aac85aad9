//! Counting the calls to `Acquire`, which the leader decides itself. What is granted counts as admitted, and a call
//! that gets nothing as one throttled request.

use allot_lease::{Acquired, Charge};
use allot_rules::CompiledRule;
use allot_usage::bounds::SLOT_ROOM;
use allot_usage::{Counts, Digest, KeyCounts, VersionKey};

use super::Usage;

const fn version_of(rule: &CompiledRule) -> VersionKey {
    VersionKey { space: rule.space, version: rule.version }
}

fn count(slot: &mut Digest, rule: &CompiledRule, charge: &Charge, counts: Counts, now_ms: u64) {
    let tokens = counts.disjoint(rule.space.shadow).requests().saturating_mul(charge.cost);
    let usage = KeyCounts::new(counts, tokens, &charge.limit, now_ms);
    slot.record(version_of(rule), &charge.key.values, &usage, SLOT_ROOM);
}

impl Usage {
    pub fn count_missing(&self, rule: &CompiledRule) {
        self.record(|slot, _| slot.add_to_rule(version_of(rule), &Counts::missing(1, rule.space.shadow), 0));
    }

    pub fn count_refusal(&self, rule: &CompiledRule, charge: &Charge) {
        let cost_too_large = u64::from(charge.limit.count > 0 && charge.cost > charge.limit.burst);
        let counts = Counts { throttled: 1, cost_too_large, ..Counts::default() };
        self.record(|slot, now_ms| count(slot, rule, charge, counts, now_ms));
    }

    /// There is one rule for each charge.
    pub fn count_acquired(&self, rules: &[&CompiledRule], charges: &[Charge], acquired: &Acquired) {
        if let (0, Some((position, _))) = (acquired.granted, acquired.short) {
            return self.count_refusal(rules[position], &charges[position]);
        }
        self.record(|slot, now_ms| {
            for (position, (rule, charge)) in rules.iter().zip(charges).enumerate() {
                let judged = acquired.would_refuse.iter().find(|(judged, _)| *judged == position);
                let throttled = judged.map_or(0, |(_, requests)| *requests);
                count(
                    slot,
                    rule,
                    charge,
                    Counts { admitted: acquired.granted, throttled, ..Counts::default() },
                    now_ms,
                );
            }
        });
    }
}
