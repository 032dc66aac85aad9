//! Counting what the limiter did, with no I/O and no clock. Times are UTC milliseconds.
//!
//! ```text
//!  wallets ─► Outbox ── a Report a second ──► Intake ── a Rollup every 10 s, through Raft ──► History
//!             (edge)  ◄──── Receipt ────────  (leader)                                        (every node)
//! ```
//!
//! An edge numbers its reports, and keeps each until a receipt says that it is committed. A rollup carries the
//! number that each edge has reached. So the next leader is sent again exactly what the last one took with it.
//!
//! Every stage holds its counts in a [`Digest`], whose size is bounded however many keys there are.

#![forbid(unsafe_code)]

pub mod bounds;
mod counts;
mod digest;
mod episodes;
mod history;
mod intake;
pub mod metrics;
mod outbox;
mod totals;
mod window;

pub use counts::{Counts, KeyCounts, Span, Throttling};
pub use digest::{Digest, Room, RuleDigest, VersionKey};
pub use episodes::Episode;
pub use history::{EdgeRecord, Entry, History, Rollup};
pub use intake::Intake;
pub use outbox::{Outbox, Receipt, Report};
pub use totals::Totals;
pub use window::{RuleSummary, Window};
