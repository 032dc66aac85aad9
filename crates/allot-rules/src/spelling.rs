//! Rates, counts and factors as people write them. Each displays in a spelling that parses back.

use std::fmt;
use std::str::FromStr;

use crate::bounds::{MAX_FACTOR, MAX_PERIOD_MONTHS, MAX_PERIOD_SECONDS};
use crate::invalid::{Invalid, ensure, invalid, quoted};
use crate::{Factor, MAX_TOKENS, OverrideId, Period, Rate};

pub(crate) struct Unit {
    length: Period,
    pub word: &'static str,
    /// How it is displayed by itself, and after a number.
    alone: &'static str,
    short: &'static str,
    abbreviation: &'static str,
}

impl Unit {
    const fn new(length: Period, [word, alone, short, abbreviation]: [&'static str; 4]) -> Self {
        Self { length, word, alone, short, abbreviation }
    }

    fn is_spelled(&self, text: &str) -> bool {
        let singular = text.strip_suffix('s').unwrap_or(text);
        text == self.short || singular == self.word || singular == self.abbreviation
    }
}

/// Longest first.
const UNITS: &[Unit] = &[
    Unit::new(Period::Months(12), ["year", "year", "y", "yr"]),
    Unit::new(Period::Months(1), ["month", "month", "mo", "mon"]),
    Unit::new(Period::Seconds(604_800), ["week", "week", "w", "wk"]),
    Unit::new(Period::Seconds(86_400), ["day", "day", "d", "day"]),
    Unit::new(Period::Seconds(3600), ["hour", "hour", "h", "hr"]),
    Unit::new(Period::Seconds(60), ["minute", "min", "m", "min"]),
    Unit::new(Period::Seconds(1), ["second", "s", "s", "sec"]),
];

impl FromStr for Rate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        let parts = text.split_once('/').or_else(|| text.split_once(" per "));
        let rate = match parts {
            Some((count, period)) => {
                parse_count(count).and_then(|count| Ok(Self::Limited { count, period: period.parse()? }))
            }
            None => Err(invalid!("it has no period; write COUNT/PERIOD, such as `100/s`, or `unlimited`")),
        };
        rate.map_err(|cause| invalid!("{} is not a limit: {cause}", quoted(text)))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlimited => f.pad("unlimited"),
            Self::Limited { count, period } => f.pad(&format!("{count}/{period}")),
        }
    }
}

impl FromStr for Period {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (number, unit) = split_number(text);
        ensure!(unit != "M", "`M` could be minutes or months; write `min` or `month`");
        let spelling = unit.to_ascii_lowercase();
        let Some(unit) = UNITS.iter().find(|unit| unit.is_spelled(&spelling)) else {
            return Err(invalid!(
                "{} is not a period; use s, min, hour, day, week, month or year, with a number if you like: `15m`",
                quoted(text.trim())
            ));
        };
        ensure!(
            number.bytes().all(|byte| byte.is_ascii_digit()),
            "a period is a whole number of its unit; write `90m` for an hour and a half"
        );
        let times = if number.is_empty() { 1 } else { number.parse().unwrap_or(u32::MAX) };
        let period = match unit.length {
            Self::Seconds(seconds) => Self::Seconds(seconds.saturating_mul(times)),
            Self::Months(months) => Self::Months(months.saturating_mul(times)),
        };
        period.validate().map(|()| period)
    }
}

impl Period {
    pub fn validate(self) -> Result<(), Invalid> {
        let (length, most) = match self {
            Self::Seconds(seconds) => (seconds, MAX_PERIOD_SECONDS),
            Self::Months(months) => (months, MAX_PERIOD_MONTHS),
        };
        ensure!((1..=most).contains(&length), "a period must be between one second and ten years");
        Ok(())
    }

    /// The period as a number of the longest unit that divides it.
    pub(crate) fn in_longest_unit(self) -> (u32, &'static Unit) {
        let divided = UNITS.iter().find_map(|unit| match (self, unit.length) {
            (Self::Seconds(length), Self::Seconds(one)) | (Self::Months(length), Self::Months(one)) => {
                length.is_multiple_of(one).then_some((length / one, unit))
            }
            _ => None,
        });
        divided.expect("seconds and months are units, and one divides everything")
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.in_longest_unit() {
            (1, unit) => f.write_str(unit.alone),
            (times, unit) => write!(f, "{times}{}", unit.short),
        }
    }
}

/// Reads a number of tokens: `10000`, `10,000`, `10_000`, `10k`, `1.5M`.
pub fn parse_count(text: &str) -> Result<u64, Invalid> {
    let (number, suffix) = split_number(text);
    let zeros = match suffix {
        _ if number.is_empty() => None,
        "" => Some(0),
        "k" | "K" => Some(3),
        "M" => Some(6),
        "G" | "B" => Some(9),
        "m" => return Err(invalid!("`m` could be thousandths or millions; write `M` for millions")),
        _ => None,
    };
    let Some(zeros) = zeros else {
        return Err(invalid!(
            "{} is not a count; write it like `100`, `10,000`, `10k` or `2M`",
            quoted(text.trim())
        ));
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    ensure!(
        zeros > 0 || fraction.len() != 3 || whole == "0",
        "the point could mark decimals or thousands; write the count without it"
    );
    let mut groups = whole.split(',');
    let grouped =
        groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
            && groups.all(|group| group.len() == 3);
    ensure!(
        grouped || !whole.contains(','),
        "the comma could mark decimals or thousands; group digits in threes, or use a point for decimals"
    );
    let count = shift_decimal(&whole.replace([',', '_'], ""), fraction, zeros).ok_or_else(|| {
        invalid!("a count is a whole number; for less than one, lengthen the period: `1/2s`")
    })?;
    ensure!(count <= MAX_TOKENS, "a count can be {MAX_TOKENS} at most");
    Ok(count)
}

/// `whole.fraction` times ten to the `zeros`, saturating, if that is a whole number.
fn shift_decimal(whole: &str, fraction: &str, zeros: usize) -> Option<u64> {
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let padding = std::iter::repeat_n('0', zeros.checked_sub(fraction.len())?);
    let mut digits = whole.chars().chain(fraction.chars()).chain(padding);
    digits
        .try_fold(0u64, |sum, digit| Some(sum.saturating_mul(10).saturating_add(digit.to_digit(10)?.into())))
}

fn split_number(text: &str) -> (&str, &str) {
    let text = text.trim();
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | ',' | '_'));
    (&text[..text.len() - rest.len()], rest.trim_start())
}

impl FromStr for Factor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = text.trim().trim_end_matches('x');
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let millionths = shift_decimal(whole, fraction, 6).ok_or_else(|| {
            invalid!("{} is not a factor; write a number such as `2` or `0.5`, to six decimals", quoted(text))
        })?;
        let factor = Self { millionths };
        factor.validate().map(|()| factor)
    }
}

impl Factor {
    pub fn validate(self) -> Result<(), Invalid> {
        ensure!(self.millionths <= MAX_FACTOR * Self::ONE.millionths, "a factor can be {MAX_FACTOR} at most");
        Ok(())
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one = Self::ONE.millionths;
        let decimal = format!("{}.{:06}", self.millionths / one, self.millionths % one);
        f.pad(decimal.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl FromStr for OverrideId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        u64::from_str_radix(text.trim(), 16).map(Self).map_err(|_| {
            invalid!("{} is not an override's id; `allot override list` shows them", quoted(text))
        })
    }
}

impl fmt::Display for OverrideId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:012x}", self.0))
    }
}
