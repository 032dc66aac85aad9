//! Keeps web pages away from an API that trusts whoever can reach it.
//!
//! A page that is open in a browser on the same machine can send requests to loopback ports. The browser
//! names the page in `Origin`, and if the page has pointed its own domain at loopback, in `Host`.

use http::Version;
use http::header::{HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;

use crate::Peer;
use crate::address::is_loopback_host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this request comes from a page of another site")]
    ForeignOrigin,
    #[error("this port has no authentication, so the Host header must be localhost or a loopback address")]
    ForeignHost,
}

fn host(request: &Parts) -> Option<&str> {
    let header = || request.headers.get(HOST).map(|host| host.to_str().unwrap_or_default());
    request.uri.authority().map(Authority::as_str).or_else(header)
}

/// Refuses a request that a page of another site made.
pub fn check_origin(request: &Parts) -> Result<(), Refusal> {
    let Some(origin) = request.headers.get(ORIGIN) else { return Ok(()) };
    let site = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, site)| site);
    let is_same = site.zip(host(request)).is_some_and(|(site, host)| site.eq_ignore_ascii_case(host));
    if is_same { Ok(()) } else { Err(Refusal::ForeignOrigin) }
}

/// Refuses a request that reached a plain loopback port under a name that is not loopback's. Browsers speak
/// HTTP/2 only over TLS, so gRPC clients and proxies may use any name.
pub fn check_host(request: &Parts) -> Result<(), Refusal> {
    let is_exposed = request.version < Version::HTTP_2
        && request.extensions.get::<Peer>().is_some_and(|peer| peer.is_plain_loopback);
    let is_local = |host: &str| {
        let name = host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _port)| name);
        is_loopback_host(name.trim_matches(['[', ']']))
    };
    if !is_exposed || host(request).is_none_or(is_local) { Ok(()) } else { Err(Refusal::ForeignHost) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ports_own_pages_get_through() {
        for (host, origin, expected) in [
            ("127.0.0.1:7401", None, Ok(())),
            ("LocalHost", None, Ok(())),
            ("[::1]", None, Ok(())),
            ("[::1]:7401", Some("http://[::1]:7401"), Ok(())),
            ("127.0.0.1:7401", Some("https://example.com"), Err(Refusal::ForeignOrigin)),
            ("127.0.0.1:7401", Some("http://127.0.0.1:8080"), Err(Refusal::ForeignOrigin)),
            ("127.0.0.1:7401", Some("null"), Err(Refusal::ForeignOrigin)),
            ("example.com:7401", Some("http://example.com:7401"), Err(Refusal::ForeignHost)),
            ("localhost.example.com", None, Err(Refusal::ForeignHost)),
        ] {
            let peer = Peer { address: None, certificate_uris: None, is_plain_loopback: true };
            let (mut request, ()) =
                http::Request::get("/").header(HOST, host).extension(peer).body(()).unwrap().into_parts();
            request.headers.extend(origin.map(|origin| (ORIGIN, origin.parse().unwrap())));
            assert_eq!(
                check_origin(&request).and_then(|()| check_host(&request)),
                expected,
                "{host} {origin:?}"
            );
        }
    }
}
