//! A region's part of one global bucket, and how parcels and changes of roster move it.

use allot_rules::{Limit, Scope};
use serde::{Deserialize, Serialize};

use super::Sessions;
use super::bucket::Bucket;
use crate::budget::Budget;
use crate::calendar::Window;
use crate::global::{Cargo, Parcel, RegionShare, Seat, Step, Subject};
use crate::meter::Meter;
use crate::units::{Micro, Moment, Now, Share};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Portion {
    /// The last of the seat's steps that the bucket has taken, and its even share.
    step: u32,
    even: RegionShare,
    /// The even share, with what has been given and received for good.
    own: RegionShare,
    loan: Option<Loan>,
    /// As of when the bucket was last opened.
    pub in_force: RegionShare,
}

/// What has been borrowed of a quota, less what has been lent. Every region's ends with the same window, so the
/// split is even again without a message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Loan {
    units: i64,
    until_utc_ns: u64,
    /// The same moment on the ledger's clock, or a little later.
    kept_until: Moment,
}

impl Portion {
    /// Until then the bucket differs from a new one, however full it is.
    pub fn kept_until(&self) -> Moment {
        if self.own == self.even {
            self.loan.map_or(Moment::default(), |loan| loan.kept_until)
        } else {
            Moment::NEVER
        }
    }

    /// False if there is a loan for another window, as after a change of period.
    fn borrow(&mut self, units: i128, until_utc_ns: u64, now: Now) -> bool {
        // The ledger's UTC may run at as little as half speed.
        let kept_until =
            Moment(now.at.0.saturating_add(until_utc_ns.saturating_sub(now.utc_ns).saturating_mul(2)));
        let loan = self.loan.get_or_insert(Loan { units: 0, until_utc_ns, kept_until });
        let is_same_window = loan.until_utc_ns == until_utc_ns;
        if is_same_window {
            loan.units = loan.units.saturating_add(units as i64);
        }
        is_same_window
    }
}

fn window(budget: &Budget, utc_ns: u64) -> Window {
    Window::containing(utc_ns, budget.period)
}

impl Bucket {
    /// The region's share of the limit, as of when the bucket was last opened.
    pub(super) fn region_share(&self) -> RegionShare {
        self.balance.portion.as_ref().map_or(RegionShare::WHOLE, |portion| portion.in_force)
    }

    /// For a bucket whose limit is the region's own for now, the share that it has of a global one.
    pub(super) fn share_if_global(&self) -> Option<RegionShare> {
        let portion = self.balance.portion.as_ref().filter(|_| self.balance.limit.scope == Scope::Region)?;
        Some(RegionShare::from_units(portion.own.units() + portion.loan.map_or(0, |loan| loan.units.into())))
    }

    pub(super) fn is_displaced(&self) -> bool {
        self.balance.portion.as_ref().is_some_and(|portion| portion.own != portion.even)
    }

    /// Opens the bucket, under `limit` if that is given, and with the share that the region has now.
    pub(super) fn bring_up(&mut self, limit: Option<&Limit>, now: Now, sessions: &Sessions, seat: &Seat) {
        self.open(now, sessions);
        if let Some(limit) = limit.filter(|limit| **limit != self.balance.limit) {
            self.change_limit(limit, now);
        }
        self.follow(seat.steps(), now);
    }

    /// Catches up with the roster and the calendar. The bucket has been opened at `now`.
    pub(super) fn follow(&mut self, steps: &[Step], now: Now) {
        let (limit, budget) = (self.balance.limit, Budget::of(&self.balance.limit));
        let Some(first) =
            steps.first().filter(|_| limit.scope == Scope::Global || self.balance.portion.is_some())
        else {
            return;
        };
        let new = || Portion { step: 0, even: first.even, own: first.even, loan: None, in_force: first.even };
        let mut portion = self.balance.portion.take().unwrap_or_else(|| Box::new(new()));
        for step in steps.iter().skip(portion.step as usize + 1) {
            let own = if step.is_settled() { step.even } else { portion.own.min(step.even) };
            if limit.scope == Scope::Global && !budget.is_quota() {
                self.resize(portion.own, own, step.since, now);
            }
            (portion.step, portion.even, portion.own) = (portion.step + 1, step.even, own);
        }
        portion.loan.take_if(|loan| loan.until_utc_ns <= now.utc_ns);
        let mut units = portion.own.units() + portion.loan.map_or(0, |loan| loan.units.into());
        if budget.is_quota() {
            // Nobody knows what an evicted region spent, so a window keeps the split that it began with.
            let start_ns = window(&budget, now.utc_ns).start_ns;
            let then = steps.iter().take_while(|step| step.since.utc_ns <= start_ns).last().unwrap_or(first);
            units += then.even.units() - portion.even.units();
        }
        let in_force =
            if limit.scope == Scope::Global { RegionShare::from_units(units) } else { RegionShare::WHOLE };
        let has_changed = std::mem::replace(&mut portion.in_force, in_force) != in_force;
        self.balance.portion = Some(portion);
        if has_changed {
            self.spill(now);
        }
    }

    /// Drops what a tiny burst had stretched to hold, and the region's present share has no room for.
    pub(super) fn spill(&mut self, now: Now) {
        let (whole, budget) = (self.whole_budget(), self.budget());
        if budget.has_windows() {
            return;
        }
        let aside = whole.part(self.aside_share());
        self.balance.meter.advance(&budget, now, budget.stretch().min(whole.stretch()));
        self.aside_meter().into_iter().for_each(|meter| meter.advance(&aside, now, Micro::ZERO));
    }

