//! Meeting a waiting request: from the pool, on debt, or with tokens recalled from other edges.

use std::time::Duration;

use super::Sessions;
use super::bucket::Bucket;
use super::holding::Holding;
use crate::bounds::{DEBT_WITHIN, DRY_RECALL_AFTER, RECALL_PAUSE, RECALL_WITHIN};
use crate::units::{EdgeId, Micro, Moment};

/// Whether a bucket can meet a need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Supply {
    InPool,
    AfterRecall,
    /// Not for this long, if nothing more is spent.
    Lacking(Duration),
}

impl Bucket {
    /// The pool, with the debt that `edge` may run up against tokens stranded at the others.
    pub(super) fn within_reach(&self, edge: Option<EdgeId>, now: Moment) -> u64 {
        if self.live.half_full_at.is_none_or(|at| now.since(at) > DEBT_WITHIN) {
            return self.pool().whole();
        }
        let own = self.held_by(edge);
        (self.pool() + self.budget().debt().min(Micro::tokens(self.live.held - own))).whole()
    }

    /// None for a global limit, where each region's would add to the others'.
    pub(super) fn overdraft(&self) -> Micro {
        if self.balance.portion.is_none() { self.budget().overdraft() } else { Micro::ZERO }
    }

    /// On a dry bucket a recall would only delay the refusal. But the rare token of a slow one is worth looking for.
    fn grants_are_spent_at_once(&self, now: Moment) -> bool {
        self.is_paced(now) && self.budget().rate() >= 1.0
    }

    fn may_recall(
        holding: &Holding,
        asker: Option<EdgeId>,
        dry: bool,
        now: Moment,
        sessions: &Sessions,
    ) -> bool {
        holding.held > 0
            && Some(holding.edge) != asker
            && sessions.is_current(holding)
            && match holding.live.recalled_at {
                Some(at) => now.since(at) < RECALL_WITHIN,
                None => !dry || now.since(holding.reported_at) >= DRY_RECALL_AFTER,
            }
    }

    pub(super) fn supply(
        &self,
        asker: Option<EdgeId>,
        tokens: u64,
        now: Moment,
        sessions: &Sessions,
    ) -> Supply {
        if self.within_reach(asker, now) >= tokens {
            return Supply::InPool;
        }
        let dry = self.grants_are_spent_at_once(now);
        let recallable =
            self.holdings.iter().filter(|holding| Self::may_recall(holding, asker, dry, now, sessions));
        if self.pool() + Micro::tokens(recallable.map(|holding| holding.held).sum()) >= Micro::tokens(tokens)
        {
            Supply::AfterRecall
        } else {
            Supply::Lacking(self.time_until_pool_has(tokens))
        }
    }

    /// The same, but a request is spared the second round trip of a recall where that can be done.
    pub(super) fn supply_at_once(
        &self,
        asker: Option<EdgeId>,
        tokens: u64,
        now: Moment,
        sessions: &Sessions,
    ) -> Supply {
        match self.supply(asker, tokens, now, sessions) {
            Supply::AfterRecall if self.grants_are_spent_at_once(now) => {
                Supply::Lacking(self.time_until_pool_has(tokens))
            }
            Supply::AfterRecall if self.pool() + self.overdraft() >= Micro::tokens(tokens) => Supply::InPool,
            supply => supply,
        }
    }

    /// Names enough edges to bring the pool back to `reserve` before the next ask comes: first those whose tokens
    /// would last longest.
    pub(super) fn recall_early(
        &mut self,
        asker: EdgeId,
        reserve: u64,
        now: Moment,
        sessions: &Sessions,
        mut ask: impl FnMut(EdgeId),
    ) {
        if self.within_reach(Some(asker), now) >= reserve {
            return;
        }
        let (dry, mut expected) = (self.grants_are_spent_at_once(now), self.pool());
        let may_recall = |holding: &&mut Holding| Self::may_recall(holding, Some(asker), dry, now, sessions);
        let mut holders: Vec<_> = self.holdings.iter_mut().filter(may_recall).collect();
        let lasts = |holding: &Holding| match holding.live.recalled_at {
            Some(_) => f32::INFINITY,
            None => holding.held as f32 / holding.live.demand.max(0.01),
        };
        holders.sort_by(|a, b| lasts(b).total_cmp(&lasts(a)));
        for holding in holders {
            if expected >= Micro::tokens(reserve) {
                break;
            }
            // An edge reports when it has spent half.
            expected += Micro::tokens(holding.held.div_ceil(2));
            if holding.live.recalled_at.is_none() {
                holding.live.recalled_at = Some(now);
                ask(holding.edge);
            }
        }
    }

    /// Names all the edges that hold tokens, each once.
    pub(super) fn recall(
        &mut self,
        asker: Option<EdgeId>,
        now: Moment,
        sessions: &Sessions,
        mut ask: impl FnMut(EdgeId),
    ) {
        let dry = self.grants_are_spent_at_once(now);
        self.live.grants_resume_at = now + RECALL_PAUSE;
        for holding in &mut self.holdings {
            if holding.live.recalled_at.is_none() && Self::may_recall(holding, asker, dry, now, sessions) {
                holding.live.recalled_at = Some(now);
                ask(holding.edge);
            }
        }
    }

    pub(super) fn held_by(&self, edge: Option<EdgeId>) -> u64 {
        edge.and_then(|edge| self.position(edge).ok()).map_or(0, |position| self.holdings[position].held)
    }

    /// Watches for bursts that outrun renewals.
    pub(super) fn note_ask(&mut self, edge: Option<EdgeId>, now: Moment) {
        let holding = edge.and_then(|edge| self.position(edge).ok()).map(|position| &self.holdings[position]);
        if holding
            .is_some_and(|holding| !holding.live.interval.is_zero() && holding.live.interval < RECALL_WITHIN)
        {
            self.live.bursts.note_ran_out(now);
        }
    }

    /// Spends tokens for a waiting request.
    pub(super) fn charge(&mut self, edge: Option<EdgeId>, tokens: u64) {
        self.balance.meter.spend(Micro::tokens(tokens));
        if let Some(position) = edge.and_then(|edge| self.position(edge).ok()) {
            self.holdings[position].charge(tokens);
        }
    }
}
