//! Ledgers and brokers, joined by a network that loses, repeats and reorders everything.

use std::time::Duration;

use allot_lease::global::{Broker, Exchange, Receipt, RegionId, RegionShare, Seat, Terms};
use allot_lease::{Charge, Committed, Ledger, Moment, Now};
use allot_rules::{Algorithm, Limit, Scope};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fleet::{Store, key, limit};

/// Noon on the fifteenth of January 2027.
const START: Now = Now { at: Moment(1_000_000_000), utc_ns: 1_800_014_400_000_000_000 };
const TICK: Duration = Duration::from_millis(100);

fn global(count: u64, seconds: u32, algorithm: Algorithm) -> Limit {
    Limit { algorithm, scope: Scope::Global, ..limit(count, seconds) }
}

struct Region {
    ledger: Ledger,
    store: Store,
    seat: Seat,
}

impl Region {
    fn commit(&mut self, now: Now) {
        self.store.commit(&mut self.ledger, now);
        self.ledger.take_seat_events().into_iter().for_each(|event| self.seat.apply(event));
    }

    fn exchange(&mut self, exchange: &Exchange, now: Now) -> Receipt {
        let receipt = self.ledger.handle_exchange(exchange, now, &self.store);
        self.commit(now);
        receipt
    }

    /// A new leader, which starts from a snapshot.
    fn fail_over(&mut self) {
        let mut restored = Seat::default();
        self.seat.replay().for_each(|event| restored.apply(event));
        assert_eq!(restored, self.seat);
        self.ledger = Ledger::new(1000, 0).with_seat(restored);
    }
}

struct World {
    now: Now,
    limit: Limit,
    regions: Vec<Region>,
    /// Those of the members, which are the first of the regions.
    terms: Vec<Terms>,
    broker: Broker,
    ticks: u64,
}

impl World {
    fn new(limit: Limit, regions: usize) -> Self {
        let (broker, terms) = (Broker::new(0), Vec::new());
        let mut world = Self { now: START, limit, regions: Vec::new(), terms, broker, ticks: 0 };
        world.set_terms(regions, 0);
        world
    }

    fn set_terms(&mut self, members: usize, epoch: u64) {
        let new = || Region { ledger: Ledger::new(1000, 0), store: Store::default(), seat: Seat::default() };
        self.regions.resize_with(members, new);
        let (even, cut_by_utc_ns) = (RegionShare::even(members), self.now.utc_ns);
        let terms = |id| Terms { id: RegionId(id), epoch, even, cut_by_utc_ns, is_seated: false };
        self.terms = (1..=members as u32).map(terms).collect();
        for region in 0..members {
            self.regions[region].exchange(&Exchange::empty(self.terms[region]), self.now);
            self.check();
        }
    }

    /// Regions join at the end, or are evicted from it.
    fn change_roster(&mut self, members: usize) {
        let epoch = self.terms[0].epoch;
        self.set_terms(members, epoch + 1);
        self.set_terms(members, epoch + 2);
    }

    fn shares(&self) -> Vec<RegionShare> {
        let share =
            |it: &Region| it.seat.share_of(it.store.load(&key("a"), self.now.at), &self.limit, self.now);
        self.regions.iter().filter(|region| region.seat.place().is_some()).map(share).collect()
    }

    fn check(&self) {
        let shares = self.shares();
        assert!(
            shares.iter().map(|share| share.units()).sum::<i128>() <= RegionShare::WHOLE.units(),
            "{shares:?}"
        );
    }

    fn request(&mut self, region: usize, count: u64, cost: u64) -> u64 {
        let (region, charge) = (&mut self.regions[region], Charge { key: key("a"), limit: self.limit, cost });
        let granted = region.ledger.acquire(&[charge], count, self.now, &region.store).granted;
        region.commit(self.now);
        granted
    }

    /// One round. `carry` is given each exchange, and says whether it arrives and whether its receipt does.
    fn tick(&mut self, mut carry: impl FnMut(&Exchange) -> (bool, bool)) {
        (self.now, self.ticks) = (self.now + TICK, self.ticks + 1);
        for region in &mut self.regions {
            let concerns =
                region.ledger.take_concerns(self.ticks.is_multiple_of(20), self.now, &region.store);
            region.commit(self.now);
            self.broker.handle_concerns(concerns, self.now.at);
        }
        let (round, mut receipts) = (self.broker.begin_round(&self.terms, self.now.at), Vec::new());
        for (region, exchange) in round.exchanges.iter().enumerate() {
            if let (true, is_answered) = carry(exchange) {
                let receipt = self.regions[region].exchange(exchange, self.now);
                receipts.extend(is_answered.then_some((exchange.terms.id, receipt)));
                self.check();
            }
        }
        let members: Vec<_> = self.terms.iter().map(|terms| terms.id).collect();
        self.broker.end_round(&round.survey, &receipts, &members);
    }

    /// Offers each region so many requests a tick, and returns how many each admitted.
    fn offer(&mut self, counts: &[u64], cost: u64, ticks: u64) -> Vec<u64> {
        let mut admitted = vec![0; counts.len()];
        for _ in 0..ticks {
            for (region, count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
                admitted[region] += self.request(region, *count, cost);
            }
            self.tick(|_| (true, true));
        }
        admitted
    }
}

