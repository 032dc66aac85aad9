//! The `allot` command as users run it: real processes, sockets and disks.

mod dev;
mod engine;
mod failures;
mod harness;
mod operations;
mod security;
