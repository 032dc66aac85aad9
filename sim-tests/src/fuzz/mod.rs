//! Makes a small scenario with random rules, traffic and faults. It is ordinary text, so a failure can be
//! saved with `scripts/sim show` and whittled down by hand.

pub mod regions;

use std::fmt::Write;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Faults begin after edges have had time to estimate demand, and all have ended by `CALM_FROM_MS`.
const FAULTS_FROM_MS: u64 = 4_000;
const CALM_FROM_MS: u64 = 16_000;
/// Leaves time to recover, and then to show that the region is healthy again.
const DURATION_S: u64 = 26;

/// A limit, and about how many requests a second make it interesting.
const LIMITS: &[(&str, f64)] = &[
    ("20/s", 20.0),
    ("100/s", 100.0),
    ("100/s", 100.0),
    ("1000/s", 1_000.0),
    ("1000/s", 1_000.0),
    ("500/s, burst: 50", 500.0),
    ("200/s, burst: 1000", 200.0),
    ("60/min", 3.0),
    ("100/hour", 5.0),
    ("2000/day", 100.0),
    ("1000/5s, algorithm: fixed_window", 200.0),
    ("1000/5s, algorithm: sliding_window", 200.0),
];

struct Dice(StdRng);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    fn between(&mut self, least: u64, most: u64) -> u64 {
        self.0.random_range(least..=most)
    }

    fn one_in(&mut self, times: u64) -> bool {
        self.between(1, times) == 1
    }
}

/// The targets that are out of reach for a limit. Each miss is shown with its figure, and fails past its ceiling.
fn known_misses(limit: &str, rate: f64, has_tight_cap: bool) -> String {
    let shortfall = if rate <= 100.0 {
        "4%, because: each edge holds a token when a short overload ends"
    } else {
        "2%, because: the last of the refill is on its way to the edges when a short overload ends"
    };
    let targets = format!("targets:\n  shortfall: {{at_most: {shortfall}}}\n");
    let waited = if limit.ends_with("/hour") {
        "100%, because: edges hold none of a small quota so that a kill loses none"
    } else if has_tight_cap {
        "25%, because: of two equal limits one stays nearly empty without running dry"
    } else if rate <= 20.0 {
        "15%, because: only an ask can tell who gets the last tokens of a small bucket"
    } else if rate <= 100.0 {
        let because = "the asks as a bucket first runs dry weigh on a stretch of a few hundred requests";
        return format!("{targets}  waited_near_limit: {{at_most: 5%, because: {because}}}\n");
    } else {
        return targets;
    };
    format!("{targets}  waited: {{at_most: {waited}}}\n  waited_near_limit: {{at_most: {waited}}}\n")
}

pub fn scenario(seed: u64) -> String {
    let dice = &mut Dice(StdRng::seed_from_u64(!seed));
    let (nodes, edges) = (dice.pick(&[1, 3, 3, 3, 3, 5]), dice.between(1, 6));
    let (limit, rate) = dice.pick(LIMITS);
    let on_outage = dice.pick(&["open", "open", "closed"]);
    let rule = |limit: &str| {
        format!("{{name: tenant, service: api, per: [tenant], on_outage: {on_outage}, limit: {limit}}}")
    };

    let mut text = format!(
        "description: Random rules, traffic and faults from seed {seed}.\nduration: {DURATION_S}s\n\
         topology: {{nodes: {nodes}, edges: {edges}}}\nrules:\n  rules:\n    - {}\n",
        rule(limit)
    );
    let mut has_tight_cap = false;
    if dice.one_in(4) {
        let (cap, on_outage) = (rate * dice.pick(&[1.0, 10.0]), dice.pick(&["open", "closed"]));
        has_tight_cap = cap <= rate;
        _ = writeln!(text, "    - {{name: cap, service: api, on_outage: {on_outage}, limit: {cap}/s}}");
    }

    text += &known_misses(limit, rate, has_tight_cap);
    text += "traffic:\n";
    for tenant in 1..=dice.between(1, 2) {
        let load = dice.pick(&[20, 50, 80, 150, 300]);
        let shape =
            dice.pick(&["", "", "", ", spread: skewed", ", spread: 50%, move_every: 3s", ", from: 7s"]);
        _ = writeln!(
            text,
            "  - {{service: api, dimensions: {{tenant: t{tenant}}}, rate: {load}% of {rate}/s{shape}}}"
        );
    }

    text += "timeline:\n";
    for _ in 0..dice.between(1, 4) {
        let at = dice.between(FAULTS_FROM_MS, CALM_FROM_MS - 2_000);
        let longest = dice.pick(&[500, 3_000, 8_000]).min(CALM_FROM_MS - at);
        _ = writeln!(
            text,
            "  - {{at: {at}ms, for: {}ms, {}}}",
            dice.between(50, longest),
            fault(dice, nodes, edges)
        );
    }
    let at = dice.between(FAULTS_FROM_MS, CALM_FROM_MS);
    let change = match dice.between(1, 8) {
        1 => format!("override: {{rule: tenant, multiply: {}, ttl: 4s}}", dice.pick(&[0.5, 2.0])),
        2 => format!("enforce: {{rules: [{}]}}", rule(&format!("2{limit}"))),
        3 => format!("shadow: {{rules: [{}]}}", rule("1/s")),
        _ => return text,
    };
    text + &format!("  - {{at: {at}ms, {change}}}\n")
}

fn fault(dice: &mut Dice, nodes: u64, edges: u64) -> String {
    let (node, edge) =
        (format!("node-{}", dice.between(1, nodes)), format!("edge-{}", dice.between(1, edges)));
    let (follower, followers) = if nodes > 1 { ("follower", "followers") } else { ("leader", "leader") };
    let some_nodes = dice.pick(&["leader", "leader", "leader", follower, followers, &node, "nodes"]);
    let some_edges = dice.pick(&[&edge, &edge, "edges"]);
    let hosts = dice.pick(&[some_nodes, some_nodes, some_edges]);
    match dice.between(1, 16) {
        1 | 2 => format!("kill: {hosts}"),
        3 | 4 => format!("power_off: {hosts}"),
        5 => format!("stop: {hosts}"),
        6 => format!("pause: {hosts}"),
        7 => format!("isolate: {hosts}"),
        8 | 9 => {
            let sides = [
                ("leader", followers),
                ("leader", follower),
                (followers, "leader"),
                (some_nodes, some_edges),
                (some_edges, some_nodes),
            ];
            let (between, and) = dice.pick(&sides);
            format!("partition: {{between: {between}, and: {and}, one_way: {}}}", dice.one_in(2))
        }
        10 => format!("lose: {{hosts: {hosts}, by: {}%}}", dice.pick(&[1, 10, 40])),
        11 => format!("delay: {{hosts: {hosts}, by: {}ms}}", dice.pick(&[2, 20, 300])),
        12 => format!("disconnect: {hosts}"),
        13 => format!("slow_disk: {{hosts: {some_nodes}, by: {}ms}}", dice.pick(&[5, 50, 1_000])),
        14 => format!("full_disk: {some_nodes}"),
        15 => format!("clock_jump: {{hosts: {hosts}, by: {}}}", dice.pick(&["2s", "-2s", "300ms", "-1m"])),
        _ => format!("clock_drift: {{hosts: {hosts}, by: {}%}}", dice.pick(&[-1.0, 0.05, 1.0])),
    }
}
