//! How much more was admitted than the limit allows.

use std::collections::BTreeMap;
use std::ops::Range;

use super::conditions::Conditions;
use super::reference::{Reference, window};
use super::timeline::touching;
use super::{Algorithm, Bucket, Limit, Oracle, Ruling, Worst};
use crate::history::overlap;
use crate::promise::{Measure, Promise};
use crate::scenario::{Micros, SECOND, seconds};

const WINDOW: Micros = 10 * SECOND;
/// Overshoot within its target may recur in every window, so over a long stretch it adds up to this.
const RECURRING_OVERSHOOT: f64 = 1.05;

/// Tokens that a caller was given, or gave back.
#[derive(Clone, Copy)]
struct Spend {
    arrived: Micros,
    answered: Micros,
    tokens: i64,
    process: u32,
    alone: bool,
}

/// What was admitted in one window, against the most that its limit allows.
struct Tally {
    span: Range<Micros>,
    admitted: f64,
    allowance: f64,
    limit: Limit,
}

/// The loosest limit that any edge may be enforcing, from each moment on. `None` is no limit.
struct Ceiling(Vec<(Micros, Option<Limit>)>);

impl Ceiling {
    fn during(&self, span: Range<Micros>) -> impl Iterator<Item = (Micros, Option<Limit>)> {
        let ends = self.0.iter().skip(1).map(|step| step.0).chain([Micros::MAX]);
        let steps = self.0.iter().zip(ends).map(|(&(from, limit), until)| (from..until, limit));
        let clipped =
            steps.map(move |(step, limit)| (step.start.max(span.start)..step.end.min(span.end), limit));
        clipped.filter(|(step, _)| !step.is_empty()).map(|(step, limit)| (step.end - step.start, limit))
    }

    /// The limit with the largest burst in a span, and the refill over it.
    fn over(&self, span: Range<Micros>) -> Option<(Limit, f64)> {
        let mut found: Option<(Limit, f64)> = None;
        for (length, limit) in self.during(span) {
            let limit = limit?;
            let (largest, refill) = found.unwrap_or((limit, 0.0));
            let largest = if limit.burst > largest.burst { limit } else { largest };
            found = Some((largest, refill + limit.per_second() * seconds(length)));
        }
        found
    }
}

