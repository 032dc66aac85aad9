//! A region's node: state machine and services.

pub mod admin;
pub mod bounds;
