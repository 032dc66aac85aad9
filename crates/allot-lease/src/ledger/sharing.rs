//! The ledger's dealings with the coordinator. A region that has no seat comes here only to learn that.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use allot_rules::{BucketKey, Limit, Scope};
use foldhash::fast::SeedableRandomState;
use hashbrown::HashMap;

use super::bucket::Bucket;
use super::pulse::Pulse;
use super::working::Place;
use super::{Acquired, Charge, Committed, Ledger, Recorded, Sessions};
use crate::bounds::BUSY_REPORT_WITHIN;
use crate::budget::Budget;
use crate::global::bounds::{
    CONTENT_BELOW, DISPLACED_PER_PERIOD, DRAINING_ABOVE, FLOORS, LIMIT_STALE_AFTER, MAX_SUBJECTS_PER_ROUND,
    MAX_URGENT, OFFER_LASTS, PULL_WITHIN, PULSE_IDLE, SLOT,
};
use crate::global::{
    Concern, Exchange, Manner, Order, Parcel, Receipt, RegionShare, Seat, SeatEvent, Shipment, Stake,
    Subject, wanted_tokens, weight,
};
use crate::message::{Answer, Report};
use crate::units::{EdgeId, Micro, Moment, Now};

#[derive(Debug)]
pub(super) struct Sharing {
    /// Ahead of the committed one by `events`, and by the rounds in flight.
    pub seat: Seat,
    pub events: Vec<SeatEvent>,
    pulses: HashMap<BucketKey, Pulse, SeedableRandomState>,
    /// Each pulse once, with the time from which it may be idle.
    evictions: VecDeque<(Moment, BucketKey)>,
    urgent: Vec<Subject>,
    listed: VecDeque<Subject>,
    last_displaced: Option<BucketKey>,
}

/// What one report or acquisition did to a bucket.
#[derive(Clone, Copy, Debug)]
pub(super) struct Traffic {
    pub spent: u64,
    pub usual_cost: u64,
    /// The cost of a request that was refused.
    pub lacked: Option<u64>,
}

impl Traffic {
    pub fn reported(report: &Report, recorded: &Recorded) -> Self {
        let is_refusing = report.refusing || recorded.would_refuse > 0;
        Self {
            spent: (recorded.spent - recorded.would_refuse).saturating_add(recorded.asked),
            usual_cost: report.usual_cost,
            lacked: recorded.lacked.or(is_refusing.then_some(report.usual_cost)),
        }
    }
}

/// Whether a region's demand is enough of the limit that others should learn quickly when it stops.
fn is_weighty(limit: &Limit, demand: f32) -> bool {
    let budget = Budget::of(limit);
    !budget.is_exact() && f64::from(demand) >= FLOORS / 2.0 * budget.rate()
}

fn stake(pulse: &Pulse, bucket: &Bucket, sessions: &Sessions, now: Moment) -> Stake {
    pulse.stake(bucket, sessions, |demand| is_weighty(&bucket.balance.limit, demand), now)
}

impl Sharing {
    pub fn new(seat: Seat, hasher: SeedableRandomState) -> Self {
        let (events, evictions, urgent, listed, last_displaced) = Default::default();
        Self { seat, events, pulses: HashMap::with_hasher(hasher), evictions, urgent, listed, last_displaced }
    }

    fn note(&mut self, event: SeatEvent) {
        self.seat.apply(event.clone());
        self.events.push(event);
    }

    fn pulse(&mut self, key: &BucketKey, now: Moment) -> &mut Pulse {
        self.pulses.entry_ref(key).or_insert_with(|| {
            self.evictions.push_back((now + PULSE_IDLE, key.clone()));
            Pulse::new(now)
        })
    }

    fn next_listed(&mut self) -> Option<Subject> {
        let subject = self.listed.pop_front()?;
        self.pulses.get_mut(&subject.key).into_iter().for_each(|pulse| pulse.is_listed = false);
        Some(subject)
    }

    pub fn evict(&mut self, now: Moment) {
        while let Some((_, key)) = self.evictions.pop_front_if(|(at, _)| *at <= now) {
            if self.pulses.get(&key).is_some_and(|pulse| now.since(pulse.seen_at) < PULSE_IDLE) {
                self.evictions.push_back((now + PULSE_IDLE, key));
            } else {
                self.pulses.remove(&key);
            }
        }
    }

