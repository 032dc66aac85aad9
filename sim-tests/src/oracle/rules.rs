//! The oracle's own reading of rule files, and its own matching: slow, obvious, and unrelated to the limiter's.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde_json::Value;

use crate::history::Call;
use crate::scenario::{Override, Period, Region, RuleFile, SECOND, count, count_per_period, seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    TokenBucket,
    FixedWindow,
    SlidingWindow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub count: u64,
    pub burst: u64,
    pub period: Period,
    pub algorithm: Algorithm,
    /// `on_outage: closed`.
    pub closed: bool,
}

impl Limit {
    pub fn per_second(&self) -> f64 {
        self.count as f64 / seconds(self.period.nominal())
    }

    /// The most that the reference admits in 10 s, or in one window.
    pub fn allowance(&self) -> f64 {
        match self.algorithm {
            Algorithm::TokenBucket => self.burst as f64 + 10.0 * self.per_second(),
            _ => self.count as f64,
        }
    }

    pub fn has_long_period(&self) -> bool {
        self.period.nominal() > 60 * SECOND
    }

    pub fn is_plain_per_second(&self) -> bool {
        self.algorithm == Algorithm::TokenBucket
            && self.period == Period::Fixed(SECOND)
            && self.burst == self.count
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BucketName {
    pub rule: String,
    /// `None` where `on_missing: share` stands in for a value.
    pub key: Vec<(String, Option<String>)>,
    /// Among several regions, the one that has it to itself.
    pub region: Option<Region>,
    unit: String,
    algorithm: Algorithm,
}

impl std::fmt::Display for BucketName {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.rule)?;
        self.region.iter().try_for_each(|region| write!(out, " in {region}"))?;
        self.key
            .iter()
            .try_for_each(|(name, value)| write!(out, " {name}={}", value.as_deref().unwrap_or("(none)")))
    }
}

#[derive(Debug)]
pub enum Match {
    Bucket {
        name: BucketName,
        limit: Limit,
        tokens: i64,
    },
    /// `on_missing: refuse`.
    Missing,
}

/// What is enforced. Shadow rules never change a verdict, so they are not here.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    rules: BTreeMap<String, Value>,
    templates: BTreeMap<String, Value>,
    tenants: BTreeMap<String, Value>,
    dimensions: BTreeMap<String, Value>,
    /// Oldest first.
    pub overrides: Vec<Override>,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(values) => values,
        one => std::slice::from_ref(one),
    }
}

fn is_word(value: &Value, word: &str) -> bool {
    text(value).replace(['-', ' '], "_").eq_ignore_ascii_case(word)
}

fn fits(pattern: &str, value: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == value,
        Some((head, tail)) => value.strip_prefix(head).is_some_and(|rest| {
            (0..=rest.len()).filter_map(|skip| rest.get(skip..)).any(|rest| fits(tail, rest))
        }),
    }
}

/// A limit as written, before the defaults.
#[derive(Clone, Copy)]
struct Written {
    /// `None` is unlimited.
    rate: Option<(f64, Period)>,
    burst: Option<f64>,
    algorithm: Option<Algorithm>,
    is_global: Option<bool>,
}

impl Written {
    fn read(value: &Value) -> Result<Self> {
        let limit = if value.is_object() { &value["limit"] } else { value };
        if limit.is_object() {
            return Self::read(limit);
        }
        let rate = (!is_word(limit, "unlimited")).then(|| {
            count_per_period(&text(limit))
                .with_context(|| format!("the oracle cannot read the limit {limit}"))
        });
        let algorithms = [
            ("token_bucket", Algorithm::TokenBucket),
            ("fixed_window", Algorithm::FixedWindow),
            ("sliding_window", Algorithm::SlidingWindow),
        ];
        Ok(Self {
            rate: rate.transpose()?,
            burst: count(&text(&value["burst"])),
            algorithm: algorithms.iter().find(|(word, _)| is_word(&value["algorithm"], word)).map(|it| it.1),
            is_global: (!value["scope"].is_null()).then(|| is_word(&value["scope"], "global")),
        })
    }

    fn replace_with(&mut self, winner: &Value) -> Result<()> {
        if !winner.is_null() {
            let winner = Self::read(winner)?;
            *self = Self {
                algorithm: winner.algorithm.or(self.algorithm),
                is_global: winner.is_global.or(self.is_global),
                ..winner
            };
        }
        Ok(())
    }
}

impl Rules {
    /// Adds what the file defines, replacing anything of the same name.
    pub fn apply(&mut self, file: &RuleFile) {
        for document in &file.documents {
            let kinds = [
                ("rules", &mut self.rules),
                ("templates", &mut self.templates),
                ("tenants", &mut self.tenants),
            ];
            for (kind, known) in kinds {
                let items = list(&document[kind]).iter().filter(|item| !is_word(&item["mode"], "shadow"));
                known.extend(items.map(|item| (text(&item["name"]), item.clone())));
            }
            self.dimensions.extend(document["dimensions"].as_object().cloned().unwrap_or_default());
        }
        self.tenants = std::mem::take(&mut self.tenants)
            .into_iter()
            .map(|(name, tenant)| (self.normal("tenant", &name), tenant))
            .collect();
    }

