//! Matching and precedence done the slow and obvious way, straight from the book.

use std::net::IpAddr;

use allot_rules::{
    Algorithm, Condition, DimensionType, KeySpace, Limit, LimitSpec, Match, Matcher, OnMissing,
};
use allot_rules::{OverrideAction, Period, Rate, Rule, RuleBook, Scope, Staged};
use ipnet::IpNet;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Bucket(Vec<Option<String>>, Limit),
    Missing,
    Skipped,
}

#[derive(Debug)]
pub struct Request<'a> {
    pub service: &'a str,
    pub api: &'a str,
    pub dimensions: Vec<(&'a str, &'a str)>,
}

/// What the real matcher gives, in the form of [`Naive::outcomes`].
pub fn real_outcomes(matcher: &Matcher, request: &Request) -> Vec<(KeySpace, Outcome)> {
    let mut outcomes = Vec::new();
    matcher.visit(request.service, request.api, &request.dimensions, |found| {
        outcomes.push(match found {
            Match::Bucket { rule, limit, values } => {
                let values = rule.decode(values).into_iter().map(|(_, value)| value).collect();
                (rule.space, Outcome::Bucket(values, limit.limit))
            }
            Match::Missing { rule } => (rule.space, Outcome::Missing),
            Match::Skipped { rule } => (rule.space, Outcome::Skipped),
        });
    });
    outcomes.sort_by_key(|(space, _)| *space);
    outcomes
}

pub struct Naive<'a> {
    pub book: &'a RuleBook,
    pub region: &'a str,
    pub now_utc_ms: u64,
}

fn in_world<T>(staged: &Staged<T>, shadow: bool) -> Option<&T> {
    if shadow && staged.shadow.is_some() { staged.shadow.as_deref() } else { staged.enforced.as_deref() }
}

fn glob(pattern: &[u8], text: &[u8]) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some((b'*', rest)) => (0..=text.len()).any(|skip| glob(rest, &text[skip..])),
        Some((byte, rest)) => text.first() == Some(byte) && glob(rest, &text[1..]),
    }
}

