//! Dividing among edges, in proportion to their demand, what waiting requests have left of a bucket.

use std::time::Duration;

use allot_rules::Algorithm;

use super::bucket::Bucket;
use super::holding::Holding;
use super::shares::{assign_share, share_for};
use crate::bounds::{
    BUSY_PER_SECOND, BUSY_REPORT_WITHIN, DEBT_WITHIN, GRANT_TTL, LARGE_QUOTA, PACE_EVERY, PACE_GRACE,
    RECALL_WITHIN, RENEW_EVERY, RESERVE_FOR, SHADOW_REPORT_WITHIN, TRIES_PER_REQUEST, TURNS_APART,
    UNCOMMITTED_GRANTS_DIVISOR, WINDOW_CLOSING,
};
use crate::message::{Answer, Report};
use crate::units::{EdgeId, Micro, Moment, Now};

/// The fleet's demand on a bucket, as one edge figures in it.
struct Standing {
    /// Tokens a second, in all.
    demand: f64,
    /// The edge's part of that.
    fraction: f64,
    edges: u64,
}

impl Standing {
    fn pace(&self) -> Duration {
        TURNS_APART.saturating_mul(self.edges as u32).clamp(PACE_EVERY / 2, PACE_EVERY)
    }

    fn reserve(&self, usual_cost: u64) -> u64 {
        if self.edges > 1 { usual_cost + (self.demand * RESERVE_FOR.as_secs_f64()) as u64 } else { 0 }
    }
}

impl Bucket {
    /// What the pool should keep for asks.
    pub(super) fn reserve(&self, report: &Report, now: Moment) -> u64 {
        self.standing(report, now).reserve(report.usual_cost)
    }

    fn standing(&self, report: &Report, now: Moment) -> Standing {
        let active = |holding: &&Holding| {
            holding.live.demand > 0.0 && now.since(holding.reported_at) < RENEW_EVERY * 2
        };
        let (demand, edges) = (self.holdings.iter().filter(active))
            .fold((0.0, 0), |(demand, edges), holding| (demand + f64::from(holding.live.demand), edges + 1));
        let fraction = if demand > 0.0 { f64::from(report.demand) / demand } else { 1.0 };
        Standing { demand, fraction, edges: edges.max(1) }
    }

    /// How many tokens the edge should hold.
    fn target(
        &self,
        holding: &Holding,
        report: &Report,
        standing: &Standing,
        paces: bool,
        now: Moment,
    ) -> u64 {
        let part_of = |tokens: u64| (tokens as f64 * standing.fraction) as u64;
        let budget = self.budget();
        if paces && self.dries_every_window() {
            return part_of(self.level().whole() / 2).max(report.usual_cost);
        } else if paces && !self.live.bursts.overload(now) {
            // Its part of the refill since its last turn, and of whatever the others have left over.
            let left_over = (self.pool() - budget.refill_in(standing.pace() / 2)).max(Micro::ZERO);
            let earned = budget.refill_in(holding.live.interval.min(PACE_GRACE)) + left_over;
            let most = part_of((budget.refill_in(PACE_GRACE) + left_over).whole());
            let earned = (earned.as_f64() * standing.fraction).round() as u64;
            return (holding.held + earned).min(most).max(report.usual_cost);
        }
        let recently_half_full = self.live.half_full_at.is_some_and(|at| now.since(at) <= DEBT_WITHIN);
        let escrow = budget.escrow(
            self.level() + if recently_half_full { budget.debt() } else { Micro::ZERO },
            self.live.bursts.are_steep(now),
        );
        // What is left of a window does not grow back, so handing it all out would only lead to recalls.
        let divided = if budget.has_windows() && standing.edges > 1 {
            escrow.min(self.level().whole() / 2)
        } else {
            escrow
        };
        // Half an even split, so that an edge whose traffic has just begun is not judged by its past.
        let target = part_of(divided)
            .max(divided / (2 * standing.edges))
            .max(self.least_for_busy_edge(report, standing));
        if self.live.held - holding.held + report.usual_cost <= escrow {
            target.max(report.usual_cost)
        } else {
            target
        }
    }

