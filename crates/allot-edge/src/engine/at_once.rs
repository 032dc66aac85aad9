//! The decision that the purses can make by themselves, with no lock and no allocation.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allot_lease::{Contact, Moment, Price};
use allot_net::thread_slot;
use allot_rules::{CompiledRule, Match};
use arrayvec::ArrayVec;
use smol_str::SmolStr;

use super::purse::Purse;
use super::table::KeyRef;
use super::{Engine, Rules, moment};
use crate::bounds::MAX_BUCKETS_AT_ONCE;
use crate::{Decision, Reason, Refusal, Request};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Admitted,
    Refused { wait_ns: u64 },
    Undecided,
}

/// One of a request's buckets.
#[derive(Clone, Copy)]
struct Found<'r> {
    rule: &'r CompiledRule,
    purse: Purse<'r>,
    price: Price,
}

/// The purses of a request's buckets, as one rule after another is tried.
struct Gathered<'r> {
    found: ArrayVec<Found<'r>, MAX_BUCKETS_AT_ONCE>,
    all_can_pay: bool,
}

impl Engine {
    /// Admits the request if the purse of each of its buckets can pay, and refuses it if one of them has a refusal
    /// to repeat. Otherwise it changes nothing.
    #[inline(always)]
    pub fn decide_at_once(&self, request: &Request<'_>) -> Option<Decision> {
        // A whole decision, written in pieces there and copied here, would stall for a quarter of the check.
        let mut rule = SmolStr::default();
        let refusal = match self.try_purses(request, &mut rule) {
            Outcome::Admitted => None,
            Outcome::Refused { wait_ns } => Some(Refusal {
                rule,
                reason: Reason::Limit,
                retry_after: Some(Duration::from_nanos(wait_ns)),
            }),
            Outcome::Undecided => return None,
        };
        Some(Decision { refusal, waited: false, outage: false })
    }

    fn try_purses(&self, request: &Request<'_>, refused_by: &mut SmolStr) -> Outcome {
        let (rules, now) = (self.rules.load(), moment(self.clock.now_coarse()));
        let rules = &**rules;
        let (mut gathered, mut is_whole) = (Gathered { found: ArrayVec::new(), all_can_pay: true }, true);
        rules.matcher.select(
            request.service,
            request.api,
            request.dimensions,
            #[inline(always)]
            |selected| {
                // A purse's print settles its limit, so the limit need not be looked up.
                is_whole &= match rules.matcher.only_bucket(selected) {
                    Some(values) => self.gather(rules, selected.rule, values, request, now, &mut gathered),
                    None => false,
                };
            },
        );
        if is_whole {
            self.conclude(rules, &gathered, request, now, refused_by)
        } else {
            self.try_resolved(rules, request, now, refused_by)
        }
    }

    /// The same where some rule has a shadow twin, lacks a dimension, is unlimited for this key, or has no purse.
    #[inline(never)]
    fn try_resolved(
        &self,
        rules: &Rules,
        request: &Request<'_>,
        now: Moment,
        refused_by: &mut SmolStr,
    ) -> Outcome {
        let (mut gathered, mut is_whole) = (Gathered { found: ArrayVec::new(), all_can_pay: true }, true);
        let mut skipped = 0;
        rules.matcher.visit(request.service, request.api, request.dimensions, |found| match found {
            Match::Bucket { rule, values, .. } => {
                is_whole &= self.gather(rules, rule, values, request, now, &mut gathered);
            }
            Match::Missing { .. } => is_whole = false,
            Match::Skipped { rule } => skipped += u64::from(!rule.space.shadow),
        });
        let outcome = if is_whole {
            self.conclude(rules, &gathered, request, now, refused_by)
        } else {
            Outcome::Undecided
        };
        if outcome != Outcome::Undecided && skipped > 0 {
            self.counters.skipped.fetch_add(skipped, Relaxed);
        }
        outcome
    }

