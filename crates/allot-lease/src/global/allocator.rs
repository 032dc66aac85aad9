//! Which region should have how much of one bucket. It is only advice, so it may use floating point.

use allot_rules::Limit;
use smallvec::SmallVec;

use super::bounds::{
    FLOORS, FLOORS_IN_OVERLOAD, HEADROOM, REFUSING_FOR, SHORTAGE_WEIGHT, SMALLEST_MOVE, URGENT_FOR,
};
use super::{Cargo, RegionShare, Stake};
use crate::budget::Budget;
use crate::units::Micro;

type PerRegion<T> = SmallVec<[T; 8]>;

/// From one stake to another, by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: usize,
    pub to: usize,
    pub share: RegionShare,
    pub cargo: Cargo,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub moves: SmallVec<[Move; 4]>,
    /// The stakes that are refusing, and that all the regions' tokens together cannot help.
    pub spent_out: SmallVec<[usize; 4]>,
}

/// How a limit is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manner {
    /// Shares of the rate follow demand.
    Rate,
    /// Whole tokens go where they are wanted, each with its part of the rate.
    Tokens,
}

impl Manner {
    /// A rate can be divided while it gives each region a request a second.
    pub(crate) fn of(budget: &Budget, even: RegionShare, cost: u64) -> Self {
        if !budget.is_exact() && budget.rate() * even.fraction() >= cost as f64 {
            Self::Rate
        } else {
            Self::Tokens
        }
    }
}

impl Stake {
    pub fn is_refusing(&self) -> bool {
        self.refused_ms_ago.is_some_and(|ms| u128::from(ms) < REFUSING_FOR.as_millis())
    }

    fn was_short(&self) -> bool {
        self.refused_ms_ago.is_some_and(|ms| u128::from(ms) < URGENT_FOR.as_millis())
    }

    /// The tokens that it has free, of `limit`.
    pub fn free_tokens(&self, limit: &Limit) -> Micro {
        RegionShare::units_of(self.free.into(), Budget::of(limit).capacity)
    }
}

/// The free tokens that a region should have, if they move as whole tokens.
pub(crate) fn wanted_tokens(budget: &Budget, stake: &Stake) -> f64 {
    let ahead = HEADROOM * f64::from(stake.spent_lately);
    // One or two requests say nothing of a rate.
    let is_measured = stake.was_short() || f64::from(stake.spent_lately) >= 10.0 * stake.cost as f64;
    let on_its_way = if is_measured { 4.0 * f64::from(stake.demand) } else { 0.0 };
    // What is spent comes back at the rate of the share, so much spending calls for a large one.
    let spent = RegionShare::units_of(stake.share.units() - i128::from(stake.free), budget.capacity).as_f64();
    let refill = if budget.is_quota() { 0.0 } else { spent };
    ahead.max(on_its_way).max(if stake.was_short() { stake.cost as f64 } else { 0.0 }) + refill
}

/// `stakes` are those of the regions that answered, and `even` is each member's even share.
pub fn allocate(limit: &Limit, even: RegionShare, stakes: &[Stake]) -> Allocation {
    let budget = Budget::of(limit);
    let cost = stakes.iter().map(|stake| stake.cost).max().unwrap_or(1).max(1);
    let manner = Manner::of(&budget, even, cost);
    let wants: PerRegion<f64> = stakes.iter().map(|stake| wanted_share(&budget, manner, stake)).collect();
    let total: i128 = stakes.iter().map(|stake| stake.share.units()).sum();
    let all_content = wants.iter().all(|want| *want <= even.fraction());
    if limit.count == 0 || (all_content && !budget.is_quota() && total == even.units() * stakes.len() as i128)
    {
        let surpluses = stakes.iter().map(|stake| stake.share.units() - even.units());
        let cargo = if budget.is_quota() { Cargo::Tokens } else { Cargo::Balance };
        return Allocation { moves: settle(surpluses.collect(), cargo), ..Allocation::default() };
    }
    match manner {
        Manner::Rate => Allocation { moves: by_rate(&budget, even, stakes), ..Allocation::default() },
        Manner::Tokens => by_tokens(&budget, stakes),
    }
}

