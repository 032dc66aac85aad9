//! The decision that the purses can make by themselves, with no lock and no allocation.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allot_lease::{Contact, Moment, Price};
use allot_net::thread_slot;
use allot_rules::{CompiledRule, Glance, Limit, Match, Shortlist};
use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::purse::Purse;
use super::table::KeyRef;
use super::word::Tag;
use super::{Engine, Rules, moment};
use crate::bounds::MAX_BUCKETS_AT_ONCE;
use crate::{Decision, Quota, Reason, Refusal, Request};

/// What the purses make of a request.
enum Outcome<'a> {
    Admitted,
    Refused { rule: &'a CompiledRule, wait_ns: u64 },
    Undecided,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// Every purse so far can pay.
    #[default]
    Payable,
    /// One cannot, so all that is left to find is a refusal.
    Short,
    /// Only the wallets can tell.
    GivenUp,
}

/// A request on its way through its buckets.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    engine: &'a Engine,
    rules: &'a Rules,
    request: &'a Request<'a>,
    thread: usize,
    now: Moment,
}

/// Nothing is spent until all the purses are found, so their cache misses overlap.
#[derive(Default)]
struct Found<'a> {
    stage: Stage,
    has_shadow: bool,
    skipped: u16,
    payers: ArrayVec<(&'a CompiledRule, Purse<'a>), MAX_BUCKETS_AT_ONCE>,
    /// Of those met so far, the one with the longest wait.
    refusal: Option<(&'a CompiledRule, Purse<'a>, Moment)>,
}

impl Engine {
    /// Admits the request if the purse of each of its buckets can pay, and refuses it if one of them has a refusal
    /// to repeat. Otherwise it changes nothing.
    ///
    /// Inlined, since copying a decision that has just been written stalls the processor for a third of a check.
    #[inline(always)]
    pub fn decide_at_once(&self, request: &Request<'_>) -> Option<Decision> {
        let thread = thread_slot();
        let refusal = match self.try_purses(&*self.rules.read(thread)?, request, thread) {
            Outcome::Admitted => None,
            Outcome::Refused { rule, wait_ns } => Some(Refusal {
                rule: rule.label.clone(),
                retry_after: Some(Duration::from_nanos(wait_ns)),
                reason: Reason::Limit,
            }),
            Outcome::Undecided => return None,
        };
        Some(Decision { refusal, waited: false, outage: false })
    }

    /// Goes through the rules for as long as they are of the usual kind and their purses have tokens. With short keys
    /// that makes no call, so its state stays in registers.
    #[inline(never)]
    fn try_purses<'a>(&'a self, rules: &'a Rules, request: &'a Request<'a>, thread: usize) -> Outcome<'a> {
        let (matcher, mut room, mut found) = (&rules.matcher, Shortlist::new(), Found::default());
        let mut rest = matcher.candidates(request.service, request.api, request.dimensions, &mut room);
        let (till, price) = (rules.till.view(thread), Price::new(request.cost, request.peek));
        let mut first_to_end = Tag(u64::MAX);
        // The clock is read last, while the purses are on their way from memory.
        let attempt =
            || Attempt { engine: self, rules, request, thread, now: moment(self.clock.now_coarse()) };
        while let [index, later @ ..] = rest {
            let candidate = matcher.candidate(*index);
            match matcher.glance(candidate, request.api, request.dimensions) {
                Glance::DoesNotApply => {}
                Glance::Key { values, variant } => {
                    let Some(print) = self.printer.print(rules.changes, variant, values) else { break };
                    let Some(purse) = Purse::find(till, print) else { break };
                    if !purse.has_tokens(price) {
                        let attempt = attempt();
                        if price.spends == 1
                            && let Some(retry_at) = purse.retry_at(attempt.now)
                            && first_to_end.lasts(attempt.now)
                            && !attempt.any_may_refuse(later)
                        {
                            return attempt.refuse(candidate.rule(), purse, retry_at);
                        }
                        break;
                    }
                    if found.payers.try_push((candidate.rule(), purse)).is_err() {
                        break;
                    }
                    first_to_end = first_to_end.min(purse.tag());
                }
                Glance::Unclear => break,
            }
            rest = later;
        }
        let attempt = attempt();
        if !first_to_end.lasts(attempt.now) {
            Outcome::Undecided
        } else if rest.is_empty() {
            attempt.pay(&found, |_| price)
        } else {
            attempt.finish_unusual(rest, &mut found)
        }
    }

