//! Edges, leaders and the record together, with no network between them.

mod delivery;
mod many_keys;
mod record;

use allot_lease::EdgeId;
use allot_rules::{KeySpace, Limit, LimitSpec, OnOutage, Rate, RuleId};
use allot_usage::bounds::REPORT_ROOM;
use allot_usage::{
    Counts, Digest, Entry, History, Intake, KeyCounts, Outbox, Report, RuleSummary, Span, VersionKey,
};

/// A midnight.
const START_MS: u64 = 1_800_057_600_000;
const HOUR_MS: u64 = 3_600_000;

fn rule(id: u64) -> VersionKey {
    VersionKey { space: KeySpace { rule: RuleId(id), generation: 0, shadow: false }, version: 1 }
}

fn limit(rate: &str) -> Limit {
    LimitSpec::from(rate.parse::<Rate>().unwrap()).resolve(OnOutage::Open).unwrap()
}

fn usage(admitted: u64, throttled: u64, limit: &Limit, now_ms: u64) -> KeyCounts {
    KeyCounts::new(Counts { admitted, throttled, ..Counts::default() }, admitted + throttled, limit, now_ms)
}

/// Of one second, with each key's rule, name, admitted and throttled requests.
fn report<K: AsRef<[u8]>>(now_ms: u64, keys: impl IntoIterator<Item = (u64, K, u64, u64)>) -> Report {
    let (mut digest, limit) = (Digest::default(), limit("10/s"));
    for (id, key, admitted, throttled) in keys {
        digest.record(rule(id), key.as_ref(), &usage(admitted, throttled, &limit, now_ms), REPORT_ROOM);
    }
    Report { span: Span::at(now_ms), digest, ..Report::default() }
}

/// A leader and its replica.
struct Region {
    intake: Intake,
    history: History,
}

impl Region {
    fn new() -> Self {
        Self { intake: Intake::new(1), history: History::default() }
    }

    fn hear(&mut self, edge: usize, outbox: &mut Outbox, now_ms: u64) {
        // An edge with nothing to send hears of commits when it next sends its health.
        loop {
            let report = outbox.next_to_send().cloned().unwrap_or_default();
            let receipt =
                self.intake.receive(EdgeId(edge as u64), &"edge".into(), &report, &self.history, now_ms);
            if !outbox.handle_receipt(receipt) {
                return;
            }
        }
    }

    fn commit(&mut self, now_ms: u64) {
        if let Some(rollup) = self.intake.seal(&self.history, now_ms) {
            self.history.apply(Entry::Rollup(rollup));
        }
    }

    fn summary(&self, id: u64, since_ms: u64, until_ms: u64) -> RuleSummary {
        let mut summaries =
            self.intake.window(&self.history, since_ms, until_ms).summarize(|_| true, |_, _| true);
        summaries.remove(&(RuleId(id), false)).unwrap_or_default()
    }
}

fn counts_of(summary: &RuleSummary, key: &str) -> (u64, u64) {
    let counts = summary.keys.get(&(0, key.as_bytes().into())).map(|key| key.counts).unwrap_or_default();
    (counts.admitted, counts.throttled)
}
