//! A Raft host and store, generic over a state machine and a disk.
//!
//! ```text
//! Host::propose ─► openraft ─► store::Log ─► store::Journal ─► Disk
//!                     │  └───► peer::Client ─► another node's peer::Service
//!                     └─ once committed ─► store::Applier ─► StateMachine::apply ─► the reply
//! ```
//!
//! [`Host`] is the typed surface: commands in, state out. [`Group`] is all that does not depend on the
//! machine's type: leadership, membership and status. Below them commands are opaque bytes, so openraft
//! is compiled once, here.

#![forbid(unsafe_code)]

pub mod backup;
pub mod bounds;
pub mod codec;
mod config;
pub mod conformance;
mod disk;
mod error;
mod group;
mod host;
mod machine;
pub mod offline;
mod peer;
mod replica;
mod runtime;
mod store;
mod types;

pub use config::{Compaction, Config, NodeId, Timing};
pub use disk::{Change, Disk, Key};
pub use error::{Error, Fault};
pub use group::{Group, Leader, Leadership, MemberStatus, NodeReport, Role, Status};
pub use host::{Host, Proposal};
pub use machine::{Context, StateMachine};
pub use peer::PeerService;
