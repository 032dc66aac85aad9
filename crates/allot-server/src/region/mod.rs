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
        // on changes that were never logged, such as the record of having taken a parcel. Its ledger has ended by now.
        if let Command::Ledger(entry) | Command::Seat(Some(entry), _) = &command
            && entry.sequence != self.buckets.sequence() + 1
        {
            return Reply::Stored;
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