    /// Admits the request if the purse of each of its buckets can pay, and can tell what the bucket has left.
    pub fn explain_at_once(&self, request: &Request<'_>, quotas: &mut SmallVec<[Quota; 4]>) -> bool {
        let (now, thread) = (self.now(), thread_slot());
        let Some(rules) = self.rules.read(thread) else { return false };
        let (attempt, mut found) =
            (Attempt { engine: self, rules: &rules, request, thread, now: now.at }, Found::default());
        rules.matcher.visit(request.service, request.api, request.dimensions, |matched| {
            let Some((rule, limit, purse)) = attempt.try_match(matched, &mut found) else { return };
            match purse.outlook(&rules.till) {
                _ if rule.space.shadow && purse.never_refuses() => {}
                Some((outlook, unspent)) if found.stage == Stage::Payable => {
                    let (remaining, reset) = outlook.remaining(
                        &limit,
                        unspent.saturating_sub(price_of(request, rule).spends),
                        now,
                    );
                    let (rule, hidden) = (rule.label.clone(), rule.hidden);
                    quotas.push(Quota { request: 0, rule, limit, hidden, refused: false, remaining, reset });
                }
                _ => found.stage = Stage::GivenUp,
            }
        });
        found.stage == Stage::Payable && matches!(attempt.conclude(&found), Outcome::Admitted)
    }
}

impl<'a> Attempt<'a> {
    #[inline(always)]
    fn may_refuse(self, rule_index: u32) -> bool {
        self.engine.refusers.may_refuse(&self.rules.marks, rule_index, self.now)
    }

    /// A loop, since `any` is compiled to a call.
    #[inline(always)]
    fn any_may_refuse(self, rule_indexes: &[u32]) -> bool {
        for &index in rule_indexes {
            if self.may_refuse(index) {
                return true;
            }
        }
        false
    }

