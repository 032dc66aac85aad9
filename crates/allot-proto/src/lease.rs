//! The lease protocol's messages, to and from the wire.

use std::time::Duration;

use allot_lease::message::{Answer, Ask, Batch, Need, Outcome, Reply, Report};
use allot_lease::{Micro, Share};
use allot_rules::{BucketKey, KeyValues, Limit, MAX_TOKENS};
use bytes::Bytes;

use crate::DecodeError;
use crate::v1::{self, ask_outcome::Verdict};

/// The longest key that a region stores. An edge's own limit on dimension values keeps well under it.
pub const MAX_KEY_VALUES_BYTES: usize = 4096;

/// How many of a batch's latest limits a report's is looked for among. A batch rarely has more than a few.
const LIMITS_SEARCHED: usize = 8;

impl From<&BucketKey> for v1::BucketKey {
    fn from(key: &BucketKey) -> Self {
        Self { space: Some(key.space.into()), values: Bytes::copy_from_slice(&key.values) }
    }
}

/// Reads a key that a message must have.
pub fn bucket_key(key: Option<v1::BucketKey>) -> Result<BucketKey, DecodeError> {
    let Some(v1::BucketKey { space: Some(space), values }) = key else {
        return Err(DecodeError::Malformed("a bucket key lacks its key space"));
    };
    if values.len() > MAX_KEY_VALUES_BYTES {
        return Err(DecodeError::Malformed("a bucket key is longer than 4096 bytes"));
    }
    Ok(BucketKey { space: space.into(), values: KeyValues::from_slice(&values) })
}

impl v1::Batch {
    pub fn encode_from(session: u64, batch: Batch) -> Self {
        let mut limits = Vec::<Limit>::new();
        let report = |report: &Report| {
            let known = limits.iter().rev().take(LIMITS_SEARCHED).position(|limit| *limit == report.limit);
            if known.is_none() {
                limits.push(report.limit);
            }
            v1::Report {
                key: Some((&report.key).into()),
                limit: (limits.len() - 1 - known.unwrap_or(0)) as u32,
                limit_is_stale: report.limit_is_stale,
                wallet: report.wallet,
                spent: report.spent,
                charged: report.charged,
                held: report.held,
                want: report.want,
                usual_cost: report.usual_cost,
                demand: report.demand,
                steady_demand: report.steady_demand,
                share_ppm: report.share.ppm(),
                region_share_ppm: (report.region_share < Share::WHOLE).then_some(report.region_share.ppm()),
                wants_share: report.wants_share,
                refusing: report.refusing,
                asks_only: report.asks_only,
            }
        };
        let reports = batch.reports.iter().map(report).collect();
        let need =
            |need: &Need| v1::ask::Need { report: need.report as u32, tokens: need.tokens, peek: need.peek };
        let asks =
            batch.asks.iter().map(|ask| v1::Ask { needs: ask.needs.iter().map(need).collect() }).collect();
        Self { session, limits: limits.into_iter().map(Into::into).collect(), reports, asks }
    }
}

impl TryFrom<v1::Batch> for Batch {
    type Error = DecodeError;