/// The part of the whole that leaves a region nothing to wish for.
fn wanted_share(budget: &Budget, manner: Manner, stake: &Stake) -> f64 {
    match manner {
        _ if stake.was_short() => f64::INFINITY,
        Manner::Rate => ample(f64::from(stake.demand), stake.cost, budget),
        Manner::Tokens => {
            let spent =
                (stake.share.units() - i128::from(stake.free)) as f64 / RegionShare::WHOLE.units() as f64;
            spent + wanted_tokens(budget, stake) / budget.capacity.as_f64()
        }
    }
}

/// With three standard deviations of a second's arrivals.
fn ample(demand: f64, cost: u64, budget: &Budget) -> f64 {
    (HEADROOM * demand + 3.0 * (demand * cost as f64).sqrt()) / budget.rate()
}

fn by_rate(budget: &Budget, even: RegionShare, stakes: &[Stake]) -> SmallVec<[Move; 4]> {
    let room = (budget.capacity + budget.stretch()).as_f64();
    let total: f64 = stakes.iter().map(|stake| stake.share.fraction()).sum();
    let is_hurried = stakes.iter().any(Stake::was_short);
    let demand_of = |stake: &Stake| f64::from(if is_hurried { stake.demand_now } else { stake.demand });
    let unwanted = total - stakes.iter().map(demand_of).sum::<f64>() / budget.rate();
    let floors = unwanted.clamp(FLOORS_IN_OVERLOAD, FLOORS);
    let (mut loads, mut least, mut wants, mut weights): (
        PerRegion<_>,
        PerRegion<_>,
        PerRegion<_>,
        PerRegion<_>,
    ) = Default::default();
    for stake in stakes {
        let demand = demand_of(stake);
        let (load, is_short) = (demand / budget.rate(), stake.was_short());
        let (one_request, floor) = (stake.cost as f64 / room, floors * even.fraction());
        // A floor with no room for a request would only be wasted.
        let floor = if floor >= one_request { floor } else { 0.0 };
        let is_active = is_short || demand >= stake.cost as f64 / 2.0;
        loads.push(load);
        least.push(if is_active { floor.max(one_request) } else { floor });
        wants.push(if is_short { f64::INFINITY } else { ample(demand, stake.cost, budget) });
        // Noise grows with the square root of demand, and so should the margin against it.
        weights.push(
            load.max(if is_short { one_request } else { 0.0 }).sqrt()
                * if is_short { SHORTAGE_WEIGHT } else { 1.0 },
        );
    }
    let sum_of_larger = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a.max(*b)).sum::<f64>();
    let is_light = sum_of_larger(&wants, &least) <= total;
    let targets = if is_light {
        let wants: PerRegion<_> = wants.iter().zip(&least).map(|(want, least)| want.max(*least)).collect();
        raise(total, &wants, |_| 1.0)
    } else if sum_of_larger(&loads, &least) >= total {
        raise(total, &least, |region| loads[region])
    } else {
        let spare = (total - sum_of_larger(&loads, &least)) / weights.iter().sum::<f64>();
        (0..stakes.len()).map(|region| loads[region].max(least[region]) + spare * weights[region]).collect()
    };
    // A share is in force nowhere while it moves, so noise is not worth following.
    let is_worth_it = |region: usize| {
        let margin = (targets[region] - loads[region]).abs() / 4.0;
        let tolerance = if is_light { margin } else { margin.min(0.02) };
        targets[region] - stakes[region].share.fraction() > tolerance.max(SMALLEST_MOVE)
    };
    // But in an overload, a share that its region has no use for is lost all the time.
    let idle =
        |region: usize| (stakes[region].share.fraction() - loads[region].max(targets[region])).max(0.0);
    let is_wasteful = unwanted < 0.0 && (0..stakes.len()).map(idle).sum::<f64>() > SMALLEST_MOVE;
    if !is_wasteful && !(0..stakes.len()).any(is_worth_it) {
        return SmallVec::new();
    }
    let surplus =
        |(stake, target): (&Stake, &f64)| stake.share.units() - RegionShare::from_fraction(*target).units();
    settle(stakes.iter().zip(&targets).map(surplus).collect(), Cargo::Balance)
}

