//! What one of Envoy's descriptors asks for.

use std::borrow::Cow;

use allot_edge::{HttpApi, InvalidRequest, Protocol, Request};
use allot_proto::envoy::RateLimitDescriptor;
use smallvec::SmallVec;

use crate::bounds::MAX_DESCRIPTORS;

/// A mistake in Envoy's configuration, which no client can cause or mend.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Misconfigured {
    #[error("the call has no domain; set `domain` in Envoy's ratelimit filter to the name of the service")]
    NoDomain,
    #[error(
        "a descriptor has a limit override, which Allot does not apply; remove `limit` from Envoy's \
         rate_limits, and set the limit with a template or a tenant override"
    )]
    LimitOverride,
    #[error(
        "unknown descriptor key {0:?}; the keys that start with `allot.` are allot.method, allot.path, \
         allot.content_type, allot.unit and allot.charge"
    )]
    UnknownSetting(String),
    #[error("the only value of the descriptor key allot.charge is `afterwards`")]
    UnknownCharge,
    #[error("the call has {0} descriptors, and the most allowed is {MAX_DESCRIPTORS}")]
    TooManyDescriptors(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hits {
    Check(u64),
    /// A refund, or a charge for work that is done. Neither can be refused.
    Adjust(i64),
}

#[derive(Debug)]
pub(crate) struct Descriptor<'a> {
    pub hits: Hits,
    pub protocol: Option<Protocol>,
    api: HttpApi,
    dimensions: SmallVec<[(Cow<'a, str>, Cow<'a, str>); 4]>,
    /// `None` for requests.
    unit: Option<Cow<'a, str>>,
}

impl<'a> Descriptor<'a> {
    pub(crate) fn read(wire: &'a RateLimitDescriptor, default_hits: u32) -> Result<Self, Misconfigured> {
        if wire.limit.is_some() {
            return Err(Misconfigured::LimitOverride);
        }
        let text = String::from_utf8_lossy;
        let (mut api, mut method, mut path) = (None, &b""[..], None);
        let (mut protocol, mut unit, mut is_afterwards) = (None, None, false);
        let mut dimensions = SmallVec::new();
        for entry in &wire.entries {
            let value = &entry.value[..];
            match &entry.key[..] {
                b"api" => api = api.or(Some(value)),
                b"allot.method" => method = value,
                b"allot.path" => path = Some(value),
                b"allot.content_type" => protocol = Some(Protocol::of(value)),
                b"allot.unit" => unit = (value != b"requests").then(|| text(value)),
                b"allot.charge" if value == b"afterwards" => is_afterwards = true,
                b"allot.charge" => return Err(Misconfigured::UnknownCharge),
                key if key.starts_with(b"allot.") => {
                    return Err(Misconfigured::UnknownSetting(text(key).into()));
                }
                key => dimensions.push((text(key), text(value))),
            }
        }
        let api = match (api, path) {
            (None, Some(path)) => HttpApi::new(method, path),
            (api, _) => read_api(api.unwrap_or_default()),
        };
        let count = wire.hits_addend.unwrap_or(default_hits.max(1).into());
        let signed = i64::try_from(count).unwrap_or(i64::MAX);
        let hits = match (wire.is_negative_hits, is_afterwards) {
            (true, _) => Hits::Adjust(-signed),
            (false, true) => Hits::Adjust(signed),
            (false, false) => Hits::Check(count),
        };
        Ok(Self { hits, protocol, api, dimensions, unit })
    }

    /// Borrows the text, in the form that a [`Request`] needs it.
    pub(crate) fn lend<Cost: Copy + Default>(&self, cost: Cost) -> Lent<'_, Cost> {
        Lent {
            api: &self.api,
            dimensions: self.dimensions.iter().map(|(name, value)| (&**name, &**value)).collect(),
            cost: if self.unit.is_none() { cost } else { Cost::default() },
            cost_in_unit: self.unit.as_deref().map(|unit| (unit, cost)),
        }
    }
}

/// An API that Envoy made from a method and a path is spelled as the client chose.
fn read_api(api: &[u8]) -> HttpApi {
    let method_len = api.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    match api.split_at(method_len) {
        (method, [b' ', path @ ..]) if path.starts_with(b"/") => HttpApi::new(method, path),
        (b"", path @ [b'/', ..]) => HttpApi::new(b"", path),
        _ => HttpApi::named(&String::from_utf8_lossy(api)),
    }
}

pub(crate) struct Lent<'a, Cost> {
    api: &'a HttpApi,
    dimensions: SmallVec<[(&'a str, &'a str); 4]>,
    cost: Cost,
    cost_in_unit: Option<(&'a str, Cost)>,
}

impl<Cost: Copy + Default> Lent<'_, Cost> {
    pub(crate) fn requests<'a>(
        &'a self,
        service: &'a str,
    ) -> Result<SmallVec<[Request<'a, Cost>; 2]>, InvalidRequest> {
        let (dimensions, costs) = (&self.dimensions[..], self.cost_in_unit.as_slice());
        self.api.requests(Request { service, api: "", dimensions, cost: self.cost, costs, peek: false })
    }
}

#[cfg(test)]
mod tests {
    use allot_proto::envoy::Entry;
    use allot_proto::envoy::rate_limit_descriptor::RateLimitOverride;

    use super::*;

    fn wire(entries: &[(&'static str, &'static str)]) -> RateLimitDescriptor {
        let entries = entries.iter().map(|&(key, value)| Entry { key: key.into(), value: value.into() });
        RateLimitDescriptor { entries: entries.collect(), ..RateLimitDescriptor::default() }
    }

    #[test]
    fn the_cost_is_the_descriptors_or_else_the_calls() {
        for (own, default, is_negative_hits, expected) in [
            (None, 0, false, Hits::Check(1)),
            (None, 5, false, Hits::Check(5)),
            (Some(0), 5, false, Hits::Check(0)),
            (Some(7), 5, false, Hits::Check(7)),
            (Some(7), 0, true, Hits::Adjust(-7)),
            (Some(u64::MAX), 0, true, Hits::Adjust(-i64::MAX)),
        ] {
            let wire = RateLimitDescriptor { hits_addend: own, is_negative_hits, ..wire(&[]) };
            assert_eq!(Descriptor::read(&wire, default).unwrap().hits, expected);
        }
        let late = wire(&[("allot.charge", "afterwards")]);
        assert_eq!(Descriptor::read(&late, 3).unwrap().hits, Hits::Adjust(3));
    }

    #[test]
    fn an_api_that_is_a_path_is_normalised_and_any_other_is_kept() {
        for (entries, expected) in [
            (&[("api", "GET //a/%62?c")][..], "GET /a/b"),
            (&[("api", "//a/%62?c")], "/a/b"),
            (&[("api", "List users?")], "List users?"),
            (&[("allot.method", "PUT"), ("allot.path", "/a?b")], "PUT /a"),
            (&[("tenant", "t")], ""),
        ] {
            let wire = wire(entries);
            assert!(Descriptor::read(&wire, 0).unwrap().api.readings().eq([expected]), "{entries:?}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        let overridden = RateLimitDescriptor { limit: Some(RateLimitOverride::default()), ..wire(&[]) };
        for (wire, expected) in [
            (overridden, Misconfigured::LimitOverride),
            (wire(&[("allot.charge", "later")]), Misconfigured::UnknownCharge),
            (wire(&[("allot.units", "tokens")]), Misconfigured::UnknownSetting("allot.units".into())),
        ] {
            assert_eq!(Descriptor::read(&wire, 0).unwrap_err(), expected);
        }
    }
}
