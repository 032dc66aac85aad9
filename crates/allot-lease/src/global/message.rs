//! What the coordinator and a region's ledger say to each other. Any of it may be lost, late or repeated.

use std::sync::Arc;

use allot_rules::{BucketKey, Limit};
use serde::{Deserialize, Serialize};

use super::RegionShare;
use super::bounds::{BYTES_PER_WEIGHT, EXCHANGE_PAGE};
use crate::units::Micro;

/// One spell of one region's membership. A region that joins again gets a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RegionId(pub u32);

/// A region's place in the roster.
///
/// A change of roster takes two epochs. In the odd one every region cuts each share to at most `even`. The even
/// one begins when all have done so, and sets every share to `even`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub id: RegionId,
    pub epoch: u64,
    /// Its share of a bucket that has never been rebalanced.
    pub even: RegionShare,
    /// The latest time, on any region's clock, at which one made its cut. A quota's window that began earlier keeps
    /// the split that it began with.
    pub cut_by_utc_ns: u64,
    /// The region has accepted terms under this id. If it knows of none it has lost its data, and with that the
    /// record of what it gave away.
    pub is_seated: bool,
}

/// A bucket, with the limit that the region which named it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub key: BucketKey,
    pub limit: Limit,
}

/// What a bucket counts for against the bounds on messages: one, or more if its key is long.
pub(crate) fn weight(key: &BucketKey) -> usize {
    1 + key.values.len() / BYTES_PER_WEIGHT
}

fn pages<T>(mut items: &[T], key: impl Fn(&T) -> &BucketKey) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut total = 0;
        let fits = |item: &&T| {
            total += weight(key(item));
            total <= EXCHANGE_PAGE
        };
        let length = items.iter().take_while(fits).count().max(1);
        items.split_off(..length)
    })
}

/// A region asks for a bucket to be looked at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concern {
    pub subject: Subject,
    /// The region has just run short.
    pub is_urgent: bool,
}

/// What one region has of a bucket, and how it is using it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stake {
    pub share: RegionShare,
    /// The part of the share that is neither spent nor held by edges, in its units. Negative in debt.
    pub free: i64,
    /// Tokens a second, refused ones included.
    pub demand: f32,
    /// The same, but quick to fall, and so fooled by traffic that comes in bursts.
    pub demand_now: f32,
    /// Tokens spent, fading over [`LOOK_BACK`](super::bounds::LOOK_BACK).
    pub spent_lately: f32,
    /// Fewer tokens than this are of no use to it.
    pub cost: u64,
    pub refused_ms_ago: Option<u32>,
    pub spent_ms_ago: Option<u32>,
}

/// What goes with a share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cargo {
    /// Its part of the balance, whatever that is.
    Balance,
    /// Tokens to fill it. Only what is unspent can go.
    Tokens,
}

/// Advice to give. The giver sends as much as it can of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub subject: Subject,
    pub to: RegionId,
    pub share: RegionShare,
    pub cargo: Cargo,
    /// The receiver's clock, by which the giver knows that both are in the same window of a quota.
    pub receiver_utc_ns: u64,
}

/// A share on its way, with its spending. Meanwhile it is in force nowhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    pub subject: Subject,
    pub share: RegionShare,
    pub used: Micro,
    pub previous: Micro,
    /// A quota's share is lent for one window, which ends then. Any other is given for good.
    pub lent_until_utc_ns: Option<u64>,
}

/// The parcels from one region to another that one log entry made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shipment {
    pub from: RegionId,
    pub to: RegionId,
    /// Counts the giver's shipments. A receiver takes only one that is later than the last it took.
    pub serial: u64,
    pub epoch: u64,
    pub utc_ns: u64,
    pub parcels: Vec<Parcel>,
}

/// From the coordinator. A region handles the fields in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub terms: Terms,
    /// For each receiver, the last of this region's shipments that it has taken.
    pub delivered: Vec<(RegionId, u64)>,
    pub shipments: Vec<Arc<Shipment>>,
    pub orders: Vec<Order>,
    /// Buckets of which no region has enough for this one's refused requests.
    pub spent_out: Vec<BucketKey>,
    pub survey: Arc<[Subject]>,
    /// The coordinator already carries this region's shipments up to this serial.
    pub collected: u64,
}

/// A region's answer, sent once all that it did is committed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The id and epoch that it goes by, if it has accepted any terms.
    pub seat: Option<(RegionId, u64)>,
    pub utc_ns: u64,
    /// One for each subject of the survey.
    pub stakes: Vec<Stake>,
    pub shipments: Vec<Arc<Shipment>>,
    /// For each giver, the last shipment taken.
    pub received: Vec<(RegionId, u64)>,
}

impl Exchange {
    pub fn empty(terms: Terms) -> Self {
        let (delivered, shipments, orders, spent_out, survey) = Default::default();
        Self { terms, delivered, shipments, orders, spent_out, survey, collected: u64::MAX }
    }

    /// How much work it is, in buckets with keys of usual length.
    pub fn weight(&self) -> usize {
        let parcels = self.shipments.iter().flat_map(|shipment| &shipment.parcels).map(|it| &it.subject);
        let subjects = parcels.chain(self.orders.iter().map(|it| &it.subject)).chain(&*self.survey);
        subjects.map(|subject| &subject.key).chain(&self.spent_out).map(weight).sum()
    }

    /// Exchanges of bounded size that do the same, in order. Join their receipts with [`Receipt::append`].
    pub fn into_pages(self) -> Vec<Self> {
        if self.weight() <= EXCHANGE_PAGE {
            return vec![self];
        }
        let empty = || Self::empty(self.terms);
        let shipments = self.shipments.into_iter().map(|it| Self { shipments: vec![it], ..empty() });
        let orders =
            pages(&self.orders, |it| &it.subject.key).map(|it| Self { orders: it.into(), ..empty() });
        let spent_out = pages(&self.spent_out, |it| it).map(|it| Self { spent_out: it.into(), ..empty() });
        let survey = pages(&self.survey, |it| &it.key).map(|it| Self { survey: it.into(), ..empty() });
        let last = Self { delivered: self.delivered, collected: self.collected, ..empty() };
        shipments.chain(orders).chain(spent_out).chain(survey).chain([last]).collect()
    }
}

impl Receipt {
    pub fn append(&mut self, mut later: Self) {
        self.stakes.append(&mut later.stakes);
        *self = Self { stakes: std::mem::take(&mut self.stakes), ..later };
    }
}
