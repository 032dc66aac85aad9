//! A state machine seen as bytes, which is all that the store and the network know of it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::bounds::{BLOCK_BYTES, MAX_CHUNK_BYTES};
use crate::types::Reply;
use crate::{Context, StateMachine, codec};

/// A snapshot's chunks, encoded and packed. Draining it is blocking work.
pub(crate) type Blocks = Box<dyn Iterator<Item = io::Result<Bytes>> + Send>;

pub(crate) trait Replica: Send + Sync {
    fn format(&self) -> u32;
    fn apply(&self, command: &[u8], context: Context) -> io::Result<Reply>;
    fn snapshot(&self) -> Blocks;
    fn begin_restore(&self, context: Context) -> Box<dyn Restore>;
}

/// A new machine that is being filled. Both steps are blocking work.
pub(crate) trait Restore: Send {
    fn add(&mut self, block: &[u8]) -> io::Result<()>;
    fn replace_live(self: Box<Self>);
}

pub(crate) struct TypedReplica<M> {
    pub live: Arc<RwLock<M>>,
    new_machine: Box<dyn Fn() -> M + Send + Sync>,
}

impl<M: StateMachine> TypedReplica<M> {
    pub fn new(new_machine: impl Fn() -> M + Send + Sync + 'static) -> Self {
        Self { live: Arc::new(RwLock::new(new_machine())), new_machine: Box::new(new_machine) }
    }
}

impl<M: StateMachine> Replica for TypedReplica<M> {
    fn format(&self) -> u32 {
        M::FORMAT
    }

    fn apply(&self, command: &[u8], context: Context) -> io::Result<Reply> {
        let command = codec::decode(command)?;
        let reply = self.live.write().apply(command, context);
        Ok(Reply { value: Some(Box::new(reply)) })
    }

    fn snapshot(&self) -> Blocks {
        let mut chunks = self.live.read().snapshot().fuse();
        Box::new(std::iter::from_fn(move || pack(&mut chunks).transpose()))
    }

    fn begin_restore(&self, context: Context) -> Box<dyn Restore> {
        Box::new(TypedRestore { machine: (self.new_machine)(), live: self.live.clone(), context })
    }
}

fn pack<C: serde::Serialize>(chunks: &mut impl Iterator<Item = C>) -> io::Result<Option<Bytes>> {
    let mut block = Vec::new();
    while block.len() < BLOCK_BYTES
        && let Some(chunk) = chunks.next()
    {
        let encoded = codec::encode(&chunk);
        if encoded.len() > MAX_CHUNK_BYTES {
            let size = encoded.len();
            return Err(io::Error::other(format!(
                "a snapshot chunk of {size} bytes is over {MAX_CHUNK_BYTES}"
            )));
        }
        block.extend_from_slice(&encoded);
    }
    Ok((!block.is_empty()).then(|| block.into()))
}

struct TypedRestore<M> {
    machine: M,
    live: Arc<RwLock<M>>,
    context: Context,
}

impl<M: StateMachine> Restore for TypedRestore<M> {
    fn add(&mut self, mut block: &[u8]) -> io::Result<()> {
        while !block.is_empty() {
            self.machine.restore(codec::decode_next(&mut block)?, self.context);
        }
        Ok(())
    }

    fn replace_live(mut self: Box<Self>) {
        // The old machine is freed with `self`, after the lock has been released.
        std::mem::swap(&mut *self.live.write(), &mut self.machine);
    }
}

/// The next block, made off the async workers, and the rest.
pub(crate) async fn next_block(mut blocks: Blocks) -> io::Result<Option<(Bytes, Blocks)>> {
    allot_net::run_blocking(move || Ok(blocks.next().transpose()?.map(|block| (block, blocks)))).await
}