    #[inline(never)]
    fn finish_unusual(self, candidates: &[u32], found: &mut Found<'a>) -> Outcome<'a> {
        let (matcher, Request { api, dimensions, .. }) = (&self.rules.matcher, self.request);
        for &index in candidates {
            let candidate = matcher.candidate(index);
            // A purse's print settles its limit, so the limit is looked up only if there is no purse.
            if (found.stage == Stage::Payable || self.may_refuse(index))
                && candidate.applies(api, dimensions)
                && matcher
                    .read_only_key(candidate, dimensions, |values| {
                        self.try_bucket(candidate.rule(), values, found)
                    })
                    .is_none()
            {
                matcher.resolve(candidate, dimensions, |matched| _ = self.try_match(matched, found));
            }
        }
        self.conclude(found)
    }

    #[inline(always)]
    fn conclude(self, found: &Found<'a>) -> Outcome<'a> {
        let outcome = match (found.stage, found.refusal) {
            (Stage::Payable, _) => self.pay(found, |rule| price_of(self.request, rule)),
            // A shadow bucket may have to count the hit.
            (Stage::Short, Some((rule, purse, retry_at))) if !found.has_shadow => {
                self.refuse(rule, purse, retry_at)
            }
            _ => Outcome::Undecided,
        };
        if found.skipped > 0 && !matches!(outcome, Outcome::Undecided) {
            self.engine.counters.skipped.fetch_add(found.skipped.into(), Relaxed);
        }
        outcome
    }

    #[inline(always)]
    fn try_match(
        self,
        matched: Match<'a, '_>,
        found: &mut Found<'a>,
    ) -> Option<(&'a CompiledRule, Limit, Purse<'a>)> {
        match matched {
            Match::Bucket { rule, limit, values } => match self.try_bucket(rule, values, found) {
                Some(purse) => return Some((rule, limit.limit, purse)),
                None => found.stage = Stage::GivenUp,
            },
            Match::Missing { .. } => found.stage = Stage::GivenUp,
            Match::Skipped { rule } => {
                found.skipped = found.skipped.saturating_add((!rule.space.shadow).into())
            }
        }
        None
    }

    /// `None` if the bucket has no purse.
    #[inline(always)]
    fn try_bucket(self, rule: &'a CompiledRule, values: &[u8], found: &mut Found<'a>) -> Option<Purse<'a>> {
        let Self { engine, rules, request, thread, .. } = self;
        let print = engine.print(rules, rule, values, request.dimensions)?;
        let purse = Purse::find(rules.till.view(thread), print)?;
        found.has_shadow |= rule.space.shadow;
        self.try_purse(rule, purse, price_of(self.request, rule), found);
        Some(purse)
    }

    #[inline(always)]
    fn try_purse(self, rule: &'a CompiledRule, purse: Purse<'a>, price: Price, found: &mut Found<'a>) {
        if purse.can_pay(price, self.now) {
            if found.payers.try_push((rule, purse)).is_err() {
                found.stage = Stage::GivenUp;
            }
            return;
        }
        let retry_at = purse.retry_at(self.now).filter(|_| price.spends == 1);
        if let Some(retry_at) = retry_at
            && found.refusal.is_none_or(|(.., longest)| retry_at >= longest)
        {
            found.refusal = Some((rule, purse, retry_at));
        }
        // Or its wallet might have a longer wait.
        let is_known = retry_at.is_some() || purse.never_refuses() && price.needs == 1;
        found.stage = if is_known && found.stage != Stage::GivenUp { Stage::Short } else { Stage::GivenUp };
    }

    #[inline(always)]
    fn pay(self, found: &Found<'_>, price: impl Fn(&CompiledRule) -> Price) -> Outcome<'a> {
        for (paid, (rule, purse)) in found.payers.iter().enumerate() {
            if !purse.pay(price(rule), self.request.peek) {
                Self::undo(self.engine, self.rules, self.request, &found.payers[..paid]);
                return Outcome::Undecided;
            }
        }
        Outcome::Admitted
    }

    #[inline(always)]
    fn refuse(self, rule: &'a CompiledRule, purse: Purse<'_>, retry_at: Moment) -> Outcome<'a> {
        // In an outage the edge's own bucket decides.
        if matches!(self.engine.contact(), Contact::Answering { .. }) && purse.count_refusal(self.now) {
            Outcome::Refused { rule, wait_ns: retry_at.0 - self.now.0 }
        } else {
            Outcome::Undecided
        }
    }

    /// Another thread got to a later purse first.
    #[cold]
    fn undo(engine: &Engine, rules: &Rules, request: &Request<'_>, paid: &[(&CompiledRule, Purse<'_>)]) {
        for &(payer, purse) in paid {
            let price = price_of(request, payer);
            if purse.undo(price, request.peek) {
                continue;
            }
            let (table, now) = (engine.pin(), engine.now());
            rules.matcher.visit(request.service, request.api, request.dimensions, |found| {
                if let Match::Bucket { rule, values, .. } = found
                    && std::ptr::eq(rule, payer)
                    && let Some(slot) = table.get(&KeyRef { space: rule.space, values })
                {
                    engine.update(slot, now, |state| state.undo(price, now.at));
                }
            });
        }
    }
}

#[inline(always)]
fn price_of(request: &Request<'_>, rule: &CompiledRule) -> Price {
    Price::new(request.cost_in(rule.unit.as_deref()), request.peek)
}

#[cfg(test)]
mod tests {
    use allot_lease::message::Answer;
    use allot_lease::{Micro, Wallet};
    use allot_rules::{Matcher, RuleBook};

    use super::*;
    use crate::Config;
    use crate::engine::{Check, Purpose};

    const REQUEST: Request<'_> = Request::new("s");

    fn at_once(engine: &Engine, request: &Request<'_>) -> Option<Decision> {
        engine.decide_at_once(request)
    }

