//! `/v1/forward-auth`, which nginx, Traefik and Caddy call with a client's headers before they proxy.
//!
//! Those proxies can be given little more than a URL, so its query says how to read the headers.

use std::borrow::Cow;

use allot_edge::{HttpApi, Limiter, Protocol, Reply, Request};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use smallvec::SmallVec;

use crate::http::{Failure, refuse_web_pages};

/// What the query and the headers come to.
#[derive(Debug, PartialEq)]
struct Call<'a> {
    service: Cow<'a, str>,
    api: Option<Cow<'a, str>>,
    dimensions: Vec<(String, Cow<'a, str>)>,
    cost: u64,
    costs: Vec<(String, u64)>,
    /// nginx passes on only 401 and 403, and turns any other refusal into a 500.
    refusal_status: Option<StatusCode>,
}

pub(crate) async fn forward_auth(State(limiter): State<Limiter>, parts: Parts) -> Result<Response, Failure> {
    // A proxy passes on its client's Origin and Host. It also adds these, which a page of another site cannot.
    if !["x-forwarded-for", "x-forwarded-uri"].iter().any(|name| parts.headers.contains_key(*name)) {
        refuse_web_pages(&parts)?;
    }
    let call = Call::read(parts.uri.query().unwrap_or_default(), &parts.headers).map_err(Failure::invalid)?;
    let dimensions: SmallVec<[_; 8]> =
        call.dimensions.iter().map(|(name, value)| (&**name, &**value)).collect();
    let costs: SmallVec<[_; 2]> = call.costs.iter().map(|(unit, cost)| (&**unit, *cost)).collect();
    let request = Request::new(&call.service).dimensions(&dimensions).cost(call.cost).costs(&costs);
    let api = match &call.api {
        Some(name) => HttpApi::named(name),
        None => forwarded_api(&parts.headers).map_err(Failure::invalid)?,
    };
    let explained = limiter.begin(&api.requests(request).map_err(Failure::invalid)?).await;
    if let Some(reply) = Reply::refusal(&explained, Protocol::Http) {
        return Err(Failure(Box::new(Reply {
            status: call.refusal_status.unwrap_or(reply.status),
            ..reply
        })));
    }
    let mut response = Response::default();
    explained.headers().append_to(response.headers_mut());
    Ok(response)
}

fn forwarded_api(headers: &HeaderMap) -> Result<HttpApi, &'static str> {
    match (headers.get("x-forwarded-method"), headers.get("x-forwarded-uri")) {
        (Some(method), Some(uri)) => Ok(HttpApi::new(method.as_bytes(), uri.as_bytes())),
        _ => Err("the proxy must set X-Forwarded-Method and X-Forwarded-Uri, or give `api` in the query"),
    }
}

impl<'a> Call<'a> {
    fn read(query: &'a str, headers: &'a HeaderMap) -> Result<Self, String> {
        let mut call = Self {
            service: Cow::default(),
            api: None,
            dimensions: Vec::new(),
            cost: 1,
            costs: Vec::new(),
            refusal_status: None,
        };
        for (key, source) in form_urlencoded::parse(query.as_bytes()) {
            let value = resolve(source, headers);
            let number = |text: &str| {
                text.trim()
                    .parse::<u64>()
                    .map_err(|_| format!("`{key}` must be a whole number, zero or more"))
            };
            match (key.split_once('.').unwrap_or((&key, "")), value) {
                (("service" | "api" | "cost", "") | ("dimensions" | "costs", _), None) => {}
                (("service", ""), Some(value)) => call.service = value,
                (("api", ""), value) => call.api = value,
                (("cost", ""), Some(value)) => call.cost = number(&value)?,
                (("dimensions", name), Some(value)) => call.dimensions.push((name.to_owned(), value)),
                (("costs", unit), Some(value)) => call.costs.push((unit.to_owned(), number(&value)?)),
                (("refusal_status", ""), value) => {
                    let status = value.and_then(|value| value.parse::<StatusCode>().ok());
                    let status = status.filter(|status| status.is_client_error() || status.is_server_error());
                    call.refusal_status = Some(status.ok_or("`refusal_status` must be from 400 to 599")?);
                }
                _ => {
                    return Err(format!(
                        "unknown parameter {key:?}; the parameters are service, api, dimensions.NAME, cost, \
                         costs.UNIT and refusal_status"
                    ));
                }
            }
        }
        Ok(call)
    }
}

/// `header:NAME`, `from:client_address`, or else the text itself.
fn resolve<'a>(source: Cow<'a, str>, headers: &'a HeaderMap) -> Option<Cow<'a, str>> {
    if source == "from:client_address" {
        // Each proxy appends its peer, so only the last address is not the client's own word.
        let addresses = headers.get_all("x-forwarded-for").iter().next_back()?;
        let last = addresses.as_bytes().rsplit(|byte| *byte == b',').next()?;
        return Some(String::from_utf8_lossy(last.trim_ascii()));
    }
    match source.strip_prefix("header:") {
        Some(name) => headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes())),
        None => Some(source),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_query_maps_headers_to_a_request() {
        let mut headers = HeaderMap::new();
        headers.insert("x-tenant", "contoso".parse().unwrap());
        headers.insert("x-tokens", "12".parse().unwrap());
        headers.append("x-forwarded-for", "192.0.2.1".parse().unwrap());
        headers.append("x-forwarded-for", "192.0.2.2, 192.0.2.3".parse().unwrap());
        let query = "service=llm&dimensions.tenant=header:X-Tenant&dimensions.user=header:x-user\
            &dimensions.ip=from:client_address&dimensions.plan=free+tier&cost=header:x-cost\
            &costs.tokens=header:x-tokens&refusal_status=403";
        let dimensions = [("tenant", "contoso"), ("ip", "192.0.2.3"), ("plan", "free tier")];
        let expected = Call {
            service: "llm".into(),
            api: None,
            dimensions: dimensions.map(|(name, value)| (name.into(), value.into())).into(),
            cost: 1,
            costs: vec![("tokens".into(), 12)],
            refusal_status: Some(StatusCode::FORBIDDEN),
        };
        assert_eq!(Call::read(query, &headers), Ok(expected));
    }

    #[test]
    fn a_mistake_in_the_query_is_named() {
        for (query, cause) in [
            ("service=s&tenant=header:x-tenant", r#"unknown parameter "tenant""#),
            ("service=s&cost=-1", "`cost` must be a whole number"),
            ("service=s&refusal_status=200", "`refusal_status` must be from 400 to 599"),
        ] {
            assert!(Call::read(query, &HeaderMap::new()).unwrap_err().starts_with(cause), "{query}");
        }
    }
}
