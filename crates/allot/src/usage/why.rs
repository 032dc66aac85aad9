//! `allot why`.

use std::time::Duration;

use allot_proto::v1;
use allot_proto::v1::usage_service_client::UsageServiceClient;
use anyhow::Result;

use super::gap_lines;
use crate::args;
use crate::client::{Client, NodeArgs};
use crate::output::{Clean, Format, count};

#[derive(clap::Args)]
pub struct Args {
    /// What the caller's requests had, such as tenant=contoso
    #[arg(required = true, value_name = "KEY=VALUE", value_parser = args::pair)]
    key: Vec<(String, String)>,
    /// Around this time, in RFC 3339 or as "2h ago" [default: the last hour]
    #[arg(long, value_name = "TIME", value_parser = args::time)]
    at: Option<prost_types::Timestamp>,
    /// How far to look on each side of --at, or back from now [default: 5m, or 1h]
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    window: Option<Duration>,
    /// Only this service's rules
    #[arg(long)]
    service: Option<String>,
    #[command(flatten)]
    nodes: NodeArgs,
}

impl Args {
    pub async fn run(self, format: Format) -> Result<()> {
        let request = v1::WhyRequest {
            key: args::unique(self.key)?,
            at: self.at,
            window: self.window.map(TryInto::try_into).transpose()?,
            service: self.service.unwrap_or_default(),
        };
        let send = async |channel, request| UsageServiceClient::new(channel).why(request).await;
        format.show(&Client::new(self.nodes)?.call(&request, send).await?, |answer| {
            print(answer);
            Ok(())
        })
    }
}

fn print(answer: &v1::WhyResponse) {
    outln!("{}", Clean(&answer.summary));
    gap_lines(answer.coverage.as_ref()).for_each(|line| outln!("{line}"));
    for (heading, details) in answer.episodes.iter().filter_map(|episode| episode.explanation.split_first()) {
        outln!("\n{}", Clean(heading));
        details.iter().for_each(|line| outln!("  {}", Clean(line)));
    }
    if let more @ 1.. = answer.episode_count.saturating_sub(answer.episodes.len() as u64) {
        outln!(
            "\n... and {} more; narrow the search with --at, --window or --service",
            count(more, "episode")
        );
    }
}
