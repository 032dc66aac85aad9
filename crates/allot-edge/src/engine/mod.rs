//! From a request to its verdict.
//!
//! ```text
//!  Request ─► Matcher ─► each bucket's purse ─► admitted or refused       no lock, no allocation
//!                          │ one has no answer
//!                          ▼
//!                        decide, with the wallets ─► admitted or refused
//!                          │ only the region can tell
//!                          ▼
//!                        a Waiter, which the driver decides again when the answer comes
//! ```

mod at_once;
mod attic;
mod charge;
mod counters;
mod current;
mod inbox;
mod lending;
mod print;
mod purse;
mod refusers;
mod table;
mod till;
mod verdict;
mod waiter;
mod word;

use std::sync::Arc;
use std::sync::atomic::{self, AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use allot_lease::{Contact, Moment, Now, OVERFLOW_VALUES, Price, Wallet, seeded_hasher};
use allot_net::Clock;
use allot_rules::{
    BucketKey, CompiledRule, Cursor, KeySpace, KeyValues, MAX_TOKENS, Match, Matcher, RuleBook,
};
use bytemuck::zeroed_slice_box as zeroed_words;
use once_cell::race::OnceBox;
use tokio::sync::oneshot;

use self::attic::Attic;
use self::charge::Terms;
pub use self::charge::{AskState, Charge, Charges};
use self::counters::Counters;
pub use self::counters::Stats;
use self::current::Current;
use self::inbox::Inbox;
pub use self::inbox::{Look, Mail};
use self::print::Printer;
use self::refusers::{Marks, Refusers};
use self::table::Table;
pub use self::table::{Handle, KeyRef, Pinned};
use self::till::{Print, Till};
pub use self::verdict::Verdict;
pub use self::waiter::{Check, Pending, Purpose, Waiter};
use crate::bounds::{self, CROWDED_WALLETS, LEAST_TILL_HOMES, SPARE_WALLETS};
use crate::{Config, Decision, Explained, Reason, Refusal, Request};

/// All that a check reads, behind one pointer.
#[derive(Clone)]
pub struct Rules {
    pub matcher: Matcher,
    /// `None` until the edge has rules.
    pub cursor: Option<Cursor>,
    /// Counts the changes.
    changes: u32,
    marks: Marks,
    till: Arc<Till>,
}

/// What request threads and the driver share.
pub struct Engine {
    rules: Current<Rules>,
    table: Table,
    printer: Printer,
    refusers: Refusers,
    pub clock: Clock,
    pub ask_timeout: Duration,
    pub max_wallets: usize,
    rule_changes: AtomicU32,
    /// Zero while no leader answers.
    edges: AtomicU32,
    /// The same, but kept through an outage.
    edges_last_heard: AtomicU32,
    last_sent: AtomicU64,
    /// The region's UTC less this edge's monotonic time.
    utc_offset_ns: AtomicI64,
    // Written often, so kept off the cache lines above.
    wallets_made: Box<AtomicU64>,
    pub attic: Box<Attic>,
    pub inbox: Box<Inbox>,
    pub counters: Box<Counters>,
}

#[inline]
fn moment(monotonic: Duration) -> Moment {
    Moment(monotonic.as_nanos() as u64)
}

impl Engine {
    pub fn new(config: &Config) -> Self {
        let matcher = Matcher::new(&RuleBook::default(), "", 0);
        let till = Arc::new(Till::new(LEAST_TILL_HOMES));
        let engine = Self {
            rules: Current::new(Rules {
                marks: Marks::of(&matcher),
                matcher,
                cursor: None,
                changes: 0,
                till,
            }),
            refusers: Refusers::new(),
            printer: Printer::new(&seeded_hasher(allot_net::random_u64())),
            table: Table::with_hasher(seeded_hasher(allot_net::random_u64())),
            clock: config.clock.clone(),
            ask_timeout: config.ask_timeout,
            max_wallets: config.max_wallets,
            rule_changes: AtomicU32::new(0),
            edges: AtomicU32::new(0),
            edges_last_heard: AtomicU32::new(0),
            last_sent: AtomicU64::new(0),
            utc_offset_ns: AtomicI64::new(0),
            // Apart from the serials of an earlier process with the same identity.
            wallets_made: Box::new((allot_net::random_u64() >> 33).into()),
            attic: Box::new(Attic::new(seeded_hasher(allot_net::random_u64()))),
            inbox: Box::default(),
            counters: Box::default(),
        };
        engine.set_utc(config.clock.utc_ms() * 1_000_000);
        engine.counters.note_progress(Some(engine.now().at), 0);
        engine
    }

    pub fn now(&self) -> Now {
        let at = moment(self.clock.now());
        Now { at, utc_ns: at.0.wrapping_add_signed(self.utc_offset_ns.load(Relaxed)) }
    }

    /// Follows the region's UTC, ignoring the jitter of the network.
    pub fn set_utc(&self, utc_ns: u64) {
        let offset_ns = utc_ns.wrapping_sub(moment(self.clock.now()).0) as i64;
        if offset_ns.abs_diff(self.utc_offset_ns.load(Relaxed)) > 2_000_000 {
            self.utc_offset_ns.store(offset_ns, Relaxed);
        }
    }

    pub fn contact(&self) -> Contact {
        match self.edges.load(Relaxed) {
            0 => self.lost_contact(),
            edges => Contact::Answering { edges },
        }
    }

    pub fn lost_contact(&self) -> Contact {
        Contact::Lost { last_sent: Moment(self.last_sent.load(Relaxed)) }
    }

    /// With `None`, requests stop waiting for the region.
    pub fn set_answering(&self, edges: Option<u32>) {
        let edges = edges.map_or(0, |edges| edges.max(1));
        if self.edges.load(Relaxed) != edges {
            self.edges.store(edges, Relaxed);
            if edges > 0 {
                self.edges_last_heard.store(edges, Relaxed);
            }
        }
    }

    /// The number of edges in the region, if this one is crowded.
    pub fn crowd(&self) -> Option<u32> {
        Some(self.edges_last_heard.load(Relaxed))
            .filter(|edges| *edges > 0 && self.table.len() > CROWDED_WALLETS)
    }

    pub fn set_last_sent(&self, at: Moment) {
        self.last_sent.store(at.0, Relaxed);
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.load().clone()
    }

    pub fn rule_changes(&self) -> u32 {
        self.rule_changes.load(Relaxed)
    }

    pub fn set_rules(&self, matcher: Matcher, cursor: Option<Cursor>) {
        let changes = self.rule_changes.fetch_add(1, Relaxed).wrapping_add(1);
        let marks = Marks::of(&matcher);
        self.rules.replace(|rules| Rules {
            matcher: matcher.clone(),
            cursor,
            changes,
            marks: marks.clone(),
            till: rules.till.clone(),
        });
    }

    pub fn pin(&self) -> Pinned<'_> {
        self.table.pin()
    }

    pub fn wallets(&self) -> usize {
        self.table.len() + self.attic.len()
    }

    pub fn stats(&self) -> Stats {
        let in_contact = matches!(self.contact(), Contact::Answering { .. });
        let since_session = self.now().at.since(Moment(self.counters.in_session_at.load(Relaxed)));
        Stats {
            in_contact,
            rules_age: if in_contact { Duration::ZERO } else { since_session },
            usage_backlog: self.counters.usage_backlog.load(Relaxed),
            wallets: self.wallets(),
            rules: self.rules.load().cursor,
            waited: self.counters.waited.load(Relaxed),
            outage_decisions: self.counters.outage_decisions.load(Relaxed),
            skipped: self.counters.skipped.load(Relaxed),
        }
    }

    /// One decision for all the requests. If it may not wait, `on_outage` decides what only the region could.
    pub fn begin(&self, requests: &[Request<'_>], purpose: Purpose, may_wait: bool) -> Check {
        let (table, now) = (self.table.pin(), self.now());
        let mut charges = Charges::new();
        let missing = self.resolve(requests, |cost| cost, &table, now, &mut charges);
        if let Some((space, _)) = missing.as_ref().filter(|_| !requests.iter().all(|request| request.peek)) {
            self.counters.count_missing(*space);
        }
        if let Some((KeySpace { shadow: false, .. }, rule)) = missing {
            let refusal = Some(Refusal { rule, reason: Reason::MissingDimension, retry_after: None });
            return Check::Decided(Explained {
                decision: Decision { refusal, ..Decision::default() },
                ..Explained::default()
            });
        }
        let explain = purpose == Purpose::Explain;
        if let Some(explained) = self.decide(&mut charges, explain, self.contact(), now) {
            return Check::Decided(explained);
        }
        if may_wait && let Some(pending) = self.wait(&charges, purpose, now) {
            self.counters.waited.fetch_add(1, Relaxed);
            return Check::Waiting(pending);
        }
        for charge in charges.iter().filter(|charge| charge.terms.ask == AskState::Needed) {
            self.charge_wallet(charge, now, Wallet::report_soon);
        }
        Check::Decided(self.decide_alone(&mut charges, explain, now))
    }

    /// Decides by `on_outage`.
    pub fn decide_alone(&self, charges: &mut [Charge<'_>], explain: bool, now: Now) -> Explained {
        self.decide(charges, explain, self.lost_contact(), now).expect("a wallet with no contact never asks")
    }

    /// Charges or refunds every matching bucket. The result ends when the region has heard of it.
    pub fn adjust(&self, requests: &[Request<'_, i64>]) -> Option<Pending> {
        let (table, now, contact) = (self.table.pin(), self.now(), self.contact());
        let mut charges = Charges::new();
        self.resolve(requests, |cost| cost.unsigned_abs().min(MAX_TOKENS), &table, now, &mut charges);
        charges.retain(|Charge { terms, .. }| {
            terms.price.spends > 0 && !terms.is_repeat && terms.limit.count > 0
        });
        for charge in &mut charges {
            let tokens = charge.terms.price.spends as i64;
            let is_due = self.charge_wallet(charge, now, |wallet| {
                wallet.adjust(if charge.terms.is_refund { -tokens } else { tokens }, contact, now);
                wallet.report_due().is_some_and(|due| due <= now.at)
            });
            charge.terms.ask = if is_due { AskState::Needed } else { AskState::NotNeeded };
        }
        charges.retain(|charge| charge.terms.ask == AskState::Needed && !charge.slot.key.space.shadow);
        let is_worth_waiting = !charges.is_empty() && matches!(contact, Contact::Answering { .. });
        is_worth_waiting.then(|| self.wait(&charges, Purpose::Report, now))?
    }

    /// Finds each bucket that the requests match. Returns a rule that refuses them for a missing dimension,
    /// or failing that one in shadow that would.
    fn resolve<'g, Cost: Copy + Default + Ord>(
        &self,
        requests: &[Request<'_, Cost>],
        size_of: impl Fn(Cost) -> u64,
        table: &'g Pinned<'_>,
        now: Now,
        charges: &mut Charges<'g>,
    ) -> Option<(KeySpace, smol_str::SmolStr)> {
        let (rules, mut missing) = (self.rules.load(), None);
        for (position, request) in requests.iter().enumerate() {
            let earlier = charges.len();
            rules.matcher.visit(request.service, request.api, request.dimensions, |found| match found {
                Match::Bucket { rule, limit, values } => {
                    let cost = request.cost_in(rule.unit.as_deref());
                    let mut terms =
                        Terms::new(rule, limit, rules.changes, Price::new(size_of(cost), request.peek));
                    terms.print = self.print(&rules, rule, values, request.dimensions);
                    (terms.request, terms.is_peek, terms.is_refund) =
                        (position, request.peek, cost < Cost::default());
                    let slot = self.slot(table, KeyRef { space: rule.space, values }, &terms, now);
                    if let Some(first) = charges[..earlier].iter_mut().find(|it| std::ptr::eq(it.slot, slot))
                    {
                        first.terms.cover(&mut terms);
                    }
                    charges.push(Charge { slot, terms });
                }
                Match::Missing { rule } if !rule.space.shadow || missing.is_none() => {
                    missing = Some((rule.space, rule.label.clone()))
                }
                Match::Skipped { rule } if !rule.space.shadow => {
                    _ = self.counters.skipped.fetch_add(1, Relaxed)
                }
                Match::Missing { .. } | Match::Skipped { .. } => {}
            });
        }
        missing
    }

    /// The bucket's slot, made if need be.
    ///
    /// The driver may drop an idle slot just as it is found. It has no tokens, so at worst one request's credit
    /// goes unreported.
    pub fn slot<'g>(&self, table: &'g Pinned<'_>, key: KeyRef<'_>, terms: &Terms, now: Now) -> &'g Handle {
        loop {
            if let Some(found) = table.get(&key) {
                return found;
            }
            if key.values != OVERFLOW_VALUES && table.len() >= self.max_wallets.saturating_add(SPARE_WALLETS)
            {
                return self.slot(table, KeyRef { values: OVERFLOW_VALUES, ..key }, terms, now);
            }
            let serial = self.wallets_made.fetch_add(1, Relaxed);
            let mut wallet = Wallet::new(serial, &terms.limit, terms.rules, key.space.shadow, now);
            let owned = BucketKey { space: key.space, values: KeyValues::from_slice(key.values) };
            let is_made = self.attic.take(key, |resting| {
                if let Some(resting) = resting {
                    wallet.resume(resting, now);
                }
                // Before the table can show it, so that the first look is the one that the float needs.
                self.crowd().into_iter().for_each(|edges| wallet.draw_float(edges, now));
                // Only the holder of the shelf's lock inserts this key.
                !table.contains(&key) && table.insert(Handle::new(owned, wallet))
            });
            if is_made && let Some(made) = table.get(&key) {
                // Even if nothing comes of this request, the driver must come to drop the slot.
                self.update(made, now, |_| ());
            }
        }
    }

    #[inline(always)]
    fn print(
        &self,
        rules: &Rules,
        rule: &CompiledRule,
        values: &[u8],
        dimensions: &[(&str, &str)],
    ) -> Option<Print> {
        self.printer.print(rules.changes, rules.matcher.variant(rule, dimensions), values)
    }

    /// `None` if too many wait already.
    fn wait(&self, charges: &[Charge<'_>], purpose: Purpose, now: Now) -> Option<Pending> {
        let (reply, verdict) = oneshot::channel();
        let charges = charges.iter().map(|charge| (charge.slot.key.clone(), charge.terms.clone())).collect();
        let waiter =
            Waiter { charges, purpose, deadline: now.at + self.ask_timeout, was_deferred: false, reply };
        self.inbox.post_waiter(waiter).is_none().then_some(Pending(verdict))
    }
}
