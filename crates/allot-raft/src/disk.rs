//! What the store needs from a disk.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::BoxFuture;

pub type Key = Vec<u8>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(Key, Bytes),
    /// Removes every key in the range.
    Delete(Range<Key>),
}

/// An ordered key-value store. Its methods never block the calling thread.
pub trait Disk: Send + Sync + 'static {
    /// Makes the changes in order, all or none. With `sync`, they and all earlier writes survive a power
    /// cut once this returns. A crash may lose unsynced writes, but only from the latest backwards.
    ///
    /// The store has one write in flight at a time, and stops for good at the first error.
    fn write(&self, changes: Vec<Change>, sync: bool) -> BoxFuture<'_, io::Result<()>>;

    /// The values of the keys in `range`, in key order.
    fn read(&self, range: Range<Key>) -> BoxFuture<'_, io::Result<Vec<Bytes>>>;
}
