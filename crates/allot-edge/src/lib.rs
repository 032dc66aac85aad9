//! The embeddable limiter.

pub mod bounds;
mod config;
mod decision;
mod engine;
mod headers;
mod http_api;
mod limiter;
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
pub use limiter::Limiter;
pub use reply::{Protocol, Reply};
pub use request::Request;
pub use validate::InvalidRequest;
