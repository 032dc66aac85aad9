//! Numbers, times and other people's names, in sentences.

use std::borrow::Cow;

use allot_proto::v1;
pub use allot_rules::grouped;

use crate::admin::timestamp;

pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// To the second, in a form that `--at` takes.
pub fn time(utc_ms: u64) -> String {
    timestamp(utc_ms / 1000 * 1000).to_string()
}

/// As it is if it is one plain word. Otherwise in quotes, with what is not printable escaped.
pub fn quoted(text: &str) -> Cow<'_, str> {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "-_.:/@".contains(c));
    if is_plain { text.into() } else { format!("{text:?}").into() }
}

pub fn key(parts: &[v1::KeyPart]) -> String {
    let part = |part: &v1::KeyPart| match &part.value {
        Some(value) => format!("{}={}", quoted(&part.dimension), quoted(value)),
        None => format!("no {}", quoted(&part.dimension)),
    };
    parts.iter().map(part).collect::<Vec<_>>().join(" ")
}

/// Three digits or so.
pub fn rate(per_second: f64) -> String {
    match per_second {
        100.0.. => grouped(per_second.round() as u64),
        1.0.. => format!("{per_second:.1}"),
        _ => format!("{per_second:.3}"),
    }
}
