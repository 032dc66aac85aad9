//! The nodes of a region and of the coordinator: state machines and services.

pub mod access;
pub mod admin;
pub mod bounds;
mod cluster;
pub mod coordinator;
pub mod federation;
pub mod lease;
mod node;
mod probes;
pub mod region;
mod shell;
pub mod usage;
pub mod web;

pub use node::{Config, Node, StartError};
