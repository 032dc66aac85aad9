//! `allot tenant`.

use allot_proto::v1::{self, Kind};
use allot_rules::{LimitSpec, Rate};
use anyhow::Result;

use super::{ReadArgs, Session, WriteArgs, item, text};
use crate::args;
use crate::output::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a tenant, or change the parts of it that are given
    Set {
        name: String,
        /// Put it on this template, at once
        #[arg(long)]
        template: Option<String>,
        /// Take it off its template, at once
        #[arg(long, conflicts_with = "template")]
        no_template: bool,
        /// Its own limit for a rule; one that lowers its limit starts in shadow
        #[arg(long = "override", value_parser = rule_and_limit, value_name = "RULE=LIMIT")]
        overrides: Vec<(String, v1::LimitSpec)>,
        #[arg(long, value_name = "RULE")]
        remove_override: Vec<String>,
        /// Skip shadow; needs --reason
        #[arg(long)]
        enforce: bool,
        #[command(flatten)]
        write: WriteArgs,
    },
    #[command(flatten)]
    Item(item::Command),
}

fn rule_and_limit(text: &str) -> Result<(String, v1::LimitSpec), String> {
    let (rule, rate) = args::pair(text).map_err(|_| "write RULE=LIMIT, such as directory-tenant=500/s")?;
    let rate = rate.parse::<Rate>().map_err(|error| error.to_string())?;
    Ok((rule, LimitSpec::from(rate).into()))
}

impl Command {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Set { name, template, no_template, overrides, remove_override, enforce, write } => {
                let request = v1::SetTenantRequest {
                    options: Some(write.options()),
                    name,
                    template: template.or(no_template.then(String::new)),
                    overrides: args::unique(overrides)?,
                    remove_overrides: remove_override,
                    enforce,
                };
                session.report(&call!(session.client, set_tenant, request).await?, None, &[])
            }
            Self::Item(command) => command.run(session, Kind::Tenant).await,
        }
    }
}

pub(super) async fn get(session: &Session, name: String, read: ReadArgs) -> Result<()> {
    let request = v1::GetTenantRequest { options: read.options(), name };
    session.format.show(&call!(session.client, get_tenant, request).await?, |tenant| {
        tenant.item.iter().try_for_each(item::show_versions)?;
        let rows = tenant.limits.iter().map(|limit| {
            [
                limit.rule.clone(),
                text::winning_limit(limit.enforced.as_ref()),
                text::winning_limit(limit.shadow.as_ref()),
            ]
        });
        outln!("\n{}", table(["RULE", "ENFORCED", "SHADOW"], rows));
        Ok(())
    })
}
