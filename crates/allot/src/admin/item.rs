//! The commands that rules, templates, tenants and dimension types share.

use std::path::PathBuf;

use allot_proto::v1::{self, Kind, promote_request::Target};
use anyhow::Result;
use prost_types::Timestamp;
use serde_json::json;

use super::impact::Impact;
use super::rule_file::RuleFiles;
use super::{ReadArgs, Session, WriteArgs, emergency, tenant, text};
use crate::args;
use crate::output::{self, Clean, Format, table, to_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List them, with what is enforced and what is in shadow
    List {
        /// As they were at this time: RFC 3339, or "2h ago"
        #[arg(long, value_parser = args::time, value_name = "TIME")]
        at: Option<Timestamp>,
        #[command(flatten)]
        read: ReadArgs,
    },
    /// Show one as it is, as it was, or one version of it
    Get {
        name: String,
        #[arg(long, value_parser = version_number, value_name = "N", conflicts_with = "at")]
        version: Option<u32>,
        /// What was in force at this time: RFC 3339, or "2h ago"
        #[arg(long, value_parser = args::time, value_name = "TIME")]
        at: Option<Timestamp>,
        #[command(flatten)]
        read: ReadArgs,
    },
    /// Show every change to one: when, by whom and why
    History {
        name: String,
        #[command(flatten)]
        read: ReadArgs,
    },
    /// Compare two versions
    Diff {
        name: String,
        #[arg(value_parser = version_number)]
        from: u32,
        #[arg(value_parser = version_number)]
        to: u32,
        #[command(flatten)]
        read: ReadArgs,
    },
    /// Show the blast radius of what is in shadow, and enforce it if it has been there long enough
    Promote {
        #[arg(required_unless_present = "file", conflicts_with = "file")]
        name: Option<String>,
        /// Promote everything that this applied file has in shadow
        #[arg(long, short)]
        file: Vec<PathBuf>,
        /// Do not wait for the time in shadow; needs --reason
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        write: WriteArgs,
    },
    /// Go back to an earlier version, at once if it was ever enforced; also undoes a deletion
    Rollback {
        name: String,
        #[arg(long, value_parser = version_number, value_name = "N")]
        to: u32,
        #[command(flatten)]
        write: WriteArgs,
    },
    /// Delete one at once; needs --reason, except for a tenant
    Delete {
        name: String,
        #[command(flatten)]
        write: WriteArgs,
    },
}

/// `3`, or `v3` as it is printed.
fn version_number(text: &str) -> Result<u32, std::num::ParseIntError> {
    text.trim_start_matches('v').parse()
}

impl Command {
    pub(super) async fn run(self, session: &Session, kind: Kind) -> Result<()> {
        let client = &session.client;
        let subject = |name| v1::Subject { kind: kind.into(), name };
        match self {
            Self::List { at, read } => session.format.show(&read.items(client, kind, at).await?, |all| {
                list(kind, &all.items);
                Ok(())
            }),
            Self::Get { name, version: Some(number), read, .. } => {
                session.format.show(&version(session, read, subject(name), number).await?, show_version)
            }
            Self::Get { name, at: None, read, .. } if kind == Kind::Tenant => {
                tenant::get(session, name, read).await
            }
            Self::Get { name, at, read, .. } => {
                let request =
                    v1::GetItemRequest { options: read.options(), subject: Some(subject(name)), at };
                session.format.show(&call!(client, get_item, request).await?, show_item)
            }
            Self::History { name, read } => history(session, read, subject(name)).await,
            Self::Diff { name, from, to, read } => diff(session, read, subject(name), [from, to]).await,
            Self::Promote { name, file, force, write } => {
                let files = RuleFiles::read(&file)?;
                let target = match name {
                    Some(name) => Target::Subject(subject(name)),
                    None => Target::Definitions(files.to_message()?),
                };
                let request = |options| v1::PromoteRequest {
                    options: Some(options),
                    target: Some(target.clone()),
                    force,
                };
                let send = async |options| {
                    call!(client, promote, request(options)).await.map_err(|it| files.locate(it))
                };
                preview_then_write(session, &write, send).await
            }
            Self::Rollback { name, to, write } => {
                let options = Some(write.options_based_on_present(client).await?);
                let request = v1::RollbackRequest { options, subject: Some(subject(name)), to_version: to };
                session.report(&call!(client, rollback, request).await?, None, &[])
            }
            Self::Delete { name, write } => {
                let request = |options| v1::DeleteRequest {
                    options: Some(options),
                    subject: Some(subject(name.clone())),
                };
                preview_then_write(session, &write, async |options| {
                    Ok(call!(client, delete, request(options)).await?)
                })
                .await
            }
        }
    }
}

