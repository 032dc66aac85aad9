//! What a leader has been told and has not yet seen committed.

use std::sync::Arc;

use allot_lease::EdgeId;
use allot_rules::Name;

use crate::bounds::{
    IDLE_EDGE_LOGGED_EVERY_MS, MAX_ROLLUP_EDGES, MAX_ROLLUP_SLOTS, ROLLUP_ROOM, SLOT_MS, SLOT_ROOM,
};
use crate::{Digest, EdgeRecord, History, Receipt, Report, Rollup, Room, Window};

/// For one term, whose leader has applied all earlier ones. Every call takes that leader's replica.
#[derive(Clone, Debug)]
pub struct Intake {
    open: Rollup,
    /// The last rollup. It is proposed again until it is committed, which is safe because it has a number.
    sealed: Option<Arc<Rollup>>,
}

impl Intake {
    pub fn new(term: u64) -> Self {
        Self { open: Rollup { id: (term, 1), ..Rollup::default() }, sealed: None }
    }

    pub const fn term(&self) -> u64 {
        self.open.id.0
    }

    /// Oldest first.
    fn uncommitted<'a>(&'a self, history: &History) -> impl DoubleEndedIterator<Item = &'a Rollup> + use<'a> {
        self.sealed.as_deref().filter(|sealed| !history.includes(sealed)).into_iter().chain([&self.open])
    }

    pub fn receive(
        &mut self,
        edge: EdgeId,
        name: &Name,
        report: &Report,
        history: &History,
        now_ms: u64,
    ) -> Receipt {
        let committed = history.edges().get(&edge);
        let known = self.uncommitted(history).rev().find_map(|rollup| rollup.edges.get(&edge)).or(committed);
        let is_unlogged =
            known.is_none_or(|known| known.heard_ms.abs_diff(now_ms) >= IDLE_EDGE_LOGGED_EVERY_MS);
        let mut received = known.map_or(0, |known| known.sequence);

        let start_ms = report.span.first_ms.min(now_ms) / SLOT_MS * SLOT_MS;
        let is_next = report.sequence > received && (report.sequence - 1 == received || report.is_oldest);
        let has_slot = self.open.slots.len() < MAX_ROLLUP_SLOTS || self.open.slots.contains_key(&start_ms);
        let has_place = self.open.edges.len() < MAX_ROLLUP_EDGES || self.open.edges.contains_key(&edge);
        let is_taken = is_next && has_slot && has_place;
        if is_taken {
            received = report.sequence;
            let slot = Arc::make_mut(self.open.slots.entry(start_ms).or_default());
            slot.merge(&report.digest);
            slot.curb(SLOT_ROOM);
            if report.was_cut_off {
                slot.note_cut_off(name);
            }
            if report.span.last_ms > start_ms + 2 * SLOT_MS {
                slot.overruns_to_ms = slot.overruns_to_ms.max(report.span.last_ms.min(now_ms));
            }
        }
        if is_taken || (is_unlogged && has_place) {
            let has_left = is_taken && report.is_last;
            self.open.edges.insert(
                edge,
                EdgeRecord { name: name.clone(), sequence: received, heard_ms: now_ms, has_left },
            );
        }
        Receipt { received, committed: committed.map_or(0, |committed| committed.sequence) }
    }

    /// Where the leader counts what it decides itself.
    pub fn present_slot(&mut self, now_ms: u64) -> &mut Digest {
        Arc::make_mut(self.open.slots.entry(now_ms / SLOT_MS * SLOT_MS).or_default())
    }

    /// What to propose, if there is anything.
    pub fn seal(&mut self, history: &History, now_ms: u64) -> Option<Arc<Rollup>> {
        self.sealed.take_if(|sealed| history.includes(sealed));
        if self.sealed.is_none() && !(self.open.slots.is_empty() && self.open.edges.is_empty()) {
            let (term, number) = self.open.id;
            let mut rollup =
                std::mem::replace(&mut self.open, Rollup { id: (term, number + 1), ..Rollup::default() });
            let slots = rollup.slots.len().max(1);
            let room = Room {
                rules: SLOT_ROOM.rules.min(ROLLUP_ROOM.rules / slots),
                key_bytes: SLOT_ROOM.key_bytes.min(ROLLUP_ROOM.key_bytes / slots),
            };
            rollup.slots.values_mut().for_each(|slot| Arc::make_mut(slot).trim(room));
            self.sealed = Some(Arc::new(Rollup { now_ms, ..rollup }));
        }
        self.sealed.clone()
    }

    /// As [`History::window`], with what is not committed yet.
    pub fn window(&self, history: &History, since_ms: u64, until_ms: u64) -> Window {
        Window::new(history, self.uncommitted(history), since_ms, until_ms)
    }
}
