//! The matcher against the naive model, on random books that change at random.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_rules::{
    Algorithm, Condition, DimensionType, EmergencyOverride, Factor, LimitSpec, Matcher, Name, OnMissing,
};
use allot_rules::{
    OnOutage, OverrideAction, OverrideId, Rate, Rule, RuleBook, RuleId, RuleVersion, Scope, Staged,
};
use allot_rules::{Template, Tenant, Update};
use rand::prelude::*;

use crate::naive::{Naive, Outcome, Request, real_outcomes};

// Few enough values that they meet often, and alike enough to confuse an index.
const APIS: &[&str] =
    &["GET /a", "get /A", "GET /a/b", "GET /ab", "PUT /a", "PUT /b/a", "", "GET /a/very/long/path/to/b"];
const API_PATTERNS: &[&str] =
    &["GET /a*", "GET /a/*", "PUT*", "*/a", "*b", "* /*/*", "*", "GET /a/VERY/long/path/*", "G*a*a"];
const TEXTS: &[&str] = &["a", "A", "ab", "ba", "é", "É", "", "a-name-longer-than-twenty-four-bytes"];
const TEXT_PATTERNS: &[&str] = &["*", "a*", "*a", "a*a", "É*"];
const ADDRESSES: &[&str] =
    &["10.0.0.1", "10.0.0.2", "10.1.0.1", "11.0.0.1", "2001:db8::1", "2001:db8::2", "2001:db9::1"];
const NETWORKS: &[&str] =
    &["10.0.0.0/8", "10.0.0.0/16", "10.1.0.0/16", "11.0.0.0/8", "2001:db8::/32", "::/0", "*"];
const DIMENSIONS: &[&str] = &["tenant", "user", "caller", "ip"];
const TEMPLATES: &[&str] = &["free", "paid", "gone"];
const REGIONS: &[&str] = &["eu", "us"];

struct Dice {
    rng: StdRng,
    rules: u64,
}

impl Dice {
    fn new(seed: u64) -> Self {
        Self { rng: StdRng::seed_from_u64(seed), rules: [3, 12, 120][seed as usize % 3] }
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        *from.choose(&mut self.rng).unwrap()
    }

    fn maybe<T>(&mut self, chance: f64, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.rng.random_bool(chance).then(|| make(self))
    }

    fn some<T, C: FromIterator<T>>(&mut self, counts: &[usize], mut make: impl FnMut(&mut Self) -> T) -> C {
        (0..self.pick(counts)).map(|_| make(self)).collect()
    }