    /// Whether the coordinator should look at the bucket, and whether at once.
    fn judge(&self, bucket: &Bucket, stake: &Stake) -> (bool, bool) {
        let (limit, budget) = (&bucket.balance.limit, Budget::of(&bucket.balance.limit));
        let even = self.seat.steps().last().map_or(RegionShare::WHOLE, |step| step.even);
        let (is_pressed, is_low) = match Manner::of(&budget, even, stake.cost) {
            Manner::Rate => {
                let (demand, rate) = (f64::from(stake.demand), budget.rate() * stake.share.fraction());
                let is_draining =
                    demand > DRAINING_ABOVE * rate && bucket.level() < bucket.budget().capacity.scale(1, 2);
                (demand > CONTENT_BELOW * rate, is_draining)
            }
            Manner::Tokens => {
                let is_low = stake.free_tokens(limit).as_f64() < wanted_tokens(&budget, stake) / 2.0;
                (is_low, is_low)
            }
        };
        let is_short = limit.count > 0 && (is_low || stake.is_refusing());
        (is_short || is_pressed || bucket.is_displaced(), is_short)
    }
}

impl Ledger {
    /// Has the ledger carry on from the region's committed seat.
    #[must_use]
    pub fn with_seat(mut self, seat: Seat) -> Self {
        self.sharing.seat = seat;
        self
    }

    /// To be logged in the same entry as the changes that are taken with them.
    pub fn take_seat_events(&mut self) -> Vec<SeatEvent> {
        std::mem::take(&mut self.sharing.events)
    }

    /// Whether a bucket has just run short, which the coordinator should hear of at once.
    pub fn has_urgent_concerns(&self) -> bool {
        !self.sharing.urgent.is_empty()
    }

    pub(super) fn is_seated(&self) -> bool {
        !self.sharing.seat.steps().is_empty()
    }

    /// Counts a global bucket's traffic, and lists the bucket for the coordinator if it should see it.
    pub(super) fn observe(&mut self, place: Place, traffic: Traffic, now: Moment) {
        let copy = self.working.at(place);
        let (key, bucket, sharing) = (&copy.key, &copy.bucket, &mut self.sharing);
        if bucket.balance.portion.is_none() || bucket.balance.limit.scope != Scope::Global {
            return;
        }
        let pulse = sharing.pulse(key, now);
        pulse.record(traffic, bucket, now);
        let is_news = traffic.lacked.is_some() && !pulse.has_called;
        if !is_news && pulse.judged_at.is_some_and(|at| now.since(at) < SLOT / 2) {
            return;
        }
        pulse.judged_at = Some(now);
        let stake = stake(pulse, bucket, &self.sessions, now);
        let (is_due, is_short) = sharing.judge(bucket, &stake);
        let (pulse, subject) =
            (sharing.pulse(key, now), || Subject { key: key.clone(), limit: bucket.balance.limit });
        pulse.is_spent_out &= is_short;
        let calls = is_short && !pulse.has_called;
        let lists = is_due && !std::mem::replace(&mut pulse.is_listed, true);
        pulse.has_called = is_short;
        // With no coordinator to take them, the lists must not outgrow the pulses.
        if calls && sharing.urgent.len() < MAX_URGENT {
            sharing.urgent.push(subject());
        }
        if lists {
            sharing.listed.push_back(subject());
            if sharing.listed.len() > sharing.pulses.len() {
                sharing.next_listed();
            }
        }
    }

    pub(super) fn observe_acquired(
        &mut self,
        charges: &[Charge],
        places: &[Place],
        acquired: &mut Acquired,
        now: Moment,
    ) {
        for (position, (charge, &place)) in charges.iter().zip(places).enumerate() {
            let wait = acquired.short.as_mut().filter(|(short, _)| *short == position).map(|(_, wait)| wait);
            let (spent, lacked) =
                (acquired.granted.saturating_mul(charge.cost), wait.is_some().then_some(charge.cost));
            self.observe(place, Traffic { spent, usual_cost: charge.cost, lacked }, now);
            if let Some(wait) = wait.filter(|_| self.more_may_come(place)) {
                *wait = PULL_WITHIN.min(*wait);
            }
        }
    }

