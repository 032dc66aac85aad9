//! Reads what the limiter needs from a request, as the settings say.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::SocketAddr;

use allot_edge::{Check, HttpApi, InvalidRequest, Limiter, Request};
use smallvec::SmallVec;

use crate::abi::{Attribute, HeaderMap, MetadataSource, Stream};
use crate::settings::{Property, Settings, Source};

/// In `actual_costs`, the unit that `cost` is in.
const REQUESTS: &str = "requests";

/// Stands for every client whose socket has no IP address, or whose address this Envoy cannot tell apart
/// from `x-forwarded-for`. They share a bucket, where leaving the dimension out would skip the rule.
const UNKNOWN_ADDRESS: &str = "0.0.0.0";

#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error(transparent)]
    Request(#[from] InvalidRequest),
    #[error("the cost of the request is not a whole number, zero or more")]
    Cost,
}

/// A route's settings over the filter's.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub route: Option<&'a Settings>,
    pub filter: &'a Settings,
}

impl<'a> Layers<'a> {
    pub fn is_disabled(self) -> bool {
        self.one(|settings| &settings.disabled).is_some_and(|is_disabled| *is_disabled)
    }

    pub fn has_actual_costs(self) -> bool {
        self.all(|settings| &settings.actual_costs).next().is_some()
    }

    fn one<T>(self, field: fn(&Settings) -> &Option<T>) -> Option<&'a T> {
        self.route.and_then(|route| field(route).as_ref()).or(field(self.filter).as_ref())
    }

    fn all(
        self,
        field: fn(&Settings) -> &BTreeMap<String, Source>,
    ) -> impl Iterator<Item = (&'a String, &'a Source)> {
        let route = self.route.map(field);
        let is_inherited = move |name: &String| route.is_none_or(|route| !route.contains_key(name));
        route
            .into_iter()
            .flatten()
            .chain(field(self.filter).iter().filter(move |(name, _)| is_inherited(name)))
    }
}

pub struct Call<'a> {
    service: Cow<'a, str>,
    api: HttpApi,
    dimensions: SmallVec<[(Cow<'a, str>, Cow<'a, str>); 6]>,
    cost: u64,
    costs: SmallVec<[(Cow<'a, str>, u64); 2]>,
}

impl<'a> Call<'a> {
    pub fn read(stream: &'a Stream, layers: Layers<'a>) -> Result<Self, Invalid> {
        let text = |source: &'a Source| source.text(stream);
        let mut costs = SmallVec::new();
        for (unit, source) in layers.all(|settings| &settings.costs) {
            costs.extend(source.number(stream)?.map(|cost| (unit.into(), cost)));
        }
        let cost = layers.one(|settings| &settings.cost).map(|source| source.number(stream)).transpose()?;
        let dimensions = layers.all(|settings| &settings.dimensions);
        Ok(Self {
            service: layers.one(|settings| &settings.service).and_then(text).unwrap_or_default(),
            api: match layers.one(|settings| &settings.api).and_then(text) {
                Some(name) => HttpApi::named(&name),
                None => HttpApi::new(pseudo_header(stream, ":method"), pseudo_header(stream, ":path")),
            },
            dimensions: dimensions.filter_map(|(name, source)| Some((name.into(), text(source)?))).collect(),
            cost: cost.flatten().unwrap_or(1),
            costs,
        })
    }

    pub fn begin(&self, limiter: &Limiter) -> Result<Check, Invalid> {
        let costs: SmallVec<[_; 2]> = self.costs.iter().map(|(unit, cost)| (&**unit, *cost)).collect();
        let dimensions = self.lend_dimensions();
        let request = Request::new(&self.service).dimensions(&dimensions).cost(self.cost).costs(&costs);
        Ok(limiter.begin(&self.api.requests(request)?))
    }

    /// Charges or refunds the difference between each actual cost that is known and its estimate.
    pub fn settle(&self, stream: &Stream, layers: Layers<'_>, limiter: &Limiter) -> Result<(), Invalid> {
        let (mut cost, mut costs) = (0, SmallVec::<[_; 2]>::new());
        for (unit, source) in layers.all(|settings| &settings.actual_costs) {
            let Some(actual) = source.number(stream)? else { continue };
            let beyond = |estimate| actual.checked_signed_diff(estimate).ok_or(Invalid::Cost);
            if unit == REQUESTS {
                cost = beyond(self.cost)?;
            } else {
                let estimate = self.costs.iter().find(|(name, _)| name == unit).map_or(0, |(_, cost)| *cost);
                costs.push((unit.as_str(), beyond(estimate)?));
            }
        }
        let dimensions = self.lend_dimensions();
        let adjustment = Request::adjustment(&self.service).dimensions(&dimensions).cost(cost).costs(&costs);
        // It counts at once, and reaches the region whether or not anyone waits for that.
        drop(limiter.adjust(&self.api.requests(adjustment)?));
        Ok(())
    }

    /// Later filters and the router may change the headers that this borrows.
    pub fn into_owned(self) -> Call<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        Call {
            service: own(self.service),
            api: self.api,
            dimensions: self.dimensions.into_iter().map(|(name, value)| (own(name), own(value))).collect(),
            cost: self.cost,
            costs: self.costs.into_iter().map(|(unit, cost)| (own(unit), cost)).collect(),
        }
    }

    fn lend_dimensions(&self) -> SmallVec<[(&str, &str); 6]> {
        self.dimensions.iter().map(|(name, value)| (&**name, &**value)).collect()
    }
}

