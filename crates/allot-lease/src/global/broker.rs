//! The coordinator's side: it chooses the buckets to survey, advises moves and carries parcels.
//!
//! Rounds overlap their work. One round's survey gives the orders of the next, whose parcels the one after
//! delivers. None of this state has to survive: regions keep their shipments and name their concerns again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use allot_rules::{BucketKey, Limit};
use foldhash::fast::SeedableRandomState;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use smallvec::SmallVec;

use super::bounds::{MAX_SUBJECTS, MAX_SUBJECTS_PER_ROUND, MAX_URGENT, REBALANCE_EVERY, URGENT_FOR};
use super::{
    Concern, Exchange, Order, Receipt, RegionId, RegionShare, Shipment, Stake, Subject, Terms, allocate,
    weight,
};
use crate::budget::Budget;
use crate::seeded_hasher;
use crate::units::Moment;

#[derive(Debug)]
struct Watched {
    limit: Limit,
    is_queued: bool,
    /// Several regions name one bucket in each period, and one survey answers them all.
    rests_until: Moment,
    urgent_until: Option<Moment>,
}

/// What is owed to one region, and known of it.
#[derive(Debug, Default)]
struct Account {
    shipments: Vec<Arc<Shipment>>,
    orders: Vec<Order>,
    spent_out: Vec<BucketKey>,
    delivered: BTreeMap<RegionId, u64>,
    collected: u64,
}

/// One exchange with each region, all with the same survey.
#[derive(Debug)]
pub struct Round {
    pub survey: Arc<[Subject]>,
    pub exchanges: Vec<Exchange>,
}

#[derive(Debug)]
pub struct Broker {
    watched: HashMap<BucketKey, Watched, SeedableRandomState>,
    queue: VecDeque<BucketKey>,
    urgent: Vec<BucketKey>,
    accounts: BTreeMap<RegionId, Account>,
    swept_at: Moment,
}

impl Broker {
    pub fn new(hash_seed: u64) -> Self {
        let (queue, urgent, accounts, swept_at) = Default::default();
        Self { watched: HashMap::with_hasher(seeded_hasher(hash_seed)), queue, urgent, accounts, swept_at }
    }

    pub fn handle_concerns(&mut self, concerns: Vec<Concern>, now: Moment) {
        for Concern { subject: Subject { key, limit }, is_urgent } in concerns {
            let is_full = self.watched.len() >= MAX_SUBJECTS;
            let mut entry = match self.watched.entry(key) {
                Entry::Occupied(entry) => entry,
                Entry::Vacant(_) if is_full => continue,
                Entry::Vacant(entry) => entry.insert_entry(Watched {
                    limit,
                    is_queued: false,
                    rests_until: now,
                    urgent_until: None,
                }),
            };
            let watched = entry.get_mut();
            watched.limit = limit;
            if is_urgent && (watched.urgent_until.is_some() || self.urgent.len() < MAX_URGENT) {
                if watched.urgent_until.replace(now + URGENT_FOR).is_none() {
                    self.urgent.push(entry.key().clone());
                }
            } else if (is_urgent || now >= watched.rests_until)
                && !std::mem::replace(&mut watched.is_queued, true)
            {
                self.queue.push_back(entry.key().clone());
            }
        }
    }

    /// Whether a round with these regions would do more than ask how they are.
    pub fn has_work(&self, regions: &[Terms]) -> bool {
        let is_owed = |account: &Account| {
            !(account.shipments.is_empty() && account.orders.is_empty() && account.spent_out.is_empty())
        };
        let has_subjects = !(self.queue.is_empty() && self.urgent.is_empty());
        (has_subjects && !regions.is_empty())
            || regions.iter().any(|terms| self.accounts.get(&terms.id).is_some_and(is_owed))
    }

    pub fn begin_round(&mut self, regions: &[Terms], now: Moment) -> Round {
        let survey = self.next_survey(now);
        let exchange = |terms: &Terms| {
            let account = self.accounts.entry(terms.id).or_default();
            Exchange {
                terms: *terms,
                delivered: account.delivered.clone().into_iter().collect(),
                shipments: account.shipments.clone(),
                orders: std::mem::take(&mut account.orders),
                spent_out: std::mem::take(&mut account.spent_out),
                survey: survey.clone(),
                collected: account.collected,
            }
        };
        let exchanges = regions.iter().map(exchange).collect();
        // Advice to a region that is away would be stale by its return.
        for account in self.accounts.values_mut() {
            (account.orders, account.spent_out) = Default::default();
        }
        Round { survey, exchanges }
    }

