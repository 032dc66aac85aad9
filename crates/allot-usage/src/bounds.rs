//! Every bound of the usage record.

use crate::Room;

const KIB: usize = 1024;
const SECOND_MS: u64 = 1000;
const MINUTE_MS: u64 = 60 * SECOND_MS;
const HOUR_MS: u64 = 60 * MINUTE_MS;

/// What a key takes of a [`Room`] besides its values: about the size of its counts.
pub const KEY_OVERHEAD_BYTES: usize = 160;

/// How often an edge with traffic reports.
pub const REPORT_EVERY_MS: u64 = SECOND_MS;
/// How often an edge with none says that it is well.
pub const IDLE_REPORT_EVERY_MS: u64 = 10 * SECOND_MS;
/// One report: about 250 keys.
pub const REPORT_ROOM: Room = Room { rules: 2048, key_bytes: 40 * KIB };
/// Reports that an edge has sent and keeps until they are committed. Past that it holds new ones back.
pub const MAX_SENT_REPORTS: usize = 32;
/// Reports that it holds back. Past that it joins neighbours, which loses their times and none of their counts.
pub const MAX_UNSENT_REPORTS: usize = 32;

/// How often the leader logs what it has been told.
pub const ROLLUP_EVERY_MS: u64 = 10 * SECOND_MS;
/// One rollup, divided among its slots.
pub const ROLLUP_ROOM: Room = Room { rules: 8192, key_bytes: 320 * KIB };
/// The slots of one rollup. A report for yet another waits for the next.
pub const MAX_ROLLUP_SLOTS: usize = 32;
/// The edges of one rollup. A report from yet another waits for the next.
pub const MAX_ROLLUP_EDGES: usize = 10_000;
/// An idle edge enters a rollup this often, so that the next leader knows whom to expect.
pub const IDLE_EDGE_LOGGED_EVERY_MS: u64 = 10 * MINUTE_MS;

/// The width of a new slot.
pub const SLOT_MS: u64 = 10 * SECOND_MS;
/// As slots reach these ages, they are joined to these widths.
pub const WIDER_SLOTS_MS: [(u64, u64); 2] = [(15 * MINUTE_MS, MINUTE_MS), (3 * HOUR_MS, 15 * MINUTE_MS)];
/// How long the record is: twice the default time in shadow.
pub const KEEP_MS: u64 = 48 * HOUR_MS;
/// More than those widths come to. Only a clock that jumps back can reach it.
pub const MAX_SLOTS: usize = 512;
/// One slot: about 1,000 keys.
pub const SLOT_ROOM: Room = Room { rules: 2048, key_bytes: 160 * KIB };
/// How many edges a slot names as cut off.
pub const MAX_CUT_OFF_EDGES: usize = 10;
/// Edges that the record remembers. Past that it forgets those that it heard of longest ago.
pub const MAX_EDGES: usize = 20_000;

/// Rules with running totals of their own, and so the values of the `rule` label in metrics.
pub const MAX_TOTALLED_RULES: usize = 1000;

/// A pause this long ends an episode of throttling.
pub const EPISODE_GAP_MS: u64 = 30 * SECOND_MS;
