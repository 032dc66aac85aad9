//! The commands that read and change rules, tenants, emergency overrides and buckets.

/// Calls one method of the admin service through a [`Client`].
macro_rules! call {
    ($client:expr, $method:ident, $message:expr) => {
        $client.call(&$message, async |channel, request| {
            allot_proto::v1::admin_service_client::AdminServiceClient::new(channel).$method(request).await
        })
    };
}

mod apply;
mod bucket;
mod changes;
mod emergency;
mod export;
mod impact;
mod item;
mod rule_file;
mod tenant;
pub mod text;

use std::path::Path;

use allot_proto::v1::{self, Kind};
use anyhow::Result;
use clap::{Args, Subcommand};

pub use self::rule_file::RuleFiles;
use crate::client::{Client, NodeArgs};
use crate::output::Format;

#[derive(Subcommand)]
pub enum Command {
    /// Check rule files without a cluster, and say what each rule allows
    Validate(rule_file::Validate),
    /// Create or change what a rule file holds; changes start in shadow
    Apply(Connected<apply::Apply>),
    /// Print the rules, templates and tenants as a rule file, now or as they were
    Export(Connected<export::Export>),
    /// Look at rules and their history; promote, roll back or delete one
    Rule(Connected<Nested<item::Command>>),
    /// The same for templates
    Template(Connected<Nested<item::Command>>),
    /// Put a tenant on a template or override its limits; and the same as for rules
    Tenant(Connected<Nested<tenant::Command>>),
    /// The same as for rules, for the types of dimensions
    Dimension(Connected<Nested<item::Command>>),
    /// Change, scale or disable a limit at once, for a limited time
    Override(Connected<Nested<emergency::Command>>),
    /// Look at one bucket, or fill it
    Bucket(Connected<Nested<bucket::Command>>),
}

#[derive(Args)]
pub struct Connected<A: Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    nodes: NodeArgs,
}

#[derive(Args)]
pub struct Nested<C: Subcommand> {
    #[command(subcommand)]
    command: C,
}

/// What every command that calls a node works with.
struct Session {
    client: Client,
    format: Format,
}

impl Command {
    pub async fn run(self, format: Format) -> Result<()> {
        let session = |nodes| Client::new(nodes).map(|client| Session { client, format });
        match self {
            Self::Validate(validate) => validate.run(format),
            Self::Apply(Connected { args, nodes }) => args.run(&session(nodes)?).await,
            Self::Export(Connected { args, nodes }) => args.run(&session(nodes)?).await,
            Self::Rule(Connected { args, nodes }) => args.command.run(&session(nodes)?, Kind::Rule).await,
            Self::Template(Connected { args, nodes }) => {
                args.command.run(&session(nodes)?, Kind::Template).await
            }
            Self::Tenant(Connected { args, nodes }) => args.command.run(&session(nodes)?).await,
            Self::Dimension(Connected { args, nodes }) => {
                args.command.run(&session(nodes)?, Kind::Dimension).await
            }
            Self::Bucket(Connected { args, nodes }) => args.command.run(&session(nodes)?).await,
            Self::Override(Connected { args, nodes }) => args.command.run(&session(nodes)?).await,
        }
    }
}

/// Enforces a rule file at once, printing nothing.
pub async fn apply_enforced(nodes: NodeArgs, file: &Path, reason: &str) -> Result<v1::ChangeResult> {
    let write = WriteArgs { reason: Some(reason.to_owned()), ..WriteArgs::default() };
    let apply =
        apply::Apply { file: vec![file.to_owned()], source: None, prune: false, enforce: true, write };
    apply.send(&Client::new(nodes)?).await
}

#[derive(Args, Default)]
pub struct WriteArgs {
    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Fail if something to be changed has changed since this revision, such as that of a dry run
    #[arg(long, value_name = "N")]
    expect_revision: Option<u64>,
    /// A second command with the same key changes nothing [default: random]
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

impl WriteArgs {
    fn options(&self) -> v1::WriteOptions {
        let random = || format!("{:016x}{:016x}", allot_net::random_u64(), allot_net::random_u64());
        v1::WriteOptions {
            reason: self.reason.clone().unwrap_or_default(),
            idempotency_key: self.idempotency_key.clone().unwrap_or_else(random),
            expected_revision: self.expect_revision,
            dry_run: self.dry_run,
            expected_region_revision: None,
        }
    }

    /// For a write that replaces what is there, and so must not pass over another that is made meanwhile.
    async fn options_based_on_present(&self, client: &Client) -> Result<v1::WriteOptions> {
        let mut options = self.options();
        if options.expected_revision.is_none() && !options.dry_run {
            let present = call!(client, get_revision, v1::GetRevisionRequest {}).await?;
            (options.expected_revision, options.expected_region_revision) =
                (Some(present.revision), present.region_revision);
        }
        Ok(options)
    }
}

#[derive(Args, Clone, Copy, Default)]
pub struct ReadArgs {
    /// Take the answer from the node's own copy: works with no leader, but may lack recent changes
    #[arg(long)]
    stale: bool,
}

impl ReadArgs {
    fn options(self) -> Option<v1::ReadOptions> {
        Some(v1::ReadOptions { allow_stale: self.stale })
    }

    /// Every page.
    async fn items(
        self,
        client: &Client,
        kind: Kind,
        at: Option<prost_types::Timestamp>,
    ) -> Result<v1::ListItemsResponse> {
        let mut request =
            v1::ListItemsRequest { options: self.options(), kind: kind.into(), at, ..Default::default() };
        let mut all = v1::ListItemsResponse::default();
        loop {
            let page = call!(client, list_items, request).await?;
            all.items.extend(page.items);
            (all.revision, request.page_token) = (page.revision, page.next_page_token);
            if request.page_token.is_empty() {
                return Ok(all);
            }
        }
    }
}
