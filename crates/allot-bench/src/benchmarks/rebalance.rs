//! One period of rebalancing in which every bucket's shares move, with the production broker and ledgers on one
//! thread. Messages and log records are encoded and decoded; the network and the disk are left out.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use allot_lease::global::{Broker, Exchange, Receipt, RegionId, RegionShare, Subject, Terms};
use allot_lease::message::{Batch, Report};
use allot_lease::{Bucket, Committed, EdgeId, Ledger, Moment, Now, Share, State};
use allot_rules::{Algorithm, BucketKey, KeySpace, Limit, OnOutage, Period, RuleId, Scope};
use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Bench;
use crate::report::Row;

const BUCKETS: usize = 100_000;
/// Requests a second on each bucket, by region: 90% of the limit, split 80/15/5.
const DEMANDS: [f32; 3] = [720.0, 135.0, 45.0];
const LIMIT: Limit = Limit {
    count: 1000,
    burst: 1000,
    period: Period::Seconds(1),
    algorithm: Algorithm::TokenBucket,
    scope: Scope::Global,
    on_outage: OnOutage::Open,
};
const NOW: Now = Now { at: Moment(1_000_000_000), utc_ns: 1_800_000_000_000_000_000 };

fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard()).expect("it is encodable")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    bincode::serde::decode_from_slice(bytes, bincode::config::standard()).expect("it was just encoded").0
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let (started, value) = (Instant::now(), work());
    *total += started.elapsed();
    value
}

fn key(number: usize) -> BucketKey {
    let space = KeySpace { rule: RuleId(1), generation: 0, shadow: false };
    BucketKey { space, values: format!("tenant-{number}").as_bytes().into() }
}

#[derive(Default)]
struct Store(HashMap<BucketKey, Vec<u8>>);

impl Committed for Store {
    fn load(&self, key: &BucketKey, _: Moment) -> Option<Bucket> {
        self.0.get(key).map(|bytes| decode(bytes))
    }

    fn live_buckets(&self, _: KeySpace) -> usize {
        self.0.len()
    }
}

struct Region {
    ledger: Ledger,
    store: Store,
}

impl Region {
    /// With one edge that has reported every bucket.
    fn new(terms: Terms, demand: f32) -> Self {
        let mut region = Self { ledger: Ledger::new(usize::MAX, 0), store: Store::default() };
        region.exchange(Exchange::empty(terms));
        let report = |number| Report {
            key: key(number),
            limit: LIMIT,
            limit_is_stale: false,
            wallet: 0,
            spent: 10,
            charged: 0,
            held: 0,
            want: 100,
            usual_cost: 1,
            demand,
            steady_demand: demand,
            share: Share::NONE,
            wants_share: true,
            region_share: Share::WHOLE,
            refusing: false,
            asks_only: false,
        };
        let batch = Batch { reports: (0..BUCKETS).map(report).collect(), asks: Vec::new() };
        region.ledger.begin_session(EdgeId(1));
        region.ledger.handle_batch(EdgeId(1), &batch, NOW, &region.store);
        region.commit();
        region
    }

    fn commit(&mut self) {
        self.ledger.take_changes(NOW.at, |change| {
            if let State::Whole(bucket) = change.state {
                self.store.0.insert(change.key.clone(), encode(bucket));
            }
        });
        std::hint::black_box(encode(&self.ledger.take_seat_events()));
    }

    fn exchange(&mut self, exchange: Exchange) -> Receipt {
        let mut receipt = Receipt::default();
        for page in exchange.into_pages() {
            receipt.append(self.ledger.handle_exchange(&page, NOW, &self.store));
            self.commit();
        }
        receipt
    }
}

/// The coordinator's time, and each region's.
fn measure() -> Result<(Duration, [Duration; 3])> {
    let ids = [1, 2, 3].map(RegionId);
    let terms =
        ids.map(|id| Terms { id, epoch: 0, even: RegionShare::even(3), cut_by_utc_ns: 0, is_seated: false });
    let mut regions = [0, 1, 2].map(|region| Region::new(terms[region], DEMANDS[region]));
    let (mut broker, mut coordinator, mut spent) = (Broker::new(0), Duration::ZERO, [Duration::ZERO; 3]);
    for (region, spent) in regions.iter_mut().zip(&mut spent) {
        while region.ledger.has_more_concerns() {
            let concerns = timed(spent, || encode(&region.ledger.take_concerns(true, NOW, &region.store)));
            timed(&mut coordinator, || broker.handle_concerns(decode(&concerns), NOW.at));
        }
    }
    while broker.has_work(&terms) {
        let round = timed(&mut coordinator, || broker.begin_round(&terms, NOW.at));
        let mut receipts = Vec::new();
        for (region, exchange) in round.exchanges.iter().enumerate() {
            let sent = timed(&mut coordinator, || encode(exchange));
            let answered = timed(&mut spent[region], || encode(&regions[region].exchange(decode(&sent))));
            receipts.push((ids[region], timed(&mut coordinator, || decode(&answered))));
        }
        timed(&mut coordinator, || broker.end_round(&round.survey, &receipts, &ids));
    }
    let Region { ledger, store } = &regions[0];
    let share =
        |number| ledger.stake(&Subject { key: key(number), limit: LIMIT }, NOW, store).share.fraction();
    ensure!(
        (0..BUCKETS).all(|number| share(number) > 0.72),
        "the busy region did not get its share of every bucket"
    );
    Ok((coordinator, spent))
}

pub fn all_buckets_move(_: &Bench) -> Result<Vec<Row>> {
    let (coordinator, regions) = measure()?;
    Ok(vec![
        Row::time("100,000 global buckets move: the coordinator", coordinator),
        Row::time("The same: the busiest region", regions.into_iter().max().unwrap_or_default()),
        Row::time(
            "The same: the coordinator and three regions on one core",
            coordinator + regions.into_iter().sum::<Duration>(),
        )
        .must(2.0),
    ])
}
