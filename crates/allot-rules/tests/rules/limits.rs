//! Limits as people spell them.

use allot_rules::{Algorithm, Factor, LimitSpec, OnOutage, Period, Rate, Scope};
use rand::prelude::*;

#[test]
fn peoples_spellings_are_read() {
    let seconds = Period::Seconds;
    for (text, count, period) in [
        ("100/min", 100, seconds(60)),
        ("100 / minute", 100, seconds(60)),
        ("100 per Minute", 100, seconds(60)),
        ("100/m", 100, seconds(60)),
        ("10,000/s", 10_000, seconds(1)),
        ("10_000/sec", 10_000, seconds(1)),
        ("10k/s", 10_000, seconds(1)),
        ("10 K / seconds", 10_000, seconds(1)),
        ("2M/s", 2_000_000, seconds(1)),
        ("1.5M/month", 1_500_000, Period::Months(1)),
        ("1B/year", 1_000_000_000, Period::Months(12)),
        ("5/15m", 5, seconds(900)),
        ("5/ 2 hrs", 5, seconds(7200)),
        ("1000/Day", 1000, seconds(86_400)),
        ("7/3mo", 7, Period::Months(3)),
        ("1/week", 1, seconds(604_800)),
        ("0/s", 0, seconds(1)),
    ] {
        assert_eq!(text.parse(), Ok(Rate::Limited { count, period }), "{text}");
    }
    assert_eq!(" Unlimited".parse(), Ok(Rate::Unlimited));
}

#[test]
fn an_ambiguous_or_impossible_limit_says_why() {
    for (text, why) in [
        ("100", "no period"),
        ("100/M", "minutes or months"),
        ("10m/s", "thousandths or millions"),
        ("1,5k/s", "decimals or thousands"),
        ("0,500/s", "decimals or thousands"),
        ("10.000/s", "decimals or thousands"),
        ("0.5/s", "`1/2s`"),
        ("5/1.5h", "`90m`"),
        ("-1/s", "not a count"),
        ("/s", "not a count"),
        ("5/100ms", "not a period"),
        ("5/60", "not a period"),
        ("5/0s", "between one second and ten years"),
        ("5/99999999999y", "between one second and ten years"),
        ("99999999999999999999999/s", "at most"),
    ] {
        let error = text.parse::<Rate>().unwrap_err().to_string();
        assert!(error.contains(why) && error.contains(text), "{text}: {error}");
    }
}

#[test]
fn whatever_parses_displays_as_itself() {
    let pieces =
        ["0", "1", "15", "000", ",", ".", "_", " ", "k", "M", "m", "s", "mo", "day", "é", "-", "4294967296"];
    let mut rng = StdRng::seed_from_u64(1);
    let mut parsed = 0;
    for _ in 0..20_000 {
        let mut side =
            || (0..rng.random_range(1..4)).map(|_| *pieces.choose(&mut rng).unwrap()).collect::<String>();
        let (count, period) = (side(), side());
        if let Ok(rate) = format!("{count}/{period}").parse::<Rate>() {
            assert_eq!(rate.to_string().parse(), Ok(rate));
            parsed += 1;
        }
        if let Ok(factor) = count.parse::<Factor>() {
            assert_eq!(factor.to_string().parse(), Ok(factor));
        }
    }
    assert!(parsed > 100, "only {parsed} were limits");
}

#[test]
fn a_day_or_longer_is_a_global_quota() {
    let defaults = |text: &str| {
        let limit = LimitSpec::from(text.parse::<Rate>().unwrap()).resolve(OnOutage::Open).unwrap();
        (limit.algorithm, limit.scope, limit.burst)
    };
    assert_eq!(defaults("9/23h"), (Algorithm::TokenBucket, Scope::Region, 9));
    assert_eq!(defaults("9/24h"), (Algorithm::FixedWindow, Scope::Global, 9));
    assert_eq!(defaults("9/month"), (Algorithm::FixedWindow, Scope::Global, 9));
}

#[test]
fn only_a_factor_of_zero_scales_a_limit_to_nothing() {
    let scale = |factor: &str, tokens| factor.parse::<Factor>().unwrap().scale(tokens);
    assert_eq!([scale("2.5", 101), scale("0.1", 5), scale("0", 5), scale("2", 0)], [252, 1, 0, 0]);
    assert_eq!(scale("1000000", allot_rules::MAX_TOKENS), allot_rules::MAX_TOKENS);
}