    /// A change of roster sends no parcels. What a region gains counts as having been all spent at that moment, so
    /// what one loses can take its spending with it.
    fn resize(&mut self, before: RegionShare, after: RegionShare, since: Now, now: Now) {
        let budget = Budget::of(&self.balance.limit).of_region(after - before);
        if after < before {
            self.split_spending(before - after, before, now);
        } else if after > before {
            let since = Now { utc_ns: since.utc_ns.min(now.utc_ns), ..since };
            let mut gained = Meter::with_spending(budget.capacity, Micro::ZERO, &budget, since);
            gained.advance(&budget, now, Micro::ZERO);
            self.join_spending(gained);
        }
    }

    /// Takes out the spending that goes with `part` of `share`, and returns it as `used` and `previous`. Tokens
    /// that edges hold, and the part that is set aside for silent ones, count as spent.
    fn split_spending(&mut self, part: RegionShare, share: RegionShare, now: Now) -> (Micro, Micro) {
        let budget = Budget::of(&self.balance.limit);
        let (pool, aside) = (self.pool_meter(), self.aside_share().of(part.of(budget.capacity)));
        // Held tokens that the share has no room for went as spending with an earlier parcel, and must not go twice.
        let room = self.aside_share().rest().of(share.of(budget.capacity));
        let used = pool.used().min(room.max(self.balance.meter.used()));
        let (used, previous) = (part.part_of(used, share), part.part_of(pool.previous(), share));
        let take = |meter: &mut Meter, used: Micro| {
            let (used, previous) =
                (used.min(meter.used().max(Micro::ZERO)), part.part_of(meter.previous(), share));
            meter.absorb(&Meter::with_spending(-used, -previous, &budget, now));
        };
        take(&mut self.balance.meter, used);
        if let Some(meter) = self.aside_meter() {
            take(meter, part.part_of(meter.used(), share));
        }
        (used + aside, previous)
    }

    fn join_spending(&mut self, mut spending: Meter) {
        let aside = spending.split_off(self.aside_share(), Share::WHOLE);
        self.aside_meter().into_iter().for_each(|meter| meter.absorb(&aside));
        self.balance.meter.absorb(&spending);
    }

    /// The part of the region's share that the pool could give away with its tokens, in that share's units.
    pub(super) fn free_units(&self) -> i128 {
        let taken = (self.whole_budget().capacity - self.pool()).max(Micro::ZERO);
        let units = self.region_share().units()
            - RegionShare::units_for(taken, Budget::of(&self.balance.limit).capacity);
        units.max(-RegionShare::WHOLE.units())
    }

    /// Cuts up to `most` from the share. `receiver_utc_ns` is the time where it is going.
    pub(super) fn give(
        &mut self,
        subject: &Subject,
        most: RegionShare,
        cargo: Cargo,
        receiver_utc_ns: u64,
        now: Now,
    ) -> Option<Parcel> {
        let (limit, budget) = (self.balance.limit, Budget::of(&self.balance.limit));
        let portion = self.balance.portion.as_deref()?;
        let lent_until_utc_ns = budget.is_quota().then(|| window(&budget, now.utc_ns).end_ns);
        // While this region enforces the limit by itself, its meter says nothing of its part of a global one.
        let before = if limit.scope == Scope::Global { portion.in_force } else { portion.own };
        let mut share = most.min(before).min(if budget.is_quota() { before } else { portion.own });
        if cargo == Cargo::Tokens {
            let free = if self.aside_share() == Share::NONE { self.free_units() } else { 0 };
            share = share.min(RegionShare::from_units(free));
        }
        if share == RegionShare::NONE {
            return None;
        }
        let portion = self.balance.portion.as_deref_mut()?;
        match lent_until_utc_ns {
            None => portion.own = portion.own - share,
            Some(until)
                if limit.scope == Scope::Global && until == window(&budget, receiver_utc_ns).end_ns =>
            {
                portion.borrow(-share.units(), until, now).then_some(())?;
            }
            Some(_) => return None,
        }
        let (used, previous) = match (limit.scope, cargo) {
            (Scope::Global, Cargo::Balance) => self.split_spending(share, before, now),
            (Scope::Region, _) | (_, Cargo::Tokens) => (Micro::ZERO, Micro::ZERO),
        };
        let subject = Subject { key: subject.key.clone(), limit };
        Some(Parcel { subject, share, used, previous, lent_until_utc_ns })
    }

    /// Adds a parcel that was cut at `cut_utc_ns` by the giver's clock.
    pub(super) fn take(&mut self, parcel: &Parcel, cut_utc_ns: u64, now: Now) {
        let Some(portion) = self.balance.portion.as_deref_mut() else { return };
        match parcel.lent_until_utc_ns {
            None => portion.own = portion.own + parcel.share,
            Some(until) if now.utc_ns < until && portion.borrow(parcel.share.units(), until, now) => {}
            Some(_) => return,
        }
        let budget = Budget::of(&self.balance.limit).of_region(parcel.share);
        // From a window that has not begun here: the giver has had this one's tokens.
        let is_early = budget.has_windows() && window(&budget, now.utc_ns).end_ns <= cut_utc_ns;
        let (used, previous) =
            if is_early { (budget.capacity, Micro::ZERO) } else { (parcel.used, parcel.previous) };
        let previous = if budget.has_windows() { previous } else { Micro::ZERO };
        let mut spending = Meter::with_spending(used, previous, &budget, Now { utc_ns: cut_utc_ns, ..now });
        if budget.has_windows() {
            spending.advance(&budget, now, Micro::ZERO);
        }
        self.join_spending(spending);
    }
}