    fn more_may_come(&mut self, place: Place) -> bool {
        let copy = self.working.at(place);
        copy.bucket.region_share() < RegionShare::WHOLE
            && copy.bucket.balance.limit.count > 0
            && self.sharing.pulses.get(&copy.key).is_some_and(|pulse| !pulse.is_spent_out)
    }

    /// Tells an edge what the region has of a global bucket.
    pub(super) fn tell_share(
        &mut self,
        place: Place,
        edge: EdgeId,
        report: &Report,
        answer: &mut Answer,
        now: Moment,
    ) {
        let copy = self.working.at(place);
        let (bucket, limit) = (&copy.bucket, &copy.bucket.balance.limit);
        if bucket.balance.portion.is_none() || limit.scope != Scope::Global {
            return;
        }
        let (pulse, share) = (self.sharing.pulse(&copy.key, now), bucket.region_share());
        let told = match pulse.closed(bucket) {
            None => share.rounded_up(),
            Some(closed) => {
                closed.offer.take_if(|(_, since)| now.since(*since) >= OFFER_LASTS);
                let told = closed.offer.map_or(share, |(offer, _)| offer.min(share)).rounded_down();
                // The answer may be lost, so the edge is not taken to know until it says so.
                let known = if report.share.ppm() > 0 { report.region_share } else { told };
                closed.tell(edge, told.max(known), bucket);
                told
            }
        };
        answer.region_share = Some(told);
        answer.used += Budget::of(limit).part(told).capacity - bucket.whole_budget().capacity;
        if is_weighty(limit, bucket.holdings.iter().map(|holding| holding.steady_demand).sum()) {
            answer.report_within = answer.report_within.min(BUSY_REPORT_WITHIN);
        }
        answer.more_may_come = self.more_may_come(place);
    }

    /// The buckets that have run short. Once a period, also those that are in demand or can go back to even.
    pub fn take_concerns(&mut self, is_periodic: bool, now: Now, committed: &impl Committed) -> Vec<Concern> {
        let urgent = std::mem::take(&mut self.sharing.urgent);
        let mut concerns: Vec<_> =
            urgent.into_iter().map(|subject| Concern { subject, is_urgent: true }).collect();
        if !is_periodic {
            return concerns;
        }
        let (mut subjects, mut total) = (Vec::new(), 0);
        while total < MAX_SUBJECTS_PER_ROUND
            && let Some(subject) = self.sharing.next_listed()
        {
            total += weight(&subject.key);
            subjects.push(subject);
        }
        if !self.has_more_concerns() {
            subjects.extend(self.idle_displaced(now, committed));
        }
        concerns.extend(subjects.into_iter().map(|subject| Concern { subject, is_urgent: false }));
        concerns
    }

    /// Whether the last list of concerns was cut short.
    pub fn has_more_concerns(&self) -> bool {
        !self.sharing.listed.is_empty()
    }

    fn idle_displaced(&mut self, now: Now, committed: &impl Committed) -> Vec<Subject> {
        let after = self.sharing.last_displaced.take();
        let keys: Vec<_> =
            self.sharing.seat.displaced_after(after).take(DISPLACED_PER_PERIOD).cloned().collect();
        self.sharing.last_displaced = keys.get(DISPLACED_PER_PERIOD - 1).cloned();
        let mut subjects = Vec::new();
        for key in keys {
            let Some(bucket) = self.look_at(&key, None, now, committed) else { continue };
            let subject = Subject { key, limit: bucket.balance.limit };
            if !bucket.is_displaced() {
                // A change of roster has evened it, and once it is logged as such it can be forgotten.
                let place = self.open_global(&subject, now, committed);
                self.after_move(place, now);
            } else if bucket.level() >= bucket.budget().capacity || bucket.level() < Micro::ZERO {
                subjects.push(subject);
            }
        }
        subjects
    }

