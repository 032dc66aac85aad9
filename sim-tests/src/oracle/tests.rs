//! The oracle must pass a perfect limiter, and catch each kind of bad one.

use std::path::Path;

use super::*;
use crate::history::{Changed, Effect, Injected};
use crate::promise::Promise;
use crate::scenario::{Action, Micros, SECOND};
use crate::traffic::Traffic;
use crate::verdict;

/// A run whose limiter decided exactly as the reference does, for tests to spoil.
struct Run {
    scenario: Scenario,
    calls: Vec<Call>,
    history: History,
}

impl Run {
    fn perfect(scenario: Scenario) -> Self {
        let Traffic { calls, arrivals } = Traffic::generate(&scenario, 7);
        let decisions = arrivals.iter().map(|arrival| Decided {
            arrived: arrival.at,
            answered: arrival.at,
            call: arrival.call,
            process: arrival.edge,
            refused_by: None,
            waited: false,
            outage: false,
            frozen: false,
        });
        let mut history = History { decisions: decisions.collect(), ..History::default() };
        for step in &scenario.timeline {
            let (from, until) = (step.at, step.at + step.lasts.unwrap_or(0));
            match step.action.clone() {
                Action::Fault(..) => history.faults.push(Injected {
                    what: "fault".into(),
                    from,
                    until,
                    effect: Effect::LeaderLost,
                }),
                Action::Change(change) => history.changes.push(Changed {
                    change,
                    issued: from,
                    acknowledged: from,
                    reached_edges: Some(from),
                }),
                Action::Join(_) | Action::Evict(_) => unreachable!("these tests have one region"),
            }
        }
        let rulings = Oracle::new(&scenario, &calls, &history).unwrap().rulings;
        for (decision, ruling) in history.decisions.iter_mut().zip(rulings) {
            decision.refused_by = matches!(ruling, Ruling::Refused | Ruling::Impossible).then(|| "r".into());
        }
        Self { scenario, calls, history }
    }

    fn of(limit: &str, stream: &str, rest: &str) -> Self {
        Self::perfect(Scenario::example(limit, stream, rest))
    }

    /// Changes every `nth` decision between two times, given in seconds.
    fn spoil(mut self, from: u64, until: u64, nth: usize, change: impl Fn(&mut Decided)) -> Self {
        let span = from * SECOND..until * SECOND;
        self.history
            .decisions
            .iter_mut()
            .filter(|it| span.contains(&it.arrived))
            .step_by(nth)
            .for_each(change);
        self
    }

    fn failures(&self) -> Vec<Promise> {
        let measures = Oracle::new(&self.scenario, &self.calls, &self.history).unwrap().measures();
        let verdicts = verdict::judge(measures, &self.scenario).into_iter();
        verdicts.filter(|verdict| verdict.status.is_failure()).map(|verdict| verdict.promise).collect()
    }

    fn admitted(&self) -> usize {
        self.history.decisions.iter().filter(|decision| decision.admitted()).count()
    }
}

fn admit(decision: &mut Decided) {
    decision.refused_by = None;
}

fn refuse(decision: &mut Decided) {
    decision.refused_by = Some("r".into());
}

fn admit_in_outage(decision: &mut Decided) {
    (decision.refused_by, decision.outage) = (None, true);
}

fn wait(time: Micros) -> impl Fn(&mut Decided) {
    move |decision| (decision.waited, decision.answered) = (true, decision.arrived + time)
}

const FAULT: &str = "timeline: [{at: 10s, for: 5s, kill: nodes}, {at: 10s, for: 1s, kill: nodes}]";

#[test]
fn the_reference_itself_keeps_every_promise() {
    let changes = "timeline: [{at: 5s, override: {rule: r, multiply: 3, ttl: 5s}}, \
        {at: 15s, override: {rule: r, disable: true, ttl: 2s}}, {at: 20s, for: 1s, kill: leader}]";
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        for limit in ["100/s", "10/min", "500/5s", "1000/month"] {
            for stream in ["rate: 50/s", "rate: 100/s", "rate: 300/s, burst: {every: 1s, within: 20ms}"] {
                for rest in ["", changes] {
                    let run = Run::of(&format!("{limit}, algorithm: {algorithm}"), stream, rest);
                    assert_eq!(run.failures(), [], "{algorithm}, {limit}, {stream}, {rest}");
                }
            }
        }
    }
}

