//! Usage reports, to and from the wire.

use allot_lease::Share;
use allot_usage::bounds::REPORT_ROOM;
use allot_usage::{Counts, Digest, KeyCounts, Receipt, Report, Span, Throttling, VersionKey};
use bytes::Bytes;

use crate::v1::{self, usage_report};
use crate::{DecodeError, MAX_KEY_VALUES_BYTES};

/// The year 9999, which is as far as a timestamp goes.
const LAST_UTC_MS: u64 = 253_370_764_800_000;

impl From<Counts> for v1::Counts {
    fn from(Counts { admitted, throttled, cut_off, cost_too_large, missing_dimension }: Counts) -> Self {
        Self { admitted, throttled, cut_off, cost_too_large, missing_dimension }
    }
}

impl From<v1::Counts> for Counts {
    fn from(
        v1::Counts { admitted, throttled, cut_off, cost_too_large, missing_dimension }: v1::Counts,
    ) -> Self {
        Self { admitted, throttled, cut_off, cost_too_large, missing_dimension }
    }
}

impl From<Span> for usage_report::Span {
    fn from(span: Span) -> Self {
        Self { first_ms: span.first_ms, length_ms: span.length_ms() }
    }
}

impl TryFrom<usage_report::Span> for Span {
    type Error = DecodeError;

    fn try_from(usage_report::Span { first_ms, length_ms }: usage_report::Span) -> Result<Self, DecodeError> {
        let last_ms = first_ms.checked_add(length_ms).filter(|last_ms| *last_ms <= LAST_UTC_MS);
        Ok(Self { first_ms, last_ms: last_ms.ok_or(DecodeError::BadValue("span"))? })
    }
}

impl From<Receipt> for v1::UsageReceipt {
    fn from(Receipt { received, committed }: Receipt) -> Self {
        Self { received, committed }
    }
}

impl From<v1::UsageReceipt> for Receipt {
    fn from(v1::UsageReceipt { received, committed }: v1::UsageReceipt) -> Self {
        Self { received, committed }
    }
}

/// With no `health`.
impl From<&Report> for v1::UsageReport {
    fn from(report: &Report) -> Self {
        let rules = report.digest.rules().iter().map(|(key, rule)| usage_report::Rule {
            space: Some(key.space.into()),
            version: key.version,
            counts: Some(rule.counts.into()),
            keys: rule.keys.iter().map(|(values, usage)| encode_key(values, usage)).collect(),
            slack: rule.slack,
        });
        Self {
            sequence: report.sequence,
            oldest: report.is_oldest,
            last: report.is_last,
            cut_off: report.was_cut_off,
            span: Some(report.span.into()),
            rules: rules.collect(),
            unlisted: report.digest.unlisted,
            health: None,
        }
    }
}

impl TryFrom<v1::UsageReport> for Report {
    type Error = DecodeError;

    fn try_from(wire: v1::UsageReport) -> Result<Self, DecodeError> {
        let mut digest = Digest::default();
        for rule in wire.rules {
            let space = rule.space.ok_or(DecodeError::Missing("space"))?.into();
            let version = VersionKey { space, version: rule.version };
            digest.add_to_rule(version, &rule.counts.unwrap_or_default().into(), rule.slack);
            for key in rule.keys {
                digest.add_to_key(version, &key.values, &decode_key(&key)?);
            }
        }
        digest.unlisted = wire.unlisted;
        digest.trim(REPORT_ROOM);
        Ok(Self {
            sequence: wire.sequence,
            is_oldest: wire.oldest,
            is_last: wire.last,
            was_cut_off: wire.cut_off,
            span: wire.span.unwrap_or_default().try_into()?,
            digest,
        })
    }
}

fn encode_key(values: &[u8], usage: &KeyCounts) -> usage_report::Key {
    usage_report::Key {
        values: Bytes::copy_from_slice(values),
        counts: Some(usage.counts.into()),
        tokens: usage.tokens,
        seen: Some(usage.seen.into()),
        throttled: usage.throttling.map(|throttling| throttling.span.into()),
        limit: usage.throttling.map(|throttling| throttling.limit.into()),
        region_share_ppm: usage
            .throttling
            .map(|it| it.region_share)
            .filter(|it| *it < Share::WHOLE)
            .map(Share::ppm),
    }
}

fn decode_key(key: &usage_report::Key) -> Result<KeyCounts, DecodeError> {
    if key.values.len() > MAX_KEY_VALUES_BYTES {
        return Err(DecodeError::BadValue("values"));
    }
    let throttling = match key.throttled.zip(key.limit) {
        Some((span, limit)) => Some(Throttling {
            span: span.try_into()?,
            limit: limit.try_into()?,
            region_share: key.region_share_ppm.map_or(Share::WHOLE, Share::from_ppm),
        }),
        None => None,
    };
    let (counts, seen) = (key.counts.unwrap_or_default().into(), key.seen.unwrap_or_default().try_into()?);
    Ok(KeyCounts { counts, tokens: key.tokens, seen, throttling })
}
