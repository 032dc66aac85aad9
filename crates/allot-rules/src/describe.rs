//! Rules and limits in words, so that an author can see whether they say what was meant.

use crate::{Algorithm, Clause, Condition, LimitSpec, Mode, OnMissing, OnOutage, Period, Rule, Scope};

/// A longer list is cut short.
const LISTED: usize = 5;

/// What a rule allows, on one line, with every default spelled out.
pub fn describe(rule: &Rule) -> String {
    let mut words = describe_limit(rule.limit, rule.unit.as_deref());
    if !rule.per.is_empty() {
        words += &format!(", for each {}", rule.per.join(" and "));
    }
    words += &format!(", on {}", rule.service);
    if !rule.api.is_empty() {
        words += &format!(" {}", any_of(rule.api.iter().cloned()));
    }
    for (word, condition) in [("when", &rule.when), ("unless", &rule.unless)] {
        if !condition.is_empty() {
            words += &format!(", {word} {}", describe_condition(condition));
        }
    }
    if !rule.regions.is_empty() {
        words += &format!(", only in {}", any_of(rule.regions.iter().map(|region| region.to_string())));
    }
    if !rule.per.is_empty() {
        let fate = match rule.on_missing {
            OnMissing::Skip => "skip it",
            OnMissing::Share => "share a bucket",
            OnMissing::Refuse => "are refused",
        };
        words += &format!("; requests with no {} {fate}", rule.per.join(" or no "));
    }
    let notes = [
        (rule.on_outage == OnOutage::Closed, "; fails closed in an outage"),
        (rule.hidden, "; kept out of headers"),
        (rule.mode == Mode::Shadow, "; stays in shadow, so it refuses nothing"),
    ];
    words.extend(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
    words
}

/// What a limit allows of `unit`, where `None` is requests. Lay it [`over`](LimitSpec::over) its rule's first.
pub fn describe_limit(limit: LimitSpec, unit: Option<&str>) -> String {
    let units = unit.unwrap_or("requests");
    let Some(limit) = limit.resolve(OnOutage::Open) else { return format!("unlimited {units}") };
    if limit.count == 0 {
        return format!("no {units} at all");
    }
    let units = if limit.count == 1 && unit.is_none() { "request" } else { units };
    let (count, period) = (grouped(limit.count), describe_period(limit.period));
    let rate = match limit.algorithm {
        Algorithm::TokenBucket => format!("per {period} (up to {} at once)", grouped(limit.burst)),
        Algorithm::FixedWindow => format!("per {period} (windows fixed to the UTC calendar)"),
        Algorithm::SlidingWindow => format!("per {period} (a sliding window)"),
    };
    let scope = match limit.scope {
        Scope::Region => "in each region",
        Scope::Global => "across all regions",
    };
    format!("{count} {units} {rate} {scope}")
}

fn describe_period(period: Period) -> String {
    match period.in_longest_unit() {
        (1, unit) => unit.word.to_owned(),
        (times, unit) => format!("{times} {}s", unit.word),
    }
}

fn describe_condition(condition: &Condition) -> String {
    let describe_clause = |clause: &Clause| {
        let tests = clause.iter().map(|(name, patterns)| match &**patterns {
            [any] if any == "*" => format!("{name} is present"),
            [none] if none.is_empty() => format!("{name} is empty"),
            _ => format!("{name} is {}", any_of(patterns.iter().cloned())),
        });
        let words = tests.collect::<Vec<_>>().join(" and ");
        if condition.len() > 1 { format!("({words})") } else { words }
    };
    any_of(condition.iter().map(describe_clause))
}

fn any_of(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(LISTED);
    let listed: Vec<String> = items.take(LISTED).chain((more > 0).then(|| format!("{more} more"))).collect();
    listed.join(" or ")
}

/// With commas between the thousands.
pub fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}
