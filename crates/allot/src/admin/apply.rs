//! `allot apply`.

use std::path::PathBuf;

use allot_proto::v1;
use anyhow::{Result, bail};

use super::impact::Impact;
use super::rule_file::RuleFiles;
use super::{Session, WriteArgs};
use crate::client::Client;
use crate::output::Clean;

#[derive(clap::Args)]
pub struct Apply {
    /// A rule file, or - for stdin. Several are applied as one
    #[arg(long, short, required = true)]
    pub(super) file: Vec<PathBuf>,
    /// A name for where these files are kept; what they hold then belongs to it
    #[arg(long, value_name = "NAME")]
    pub(super) source: Option<String>,
    /// Delete what belongs to the source and is no longer in the files
    #[arg(long, requires = "source")]
    pub(super) prune: bool,
    /// Skip shadow; needs --reason
    #[arg(long)]
    pub(super) enforce: bool,
    #[command(flatten)]
    pub(super) write: WriteArgs,
}

impl Apply {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let result = self.send(&session.client).await?;
        session.report(&result, Impact::of_deletion(&session.client, &result).await.as_ref(), &self.file)
    }

    pub(super) async fn send(&self, client: &Client) -> Result<v1::ChangeResult> {
        let files = RuleFiles::read(&self.file)?;
        if let Some(name) = files.first_blank().filter(|_| self.prune) {
            bail!(
                "{} is empty, so pruning would delete all that it held; if you mean that, write `rules: []` in it",
                Clean(name)
            );
        }
        let request = v1::ApplyRequest {
            options: Some(self.write.options_based_on_present(client).await?),
            definitions: Some(files.to_message()?),
            source: self.source.clone().unwrap_or_default(),
            prune: self.prune,
            enforce: self.enforce,
        };
        call!(client, apply, request).await.map_err(|error| files.locate(error))
    }
}
