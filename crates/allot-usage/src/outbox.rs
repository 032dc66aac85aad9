//! An edge's reports, from when they are made until the region has committed them.

use std::collections::VecDeque;

use crate::bounds::{MAX_SENT_REPORTS, MAX_UNSENT_REPORTS, REPORT_ROOM, SLOT_MS};
use crate::{Digest, Span};

/// What an edge decided in a stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Counts from 1 in the edge's life. Zero for a report with nothing to count, which nobody keeps.
    pub sequence: u64,
    /// The edge has dropped all before this one, so a region that has forgotten the edge may start here.
    pub is_oldest: bool,
    /// The edge is stopping, and has counted everything.
    pub is_last: bool,
    /// `on_outage` made some of the decisions.
    pub was_cut_off: bool,
    pub span: Span,
    pub digest: Digest,
}

impl Report {
    fn absorb(&mut self, later: &Self) {
        self.is_last |= later.is_last;
        self.was_cut_off |= later.was_cut_off;
        self.span = self.span.join(later.span);
        self.digest.merge(&later.digest);
        self.digest.trim(REPORT_ROOM);
    }
}

/// The answer to every report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// The leader has every report up to this one, and wants the next.
    pub received: u64,
    /// No change of leader can lose those up to this one.
    pub committed: u64,
}

#[derive(Debug, Default)]
pub struct Outbox {
    /// Some leader may have these, so they never change.
    sent: VecDeque<Report>,
    unsent: VecDeque<Report>,
    numbered: u64,
    /// As far as the present leader has said.
    received: u64,
}

impl Outbox {
    pub fn push(&mut self, mut report: Report) {
        report.digest.trim(REPORT_ROOM);
        match self.unsent.back_mut() {
            Some(last) if last.span.first_ms / SLOT_MS == report.span.first_ms / SLOT_MS => {
                last.absorb(&report)
            }
            _ => self.unsent.push_back(report),
        }
        if self.unsent.len() > MAX_UNSENT_REPORTS {
            let joined_ms =
                |later: &usize| self.unsent[later - 1].span.join(self.unsent[*later].span).length_ms();
            let later = (1..self.unsent.len()).min_by_key(joined_ms).unwrap_or(1);
            let report = self.unsent.remove(later).unwrap_or_default();
            self.unsent[later - 1].absorb(&report);
        }
    }

    /// The first report that the leader lacks. Send one at a time, each when the last has its receipt.
    pub fn next_to_send(&mut self) -> Option<&Report> {
        let position = self.sent.partition_point(|report| report.sequence <= self.received);
        if position == self.sent.len() && position < MAX_SENT_REPORTS {
            let report = self.unsent.pop_front()?;
            self.numbered += 1;
            self.sent.push_back(Report { sequence: self.numbered, ..report });
        }
        let report = self.sent.get_mut(position)?;
        report.is_oldest = position == 0;
        Some(report)
    }

    /// Returns whether the leader has more than it had, and so whether the next report is worth sending at once.
    pub fn handle_receipt(&mut self, receipt: Receipt) -> bool {
        self.sent.retain(|report| report.sequence > receipt.committed);
        std::mem::replace(&mut self.received, receipt.received) < receipt.received
    }

    /// There is a new session, whose leader may lack anything that was not committed.
    pub fn rewind(&mut self) {
        self.received = 0;
    }

    /// The present leader has every report.
    pub fn is_delivered(&self) -> bool {
        self.unsent.is_empty() && self.sent.back().is_none_or(|report| report.sequence <= self.received)
    }

    /// Reports that the region has not committed.
    pub fn backlog(&self) -> usize {
        self.sent.len() + self.unsent.len()
    }
}