    fn engine_with(limits: [&str; 2]) -> Engine {
        let engine = Engine::new(&Config::new([]));
        set_limits(&engine, limits);
        engine.set_answering(Some(1));
        // Makes the wallets.
        _ = engine.begin(&[REQUEST.peek()], Purpose::Decide, true);
        engine
    }

    fn set_limits(engine: &Engine, [a, b]: [&str; 2]) {
        set_rules(
            engine,
            &format!("rules: [{{name: a, service: s, limit: {a}}}, {{name: b, service: s, limit: {b}}}]"),
        );
    }

    fn set_rules(engine: &Engine, rules: &str) {
        let definitions = allot_rules::file::parse("rules.yaml", rules.as_bytes()).unwrap().definitions;
        engine.set_rules(Matcher::new(&RuleBook::from(definitions), "r1", 0), None);
    }

    /// For the tenant `t`, if the rule has a bucket for each.
    fn key_of(engine: &Engine, rule: &str) -> allot_rules::BucketKey {
        let bucket = |key| engine.rules().matcher.bucket(rule, false, key);
        bucket(&[]).or_else(|_| bucket(&[("tenant", "t")])).unwrap().key
    }

    fn with_wallet<R>(engine: &Engine, rule: &str, act: impl FnOnce(&mut Wallet) -> R) -> R {
        let (key, table) = (key_of(engine, rule), engine.pin());
        let slot = table.get(&KeyRef::from(&key)).unwrap();
        engine.update(slot, engine.now(), |state| act(&mut state.wallet))
    }

    /// The region grants `hold` tokens, or with none says that the bucket is empty.
    fn answer(engine: &Engine, rule: &str, hold: u64) {
        let (key, now) = (key_of(engine, rule), engine.now());
        with_wallet(engine, rule, |wallet| {
            let (_, sent) = wallet.report(key, engine.rule_changes(), (0, 0), now);
            let used = Micro::tokens(if hold == 0 { wallet.limit().burst } else { hold });
            let (ttl, renew_after) = (Duration::from_secs(3600), Duration::from_secs(3600));
            let answer = Answer { hold, ttl, renew_after, used, dry: hold == 0, ..Answer::default() };
            wallet.handle_answer(&answer, sent, now);
        });
    }

    fn refusal_by_wallets(engine: &Engine) -> Refusal {
        assert_eq!(at_once(engine, &REQUEST), None);
        let Check::Decided(explained) = engine.begin(&[REQUEST], Purpose::Decide, true) else {
            panic!("it waits")
        };
        explained.decision.refusal.unwrap()
    }

    fn refusing_engine() -> Engine {
        let engine = engine_with(["1000/hour", "1/hour"]);
        answer(&engine, "a", 10);
        answer(&engine, "b", 0);
        assert_eq!(refusal_by_wallets(&engine).rule, "b");
        engine
    }

    #[test]
    fn a_repeated_refusal_is_counted_and_spends_nothing() {
        let engine = refusing_engine();
        for _ in 0..20 {
            let refusal = at_once(&engine, &REQUEST).unwrap().refusal.unwrap();
            assert_eq!((&*refusal.rule, refusal.reason), ("b", Reason::Limit));
            assert!((3590..=3600).contains(&refusal.retry_after.unwrap().as_secs()));
        }
        let [paid, refused] = ["a", "b"].map(|rule| with_wallet(&engine, rule, Wallet::take_tally));
        assert_eq!((paid.admitted, paid.tokens, paid.throttled), (0, 0, 0));
        assert_eq!((refused.admitted, refused.throttled), (0, 21));
    }

    #[test]
    fn a_purse_moves_with_its_tokens_when_the_till_grows() {
        let engine = Engine::new(&Config::new([]));
        set_rules(
            &engine,
            "rules: [{name: a, service: s, limit: 1000/hour}, {name: b, service: t, per: [k], limit: 1/s}]",
        );
        engine.set_answering(Some(1));
        _ = engine.begin(&[REQUEST.peek()], Purpose::Decide, true);
        answer(&engine, "a", 100);
        let (lent, _) = with_wallet(&engine, "a", |wallet| wallet.lendable(engine.rule_changes()));
        let homes = || engine.rules().till.homes();
        assert!((0..10).all(|_| at_once(&engine, &REQUEST).is_some()));
        for key in (0..homes()).map(|key| key.to_string()) {
            _ = engine.begin(&[Request::new("t").dimensions(&[("k", &key)])], Purpose::Decide, false);
        }
        assert!(homes() > crate::bounds::LEAST_TILL_HOMES);
        assert_eq!(at_once(&engine, &REQUEST), None);
        assert_eq!(with_wallet(&engine, "a", Wallet::take_tally).admitted, 10);
        assert_eq!(std::iter::from_fn(|| at_once(&engine, &REQUEST)).count() as u64, lent - 10);
    }

