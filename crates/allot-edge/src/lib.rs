//! The embeddable limiter.

pub mod bounds;
mod decision;
mod headers;
mod http_api;
mod reply;
mod request;
mod validate;

pub use decision::{Decision, Explained, Quota, Reason, Refusal};
pub use headers::{Headers, ceil_millis, ceil_seconds};
pub use http_api::HttpApi;
pub use reply::{Protocol, Reply};
pub use request::Request;
pub use validate::InvalidRequest;
