//! A region's node: state machine and services.

pub mod access;
pub mod admin;
pub mod bounds;
mod cluster;
pub mod lease;
mod node;
mod probes;
pub mod region;
pub mod usage;

pub use node::{Config, Node, StartError};