#[test]
fn overshoot_is_caught_for_each_algorithm() {
    let spoiled = |limit| Run::of(limit, "rate: 300/s", "").spoil(3, 4, 1, admit).failures();
    assert_eq!(spoiled("100/s"), [Promise::Overshoot, Promise::SustainedOverload, Promise::FreshBurst]);
    assert_eq!(spoiled("100/s, algorithm: fixed_window"), [Promise::Overshoot]);
    assert_eq!(spoiled("100/day"), [Promise::OvershootLongPeriod]);
}

#[test]
fn a_fixed_window_does_not_pass_for_a_sliding_one() {
    let mut run = Run::of("100/s, algorithm: fixed_window", "rate: 300/s", "");
    run.scenario = Scenario::example("100/s, algorithm: sliding_window", "rate: 300/s", "");
    assert!(run.failures().contains(&Promise::Overshoot));
}

#[test]
fn a_second_burst_is_caught_however_late_it_comes() {
    let run = Run::of("10/hour", "rate: 1/s, arrivals: steady", "").spoil(25, 30, 1, admit);
    assert_eq!(run.failures(), [Promise::FreshBurst]);
}

#[test]
fn refusals_are_false_blocks_under_the_limit_and_shortfall_above_it() {
    let spoiled = |stream, nth| Run::of("100/s", stream, "").spoil(0, 30, nth, refuse).failures();
    assert_eq!(spoiled("rate: 94/s", 1_000), [Promise::FalseBlocks]);
    assert_eq!(spoiled("rate: 105/s", 50), []);
    assert_eq!(spoiled("rate: 105/s", 20), [Promise::ShortfallNearLimit]);
    assert_eq!(spoiled("rate: 300/s", 50), [Promise::Shortfall]);
}

#[test]
fn waiting_counts_only_on_a_warm_edge() {
    let spoiled = |stream, until| Run::of("1000/s", stream, "").spoil(0, until, 1, wait(900)).failures();
    assert_eq!(spoiled("rate: 200/s", 2), []);
    assert_eq!(spoiled("rate: 200/s", 3), [Promise::Waited]);
    assert_eq!(spoiled("rate: 20/s, arrivals: steady, spread: in_turn", 30), []);
    assert_eq!(
        Run::of("1000/s", "rate: 200/s", "").spoil(9, 10, 999, wait(21_000)).failures(),
        [Promise::LongestWait]
    );
}

#[test]
fn an_outage_holds_the_fleet_to_its_shares_unless_an_open_rule_has_none() {
    // Each of the four edges admits just under the whole limit.
    let spoiled = |limit, stream| Run::of(limit, stream, FAULT).spoil(10, 15, 1, admit_in_outage).failures();
    let (steady, moving) = ("rate: 380/s", "rate: 380/s, move_every: 11s");
    assert_eq!(spoiled("100/s", steady), [Promise::OvershootUnderFaults, Promise::FreshBurst]);
    assert_eq!(spoiled("100/s", moving), []);
    assert_eq!(spoiled("100/s", "rate: 380/s, from: 10s"), []);
    assert_eq!(
        spoiled("100/s, on_outage: closed", moving),
        [Promise::OvershootUnderFaults, Promise::FreshBurst]
    );
    assert_eq!(spoiled("100/s", "rate: 800/s, from: 10s"), [Promise::OvershootPerEdge]);
}

#[test]
fn only_an_ample_share_is_promised_no_false_blocks_in_an_outage() {
    let spoiled = |limit, stream| Run::of(limit, stream, FAULT).spoil(10, 15, 10, refuse).failures();
    assert_eq!(spoiled("1000/s", "rate: 500/s"), [Promise::FalseBlocksUnderFaults]);
    assert_eq!(spoiled("300/s", "rate: 150/s"), []);
    assert_eq!(spoiled("1000/s, on_outage: closed", "rate: 500/s"), []);
}

