//! The identity of a bucket.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Stands between the values of a key. UTF-8 never contains it, so no value can imitate two.
pub const VALUE_SEPARATOR: u8 = 0xFF;
/// Stands for a dimension that the request lacked. UTF-8 never contains it either.
pub const VALUE_MISSING: u8 = 0xFE;

/// Names a rule through all its versions and in every region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RuleId(pub u64);

/// All the buckets of one rule that count the same thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeySpace {
    pub rule: RuleId,
    /// Moves on when `per`, `unit` or `algorithm` changes, since the old balances then mean nothing.
    pub generation: u32,
    pub shadow: bool,
}

/// The values of a rule's `per` dimensions, in order, with [`VALUE_SEPARATOR`] between them.
pub type KeyValues = SmallVec<[u8; 24]>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BucketKey {
    pub space: KeySpace,
    pub values: KeyValues,
}
