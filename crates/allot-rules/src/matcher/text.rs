//! Comparing and hashing short strings a word at a time. A call to `memcmp` would cost more than either.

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

/// With `ANY_CASE`, ASCII case in `value` is ignored, and `known` must be in lower case.
#[inline(always)]
pub(super) fn equals<const ANY_CASE: bool>(mut value: &[u8], mut known: &[u8]) -> bool {
    if value.len() != known.len() {
        return false;
    }
    let same_ends = |value, known| {
        let (first, last) = ends(value);
        ends(known) == if ANY_CASE { (lowercase(first), lowercase(last)) } else { (first, last) }
    };
    while value.len() > 16 {
        if !same_ends(&value[..16], &known[..16]) {
            return false;
        }
        (value, known) = (&value[16..], &known[16..]);
    }
    same_ends(value, known)
}

/// The same in every process and release, but easy to collide on purpose.
#[inline(always)]
pub(super) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x243f_6a88_85a3_08d3) * u128::from(b ^ 0x9e37_79b9_7f4a_7c15);
    product as u64 ^ (product >> 64) as u64
}

/// For tables whose keys come from rules. Blind to ASCII case, so it serves both kinds of [`equals`].
#[inline(always)]
pub(super) fn hash(mut bytes: &[u8]) -> u64 {
    let absorb = |state: u64, (first, last): (u64, u64)| mix(first | CASE_BITS, (last | CASE_BITS) ^ state);
    let mut state = (bytes.len() as u64).rotate_right(8);
    while bytes.len() > 16 {
        state = absorb(state, ends(&bytes[..16]));
        bytes = &bytes[16..];
    }
    absorb(state, ends(bytes))
}

/// Values by the exact name of something in the rules.
pub(super) struct ByName<T>(hashbrown::HashTable<(Box<[u8]>, T)>);

impl<T> ByName<T> {
    #[inline(always)]
    pub(super) fn get<const ANY_CASE: bool>(&self, name: &[u8]) -> Option<&T> {
        self.0.find(hash(name), |(known, _)| equals::<ANY_CASE>(name, known)).map(|(_, value)| value)
    }
}

/// The first value of a name is kept.
impl<N: AsRef<[u8]>, T> FromIterator<(N, T)> for ByName<T> {
    fn from_iter<I: IntoIterator<Item = (N, T)>>(items: I) -> Self {
        let mut table = hashbrown::HashTable::<(Box<[u8]>, T)>::new();
        for (name, value) in items {
            let name = name.as_ref();
            let entry = table.entry(hash(name), |(known, _)| **known == *name, |(known, _)| hash(known));
            entry.or_insert((name.into(), value));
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
                    let mut known = value.to_ascii_lowercase();
                    assert!(equals::<true>(&value, &known));
                    assert_eq!(hash(&value), hash(&known));
                    assert_eq!(equals::<false>(&value, &known), value == known);
                    known[position] ^= 0x20;
                    assert!(!equals::<true>(&value, &known));
                }
            }
        }
    }
}
