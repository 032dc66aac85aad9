//! Every bound on rules and rule files. Input past one is refused with an error that names it.

/// What a catalog holds at one time.
pub const MAX_RULES: usize = 100_000;
pub const MAX_TEMPLATES: usize = 10_000;
pub const MAX_TENANTS: usize = 1_000_000;
pub const MAX_DIMENSION_TYPES: usize = 1_000;
pub const MAX_ACTIVE_OVERRIDES: usize = 1_000;
/// An expired override stays in the book this long, so that a node whose clock is ahead cannot end one early.
pub const MAX_CLOCK_SKEW_MS: u64 = 60_000;
/// One part of a changeset in the log. Grants wait behind a part, so it is small.
pub const MAX_PART_BYTES: usize = 128 << 10;
/// One page of updates to an edge, unless it holds one larger item. An async worker builds a page in one go, and
/// grants share its stream, so it is small too.
pub const MAX_PAGE_BYTES: usize = 64 << 10;
/// One version as it is sent, so that no part or page passes 1 MiB.
pub const MAX_VERSION_BYTES: usize = 500 << 10;
/// Names of each kind in the list of those whose limit an override lowers.
pub const MAX_NAMES_SHOWN: usize = 20;

/// The name of a rule, template, dimension, unit, service or region.
pub const MAX_NAME_BYTES: usize = 128;
/// A pattern, a tenant's name, or a key value of an emergency override.
pub const MAX_VALUE_BYTES: usize = 512;
pub const MAX_DESCRIPTION_BYTES: usize = 1024;
/// Dimensions in a rule's `per`, or in the key of an emergency override.
pub const MAX_KEY_DIMENSIONS: usize = 8;
/// All the text of one rule, template or tenant.
pub const MAX_ITEM_BYTES: usize = 256 << 10;
/// Ten years, in either unit.
pub const MAX_PERIOD_SECONDS: u32 = 3660 * 86_400;
pub const MAX_PERIOD_MONTHS: u32 = 120;
/// The most that an emergency override may multiply a limit by.
pub const MAX_FACTOR: u64 = 1_000_000;

pub const MAX_FILE_BYTES: usize = 32 << 20;
/// Of lists and maps in a file. The format itself needs six levels.
pub const MAX_FILE_DEPTH: usize = 16;
/// Keys, values, lists and maps in a file, with its aliases expanded.
pub const MAX_FILE_NODES: usize = 4_000_000;
/// With its aliases expanded, a file may be this many times as large, plus [`ALIAS_ALLOWANCE_BYTES`].
pub const MAX_ALIAS_GROWTH: usize = 16;
pub const ALIAS_ALLOWANCE_BYTES: usize = 1 << 20;