    fn value(&mut self, dimension: &str) -> &'static str {
        self.pick(if dimension == "ip" { ADDRESSES } else { TEXTS })
    }

    fn patterns(&mut self, exact: &[&str], wild: &[&str]) -> Vec<String> {
        self.some(&[1, 1, 1, 2, 6], |dice| {
            let from = dice.pick(&[exact, exact, wild]);
            dice.pick(from).to_owned()
        })
    }

    fn condition(&mut self, counts: &[usize]) -> Condition {
        self.some(counts, |dice| {
            dice.some(&[1, 1, 2], |dice| match dice.pick(DIMENSIONS) {
                "ip" => ("ip".into(), dice.patterns(ADDRESSES, NETWORKS)),
                name => (name.into(), dice.patterns(TEXTS, TEXT_PATTERNS)),
            })
        })
    }

    fn limit(&mut self) -> LimitSpec {
        LimitSpec {
            rate: self
                .pick(&["1/s", "10/s", "50/min", "700/day", "9000/month", "unlimited"])
                .parse::<Rate>()
                .unwrap(),
            burst: self.maybe(0.2, |dice| dice.pick(&[3, 80])),
            algorithm: self.maybe(0.2, |dice| dice.pick(&[Algorithm::TokenBucket, Algorithm::SlidingWindow])),
            scope: self.maybe(0.2, |dice| dice.pick(&[Scope::Region, Scope::Global])),
        }
    }

    fn rule_name(&mut self) -> Name {
        format!("r{}", self.rng.random_range(0..self.rules)).into()
    }

    fn limits(&mut self) -> BTreeMap<Name, LimitSpec> {
        self.some(&[0, 1, self.rules as usize], |dice| (dice.rule_name(), dice.limit()))
    }

    fn version(&mut self, id: u64) -> RuleVersion {
        let per = self.pick::<&[&str]>(&[
            &[],
            &["tenant"],
            &["tenant"],
            &["user", "tenant"],
            &["ip"],
            &["caller", "ip"],
        ]);
        let rule = Rule {
            api: self.maybe(0.6, |dice| dice.patterns(APIS, API_PATTERNS)).unwrap_or_default(),
            when: self.condition(&[0, 0, 1, 1, 2]),
            unless: self.condition(&[0, 0, 0, 1, 2]),
            per: per.iter().map(|&name| name.into()).collect(),
            on_outage: self.pick(&[OnOutage::Open, OnOutage::Closed]),
            on_missing: self.pick(&[OnMissing::Skip, OnMissing::Share, OnMissing::Refuse]),
            regions: self.some(&[0, 0, 0, 1], |dice| dice.pick(REGIONS).into()),
            ..Rule::new(&format!("r{id}"), self.pick(&["s", "s", "s", "t"]), self.limit())
        };
        RuleVersion { id: RuleId(id), generation: self.pick(&[0, 1]), version: 1, rule }
    }

    fn staged<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Staged<T> {
        Staged {
            enforced: self.maybe(0.8, &mut make).map(Arc::new),
            shadow: self.maybe(0.25, make).map(Arc::new),
        }
    }

    fn rule(&mut self, id: u64) -> Update {
        let mut staged = self.staged(|dice| dice.version(id));
        if let Some(enforced) = &staged.enforced
            && self.rng.random_bool(0.2)
        {
            let rule = Rule { limit: self.limit(), ..enforced.rule.clone() };
            staged.shadow = Some(Arc::new(RuleVersion { rule, ..**enforced }));
        }
        Update::Rule(format!("r{id}").into(), staged)
    }

    fn emergency(&mut self, id: OverrideId) -> EmergencyOverride {
        let factor = Factor { millionths: self.pick(&[250_000, 3_000_000]) };
        let actions =
            [OverrideAction::Limit(self.limit()), OverrideAction::Multiply(factor), OverrideAction::Disable];
        EmergencyOverride {
            id,
            rule: self.maybe(0.5, Self::rule_name),
            action: self.pick(&actions),
            key: self.some(&[0, 1, 1, 2], |dice| {
                let name = dice.pick(DIMENSIONS);
                (name.into(), dice.value(name).to_owned())
            }),
            region: self.maybe(0.3, |dice| dice.pick(REGIONS).into()),
            created_utc_ms: self.rng.random_range(0..3),
            expires_utc_ms: self.rng.random_range(0..20),
        }
    }

    fn update(&mut self) -> Update {
        match self.rng.random_range(0..12) {
            0 => {
                let id = self.rng.random_range(0..self.rules);
                self.rule(id)
            }
            1 => Update::Dimension(
                self.pick(&["tenant", "user"]).into(),
                self.maybe(0.5, |_| DimensionType::FoldCase),
            ),
            2 | 3 => {
                let name = Name::from(self.pick(&TEMPLATES[..2]));
                Update::Template(
                    name.clone(),
                    self.staged(|dice| Template { name: name.clone(), limits: dice.limits() }),
                )
            }
            4..=6 => {
                let id = OverrideId(self.rng.random_range(0..5));
                Update::Override(id, self.maybe(0.7, |dice| Arc::new(dice.emergency(id))))
            }
            _ => {
                let name = Name::from(self.pick(TEXTS));
                let staged = self.staged(|dice| Tenant {
                    name: name.clone(),
                    template: dice.maybe(0.7, |dice| dice.pick(TEMPLATES).into()),
                    overrides: dice.limits(),
                });
                Update::Tenant(name, staged)
            }
        }
    }

    fn book(&mut self) -> RuleBook {
        let mut book = RuleBook::default();
        let ip = DimensionType::Ip { v4_prefix: self.pick(&[16, 32]), v6_prefix: 64 };
        book.apply(Update::Dimension("ip".into(), Some(ip)));
        (0..self.rules).for_each(|id| book.apply(self.rule(id)));
        (0..self.pick(&[0, 15])).for_each(|_| book.apply(self.update()));
        book
    }

    fn request(&mut self) -> Request<'static> {
        let mut dimensions: Vec<_> =
            DIMENSIONS.iter().filter_map(|&name| self.maybe(0.85, |dice| (name, dice.value(name)))).collect();
        dimensions.extend(self.maybe(0.4, |dice| ("template", dice.pick(TEMPLATES))));
        dimensions.extend(self.maybe(0.1, |dice| (dice.pick(DIMENSIONS), "junk")));
        dimensions.shuffle(&mut self.rng);
        Request { service: self.pick(&["s", "s", "s", "t", "S"]), api: self.pick(APIS), dimensions }
    }
}

#[test]
fn the_matcher_agrees_with_the_naive_model_as_the_book_changes() {
    let mut kinds_seen = BTreeSet::new();
    for seed in 0..90 {
        let mut dice = Dice::new(seed);
        let mut book = dice.book();
        let mut matcher = Matcher::new(&book, "eu", 0);
        for now_utc_ms in 0..12 {
            book.apply(dice.update());
            matcher = matcher.recompile(&book, now_utc_ms);
            for _ in 0..15 {
                let request = dice.request();
                let expected = Naive { book: &book, region: "eu", now_utc_ms }.outcomes(&request);
                assert_eq!(
                    real_outcomes(&matcher, &request),
                    expected,
                    "seed {seed} at {now_utc_ms}: {request:?}"
                );
                let kind = |outcome: &Outcome| (*outcome == Outcome::Missing, *outcome == Outcome::Skipped);
                kinds_seen.extend(expected.iter().map(|(space, outcome)| (space.shadow, kind(outcome))));
            }
        }
    }
    assert_eq!(kinds_seen.len(), 6, "each outcome must occur in each world");
}

#[test]
fn nothing_in_shadow_changes_what_is_enforced() {
    fn enforced<T>(staged: Staged<T>) -> Staged<T> {
        Staged { shadow: None, ..staged }
    }
    let mut shadow_matches = 0;
    for seed in 0..90 {
        let mut dice = Dice::new(seed);
        let book = dice.book();
        let mut plain = RuleBook::default();
        for item in book.items() {
            plain.apply(match item {
                Update::Rule(name, staged) => Update::Rule(name, enforced(staged)),
                Update::Template(name, staged) => Update::Template(name, enforced(staged)),
                Update::Tenant(name, staged) => Update::Tenant(name, enforced(staged)),
                other => other,
            });
        }
        let (with_shadow, without) = (Matcher::new(&book, "eu", 0), Matcher::new(&plain, "eu", 0));
        for _ in 0..60 {
            let request = dice.request();
            let mut outcomes = real_outcomes(&with_shadow, &request);
            shadow_matches += outcomes.extract_if(.., |(space, _)| space.shadow).count();
            assert_eq!(outcomes, real_outcomes(&without, &request), "seed {seed}: {request:?}");
        }
    }
    assert!(shadow_matches > 1000, "only {shadow_matches} shadow matches");
}
