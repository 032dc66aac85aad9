//! What a region replicates about its place among the regions.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use allot_rules::BucketKey;
use imbl::OrdSet;
use serde::{Deserialize, Serialize};

use super::{RegionId, RegionShare, Shipment, Terms};
use crate::units::Now;

/// The even split in one epoch. Buckets catch up with the steps when they are next used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub(crate) epoch: u64,
    pub(crate) even: RegionShare,
    pub(crate) since: Now,
}

impl Step {
    pub(crate) const fn is_settled(&self) -> bool {
        self.epoch.is_multiple_of(2)
    }
}

/// A change to a [`Seat`]. It is logged in the same entry as the buckets that it goes with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SeatEvent {
    Stepped(RegionId, Step),
    Shipped(Arc<Shipment>),
    /// Only snapshots need it, since every shipment moves the count on.
    ShippedUpTo(u64),
    Delivered {
        to: RegionId,
        serial: u64,
    },
    Received {
        from: RegionId,
        serial: u64,
    },
    Displaced(BucketKey, bool),
}

/// Empty until the region has accepted terms, and till then it has every limit to itself. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seat {
    id: RegionId,
    steps: Vec<Step>,
    last_serial: u64,
    /// Kept until their receivers have them, so that no coordinator has to.
    outbox: Vec<Arc<Shipment>>,
    received: BTreeMap<RegionId, u64>,
    /// Buckets whose share is not the even one. They cannot be forgotten until it is again.
    displaced: OrdSet<BucketKey>,
}

impl Seat {
    pub fn apply(&mut self, event: SeatEvent) {
        match event {
            SeatEvent::Stepped(id, step) => {
                if std::mem::replace(&mut self.id, id) != id {
                    self.outbox.clear();
                    self.received.clear();
                }
                self.steps.push(step);
            }
            SeatEvent::Shipped(shipment) => {
                self.last_serial = shipment.serial;
                self.outbox.push(shipment);
            }
            SeatEvent::ShippedUpTo(serial) => self.last_serial = serial,
            SeatEvent::Delivered { to, serial } => self.outbox.retain(|it| it.to != to || it.serial > serial),
            SeatEvent::Received { from, serial } => _ = self.received.insert(from, serial),
            SeatEvent::Displaced(key, true) => _ = self.displaced.insert(key),
            SeatEvent::Displaced(key, false) => _ = self.displaced.remove(&key),
        }
    }

    /// The events that make an empty seat equal to this one.
    pub fn replay(&self) -> impl Iterator<Item = SeatEvent> + Send + use<> {
        let Self { id, steps, last_serial, outbox, received, displaced } = self.clone();
        (steps.into_iter().map(move |step| SeatEvent::Stepped(id, step)))
            .chain(outbox.into_iter().map(SeatEvent::Shipped))
            .chain((last_serial > 0).then_some(SeatEvent::ShippedUpTo(last_serial)))
            .chain(received.into_iter().map(|(from, serial)| SeatEvent::Received { from, serial }))
            .chain(displaced.into_iter().map(|key| SeatEvent::Displaced(key, true)))
    }

    /// The region's id and epoch.
    pub fn place(&self) -> Option<(RegionId, u64)> {
        self.steps.last().map(|step| (self.id, step.epoch))
    }

    pub fn displaced_count(&self) -> usize {
        self.displaced.len()
    }

    /// Shipments that no receiver is known to have taken.
    pub fn outbox(&self) -> &[Arc<Shipment>] {
        &self.outbox
    }

    pub(crate) fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub(crate) const fn next_serial(&self) -> u64 {
        self.last_serial + 1
    }

    pub(crate) const fn received(&self) -> &BTreeMap<RegionId, u64> {
        &self.received
    }

    pub(crate) fn is_displaced(&self, key: &BucketKey) -> bool {
        self.displaced.contains(key)
    }

    pub(crate) fn displaced_after(&self, key: Option<BucketKey>) -> impl Iterator<Item = &BucketKey> {
        self.displaced.range((key.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }

    /// What accepting `terms` comes to. Nothing, if they are old news or must not be accepted.
    pub(crate) fn steps_to(&self, terms: &Terms, now: Now) -> Vec<SeatEvent> {
        let origin = |even| Step { epoch: 0, even, since: Now::default() };
        let (mut steps, even_before) = match self.steps.last() {
            Some(last) if last.epoch >= terms.epoch => return Vec::new(),
            Some(last) if self.id == terms.id => (Vec::new(), last.even),
            // It was evicted, perhaps without hearing of it, and the others have had its shares since.
            Some(last) => (vec![Step { even: RegionShare::NONE, ..*last }], RegionShare::NONE),
            None if terms.is_seated => return Vec::new(),
            None if terms.epoch == 0 => return vec![SeatEvent::Stepped(terms.id, origin(terms.even))],
            // Whatever was spent before it joined was spent out of the others' shares.
            None => (vec![origin(RegionShare::NONE)], RegionShare::NONE),
        };
        let since = Now { utc_ns: now.utc_ns.max(terms.cut_by_utc_ns), ..now };
        let step = Step { epoch: terms.epoch, even: terms.even, since };
        steps.push(if step.is_settled() { step } else { Step { even: step.even.min(even_before), ..step } });
        steps.into_iter().map(|step| SeatEvent::Stepped(terms.id, step)).collect()
    }
}