    /// The escrow of a large quota can be too small to bridge a renewal, and then every request would wait.
    fn least_for_busy_edge(&self, report: &Report, standing: &Standing) -> u64 {
        let (budget, cost, demand) = (self.budget(), report.usual_cost, f64::from(report.demand));
        if !budget.is_exact()
            || budget.capacity.whole() / cost < LARGE_QUOTA
            || demand < BUSY_PER_SECOND * cost as f64
        {
            return 0;
        }
        (3 * cost + (demand * RECALL_WITHIN.as_secs_f64() / 2.0) as u64)
            .min(self.level().whole() / standing.edges)
    }

    /// When an edge should next come for a dry bucket's refill.
    fn next_turn(&self, edge: EdgeId, report: &Report, standing: &Standing, now: Moment) -> Duration {
        let (budget, cost) = (self.budget(), Micro::tokens(report.usual_cost));
        let is_divided_whole = self.dries_every_window() || self.live.bursts.overload(now);
        if self.pool()
            >= if is_divided_whole { cost } else { budget.refill_in(standing.pace() * 2).max(cost) }
        {
            // There is more than the others' next turns will take.
            return Duration::ZERO;
        }
        // By the level, since tokens that other edges hold may come back.
        let due = self.balance.meter.time_until(&budget, cost).unwrap_or(RENEW_EVERY);
        if !self.is_paced(now) && !is_divided_whole {
            return due;
        }
        // Twice as often as its part of the refill pays for a request.
        let pays_in = report.usual_cost as f64 / (standing.fraction * budget.rate());
        let mut interval = (pays_in / 2.0).min(RENEW_EVERY.as_secs_f64()).max(standing.pace().as_secs_f64());
        if let Some(left) = self.balance.meter.until_window_ends(&budget) {
            // What is not collected by the end of a window is lost.
            interval = interval.min(left.as_secs_f64() / 4.0).max(RECALL_WITHIN.as_secs_f64() / 2.0);
        }
        // Edges that all came at once would find the pool empty, and let it spill in between.
        let scatter = ((edge.0 ^ now.0).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as f64 / 255.0;
        let turn = Duration::from_secs_f64(interval * (1.0 - scatter / 4.0));
        if due > turn { due.saturating_add(turn.min(PACE_EVERY).mul_f64(scatter / 20.0)) } else { turn }
    }

    /// When an edge that got no tokens should try again, so that its next request need not wait.
    fn next_try(&self, report: &Report) -> Option<Duration> {
        let (budget, per_second) = (self.budget(), f64::from(report.demand) / report.usual_cost as f64);
        if budget.is_exact() || budget.escrow(budget.capacity, false) < report.usual_cost {
            return None;
        }
        let pause = (per_second >= BUSY_PER_SECOND)
            .then(|| Duration::from_secs_f64(1.0 / (per_second * TRIES_PER_REQUEST)));
        let window_ends = self.balance.meter.until_window_ends(&budget);
        let soonest =
            pause.into_iter().chain(window_ends.filter(|left| *left < pause.unwrap_or(WINDOW_CLOSING))).min();
        soonest.map(|soonest| soonest.max(WINDOW_CLOSING / 10))
    }

    /// The largest grant to make, with `at_risk` tokens handed out ahead of the commit.
    ///
    /// A reply that waits for the commit holds up the edge's next, so grants leave most of that room to asks. That
    /// is too little for a window, which is handed out anew each time, or to be worth it when no request will ask.
    pub(super) fn most_to_grant(&self, report: &Report, at_risk: u64, is_awaited: bool, now: Moment) -> u64 {
        let budget = self.whole_budget();
        let room = budget.uncommitted().div_ceil(UNCOMMITTED_GRANTS_DIVISOR);
        if is_awaited {
            room.saturating_sub(at_risk)
        } else if budget.has_windows() || self.is_paced(now) || self.live.bursts.overload(now) {
            u64::MAX
        } else {
            room.max(report.usual_cost).saturating_sub(at_risk)
        }
    }

    /// Adds at most `most` tokens to what the edge holds.
    fn top_up(
        &mut self,
        position: usize,
        report: &Report,
        standing: &Standing,
        paces: bool,
        most: u64,
        now: Moment,
    ) {
        let is_closing =
            self.balance.meter.until_window_ends(&self.budget()).is_some_and(|left| left < WINDOW_CLOSING);
        if now < self.live.grants_resume_at || report.want == 0 || is_closing {
            return;
        }
        let holding = &self.holdings[position];
        let lacking =
            self.target(holding, report, standing, paces, now).min(report.want).saturating_sub(holding.held);
        let reserve = if paces { 0 } else { standing.reserve(report.usual_cost) };
        let mut reach = self.within_reach(Some(holding.edge), now).saturating_sub(reserve);
        if paces && self.balance.limit.algorithm == Algorithm::SlidingWindow {
            // What edges hold as it ends is lost, so the overdraft makes up for some of that.
            let elsewhere = Micro::tokens(self.live.held - holding.held).scale(1, 2);
            reach = (self.pool() + self.overdraft().min(elsewhere)).whole();
        }
        let granted = lacking.min(reach).min(most);
        if holding.held + granted >= report.usual_cost {
            self.holdings[position].held += granted;
            self.live.held += granted;
        }
    }

    /// Tops up the edge's share, and its tokens by `most` at most. `refused` says that one of its asks in this batch
    /// went unmet here.
    pub(super) fn answer(
        &mut self,
        edge: EdgeId,
        report: &Report,
        refused: bool,
        most: u64,
        now: Now,
    ) -> Answer {
        let standing = self.standing(report, now.at);
        self.live.bursts.note_load(standing.demand / self.budget().rate(), now.at);
        if report.refusing && !self.has_recovered() {
            self.mark_dry(now.at);
        }
        let dries_again = self.live.bursts.overload(now.at);
        // A busy edge need not ask to learn that. Other regions hear of a shortage from an ask, though.
        let is_empty =
            report.want > 0 && self.balance.portion.is_none() && self.level().whole() < report.usual_cost;
        let dry = dries_again || is_empty || self.is_dry(now.at);
        let paces = dries_again || self.is_paced(now.at);
        let mut answer = Answer { dry, paces, dries_again, charged: report.spent, ..Answer::default() };
        let mut next_try = None;
        if let Ok(position) = self.position(edge) {
            if report.limit != self.balance.limit {
                // Granted under a limit that has since changed.
                self.live.held -= std::mem::take(&mut self.holdings[position].held);
            } else {
                self.top_up(position, report, &standing, paces, most, now.at);
                if self.holdings[position].held == 0 && !paces && !report.key.space.shadow {
                    next_try = self.next_try(report);
                }
            }
            let share = (report.wants_share || refused)
                .then(|| share_for(self, position, refused || report.refusing || dry, now.at));
            let holding = &mut self.holdings[position];
            answer.share =
                share.flatten().map(|share| assign_share(holding, share, self.balance.limit.on_outage));
            holding.heard_dry = dry;
            (answer.charged, answer.hold) = (holding.charged, holding.held);
        }
        let (whole, budget, meter) = (self.whole_budget(), self.budget(), self.pool_meter());
        let is_busy = standing.demand * 4.0 > budget.rate() && !budget.is_exact();
        let next_turn = if dry { self.next_turn(edge, report, &standing, now.at) } else { Duration::ZERO };
        let next_try = next_try.filter(|_| next_turn.is_zero());
        Answer {
            // An edge refuses until `renew_after` if it is told of dryness, and the tokens are only elsewhere.
            dry: dry && next_try.is_none(),
            ttl: meter.until_window_ends(&budget).map_or(GRANT_TTL, |end| end.min(GRANT_TTL)),
            // What is set aside looks spent to the edges in contact.
            used: meter.used() + (whole.capacity - budget.capacity),
            previous: meter.previous(),
            credit: !dry && self.level() + self.level() >= whole.capacity,
            renew_after: next_try.unwrap_or(next_turn),
            report_within: match (report.key.space.shadow, is_busy) {
                (true, _) => SHADOW_REPORT_WITHIN,
                (false, true) => BUSY_REPORT_WITHIN,
                (false, false) => RENEW_EVERY,
            },
            ..answer
        }
    }
}
