//! A region's node: state machine and services.

pub mod admin;
pub mod bounds;
pub mod lease;
mod node;
pub mod region;
pub mod usage;

pub use node::{Config, Node, StartError};
