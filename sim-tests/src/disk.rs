//! A disk in memory that loses unsynced writes in a power cut, and can be slow or full.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use allot_raft::{Change, Disk, Key};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

/// Clones share the contents, so a disk outlives the node that uses it.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<State>>);

type Contents = BTreeMap<Key, Bytes>;

#[derive(Default)]
struct State {
    /// What a reader sees.
    cached: Contents,
    durable: Contents,
    /// The writes that lead from `durable` to `cached`.
    unsynced: Vec<Vec<Change>>,
    sync_time: Duration,
    is_full: bool,
    power_cuts: u64,
}

fn apply(contents: &mut Contents, changes: &[Change]) {
    for change in changes {
        match change {
            Change::Put(key, value) => drop(contents.insert(key.clone(), value.clone())),
            Change::Delete(range) => contents.extract_if(range.clone(), |_, _| true).for_each(drop),
        }
    }
}

impl State {
    fn persist(&mut self, writes: usize) {
        self.unsynced.drain(..writes).for_each(|changes| apply(&mut self.durable, &changes));
    }
}

impl MemoryDisk {
    pub fn new(sync_time: Duration) -> Self {
        Self(Arc::new(Mutex::new(State { sync_time, ..State::default() })))
    }

    /// Applies to syncs that start from now on.
    pub fn set_sync_time(&self, sync_time: Duration) {
        self.0.lock().sync_time = sync_time;
    }

    /// While the disk is full, every write fails.
    pub fn set_full(&self, is_full: bool) {
        self.0.lock().is_full = is_full;
    }

    /// Loses all unsynced writes, or half of the time only some of the latest. Kill the node with it.
    pub fn cut_power(&self) {
        let mut state = self.0.lock();
        let survivors = allot_net::random_u64() as usize % (2 * state.unsynced.len() + 1);
        let survivors = survivors.saturating_sub(state.unsynced.len());
        state.persist(survivors);
        state.unsynced.clear();
        state.cached = state.durable.clone();
        state.power_cuts += 1;
    }

    pub fn used_bytes(&self) -> usize {
        self.0.lock().cached.iter().map(|(key, value)| key.len() + value.len()).sum()
    }
}

impl Disk for MemoryDisk {
    fn write(&self, changes: Vec<Change>, sync: bool) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            let (sync_time, power_cuts) = {
                let mut state = self.0.lock();
                if state.is_full {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                apply(&mut state.cached, &changes);
                state.unsynced.push(changes);
                (state.sync_time, state.power_cuts)
            };
            if sync {
                allot_net::sleep(sync_time).await;
                let mut state = self.0.lock();
                if state.power_cuts != power_cuts {
                    return Err(io::Error::other("the power was cut"));
                }
                let writes = state.unsynced.len();
                state.persist(writes);
            }
            Ok(())
        })
    }

    fn read(&self, range: Range<Key>) -> BoxFuture<'_, io::Result<Vec<Bytes>>> {
        Box::pin(
            async move { Ok(self.0.lock().cached.range(range).map(|(_, value)| value.clone()).collect()) },
        )
    }
}
