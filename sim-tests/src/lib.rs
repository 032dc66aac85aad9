//! Deterministic simulation of the production code.