impl Source {
    fn text<'a>(&'a self, stream: &'a Stream) -> Option<Cow<'a, str>> {
        let bytes = match self {
            Self::Constant(text) => return Some(text.into()),
            Self::From(property) => return property.text(stream),
            Self::PathSegment(number) => {
                let path = path(stream);
                let segment = path.resolved().split('/').nth(number.get()).filter(|name| !name.is_empty());
                return segment.map(|name| name.to_owned().into());
            }
            Self::Header(name) => stream.header(HeaderMap::Request, name),
            Self::ResponseHeader(name) => stream.header(HeaderMap::Response, name),
            Self::ResponseTrailer(name) => stream.header(HeaderMap::ResponseTrailers, name),
            Self::Metadata { namespace, key } => {
                stream.text_metadata(MetadataSource::Dynamic, namespace, key)
            }
            Self::RouteMetadata { namespace, key } => {
                stream.text_metadata(MetadataSource::Route, namespace, key)
            }
            Self::FilterState(key) => stream.filter_state(key),
        };
        bytes.map(String::from_utf8_lossy)
    }

    fn number(&self, stream: &Stream) -> Result<Option<u64>, Invalid> {
        let metadata = match self {
            Self::Metadata { namespace, key } => {
                stream.number_metadata(MetadataSource::Dynamic, namespace, key)
            }
            Self::RouteMetadata { namespace, key } => {
                stream.number_metadata(MetadataSource::Route, namespace, key)
            }
            _ => None,
        };
        match metadata {
            Some(number) if number >= 0.0 && number.fract() == 0.0 => Ok(Some(number as u64)),
            Some(_) => Err(Invalid::Cost),
            None => self.text(stream).map(|text| text.trim().parse().map_err(|_| Invalid::Cost)).transpose(),
        }
    }
}

impl Property {
    fn text(self, stream: &Stream) -> Option<Cow<'_, str>> {
        let text = |attribute| stream.text_attribute(attribute).map(String::from_utf8_lossy);
        let number = |attribute| stream.number_attribute(attribute).map(|number| number.to_string().into());
        let source_address = || stream.text_attribute(Attribute::SourceAddress);
        match self {
            Self::Method => Some(String::from_utf8_lossy(pseudo_header(stream, ":method"))),
            Self::Path => Some(path(stream).resolved().to_ascii_lowercase().into()),
            Self::Route => text(Attribute::RouteName),
            Self::ClientAddress => {
                let unforwarded = || source_address().filter(|address| !address.ends_with(b":0"));
                Some(ip_of(stream.socket_peer().or_else(unforwarded)).into())
            }
            Self::ForwardedAddress => Some(ip_of(source_address()).into()),
            Self::PeerIdentity => [Attribute::PeerUriSan, Attribute::PeerDnsSan, Attribute::PeerSubject]
                .into_iter()
                .find_map(text),
            Self::RequestBytes => number(Attribute::RequestBodyBytes),
            Self::ResponseBytes => number(Attribute::ResponseBodyBytes),
        }
    }
}

fn pseudo_header<'a>(stream: &'a Stream, name: &str) -> &'a [u8] {
    stream.header(HeaderMap::Request, name).unwrap_or_default()
}

fn path(stream: &Stream) -> HttpApi {
    HttpApi::new(b"", pseudo_header(stream, ":path"))
}

/// Drops the port, which a client changes with every connection.
fn ip_of(address: Option<&[u8]>) -> &str {
    let address = address.and_then(|bytes| str::from_utf8(bytes).ok());
    let with_port =
        address.filter(|text| text.parse::<SocketAddr>().is_ok()).and_then(|text| text.rsplit_once(':'));
    with_port.map_or(UNKNOWN_ADDRESS, |(ip, _)| ip.trim_matches(['[', ']']))
}
