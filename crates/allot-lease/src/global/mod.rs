//! Global limits: how the regions divide one bucket.
//!
//! ```text
//!  region ── Concern ──► Broker ── Exchange: parcels to take, orders to give, buckets to survey ──► every region
//!                          ▲  └─ allocate                                                              │
//!                          └────────────── Receipt: stakes, and the parcels that were given ◄──────────┘
//! ```
//!
//! Safety rests on the regions alone. A share grows only by a [`Parcel`]. A parcel is made in the log entry that
//! cuts it from the giver's share, and the receiver's [`Seat`] takes it at most once. The coordinator's [`Broker`]
//! only advises and carries, so one that is stale, restarted or doubled can waste capacity for a moment, but
//! never create any. Nothing about a bucket is stored at the coordinator.

mod allocator;
pub mod bounds;
mod broker;
mod message;
mod seat;
mod share;

pub use self::allocator::{Allocation, Move, allocate};
pub(crate) use self::allocator::{Manner, wanted_tokens};
pub use self::broker::{Broker, Round};
pub(crate) use self::message::weight;
pub use self::message::{
    Cargo, Concern, Exchange, Order, Parcel, Receipt, RegionId, Shipment, Stake, Subject, Terms,
};
pub(crate) use self::seat::Step;
pub use self::seat::{Seat, SeatEvent};
pub use self::share::RegionShare;