#[test]
fn only_a_closed_rule_may_keep_a_dead_edge_s_share() {
    let spoiled = |limit| {
        let mut run = Run::of(limit, "rate: 300/s", "timeline: [{at: 1s, for: 1s, kill: edge-1}]");
        run.history.faults[0].effect = Effect::EdgeLost;
        run.spoil(1, 30, 4, refuse).failures()
    };
    assert_eq!(spoiled("100/s"), [Promise::Shortfall]);
    assert_eq!(spoiled("100/s, on_outage: closed"), []);
}

#[test]
fn outages_need_a_cause_and_must_end_in_time() {
    let spoiled =
        |until, rest| Run::of("1000/s", "rate: 50/s", rest).spoil(10, until, 1, admit_in_outage).failures();
    assert_eq!(spoiled(11, ""), [Promise::OutageWhileHealthy]);
    assert_eq!(spoiled(12, "timeline: [{at: 10s, for: 9s, kill: leader}]"), []);
    assert_eq!(spoiled(13, "timeline: [{at: 10s, for: 9s, kill: leader}]"), [Promise::GrantsResume]);
}

#[test]
fn an_override_that_outlives_its_ttl_is_caught_even_in_a_fault() {
    let timeline = "timeline: [{at: 1s, override: {rule: r, limit: 1000/s, ttl: 4s}}, {at: 3s, for: 25s, isolate: edges}]";
    let run = Run::of("100/s, on_outage: closed", "rate: 300/s", timeline);
    assert_eq!(run.failures(), []);
    assert!(run.spoil(5, 8, 1, admit).failures().contains(&Promise::OvershootUnderFaults));
}

#[test]
fn expectations_are_checked() {
    let failures = |expect| Run::of("10/hour", "count: 12", expect).failures();
    assert_eq!(failures("expect: [{admitted: 10, refused: 1..2}]"), []);
    assert_eq!(failures("expect: [{admitted: 11..}]"), [Promise::Expectations]);
    assert_eq!(failures("expect: [{from: 5s, refused: 0}]"), [Promise::Expectations]);
}

#[test]
fn matching_follows_the_rule_file() {
    let rules = "
  rules:
    - {name: t, service: s, api: GET /u*, per: [tenant], unless: {caller: billing}, limit: 2/hour}
    - {name: ip, service: s, api: POST /login, per: [ip], unless: {ip: [10.0.0.0/8]}, limit: 3/hour, on_missing: refuse}
    - {name: quiet, service: s, limit: 1/hour, mode: shadow}
    - {name: llm, service: llm, unit: tokens, limit: 100/day}
  templates: [{name: gold, limits: {t: 5/hour}}]
  tenants: [{name: A, template: gold}, {name: b, template: gold, overrides: {t: {limit: 1/hour, burst: 7}}}]
  dimensions: {ip: {type: ip}, tenant: {fold_case: true}}";
    let cases = [
        ("service: s, api: GET /users, dimensions: {tenant: x}", 2),
        ("service: s, api: GET /users, dimensions: {tenant: a}", 5),
        ("service: s, api: GET /users, dimensions: {tenant: b}", 7),
        ("service: s, api: GET /users, dimensions: {tenant: x, template: gold}", 5),
        ("service: s, api: GET /users, dimensions: {tenant: x, caller: billing}", 20),
        ("service: s, api: GET /users", 20),
        ("service: s, api: GET /other, dimensions: {tenant: x}", 20),
        ("service: s, api: POST /login, dimensions: {ip: '10.1.1.{n}'}", 20),
        ("service: s, api: POST /login, dimensions: {ip: '2001:db8::{n}'}", 3),
        ("service: s, api: POST /login", 0),
        ("service: llm, costs: {tokens: 30}", 3),
    ];
    for (stream, admitted) in cases {
        let text = format!("duration: 1s\ntraffic: [{{count: 20, {stream}}}]\nrules:{rules}");
        assert_eq!(
            Run::perfect(Scenario::parse(&text, Path::new(".")).unwrap()).admitted(),
            admitted,
            "{stream}"
        );
    }
}
