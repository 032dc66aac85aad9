//! `allot region` and `allot rollout`.

use allot_net::Address;
use allot_proto::v1::control_rollout_request::Action;
use allot_proto::v1::region_service_client::RegionServiceClient;
use allot_proto::v1::{self, region, rollout};
use anyhow::Result;

use crate::admin::text::word;
use crate::client::{Client, NodeArgs};
use crate::output::{self, Clean, Format, count, table};

macro_rules! call {
    ($client:expr, $method:ident, $message:expr) => {
        $client.call(&$message, async |channel, request| {
            RegionServiceClient::new(channel).$method(request).await
        })
    };
}

#[derive(clap::Args)]
pub struct Region {
    #[command(subcommand)]
    command: RegionCommand,
    #[command(flatten)]
    nodes: NodeArgs,
}

#[derive(clap::Subcommand)]
enum RegionCommand {
    /// Show each region, as the coordinator sees it
    List,
    /// Add a region whose nodes are running, or change a member's addresses
    Add {
        /// The `region` of its nodes' configuration
        name: String,
        /// The gRPC host:port of each of its nodes
        #[arg(required = true, value_delimiter = ',')]
        addresses: Vec<Address>,
    },
    /// Give a region's shares of global limits to the others. Stop it first, unless the coordinator can reach it
    Evict {
        #[arg(required = true)]
        names: Vec<String>,
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
}

#[derive(clap::Args)]
pub struct Rollout {
    #[command(subcommand)]
    command: RolloutCommand,
    #[command(flatten)]
    nodes: NodeArgs,
}

#[derive(clap::Subcommand)]
enum RolloutCommand {
    /// Show the rollouts that are under way and the latest others, or one region by region
    Status { revision: Option<u64> },
    /// Send a revision to no further region
    Pause(Control),
    /// Go on after a pause or a halt; the present wave bakes afresh
    Resume(Control),
    /// Undo a revision in the regions that it has reached; needs --reason
    Abort(Control),
    /// Send a revision to every region now; needs --reason
    Finish(Control),
}

#[derive(clap::Args)]
struct Control {
    revision: u64,
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub async fn list_regions(client: &Client) -> Result<v1::ListRegionsResponse> {
    Ok(call!(client, list_regions, v1::ListRegionsRequest {}).await?)
}

impl Region {
    pub async fn run(self, format: Format) -> Result<()> {
        let client = Client::new(self.nodes)?;
        let response = match self.command {
            RegionCommand::List => list_regions(&client).await?,
            RegionCommand::Add { name, addresses } => {
                let addresses = addresses.iter().map(Address::to_string).collect();
                call!(client, add_region, v1::AddRegionRequest { name, addresses }).await?
            }
            RegionCommand::Evict { names, reason } => {
                call!(client, evict_regions, v1::EvictRegionsRequest { names, reason }).await?
            }
        };
        format.show(&response, |response| {
            show_regions(response);
            Ok(())
        })
    }
}

fn show_regions(response: &v1::ListRegionsResponse) {
    let rows = response.regions.iter().map(|it| {
        let behind =
            if it.revisions_behind > 0 { format!(", lacks {}", it.revisions_behind) } else { String::new() };
        [
            it.name.clone(),
            word(it.state().as_str_name()),
            format!("{:.1}%", it.even_share * 100.0),
            if it.wave > 0 { it.wave.to_string() } else { "-".into() },
            format!("{}{behind}", it.revision),
            it.heard_ago.map_or("never".into(), |ago| format!("{} ago", output::wire_span(Some(ago)))),
            it.addresses.join(","),
        ]
    });
    outln!("{}", table(["REGION", "STATE", "EVEN SHARE", "WAVE", "REVISION", "HEARD", "ADDRESSES"], rows));
    for away in response.regions.iter().filter(|it| it.state() == region::State::Away) {
        outln!("{} is away, and its shares stay reserved: {}", Clean(&away.name), Clean(&away.problem));
    }
    if response.changing {
        outln!("The regions are changing to a new split. No share moves until all of them have.");
    }
}

impl Rollout {
    pub async fn run(self, format: Format) -> Result<()> {
        let client = Client::new(self.nodes)?;
        let (action, Control { revision, reason }) = match self.command {
            RolloutCommand::Status { revision } => {
                let response = call!(client, list_rollouts, v1::ListRolloutsRequest { revision }).await?;
                return format.show(&response, |response| {
                    match (&response.rollouts[..], revision) {
                        ([], _) => outln!("No rollouts."),
                        ([rollout], Some(_)) => show_rollout(&client, rollout),
                        (rollouts, _) => list_rollouts(rollouts),
                    }
                    Ok(())
                });
            }
            RolloutCommand::Pause(control) => (Action::Pause, control),
            RolloutCommand::Resume(control) => (Action::Resume, control),
            RolloutCommand::Abort(control) => (Action::Abort, control),
            RolloutCommand::Finish(control) => (Action::Finish, control),
        };
        let request =
            v1::ControlRolloutRequest { revision, action: action.into(), reason: reason.unwrap_or_default() };
        format.show(&call!(client, control_rollout, request).await?, |rollout| {
            show_rollout(&client, rollout);
            Ok(())
        })
    }
}

fn what(rollout: &v1::Rollout) -> String {
    match rollout.change_count {
        1 => rollout.first_change.clone(),
        changes => format!("{} and {}", rollout.first_change, count(changes - 1, "other")),
    }
}

fn state(rollout: &v1::Rollout) -> String {
    let state = word(rollout.state().as_str_name());
    let baking =
        rollout.bake_remaining.map(|left| format!(", bakes for {} more", output::wire_span(Some(left))));
    match rollout.state() {
        rollout::State::Complete | rollout::State::Aborted => state,
        _ => format!(
            "{state} at wave {} of {}{}",
            rollout.wave.max(1),
            rollout.waves,
            baking.unwrap_or_default()
        ),
    }
}

fn list_rollouts(rollouts: &[v1::Rollout]) {
    let rows = rollouts.iter().map(|it| {
        let v1::Stamp { time, author, .. } = it.stamp.clone().unwrap_or_default();
        let arrived =
            format!("{} of {}", it.regions.iter().filter(|region| region.arrived).count(), it.regions.len());
        [it.revision.to_string(), what(it), state(it), arrived, output::time(time), author, it.note.clone()]
    });
    outln!("{}", table(["REVISION", "CHANGES", "STATE", "REGIONS", "MADE", "BY", "NOTE"], rows));
}

fn show_rollout(client: &Client, rollout: &v1::Rollout) {
    outln!("Revision {} ({}) is {}.", rollout.revision, Clean(what(rollout)), state(rollout));
    if !rollout.note.is_empty() {
        outln!("Note: {}", Clean(&rollout.note));
    }
    let rows = rollout.regions.iter().map(|it| {
        let progress = match (rollout.state(), it.released, it.arrived) {
            (rollout::State::Aborted, true, _) => "being undone, or undone",
            (_, _, true) => "has it",
            (_, true, false) => "on its way",
            (_, false, false) => "not sent",
        };
        [it.region.clone(), it.wave.to_string(), progress.to_owned()]
    });
    outln!("{}", table(["REGION", "WAVE", "PROGRESS"], rows));
    if matches!(rollout.state(), rollout::State::Paused | rollout::State::Halted) {
        let (flags, revision) = (client.flags(), rollout.revision);
        outln!("To go on, or to undo it:\n  allot rollout resume{flags} {revision}");
        outln!("  allot rollout abort{flags} {revision} --reason TEXT");
    }
}
