//! Liveness and readiness, on a node's HTTP port.

use allot_net::watch;
use allot_raft::Leadership;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

/// A node is alive as long as it answers, since it exits when its disk or Raft fails. Restarting one that is
/// merely cut off would not help, so only readiness depends on the other nodes.
pub fn router(leadership: watch::Receiver<Leadership>, draining: watch::Receiver<bool>) -> Router {
    let ready = move || {
        let now = leadership.borrow();
        let problem = match () {
            () if *draining.borrow() => "stopping\n",
            () if !now.in_contact => "no contact with a leader that has a majority\n",
            () if !now.caught_up => "catching up\n",
            () => return std::future::ready((StatusCode::OK, "ready\n")),
        };
        std::future::ready((StatusCode::SERVICE_UNAVAILABLE, problem))
    };
    Router::new().route("/healthz", get(async || "alive\n")).route("/readyz", get(ready))
}
