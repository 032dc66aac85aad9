//! Wallets of one bucket and a ledger, joined by calls in place of a network.

use std::collections::BTreeMap;
use std::time::Duration;

use allot_lease::message::{Ask, Batch, Need, Outcome};
use allot_lease::{
    Bucket, BucketView, Committed, Contact, Denial, EdgeId, Handled, Ledger, Moment, Now, Price, Sent, State,
    Wallet,
};
use allot_rules::{Algorithm, BucketKey, KeySpace, Limit, OnOutage, Period, RuleId, Scope};

/// Midnight on the first of January 2027.
const START: Now = Now { at: Moment(1_000_000_000), utc_ns: 1_798_761_600_000_000_000 };

pub const fn limit(count: u64, seconds: u32) -> Limit {
    Limit {
        count,
        burst: count,
        period: Period::Seconds(seconds),
        algorithm: Algorithm::TokenBucket,
        scope: Scope::Region,
        on_outage: OnOutage::Open,
    }
}

pub fn key(value: &str) -> BucketKey {
    BucketKey {
        space: KeySpace { rule: RuleId(1), generation: 0, shadow: false },
        values: value.as_bytes().into(),
    }
}

#[derive(Default)]
pub struct Store(pub BTreeMap<BucketKey, (Moment, Bucket)>);

impl Committed for Store {
    fn load(&self, key: &BucketKey, now: Moment) -> Option<Bucket> {
        self.0.get(key).filter(|(forget_at, _)| now < *forget_at).map(|(_, bucket)| bucket.clone())
    }

    fn live_buckets(&self, _: KeySpace) -> usize {
        self.0.len()
    }
}

impl Store {
    pub fn commit(&mut self, ledger: &mut Ledger, now: Now) {
        let round = ledger.take_changes(now.at, |change| {
            let bucket = match change.state {
                State::Whole(bucket) => bucket.clone(),
                State::Difference(difference) => Bucket::patched(self.load(change.key, now.at), difference),
            };
            bucket.validate().unwrap();
            // Through serde, which drops what only the leader knows.
            let bucket = serde_json::from_value(serde_json::to_value(bucket).unwrap()).unwrap();
            self.0.insert(change.key.clone(), (change.forget_at, bucket));
        });
        ledger.set_committed(round);
    }
}

pub struct Fleet {
    pub now: Now,
    pub limit: Limit,
    pub ledger: Ledger,
    pub store: Store,
    pub wallets: Vec<Wallet>,
    /// When each edge that is cut off last sent anything.
    cut_off: Vec<Option<Moment>>,
    rules: u32,
}

impl Fleet {
    pub fn new(limit: Limit, edges: usize) -> Self {
        let wallets = (0..edges).map(|_| Wallet::new(0, &limit, 0, false, START)).collect();
        let (ledger, store) = (Ledger::new(1000, 0), Store::default());
        let mut fleet =
            Self { now: START, limit, ledger, store, wallets, cut_off: vec![None; edges], rules: 0 };
        (0..edges).for_each(|edge| fleet.heal(edge));
        fleet
    }

    pub fn cut_off(&mut self, edge: usize) {
        self.cut_off[edge] = Some(self.now.at);
        self.ledger.end_session(EdgeId(edge as u64));
    }

    pub fn heal(&mut self, edge: usize) {
        self.cut_off[edge] = None;
        self.ledger.begin_session(EdgeId(edge as u64));
        self.wallets[edge].report_if_known();
    }

    /// A new leader, which has only what was committed.
    pub fn fail_over(&mut self) {
        self.ledger = Ledger::new(1000, 0);
        for edge in 0..self.wallets.len() {
            if self.cut_off[edge].is_none() {
                self.heal(edge);
            }
        }
    }

    pub fn set_limit(&mut self, limit: Limit) {
        (self.limit, self.rules) = (limit, self.rules + 1);
    }

    pub fn contact(&self, edge: usize) -> Contact {
        let answering = Contact::Answering { edges: self.wallets.len() as u32 };
        self.cut_off[edge].map_or(answering, |last_sent| Contact::Lost { last_sent })
    }

    /// Reports a wallet, with an ask for `asked` tokens unless that is zero. Nothing is committed or answered.
    pub fn send(&mut self, edge: usize, asked: u64) -> (Handled, Sent) {
        let (report, sent) = self.wallets[edge].report(key("a"), self.rules, (asked.min(1), asked), self.now);
        let ask =
            (asked > 0).then(|| Ask { needs: [Need { report: 0, tokens: asked, peek: false }][..].into() });
        let batch = Batch { reports: vec![report], asks: ask.into_iter().collect() };
        (self.ledger.handle_batch(EdgeId(edge as u64), &batch, self.now, &self.store), sent)
    }

    /// The same, through to the answer and any recalls.
    pub fn exchange(&mut self, edge: usize, asked: u64, answer_arrives: bool) -> Option<Outcome> {
        let (Handled { reply, .. }, sent) = self.send(edge, asked);
        self.store.commit(&mut self.ledger, self.now);
        if answer_arrives {
            self.wallets[edge].handle_answer(&reply.answers[0], sent, self.now);
        } else {
            self.wallets[edge].handle_lost_answer();
        }
        for (EdgeId(recalled), _) in self.ledger.take_recalls() {
            self.wallets[recalled as usize].handle_recall();
            self.exchange(recalled as usize, 0, true);
        }
        reply.outcomes.first().copied()
    }

    pub fn request(&mut self, edge: usize, cost: u64) -> bool {
        let (price, contact, now) = (Price::new(cost, false), self.contact(edge), self.now);
        self.wallets[edge].confirm_limit(&self.limit, self.rules, now);
        let admitted = loop {
            match self.wallets[edge].pay(price, 1, contact, now) {
                Ok(_) => break true,
                Err(Denial::Limit(_) | Denial::Outage) => break false,
                Err(Denial::MustAsk) => match self.exchange(edge, cost, true) {
                    Some(Outcome::Granted) => break (self.wallets[edge].pay_asked(price, 1, now.at), true).1,
                    Some(Outcome::AskAgain) => {}
                    _ => break false,
                },
            }
        };
        if !admitted {
            self.wallets[edge].record_refusals(1, price, true, now.at);
        }
        admitted
    }

    pub fn requests(&mut self, edge: usize, count: usize) -> usize {
        (0..count).filter(|_| self.request(edge, 1)).count()
    }

    pub fn pass(&mut self, millis: u64) {
        for _ in 0..millis {
            self.now = self.now + Duration::from_millis(1);
            for edge in 0..self.wallets.len() {
                if self.cut_off[edge].is_none()
                    && self.wallets[edge].report_due().is_some_and(|due| due <= self.now.at)
                {
                    self.exchange(edge, 0, true);
                }
            }
        }
    }

    /// Offers each edge its requests a second, evenly, and returns how many each admitted.
    pub fn offer(&mut self, rates: &[u64], seconds: u64) -> Vec<u64> {
        let mut admitted = vec![0; rates.len()];
        for ms in 0..seconds * 1000 {
            for (edge, rate) in rates.iter().enumerate() {
                admitted[edge] +=
                    self.requests(edge, ((ms + 1) * rate / 1000 - ms * rate / 1000) as usize) as u64;
            }
            self.pass(1);
        }
        admitted
    }

    pub fn view(&self) -> BucketView {
        self.ledger.view(&key("a"), &self.limit, self.now, &self.store)
    }
}
