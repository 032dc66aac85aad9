//! `allot bucket`.

use allot_proto::v1;
use anyhow::Result;

use super::{Session, text};
use crate::args;
use crate::output::{self, Clean, count, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a bucket's limit, what is left of it, and which edges hold tokens
    Get(Key),
    /// Fill a bucket, forgetting what was spent
    Reset {
        #[command(flatten)]
        key: Key,
        /// Why, for the nodes' log
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Key {
    rule: String,
    /// A value for each of the rule's `per` dimensions, and template=NAME if the requests name one
    #[arg(value_parser = args::pair, value_name = "KEY=VALUE")]
    values: Vec<(String, String)>,
}

impl Command {
    pub(super) async fn run(self, Session { client, format }: &Session) -> Result<()> {
        let (done, response) = match self {
            Self::Get(Key { rule, values }) => (
                "",
                call!(client, get_bucket, v1::GetBucketRequest { rule, key: args::unique(values)? }).await?,
            ),
            Self::Reset { key: Key { rule, values }, reason } => {
                let request = v1::ResetBucketRequest {
                    rule,
                    key: args::unique(values)?,
                    reason: reason.unwrap_or_default(),
                };
                ("Reset ", call!(client, reset_bucket, request).await?)
            }
        };
        format.show(&response, |response| {
            outln!(
                "{}",
                format!("{done}{} {}", Clean(&response.rule), text::pairs(&response.key)).trim_end()
            );
            for (place, state) in
                [("Enforced", &response.enforced), ("In shadow, not enforced", &response.shadow)]
            {
                state.iter().for_each(|state| show(place, state));
            }
            Ok(())
        })
    }
}

fn show_regions(regions: &[v1::bucket_state::RegionShare]) {
    let rows = regions.iter().map(|it| match &*it.problem {
        "" => [
            it.region.clone(),
            format!("{:.1}/s", it.demand_per_second),
            format!("{:.1}%", it.share * 100.0),
            it.free.to_string(),
            if it.throttling { "throttling".into() } else { String::new() },
        ],
        problem => [it.region.clone(), "?".into(), "?".into(), "?".into(), format!("no answer: {problem}")],
    });
    table(["REGION", "DEMAND", "SHARE", "FREE", ""], rows).lines().for_each(|line| outln!("  {line}"));
}

fn show(place: &str, state: &v1::BucketState) {
    if state.unlimited {
        return outln!("{place}: unlimited");
    }
    outln!("{place}: {}", text::winning_limit(state.limit.as_ref()));
    if !state.regions.is_empty() {
        show_regions(&state.regions);
        outln!("  In {}:", Clean(&state.region));
    }
    let refill = match state.used {
        0 => String::new(),
        _ => format!("; full in {}", output::wire_span(state.full_in)),
    };
    let throttling = if state.throttling { "; throttling now" } else { "" };
    outln!("  {} of {} left, {} used{refill}{throttling}", state.remaining, state.capacity, state.used);
    if state.holdings.is_empty() {
        return;
    }
    outln!("  {} of them leased to {}:", state.held, count(state.edge_count, "edge"));
    let rows = state.holdings.iter().map(|it| {
        let edge = if it.connected { it.edge.clone() } else { format!("{} (silent)", it.edge) };
        let (demand, share) = (format!("{:.1}/s", it.demand_per_second), format!("{:.1}%", it.share * 100.0));
        [edge, it.held.to_string(), demand, share, format!("{} ago", output::wire_span(it.reported_ago))]
    });
    table(["EDGE", "HOLDS", "DEMAND", "OUTAGE SHARE", "REPORTED"], rows)
        .lines()
        .for_each(|line| outln!("  {line}"));
}