    #[test]
    fn a_crowded_edge_admits_its_credit_and_no_more_with_few_locks() {
        let engine = Engine::new(&Config::new([]));
        set_rules(&engine, "rules: [{name: a, service: s, per: [tenant], limit: 10000/s}]");
        engine.set_answering(Some(2));
        for tenant in (0..=crate::bounds::CROWDED_WALLETS).map(|number| number.to_string()) {
            _ = engine.begin(&[REQUEST.dimensions(&[("tenant", &tenant)])], Purpose::Decide, true);
        }
        let (request, mut admitted, mut locks) = (REQUEST.dimensions(&[("tenant", "t")]), 0, 0);
        while let Check::Decided(_) = engine.begin(&[request], Purpose::Decide, true) {
            locks += 1;
            admitted += 1 + std::iter::from_fn(|| at_once(&engine, &request)).count();
        }
        // A thread that is held up finds its loan expired.
        assert!(admitted == 550 && locks < 10, "{admitted} with {locks} locks");
        assert_eq!(with_wallet(&engine, "a", Wallet::take_tally).admitted, 550);
    }

    #[test]
    fn a_purse_does_not_answer_for_another_claimed_template() {
        let engine = Engine::new(&Config::new([]));
        let rules = "{rules: [{name: a, service: s, per: [tenant], limit: 1000/hour}], \
                     templates: [{name: none, limits: {a: 0/s}}]}";
        set_rules(&engine, rules);
        engine.set_answering(Some(1));
        let dimensions = [("tenant", "t"), ("template", "none")];
        let (plain, claiming) = (REQUEST.dimensions(&dimensions[..1]), REQUEST.dimensions(&dimensions));
        _ = engine.begin(&[plain.peek()], Purpose::Decide, true);
        answer(&engine, "a", 100);
        assert_eq!(at_once(&engine, &plain), Some(Decision::default()));
        assert_eq!(at_once(&engine, &claiming), None);
    }

    #[test]
    fn a_rule_of_an_unusual_kind_is_charged_its_own_price_with_the_rest() {
        let engine = Engine::new(&Config::new([]));
        set_rules(
            &engine,
            "rules: [{name: a, service: s, limit: 1000/hour}, {name: b, service: s, unit: bytes, limit: 9000/hour}, \
             {name: c, service: s, unless: {tenant: u}, limit: 9999/hour}]",
        );
        engine.set_answering(Some(1));
        let request = REQUEST.costs(&[("bytes", 5)]);
        _ = engine.begin(&[request.peek()], Purpose::Decide, true);
        ["a", "b", "c"].into_iter().for_each(|rule| answer(&engine, rule, 100));
        assert_eq!(at_once(&engine, &request), Some(Decision::default()));
        assert_eq!(at_once(&engine, &request.dimensions(&[("tenant", "u")])), Some(Decision::default()));
        assert_eq!(
            ["a", "b", "c"].map(|rule| with_wallet(&engine, rule, Wallet::take_tally).tokens),
            [2, 10, 1]
        );
    }

    #[test]
    fn quotas_given_at_once_count_down_as_the_wallets_would() {
        let engine = engine_with(["1000/day", "2000/day"]);
        assert!(!engine.explain_at_once(&REQUEST, &mut SmallVec::new()));
        engine.rules().till.keep_outlooks();
        ["a", "b"].into_iter().for_each(|rule| answer(&engine, rule, 500));
        // Long enough for the purses to be striped.
        for spent in 1..200 {
            let mut quotas = SmallVec::new();
            assert!(engine.explain_at_once(&REQUEST, &mut quotas));
            let told: Vec<_> = quotas.iter().map(|quota| (&*quota.rule, quota.remaining)).collect();
            assert_eq!(told, [("a", 1000 - spent), ("b", 2000 - spent)]);
            if spent % 70 == 0 {
                assert_eq!(
                    with_wallet(&engine, "a", |wallet| wallet.remaining(0, engine.now()).0),
                    1000 - spent
                );
            }
        }
    }

