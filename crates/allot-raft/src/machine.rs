//! What a group replicates.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// State that lives in memory and changes only by commands from the log.
///
/// Every replica must reach the same state from the same commands, so nothing that a snapshot holds
/// may depend on a clock, on hash order or on [`Context::replayed`].
pub trait StateMachine: Send + Sync + 'static {
    /// Counts changes to the encoding of [`Command`](Self::Command) and [`Chunk`](Self::Chunk). A node
    /// refuses a disk or a peer that has another.
    const FORMAT: u32;

    type Command: Serialize + DeserializeOwned;
    type Reply: Send + Sync + 'static;

    /// A piece of a snapshot, of at most [`MAX_CHUNK_BYTES`](crate::bounds::MAX_CHUNK_BYTES). Small
    /// ones are cheap: the host packs them into blocks.
    type Chunk: Serialize + DeserializeOwned + 'static;

    /// Applies a committed command. It runs on an async worker under the write lock, so keep it short.
    fn apply(&mut self, command: Self::Command, context: Context) -> Self::Reply;

    /// A view of the state as it is now. The call holds up `apply` and must be cheap; the iterator is
    /// drained off the async workers, while later commands are applied.
    fn snapshot(&self) -> Box<dyn Iterator<Item = Self::Chunk> + Send>;

    /// Adds the next chunk of a snapshot to a new machine, off the async workers. After the last one
    /// that machine replaces the live one.
    fn restore(&mut self, chunk: Self::Chunk, context: Context);
}

/// Where a command, or the last command that a snapshot covers, stands in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub term: u64,
    pub index: u64,
    /// It was on this node's disk when the node started, and so may be of any age.
    pub replayed: bool,
}