impl Naive<'_> {
    pub fn outcomes(&self, request: &Request) -> Vec<(KeySpace, Outcome)> {
        let mut outcomes = Vec::new();
        for staged in self.book.rules().values() {
            let [enforced, mut shadow] = [false, true].map(|shadow| {
                let version = in_world(staged, shadow)?;
                let space = KeySpace { rule: version.id, generation: version.generation, shadow };
                Some((space, self.outcome(&version.rule, shadow, request)?))
            });
            // A version that sorts requests differently needs all of them, to fill its own buckets.
            let sorting = |shadow| {
                let version = in_world(staged, shadow).filter(|version| self.in_region(&version.rule))?;
                let Rule { service, api, when, unless, per, on_missing, limit, .. } = &version.rule;
                Some((service, api, when, unless, per, on_missing, limit.algorithm, version.generation))
            };
            if sorting(false) == sorting(true) {
                shadow
                    .take_if(|(_, shadow)| enforced.as_ref().is_some_and(|(_, enforced)| enforced == shadow));
            }
            outcomes.extend(enforced.into_iter().chain(shadow));
        }
        outcomes.sort_by_key(|(space, _)| *space);
        outcomes
    }

    fn in_region(&self, rule: &Rule) -> bool {
        rule.regions.is_empty() || rule.regions.contains(&self.region.into())
    }

    fn outcome(&self, rule: &Rule, shadow: bool, request: &Request) -> Option<Outcome> {
        let api = request.api.to_ascii_lowercase();
        let applies = *rule.service == *request.service
            && self.in_region(rule)
            && (rule.api.is_empty()
                || rule.api.iter().any(|it| glob(it.to_ascii_lowercase().as_bytes(), api.as_bytes())))
            && (rule.when.is_empty() || self.holds(&rule.when, request))
            && !self.holds(&rule.unless, request);
        if !applies {
            return None;
        }
        let values: Vec<_> = rule.per.iter().map(|name| self.normal(name, given(request, name)?)).collect();
        if values.contains(&None) && rule.on_missing != OnMissing::Share {
            let disabled = self.emergency(rule, &|_| None) == Some(OverrideAction::Disable);
            return Some(if rule.on_missing == OnMissing::Refuse && !disabled {
                Outcome::Missing
            } else {
                Outcome::Skipped
            });
        }
        let value_of = |name: &str| values[rule.per.iter().position(|per| **per == *name)?].clone();

        let mut layers = vec![rule.limit];
        if let Some(name) = value_of("tenant") {
            let listed = self
                .book
                .tenants()
                .iter()
                .filter(|(it, _)| self.normal("tenant", it).as_ref() == Some(&name));
            let listed = listed.min_by_key(|(_, staged)| staged.enforced.is_none());
            let tenant = listed.and_then(|(_, staged)| in_world(staged, shadow));
            let template = match tenant {
                Some(tenant) => tenant.template.as_deref(),
                None => given(request, "template"),
            };
            let template = template.and_then(|name| in_world(self.book.templates().get(name)?, shadow));
            layers.extend(template.and_then(|template| template.limits.get(&rule.name)));
            layers.extend(tenant.and_then(|tenant| tenant.overrides.get(&rule.name)));
        }
        let limit = resolve(rule, layers, self.emergency(rule, &value_of))?;
        Some(Outcome::Bucket(values, limit))
    }

    fn emergency(&self, rule: &Rule, value_of: &dyn Fn(&str) -> Option<String>) -> Option<OverrideAction> {
        let applying = self.book.overrides().values().filter(|it| {
            self.now_utc_ms < it.expires_utc_ms
                && it.region.iter().all(|region| **region == *self.region)
                && it.rule.iter().all(|name| *name == rule.name)
                && it.key.iter().all(|(name, value)| {
                    value_of(name).is_some() && value_of(name) == self.normal(name, value)
                })
        });
        applying
            .max_by_key(|it| (it.key.len(), it.rule.is_some(), it.created_utc_ms, it.id))
            .map(|it| it.action)
    }

    fn holds(&self, condition: &Condition, request: &Request) -> bool {
        condition.iter().any(|clause| {
            clause.iter().all(|(name, patterns)| {
                given(request, name)
                    .is_some_and(|value| patterns.iter().any(|pattern| self.accepts(name, pattern, value)))
            })
        })
    }

    fn accepts(&self, name: &str, pattern: &str, value: &str) -> bool {
        match self.book.dimensions().get(name) {
            Some(DimensionType::Ip { .. }) => value.parse::<IpAddr>().is_ok_and(|address| {
                pattern == "*"
                    || pattern == value
                    || pattern.parse::<IpNet>().is_ok_and(|net| net.contains(&address))
            }),
            Some(DimensionType::FoldCase) => {
                glob(pattern.to_lowercase().as_bytes(), value.to_lowercase().as_bytes())
            }
            _ => glob(pattern.as_bytes(), value.as_bytes()),
        }
    }

    fn normal(&self, name: &str, value: &str) -> Option<String> {
        match self.book.dimensions().get(name) {
            Some(&DimensionType::Ip { v4_prefix, v6_prefix }) => {
                let prefix = if value.contains(':') { v6_prefix } else { v4_prefix };
                let network = format!("{value}/{prefix}").parse::<IpNet>().ok()?.trunc().to_string();
                Some(network.trim_end_matches("/32").to_owned())
            }
            Some(DimensionType::FoldCase) => Some(value.to_lowercase()),
            _ => Some(value.to_owned()),
        }
    }
}

fn given<'a>(request: &Request<'a>, name: &str) -> Option<&'a str> {
    request.dimensions.iter().find(|(given, _)| *given == name).map(|(_, value)| *value)
}

/// `layers` runs from the lowest precedence to the highest.
fn resolve(rule: &Rule, mut layers: Vec<LimitSpec>, emergency: Option<OverrideAction>) -> Option<Limit> {
    let mut millionths = 1_000_000;
    match emergency {
        Some(OverrideAction::Disable) => return None,
        Some(OverrideAction::Limit(limit)) => layers.push(limit),
        Some(OverrideAction::Multiply(factor)) => millionths = factor.millionths,
        None => {}
    }
    let scale = |tokens: u64| (tokens * millionths / 1_000_000).max(1);
    let winner = layers.last().unwrap();
    let Rate::Limited { count, period } = winner.rate else { return None };
    let is_short = matches!(period, Period::Seconds(..86_400));
    let algorithm = layers.iter().rev().find_map(|layer| layer.algorithm);
    let algorithm =
        algorithm.unwrap_or(if is_short { Algorithm::TokenBucket } else { Algorithm::FixedWindow });
    let scope = layers.iter().rev().find_map(|layer| layer.scope);
    Some(Limit {
        count: scale(count),
        burst: scale(if algorithm == Algorithm::TokenBucket { winner.burst.unwrap_or(count) } else { count }),
        period,
        algorithm,
        scope: scope.unwrap_or(if is_short { Scope::Region } else { Scope::Global }),
        on_outage: rule.on_outage,
    })
}