#[test]
fn one_region_can_spend_all_of_a_quota_whatever_its_size() {
    for (count, regions) in [(1, 3), (2, 3), (7, 5), (17, 3), (1000, 7), (999_999_937, 3)] {
        let mut world = World::new(global(count, 86_400, Algorithm::FixedWindow), regions);
        assert_eq!(world.offer(&[count.div_ceil(20)], 1, 200), [count], "{count} in {regions} regions");
        assert_eq!(world.offer(&[1, 1, 1], 1, 50), [0, 0, 0]);
    }
}

#[test]
fn a_cost_larger_than_any_region_has_is_gathered() {
    for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingWindow, Algorithm::TokenBucket] {
        let mut world = World::new(global(900, 86_400, algorithm), 3);
        assert_eq!(world.offer(&[1], 800, 50), [1], "{algorithm:?}");
    }
}

#[test]
fn a_quota_is_even_again_in_its_next_window_with_no_message() {
    let mut world = World::new(global(900, 86_400, Algorithm::FixedWindow), 3);
    world.offer(&[50], 1, 100);
    world.now = world.now + Duration::from_secs(86_400);
    assert_eq!([0, 1, 2].map(|region| world.request(region, 1000, 1)), [300; 3]);
}

#[test]
fn a_limit_smaller_than_the_number_of_regions_serves_each_in_turn() {
    let mut world = World::new(global(2, 60, Algorithm::TokenBucket), 3);
    let admitted = world.offer(&[1, 1, 1], 1, 6000);
    assert!(
        (19..=22).contains(&admitted.iter().sum::<u64>()) && admitted.iter().all(|it| *it >= 5),
        "{admitted:?}"
    );
}

#[test]
fn an_idle_bucket_goes_back_to_even_and_is_forgotten() {
    for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingWindow, Algorithm::TokenBucket] {
        let mut world = World::new(global(1000, 1, algorithm), 3);
        world.offer(&[90], 1, 100);
        assert!(world.shares()[0].fraction() > 0.9, "{algorithm:?}: {:?}", world.shares());
        world.offer(&[], 1, 200);
        for region in &world.regions {
            assert!(region.store.load(&key("a"), world.now.at).is_none(), "{algorithm:?}");
            assert_eq!((region.seat.displaced_count(), region.seat.outbox().len()), (0, 0));
        }
    }
}

#[test]
fn a_region_that_joins_takes_nothing_from_a_quota_and_adds_nothing_to_it() {
    let mut world = World::new(global(900, 86_400, Algorithm::FixedWindow), 3);
    assert_eq!(world.offer(&[50], 1, 10), [500]);
    world.change_roster(4);
    assert_eq!(world.offer(&[0, 0, 0, 50], 1, 100), [0, 0, 0, 400]);
}

#[test]
fn an_evicted_region_s_rate_goes_to_the_others_but_not_its_tokens() {
    let mut world = World::new(global(3000, 3600, Algorithm::TokenBucket), 3);
    assert_eq!(world.request(2, 1000, 1), 1000);
    world.change_roster(2);
    assert_eq!(world.shares(), [RegionShare::even(2); 2]);
    assert_eq!([0, 1].map(|region| world.request(region, 3000, 1)), [1000; 2]);
}

#[test]
fn no_fault_of_the_network_or_the_coordinator_makes_or_loses_capacity() {
    let limits = [
        global(600, 86_400, Algorithm::FixedWindow),
        global(600, 86_400, Algorithm::SlidingWindow),
        global(200, 3600, Algorithm::TokenBucket),
        global(10, 60, Algorithm::TokenBucket),
        global(100, 1, Algorithm::TokenBucket),
    ];
    for seed in 0..15 {
        let (mut random, limit) = (StdRng::seed_from_u64(seed), limits[seed as usize % limits.len()]);
        let mut world = World::new(limit, random.random_range(2..=5));
        let (mut admitted, mut busy, mut sent) = (0, 0, Vec::<Exchange>::new());
        for tick in 1..=400 {
            let region = random.random_range(0..world.regions.len());
            match random.random_range(0..60) {
                0 => world.regions[region].fail_over(),
                1 => world.broker = Broker::new(0),
                2 | 3 => busy = region,
                4 if tick % 10 == 0 && world.terms[0].epoch == 0 => {
                    world.change_roster(world.regions.len() + 1)
                }
                5..20 if !sent.is_empty() => {
                    let old = &sent[random.random_range(0..sent.len())];
                    world.regions[old.terms.id.0 as usize - 1].exchange(old, world.now);
                    world.check();
                }
                _ => {}
            }
            admitted += world.request(busy, 8, 1) + world.request(region, 1, 1);
            world.tick(|exchange| {
                sent.push(exchange.clone());
                (random.random_bool(0.9), random.random_bool(0.9))
            });
            let is_refilled = limit.algorithm == Algorithm::TokenBucket;
            let refill =
                if is_refilled { limit.count * tick / 10 / limit.period.nominal_seconds() + 1 } else { 0 };
            assert!(admitted <= limit.burst + refill, "seed {seed}: {admitted} by tick {tick}");
        }
        world.offer(&[], 1, 100);
        let total: i128 = world.shares().iter().map(|share| share.units()).sum();
        assert!(RegionShare::WHOLE.units() - total < 10, "seed {seed}: {:?}", world.shares());
    }
}
