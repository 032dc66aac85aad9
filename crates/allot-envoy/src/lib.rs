//! The Envoy filter: a dynamic module that makes Envoy itself an edge.
//!
//! [`abi`] is the boundary with Envoy and holds all the `unsafe`. A request goes from its hooks to
//! [`filter`], which has [`call`] read it as [`settings`] say, and asks the limiter that [`edge`] keeps.

#[allow(unsafe_code, reason = "the C boundary with Envoy")]
mod abi;
mod bounds;
mod call;
mod edge;
mod filter;
mod logging;
mod settings;
mod stats;