fn by_tokens(budget: &Budget, stakes: &[Stake]) -> Allocation {
    let tokens_in = |units: i128| RegionShare::units_of(units, budget.capacity);
    let total = tokens_in(stakes.iter().map(|stake| i128::from(stake.free)).sum()).whole();
    let (mut targets, mut left) = (PerRegion::from_elem(0, stakes.len()), total);
    let mut allocation = Allocation::default();

    // One request each for those who are refusing, the longest wait first.
    let mut short: PerRegion<_> = (0..stakes.len()).filter(|region| stakes[*region].was_short()).collect();
    short.sort_by_key(|region| std::cmp::Reverse(stakes[*region].spent_ms_ago.unwrap_or(u32::MAX)));
    for region in short {
        let cost = stakes[region].cost;
        if cost <= left {
            (targets[region], left) = (cost, left - cost);
        } else if cost > total {
            allocation.spent_out.push(region);
        }
    }

    let wants: PerRegion<_> = stakes.iter().map(|stake| wanted_tokens(budget, stake)).collect();
    let given: PerRegion<_> = targets.iter().map(|tokens| *tokens as f64).collect();
    let parts = if wants.iter().sum::<f64>() >= total as f64 {
        raise(total as f64, &given, |region| wants[region])
    } else {
        raise(total as f64, &wants, |_| 1.0)
    };
    for (target, part) in targets.iter_mut().zip(&parts) {
        let more = (*part as u64).saturating_sub(*target).min(left);
        (*target, left) = (*target + more, left - more);
    }
    let mut by_remainder: PerRegion<_> = (0..stakes.len()).collect();
    by_remainder
        .sort_by(|a, b| (parts[*b] - targets[*b] as f64).total_cmp(&(parts[*a] - targets[*a] as f64)));
    by_remainder.into_iter().take(left as usize).for_each(|region| targets[region] += 1);

    let is_worth_it = |region: usize| {
        let (stake, free) = (&stakes[region], tokens_in(stakes[region].free.into()));
        let is_low = free.as_f64() < wants[region] / 2.0 || (stake.was_short() && free.whole() < stake.cost);
        free < Micro::ZERO || (is_low && targets[region] > free.whole() + free.whole() / 4)
    };
    if (0..stakes.len()).any(is_worth_it) {
        let surplus = |(stake, target): (&Stake, &u64)| {
            i128::from(stake.free) - RegionShare::units_for(Micro::tokens(*target), budget.capacity)
        };
        allocation.moves = settle(stakes.iter().zip(&targets).map(surplus).collect(), Cargo::Tokens);
    }
    allocation
}

/// Divides `total` in proportion to the weights, except that nobody gets less than its `least`.
fn raise(total: f64, least: &[f64], weight: impl Fn(usize) -> f64) -> PerRegion<f64> {
    let sum: f64 = least.iter().sum();
    if sum >= total {
        return least.iter().map(|least| least * total / sum.max(f64::MIN_POSITIVE)).collect();
    }
    let all = || 0..least.len();
    let mut level = total / all().map(&weight).sum::<f64>().max(f64::MIN_POSITIVE);
    // Each pass pins at least one more region to its least, or changes nothing.
    for _ in all() {
        let (pinned, weights) = all().fold((0.0, 0.0), |(pinned, weights), region| {
            match least[region] > level * weight(region) {
                true => (pinned + least[region], weights),
                false => (pinned, weights + weight(region)),
            }
        });
        level = if weights > 0.0 { (total - pinned) / weights } else { 0.0 };
    }
    all().map(|region| least[region].max(level * weight(region))).collect()
}

/// Pairs the largest surplus with the largest lack, until either runs out.
fn settle(mut surpluses: PerRegion<i128>, cargo: Cargo) -> SmallVec<[Move; 4]> {
    let mut moves = SmallVec::new();
    while let Some(from) = (0..surpluses.len()).max_by_key(|region| surpluses[*region])
        && let Some(to) = (0..surpluses.len()).min_by_key(|region| surpluses[*region])
        && let units @ 1.. = surpluses[from].min(-surpluses[to])
    {
        surpluses[from] -= units;
        surpluses[to] += units;
        moves.push(Move { from, to, share: RegionShare::from_units(units), cargo });
    }
    moves
}

