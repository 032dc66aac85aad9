//! When the region was disturbed, and which rules were in force when.

use std::ops::Range;

use super::rules::Rules;
use crate::history::{Effect, History, overlap};
use crate::scenario::{Change, MILLISECOND, Micros, SECOND, Scenario};

/// How long a healthy region has to bring a change to its edges.
const PROPAGATION: Micros = 250 * MILLISECOND;
/// How long shares have to follow a change in traffic or in the limit.
pub const REBALANCING: Micros = 3 * SECOND;

#[derive(Debug)]
pub struct Epoch {
    pub rules: Rules,
    /// When the reference takes these rules.
    pub from: Micros,
    /// The first moment at which an edge may have them, and the moment by which every edge must.
    pub arriving: Range<Micros>,
}

#[derive(Debug)]
pub struct Timeline {
    /// Faults with their recovery, merged where they touch, in order.
    pub disturbances: Vec<Range<Micros>>,
    /// The same for faults of the clocks alone.
    pub clocks_off: Vec<Range<Micros>>,
    pub epochs: Vec<Epoch>,
}

fn merged(mut spans: Vec<Range<Micros>>) -> Vec<Range<Micros>> {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    spans
}

/// The spans of a merged list that overlap `span`.
pub fn touching<'a>(spans: &'a [Range<Micros>], span: &Range<Micros>) -> &'a [Range<Micros>] {
    let spans = &spans[spans.partition_point(|it| it.end <= span.start)..];
    &spans[..spans.partition_point(|it| overlap(it, span))]
}

impl Timeline {
    pub fn new(scenario: &Scenario, history: &History) -> Self {
        let spans = |only: Option<Effect>| {
            let faults =
                history.faults.iter().filter(|fault| only.is_none_or(|effect| fault.effect == effect));
            merged(faults.map(|fault| fault.from..fault.until + scenario.topology.recovery()).collect())
        };
        let (disturbances, clocks_off) = (spans(None), spans(Some(Effect::ClocksOff)));
        let until_calm = |spans: &[Range<Micros>], span: &Range<Micros>| {
            touching(spans, span).last().map_or(span.end, |last| last.end.max(span.end))
        };

        // (when, arriving, which change, whether this is its expiry)
        let mut moments = Vec::new();
        for (index, changed) in history.changes.iter().enumerate() {
            let arrived = match scenario.topology.regions {
                1 => changed.acknowledged + PROPAGATION,
                _ => changed.reached_edges.unwrap_or(changed.acknowledged) + REBALANCING,
            };
            let arriving = changed.issued..arrived;
            moments.push((
                changed.issued,
                arriving.start..until_calm(&disturbances, &arriving),
                index,
                false,
            ));
            if let Change::Override(emergency) = &changed.change {
                // No partition excuses a late expiry. Only a clock that is wrong does.
                let (due, latest) = (arriving.start + emergency.ttl.0, arriving.end + emergency.ttl.0);
                let life = arriving.start..latest;
                let earliest = if touching(&clocks_off, &life).is_empty() { due } else { life.start };
                moments.push((due, earliest..until_calm(&clocks_off, &life), index, true));
            }
        }
        moments.sort_by_key(|moment| moment.0);

        let mut rules = Rules::default();
        rules.apply(&scenario.rules);
        let mut epochs = vec![Epoch { rules: rules.clone(), from: 0, arriving: 0..0 }];
        let mut overrides = std::collections::BTreeMap::new();
        for (from, arriving, index, is_expiry) in moments {
            match &history.changes[index].change {
                Change::Shadow(_) => continue,
                Change::Enforce(file) => rules.apply(file),
                Change::Override(_) if is_expiry => drop(overrides.remove(&index)),
                Change::Override(emergency) => drop(overrides.insert(index, emergency.clone())),
            }
            rules.overrides = overrides.values().cloned().collect();
            epochs.push(Epoch { rules: rules.clone(), from, arriving });
        }
        Self { disturbances, clocks_off, epochs }
    }

    pub fn is_healthy(&self, span: &Range<Micros>) -> bool {
        touching(&self.disturbances, span).is_empty()
    }

    pub fn disturbance_at(&self, time: Micros) -> Option<&Range<Micros>> {
        touching(&self.disturbances, &(time..time + 1)).first()
    }

    pub fn epoch_at(&self, time: Micros) -> usize {
        self.epochs.partition_point(|epoch| epoch.from <= time) - 1
    }

    /// When some edge may be enforcing an epoch's rules.
    pub fn reign(&self, epoch: usize) -> Range<Micros> {
        self.epochs[epoch].arriving.start
            ..self.epochs.get(epoch + 1).map_or(Micros::MAX, |next| next.arriving.end)
    }
}
