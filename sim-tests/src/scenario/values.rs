//! The small values that scenarios are written in: times, rates, percentages and ranges.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer};

/// Simulated time since traffic began, or a length of it.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;

pub fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}

/// Deserializes types through their `FromStr`.
macro_rules! from_text {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.trim().parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
pub(crate) use from_text;

from_text!(Time, Offset, Percent, Rate, Between);

/// `10s`, `0.5ms`, `2m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time(pub Micros);

/// A time that may be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offset(pub i64);

impl FromStr for Offset {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const LONGEST: u128 = 400 * 86_400 * SECOND as u128;
        if text == "0" {
            return Ok(Self(0));
        }
        match text.to_lowercase().parse::<jiff::SignedDuration>() {
            Ok(length) if length.as_micros().unsigned_abs() <= LONGEST => Ok(Self(length.as_micros() as i64)),
            Ok(_) => Err(format!("{text:?} is over 400 days")),
            Err(_) => Err(format!("{text:?} is not a length of time; write it like 0.5ms, 10s, 2m or 1h")),
        }
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Offset(length) = text.parse()?;
        length.try_into().map(Self).map_err(|_| format!("{text:?} must not be negative"))
    }
}

/// `5%`, held as 0.05.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        match percent {
            Some(percent) if percent.is_finite() => Ok(Self(percent / 100.0)),
            _ => Err(format!("{text:?} is not a percentage; write it like 5% or 0.1%")),
        }
    }
}

/// `1500/s`, `10k/s`, `5/15m` or `95% of 100/s`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub per_second: f64,
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (Percent(part), whole) = match text.split_once(" of ") {
            Some((part, whole)) => (part.trim().parse()?, whole),
            None => (Percent(1.0), text),
        };
        count_per_period(whole)
            .map(|(count, period)| Self { per_second: part * count / seconds(period.nominal()) })
            .filter(|rate| rate.per_second >= 0.0)
            .ok_or_else(|| format!("{text:?} is not a rate; write it like 1500/s, 10/min or 95% of 100/s"))
    }
}

/// The period of a rate or a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Fixed(Micros),
    Months(u64),
}

impl Period {
    /// The length, with a month as 30 days.
    pub fn nominal(self) -> Micros {
        match self {
            Self::Fixed(length) => length,
            Self::Months(months) => months * 30 * 86_400 * SECOND,
        }
    }
}

/// Reads `10,000`, `10_000`, `2.5k` and `100M`.
pub fn count(text: &str) -> Option<f64> {
    let text = text.trim();
    // "1,5" is a decimal comma, and not fifteen.
    let grouped = |group: &str| group.chars().take_while(char::is_ascii_digit).count() == 3;
    if !text.split(',').skip(1).all(grouped) {
        return None;
    }
    let digits = text.replace([',', '_', ' '], "");
    let number = digits.trim_end_matches(char::is_alphabetic);
    let scale = match &digits[number.len()..] {
        "" => 1.0,
        "k" | "K" => 1e3,
        "M" => 1e6,
        "B" | "G" => 1e9,
        "T" => 1e12,
        _ => return None,
    };
    number.parse::<f64>().ok().map(|number| number * scale).filter(|count| count.is_finite() && *count >= 0.0)
}

/// Reads `COUNT/PERIOD`.
pub fn count_per_period(text: &str) -> Option<(f64, Period)> {
    let (tokens, period) = text.split_once('/').or_else(|| text.split_once(" per "))?;
    let period = period.trim().to_lowercase();
    let unit = period.trim_start_matches(|c: char| c.is_ascii_digit());
    let units: u64 = match &period[..period.len() - unit.len()] {
        "" => 1,
        digits => digits.parse().ok().filter(|units| (1..=10_000_000).contains(units))?,
    };
    let fixed = |unit_seconds: u64| (units * unit_seconds).checked_mul(SECOND).map(Period::Fixed);
    let period = match unit.trim() {
        "s" | "sec" | "secs" | "second" | "seconds" => fixed(1)?,
        "m" | "min" | "mins" | "minute" | "minutes" => fixed(60)?,
        "h" | "hr" | "hrs" | "hour" | "hours" => fixed(3_600)?,
        "d" | "day" | "days" => fixed(86_400)?,
        "w" | "wk" | "week" | "weeks" => fixed(7 * 86_400)?,
        "mo" | "month" | "months" if units <= 1_200 => Period::Months(units),
        "y" | "yr" | "year" | "years" if units <= 100 => Period::Months(12 * units),
        _ => return None,
    };
    Some((count(tokens)?, period))
}

/// `10`, `10..12`, `10..` or `..12`, with both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Between {
    pub least: u64,
    pub most: u64,
}

impl Between {
    pub fn contains(self, number: u64) -> bool {
        (self.least..=self.most).contains(&number)
    }
}

impl FromStr for Between {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let end = |end: &str, open: u64| match end.trim() {
            "" if text.contains("..") => Some(open),
            end => count(end).filter(|count| count.fract() == 0.0).map(|count| count as u64),
        };
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        match (end(least, 0), end(most, u64::MAX)) {
            (Some(least), Some(most)) if least <= most => Ok(Self { least, most }),
            _ => Err(format!(
                "{text:?} is not a whole number or a range; write it like 10, 10..12, 10.. or ..12"
            )),
        }
    }
}

impl fmt::Display for Between {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.least, self.most) {
            (least, most) if least == most => write!(out, "{least}"),
            (least, u64::MAX) => write!(out, "at least {least}"),
            (0, most) => write!(out, "at most {most}"),
            (least, most) => write!(out, "{least} to {most}"),
        }
    }
}

/// One value, or a list of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Several<T>(pub Vec<T>);

impl<'de, T: FromStr<Err = String> + Deserialize<'de>> Deserialize<'de> for Several<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: FromStr<Err = String> + Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = Vec<T>;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a value or a list of values")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![text.trim().parse().map_err(E::custom)?])
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Vec<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
                let values = Vec::deserialize(de::value::SeqAccessDeserializer::new(list))?;
                if values.is_empty() { Err(de::Error::custom("the list is empty")) } else { Ok(values) }
            }
        }

        input.deserialize_any(Visitor(PhantomData)).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_write_them() {
        let rate = |text: &str| text.parse::<Rate>().map(|rate| rate.per_second);
        for text in ["1500/s", "1,500 / Second", "1.5k/s", "90_000/min", "50% of 3000/s", "3000/2s"] {
            assert_eq!(rate(text), Ok(1500.0), "{text}");
        }
        for text in ["1500", "1,5/s", "-1/s", "5/0s", "5/fortnight", "-5% of 1/s", "NaN/s"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_needs_a_unit() {
        assert_eq!("0.5ms".parse(), Ok(Time(500)));
        assert_eq!("-2s".parse(), Ok(Offset(-2_000_000)));
        assert!("10".parse::<Time>().is_err());
        assert!("-2s".parse::<Time>().is_err());
    }

    #[test]
    fn ranges_include_both_ends() {
        assert_eq!("10..12".parse(), Ok(Between { least: 10, most: 12 }));
        assert_eq!("..1k".parse(), Ok(Between { least: 0, most: 1000 }));
        for text in ["12..10", "", "1.5"] {
            assert!(text.parse::<Between>().is_err(), "{text}");
        }
    }
}