    /// Another region's word on the limit is newer than that of a bucket with no traffic here.
    fn takes_limit(&self, key: &BucketKey, bucket: &Bucket, now: Moment) -> bool {
        let is_old = |at: Moment| now.since(at) >= LIMIT_STALE_AFTER;
        bucket.holdings.iter().all(|holding| is_old(holding.reported_at))
            && self.sharing.pulses.get(key).is_none_or(|pulse| is_old(pulse.seen_at))
    }

    /// A copy of the bucket as it would be if it were opened. With no limit, only of one that exists.
    fn look_at(
        &self,
        key: &BucketKey,
        limit: Option<&Limit>,
        now: Now,
        committed: &impl Committed,
    ) -> Option<Bucket> {
        let stored = self.working.peek(key).cloned().or_else(|| committed.load(key, now.at));
        let mut bucket = stored.or_else(|| Some(Bucket::full(limit?, now)))?;
        let limit = limit.filter(|_| self.takes_limit(key, &bucket, now.at));
        bucket.bring_up(limit, now, &self.sessions, &self.sharing.seat);
        Some(bucket)
    }

    /// Opens a bucket for a move. It is never the overflow bucket's turn, or the share would go to the wrong one.
    fn open_global(
        &mut self,
        Subject { key, limit }: &Subject,
        now: Now,
        committed: &impl Committed,
    ) -> Place {
        let place =
            self.working.find(key, now.at, committed).unwrap_or_else(|| self.working.create(key, limit, now));
        let limit = self
            .working
            .peek(key)
            .is_some_and(|bucket| self.takes_limit(key, bucket, now.at))
            .then_some(limit);
        self.working.at(place).bucket.bring_up(limit, now, &self.sessions, &self.sharing.seat);
        place
    }

    fn after_move(&mut self, place: Place, now: Now) {
        let copy = self.working.at(place);
        copy.bucket.follow(self.sharing.seat.steps(), now);
        copy.bucket.spill(now);
        if copy.bucket.is_displaced() != self.sharing.seat.is_displaced(&copy.key) {
            self.sharing.note(SeatEvent::Displaced(copy.key.clone(), copy.bucket.is_displaced()));
        }
    }

    /// What the region has of a bucket. It changes nothing.
    pub fn stake(&self, Subject { key, limit }: &Subject, now: Now, committed: &impl Committed) -> Stake {
        let bucket = self.look_at(key, Some(limit), now, committed).expect("a limit was given");
        let mut stake = match self.sharing.pulses.get(key) {
            Some(pulse) => stake(pulse, &bucket, &self.sessions, now.at),
            None => stake(&Pulse::new(now.at), &bucket, &self.sessions, now.at),
        };
        if let Some(share) = bucket.share_if_global() {
            (stake.share, stake.free) = (share, share.units() as i64);
        }
        stake
    }

    /// Does what the coordinator asks. The receipt must not be sent before the changes are committed.
    pub fn handle_exchange(&mut self, exchange: &Exchange, now: Now, committed: &impl Committed) -> Receipt {
        for event in self.sharing.seat.steps_to(&exchange.terms, now) {
            self.sharing.note(event);
        }
        let seat = self.sharing.seat.place();
        let mut receipt = Receipt { seat, utc_ns: now.utc_ns, ..Receipt::default() };
        let (id, epoch) = (exchange.terms.id, exchange.terms.epoch);
        if seat != Some((id, epoch)) || !epoch.is_multiple_of(2) {
            return receipt;
        }
        for &(to, serial) in &exchange.delivered {
            if self.sharing.seat.outbox().iter().any(|it| it.to == to && it.serial <= serial) {
                self.sharing.note(SeatEvent::Delivered { to, serial });
            }
        }
        for shipment in exchange.shipments.iter().filter(|shipment| shipment.to == id) {
            self.take_shipment(shipment, epoch, now, committed);
        }
        let mut given = BTreeMap::<_, Vec<_>>::new();
        for order in exchange.orders.iter().filter(|order| order.to != id) {
            if let Some(parcel) = self.give(order, now, committed) {
                given.entry(order.to).or_default().push(parcel);
            }
        }
        for (to, parcels) in given {
            let serial = self.sharing.seat.next_serial();
            let shipment = Shipment { from: id, to, serial, epoch, utc_ns: now.utc_ns, parcels };
            self.sharing.note(SeatEvent::Shipped(Arc::new(shipment)));
        }
        for key in &exchange.spent_out {
            self.sharing.pulses.get_mut(key).into_iter().for_each(|pulse| pulse.is_spent_out = true);
        }
        receipt.stakes = exchange.survey.iter().map(|subject| self.stake(subject, now, committed)).collect();
        let uncollected = self.sharing.seat.outbox().iter().filter(|it| it.serial > exchange.collected);
        receipt.shipments = uncollected.cloned().collect();
        receipt.received = self.sharing.seat.received().clone().into_iter().collect();
        receipt
    }

