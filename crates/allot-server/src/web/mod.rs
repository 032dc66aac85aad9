//! What a node serves over plain HTTP, besides its probes.

mod dashboard;
mod json;
mod metrics;
mod openapi;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};

pub use self::json::to_json;
pub(crate) use self::metrics::Metrics;
use crate::bounds::MAX_JSON_REQUEST_BYTES;

/// The JSON API calls `grpc`, which must be behind the gate: that is where each method's roles are checked.
pub(crate) fn router(grpc: Router, metrics: Metrics) -> Router {
    let call =
        post(json::call).fallback(json::wrong_verb).layer(DefaultBodyLimit::max(MAX_JSON_REQUEST_BYTES));
    Router::new()
        .route("/api/v1/{service}/{method}", call.with_state(grpc))
        .route("/openapi.json", get(async || axum::Json(&*openapi::DESCRIPTION)))
        .route("/metrics", get(metrics::serve).with_state(metrics))
        .merge(dashboard::router())
}

/// A coordinator has no traffic to show, and any region's node passes calls on to it.
pub(crate) fn coordinator_router(group: allot_raft::Group) -> Router {
    Router::new().route("/metrics", get(metrics::serve_member).with_state(group))
}
