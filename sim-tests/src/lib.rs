//! Deterministic simulation of the production code.

pub mod disk;