    fn take_shipment(&mut self, shipment: &Shipment, epoch: u64, now: Now, committed: &impl Committed) {
        let Shipment { from, serial, .. } = *shipment;
        if self.sharing.seat.received().get(&from).is_some_and(|last| serial <= *last) {
            return;
        }
        self.sharing.note(SeatEvent::Received { from, serial });
        // A change of roster has evened every share since, but it leaves loans alone.
        let stands = |parcel: &&Parcel| shipment.epoch == epoch || parcel.lent_until_utc_ns.is_some();
        for parcel in shipment.parcels.iter().filter(stands) {
            let place = self.open_global(&parcel.subject, now, committed);
            self.working.at(place).bucket.take(parcel, shipment.utc_ns, now);
            self.after_move(place, now);
            let copy = self.working.at(place);
            if let Some(pulse) = self.sharing.pulses.get_mut(&copy.key) {
                (pulse.has_called, pulse.is_spent_out) = (false, false);
                pulse.closed.iter_mut().for_each(|closed| closed.offer = None);
            }
            // Edges that wait for the old share's next token would not ask.
            let budget = copy.bucket.budget();
            if budget.has_windows()
                || budget.rate() < 1.0
                || parcel.share + parcel.share > copy.bucket.region_share()
            {
                let told =
                    copy.bucket.holdings.iter().filter(|holding| holding.heard_dry && holding.held == 0);
                self.recalls.extend(told.map(|holding| (holding.edge, copy.key.clone())));
            }
        }
    }

    fn give(&mut self, order: &Order, now: Now, committed: &impl Committed) -> Option<Parcel> {
        let place = self.open_global(&order.subject, now, committed);
        let copy = self.working.at(place);
        let (bucket, mut most) = (&mut copy.bucket, order.share);
        if bucket.holdings.iter().any(|holding| holding.share.ppm() > 0)
            && let Some(closed) = self.sharing.pulse(&copy.key, now.at).closed(bucket)
        {
            most = most.min(bucket.region_share() - closed.pledged(bucket));
            if most < order.share {
                let offered = closed.offer.filter(|(_, since)| *since == now.at);
                let before = offered.map_or(bucket.region_share(), |(offer, _)| offer);
                closed.offer = Some((before - order.share, now.at));
                let with_shares = bucket.holdings.iter().filter(|holding| holding.share.ppm() > 0);
                self.recalls.extend(with_shares.map(|holding| (holding.edge, copy.key.clone())));
            }
        }
        let parcel = bucket.give(&order.subject, most, order.cargo, order.receiver_utc_ns, now);
        self.after_move(place, now);
        let copy = self.working.at(place);
        let budget = copy.bucket.budget();
        if parcel.is_some() && Micro::tokens(copy.bucket.live.held) > budget.capacity + budget.stretch() {
            // Granted out of the share that has just left.
            let holders = copy.bucket.holdings.iter().filter(|holding| holding.held > 0);
            self.recalls.extend(holders.map(|holding| (holding.edge, copy.key.clone())));
        }
        parcel
    }
}

impl Seat {
    /// The share that the region has in force of a bucket that it stores as `stored`.
    pub fn share_of(&self, stored: Option<Bucket>, limit: &Limit, now: Now) -> RegionShare {
        let mut bucket = stored.unwrap_or_else(|| Bucket::full(limit, now));
        bucket.follow(self.steps(), now);
        bucket.share_if_global().unwrap_or(bucket.region_share())
    }
}
