//! What a client of a protected service gets in place of the service's own reply.

use std::fmt::Display;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::headers::ceil_millis;
use crate::{Explained, Headers, Reason, Refusal};

const PROBLEM_JSON: &str = "application/problem+json";
const ESCAPED_IN_GRPC_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

/// What the client speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Grpc,
    /// A proxy asks for a client that it does not describe. The reply is HTTP's, with gRPC's retry hint too.
    Unknown,
}

impl Protocol {
    /// Reads a request's `content-type`, which is empty if it has none.
    pub fn of(content_type: &[u8]) -> Self {
        match content_type.strip_prefix(b"application/grpc") {
            Some([] | [b'+', ..]) => Self::Grpc,
            _ => Self::Http,
        }
    }
}

/// A refusal, in the form that Envoy takes for a local reply: for a gRPC client the body is the status
/// message, and the headers hold the status. [`Reply::into_response`] gives what goes on the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: Headers,
    pub body: String,
}

/// RFC 9457, with the fields of a check's answer as extensions.
#[derive(Default, Serialize)]
struct Problem<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    title: &'static str,
    status: u16,
    detail: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
    #[serde(rename = "violated-policies", skip_serializing_if = "Option::is_none")]
    violated_policies: Option<[&'a str; 1]>,
}

impl Reply {
    /// 429, or `RESOURCE_EXHAUSTED` with a retry hint. `None` if the request was admitted.
    pub fn refusal(explained: &Explained, protocol: Protocol) -> Option<Self> {
        let refusal = explained.decision.refusal.as_ref()?;
        let status = StatusCode::TOO_MANY_REQUESTS;
        let detail = refusal.to_string();
        let retry_after_ms = refusal.retry_after.map(ceil_millis);
        let mut headers = explained.headers();
        if protocol != Protocol::Http {
            headers.start("grpc-retry-pushback-ms");
            match retry_after_ms {
                Some(ms) => headers.number(ms),
                // gRPC's way to say "do not retry".
                None => headers.text("-1"),
            };
        }
        if protocol == Protocol::Grpc {
            if let Some(wait) = refusal.retry_after {
                let hint = ErrorDetails::with_retry_info(Some(wait));
                let status = Status::with_error_details(Code::ResourceExhausted, detail.as_str(), hint);
                headers.start("grpc-status-details-bin").text(&STANDARD_NO_PAD.encode(status.details()));
            }
            return Some(Self::grpc(status, headers, Code::ResourceExhausted, detail));
        }
        let problem = Problem {
            r#type: problem_type(refusal.reason),
            detail: &detail,
            rule: Some(&refusal.rule),
            reason: Some(refusal.reason.as_str()),
            retry_after_ms,
            violated_policies: Some([&refusal.rule]),
            ..Problem::default()
        };
        Some(Self::problem(status, headers, problem))
    }

    /// 400, or `INVALID_ARGUMENT`.
    pub fn invalid(cause: impl Display, protocol: Protocol) -> Self {
        match protocol {
            Protocol::Grpc => {
                let message = cause.to_string();
                Self::grpc(StatusCode::BAD_REQUEST, Headers::default(), Code::InvalidArgument, message)
            }
            Protocol::Http | Protocol::Unknown => Self::error(StatusCode::BAD_REQUEST, cause),
        }
    }

    /// Any other HTTP error, with a problem body.
    pub fn error(status: StatusCode, cause: impl Display) -> Self {
        Self::problem(
            status,
            Headers::default(),
            Problem { detail: &cause.to_string(), ..Problem::default() },
        )
    }

    fn problem(status: StatusCode, mut headers: Headers, problem: Problem<'_>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        let problem = Problem { title, status: status.as_u16(), ..problem };
        headers.start("content-type").text(PROBLEM_JSON);
        Self { status, headers, body: serde_json::to_string(&problem).expect("a problem is plain data") }
    }

    fn grpc(status: StatusCode, mut headers: Headers, code: Code, message: String) -> Self {
        headers.start("grpc-status").number(code as u64);
        Self { status, headers, body: message }
    }

    /// For a gRPC client this is a trailers-only reply.
    pub fn into_response(self) -> Response<Full<Bytes>> {
        let mut response = Response::<Full<Bytes>>::default();
        self.headers.append_to(response.headers_mut());
        if self.headers.get("grpc-status").is_some() {
            let message = utf8_percent_encode(&self.body, ESCAPED_IN_GRPC_MESSAGE).to_string();
            let message = HeaderValue::try_from(message).expect("percent-encoding leaves printable ASCII");
            response.headers_mut().insert("grpc-message", message);
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        } else {
            *response.status_mut() = self.status;
            *response.body_mut() = self.body.into();
        }
        response
    }
}

