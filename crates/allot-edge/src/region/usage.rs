//! Gathers the wallets' tallies, and reports them to the region once a second.

use std::time::Duration;

use allot_lease::{Moment, Now, Tally, Wallet};
use allot_proto::v1;
use allot_rules::{BucketKey, Cursor, KeySpace, Matcher};
use allot_usage::bounds::{IDLE_REPORT_EVERY_MS, REPORT_EVERY_MS, REPORT_ROOM};
use allot_usage::{Counts, Digest, KeyCounts, Outbox, Receipt, Report, Span, VersionKey};

use super::link::Session;
use crate::bounds::{LOG_SHADOW_EVERY, MAX_SHADOW_LOG_LINES};
use crate::engine::Engine;

#[derive(Default)]
pub struct Reporter {
    /// What has been counted in this period, which is a second of UTC so that all edges' agree.
    open: Digest,
    period: u64,
    outbox: Outbox,
    may_send: bool,
    awaits_receipt: bool,
    /// When to send the edge's health even if there is nothing else, and the rules that it last named.
    health_due: Moment,
    rules_reported: Option<Cursor>,
    outage_decisions: u64,
    shadow_log_due: Moment,
    is_finished: bool,
}

const fn utc_ms(now: Now) -> u64 {
    now.utc_ns / 1_000_000
}

fn version_of(space: KeySpace, matcher: &Matcher) -> VersionKey {
    VersionKey { space, version: matcher.rule(space).map_or(0, |rule| rule.version) }
}

impl Reporter {
    pub fn take_tally(&mut self, engine: &Engine, key: &BucketKey, wallet: &mut Wallet, now: Now) {
        let tally = wallet.take_tally();
        if tally != Tally::default() {
            let counts = KeyCounts::of_tally(&tally, wallet.limit(), wallet.region_share(), utc_ms(now));
            self.open.record(
                version_of(key.space, &engine.rules().matcher),
                &key.values,
                &counts,
                REPORT_ROOM,
            );
        }
    }

    /// The driver wakes for its heartbeat often enough, so this has no deadline of its own.
    pub fn step(&mut self, engine: &Engine, session: Option<&Session>, now: Now) {
        let period = utc_ms(now) / REPORT_EVERY_MS;
        if period != self.period && !self.is_finished {
            self.close(engine, now);
            self.period = period;
            engine.counters.note_progress(session.map(|_| now.at), self.outbox.backlog());
        }
        if let Some(session) = session.filter(|_| self.may_send && !self.awaits_receipt) {
            self.send(engine, session, now);
        }
    }

    pub fn begin_session(&mut self) {
        self.outbox.rewind();
        (self.may_send, self.awaits_receipt, self.health_due) = (true, false, Moment::default());
    }

    pub fn handle_receipt(&mut self, receipt: Receipt) {
        self.awaits_receipt = false;
        self.may_send |= self.outbox.handle_receipt(receipt);
    }

    /// Makes the last report.
    pub fn finish(&mut self, engine: &Engine, now: Now) {
        self.is_finished = true;
        self.close(engine, now);
    }

    pub const fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn is_delivered(&self) -> bool {
        self.outbox.is_delivered()
    }

    fn close(&mut self, engine: &Engine, now: Now) {
        self.may_send = true;
        let (rules, mut digest) = (engine.rules(), std::mem::take(&mut self.open));
        for (space, requests) in engine.counters.take_missing() {
            digest.add_to_rule(
                version_of(space, &rules.matcher),
                &Counts::missing(requests, space.shadow),
                0,
            );
        }
        if digest.is_empty() && !self.is_finished {
            return;
        }
        engine.counters.totals.lock().add(&digest, utc_ms(now));
        if self.shadow_log_due <= now.at && log_shadow_refusals(&digest, &rules.matcher) {
            self.shadow_log_due = now.at + LOG_SHADOW_EVERY;
        }
        let outage_decisions = engine.stats().outage_decisions;
        let was_cut_off = std::mem::replace(&mut self.outage_decisions, outage_decisions) != outage_decisions;
        // The edge's own clock may be far from the region's, which it takes up when it first connects.
        let began_ms = (self.period * REPORT_EVERY_MS).max(utc_ms(now).saturating_sub(2 * REPORT_EVERY_MS));
        let span = Span { first_ms: began_ms.min(utc_ms(now)), last_ms: utc_ms(now) };
        self.outbox.push(Report {
            is_last: self.is_finished,
            was_cut_off,
            span,
            digest,
            ..Report::default()
        });
    }

    fn send(&mut self, engine: &Engine, session: &Session, now: Now) {
        self.may_send = false;
        let stats = engine.stats();
        let is_health_due = self.health_due <= now.at || self.rules_reported != stats.rules;
        let report = self.outbox.next_to_send().map(v1::UsageReport::from);
        let Some(report) = report.or_else(|| is_health_due.then(v1::UsageReport::default)) else { return };
        let decisions =
            |(_, is_shadow, counts): (_, bool, Counts)| if is_shadow { 0 } else { counts.requests() };
        let health = v1::EdgeHealth {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            rules: stats.rules.map(Into::into),
            wallets: stats.wallets as u64,
            waited: stats.waited,
            outage_decisions: stats.outage_decisions,
            skipped: stats.skipped,
            rule_decisions: engine.counters.totals.lock().iter().map(decisions).sum(),
        };
        session.send_usage(v1::UsageReport { health: Some(health), ..report });
        self.health_due = now.at + Duration::from_millis(IDLE_REPORT_EVERY_MS);
        (self.awaits_receipt, self.rules_reported) = (true, stats.rules);
    }
}

/// Logs the key that each of a few shadow versions would have throttled most. Returns whether there was any.
fn log_shadow_refusals(digest: &Digest, matcher: &Matcher) -> bool {
    let throttling =
        digest.rules().iter().filter(|(key, rule)| key.space.shadow && rule.counts.throttled > 0);
    let named = throttling.filter_map(|(key, usage)| Some((matcher.rule(key.space)?, usage)));
    let mut has_logged = false;
    for (rule, usage) in named.take(MAX_SHADOW_LOG_LINES) {
        let heaviest = usage.keys.iter().max_by_key(|(_, key)| key.counts.throttled);
        let parts = heaviest.map(|(values, _)| rule.decode(values)).unwrap_or_default();
        let parts = parts.into_iter().map(|(name, value)| format!("{name}={}", value.unwrap_or_default()));
        tracing::info!(
            target: "allot::shadow",
            rule = ?rule.name,
            version = rule.version,
            key = ?parts.collect::<Vec<_>>().join(" "),
            requests = usage.counts.throttled,
            "would throttle (a sample of one second)"
        );
        has_logged = true;
    }
    has_logged
}
