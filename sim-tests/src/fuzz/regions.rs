//! The same for several regions: a global limit, traffic that moves, changes of roster, and faults of
//! regions, links and the coordinator.

use std::fmt::Write;

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::Dice;

const FAULTS_FROM_MS: u64 = 3_000;
const CALM_FROM_MS: u64 = 13_000;
const DURATION_S: u64 = 16;

/// A limit, and about how many requests a second make it interesting.
const LIMITS: &[(&str, f64)] = &[
    ("30/s", 30.0),
    ("300/s", 300.0),
    ("300/s", 300.0),
    ("1000/s", 1_000.0),
    ("500/s, burst: 50", 500.0),
    ("200/s, burst: 1000", 200.0),
    ("10/min", 2.0),
    ("100/hour", 8.0),
    ("2/day", 1.0),
    ("1000/month", 80.0),
    ("1000/5s, algorithm: fixed_window", 200.0),
    ("1000/5s, algorithm: sliding_window", 200.0),
];

pub fn scenario(seed: u64) -> String {
    let dice = &mut Dice(StdRng::seed_from_u64(seed.rotate_left(32)));
    let (regions, nodes, edges) = (dice.pick(&[3, 3, 5]), dice.pick(&[1, 3]), dice.between(1, 2));
    let (limit, rate) = dice.pick(LIMITS);
    let on_outage = dice.pick(&["open", "closed"]);
    let rule = |limit: &str| {
        format!("{{name: tenant, service: api, scope: global, on_outage: {on_outage}, limit: {limit}}}")
    };
    let mut text = format!(
        "description: Random traffic and faults in several regions, from seed {seed}.\nduration: {DURATION_S}s\n\
         topology: {{regions: {regions}, nodes: {nodes}, edges: {edges}}}\nrules: {{rules: [{}]}}\ntraffic:\n",
        rule(limit)
    );

    let (load, moves_at) = (dice.pick(&[50, 85, 150, 300]), dice.between(2_000, 14_000));
    let spans = if dice.one_in(3) {
        vec![String::new()]
    } else {
        vec![format!(", until: {moves_at}ms"), format!(", from: {moves_at}ms")]
    };
    for span in spans {
        let (split, first) =
            (dice.pick(&[&[100][..], &[80, 15, 5], &[50, 50], &[34, 33, 33]]), dice.between(1, regions));
        for (region, part) in (first..).zip(split) {
            let (region, rate) = (region % regions + 1, rate * f64::from(*part) / 100.0);
            _ = writeln!(text, "  - {{service: api, region: r{region}, rate: {load}% of {rate}/s{span}}}");
        }
    }

    text += "timeline:\n";
    for _ in 0..dice.between(1, 4) {
        let at = dice.between(FAULTS_FROM_MS, CALM_FROM_MS - 2_000);
        let longest = dice.pick(&[1_000, 4_000, 9_000]).min(CALM_FROM_MS - at);
        _ = writeln!(
            text,
            "  - {{at: {at}ms, for: {}ms, {}}}",
            dice.between(100, longest),
            fault(dice, regions)
        );
    }
    let at = dice.between(FAULTS_FROM_MS, CALM_FROM_MS);
    let change = match dice.between(1, 8) {
        1 => format!("override: {{rule: tenant, multiply: {}, ttl: 4s}}", dice.pick(&[0.5, 2.0])),
        2 => format!("enforce: {{rules: [{}]}}", rule(&format!("2{limit}"))),
        3 => {
            // It stays off, since to evict a region is to vouch that it has stopped.
            let lost = dice.between(1, regions);
            _ = writeln!(text, "  - {{at: {}ms, power_off: r{lost}}}", at - 1_000);
            format!("evict: r{lost}")
        }
        // Until it joins a region has no rules, so it must be one with no traffic.
        4 | 5 if regions == 5 && !text.contains("region: r5") => {
            text = text.replace("regions: 5,", "regions: 5, founders: 4,");
            "join: r5".into()
        }
        _ => return text,
    };
    text + &format!("  - {{at: {at}ms, {change}}}\n")
}

fn fault(dice: &mut Dice, regions: u64) -> String {
    let first = dice.between(1, regions);
    let (region, other) =
        (format!("r{first}"), format!("r{}", (first + dice.between(0, regions - 2)) % regions + 1));
    let [leader, nodes, edges] = ["leader", "nodes", "edges"].map(|part| format!("{region}/{part}"));
    let coordinators =
        dice.pick(&["coordinator-leader", "coordinator-leader", "coordinator-1..2", "coordinators"]);
    let servers = dice.pick(&[&leader, &leader, &nodes, coordinators, coordinators]);
    let hosts = dice.pick(&[servers, servers, &region, &edges]);
    match dice.between(1, 14) {
        1 | 2 => format!("kill: {hosts}"),
        3 | 4 => format!("power_off: {hosts}"),
        5 => format!("{}: {hosts}", dice.pick(&["stop", "disconnect"])),
        6 => format!("pause: {hosts}"),
        7 | 8 => format!("isolate: {}", dice.pick(&[&region, hosts])),
        9 | 10 => {
            let (between, and) =
                dice.pick(&[(&*region, &*other), (&nodes, coordinators), (coordinators, &nodes)]);
            format!("partition: {{between: {between}, and: {and}, one_way: {}}}", !dice.one_in(3))
        }
        11 => format!("lose: {{hosts: {hosts}, by: {}%}}", dice.pick(&[1, 10, 40])),
        12 => format!("delay: {{hosts: {servers}, by: {}ms}}", dice.pick(&[20, 300, 2_000])),
        13 => format!("slow_disk: {{hosts: {servers}, by: {}ms}}", dice.pick(&[5, 50, 1_000])),
        _ => format!("clock_jump: {{hosts: {hosts}, by: {}}}", dice.pick(&["2s", "-2s", "-1m"])),
    }
}
