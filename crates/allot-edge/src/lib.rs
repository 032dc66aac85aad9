//! The embeddable limiter.
//!
//! A [`Limiter`] makes its process an edge: it gets the rules from its region, leases tokens in bulk, and
//! decides requests from them in memory.
//!
//! ```no_run
//! use allot_edge::{Config, Limiter, Request};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let limiter = Limiter::connect(Config::new(["127.0.0.1:7400".parse()?]));
//! limiter.ready().await;
//!
//! let request = Request::new("directory").api("GET /v1/users").dimensions(&[("tenant", "contoso")]);
//! if let Some(refusal) = limiter.check(&request).await.refusal {
//!     println!("{refusal}");
//! }
//!
//! limiter.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | decide a request | [`Limiter::check`] |
//! | decide it where nothing may wait | [`Limiter::try_check`] |
//! | pace your own calls | [`Limiter::acquire`] |
//! | limit an axum or tonic server | [`RateLimitLayer`] |
//! | write the reply yourself | [`Limiter::begin`], then [`Explained::headers`] or [`Reply`] |
//! | settle a cost that is known late | [`Limiter::adjust`] |

mod acquire;
pub mod bounds;
mod config;
mod decision;
mod engine;
mod headers;
mod http_api;
mod layer;
mod limiter;
mod metrics;
mod region;
mod reply;
mod request;
mod validate;

pub use allot_net::{Address, Clock, Transport};
pub use config::Config;
pub use decision::{Decision, Explained, Quota, Reason, Refusal};
pub use engine::{Check, Pending, Stats};
pub use headers::{Headers, ceil_millis, ceil_seconds};
pub use http_api::HttpApi;
pub use layer::{RateLimitLayer, RateLimited};
pub use limiter::Limiter;
pub use metrics::METRICS_CONTENT_TYPE;
pub use reply::{Protocol, Reply};
pub use request::Request;
pub use validate::InvalidRequest;