    #[test]
    fn a_busy_purse_provides_for_each_thread_that_comes() {
        let engine = engine_with(["1M/hour", "1M/hour"]);
        ["a", "b"].into_iter().for_each(|rule| answer(&engine, rule, 10_000));
        let admit_many = || {
            let by_wallets = || matches!(engine.begin(&[REQUEST], Purpose::Decide, false), Check::Decided(_));
            assert!((0..100).filter(|_| at_once(&engine, &REQUEST).is_none() && by_wallets()).count() <= 1);
        };
        for _ in 0..4 {
            std::thread::scope(|scope| _ = scope.spawn(admit_many));
            assert_eq!(with_wallet(&engine, "a", Wallet::take_tally).admitted, 100);
        }
    }

    #[test]
    fn a_repeated_refusal_hides_none_that_needs_no_empty_bucket() {
        let rules = "{rules: [{name: a, service: s, limit: 1/hour}, \
                     {name: b, service: s, per: [tenant], on_missing: refuse, when: {x: y}, limit: 9/s}, \
                     {name: c, service: s, per: [tenant], limit: 9/s}], \
                     tenants: [{name: barred, overrides: {c: 0/s}}]}";
        let engine = Engine::new(&Config::new([]));
        set_rules(&engine, rules);
        engine.set_answering(Some(1));
        _ = engine.begin(&[REQUEST.peek()], Purpose::Decide, true);
        answer(&engine, "a", 0);
        assert_eq!(refusal_by_wallets(&engine).rule, "a");
        assert!(at_once(&engine, &REQUEST).is_some());
        for dimension in [("x", "y"), ("tenant", "barred")] {
            assert_eq!(at_once(&engine, &REQUEST.dimensions(&[dimension])), None);
        }
    }

    #[test]
    fn any_change_ends_the_repeating() {
        let changes: [fn(&Engine); 4] = [
            |engine| answer(engine, "b", 0),
            |engine| with_wallet(engine, "b", Wallet::handle_recall),
            |engine| set_limits(engine, ["1000/hour", "2/hour"]),
            |engine| engine.set_answering(None),
        ];
        for change in changes {
            let engine = refusing_engine();
            change(&engine);
            assert_eq!(at_once(&engine, &REQUEST), None);
        }
    }

    #[test]
    fn only_the_refusal_of_one_token_is_repeated() {
        let engine = refusing_engine();
        for request in [REQUEST.cost(0), REQUEST.cost(2), REQUEST.peek()] {
            assert_eq!(at_once(&engine, &request), None);
        }
    }

    #[test]
    fn a_call_that_also_peeks_at_more_is_told_the_wait_for_that() {
        let engine = engine_with(["1M/hour", "60/hour"]);
        answer(&engine, "a", 100);
        answer(&engine, "b", 0);
        assert_eq!(refusal_by_wallets(&engine).rule, "b");
        let Check::Decided(explained) =
            engine.begin(&[REQUEST.cost(50).peek(), REQUEST], Purpose::Decide, true)
        else {
            panic!("it waits")
        };
        assert!(explained.decision.refusal.unwrap().retry_after.unwrap() > Duration::from_secs(49 * 60));
    }

    #[test]
    fn a_repeated_refusal_hides_no_longer_wait() {
        let engine = engine_with(["1/2h", "1/hour"]);
        answer(&engine, "b", 0);
        assert_eq!(refusal_by_wallets(&engine).rule, "b");
        assert!(!at_once(&engine, &REQUEST).unwrap().is_allowed());
        answer(&engine, "a", 0);
        assert_eq!(refusal_by_wallets(&engine).rule, "a");
    }
}
