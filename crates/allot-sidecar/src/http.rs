//! The HTTP port: checks and adjustments in JSON, the probes and the metrics.

use std::collections::BTreeMap;
use std::fmt::Display;

use allot_edge::{Limiter, Protocol, Reply};
use allot_net::browser;
use allot_proto::v1::{AdjustRequest, CheckRequest};
use axum::body::{Body, Bytes};
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::bounds::MAX_BODY_BYTES;
use crate::check::Checks;
use crate::forward_auth::forward_auth;
use crate::sidecar::Readiness;

const UTF8_BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(crate) fn routes(limiter: Limiter, readiness: Readiness) -> Router {
    Router::new()
        .route("/v1/check", post(check))
        .route("/v1/adjust", post(adjust))
        .with_state(Checks(limiter.clone()))
        .route("/v1/forward-auth", any(forward_auth))
        .route("/metrics", get(metrics))
        .with_state(limiter)
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz))
        .with_state(readiness)
        .fallback(async || {
            Failure::new(StatusCode::NOT_FOUND, "no such path; to check a request, POST it to /v1/check")
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

async fn metrics(State(limiter): State<Limiter>) -> impl IntoResponse {
    ([(axum::http::header::CONTENT_TYPE, allot_edge::METRICS_CONTENT_TYPE)], limiter.metrics())
}

/// Any answer but a success.
pub(crate) struct Failure(pub Box<Reply>);

impl Failure {
    fn new(status: StatusCode, cause: impl Display) -> Self {
        Self(Box::new(Reply::error(status, cause)))
    }

    pub(crate) fn invalid(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }
}

/// Any page that is open in a browser on this machine could otherwise spend and refund tokens.
pub(crate) fn refuse_web_pages(request: &Parts) -> Result<(), Failure> {
    let checked = browser::check_origin(request).and_then(|()| browser::check_host(request));
    checked.map_err(|refusal| Failure::new(StatusCode::FORBIDDEN, refusal))
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.0.into_response().map(Body::new)
    }
}

/// The body of a check, or with signed costs of an adjustment. `null` is the same as absent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object with a `service`")]
struct Call<Cost> {
    service: String,
    api: Option<String>,
    dimensions: Option<BTreeMap<String, Value>>,
    cost: Option<Cost>,
    costs: Option<BTreeMap<String, Cost>>,
    peek: Option<bool>,
}

#[derive(Default, Serialize)]
struct Admission<'a> {
    allowed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    waited: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    outage: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    shadow_rule: Option<&'a str>,
}

async fn check(
    State(checks): State<Checks>,
    request: Parts,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Failure> {
    refuse_web_pages(&request)?;
    let call = parse::<u64>(body)?;
    let call = CheckRequest {
        service: call.service,
        api: call.api.unwrap_or_default(),
        dimensions: as_text(call.dimensions)?,
        cost: call.cost,
        costs: call.costs.unwrap_or_default(),
        peek: call.peek.unwrap_or_default(),
    };
    let explained = checks.decide(&call).await.map_err(Failure::invalid)?;
    if let Some(reply) = Reply::refusal(&explained, Protocol::Http) {
        return Err(Failure(Box::new(reply)));
    }
    let admission = Admission {
        allowed: true,
        waited: explained.decision.waited,
        outage: explained.decision.outage,
        shadow_rule: explained.shadow_refusal.as_deref(),
    };
    let mut response = Json(admission).into_response();
    explained.headers().append_to(response.headers_mut());
    Ok(response)
}

async fn adjust(
    State(checks): State<Checks>,
    request: Parts,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Failure> {
    refuse_web_pages(&request)?;
    let call = parse::<i64>(body)?;
    if call.peek == Some(true) {
        return Err(Failure::invalid("an adjustment cannot be a peek; POST a peek to /v1/check"));
    }
    let call = AdjustRequest {
        service: call.service,
        api: call.api.unwrap_or_default(),
        dimensions: as_text(call.dimensions)?,
        cost: call.cost.unwrap_or_default(),
        costs: call.costs.unwrap_or_default(),
    };
    checks.settle(&call).await.map_err(Failure::invalid)?;
    Ok(Json(Admission { allowed: true, ..Admission::default() }).into_response())
}

async fn readyz(State(readiness): State<Readiness>) -> (StatusCode, String) {
    match readiness.check() {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}

/// Reads the body as JSON whatever its content type, since `curl -d` labels it a form.
fn parse<Cost: DeserializeOwned>(body: Result<Bytes, BytesRejection>) -> Result<Call<Cost>, Failure> {
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Failure::new(status, format_args!("the body is longer than {MAX_BODY_BYTES} bytes"))
        }
        status => Failure::new(status, rejection.body_text()),
    })?;
    let json = body.strip_prefix(UTF8_BYTE_ORDER_MARK).unwrap_or(&body);
    serde_json::from_slice(json).map_err(|error| Failure::invalid(format_args!("bad JSON body: {error}")))
}

/// Ids are often numbers, and `42` names the same bucket as `"42"`.
fn as_text(dimensions: Option<BTreeMap<String, Value>>) -> Result<BTreeMap<String, String>, Failure> {
    let present = dimensions.into_iter().flatten().filter(|(_, value)| !value.is_null());
    present
        .map(|(name, value)| match value {
            Value::String(text) => Ok((name, text)),
            value if value.is_boolean() || value.is_i64() || value.is_u64() => Ok((name, value.to_string())),
            _ => Err(Failure::invalid(format_args!(
                "the dimension {name:?} must be a string, a whole number or a boolean"
            ))),
        })
        .collect()
}