    fn next_survey(&mut self, now: Moment) -> Arc<[Subject]> {
        let (mut survey, rests_until) = (Vec::new(), now + REBALANCE_EVERY * 3 / 4);
        self.urgent.retain(|key| {
            let Some(watched) = self.watched.get_mut(key) else { return false };
            survey.push(Subject { key: key.clone(), limit: watched.limit });
            watched.rests_until = rests_until;
            watched.urgent_until.take_if(|until| *until <= now).is_none()
        });
        let mut total = 0;
        while total < MAX_SUBJECTS_PER_ROUND
            && let Some(key) = self.queue.pop_front()
        {
            let Some(watched) = self.watched.get_mut(&key) else { continue };
            watched.is_queued = false;
            // Twice in one survey, it would be given twice.
            if std::mem::replace(&mut watched.rests_until, rests_until) != rests_until {
                total += weight(&key);
                survey.push(Subject { key, limit: watched.limit });
            }
        }
        if now.since(self.swept_at) >= REBALANCE_EVERY {
            self.swept_at = now;
            self.watched.retain(|_, it| it.is_queued || it.urgent_until.is_some() || now < it.rests_until);
        }
        survey.into()
    }

    /// Takes the receipts of the regions that answered. `members` are all the regions of the roster.
    pub fn end_round(&mut self, survey: &[Subject], receipts: &[(RegionId, Receipt)], members: &[RegionId]) {
        self.accounts.retain(|id, _| members.contains(id));
        for (id, receipt) in receipts {
            self.handle_shipments(*id, receipt, members);
        }
        let receipts: Vec<_> = receipts.iter().filter(|(_, it)| it.stakes.len() == survey.len()).collect();
        let on_the_way = self.on_the_way(receipts.iter().map(|(id, _)| *id));
        let even = RegionShare::even(members.len());
        for (position, subject) in survey.iter().enumerate() {
            let mut stakes: SmallVec<[Stake; 8]> =
                receipts.iter().map(|(_, it)| it.stakes[position]).collect();
            for &(region, share, free) in on_the_way.get(&subject.key).into_iter().flatten() {
                stakes[region].share = stakes[region].share + share;
                stakes[region].free = stakes[region].free.saturating_add(free);
            }
            let allocation = allocate(&subject.limit, even, &stakes);
            for found in allocation.moves {
                let (to, receiver) = receipts[found.to];
                self.accounts.entry(receipts[found.from].0).or_default().orders.push(Order {
                    subject: subject.clone(),
                    to: *to,
                    share: found.share,
                    cargo: found.cargo,
                    receiver_utc_ns: receiver.utc_ns,
                });
            }
            for region in allocation.spent_out.into_iter().filter(|_| receipts.len() == members.len()) {
                self.accounts.entry(receipts[region].0).or_default().spent_out.push(subject.key.clone());
            }
        }
    }

    fn handle_shipments(&mut self, id: RegionId, receipt: &Receipt, members: &[RegionId]) {
        for &(from, serial) in receipt.received.iter().filter(|(from, _)| members.contains(from)) {
            self.accounts.entry(from).or_default().delivered.insert(id, serial);
        }
        let is_taken = |it: &Shipment| {
            receipt.received.iter().any(|(from, last)| it.from == *from && it.serial <= *last)
        };
        self.accounts.entry(id).or_default().shipments.retain(|shipment| !is_taken(shipment));
        for shipment in &receipt.shipments {
            let giver = self.accounts.entry(id).or_default();
            if shipment.serial <= giver.collected {
                continue;
            }
            giver.collected = shipment.serial;
            if !members.contains(&shipment.to) {
                giver.delivered.insert(shipment.to, u64::MAX);
            } else if giver.delivered.get(&shipment.to).is_none_or(|last| *last < shipment.serial) {
                self.accounts.entry(shipment.to).or_default().shipments.push(shipment.clone());
            }
        }
        // What was on its way to a region when that was evicted is lost with it.
        let giver = self.accounts.entry(id).or_default();
        let former = (0..members.iter().map(|id| id.0).max().unwrap_or(0)).map(RegionId);
        giver.delivered.extend(former.filter(|id| !members.contains(id)).map(|id| (id, u64::MAX)));
    }

    /// For each bucket, the share and the free part of each parcel, by the position of its receiver.
    fn on_the_way(&self, regions: impl Iterator<Item = RegionId>) -> OnTheWay {
        let mut found = OnTheWay::with_hasher(self.watched.hasher().clone());
        for (region, account) in
            regions.enumerate().filter_map(|(at, id)| Some((at, self.accounts.get(&id)?)))
        {
            for parcel in account.shipments.iter().flat_map(|shipment| &shipment.parcels) {
                let spent = RegionShare::units_for(parcel.used, Budget::of(&parcel.subject.limit).capacity);
                let free = RegionShare::from_units(parcel.share.units() - spent).units() as i64;
                found.entry(parcel.subject.key.clone()).or_default().push((region, parcel.share, free));
            }
        }
        found
    }
}

type OnTheWay = HashMap<BucketKey, SmallVec<[(usize, RegionShare, i64); 2]>, SeedableRandomState>;
