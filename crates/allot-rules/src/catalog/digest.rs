//! Hashes that are stored, and so must be the same on every machine and in every release.

use std::io;

use serde::Serialize;

use crate::RuleId;

/// A rule's id follows from its name. Every home therefore agrees on it, and deleting a rule and creating it
/// again hands out no fresh burst. A name whose id is taken is refused.
pub fn rule_id(name: &str) -> RuleId {
    RuleId(of(&name))
}

/// FNV-1a over the value as JSON.
pub(super) fn of(value: &impl Serialize) -> u64 {
    struct Fnv(u64);

    impl io::Write for Fnv {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            for byte in bytes {
                self.0 = (self.0 ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
            }
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut hash = Fnv(0xcbf2_9ce4_8422_2325);
    serde_json::to_writer(&mut hash, value).expect("the catalog's maps all have string keys");
    hash.0
}
