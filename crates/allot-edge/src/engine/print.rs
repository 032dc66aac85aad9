//! A fixed-size name for one bucket under one limit, so that a check compares two words whatever its key.
//!
//! It is NH, the hash inside UMAC, with secrets that never leave the process. For any two inputs, however they were
//! chosen, the chance that their prints agree is 2^-63 at most.

use std::hash::BuildHasher;

use allot_rules::ends;

use super::till::Print;
use crate::bounds::MAX_PURSE_KEY_BYTES;

/// The bytes that one multiplication takes in.
const BLOCK: usize = 16;

pub struct Printer {
    secrets: [(u64, u64); MAX_PURSE_KEY_BYTES / BLOCK],
}

#[inline(always)]
fn product((a, b): (u64, u64), secrets: (u64, u64)) -> u128 {
    u128::from(a.wrapping_add(secrets.0)) * u128::from(b.wrapping_add(secrets.1))
}

impl Printer {
    pub fn new(random: &impl BuildHasher) -> Self {
        let pair = |number: usize| (random.hash_one((number, 0)), random.hash_one((number, 1)));
        Self { secrets: std::array::from_fn(pair) }
    }

    /// `rule_changes` and `variant` settle the limit. `None` if the key is too long to have a purse.
    #[inline(always)]
    pub fn print(&self, rule_changes: u32, variant: u64, values: &[u8]) -> Option<Print> {
        // Keys that differ are as unlikely to be any one distance apart as to agree, so the rest is simply added.
        let terms =
            u128::from(variant) << 64 | u128::from(u64::from(rule_changes) << 32 | values.len() as u64);
        let key = match values.len() {
            0..=BLOCK => product(ends(values), self.secrets[0]),
            len if len <= MAX_PURSE_KEY_BYTES => self.of_blocks(values),
            _ => return None,
        };
        let print = terms.wrapping_add(key);
        Some(Print(print as u64, (print >> 64) as u64))
    }

    #[cold]
    #[inline(never)]
    fn of_blocks(&self, values: &[u8]) -> u128 {
        let products =
            values.chunks(BLOCK).zip(&self.secrets).map(|(block, &secrets)| product(ends(block), secrets));
        products.fold(0, u128::wrapping_add)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_part_of_the_input_changes_the_print() {
        let printer = Printer::new(&allot_lease::seeded_hasher(1));
        let mut seen = HashSet::new();
        let mut is_new =
            |print: Option<Print>| print.is_some_and(|Print(low, high)| seen.insert((low, high)));
        for len in 0..=MAX_PURSE_KEY_BYTES {
            let zeros = vec![0; len];
            for (rule_changes, variant) in [(0, 0), (1, 0), (0, 1), (0, 1 << 32)] {
                assert!(is_new(printer.print(rule_changes, variant, &zeros)));
            }
            for position in 0..len {
                let mut values = zeros.clone();
                values[position] = 0x80;
                assert!(is_new(printer.print(0, 0, &values)));
            }
        }
        assert_eq!(printer.print(0, 0, &[0; MAX_PURSE_KEY_BYTES + 1]), None);
    }
}