    pub fn matches(&self, call: &Call, region: Option<Region>) -> Result<Vec<Match>> {
        let mut matches = Vec::new();
        for (name, rule) in
            self.rules.iter().filter(|(_, rule)| self.applies(rule, call, region.unwrap_or_default()))
        {
            let value_of = |dimension: &str| Some(self.normal(dimension, value(call, dimension)?));
            let key: Vec<_> =
                list(&rule["per"]).iter().map(|name| (text(name), value_of(&text(name)))).collect();
            if key.iter().any(|(_, value)| value.is_none()) && !is_word(&rule["on_missing"], "share") {
                matches.extend(is_word(&rule["on_missing"], "refuse").then_some(Match::Missing));
                continue;
            }
            let Some((limit, is_global)) = self.limit(name, rule, &key, call)? else { continue };
            let unit = rule["unit"].as_str().unwrap_or("requests").to_owned();
            let named = call.costs.iter().find(|(name, _)| *name == unit).map_or(0, |cost| cost.1);
            let tokens = if unit == "requests" { call.cost } else { named };
            let name = BucketName {
                rule: name.clone(),
                key,
                region: region.filter(|_| !is_global),
                unit,
                algorithm: limit.algorithm,
            };
            matches.push(Match::Bucket { name, limit, tokens });
        }
        Ok(matches)
    }

    fn applies(&self, rule: &Value, call: &Call, here: Region) -> bool {
        let api_fits =
            |pattern: &Value| fits(&text(pattern).to_ascii_lowercase(), &call.api.to_ascii_lowercase());
        let holds = |clause: &Value| {
            clause.as_object().into_iter().flatten().all(|(dimension, patterns)| {
                let fits =
                    |value| list(patterns).iter().any(|pattern| self.fits(dimension, &text(pattern), value));
                value(call, dimension).is_some_and(fits)
            })
        };
        let (apis, when, regions) = (list(&rule["api"]), list(&rule["when"]), list(&rule["regions"]));
        text(&rule["service"]) == call.service
            && (regions.is_empty() || regions.iter().any(|region| text(region) == here.to_string()))
            && (apis.is_empty() || apis.iter().any(api_fits))
            && (when.is_empty() || when.iter().any(holds))
            && !list(&rule["unless"]).iter().any(holds)
    }

    fn kind(&self, dimension: &str) -> &Value {
        self.dimensions.get(dimension).unwrap_or(&Value::Null)
    }

    fn address(&self, dimension: &str, value: &str) -> Option<IpAddr> {
        let address: IpAddr = value.parse().ok().filter(|_| is_word(&self.kind(dimension)["type"], "ip"))?;
        Some(address.to_canonical())
    }

    fn fits(&self, dimension: &str, pattern: &str, value: &str) -> bool {
        let network = pattern.parse::<IpNet>().or_else(|_| pattern.parse::<IpAddr>().map(IpNet::from));
        match (self.address(dimension, value), network) {
            (Some(address), Ok(network)) => network.contains(&address),
            _ => fits(&self.normal(dimension, pattern), &self.normal(dimension, value)),
        }
    }

    /// The spelling that all values of one bucket share.
    fn normal(&self, dimension: &str, value: &str) -> String {
        let kind = self.kind(dimension);
        if let Some(address) = self.address(dimension, value) {
            let (setting, usual) = if address.is_ipv4() { ("v4_prefix", 32) } else { ("v6_prefix", 64) };
            let network = IpNet::new(address, kind[setting].as_u64().unwrap_or(usual) as u8);
            return network.map_or_else(|_| value.into(), |network| network.trunc().to_string());
        }
        if is_word(&kind["fold_case"], "true") { value.to_lowercase() } else { value.into() }
    }

    fn limit(
        &self,
        name: &str,
        rule: &Value,
        key: &[(String, Option<String>)],
        call: &Call,
    ) -> Result<Option<(Limit, bool)>> {
        let in_key =
            |dimension: &str| key.iter().find(|part| part.0 == dimension).and_then(|part| part.1.as_ref());
        let mut written = Written::read(rule)?;
        if let Some(tenant) = in_key("tenant") {
            let tenant = self.tenants.get(tenant);
            let template = match tenant {
                Some(tenant) => Some(text(&tenant["template"])),
                None => value(call, "template").map(str::to_owned),
            };
            if let Some(template) = template.and_then(|template| self.templates.get(&template)) {
                written.replace_with(&template["limits"][name])?;
            }
            written.replace_with(&tenant.unwrap_or(&Value::Null)["overrides"][name])?;
        }

        let covers = |it: &&Override| {
            it.rule == name
                && it.key.iter().all(|(name, value)| in_key(name) == Some(&self.normal(name, value)))
        };
        match self.overrides.iter().filter(covers).max_by_key(|it| it.key.len()) {
            Some(Override { limit: Some(limit), .. }) => {
                written.replace_with(&Value::from(limit.as_str()))?
            }
            Some(Override { multiply: Some(factor), .. }) => {
                let scale =
                    |tokens: f64| (tokens * factor + 1e-6).floor().max(f64::from(tokens * factor > 0.0));
                written.rate = written.rate.map(|(count, period)| (scale(count), period));
                written.burst = written.burst.map(scale);
            }
            Some(_) => written.rate = None,
            None => {}
        }

        Ok(written.rate.map(|(count, period)| {
            let is_quota = period.nominal() >= 86_400 * SECOND;
            let usual = if is_quota { Algorithm::FixedWindow } else { Algorithm::TokenBucket };
            let algorithm = written.algorithm.unwrap_or(usual);
            let burst = written.burst.filter(|_| algorithm == Algorithm::TokenBucket).unwrap_or(count);
            let closed = is_word(&rule["on_outage"], "closed");
            let limit =
                Limit { count: count.round() as u64, burst: burst.round() as u64, period, algorithm, closed };
            (limit, written.is_global.unwrap_or(is_quota))
        }))
    }
}

fn value<'a>(call: &'a Call, dimension: &str) -> Option<&'a str> {
    call.dimensions.iter().find(|(name, _)| name == dimension).map(|(_, value)| value.as_str())
}
