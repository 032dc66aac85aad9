//! `allot top`.

use std::io::IsTerminal;
use std::time::Duration;

use allot_proto::v1;
use allot_rules::grouped;
use anyhow::Result;

use super::{covered, gap_lines, get_usage, key_table, percent, rule_label};
use crate::args;
use crate::client::{Client, NodeArgs};
use crate::output::{self, Clean, Format, count};

/// To the top left, and then clear.
const NEW_SCREEN: &str = "\x1b[H\x1b[J";
/// The edges report no more often.
const REFRESH_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Only this rule; may be repeated
    #[arg(long, value_name = "NAME")]
    rule: Vec<String>,
    /// How far back to count, which is rounded up to the record's slots
    #[arg(long, value_name = "DURATION", value_parser = args::duration, default_value = "1m")]
    window: Duration,
    /// How many rules, and how many keys, to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rows: u32,
    /// Print once and stop, as it does anyway for JSON or when the output is not a terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    nodes: NodeArgs,
}

impl Args {
    pub async fn run(self, format: Format) -> Result<()> {
        let request = v1::GetUsageRequest {
            rules: self.rule,
            window: Some(self.window.try_into()?),
            top_keys: self.rows,
            ..Default::default()
        };
        let (client, rows) = (Client::new(self.nodes)?, self.rows as usize);
        let mut usage = get_usage(&client, &request).await?;
        if self.once || format == Format::Json || !std::io::stdout().is_terminal() {
            return format.show(&usage, |usage| {
                outln!("{}", screen(usage, rows));
                Ok(())
            });
        }
        let mut footer = String::new();
        loop {
            output::print(&format!("{NEW_SCREEN}{}", output::clean_lines(&(screen(&usage, rows) + &footer))));
            allot_net::sleep(REFRESH_EVERY).await;
            // It is watched during outages, so it keeps the last screen and goes on trying.
            match get_usage(&client, &request).await {
                Ok(newer) => (usage, footer) = (newer, String::new()),
                Err(error) => footer = format!("\n\nThis is out of date: {error:#}"),
            }
        }
    }
}

fn screen(usage: &v1::GetUsageResponse, rows: usize) -> String {
    let coverage = usage.coverage.clone().unwrap_or_default();
    let (span, until) = (covered(&coverage), output::time(coverage.until));
    let mut parts =
        vec![format!("Region {}, the {} up to {until}", Clean(&coverage.region), output::span(span))];
    parts.extend(gap_lines(Some(&coverage)));
    if usage.rules.is_empty() {
        parts.push("No request has matched a rule in that time.".to_owned());
        return parts.join("\n\n");
    }
    let per_second = |requests: u64| match requests as f64 / span.as_secs_f64().max(1.0) {
        rate @ 100.0.. => grouped(rate.round() as u64),
        rate => format!("{rate:.1}"),
    };
    let rules = usage.rules.iter().take(rows).map(|rule| {
        let v1::Counts { admitted, throttled, .. } = rule.counts.unwrap_or_default();
        let keys = format!("{}{}", grouped(rule.throttled_keys), if rule.key_slack > 0 { "+" } else { "" });
        [rule_label(rule), per_second(admitted), per_second(throttled), percent(throttled, admitted), keys]
    });
    parts.push(output::table(["RULE", "ADMITTED/S", "THROTTLED/S", "THROTTLED", "KEYS THROTTLED"], rules));
    parts.extend(
        (usage.rules.len() > rows)
            .then(|| format!("... and {}", count(usage.rules.len() - rows, "more rule"))),
    );
    parts.push(key_table(&usage.rules, rows).unwrap_or_else(|| "No key was throttled.".to_owned()));
    parts.join("\n\n")
}
