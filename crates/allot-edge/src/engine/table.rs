//! The edge's wallets, which threads find without a lock.

use std::hash::{Hash, Hasher};
use std::mem::MaybeUninit;

use allot_lease::bounds::RENEW_EVERY;
use allot_lease::{Moment, Wallet};
use allot_rules::{BucketKey, KeySpace, same_bytes};
use foldhash::fast::SeedableRandomState;
use papaya::Equivalent;
use parking_lot::Mutex;

use super::purse::Purse;
use crate::bounds::STATES_ALLOCATED_AT_ONCE;

pub type Table = papaya::HashMap<Key, Slot, SeedableRandomState>;
pub type Pinned<'a> = papaya::HashMapRef<'a, Key, Slot, SeedableRandomState, papaya::LocalGuard<'a>>;

/// One bucket at this edge.
#[derive(Debug)]
#[repr(C)]
pub struct Slot {
    // First, so that it shares a cache line with the key.
    pub purse: Purse,
    pub state: Box<Mutex<SlotState>>,
}

/// Room for slots' states, allocated many at a time. A check reads only a slot's key and purse, and this keeps those
/// next to other slots' in memory, on a quarter of the pages.
#[derive(Debug, Default)]
#[allow(clippy::vec_box, reason = "the boxes are what it hands out")]
pub struct Room(Mutex<Vec<Box<MaybeUninit<Mutex<SlotState>>>>>);

impl Room {
    fn place(&self, state: SlotState) -> Box<Mutex<SlotState>> {
        let mut spare = self.0.lock();
        let place = spare.pop().unwrap_or_else(|| {
            spare.resize_with(STATES_ALLOCATED_AT_ONCE - 1, Box::new_uninit);
            Box::new_uninit()
        });
        Box::write(place, Mutex::new(state))
    }
}

impl Slot {
    pub fn new(wallet: Wallet, fingerprint: u64, room: &Room) -> Self {
        let state = SlotState {
            wallet,
            fingerprint,
            lent: 0,
            retry_at: None,
            look_at: Moment::NEVER,
            reported_in: (0, 0),
            is_listed_idle: false,
        };
        Self { purse: Purse::default(), state: room.place(state) }
    }
}

#[derive(Debug)]
pub struct SlotState {
    pub wallet: Wallet,
    pub fingerprint: u64,
    /// What the purse was last given.
    pub lent: u64,
    /// Of a request for one token that the wallet has just refused, for the purse to repeat.
    pub retry_at: Option<Moment>,
    /// When the driver will look at the wallet. [`Moment::NEVER`] if it has no reason to.
    pub look_at: Moment,
    /// The batch that last reported the wallet, and its position there.
    pub reported_in: (u64, u32),
    /// The driver has the wallet on its list of those that it may drop.
    pub is_listed_idle: bool,
}

impl SlotState {
    /// A wallet with nothing to report still needs one look, to be listed as idle.
    pub fn next_look(&self, now: Moment) -> Option<Moment> {
        self.wallet.next_look(now).or((!self.is_listed_idle).then_some(now + RENEW_EVERY))
    }
}

/// A slot with its key, for as long as the table is pinned.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'g> {
    pub key: &'g BucketKey,
    pub slot: &'g Slot,
}

impl<'g> From<(&'g Key, &'g Slot)> for Entry<'g> {
    fn from((key, slot): (&'g Key, &'g Slot)) -> Self {
        Self { key: &key.0, slot }
    }
}

/// Hashes as its [`KeyRef`] does.
#[derive(Debug, PartialEq, Eq)]
pub struct Key(pub BucketKey);

/// A key that borrows its values from the request.
#[derive(Clone, Copy, Debug)]
pub struct KeyRef<'a> {
    pub space: KeySpace,
    pub values: &'a [u8],
}

impl KeyRef<'_> {
    #[inline(always)]
    pub fn is(&self, key: &BucketKey) -> bool {
        self.space == key.space && same_bytes(self.values, &key.values)
    }
}

impl<'a> From<&'a BucketKey> for KeyRef<'a> {
    fn from(key: &'a BucketKey) -> Self {
        Self { space: key.space, values: &key.values }
    }
}

impl Hash for KeyRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // Without the generation: a rule has at most two spaces in use, and they differ in this.
        hasher.write_u64(self.space.rule.0 ^ u64::from(self.space.shadow));
        if !self.values.is_empty() {
            hasher.write(self.values);
        }
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        KeyRef::from(&self.0).hash(hasher);
    }
}

impl Equivalent<Key> for KeyRef<'_> {
    #[inline]
    fn equivalent(&self, Key(key): &Key) -> bool {
        self.is(key)
    }
}