/// Shows what a write would do even if it is then refused, since that is what its author needs to decide.
async fn preview_then_write(
    session: &Session,
    write: &WriteArgs,
    send: impl AsyncFn(v1::WriteOptions) -> Result<v1::ChangeResult>,
) -> Result<()> {
    let options = write.options();
    let preview = send(v1::WriteOptions { dry_run: true, ..options.clone() }).await?;
    let impact = match Impact::of_promotion(&session.client, &preview).await {
        None => Impact::of_deletion(&session.client, &preview).await,
        promotion => promotion,
    };
    if options.dry_run {
        return session.report(&preview, impact.as_ref(), &[]);
    }
    let expected_revision = options.expected_revision.or(Some(preview.revision));
    match send(v1::WriteOptions { expected_revision, ..options }).await {
        Ok(result) => session.report(&result, impact.as_ref(), &[]),
        Err(refusal) => {
            if session.format == Format::Text {
                outln!("This would:");
            }
            session.describe(&preview, impact.as_ref())?;
            Err(refusal)
        }
    }
}

fn list(kind: Kind, items: &[v1::Item]) {
    if items.is_empty() {
        return outln!("No {}s. `allot apply -f FILE` creates them.", text::word(kind.as_str_name()));
    }
    let rows = items.iter().map(|item| {
        let wait = match (item.promotable_at, text::until(item.promotable_at)) {
            (None, _) => String::new(),
            (_, wait) if wait.is_zero() => " (can be promoted)".to_owned(),
            (_, wait) => format!(" ({} to go)", output::span(wait)),
        };
        let stamp = item.stamp.clone().unwrap_or_default();
        let shadow = text::summary(item.shadow.as_ref()) + &wait;
        [
            item.name.clone(),
            text::summary(item.enforced.as_ref()),
            shadow,
            output::time(stamp.time),
            stamp.author,
        ]
    });
    outln!("{}", table(["NAME", "ENFORCED", "SHADOW", "CHANGED", "BY"], rows));
}

pub fn show_versions(item: &v1::Item) -> Result<()> {
    outln!("{}: {}", text::title(item), text::state(item));
    outln!(
        "Last change: {} in revision {}, {}",
        text::action(item),
        item.revision,
        text::stamp(item.stamp.as_ref())
    );
    if !item.source.is_empty() {
        outln!("Source: {}", Clean(&item.source));
    }
    for (place, version) in [("Enforced", &item.enforced), ("In shadow", &item.shadow)] {
        if let Some(version) = version {
            outln!("\n{place} since {}, version {}:", output::time(version.since), version.number);
            show_definition(&item.name, version)?;
        }
    }
    Ok(())
}

fn show_definition(name: &str, version: &v1::Version) -> Result<()> {
    outln!("{}", text::yaml(name, Some(version))?.trim_end());
    if let Some(rule) = text::definition(name, version)?.as_rule() {
        outln!("  # {}", Clean(allot_rules::describe(rule)));
    }
    Ok(())
}

