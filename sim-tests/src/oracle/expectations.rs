//! What the scenario itself expects.

use super::Oracle;
use super::waits::p99_wait;
use crate::promise::{Measure, Promise};
use crate::scenario::{Expectation, Micros};

impl Oracle<'_> {
    pub(super) fn expectations(&self) -> Option<Measure> {
        let all = self.scenario.expect.iter().enumerate();
        let unmet: Vec<String> = all
            .flat_map(|(index, it)| {
                self.unmet(index, it).into_iter().map(move |why| format!("expectation {}: {why}", index + 1))
            })
            .collect();
        (!self.scenario.expect.is_empty()).then(|| Measure::violations(Promise::Expectations, &unmet))
    }

    fn unmet(&self, index: usize, expected: &Expectation) -> Vec<String> {
        let span = expected.from.0..expected.until.map_or(Micros::MAX, |until| until.0);
        let covers = |arrived: Micros, call: u32| {
            let stream = &self.scenario.traffic[self.calls[call as usize].stream];
            span.contains(&arrived) && (expected.traffic.is_none() || stream.name == expected.traffic)
        };
        let decisions = || self.history.decisions.iter().filter(|it| covers(it.arrived, it.call));
        let reading = self.history.readings.get(&index);
        let unanswered =
            self.history.unanswered.iter().filter(|(arrived, call)| covers(*arrived, *call)).count();
        let counts = [
            ("admitted", expected.admitted, Some(decisions().filter(|it| it.admitted()).count() as u64)),
            ("refused", expected.refused, Some(decisions().filter(|it| !it.admitted()).count() as u64)),
            ("outage", expected.outage, Some(decisions().filter(|it| it.outage).count() as u64)),
            ("unanswered", expected.unanswered, Some(unanswered as u64)),
            ("used", expected.used, reading.and_then(|reading| reading.used)),
            ("would_throttle", expected.would_throttle, reading.and_then(|reading| reading.would_throttle)),
        ];

        let mut unmet = Vec::new();
        for (name, range, count) in counts {
            match (range, count) {
                (Some(range), Some(count)) if !range.contains(count) => {
                    unmet.push(format!("{name} is {count}, not {range}"))
                }
                (Some(_), None) => unmet.push(format!("the region gave no figure for {name}")),
                _ => {}
            }
        }
        match (expected.p99_wait, p99_wait(decisions())) {
            (_, None) if unanswered == 0 => unmet.push("it covers no request".into()),
            (Some(most), Some((wait, _))) if wait > most.0 => {
                unmet.push(format!("p99_wait is {} ms, over {} ms", wait as f64 / 1e3, most.0 as f64 / 1e3));
            }
            _ => {}
        }
        unmet
    }
}