    /// Returns whether the bucket has a purse.
    #[inline(always)]
    fn gather<'r>(
        &self,
        rules: &'r Rules,
        rule: &'r CompiledRule,
        values: &[u8],
        request: &Request<'_>,
        now: Moment,
        gathered: &mut Gathered<'r>,
    ) -> bool {
        let Some(print) = self.print(rules, rule, values, request.dimensions) else { return false };
        let Some(purse) = Purse::find(&rules.till, print, thread_slot) else { return false };
        let price = Price::new(request.cost_in(rule.unit.as_deref()), request.peek);
        gathered.all_can_pay &= purse.can_pay(price, now);
        gathered.found.try_push(Found { rule, purse, price }).is_ok()
    }

    #[inline(always)]
    fn conclude(
        &self,
        rules: &Rules,
        Gathered { found, all_can_pay }: &Gathered<'_>,
        request: &Request<'_>,
        now: Moment,
        refused_by: &mut SmolStr,
    ) -> Outcome {
        if !all_can_pay {
            let Some((rule, retry_at)) = self.repeat_refusal(found, now) else { return Outcome::Undecided };
            *refused_by = rule.label.clone();
            return Outcome::Refused { wait_ns: retry_at.0 - now.0 };
        }
        let Some(unpaid) = found.iter().position(|found| !found.purse.pay(found.price, request.peek)) else {
            return Outcome::Admitted;
        };
        self.undo(rules, &found[..unpaid], request);
        Outcome::Undecided
    }

    /// Another thread got to a later purse first.
    #[cold]
    fn undo(&self, rules: &Rules, paid: &[Found<'_>], request: &Request<'_>) {
        for swept in paid.iter().filter(|paid| !paid.purse.undo(paid.price, request.peek)) {
            let (table, now) = (self.pin(), self.now());
            rules.matcher.visit(request.service, request.api, request.dimensions, |found| {
                if let Match::Bucket { rule, values, .. } = found
                    && std::ptr::eq(rule, swept.rule)
                    && let Some(slot) = table.get(&KeyRef { space: rule.space, values })
                {
                    self.update(slot, now, |state| state.undo(swept.price, now.at));
                }
            });
        }
    }

    /// The refusal with the longest wait, unless a wallet might have a longer one.
    #[inline(always)]
    fn repeat_refusal<'r>(&self, found: &[Found<'r>], now: Moment) -> Option<(&'r CompiledRule, Moment)> {
        let mut longest: Option<(&Found<'_>, Moment)> = None;
        for found @ Found { rule, purse, price } in found {
            // A shadow bucket may have to count the hit.
            if rule.space.shadow {
                return None;
            } else if !(purse.never_refuses() && price.needs == 1 || purse.can_pay(*price, now)) {
                let retry_at = purse.retry_at(now).filter(|_| price.spends == 1)?;
                longest = longest.filter(|(_, later)| *later > retry_at).or(Some((found, retry_at)));
            }
        }
        let (Found { rule, purse, .. }, retry_at) = longest?;
        // In an outage the edge's own bucket decides.
        (matches!(self.contact(), Contact::Answering { .. }) && purse.count_refusal(now))
            .then_some((*rule, retry_at))
    }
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
        assert_eq!(engine.decide_at_once(&REQUEST), None);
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
            let refusal = engine.decide_at_once(&REQUEST).unwrap().refusal.unwrap();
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
        assert!((0..10).all(|_| engine.decide_at_once(&REQUEST).is_some()));
        for key in (0..homes()).map(|key| key.to_string()) {
            _ = engine.begin(&[Request::new("t").dimensions(&[("k", &key)])], Purpose::Decide, false);
        }
        assert!(homes() > crate::bounds::LEAST_TILL_HOMES);
        assert_eq!(engine.decide_at_once(&REQUEST), None);
        assert_eq!(with_wallet(&engine, "a", Wallet::take_tally).admitted, 10);
        assert_eq!(std::iter::from_fn(|| engine.decide_at_once(&REQUEST)).count() as u64, lent - 10);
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
        assert_eq!(engine.decide_at_once(&plain), Some(Decision::default()));
        assert_eq!(engine.decide_at_once(&claiming), None);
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
            assert_eq!(engine.decide_at_once(&REQUEST), None);
        }
    }

    #[test]
    fn only_the_refusal_of_one_token_is_repeated() {
        let engine = refusing_engine();
        for request in [REQUEST.cost(0), REQUEST.cost(2), REQUEST.peek()] {
            assert_eq!(engine.decide_at_once(&request), None);
        }
    }

    #[test]
    fn a_repeated_refusal_hides_no_longer_wait() {
        let engine = engine_with(["1/2h", "1/hour"]);
        answer(&engine, "b", 0);
        assert_eq!(refusal_by_wallets(&engine).rule, "b");
        assert!(!engine.decide_at_once(&REQUEST).unwrap().is_allowed());
        answer(&engine, "a", 0);
        assert_eq!(refusal_by_wallets(&engine).rule, "a");
    }
}
