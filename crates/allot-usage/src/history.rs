//! The replicated record: slots of time that widen as they age.

use std::collections::BTreeMap;
use std::iter::once;
use std::sync::Arc;

use allot_lease::EdgeId;
use allot_rules::Name;
use serde::{Deserialize, Serialize};

use crate::bounds::{KEEP_MS, MAX_EDGES, MAX_SLOTS, SLOT_MS, SLOT_ROOM, WIDER_SLOTS_MS};
use crate::{Digest, Totals, Window};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EdgeRecord {
    pub name: Name,
    /// Of its last report.
    pub sequence: u64,
    pub heard_ms: u64,
    /// It stopped in good order.
    pub has_left: bool,
}

/// All that a leader was told since its last one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollup {
    /// The term, and a count within it.
    pub(crate) id: (u64, u64),
    pub(crate) now_ms: u64,
    /// By when they begin.
    pub(crate) slots: BTreeMap<u64, Arc<Digest>>,
    pub(crate) edges: BTreeMap<EdgeId, EdgeRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub(crate) start_ms: u64,
    pub(crate) width_ms: u64,
    pub(crate) digest: Arc<Digest>,
}

impl Slot {
    pub(crate) const fn end_ms(&self) -> u64 {
        self.start_ms + self.width_ms
    }
}

/// All but the slots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    last_rollup: (u64, u64),
    /// As of that rollup.
    now_ms: u64,
    edges: BTreeMap<EdgeId, EdgeRecord>,
    totals: Totals,
}

/// A command for the log, or a piece of a snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Rollup(Arc<Rollup>),
    Head(Arc<Head>),
    Slot(Slot),
}

/// Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    head: Arc<Head>,
    /// By when they begin. They never overlap.
    slots: BTreeMap<u64, Slot>,
}

impl History {
    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Rollup(rollup) if self.includes(&rollup) => {}
            Entry::Rollup(rollup) => self.take(&rollup),
            Entry::Head(head) => self.head = head,
            Entry::Slot(slot) => _ = self.slots.insert(slot.start_ms, slot),
        }
    }

    /// The entries that would rebuild it.
    pub fn replay(&self) -> impl Iterator<Item = Entry> + Send + use<> {
        once(Entry::Head(self.head.clone())).chain(self.slots.clone().into_values().map(Entry::Slot))
    }

    /// Since the region began.
    pub fn totals(&self) -> &Totals {
        &self.head.totals
    }

    pub fn edges(&self) -> &BTreeMap<EdgeId, EdgeRecord> {
        &self.head.edges
    }

    /// The slots that touch this time.
    pub fn window(&self, since_ms: u64, until_ms: u64) -> Window {
        Window::new(self, std::iter::empty(), since_ms, until_ms)
    }

    /// What its keys take of their room.
    pub fn key_bytes(&self) -> usize {
        self.slots().map(|slot| slot.digest.key_bytes()).sum()
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.values()
    }

    pub(crate) fn includes(&self, rollup: &Rollup) -> bool {
        // Only the last can come again. An earlier id is no proof: a restored region counts its terms anew.
        (rollup.id, rollup.now_ms) == (self.head.last_rollup, self.head.now_ms)
    }

    /// Where the slot for this time begins, and how wide it is, if it exists or if it were made now.
    pub(crate) fn place_of(&self, utc_ms: u64) -> (u64, u64) {
        let existing = self.slots.range(..=utc_ms).next_back().filter(|(_, slot)| utc_ms < slot.end_ms());
        existing.map_or_else(|| self.aged_place_of(utc_ms), |(_, slot)| (slot.start_ms, slot.width_ms))
    }

    fn aged_place_of(&self, utc_ms: u64) -> (u64, u64) {
        let aligned = |width_ms: u64| (utc_ms / width_ms * width_ms, width_ms);
        let is_old_enough = |(age_ms, width_ms): &&(u64, u64)| {
            self.head.now_ms.saturating_sub(aligned(*width_ms).0.saturating_add(*width_ms)) >= *age_ms
        };
        aligned(WIDER_SLOTS_MS.iter().rfind(is_old_enough).map_or(SLOT_MS, |(_, width_ms)| *width_ms))
    }

    fn take(&mut self, rollup: &Rollup) {
        let head = Arc::make_mut(&mut self.head);
        (head.last_rollup, head.now_ms) = (rollup.id, rollup.now_ms);
        rollup.slots.values().for_each(|digest| head.totals.add(digest, rollup.now_ms));
        head.edges.extend(rollup.edges.clone());
        forget_edges(&mut head.edges, rollup.now_ms);

        self.slots.retain(|_, slot| slot.end_ms() + KEEP_MS > rollup.now_ms);
        let outgrown: Vec<_> = self
            .slots()
            .filter(|slot| self.aged_place_of(slot.start_ms).1 > slot.width_ms)
            .cloned()
            .collect();
        outgrown.iter().for_each(|slot| _ = self.slots.remove(&slot.start_ms));

        let outgrown = outgrown.iter().map(|slot| (&slot.start_ms, &slot.digest));
        let mut changed = BTreeMap::new();
        for (&utc_ms, digest) in outgrown.chain(&rollup.slots) {
            let (start_ms, width_ms) = self.place_of(utc_ms);
            let before =
                || self.slots.get(&start_ms).map(|slot| Digest::clone(&slot.digest)).unwrap_or_default();
            changed.entry((start_ms, width_ms)).or_insert_with(before).merge(digest);
        }
        for ((start_ms, width_ms), mut digest) in changed {
            digest.trim(SLOT_ROOM);
            self.slots.insert(start_ms, Slot { start_ms, width_ms, digest: Arc::new(digest) });
        }
        while self.slots.len() > MAX_SLOTS {
            // They are from a future that has been called off.
            self.slots.pop_last();
        }
    }
}

fn forget_edges(edges: &mut BTreeMap<EdgeId, EdgeRecord>, now_ms: u64) {
    // One that has left may yet send its last report again, if the receipt was lost.
    let kept_ms = |edge: &EdgeRecord| if edge.has_left { 6 * SLOT_MS } else { KEEP_MS };
    edges.retain(|_, edge| now_ms.saturating_sub(edge.heard_ms) < kept_ms(edge));
    if let Some(excess) = edges.len().checked_sub(MAX_EDGES) {
        let mut by_age: Vec<_> = edges.iter().map(|(id, edge)| (edge.heard_ms, *id)).collect();
        by_age.sort_unstable();
        by_age[..excess].iter().for_each(|(_, id)| _ = edges.remove(id));
    }
}
