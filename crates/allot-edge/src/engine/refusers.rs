//! Which rules have an empty bucket at this edge. A refused request need not look at the others for a longer wait.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allot_lease::Moment;
use allot_rules::{CompiledRule, Matcher, RuleId};

/// Rules that share a mark only cost each other time.
const MARKS: usize = 256;
/// The mark of rules that can refuse with no bucket being empty.
const ALWAYS: u8 = 0;
/// Times are rounded up to about a second, so that a mark is seldom written.
const ROUNDING: u64 = (1 << 30) - 1;

fn mark_of(rule: RuleId) -> u8 {
    (rule.0 as u8).max(ALWAYS + 1)
}

/// The mark of each of a matcher's rules.
#[derive(Clone)]
pub struct Marks(Arc<[u8]>);

impl Marks {
    pub fn of(matcher: &Matcher) -> Self {
        let mark =
            |rule: &CompiledRule| if matcher.is_plain(rule) { mark_of(rule.space.rule) } else { ALWAYS };
        Self(matcher.rules().map(mark).collect())
    }
}

/// For each mark, a time after which no wallet of its rules refuses anything.
pub struct Refusers([AtomicU64; MARKS]);

impl Refusers {
    pub fn new() -> Self {
        let until = |mark| if mark == usize::from(ALWAYS) { Moment::NEVER } else { Moment::default() };
        Self(std::array::from_fn(|mark| until(mark).0.into()))
    }

    pub fn note(&self, rule: RuleId, until: Moment) {
        let noted = &self.0[usize::from(mark_of(rule))];
        if noted.load(Relaxed) < until.0 {
            noted.fetch_max(until.0 | ROUNDING, Relaxed);
        }
    }

    #[inline(always)]
    pub fn may_refuse(&self, marks: &Marks, rule_index: u32, now: Moment) -> bool {
        now.0 < self.0[usize::from(marks.0[rule_index as usize])].load(Relaxed)
    }
}
