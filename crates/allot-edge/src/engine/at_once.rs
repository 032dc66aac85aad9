//! The decision that the purses can make by themselves, with no lock and no allocation.

use std::sync::atomic::Ordering::Relaxed;

use allot_lease::{Contact, Moment, Price};
use allot_net::thread_slot;
use allot_rules::{CompiledLimit, CompiledRule, Match};
use smallvec::SmallVec;

use super::charge::{hopeless, name_of};
use super::purse::{Outlook, Purse, Receipt};
use super::table::KeyRef;
use super::{Engine, moment};
use crate::{Reason, Refusal, Request};

/// Not an `Option<Decision>`, whose copying would be a tenth of the time of an admission.
pub enum AtOnce {
    Admitted,
    Refused(Refusal),
    Undecided,
}

/// How a request stands, as one bucket after another is tried.
#[derive(Clone, Copy)]
enum Standing<'g> {
    Paid,
    /// A purse could not pay. Unless another refuses, it is for the wallets to decide.
    Unpaid,
    /// By the bucket with the longest wait.
    Refused {
        rule: &'g CompiledRule,
        purse: &'g Purse,
        retry_at: Moment,
    },
    ForTheWallets,
}

impl<'g> Standing<'g> {
    #[inline]
    fn note_unpaid(
        &mut self,
        rule: &'g CompiledRule,
        limit: &CompiledLimit,
        purse: &'g Purse,
        price: Price,
        now: Moment,
    ) {
        *self = match (purse.outlook(limit.fingerprint, now), *self) {
            (Outlook::NeverRefuses, _) if hopeless(&limit.limit, price).is_some() => Self::ForTheWallets,
            (Outlook::NeverRefuses, Self::Paid) => Self::Unpaid,
            (Outlook::NeverRefuses, standing) => standing,
            (Outlook::Refuses { retry_at, .. }, standing) if price.spends == 1 => match standing {
                Self::Refused { retry_at: later, .. } if later > retry_at => standing,
                _ => Self::Refused { rule, purse, retry_at },
            },
            _ => Self::ForTheWallets,
        };
    }
}

impl Engine {
    /// Admits the request if the purse of each of its buckets can pay, and refuses it if one of them has a refusal
    /// to repeat. Otherwise it changes nothing.
    pub fn decide_at_once(&self, request: &Request<'_>) -> AtOnce {
        let rules = self.rules.load();
        let guard = self.table.guard();
        let now = moment(self.clock.now_coarse());
        let mut receipts = SmallVec::<[Receipt<'_>; 8]>::new();
        let (mut standing, mut has_shadow, mut skipped) = (Standing::Paid, false, 0);
        rules.matcher.visit(
            request.service,
            request.api,
            request.dimensions,
            #[inline(always)]
            |found| match found {
                _ if matches!(standing, Standing::ForTheWallets) => {}
                Match::Bucket { rule, limit, values } => {
                    let Some(slot) = self.table.get(&KeyRef { space: rule.space, values }, &guard) else {
                        return standing = Standing::ForTheWallets;
                    };
                    has_shadow |= rule.space.shadow;
                    let price = Price::new(request.cost_in(rule.unit.as_deref()), request.peek);
                    match slot.purse.pay(price, request.peek, limit.fingerprint, now, thread_slot) {
                        Some(receipt) => receipts.push(receipt),
                        None => standing.note_unpaid(rule, limit, &slot.purse, price, now),
                    }
                }
                Match::Missing { .. } => standing = Standing::ForTheWallets,
                Match::Skipped { rule } => skipped += u64::from(!rule.space.shadow),
            },
        );
        let count_skipped = || {
            if skipped > 0 {
                self.counters.skipped.fetch_add(skipped, Relaxed);
            }
        };
        if matches!(standing, Standing::Paid) {
            count_skipped();
            return AtOnce::Admitted;
        }
        receipts.iter().for_each(|receipt| receipt.undo());
        match standing {
            // A shadow bucket may have to count the hit, and in an outage the edge's own bucket decides.
            Standing::Refused { rule, purse, retry_at }
                if !has_shadow && matches!(self.contact(), Contact::Answering { .. }) =>
            {
                count_skipped();
                purse.count_refusal(now, thread_slot);
                let retry_after = Some(retry_at.since(now));
                AtOnce::Refused(Refusal { rule: name_of(rule), reason: Reason::Limit, retry_after })
            }
            _ => AtOnce::Undecided,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
        let rules =
            format!("rules: [{{name: a, service: s, limit: {a}}}, {{name: b, service: s, limit: {b}}}]");
        let definitions = allot_rules::file::parse("rules.yaml", rules.as_bytes()).unwrap().definitions;
        engine.set_rules(Matcher::new(&RuleBook::from(definitions), "r1", 0), None);
    }

    fn with_wallet<R>(engine: &Engine, rule: &str, act: impl FnOnce(&mut Wallet) -> R) -> R {
        let (key, table) = (engine.rules().matcher.bucket(rule, false, &[]).unwrap().key, engine.pin());
        let entry = table.get_key_value(&KeyRef::from(&key)).unwrap().into();
        engine.update(entry, engine.now(), |state| act(&mut state.wallet))
    }

    /// The region grants `hold` tokens, or with none says that the bucket is empty.
    fn answer(engine: &Engine, rule: &str, hold: u64) {
        let (key, now) = (engine.rules().matcher.bucket(rule, false, &[]).unwrap().key, engine.now());
        with_wallet(engine, rule, |wallet| {
            let (_, sent) = wallet.report(key, engine.rule_changes(), (0, 0), now);
            let used = Micro::tokens(if hold == 0 { wallet.limit().burst } else { hold });
            let (ttl, renew_after) = (Duration::from_secs(3600), Duration::from_secs(3600));
            let answer = Answer { hold, ttl, renew_after, used, dry: hold == 0, ..Answer::default() };
            wallet.handle_answer(&answer, sent, now);
        });
    }

    fn refusal_by_wallets(engine: &Engine) -> Refusal {
        assert!(matches!(engine.decide_at_once(&REQUEST), AtOnce::Undecided));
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
            let AtOnce::Refused(refusal) = engine.decide_at_once(&REQUEST) else { panic!("not refused") };
            assert_eq!((&*refusal.rule, refusal.reason), ("b", Reason::Limit));
            assert!((3590..=3600).contains(&refusal.retry_after.unwrap().as_secs()));
        }
        let [paid, refused] = ["a", "b"].map(|rule| with_wallet(&engine, rule, Wallet::take_tally));
        assert_eq!((paid.admitted, paid.tokens, paid.throttled), (0, 0, 0));
        assert_eq!((refused.admitted, refused.throttled), (0, 21));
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
            assert!(matches!(engine.decide_at_once(&REQUEST), AtOnce::Undecided));
        }
    }

    #[test]
    fn only_the_refusal_of_one_token_is_repeated() {
        let engine = refusing_engine();
        for request in [REQUEST.cost(0), REQUEST.cost(2), REQUEST.peek()] {
            assert!(matches!(engine.decide_at_once(&request), AtOnce::Undecided));
        }
    }

    #[test]
    fn a_repeated_refusal_hides_no_longer_wait() {
        let engine = engine_with(["1/2h", "1/hour"]);
        answer(&engine, "b", 0);
        assert_eq!(refusal_by_wallets(&engine).rule, "b");
        assert!(matches!(engine.decide_at_once(&REQUEST), AtOnce::Refused(_)));
        answer(&engine, "a", 0);
        assert_eq!(refusal_by_wallets(&engine).rule, "a");
    }
}
