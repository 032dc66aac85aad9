//! `allot override`.

use std::time::Duration;

use allot_proto::v1::{self, r#override::State, set_override_request::Target};
use allot_rules::{Factor, LimitSpec, OverrideAction, Rate};
use anyhow::{Result, ensure};
use clap::ArgGroup;
use prost_types::Timestamp;

use super::{Session, WriteArgs, text};
use crate::args;
use crate::client::{CallError, Client};
use crate::output::{self, Clean, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Override a rule, one key of it, or one key in all rules; needs --reason
    Set(Set),
    /// List the active ones
    List {
        /// Those that were active at this time: RFC 3339, or "2h ago"
        #[arg(long, value_parser = args::time, value_name = "TIME")]
        at: Option<Timestamp>,
        /// Also those that have expired or been cleared
        #[arg(long)]
        all: bool,
    },
    /// Give an active one a new TTL, counted from now
    Extend {
        id: String,
        #[arg(long, value_parser = args::duration)]
        ttl: Duration,
        #[command(flatten)]
        write: WriteArgs,
    },
    /// End one now
    Clear {
        id: String,
        #[command(flatten)]
        write: WriteArgs,
    },
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").required(true), group = ArgGroup::new("action").required(true))]
pub struct Set {
    #[arg(group = "target")]
    rule: Option<String>,
    #[arg(long, group = "target")]
    all_rules: bool,
    /// Replace the limit; 0/s refuses everything
    #[arg(long, group = "action")]
    limit: Option<Rate>,
    /// The burst of --limit [default: its count]
    #[arg(long, conflicts_with_all = ["multiply", "disable"], value_name = "N")]
    burst: Option<u64>,
    /// Scale each bucket's limit, such as by 2 or 0.5
    #[arg(long, group = "action", value_name = "X")]
    multiply: Option<Factor>,
    /// Lift the limit
    #[arg(long, group = "action")]
    disable: bool,
    /// Only the buckets with this value
    #[arg(long, value_parser = args::pair, value_name = "KEY=VALUE")]
    key: Vec<(String, String)>,
    /// Only in this region
    #[arg(long)]
    region: Option<String>,
    /// How long it lasts, such as 30m
    #[arg(long, value_parser = args::duration)]
    ttl: Duration,
    /// Confirm that it lowers limits
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    write: WriteArgs,
}

impl Set {
    fn request(self) -> Result<v1::SetOverrideRequest> {
        let action = match (self.limit, self.multiply) {
            (Some(rate), _) => OverrideAction::Limit(LimitSpec { burst: self.burst, ..rate.into() }),
            (None, Some(factor)) => OverrideAction::Multiply(factor),
            (None, None) => OverrideAction::Disable,
        };
        Ok(v1::SetOverrideRequest {
            options: Some(self.write.options()),
            target: Some(self.rule.map_or(Target::AllRules(self.all_rules), Target::Rule)),
            action: Some(action.into()),
            key: args::unique(self.key)?,
            region: self.region.unwrap_or_default(),
            ttl: Some(self.ttl.try_into()?),
            confirmed: self.yes,
        })
    }
}

impl Command {
    pub(super) async fn run(self, Session { client, format }: &Session) -> Result<()> {
        let result = match self {
            Self::Set(set) => {
                let request = set.request()?;
                spread(client, async || call!(client, set_override, request).await).await?
            }
            Self::Extend { id, ttl, write } => {
                let request = v1::ExtendOverrideRequest {
                    options: Some(write.options()),
                    id,
                    ttl: Some(ttl.try_into()?),
                };
                spread(client, async || call!(client, extend_override, request).await).await?
            }
            Self::Clear { id, write } => {
                let request = v1::ClearOverrideRequest { options: Some(write.options()), id };
                spread(client, async || call!(client, clear_override, request).await).await?
            }
            Self::List { at, all } => {
                let request = v1::ListOverridesRequest { at, include_ended: all, ..Default::default() };
                return format.show(&fetch(client, request).await?, |response| {
                    list(&response.overrides);
                    Ok(())
                });
            }
        };
        format.show(&result, |result| {
            report(client, result);
            Ok(())
        })?;
        let unconfirmed = regions(&result, false);
        ensure!(
            unconfirmed.is_empty(),
            "not confirmed by {unconfirmed}; the regions that have it keep sending it, and `allot override list` \
             there shows whether it has arrived"
        );
        Ok(())
    }
}

/// Offers a change that one node could not replicate to the others: they may have a quorum, or other edges.
async fn spread(
    client: &Client,
    send: impl AsyncFn() -> Result<v1::OverrideResult, CallError>,
) -> Result<v1::OverrideResult> {
    let mut result = send().await?;
    while !result.dry_run
        && result.r#override.as_ref().is_some_and(|it| !it.replicated)
        && client.try_next_node()
    {
        // The first node has it in force whatever another says.
        if let Ok(next) = send().await {
            result.r#override = next.r#override;
        }
    }
    Ok(result)
}

/// Every page.
pub async fn fetch(
    client: &Client,
    mut request: v1::ListOverridesRequest,
) -> Result<v1::ListOverridesResponse> {
    let mut all = v1::ListOverridesResponse::default();
    loop {
        let page = call!(client, list_overrides, request).await?;
        all.overrides.extend(page.overrides);
        all.stale |= page.stale;
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if all.stale {
        errln!("warning: this node has no leader, so it may not know of recent emergency overrides");
    }
    Ok(all)
}

/// The other regions that have confirmed, or that have not.
fn regions(result: &v1::OverrideResult, confirmed: bool) -> String {
    let regions = result.regions.iter().filter(|it| it.confirmed == confirmed);
    regions.map(|it| Clean(&it.region).to_string()).collect::<Vec<_>>().join(", ")
}

fn report(client: &Client, result: &v1::OverrideResult) {
    let Some(emergency) = &result.r#override else { return };
    let (id, state) = (&emergency.id, text::word(emergency.state().as_str_name()));
    let (target, action) = (text::override_target(emergency), text::override_action(emergency));
    outln!("Override {id} {} {state}: {target}: {action}", if result.dry_run { "would be" } else { "is" });
    if let Some(lowered) = &result.lowered {
        outln!("It lowers the limit of {}.", Clean(&lowered.summary));
    }
    if result.dry_run {
        return outln!("Dry run. Nothing was changed.");
    }
    if result.regions.iter().any(|it| it.confirmed) {
        outln!("Confirmed by {}.", regions(result, true));
    }
    if emergency.state() == State::Active {
        outln!(
            "It expires in {}, at {}. To end it sooner:",
            output::wire_span(emergency.remaining),
            output::time(emergency.expires_at)
        );
        outln!("  allot override clear{} {id}", client.flags());
    }
    if !emergency.replicated {
        outln!(
            "This is not replicated yet: the node has no quorum. Only the edges that reach this node have it. \
             The node replicates it when it can, and forgets it if it is restarted first."
        );
    }
}

fn list(overrides: &[v1::Override]) {
    if overrides.is_empty() {
        return outln!("No emergency overrides.");
    }
    let rows = overrides.iter().map(|emergency| {
        let mut state = match emergency.state() {
            State::Active => format!("{} left", output::wire_span(emergency.remaining)),
            ended => text::word(ended.as_str_name()),
        };
        if !emergency.replicated {
            state += ", not replicated yet";
        }
        let set = emergency.events.first().and_then(|event| event.stamp.clone()).unwrap_or_default();
        let (target, action) = (text::override_target(emergency), text::override_action(emergency));
        [emergency.id.clone(), target, action, state, output::time(set.time), set.author, set.reason]
    });
    outln!("{}", table(["ID", "APPLIES TO", "ACTION", "STATE", "SET", "BY", "REASON"], rows));
}

/// Each time that one was set, extended or cleared.
pub fn event_table(overrides: &[v1::Override]) -> String {
    let rows = overrides.iter().flat_map(|emergency| {
        emergency.events.iter().map(|event| {
            let v1::Stamp { time, author, reason } = event.stamp.clone().unwrap_or_default();
            let (what, until) = (text::word(event.kind().as_str_name()), output::time(event.expires_at));
            let effect = match event.kind() {
                v1::r#override::event::Kind::Clear => "-".to_owned(),
                _ => format!(
                    "{}: {} until {until}",
                    text::override_target(emergency),
                    text::override_action(emergency)
                ),
            };
            [emergency.id.clone(), output::time(time), author, what, effect, reason]
        })
    });
    table(["ID", "TIME", "AUTHOR", "ACTION", "EFFECT", "REASON"], rows)
}
