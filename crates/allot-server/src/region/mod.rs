//! What a region replicates: the catalog of rules, the ledger's buckets, and the record of usage.

mod buckets;
mod matching;
mod shard;

use std::iter::once;

use allot_lease::global::{Seat, SeatEvent};
use allot_net::{Clock, watch};
use allot_raft::{Context, StateMachine};
use allot_rules::catalog::{self, Applied, Catalog};
use serde::{Deserialize, Serialize};

pub use self::buckets::{BucketStore, LedgerEntry, LedgerTime};
pub use self::matching::Matching;
use crate::federation::link::Directory;

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Catalog(catalog::Command),
    Ledger(LedgerEntry),
    Usage(allot_usage::Entry),
    /// Changes to the seat, in one entry with the buckets that gave or took the shares.
    Seat(Option<LedgerEntry>, Vec<SeatEvent>),
    Directory(Directory),
}

#[derive(Debug)]
pub enum Reply {
    Catalog(Applied),
    Stored,
    /// A ledger entry that does not follow the last one. It changed nothing.
    Skipped,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Chunk {
    /// A snapshot is the commands that would rebuild the state.
    Command(Command),
    End,
}

pub struct Region {
    pub catalog: Catalog,
    pub buckets: BucketStore,
    pub usage: allot_usage::History,
    pub seat: Seat,
    pub directory: Directory,
    /// Tells this node's services of each change to the catalog.
    published: watch::Sender<Catalog>,
}

impl Region {
    pub fn new(published: watch::Sender<Catalog>, clock: Clock) -> Self {
        Self {
            catalog: Catalog::default(),
            buckets: BucketStore::new(clock),
            usage: Default::default(),
            seat: Seat::default(),
            directory: Directory::default(),
            published,
        }
    }

    fn execute(&mut self, command: Command, context: Context) -> Reply {
        match command {
            Command::Catalog(command) => Reply::Catalog(self.catalog.apply(command)),
            Command::Usage(entry) => {
                self.usage.apply(entry);
                Reply::Stored
            }
            Command::Seat(entry, events) => {
                entry.into_iter().for_each(|entry| self.buckets.apply(entry, context.replayed));
                events.into_iter().for_each(|event| self.seat.apply(event));
                Reply::Stored
            }
            Command::Directory(directory) => {
                if directory.revision > self.directory.revision {
                    self.directory = directory;
                }
                Reply::Stored
            }
            Command::Ledger(entry) => {
                self.buckets.apply(entry, context.replayed);
                Reply::Stored
            }
        }
    }
}

impl StateMachine for Region {
    const FORMAT: u32 = 2;

    type Command = Command;
    type Reply = Reply;
    type Chunk = Chunk;

    fn apply(&mut self, command: Command, context: Context) -> Reply {
        // Raft refuses proposals while the leader lease has lapsed, and takes the next when it is back. That one rests
        // on changes that were never logged, such as the record of having taken a parcel.
        if let Command::Ledger(entry) | Command::Seat(Some(entry), _) = &command
            && entry.sequence != self.buckets.sequence() + 1
        {
            return Reply::Skipped;
        }
        let reply = self.execute(command, context);
        if matches!(reply, Reply::Catalog(Applied::Done)) {
            self.published.send(self.catalog.clone());
        }
        reply
    }

    fn snapshot(&self) -> Box<dyn Iterator<Item = Chunk> + Send> {
        let commands =
            self.catalog.replay().map(Command::Catalog).chain(self.buckets.replay().map(Command::Ledger));
        let commands = commands.chain(self.usage.replay().map(Command::Usage));
        let seat = self.seat.replay().map(|event| Command::Seat(None, vec![event]));
        let commands = commands.chain(seat).chain(once(Command::Directory(self.directory.clone())));
        Box::new(commands.map(Chunk::Command).chain(once(Chunk::End)))
    }

    fn restore(&mut self, chunk: Chunk, context: Context) {
        match chunk {
            Chunk::Command(command) => _ = self.execute(command, context),
            Chunk::End => self.published.send(self.catalog.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use allot_lease::Ledger;
    use allot_lease::global::RegionId;

    use super::*;

    /// Whether the region stored the entry, with its record of a parcel taken.
    fn offer(region: &mut Region, sequence: u64) -> bool {
        let (entry, _) = LedgerEntry::take_from(&mut Ledger::new(1, 0), sequence, LedgerTime::default());
        let (seat, taken) =
            (region.seat.clone(), SeatEvent::Received { from: RegionId(1), serial: sequence });
        let reply = region.apply(Command::Seat(Some(entry), vec![taken]), Context::default());
        let is_stored = matches!(reply, Reply::Stored);
        assert_eq!(region.seat != seat, is_stored);
        is_stored
    }

    #[test]
    fn only_the_next_ledger_entry_is_applied_even_after_a_snapshot() {
        let new = || Region::new(watch::Sender::new(Catalog::default()), Clock::system());
        let (mut region, mut restored) = (new(), new());
        assert_eq!([1, 3, 1, 2].map(|sequence| offer(&mut region, sequence)), [true, false, false, true]);
        region.snapshot().for_each(|chunk| restored.restore(chunk, Context::default()));
        assert_eq!([1, 4, 3].map(|sequence| offer(&mut restored, sequence)), [false, false, true]);
    }
}
