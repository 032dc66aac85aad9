//! Backups: the state machine at one point of the log, as a file.
//!
//! After [`MAGIC`] come frames, each a length, a CRC-32 and that many bytes (little-endian, 32 bits).
//! The first holds the two format numbers, the second a [`Summary`], the others a block each, and an
//! empty one ends the file.

use std::io::{self, Read};

use bytes::{BufMut, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_MESSAGE_BYTES;
use crate::codec;
use crate::replica::{Blocks, next_block};
use crate::types::RAFT_FORMAT;

const MAGIC: &[u8] = b"allot backup\n";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub cluster: String,
    /// The backup holds at least every entry up to this index, which is of this term or an earlier one.
    pub index: u64,
    pub term: u64,
}

fn frame(payload: &[u8]) -> Bytes {
    let mut frame = Vec::with_capacity(8 + payload.len());
    frame.put_u32_le(payload.len() as u32);
    frame.put_u32_le(crc32fast::hash(payload));
    frame.put_slice(payload);
    frame.into()
}

/// The file, piece by piece.
pub(crate) fn write(
    machine_format: u32,
    summary: &Summary,
    blocks: Blocks,
) -> BoxStream<'static, io::Result<Bytes>> {
    let head =
        [MAGIC.into(), frame(&codec::encode(&(RAFT_FORMAT, machine_format))), frame(&codec::encode(summary))];
    let body = stream::try_unfold(blocks, next_block).map_ok(|block| frame(&block));
    stream::iter(head.map(Ok)).chain(body).chain(stream::iter([Ok(frame(&[]))])).boxed()
}

/// Reads a backup, checking it on the way. This blocks.
pub struct Reader<R> {
    source: R,
    pub(crate) machine_format: u32,
    pub summary: Summary,
}

fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

fn read_exactly(source: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(length as u64).read_to_end(&mut bytes)?;
    if bytes.len() == length { Ok(bytes) } else { Err(invalid("the backup is cut short")) }
}

fn read_frame(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let head = read_exactly(source, 8)?;
    let [length, checksum] =
        [0, 4].map(|at| u32::from_le_bytes([head[at], head[at + 1], head[at + 2], head[at + 3]]));
    let payload = read_exactly(source, (length as usize).min(MAX_MESSAGE_BYTES))?;
    if crc32fast::hash(&payload) == checksum { Ok(payload) } else { Err(invalid("the backup is damaged")) }
}

impl<R: Read> Reader<R> {
    pub fn open(mut source: R) -> io::Result<Self> {
        let mut magic = Vec::new();
        (&mut source).take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if magic != MAGIC {
            return Err(invalid("this is not a backup made by `allot cluster backup`"));
        }
        let (raft_format, machine_format): (u32, u32) = codec::decode(&read_frame(&mut source)?)?;
        if raft_format != RAFT_FORMAT {
            return Err(invalid(format!(
                "the backup has format {raft_format}; run the release that wrote it"
            )));
        }
        let summary = codec::decode(&read_frame(&mut source)?)?;
        Ok(Self { source, machine_format, summary })
    }

    /// Reads to the end, to prove that the file is whole.
    pub fn verify(mut self) -> io::Result<Summary> {
        while self.next_block()?.is_some() {}
        Ok(self.summary)
    }

    pub(crate) fn next_block(&mut self) -> io::Result<Option<Bytes>> {
        let block = read_frame(&mut self.source)?;
        Ok((!block.is_empty()).then(|| block.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file() -> (Summary, Vec<u8>) {
        let summary = Summary { cluster: "r1".to_owned(), index: 9, term: 2 };
        let blocks = Box::new(["one", "two"].map(|block| Ok(block.into())).into_iter());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let pieces: Vec<_> = runtime.block_on(write(1, &summary, blocks).try_collect()).unwrap();
        (summary, pieces.concat())
    }

    #[test]
    fn any_cut_or_flipped_bit_is_noticed() {
        let verify = |file: &[u8]| Reader::open(file).and_then(Reader::verify);
        let (summary, whole) = file();
        assert_eq!(verify(&whole).unwrap(), summary);
        for at in 0..whole.len() {
            assert!(verify(&whole[..at]).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut damaged = whole.clone();
                damaged[at] ^= 1 << bit;
                assert!(verify(&damaged).is_err(), "bit {bit} of byte {at}");
            }
        }
    }
}