/// The types that the RateLimit headers' draft registers.
const fn problem_type(reason: Reason) -> Option<&'static str> {
    match reason {
        Reason::Limit | Reason::CostTooLarge => {
            Some("https://iana.org/assignments/http-problem-types#quota-exceeded")
        }
        Reason::Outage => Some("https://iana.org/assignments/http-problem-types#temporary-reduced-capacity"),
        Reason::MissingDimension => None,
    }
}

impl Explained {
    /// What a proxy's access log can show: `verdict`, and where they apply `rule`, `reason`, `outage`,
    /// `shadow_verdict` and `shadow_rule`.
    pub fn log_fields(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let refusal = self.decision.refusal.as_ref();
        let fields = [
            ("verdict", Some(if refusal.is_some() { "refused" } else { "allowed" })),
            ("rule", refusal.map(|refusal| refusal.rule.as_str())),
            ("reason", refusal.map(|refusal| refusal.reason.as_str())),
            ("outage", self.decision.outage.then_some("true")),
            ("shadow_verdict", self.shadow_refusal.is_some().then_some("refused")),
            ("shadow_rule", self.shadow_refusal.as_deref()),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cause = match self.reason {
            Reason::Limit => "its limit is reached",
            Reason::Outage => "its limit cannot be checked just now",
            Reason::MissingDimension => "the request lacks a dimension that it counts by",
            Reason::CostTooLarge => "the request costs more than it ever allows at once",
        };
        write!(f, "refused by rule {}: {cause}", self.rule.escape_debug())?;
        match self.retry_after {
            Some(wait) => write!(f, "; retry in {} ms", ceil_millis(wait)),
            None => f.write_str("; a retry will not help"),
        }
    }
}

impl std::error::Error for Refusal {}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http_body::Body as _;
    use serde_json::{Value, json};

    use super::*;
    use crate::headers::tests::{quota, refused_by};

    #[test]
    fn an_http_refusal_is_a_problem() {
        let explained = refused_by(quota("größe", 5, 0, 1500), Reason::Limit, Some(1500));
        let reply = Reply::refusal(&explained, Protocol::Http).unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&reply.body).unwrap(),
            json!({
                "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
                "title": "Too Many Requests",
                "status": 429,
                "detail": "refused by rule größe: its limit is reached; retry in 1500 ms",
                "allowed": false,
                "rule": "größe",
                "reason": "limit",
                "retry_after_ms": 1500,
                "violated-policies": ["größe"],
            })
        );
        let response = reply.into_response();
        assert_eq!(response.status(), 429);
        assert_eq!(response.headers()["content-type"], PROBLEM_JSON);
        assert!(response.headers().keys().all(|name| !name.as_str().starts_with("grpc")));
    }

    #[test]
    fn a_grpc_refusal_is_trailers_only_with_both_hints() {
        let explained = refused_by(quota("größe", 5, 0, 1500), Reason::Limit, Some(1500));
        let response = Reply::refusal(&explained, Protocol::Grpc).unwrap().into_response();
        assert_eq!(response.status(), 200);
        assert!(response.body().is_end_stream());
        assert_eq!(response.headers()["grpc-retry-pushback-ms"], "1500");
        let status = Status::from_header_map(response.headers()).unwrap();
        assert_eq!(status.code(), Code::ResourceExhausted);
        assert!(status.message().contains("größe"));
        assert_eq!(status.get_details_retry_info().unwrap().retry_delay, Some(Duration::from_millis(1500)));
    }

    #[test]
    fn a_hopeless_grpc_call_is_told_not_to_retry() {
        let explained = refused_by(quota("r", 5, 5, 0), Reason::CostTooLarge, None);
        let headers = Reply::refusal(&explained, Protocol::Grpc).unwrap().headers;
        assert_eq!(headers.get("grpc-retry-pushback-ms"), Some("-1"));
        assert_eq!(headers.get("grpc-status-details-bin"), None);
    }

    #[test]
    fn only_native_grpc_counts_as_grpc() {
        assert_eq!(Protocol::of(b"application/grpc"), Protocol::Grpc);
        assert_eq!(Protocol::of(b"application/grpc+proto"), Protocol::Grpc);
        assert_eq!(Protocol::of(b"application/grpc-web"), Protocol::Http);
        assert_eq!(Protocol::of(b""), Protocol::Http);
    }
}
