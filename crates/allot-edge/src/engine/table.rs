//! The edge's wallets, which threads find without a lock.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use allot_lease::bounds::RENEW_EVERY;
use allot_lease::{Moment, Wallet};
use allot_rules::{BucketKey, KeySpace, same_bytes};
use foldhash::fast::SeedableRandomState;
use papaya::Equivalent;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::purse::OwnPurse;

pub type Table = papaya::HashSet<Handle, SeedableRandomState>;
pub type Pinned<'a> = papaya::HashSetRef<'a, Handle, SeedableRandomState, papaya::LocalGuard<'a>>;

/// One bucket at this edge.
#[derive(Debug)]
pub struct Slot {
    pub key: BucketKey,
    pub state: Mutex<SlotState>,
}

/// What the wallet has just done for one request, and its purse may do for the next.
#[derive(Clone, Copy, Debug)]
pub enum Encore {
    /// Of requests for one token.
    Refusal {
        retry_at: Moment,
    },
    Credit {
        tokens: u64,
        until: Moment,
    },
}

#[derive(Debug)]
pub struct SlotState {
    pub wallet: Wallet,
    pub(super) purse: Option<OwnPurse>,
    pub(super) encore: Option<Encore>,
    /// The purse's tokens are credit, and not granted.
    pub(super) has_lent_credit: bool,
    /// When the driver will look at the wallet. [`Moment::NEVER`] if it has no reason to.
    pub look_at: Moment,
    /// The batch that last reported the wallet, and its position there.
    pub reported_in: (u64, u32),
    /// The driver has the wallet on its list of those that it may drop.
    pub is_listed_idle: bool,
    /// The slot has left the table, and the bucket may have another by now.
    pub is_removed: bool,
}

impl SlotState {
    /// A wallet with nothing to report still needs one look, to be listed as idle.
    pub fn next_look(&self, now: Moment) -> Option<Moment> {
        self.wallet.next_look(now).or((!self.is_listed_idle).then_some(now + RENEW_EVERY))
    }

    pub fn remove(&mut self, slot: &Handle, table: &Pinned<'_>) {
        (self.purse, self.is_removed) = (None, true);
        table.remove(slot);
    }
}

/// Lets the driver come back to a slot without a search. It compares and hashes as the slot's [`KeyRef`] does.
#[derive(Clone, Debug)]
pub struct Handle(Arc<Slot>);

impl Handle {
    pub fn new(key: BucketKey, wallet: Wallet) -> Self {
        let state = SlotState {
            wallet,
            purse: None,
            encore: None,
            has_lent_credit: false,
            look_at: Moment::NEVER,
            reported_in: (0, 0),
            is_listed_idle: false,
            is_removed: false,
        };
        Self(Arc::new(Slot { key, state: Mutex::new(state) }))
    }
}

impl Deref for Handle {
    type Target = Slot;

    #[inline]
    fn deref(&self) -> &Slot {
        &self.0
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        KeyRef::from(&self.key).is(&other.key)
    }
}

impl Eq for Handle {}

impl Hash for Handle {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        KeyRef::from(&self.key).hash(hasher);
    }
}

/// A key that borrows its values from the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRef<'a> {
    pub space: KeySpace,
    #[serde(with = "serde_bytes")]
    pub values: &'a [u8],
}

impl KeyRef<'_> {
    #[inline]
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

impl Equivalent<Handle> for KeyRef<'_> {
    #[inline]
    fn equivalent(&self, slot: &Handle) -> bool {
        self.is(&slot.key)
    }
}
