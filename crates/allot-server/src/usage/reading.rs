//! All that one question reads, fixed when it is asked, and how far that can be trusted.

use std::collections::BTreeMap;

use allot_lease::EdgeId;
use allot_proto::v1;
use allot_rules::Name;
use allot_rules::catalog::Catalog;
use allot_usage::bounds::{KEEP_MS, REPORT_EVERY_MS};
use allot_usage::{EdgeRecord, History, Intake, Window};
use tonic::Status;

use super::words::{self, quoted};
use super::{ConnectedEdge, Usage};
use crate::admin::timestamp;
use crate::bounds::SILENT_EDGE_SHOWN_MS;

pub struct Reading {
    pub catalog: Catalog,
    pub region: Name,
    pub now_ms: u64,
    pub(super) connected: BTreeMap<EdgeId, ConnectedEdge>,
    history: History,
    /// `None` on a node that does not lead.
    intake: Option<Intake>,
    is_stale: bool,
    /// What the edges have reported ends here.
    present_ms: u64,
}

impl Usage {
    pub(super) fn reading(&self) -> Reading {
        let (mut live, now_ms) = (self.live.lock(), self.clock.utc_ms());
        let (intake, replica) = (self.intake(&mut live).cloned(), self.host.read());
        let is_reporting = now_ms.saturating_sub(live.reported_until_ms) < 2 * REPORT_EVERY_MS;
        Reading {
            catalog: replica.catalog.clone(),
            region: self.region.clone(),
            now_ms,
            connected: live.connected.clone(),
            history: replica.usage.clone(),
            is_stale: intake.is_none() || !self.host.group().leadership().borrow().in_contact,
            intake,
            present_ms: if is_reporting { live.reported_until_ms } else { now_ms },
        }
    }
}

pub fn span_ms(field: &str, span: Option<prost_types::Duration>) -> Result<Option<u64>, Status> {
    let negative = || Status::invalid_argument(format!("`{field}` must not be negative"));
    span.map(|span| crate::admin::millis(span).ok_or_else(negative)).transpose()
}

impl Reading {
    /// As much of this time as the record can hold.
    pub fn window(&self, since_ms: u64, until_ms: u64) -> (Window, v1::Coverage) {
        let kept = |utc_ms: u64| utc_ms.clamp(self.now_ms.saturating_sub(KEEP_MS), self.now_ms + 1);
        let window = match &self.intake {
            Some(intake) => intake.window(&self.history, kept(since_ms), kept(until_ms.saturating_add(1))),
            None => self.history.window(kept(since_ms), kept(until_ms.saturating_add(1))),
        };
        let mut gaps = self.gaps(&window);
        if since_ms < kept(since_ms) {
            gaps.push(format!("The record goes back only {} hours.", KEEP_MS / 3_600_000));
        }
        let coverage = v1::Coverage {
            since: Some(timestamp(window.since_ms)),
            until: Some(timestamp(window.until_ms.min(self.present_ms).max(window.since_ms))),
            stale: self.is_stale,
            gaps,
            region: self.region.to_string(),
            now: Some(timestamp(self.now_ms)),
        };
        (window, coverage)
    }

    /// Edges that stopped reporting with no goodbye, in this window or shortly before. Only a leader can tell.
    pub fn silent_edges<'a>(
        &'a self,
        window: &'a Window,
    ) -> impl Iterator<Item = (&'a EdgeId, &'a EdgeRecord)> {
        let heard = window.since_ms.saturating_sub(SILENT_EDGE_SHOWN_MS)..window.until_ms;
        window.edges.iter().filter(move |(id, edge)| {
            !self.is_stale
                && !edge.has_left
                && !self.connected.contains_key(id)
                && heard.contains(&edge.heard_ms)
        })
    }

    fn gaps(&self, window: &Window) -> Vec<String> {
        let mut gaps = Vec::new();
        if self.is_stale {
            gaps.push("No leader answered, so what the edges have decided lately is missing.".to_owned());
        }
        if let Some((_, last)) = self.silent_edges(window).max_by_key(|(_, edge)| edge.heard_ms) {
            let others = match self.silent_edges(window).count() - 1 {
                0 => String::new(),
                others => format!(", as have {}", words::count(others as u64, "other edge")),
            };
            gaps.push(format!(
                "Edge {} has been silent since {}{others}. It was killed or is cut off, and what it decided after that is missing.",
                quoted(&last.name),
                words::time(last.heard_ms),
            ));
        }
        if let Some(until_ms) = window.displaced_until_ms {
            let until = words::time(until_ms);
            gaps.push(format!("An edge could not report for a long time, so what it decided up to {until} is counted at an earlier time."));
        }
        if window.unlisted() > 0 {
            let requests = words::count(window.unlisted(), "request");
            gaps.push(format!("More rules had traffic than the record has room for, so it leaves out {requests} of the least throttling ones."));
        }
        gaps
    }
}