    fn try_from(batch: v1::Batch) -> Result<Self, DecodeError> {
        let limits = batch.limits.into_iter().map(Limit::try_from).collect::<Result<Vec<_>, _>>()?;
        let rate = |rate: f32| if rate > 0.0 { rate.min(MAX_TOKENS as f32) } else { 0.0 };
        let mut reports = Vec::with_capacity(batch.reports.len());
        for report in batch.reports {
            let limit = limits.get(report.limit as usize);
            reports.push(Report {
                key: bucket_key(report.key)?,
                limit: *limit.ok_or(DecodeError::Malformed("a report names a limit that its batch lacks"))?,
                limit_is_stale: report.limit_is_stale,
                wallet: report.wallet,
                spent: report.spent,
                charged: report.charged,
                held: report.held.min(MAX_TOKENS),
                want: report.want.min(MAX_TOKENS),
                usual_cost: report.usual_cost.clamp(1, MAX_TOKENS),
                demand: rate(report.demand),
                steady_demand: rate(report.steady_demand),
                share: Share::from_ppm(report.share_ppm),
                region_share: report.region_share_ppm.map_or(Share::WHOLE, Share::from_ppm),
                wants_share: report.wants_share,
                refusing: report.refusing,
                asks_only: report.asks_only,
            });
        }
        // For each report, the last ask that named it.
        let mut named_by = vec![usize::MAX; reports.len()];
        let mut asks = Vec::with_capacity(batch.asks.len());
        for ask in batch.asks {
            let need = |need: &v1::ask::Need| match named_by
                .get_mut(need.report as usize)
                .map(|by| std::mem::replace(by, asks.len()))
            {
                None => Err(DecodeError::Malformed("an ask names a report that its batch lacks")),
                Some(by) if by == asks.len() => Err(DecodeError::Malformed("an ask names a report twice")),
                Some(_) => Ok(Need { report: need.report as usize, tokens: need.tokens, peek: need.peek }),
            };
            let needs = ask.needs.iter().map(need).collect::<Result<_, _>>()?;
            asks.push(Ask { needs });
        }
        Ok(Self { reports, asks })
    }
}

impl From<Reply> for v1::Reply {
    fn from(reply: Reply) -> Self {
        let answer = |answer: &Answer| v1::Answer {
            charged: answer.charged,
            hold: answer.hold,
            ttl_us: answer.ttl.as_micros() as u32,
            used_micro: answer.used.0,
            previous_micro: answer.previous.0,
            share_ppm: answer.share.map(Share::ppm),
            region_share_ppm: answer.region_share.map(Share::ppm),
            more_may_come: answer.more_may_come,
            credit: answer.credit,
            dry: answer.dry,
            paces: answer.paces,
            dries_again: answer.dries_again,
            renew_after_us: u64::try_from(answer.renew_after.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX),
            report_within_ms: answer.report_within.as_millis() as u32,
            would_refuse: answer.would_refuse,
        };
        let outcome = |outcome: &Outcome| {
            let (verdict, report) = match *outcome {
                Outcome::Granted => (Verdict::Granted, 0),
                Outcome::Refused { report } => (Verdict::Refused, report as u32),
                Outcome::AskAgain => (Verdict::AskAgain, 0),
            };
            v1::AskOutcome { verdict: verdict.into(), report }
        };
        Self {
            answers: reply.answers.iter().map(answer).collect(),
            outcomes: reply.outcomes.iter().map(outcome).collect(),
            utc_ns: reply.utc_ns,
            edges: reply.edges,
        }
    }
}

impl TryFrom<v1::Reply> for Reply {
    type Error = DecodeError;

    fn try_from(reply: v1::Reply) -> Result<Self, DecodeError> {
        let answer = |answer: &v1::Answer| Answer {
            charged: answer.charged,
            hold: answer.hold.min(MAX_TOKENS),
            ttl: Duration::from_micros(answer.ttl_us.into()),
            used: Micro(answer.used_micro),
            previous: Micro(answer.previous_micro.max(0)),
            share: answer.share_ppm.map(Share::from_ppm),
            region_share: answer.region_share_ppm.map(Share::from_ppm),
            more_may_come: answer.more_may_come,
            credit: answer.credit,
            dry: answer.dry,
            paces: answer.paces,
            dries_again: answer.dries_again,
            renew_after: Duration::from_micros(answer.renew_after_us),
            report_within: Duration::from_millis(answer.report_within_ms.into()),
            would_refuse: answer.would_refuse,
        };
        let outcome = |outcome: &v1::AskOutcome| match outcome.verdict() {
            Verdict::Granted => Ok(Outcome::Granted),
            Verdict::Refused => Ok(Outcome::Refused { report: outcome.report as usize }),
            Verdict::AskAgain => Ok(Outcome::AskAgain),
            Verdict::Unspecified => Err(DecodeError::Malformed("an ask's outcome has no verdict")),
        };
        Ok(Self {
            answers: reply.answers.iter().map(answer).collect(),
            outcomes: reply.outcomes.iter().map(outcome).collect::<Result<_, _>>()?,
            utc_ns: reply.utc_ns,
            edges: reply.edges,
        })
    }
}
