//! The edge's own health, in numbers. A decision that a purse paid for touches none of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Decision;

#[derive(Debug, Default)]
pub struct Counters {
    pub waited: AtomicU64,
    pub outage_decisions: AtomicU64,
    pub skipped: AtomicU64,
}

impl Counters {
    pub fn count(&self, decision: &Decision) {
        if decision.outage {
            self.outage_decisions.fetch_add(1, Relaxed);
        }
    }
}

/// An edge at one moment. The counts run from its start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// A leader is answering.
    pub in_contact: bool,
    /// Buckets that the edge keeps a wallet for.
    pub wallets: usize,
    /// How far the edge has followed the catalog. `None` until it has rules.
    pub rules: Option<allot_rules::Cursor>,
    /// Decisions that waited for the region.
    pub waited: u64,
    /// Decisions that `on_outage` made.
    pub outage_decisions: u64,
    /// Times that a rule with `on_missing: skip` was skipped.
    pub skipped: u64,
}
