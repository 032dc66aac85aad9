//! The filter's counters in Envoy's stats.

use allot_edge::Explained;

use crate::abi::{Counter, NewConfig, Stream};

pub struct Stats {
    /// Has no labels, which Envoy would look up on every request.
    allowed: Counter,
    refused: Counter<2>,
    shadow_refused: Counter<1>,
    outage: Counter,
    pub paused: Counter,
    /// The client left, or Envoy gave up, while the request was paused.
    pub abandoned: Counter,
    pub invalid: Counter,
    pub panics: Counter,
}

impl Stats {
    pub fn define(envoy: &mut NewConfig) -> Self {
        Self {
            allowed: envoy.counter("allowed", []),
            refused: envoy.counter("refused", ["rule", "reason"]),
            shadow_refused: envoy.counter("shadow_refused", ["rule"]),
            outage: envoy.counter("outage", []),
            paused: envoy.counter("paused", []),
            abandoned: envoy.counter("abandoned", []),
            invalid: envoy.counter("invalid", []),
            panics: envoy.counter("panics", []),
        }
    }

    pub fn count(&self, stream: &Stream, explained: &Explained) {
        match &explained.decision.refusal {
            None => stream.count(self.allowed, []),
            Some(refusal) => stream.count(self.refused, [&refusal.rule, refusal.reason.as_str()]),
        }
        if let Some(rule) = &explained.shadow_refusal {
            stream.count(self.shadow_refused, [rule]);
        }
        if explained.decision.outage {
            stream.count(self.outage, []);
        }
    }
}
