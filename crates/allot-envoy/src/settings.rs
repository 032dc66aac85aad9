//! The filter's `filter_config`, and a route's.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use allot_edge::Request;
use allot_net::Address;
use jiff::fmt::serde::unsigned_duration;
use serde::Deserialize;
use serde_json::Value;

/// How to read a request. A route's settings replace the filter's one by one, and so do their maps' entries.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    edge: Option<EdgeSettings>,
    pub disabled: Option<bool>,
    pub service: Option<Source>,
    /// The method and the path, if this is absent or the request lacks it.
    pub api: Option<Source>,
    #[serde(default)]
    pub dimensions: BTreeMap<String, Source>,
    pub cost: Option<Source>,
    #[serde(default)]
    pub costs: BTreeMap<String, Source>,
    /// By unit, what the request really cost. It is read when the stream ends, and settles the estimate.
    #[serde(default)]
    pub actual_costs: BTreeMap<String, Source>,
}

/// Filters with equal settings share one edge.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EdgeSettings {
    #[serde(deserialize_with = "addresses")]
    pub addr: Vec<Address>,
    pub name: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub tls: Option<allot_tls::Files>,
    #[serde(default, with = "unsigned_duration::friendly::compact::optional")]
    pub ask_timeout: Option<Duration>,
    #[serde(default, with = "unsigned_duration::friendly::compact::optional")]
    pub startup_wait: Option<Duration>,
}

/// Where a value comes from. Anything but a map is a constant.
#[derive(Debug, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case", deny_unknown_fields)]
pub enum Source {
    #[serde(skip)]
    Constant(String),
    Header(String),
    From(Property),
    /// Counted from one.
    PathSegment(NonZeroUsize),
    Metadata {
        namespace: String,
        key: String,
    },
    RouteMetadata {
        namespace: String,
        key: String,
    },
    FilterState(String),
    ResponseHeader(String),
    ResponseTrailer(String),
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Property {
    Method,
    Path,
    Route,
    ClientAddress,
    ForwardedAddress,
    PeerIdentity,
    RequestBytes,
    ResponseBytes,
}

impl Settings {
    pub fn of_filter(json: &[u8]) -> Result<(Self, EdgeSettings), String> {
        let mut settings = Self::parse(json)?;
        let edge = settings.edge.take().ok_or("`edge` is missing; add `edge: {addr: [HOST:PORT]}`")?;
        if settings.service.is_none() {
            return Err("`service` is missing; name the service whose rules apply".to_owned());
        }
        Ok((settings, edge))
    }

    pub fn of_route(json: &[u8]) -> Result<Self, String> {
        let settings = Self::parse(json)?;
        match settings.edge {
            Some(_) => Err("a route cannot set `edge`; set it on the filter".to_owned()),
            None => Ok(settings),
        }
    }

    fn parse(json: &[u8]) -> Result<Self, String> {
        // A position in the JSON that Envoy wrote would mean nothing to the reader, and a `Value` has none.
        let value: Value = serde_json::from_slice(json).map_err(|error| {
            format!("it must be JSON in a StringValue, or (but for a route in Envoy 1.38) a Struct: {error}")
        })?;
        let settings: Self = serde_path_to_error::deserialize(value).map_err(|error| error.to_string())?;
        settings.check()?;
        Ok(settings)
    }

    fn check(&self) -> Result<(), String> {
        let costs = || self.cost.iter().chain(self.costs.values());
        let mut at_request =
            self.service.iter().chain(&self.api).chain(self.dimensions.values()).chain(costs());
        if at_request.any(Source::is_known_late) {
            return Err("only `actual_costs` can read a response or the size of a body".to_owned());
        }
        for source in costs().chain(self.actual_costs.values()) {
            if let Source::Constant(text) = source
                && text.parse::<u64>().is_err()
            {
                return Err(format!("the cost {text:?} is not a whole number, zero or more"));
            }
        }
        // What would make every request invalid is better refused now.
        let dimensions: Vec<_> = self.dimensions.keys().map(|name| (name.as_str(), "")).collect();
        let costs: Vec<_> = self.costs.keys().map(|unit| (unit.as_str(), 0)).collect();
        let service = if let Some(Source::Constant(name)) = &self.service { name } else { "any" };
        Request::new(service)
            .dimensions(&dimensions)
            .costs(&costs)
            .validate()
            .map_err(|error| error.to_string())
    }
}

impl Source {
    const fn is_known_late(&self) -> bool {
        matches!(
            self,
            Self::ResponseHeader(_)
                | Self::ResponseTrailer(_)
                | Self::From(Property::RequestBytes | Property::ResponseBytes)
        )
    }
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self::Constant(text)),
            value @ (Value::Number(_) | Value::Bool(_)) => Ok(Self::Constant(value.to_string())),
            value => Self::deserialize(value).map_err(serde::de::Error::custom),
        }
    }
}

/// A list, or one string with commas as `--addr` takes it. The order means nothing.
fn addresses<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Address>, D::Error> {
    let list = match Value::deserialize(deserializer)? {
        Value::String(text) => text.split(',').collect(),
        list => list,
    };
    let mut addresses = Vec::<Address>::deserialize(list).map_err(serde::de::Error::custom)?;
    if addresses.is_empty() {
        return Err(serde::de::Error::custom("list at least one node"));
    }
    addresses.sort();
    Ok(addresses)
}