#[cfg(test)]
mod tests {
    use allot_rules::Algorithm;

    use super::*;
    use crate::testing::limit;

    fn stake(share: RegionShare, demand: f32) -> Stake {
        Stake { share, free: share.units() as i64, demand, demand_now: demand, cost: 1, ..Stake::default() }
    }

    fn refusing(stake: Stake) -> Stake {
        Stake { free: 0, refused_ms_ago: Some(0), ..stake }
    }

    /// The shares afterwards, in thousandths.
    fn outcome(limit: &Limit, stakes: &[Stake]) -> Vec<u64> {
        let mut shares: Vec<_> = stakes.iter().map(|stake| stake.share).collect();
        for Move { from, to, share, .. } in allocate(limit, RegionShare::even(stakes.len()), stakes).moves {
            (shares[from], shares[to]) = (shares[from] - share, shares[to] + share);
        }
        shares.into_iter().map(|share| (share.fraction() * 1000.0).round() as u64).collect()
    }

    fn from_even(demands: [f32; 3]) -> [Stake; 3] {
        demands.map(|demand| stake(RegionShare::even(3), demand))
    }

    #[test]
    fn light_traffic_leaves_the_split_even() {
        assert_eq!(outcome(&limit(1000, 1), &from_even([100.0, 5.0, 0.0])), [333, 333, 333]);
    }

    #[test]
    fn small_regions_get_the_widest_margin() {
        assert_eq!(outcome(&limit(1000, 1), &from_even([720.0, 135.0, 45.0])), [779, 161, 60]);
    }

    #[test]
    fn an_overload_is_divided_by_demand_and_a_quiet_region_keeps_a_floor() {
        assert_eq!(outcome(&limit(1000, 1), &from_even([2000.0, 1000.0, 0.0])), [665, 333, 2]);
    }

    #[test]
    fn an_overload_takes_even_a_small_share_that_lies_idle() {
        let stakes = [(0.98, 1500.0), (0.01, 0.0), (0.01, 0.0)];
        let stakes = stakes.map(|(share, demand)| stake(RegionShare::from_fraction(share), demand));
        assert_eq!(outcome(&limit(1000, 1), &stakes), [996, 2, 2]);
    }

    #[test]
    fn a_shortage_takes_at_once_from_a_region_whose_traffic_has_stopped() {
        let [old, new, quiet] = from_even([700.0, 200.0, 0.0]);
        let stakes = [Stake { demand_now: 0.0, ..old }, refusing(new), quiet];
        assert_eq!(outcome(&limit(1000, 1), &stakes), [10, 980, 10]);
    }

    #[test]
    fn thirds_of_a_token_are_gathered_into_one() {
        let one_a_day = Limit { algorithm: Algorithm::FixedWindow, ..limit(1, 86_400) };
        let [a, b, c] = from_even([0.0; 3]);
        assert_eq!(outcome(&one_a_day, &[Stake { refused_ms_ago: Some(0), ..a }, b, c]), [1000, 0, 0]);
    }

    #[test]
    fn a_quota_that_is_spent_everywhere_is_said_to_be() {
        let quota = Limit { algorithm: Algorithm::FixedWindow, ..limit(900, 86_400) };
        let [a, b, c] = from_even([5.0, 0.0, 0.0]).map(|stake| Stake { free: 0, ..stake });
        let allocation = allocate(&quota, RegionShare::even(3), &[refusing(a), b, c]);
        assert_eq!((&allocation.moves[..], &allocation.spent_out[..]), (&[][..], &[0][..]));
    }

    #[test]
    fn an_idle_bucket_returns_to_exactly_the_even_split() {
        let (even, away) = (RegionShare::even(3), RegionShare::from_units(12_345));
        let stakes = [stake(even + away, 0.0), stake(even - away, 0.0), stake(even, 0.0)];
        let moves = allocate(&limit(1000, 1), even, &stakes).moves;
        assert_eq!(moves[..], [Move { from: 0, to: 1, share: away, cargo: Cargo::Balance }]);
    }
}
