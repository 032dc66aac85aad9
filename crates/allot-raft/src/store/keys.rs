//! Where things lie on the disk. Numbers are big-endian, so that keys sort as they count.

use std::ops::Range;

use serde::Serialize;

use crate::{Change, Key, codec};

const RECORD: u8 = b'r';
const ENTRY: u8 = b'e';
const BLOCK: u8 = b's';

/// The values of which a disk has one each.
#[derive(Clone, Copy)]
pub(super) enum Record {
    /// Two numbers, whose key and encoding no later format may change.
    Format = 0,
    Identity = 1,
    Vote = 2,
    Committed = 3,
    Purged = 4,
    Snapshot = 5,
}

impl Record {
    pub fn put(self, value: &impl Serialize) -> Change {
        Change::Put(self.range().start, codec::encode(value).into())
    }

    pub fn range(self) -> Range<Key> {
        vec![RECORD, self as u8]..vec![RECORD, self as u8 + 1]
    }
}

pub(super) fn entry(index: u64) -> Key {
    [&[ENTRY][..], &index.to_be_bytes()].concat()
}

pub(super) fn entries(indexes: Range<u64>) -> Range<Key> {
    entry(indexes.start)..entry(indexes.end)
}

pub(super) fn block(image: u64, number: u64) -> Key {
    [&[BLOCK][..], &image.to_be_bytes(), &number.to_be_bytes()].concat()
}

pub(super) fn images(images: Range<u64>) -> Range<Key> {
    block(images.start, 0)..block(images.end, 0)
}
