//! The lease protocol, with no I/O and no clock: every call is told the time.
//!
//! - [`Meter`] is the arithmetic of one bucket under a [`Budget`].
//! - [`Ledger`] is the region's side. It escrows tokens to edges and settles their reports.
//! - [`Wallet`] is the edge's side. It pays for requests, and says when to report.
//! - [`global`] divides a bucket among regions.
//! - [`message`] is what passes between them, and [`bounds`] has every constant.

#![forbid(unsafe_code)]

pub mod bounds;
mod budget;
mod calendar;
pub mod global;
mod ledger;
pub mod message;
mod meter;
#[cfg(test)]
mod testing;
mod units;
mod wallet;

pub use budget::Budget;
pub use ledger::{
    Acquired, Bucket, BucketView, Change, Charge, Committed, Difference, Handled, HoldingView, Ledger,
    LedgerClock, OVERFLOW_VALUES, State, seeded_hasher,
};
pub use meter::Meter;
pub use units::{EdgeId, Micro, Moment, Now, Share};
pub use wallet::{Contact, Denial, Outlook, Price, Resting, Sent, Source, Tally, Wallet};
