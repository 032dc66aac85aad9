//! HTTP, gRPC and Envoy's rate limit service over an edge.

#![forbid(unsafe_code)]

pub mod bounds;
mod check;
mod descriptor;
mod forward_auth;
mod http;
mod rls;
mod sidecar;

pub use sidecar::Sidecar;
