//! The runtime seam, the clock, the gRPC transport and the retry policy.
//!
//! Code that spawns, sleeps, draws random numbers and opens sockets only through this crate runs
//! unchanged on tokio and, when built with `--cfg madsim`, inside the deterministic simulator.

#![forbid(unsafe_code)]

mod address;
pub mod bounds;
pub mod browser;
mod channel;
mod clock;
mod deadline;
mod hyper_runtime;
mod lanes;
mod platform;
mod random;
mod retry;
mod server;
mod task;
mod time;
mod transport;
pub mod watch;

pub use address::{Address, AddressError};
pub use channel::Channel;
pub use clock::Clock;
#[cfg(madsim)]
pub use platform::{ClockFaults, Link, Network};
pub use platform::{Duplex, JoinError, JoinHandle, Sleep, Socket, thread_slot};
pub use random::{Rng, random_fraction, random_u64};
pub use retry::{Backoff, RetryBudget};
pub use server::{Listener, Peer};
pub use task::{Task, run_blocking, spawn, spawn_detached, yield_now};
pub use time::{TimedOut, Timeout, sleep, sleep_until, timeout, timeout_at};
pub use transport::{Encryption, InvalidToken, Transport};
