//! Reports what a write changed, or would change, and what to do next.

use std::path::PathBuf;

use allot_proto::v1::{self, Action};
use anyhow::Result;

use super::impact::Impact;
use super::{Session, text};
use crate::output::{self, Format, count, shell_word, to_json};

/// Of a write that has happened. A dry run shows all that the node sent.
const MAX_SHOWN: usize = 50;

impl Session {
    /// `files` are what the write was read from, if anything.
    pub(super) fn report(
        &self,
        result: &v1::ChangeResult,
        impact: Option<&Impact>,
        files: &[PathBuf],
    ) -> Result<()> {
        self.describe(result, impact)?;
        if self.format == Format::Text {
            conclude(result);
            if result.coordinated && result.change_count > 0 && !result.dry_run {
                let (flags, revision) = (self.client.flags(), result.revision);
                outln!(
                    "It is on its way to the regions. To follow it:\n  allot rollout status{flags} {revision}"
                );
            }
            self.suggest_promotion(result, files);
        }
        Ok(())
    }

    /// The changes, without saying that they were made.
    pub(super) fn describe(&self, result: &v1::ChangeResult, impact: Option<&Impact>) -> Result<()> {
        if self.format == Format::Json {
            let mut json = to_json(result);
            json["impact"] = impact.map(|impact| to_json(&impact.usage)).into();
            output::print_json(&json);
        } else {
            list(result)?;
            impact.into_iter().for_each(Impact::print);
        }
        Ok(())
    }

    fn suggest_promotion(&self, result: &v1::ChangeResult, files: &[PathBuf]) {
        let Some(item) = &result.first_awaiting_promotion else { return };
        let wait = text::until(item.promotable_at);
        let (flags, total) = (self.client.flags(), result.awaiting_promotion_count);
        let (what, command) = match (total, files) {
            (1, _) | (_, []) => {
                let kind = text::word(item.kind().as_str_name());
                let end_of_flags = if item.name.starts_with('-') { "-- " } else { "" };
                (
                    text::title(item),
                    format!("allot {kind} promote{flags} {end_of_flags}{}", shell_word(&item.name)),
                )
            }
            _ => {
                let files: String =
                    files.iter().map(|it| format!(" -f {}", shell_word(&it.to_string_lossy()))).collect();
                (count(total, "change"), format!("allot rule promote{flags}{files}"))
            }
        };
        if result.dry_run {
            outln!("Would be left in shadow, not enforced: {what}.");
        } else {
            let when = if wait.is_zero() { String::new() } else { format!(", in {}", output::span(wait)) };
            outln!(
                "In shadow, not enforced: {what}. To see the blast radius and enforce{when}:\n  {command}"
            );
        }
    }
}

fn list(result: &v1::ChangeResult) -> Result<()> {
    let shown = if result.dry_run { usize::MAX } else { MAX_SHOWN }.min(result.changes.len());
    for v1::Change { before, after } in &result.changes[..shown] {
        let Some(after) = after else { continue };
        let (old, new) = (before.as_ref().and_then(text::latest), text::latest(after));
        let (verb, old) = match after.action() {
            Action::Create => ("create", old),
            Action::Delete => ("delete", old),
            Action::Promote => ("promote", before.as_ref().and_then(|before| before.enforced.as_ref())),
            Action::Rollback => ("roll back", old),
            Action::Withdraw => ("withdraw the shadow version of", old),
            Action::Adopt => ("take over", old),
            Action::Change | Action::Unspecified => ("change", old),
        };
        let state = new.map(|_| format!(": {}", text::state(after))).unwrap_or_default();
        outln!("{verb} {}{state}", text::title(after));
        if let Some(before) = before.as_ref().filter(|it| !it.source.is_empty() && it.source != after.source)
        {
            outln!("  source: {:?}, which was {:?}", after.source, before.source);
        }
        if result.dry_run || (old.is_some() && new.is_some()) {
            text::diff(&after.name, old, new)?.lines().for_each(|line| outln!("  {line}"));
        }
    }
    if result.change_count > shown as u64 {
        outln!("... and {} more", result.change_count - shown as u64);
    }
    Ok(())
}

fn conclude(result: &v1::ChangeResult) {
    let (changes, revision) = (count(result.change_count, "change"), result.revision);
    let deletions = match result.deleted_count {
        0 => String::new(),
        deleted => format!(", with {}", count(deleted, "deletion")),
    };
    match result {
        v1::ChangeResult { change_count: 0, .. } => outln!("No changes (revision {revision})."),
        v1::ChangeResult { replayed: true, .. } => {
            outln!("Already done, as revision {revision}: {changes}{deletions}.")
        }
        v1::ChangeResult { dry_run: true, .. } => {
            outln!("Dry run against revision {revision}: {changes}{deletions}. Nothing was changed.");
        }
        _ => outln!("Revision {revision}: {changes}{deletions}."),
    }
}
