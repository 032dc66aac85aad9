//! Parsers for the values that several commands take.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use jiff::{Span, SpanRelativeTo, Timestamp};

/// `15ms`, `30m`, `1h30m`, `2 days`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let span =
        text.trim().parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = span.ok().and_then(|span| span.try_into().ok());
    duration.ok_or_else(|| "write a number and a unit from ms to days, such as 15ms, 30m or 1h30m".to_owned())
}

/// RFC 3339, `2h ago` or `now`.
pub fn time(text: &str) -> Result<prost_types::Timestamp, String> {
    time_from(text, SystemTime::now()).map(Into::into)
}

fn time_from(text: &str, now: SystemTime) -> Result<SystemTime, String> {
    let text = text.trim();
    match text.to_lowercase().as_str() {
        "now" => Ok(now),
        lower if let Some(ago) = lower.strip_suffix("ago") => {
            now.checked_sub(duration(ago)?).ok_or_else(|| "that is too long ago".to_owned())
        }
        _ => text.parse::<Timestamp>().ok().and_then(|time| time.try_into().ok()).ok_or_else(|| {
            "write a date, a time and its offset, such as 2027-01-31T02:00:00Z, or a time ago, such as \"2h ago\""
                .to_owned()
        }),
    }
}

/// `KEY=VALUE`. The value may be empty, or hold another `=`.
pub fn pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or_else(|| "write KEY=VALUE, such as tenant=contoso".to_owned())
}

pub fn unique<V>(pairs: impl IntoIterator<Item = (String, V)>) -> anyhow::Result<BTreeMap<String, V>> {
    let mut map = BTreeMap::new();
    for (key, value) in pairs {
        ensure!(!map.contains_key(&key), "{key:?} is given twice; give it once");
        map.insert(key, value);
    }
    Ok(map)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_of_fixed_length() {
        for (text, ms) in
            [("0s", 0), ("15ms", 15), ("1.5s", 1_500), ("1h30m", 5_400_000), (" 2 days", 172_800_000)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(ms)));
        }
        for text in ["30", "-1s", "1 month", ""] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_absolute_with_an_offset_or_relative() {
        let at = |seconds| Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        let parse = |text| time_from(text, at(10_000).unwrap());
        for text in
            ["1970-01-01T02:00:00Z", "1970-01-01 03:00+01:00", "1970-01-01t02:00:00.000z", "46m 40s Ago"]
        {
            assert_eq!(parse(text), at(7_200), "{text}");
        }
        assert_eq!((parse("now"), parse("2 hours ago")), (at(10_000), at(2_800)));
        for ambiguous in ["02:00", "1970-01-01T02:00:00", "1970-01-01", "2h"] {
            assert!(parse(ambiguous).is_err(), "{ambiguous}");
        }
    }
}
