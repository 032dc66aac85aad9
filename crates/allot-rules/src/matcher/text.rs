//! Comparing and hashing short strings a word at a time. A call to `memcmp` would cost more than either.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

/// Two words.
const CHUNK: usize = 16;
const ONES: u64 = 0x0101_0101_0101_0101;
const CASE_BITS: u64 = 0x20 * ONES;

/// The first and last word of at most 16 bytes. They overlap as needed to hold every byte.
#[inline(always)]
fn ends(bytes: &[u8]) -> (u64, u64) {
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from_le_bytes(*first), u64::from_le_bytes(*last))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into())
    } else if let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) {
        (u16::from_le_bytes([first, bytes[bytes.len() / 2]]).into(), last.into())
    } else {
        (0, 0)
    }
}

#[inline(always)]
fn lowercase(word: u64) -> u64 {
    let low_bits = word & (0x7f * ONES);
    let from_a = low_bits + (0x80 - u64::from(b'A')) * ONES;
    let past_z = low_bits + (0x7f - u64::from(b'Z')) * ONES;
    word | ((from_a & !past_z & !word & (0x80 * ONES)) >> 2)
}

#[inline(always)]
fn ends_in_case<const ANY_CASE: bool>(bytes: &[u8]) -> (u64, u64) {
    let (first, last) = ends(bytes);
    if ANY_CASE { (lowercase(first), lowercase(last)) } else { (first, last) }
}

/// Text from the rules, cut into words ahead of time. The first 16 bytes need no pointer.
#[derive(Clone)]
pub(super) struct Known {
    len: usize,
    head: (u64, u64),
    tail: Box<[(u64, u64)]>,
}

impl Known {
    pub fn new(text: impl AsRef<[u8]>) -> Self {
        let text = text.as_ref();
        let mut chunks = text.chunks(CHUNK).map(ends);
        Self { len: text.len(), head: chunks.next().unwrap_or_default(), tail: chunks.collect() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// With `ANY_CASE`, ASCII case in `value` is ignored, and this text must be in lower case.
    #[inline(always)]
    pub fn is<const ANY_CASE: bool>(&self, value: &[u8]) -> bool {
        if value.len() != self.len {
            return false;
        }
        if value.len() <= CHUNK {
            ends_in_case::<ANY_CASE>(value) == self.head
        } else {
            self.is_long::<ANY_CASE>(value)
        }
    }

    #[inline(never)]
    fn is_long<const ANY_CASE: bool>(&self, value: &[u8]) -> bool {
        let (head, tail) = value.split_at(CHUNK);
        ends_in_case::<ANY_CASE>(head) == self.head
            && tail
                .chunks(CHUNK)
                .zip(&self.tail)
                .all(|(chunk, known)| ends_in_case::<ANY_CASE>(chunk) == *known)
    }

    #[inline(always)]
    pub fn starts<const ANY_CASE: bool>(&self, value: &[u8]) -> bool {
        value.get(..self.len).is_some_and(|start| self.is::<ANY_CASE>(start))
    }

    /// What `hasher` gives for the text that this was made from.
    pub fn hash(&self, hasher: TextHasher) -> u64 {
        [self.head]
            .iter()
            .chain(&self.tail)
            .fold(hasher.start(self.len), |state, &words| hasher.absorb(state, words))
    }
}

/// `a == b`, without the call that costs more than comparing a short key.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && if a.len() <= CHUNK { ends(a) == ends(b) } else { a == b }
}

/// The same in every process and release, but easy to collide on purpose.
#[inline(always)]
pub(super) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x243f_6a88_85a3_08d3) * u128::from(b ^ 0x9e37_79b9_7f4a_7c15);
    product as u64 ^ (product >> 64) as u64
}

#[derive(Clone, Copy)]
pub(super) struct TextHasher {
    seeds: (u64, u64),
    ignored_bits: u64,
}

impl TextHasher {
    /// For keys that come from rules. Blind to ASCII case, so it serves both kinds of [`Known::is`].
    pub const FIXED: Self = Self { seeds: (0, 0), ignored_bits: CASE_BITS };

    /// For keys that outsiders may choose.
    pub fn random() -> Self {
        let state = RandomState::new();
        Self { seeds: (state.hash_one(0), state.hash_one(1)), ignored_bits: 0 }
    }

    #[inline(always)]
    fn start(self, len: usize) -> u64 {
        self.seeds.1 ^ (len as u64).rotate_right(8)
    }

    #[inline(always)]
    fn absorb(self, state: u64, (first, last): (u64, u64)) -> u64 {
        mix((first | self.ignored_bits) ^ self.seeds.0, (last | self.ignored_bits) ^ state)
    }

    #[inline(always)]
    pub fn hash(self, mut bytes: &[u8]) -> u64 {
        let mut state = self.start(bytes.len());
        while bytes.len() > CHUNK {
            state = self.absorb(state, ends(&bytes[..CHUNK]));
            bytes = &bytes[CHUNK..];
        }
        self.absorb(state, ends(bytes))
    }
}

/// Values by the exact name of something in the rules.
pub(super) struct ByName<T>(HashTable<(Known, T)>);

impl<T> ByName<T> {
    #[inline(always)]
    pub fn get<const ANY_CASE: bool>(&self, name: &[u8]) -> Option<&T> {
        let found = self.0.find(
            TextHasher::FIXED.hash(name),
            #[inline(always)]
            |(known, _)| known.is::<ANY_CASE>(name),
        );
        found.map(|(_, value)| value)
    }
}

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

/// The first value of a name is kept.
impl<N: AsRef<[u8]>, T> FromIterator<(N, T)> for ByName<T> {
    fn from_iter<I: IntoIterator<Item = (N, T)>>(items: I) -> Self {
        let Self(mut table) = Self::default();
        for (name, value) in items {
            let (name, hasher) = (name.as_ref(), TextHasher::FIXED);
            let entry = table.entry(
                hasher.hash(name),
                |(known, _)| known.is::<false>(name),
                |(known, _)| known.hash(hasher),
            );
            entry.or_insert((Known::new(name), value));
        }
        Self(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_every_length_is_compared() {
        for len in 1..40 {
            for position in 0..len {
                for byte in 0..=u8::MAX {
                    let mut value = vec![b'k'; len];
                    value[position] = byte;
                    let mut lower = value.to_ascii_lowercase();
                    let known = Known::new(&lower);
                    assert!(known.is::<true>(&value));
                    assert_eq!(known.is::<false>(&value), value == lower);
                    assert_eq!(known.hash(TextHasher::FIXED), TextHasher::FIXED.hash(&value));
                    lower[position] ^= 0x20;
                    assert!(!Known::new(lower).is::<true>(&value));
                }
            }
        }
    }
}
