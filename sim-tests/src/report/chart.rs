//! One bucket's rates over time, as SVG.

use std::fmt::Write;

use super::html::escape;
use crate::oracle::Series;
use crate::scenario::{Micros, seconds};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 240.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 22.0;
const BOTTOM: f64 = HEIGHT - 24.0;
/// Numbers of events closer together than this would print over each other.
const LABEL_WIDTH: f64 = 20.0;

/// A step of 1, 2 or 5 times a power of ten that divides `range` into at most `parts`.
fn round_step(range: f64, parts: f64) -> f64 {
    let power = 10_f64.powf((range / parts).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|digit| digit * power)
        .into_iter()
        .find(|step| step * parts >= range)
        .unwrap_or(10.0 * power)
}

fn short(number: f64) -> String {
    let (scale, suffix) =
        [(1e9, "B"), (1e6, "M"), (1e3, "k")].into_iter().find(|it| number >= it.0).unwrap_or((1.0, ""));
    format!("{}{suffix}", (number / scale * 1e4).round() / 1e4)
}

pub(super) fn draw(series: &Series, duration: Micros, events: &[(Micros, Micros, &str)]) -> String {
    let highest = series.offered.iter().copied().fold(0.001, f64::max);
    let (rate_step, time_step) = (round_step(highest, 5.0), round_step(seconds(duration), 10.0));
    let rate_lines = (highest / rate_step).ceil();
    let x = |time: f64| LEFT + (RIGHT - LEFT) * (time / seconds(duration)).min(1.0);
    let y = |rate: f64| BOTTOM - (BOTTOM - TOP) * rate / (rate_lines * rate_step);

    let label = escape(&series.bucket);
    let mut svg = format!("<svg viewBox='0 0 {WIDTH} {HEIGHT}' role=img aria-label=\"Rates of {label}\">");
    let mut last_label = f64::MIN;
    for (index, (from, until, what)) in events.iter().enumerate() {
        let (left, height) = (x(seconds(*from)), BOTTOM - TOP);
        let width = (x(seconds(*until)) - left).max(2.0);
        _ = write!(svg, "<rect class='fault' x='{left:.1}' y='{TOP}' width='{width:.1}' height='{height}'>");
        _ = write!(svg, "<title>{}</title></rect>", escape(what));
        if left - last_label >= LABEL_WIDTH {
            _ = write!(svg, "<text class='event' x='{left:.1}' y='{}'>{}</text>", TOP - 6.0, index + 1);
            last_label = left;
        }
    }
    for rate in (0..=rate_lines as u32).map(|line| f64::from(line) * rate_step) {
        _ = write!(svg, "<path class='grid' d='M{LEFT} {:.1}H{RIGHT}'/>", y(rate));
        _ = write!(
            svg,
            "<text x='{}' y='{:.1}' text-anchor='end'>{}</text>",
            LEFT - 8.0,
            y(rate) + 4.0,
            short(rate)
        );
    }
    for time in (0..=(seconds(duration) / time_step) as u32).map(|tick| f64::from(tick) * time_step) {
        _ = write!(
            svg,
            "<text x='{:.1}' y='{}' text-anchor='middle'>{} s</text>",
            x(time),
            HEIGHT - 6.0,
            short(time)
        );
    }
    for (class, rates) in
        [("offered", &series.offered), ("admitted", &series.admitted), ("reference", &series.reference)]
    {
        let step = |(index, rate): (usize, &f64)| {
            format!("V{:.1}H{:.1}", y(*rate), x((index + 1) as f64 * seconds(series.step)))
        };
        let steps: String = rates.iter().enumerate().map(step).collect();
        _ = write!(svg, "<path class='{class}' d='M{LEFT} {:.1}{steps}'/>", y(rates[0]));
    }
    svg + "</svg>"
}
