//! The `allot` command as users run it: real processes, sockets and disks.

mod bad_input;
mod blast_radius;
mod dev;
mod edges;
mod emergencies;
mod engine;
mod failures;
mod formats;
mod harness;
mod history;
mod large_catalog;
mod lifecycle;
mod operations;
mod overload;
mod regions;
mod security;
mod usage;
