//! The Raft log. Compaction keeps it small, so all of it stays in memory and the disk is read only at start.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::RwLock;

use super::Journal;
use super::keys::{self, Record};
use crate::bounds::{APPEND_BYTES, ENTRY_OVERHEAD_BYTES};
use crate::types::{Entry, LogId, Types, Vote};
use crate::{Change, codec};

#[derive(Clone)]
pub(crate) struct Log {
    journal: Journal,
    state: Arc<RwLock<State>>,
}

#[derive(Default)]
struct State {
    vote: Option<Vote>,
    committed: Option<LogId>,
    purged: Option<LogId>,
    slots: VecDeque<Slot>,
    /// Entries before this index were on the disk at start.
    replayed_before: u64,
}

struct Slot {
    entry: Entry,
    /// The sizes of all earlier entries, summed from an arbitrary start.
    offset: u64,
}

impl Slot {
    fn end(&self) -> u64 {
        let command_bytes = match &self.entry.payload {
            EntryPayload::Normal(command) => command.0.len(),
            _ => 0,
        };
        self.offset + (ENTRY_OVERHEAD_BYTES + command_bytes) as u64
    }
}

impl State {
    fn push(&mut self, entry: Entry) {
        self.slots.truncate(self.position(entry.log_id.index));
        let offset = self.slots.back().map_or(0, Slot::end);
        self.slots.push_back(Slot { entry, offset });
    }

    /// Where the first entry at or after `index` is.
    fn position(&self, index: u64) -> usize {
        self.slots.partition_point(|slot| slot.entry.log_id.index < index)
    }

    fn range(&self, start: u64, end: u64) -> impl DoubleEndedIterator<Item = &Slot> + Clone {
        self.slots.range(self.position(start)..self.position(end.max(start)))
    }

    fn last(&self) -> Option<LogId> {
        self.slots.back().map(|slot| slot.entry.log_id).or(self.purged)
    }
}

impl Log {
    pub(super) async fn load(journal: Journal) -> io::Result<Self> {
        let mut state = State {
            vote: journal.read_record(Record::Vote).await?,
            committed: journal.read_record(Record::Committed).await?.flatten(),
            purged: journal.read_record(Record::Purged).await?,
            ..State::default()
        };
        for bytes in journal.read(keys::entries(0..u64::MAX)).await? {
            let entry: Entry = codec::decode(&bytes)?;
            let expected = state.last().next_index();
            if entry.log_id.index != expected {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidData,
                    format!("log entry {expected} is missing"),
                ));
            }
            state.push(entry);
        }
        state.replayed_before = state.last().next_index();
        Ok(Self { journal, state: Arc::new(RwLock::new(state)) })
    }

    pub fn has_voted(&self) -> bool {
        self.state.read().vote.is_some()
    }

    pub fn was_on_disk_at_start(&self, index: u64) -> bool {
        index < self.state.read().replayed_before
    }

    pub fn bytes_of(&self, indexes: Range<u64>) -> u64 {
        let state = self.state.read();
        let mut slots = state.range(indexes.start, indexes.end);
        slots.clone().next().zip(slots.next_back()).map_or(0, |(first, last)| last.end() - first.offset)
    }

    /// The newest entry to drop so that at most `entries` and `bytes` remain up to index `last`.
    pub fn purge_point(&self, last: u64, entries: u64, bytes: u64) -> Option<u64> {
        let state = self.state.read();
        let mut newest_first = state.range(0, last + 1).rev();
        let end = newest_first.clone().next()?.end();
        let is_surplus =
            |slot: &&Slot| last - slot.entry.log_id.index >= entries || end - slot.offset > bytes;
        newest_first.find(is_surplus).map(|slot| slot.entry.log_id.index)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let state = self.state.read();
        let entries = state.range(start, u64::MAX).map(|slot| &slot.entry);
        Ok(entries.take_while(|entry| range.contains(&entry.log_id.index)).cloned().collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let state = self.state.read();
        let slots = state.range(start, end);
        let limit = slots.clone().next().map_or(0, |first| first.offset + APPEND_BYTES as u64);
        Ok(slots.take_while(|slot| slot.offset < limit).map(|slot| slot.entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.state.read().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.state.read();
        Ok(LogState { last_purged_log_id: state.purged, last_log_id: state.last() })
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.journal.write(vec![Record::Vote.put(vote)]).await?;
        self.state.write().vote = Some(*vote);
        Ok(())
    }

    /// Losing this only means that a restarted node starts from a little further back.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.state.write().committed = committed;
        self.journal.write_lazily(vec![Record::Committed.put(&committed)]);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.state.read().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut changes = Vec::new();
        for entry in entries {
            changes.push(Change::Put(keys::entry(entry.log_id.index), codec::encode(&entry).into()));
            self.state.write().push(entry);
        }
        self.journal.write_then(changes, |result| flushed.io_completed(result));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first_dropped = last.next_index();
        {
            let mut state = self.state.write();
            let kept = state.position(first_dropped);
            state.slots.truncate(kept);
            state.replayed_before = state.replayed_before.min(first_dropped);
        }
        self.journal.write(vec![Change::Delete(keys::entries(first_dropped..u64::MAX))]).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut state = self.state.write();
        let indexes = state.purged.next_index().min(last.index)..last.index + 1;
        let dropped = state.position(indexes.end);
        state.slots.drain(..dropped);
        state.purged = Some(last);
        self.journal.write_lazily(vec![Record::Purged.put(&last), Change::Delete(keys::entries(indexes))]);
        Ok(())
    }
}
