//! `allot check`, and what `allot load` shares with it.

use std::time::Duration;

use allot_net::{Address, Channel, Transport};
use allot_proto::v1::check_service_client::CheckServiceClient;
use allot_proto::v1::{CheckRequest, CheckResponse, check_service_server};
use anyhow::{bail, ensure};
use futures_util::future::join_all;
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::args;
use crate::client::CallError;
use crate::output::{Clean, Format};

/// Where `allot dev`'s sidecars listen by default.
const DEV_EDGES: &str = "127.0.0.1:7406,127.0.0.1:7408";
/// An edge answers within its ask timeout, so one that takes this long is stuck.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Tells a refusal from a failure, which is 1, and from a mistake in the command, which is 2.
const EXIT_REFUSED: i32 = 3;

/// A request, and the edges to put it to.
#[derive(clap::Args)]
pub struct Target {
    /// The gRPC host:port of an edge, or several with commas
    #[arg(long, env = "ALLOT_EDGE", value_delimiter = ',', default_value = DEV_EDGES)]
    edge: Vec<Address>,
    /// The service whose rules apply
    #[arg(long)]
    service: String,
    /// Such as "GET /v1/users"
    #[arg(long, default_value = "", hide_default_value = true)]
    api: String,
    /// Charged to rules whose unit is requests
    #[arg(long, default_value_t = 1, value_name = "N")]
    cost: u64,
    /// Charged to rules with another unit, such as tokens=812; may be repeated
    #[arg(long, value_parser = cost_in_unit, value_name = "UNIT=N")]
    costs: Vec<(String, u64)>,
    /// The request's dimensions
    #[arg(value_parser = args::pair, value_name = "KEY=VALUE")]
    dimensions: Vec<(String, String)>,
}

fn cost_in_unit(text: &str) -> Result<(String, u64), &'static str> {
    let pair = args::pair(text).ok().and_then(|(unit, cost)| Some((unit, cost.parse().ok()?)));
    pair.ok_or("write a unit and a whole number, such as tokens=812")
}

impl Target {
    pub fn request(&self) -> anyhow::Result<CheckRequest> {
        Ok(CheckRequest {
            service: self.service.clone(),
            api: self.api.clone(),
            dimensions: args::unique(self.dimensions.clone())?,
            cost: Some(self.cost),
            costs: args::unique(self.costs.clone())?,
            peek: false,
        })
    }

    /// The edges that are ready, of which there is at least one, and what is wrong with the others. They
    /// are found beforehand because a check that fails may have spent, and so cannot be tried elsewhere.
    pub async fn ready_edges(&self) -> anyhow::Result<(Vec<Channel>, Vec<String>)> {
        let transport = Transport::plaintext();
        let (mut ready, mut failures) = (Vec::new(), Vec::new());
        for probed in
            join_all(self.edge.iter().map(|address| probe(transport.channel(address.clone())))).await
        {
            match probed {
                Ok(edge) => ready.push(edge),
                Err(failure) => failures.push(failure.to_string()),
            }
        }
        ensure!(!ready.is_empty(), "{}; check --edge or ALLOT_EDGE", failures.join("; "));
        Ok((ready, failures))
    }
}

async fn probe(edge: Channel) -> anyhow::Result<Channel> {
    let request = with_deadline(HealthCheckRequest { service: check_service_server::SERVICE_NAME.into() });
    match HealthClient::new(edge.clone()).check(request).await {
        Ok(health) if health.get_ref().status() == ServingStatus::Serving => Ok(edge),
        Ok(_) => {
            bail!("the edge at {} is not ready: it is stopping, or has not reached a node", edge.address())
        }
        Err(status) if matches!(status.code(), Code::NotFound | Code::Unimplemented) => {
            bail!("{} is not the gRPC port of an edge", edge.address())
        }
        Err(status) => Err(CallError(status).into()),
    }
}

pub async fn send(edge: Channel, request: CheckRequest) -> Result<CheckResponse, Status> {
    Ok(CheckServiceClient::new(edge).check(with_deadline(request)).await?.into_inner())
}

fn with_deadline<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(CALL_TIMEOUT);
    request
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Give the verdict and spend nothing
    #[arg(long)]
    peek: bool,
}

impl Args {
    pub async fn run(self, format: Format) -> anyhow::Result<()> {
        let request = CheckRequest { peek: self.peek, ..self.target.request()? };
        let (mut edges, _) = self.target.ready_edges().await?;
        let response = send(edges.swap_remove(0), request).await.map_err(CallError)?;
        format.show(&response, |response| {
            describe(response);
            Ok(())
        })?;
        if !response.allowed {
            std::process::exit(EXIT_REFUSED);
        }
        Ok(())
    }
}

fn describe(response: &CheckResponse) {
    let (rule, reason) = (Clean(&response.rule), Clean(&response.reason));
    match (response.allowed, response.retry_after_ms) {
        (true, _) => outln!("allowed"),
        (false, Some(ms)) => outln!("refused by {rule} ({reason}); retry in {ms} ms"),
        (false, None) => outln!("refused by {rule} ({reason}); a retry will not help"),
    }
    for (name, value) in &response.headers {
        outln!("  {}: {}", Clean(name), Clean(value));
    }
    if response.outage {
        outln!("No leader answered, so on_outage decided.");
    }
    if !response.shadow_rule.is_empty() {
        outln!("{} is in shadow, and would have refused.", Clean(&response.shadow_rule));
    }
}
