//! The edge's own health, in numbers. A decision that a purse paid for touches none of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use allot_lease::Moment;
use allot_rules::KeySpace;
use allot_usage::Totals;
use parking_lot::Mutex;

use crate::Decision;

#[derive(Debug, Default)]
pub struct Counters {
    pub waited: AtomicU64,
    pub outage_decisions: AtomicU64,
    pub skipped: AtomicU64,
    /// Refusals for a missing dimension, which have no wallet to count them.
    missing: Mutex<BTreeMap<KeySpace, u64>>,
    /// The driver writes the rest, once a second.
    pub totals: Mutex<Totals>,
    pub in_session_at: AtomicU64,
    pub usage_backlog: AtomicUsize,
}

impl Counters {
    pub fn count(&self, decision: &Decision) {
        if decision.outage {
            self.outage_decisions.fetch_add(1, Relaxed);
        }
    }

    pub fn count_missing(&self, rule: KeySpace) {
        *self.missing.lock().entry(rule).or_default() += 1;
    }

    pub fn take_missing(&self) -> BTreeMap<KeySpace, u64> {
        std::mem::take(&mut self.missing.lock())
    }

    pub fn note_progress(&self, in_session_at: Option<Moment>, usage_backlog: usize) {
        self.in_session_at.fetch_max(in_session_at.unwrap_or_default().0, Relaxed);
        self.usage_backlog.store(usage_backlog, Relaxed);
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
    /// For how long a change of rules could have passed the edge by. Zero while it is in contact.
    pub rules_age: Duration,
    /// Decisions that waited for the region.
    pub waited: u64,
    /// Decisions that `on_outage` made.
    pub outage_decisions: u64,
    /// Times that a rule with `on_missing: skip` was skipped.
    pub skipped: u64,
    /// Usage reports that the region has not committed yet. Up to a dozen is usual.
    pub usage_backlog: usize,
}