fn show_item(response: &v1::GetItemResponse) -> Result<()> {
    response.item.iter().try_for_each(show_versions)?;
    for (kind, limits) in [("TEMPLATE", &response.template_limits), ("TENANT", &response.tenant_overrides)] {
        if !limits.is_empty() {
            outln!(
                "\n{}",
                table([kind, "LIMIT"], limits.iter().map(|(name, it)| [name.clone(), text::limit(it)]))
            );
        }
    }
    if let more @ 1.. = response.tenant_override_count.saturating_sub(response.tenant_overrides.len() as u64)
    {
        outln!("... and {more} more");
    }
    for emergency in &response.emergency_overrides {
        outln!("\nEmergency {}", text::emergency(emergency));
    }
    Ok(())
}

async fn version(
    session: &Session,
    read: ReadArgs,
    subject: v1::Subject,
    number: u32,
) -> Result<v1::GetVersionResponse> {
    let request = v1::GetVersionRequest { options: read.options(), subject: Some(subject), number };
    Ok(call!(session.client, get_version, request).await?)
}

fn show_version(response: &v1::GetVersionResponse) -> Result<()> {
    let (Some(version), Some(item)) = (&response.version, &response.made_by) else { return Ok(()) };
    outln!("{}, version {}, made {}", text::title(item), version.number, text::stamp(item.stamp.as_ref()));
    show_definition(&item.name, version)
}

async fn diff(session: &Session, read: ReadArgs, subject: v1::Subject, [from, to]: [u32; 2]) -> Result<()> {
    let old = version(session, read, subject.clone(), from).await?;
    let new = version(session, read, subject.clone(), to).await?;
    let lines = text::diff(&subject.name, old.version.as_ref(), new.version.as_ref())?;
    if session.format == Format::Json {
        output::print_json(&json!({"from": to_json(&old), "to": to_json(&new), "diff": lines}));
        return Ok(());
    }
    for (mark, number, side) in [("---", from, &old), ("+++", to, &new)] {
        outln!(
            "{mark} v{number}, made {}",
            text::stamp(side.made_by.as_ref().and_then(|it| it.stamp.as_ref()))
        );
    }
    outln!("{}", if lines.is_empty() { "They are the same." } else { lines.trim_end() });
    Ok(())
}

async fn history(session: &Session, read: ReadArgs, subject: v1::Subject) -> Result<()> {
    let rule = (subject.kind() == Kind::Rule).then(|| subject.name.clone());
    let mut request =
        v1::GetHistoryRequest { options: read.options(), subject: Some(subject), page_token: String::new() };
    let mut all = call!(session.client, get_history, request).await?;
    while !all.next_page_token.is_empty() {
        request.page_token = all.next_page_token;
        let page = call!(session.client, get_history, request).await?;
        all.records.extend(page.records);
        all.next_page_token = page.next_page_token;
    }
    let overrides = match rule {
        Some(rule) => {
            let request = v1::ListOverridesRequest { rule, include_ended: true, ..Default::default() };
            emergency::fetch(&session.client, request).await?.overrides
        }
        None => Vec::new(),
    };
    if session.format == Format::Json {
        let records: Vec<_> = all.records.iter().map(to_json).collect();
        let overrides: Vec<_> = overrides.iter().map(to_json).collect();
        output::print_json(
            &json!({"revision": all.revision, "records": records, "emergency_overrides": overrides}),
        );
        return Ok(());
    }

    let rows = all.records.iter().map(|item| {
        let v1::Stamp { time, author, reason } = item.stamp.clone().unwrap_or_default();
        let [enforced, shadow] =
            [&item.enforced, &item.shadow].map(|version| text::summary(version.as_ref()));
        [item.revision.to_string(), output::time(time), author, text::action(item), enforced, shadow, reason]
    });
    outln!("{}", table(["REVISION", "TIME", "AUTHOR", "ACTION", "ENFORCED", "SHADOW", "REASON"], rows));
    if !overrides.is_empty() {
        outln!("\nEmergency overrides:\n{}", emergency::event_table(&overrides));
    }
    Ok(())
}
