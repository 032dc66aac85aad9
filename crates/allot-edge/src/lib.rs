//! The embeddable limiter.

mod decision;
mod request;

pub use decision::{Decision, Explained, Quota, Reason, Refusal};
pub use request::Request;
