//! Comparing and hashing short strings a word at a time. A call to `memcmp` would cost more than either.

use std::hash::{BuildHasher, RandomState};

/// Two words.
const CHUNK: usize = 16;
const ONES: u64 = 0x0101_0101_0101_0101;
const CASE_BITS: u64 = 0x20 * ONES;

/// The first and last word of at most 16 bytes. They overlap as needed to hold every byte.
#[inline(always)]
pub fn ends(bytes: &[u8]) -> (u64, u64) {
    #[inline(always)]
    fn at<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
        bytes[start..start + N].try_into().expect("it is N bytes long")
    }
    let len = bytes.len();
    if len >= 8 {
        (u64::from_le_bytes(at(bytes, 0)), u64::from_le_bytes(at(bytes, len - 8)))
    } else if len >= 4 {
        (u32::from_le_bytes(at(bytes, 0)).into(), u32::from_le_bytes(at(bytes, len - 4)).into())
    } else if len > 0 {
        (u16::from_le_bytes([bytes[0], bytes[len / 2]]).into(), bytes[len - 1].into())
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

    /// The value of the first pair that has this name.
    #[inline(always)]
    pub fn find_in<'a, T>(&self, pairs: &'a [(&str, T)]) -> Option<&'a T> {
        macro_rules! first {
            ($is_wanted:expr) => {{
                for (name, value) in pairs {
                    if name.len() == self.len && $is_wanted(name.as_bytes()) {
                        return Some(value);
                    }
                }
                None
            }};
        }
        // Each arm compiles to a loop with no further test of the length.
        match self.len {
            4..8 => first!(|name| ends(name) == self.head),
            8..=CHUNK => first!(|name| ends(name) == self.head),
            _ => first!(|name| self.is::<false>(name)),
        }
    }

    #[cold]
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

/// The start of a text, in any ASCII case, for the usual pattern that has 16 fixed bytes at most.
pub(super) struct ShortStart {
    len: usize,
    words: (u64, u64),
    /// The case bit of each letter.
    letters: (u64, u64),
}

impl ShortStart {
    pub fn new(lower_case: &str) -> Option<Self> {
        let (words, upper) = (ends(lower_case.as_bytes()), ends(lower_case.to_ascii_uppercase().as_bytes()));
        let len = lower_case.len();
        (len <= CHUNK).then_some(Self { len, words, letters: (words.0 ^ upper.0, words.1 ^ upper.1) })
    }

    #[inline(always)]
    pub fn starts(&self, value: &[u8]) -> bool {
        let Some((first, last)) = value.get(..self.len).map(ends) else { return false };
        (first | self.letters.0, last | self.letters.1) == self.words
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

/// Values by the exact name of something in the rules. The table is never more than half full, so a search is
/// nearly always one comparison.
pub(super) struct ByName<T> {
    /// Each place is empty, or has the position of an item.
    places: Box<[u32]>,
    items: Vec<(Known, T)>,
}

const EMPTY: u32 = u32::MAX;
const FEW_NAMES: usize = 4;

impl<T> ByName<T> {
    /// The name's value, or the place where it would go.
    #[inline(always)]
    fn search<const ANY_CASE: bool>(&self, name: &[u8]) -> Result<&T, usize> {
        let mut place = TextHasher::FIXED.hash(name) as usize;
        loop {
            place &= self.places.len() - 1;
            match self.items.get(self.places[place] as usize) {
                None => return Err(place),
                Some((known, value)) if known.is::<ANY_CASE>(name) => return Ok(value),
                Some(_) => place += 1,
            }
        }
    }

    #[inline(always)]
    pub fn get<const ANY_CASE: bool>(&self, name: &[u8]) -> Option<&T> {
        if self.items.len() > FEW_NAMES {
            return self.search::<ANY_CASE>(name).ok();
        }
        // The processor guesses the outcome of a comparison, but has to wait for a hash.
        for (known, value) in &self.items {
            if known.is::<ANY_CASE>(name) {
                return Some(value);
            }
        }
        None
    }
}

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self { places: [EMPTY].into(), items: Vec::new() }
    }
}

/// The first value of a name is kept.
impl<N: AsRef<[u8]>, T> FromIterator<(N, T)> for ByName<T> {
    fn from_iter<I: IntoIterator<Item = (N, T)>>(items: I) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        let places = vec![EMPTY; (2 * items.len()).next_power_of_two()].into();
        let mut table = Self { places, items: Vec::with_capacity(items.len()) };
        for (name, value) in items {
            if let Err(place) = table.search::<false>(name.as_ref()) {
                table.places[place] = table.items.len() as u32;
                table.items.push((Known::new(name), value));
            }
        }
        table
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