impl Oracle<'_> {
    pub(super) fn overshoot(&self, conditions: &Conditions) -> Vec<Measure> {
        let mut worst: BTreeMap<Promise, Worst<(usize, Range<Micros>)>> = BTreeMap::new();
        for (index, bucket) in self.buckets.iter().enumerate() {
            let mut note = |promise, admitted: f64, allowed: f64, base: f64, span: &Range<Micros>| {
                worst.entry(promise).or_default().note(admitted - allowed, base, (index, span.clone()));
            };
            let ceiling = self.ceiling(bucket);
            let (spends, mut by_edge) = (self.spends(bucket, &conditions.alone[index]), BTreeMap::new());
            let fleet: Vec<Spend> = spends.iter().filter(|spend| !spend.alone).copied().collect();

            for Tally { span, admitted, allowance, limit } in self.tallies(&fleet, &ceiling) {
                let promise = match self.timeline.is_healthy(&span) {
                    false => Promise::OvershootUnderFaults,
                    true if limit.has_long_period() => Promise::OvershootLongPeriod,
                    true => Promise::Overshoot,
                };
                note(promise, admitted, allowance, allowance, &span);
                let is_plain =
                    limit.is_plain_per_second() && !self.changes_of(bucket).any(|it| overlap(it, &span));
                if promise == Promise::Overshoot && is_plain {
                    let ten_n = 10.0 * limit.count as f64;
                    note(Promise::AboveTenN, admitted, ten_n, ten_n, &span);
                    let overload = touching(&conditions.overloads[index], &span).first();
                    if overload.is_some_and(|it| it.start <= span.start && span.end <= it.end) {
                        note(Promise::SustainedOverload, admitted, allowance, allowance, &span);
                    }
                }
            }
            for Tally { span, admitted, allowance, limit } in stretches(&fleet, &ceiling) {
                note(Promise::FreshBurst, admitted, allowance, limit.allowance(), &span);
            }

            by_edge
                .extend(spends.iter().filter(|spend| spend.alone).map(|spend| (spend.process, Vec::new())));
            for spend in &spends {
                by_edge.get_mut(&spend.process).into_iter().for_each(|own| own.push(*spend));
            }
            for tally in by_edge.values().flat_map(|own| self.tallies(own, &ceiling)) {
                note(
                    Promise::OvershootPerEdge,
                    tally.admitted,
                    tally.allowance,
                    tally.allowance,
                    &tally.span,
                );
            }
        }

        let describe = |(promise, worst): (Promise, Worst<(usize, Range<Micros>)>)| {
            let (excess, base, (bucket, span)) = worst.found?;
            let (name, from, until) = (&self.buckets[bucket].name, seconds(span.start), seconds(span.end));
            let detail =
                format!("{name}: {excess:+.1} tokens on {base:.1}, from {from:.3} s to {until:.3} s");
            Some(Measure::fraction(promise, excess, base, detail))
        };
        worst.into_iter().filter_map(describe).collect()
    }

    fn ceiling(&self, bucket: &Bucket) -> Ceiling {
        let reigns: Vec<_> = (0..bucket.limits.len()).map(|epoch| self.timeline.reign(epoch)).collect();
        let mut moments: Vec<Micros> = reigns.iter().flat_map(|reign| [reign.start, reign.end]).collect();
        moments.sort_unstable();
        moments.dedup();
        let loosest = |a: Option<Limit>, b: Option<Limit>| {
            let (a, b) = (a?, b?);
            Some(Limit {
                burst: a.burst.max(b.burst),
                ..if a.per_second() >= b.per_second() { a } else { b }
            })
        };
        let at = |moment: Micros| {
            let possible = bucket.limits.iter().zip(&reigns).filter(|(_, reign)| reign.contains(&moment));
            Some((moment, possible.map(|(limit, _)| *limit).reduce(loosest)?))
        };
        Ceiling(moments.into_iter().filter_map(at).collect())
    }

    /// In the order in which callers received them.
    fn spends(&self, bucket: &Bucket, alone: &[bool]) -> Vec<Spend> {
        let spend = |(hit, &alone)| {
            let decision = self.decision(hit);
            // A charge made afterwards is never refused, so it is not the limiter's overshoot.
            let counts = decision.admitted() && (self.ruling(hit) != Ruling::Adjustment || hit.tokens < 0);
            let (arrived, answered, process) = (decision.arrived, decision.answered, decision.process);
            counts.then_some(Spend { arrived, answered, tokens: hit.tokens, process, alone })
        };
        let mut spends: Vec<Spend> = bucket.hits.iter().zip(alone).filter_map(spend).collect();
        spends.sort_by_key(|spend| spend.answered);
        spends
    }

    fn tallies(&self, spends: &[Spend], ceiling: &Ceiling) -> Vec<Tally> {
        match ceiling.0.iter().find_map(|step| step.1) {
            Some(limit) if limit.algorithm != Algorithm::TokenBucket => {
                self.calendar_windows(spends, ceiling, limit)
            }
            _ => sliding_windows(spends, ceiling),
        }
    }

    /// Feeds the admitted tokens to a window of the rule's own kind, and reads it after each.
    fn calendar_windows(&self, spends: &[Spend], ceiling: &Ceiling, mut limit: Limit) -> Vec<Tally> {
        let mut counter = Reference::new(limit);
        let (origin, mut tallies) = (self.scenario.utc(0), Vec::new());
        let mut spends = spends.to_vec();
        // A request that waited across a boundary may have been decided on either side. It comes first,
        // so that it can take what room the earlier window had left.
        let straddles = |spend: &Spend, limit: &Limit| {
            let boundary = window(limit.period, origin + spend.answered).start.saturating_sub(origin);
            (spend.arrived < boundary).then_some(boundary)
        };
        spends.sort_by_key(|spend| {
            straddles(spend, &limit).map_or(2 * spend.answered + 1, |boundary| 2 * boundary)
        });
        for spend in spends {
            let mut time = spend.answered;
            if let Some(boundary) = straddles(&spend, &limit) {
                counter.advance(origin + boundary - 1);
                time = if counter.is_at(origin + boundary - 1) && counter.admits(spend.tokens) {
                    boundary - 1
                } else {
                    boundary
                };
            }
            let calendar = window(limit.period, origin + time);
            let remembered =
                if limit.algorithm == Algorithm::SlidingWindow { limit.period.nominal() } else { 0 };
            let span = calendar.start.saturating_sub(origin + remembered)..time + 1;
            let loosest = ceiling.over(span.clone()).map(|(limit, _)| limit);
            if let Some(loosest) = loosest.filter(|loosest| *loosest != limit) {
                limit = loosest;
                counter.change_limit(limit, origin + time);
            }
            counter.advance(origin + time);
            counter.spend(spend.tokens);
            // With a wrong clock, nobody can know where a window ends.
            let has_boundary = calendar.start > origin || calendar.end <= origin + self.scenario.duration.0;
            if loosest.is_some() && (!has_boundary || touching(&self.timeline.clocks_off, &span).is_empty()) {
                tallies.push(Tally {
                    span,
                    admitted: counter.used_tokens(),
                    allowance: limit.burst as f64,
                    limit,
                });
            }
        }
        tallies
    }
}

/// The 10 s from each admission on.
fn sliding_windows(spends: &[Spend], ceiling: &Ceiling) -> Vec<Tally> {
    let (mut end, mut admitted, mut tallies) = (0, 0, Vec::new());
    for first in spends {
        let span = first.answered..first.answered + WINDOW;
        while let Some(spend) = spends.get(end).filter(|spend| spend.answered < span.end) {
            admitted += spend.tokens;
            end += 1;
        }
        if let Some((limit, refill)) = ceiling.over(span.clone()) {
            tallies.push(Tally {
                span,
                admitted: admitted as f64,
                allowance: limit.burst as f64 + refill,
                limit,
            });
        }
        admitted -= first.tokens;
    }
    tallies
}

/// For each admission, the stretch ending with it in which admissions most outran the refill. A second
/// burst shows here however long after the first it comes.
fn stretches(spends: &[Spend], ceiling: &Ceiling) -> Vec<Tally> {
    let (mut since, mut previous, mut backlog, mut tallies) = (0, 0, 0.0, Vec::new());
    for spend in spends {
        let refill = |(length, limit): (Micros, Option<Limit>)| {
            limit.map_or(f64::INFINITY, |limit| limit.per_second() * seconds(length))
        };
        backlog -= RECURRING_OVERSHOOT * ceiling.during(previous..spend.answered).map(refill).sum::<f64>();
        if backlog <= 0.0 {
            (since, backlog) = (spend.answered, 0.0);
        }
        (previous, backlog) = (spend.answered, backlog + spend.tokens as f64);
        let span = since..spend.answered + 1;
        if let Some((limit, _)) =
            ceiling.over(span.clone()).filter(|it| it.0.algorithm == Algorithm::TokenBucket)
        {
            tallies.push(Tally { span, admitted: backlog, allowance: limit.burst as f64, limit });
        }
    }
    tallies
}
