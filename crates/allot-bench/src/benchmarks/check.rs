//! Checks in this process. Allot's figures include its work in the background, renewing leases and reporting.

use std::time::{Duration, Instant};

use allot_edge::Limiter;
use anyhow::{Result, ensure};
use futures_util::StreamExt;
use nix::unistd::Pid;

use super::{dimensions, request};
use crate::keys::{Keys, Popularity};
use crate::peers::{Governors, Limitador, Rate};
use crate::process::cpu_time_during;
use crate::region::Region;
use crate::report::{Row, Unit};
use crate::{Bench, allocations};

const CHECKS_BETWEEN_CLOCK_READS: usize = 2048;
/// Long enough for grants to grow to the size that the demand calls for.
const WARM_UP: Duration = Duration::from_secs(2);
const PEER_WARM_UP: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub struct Traffic {
    keys: usize,
    popularity: Popularity,
    per_tenant: Rate,
    is_admitted: bool,
}

impl Traffic {
    const USUAL: Self = Self::admitted(10_000, Popularity::Uniform, Rate(10_000, 1));

    pub const fn admitted(keys: usize, popularity: Popularity, per_tenant: Rate) -> Self {
        Self { keys, popularity, per_tenant, is_admitted: true }
    }

    pub const fn refused(keys: usize, per_tenant: Rate) -> Self {
        Self { keys, popularity: Popularity::Uniform, per_tenant, is_admitted: false }
    }
}

#[derive(Clone, Copy, Default)]
struct Timing {
    checks: u64,
    admitted: u64,
    /// On the threads that check.
    allocations: u64,
    cpu: Duration,
    elapsed: Duration,
    outage_decisions: u64,
    waited: u64,
}

impl Timing {
    fn cpu_seconds_each(&self) -> f64 {
        self.cpu.as_secs_f64() / self.checks as f64
    }

    fn per_second(&self) -> f64 {
        self.checks as f64 / self.elapsed.as_secs_f64()
    }

    fn row(&self, work: &str) -> Row {
        let part = |count: u64, what: &str| {
            let percent = 100.0 * count as f64 / self.checks as f64;
            (percent >= 0.1).then(|| format!("{percent:.1}% {what}"))
        };
        let note = part(self.outage_decisions, "decided by on_outage").or(part(self.waited, "waited"));
        Row::new(work, self.cpu_seconds_each(), Unit::Seconds).note(note)
    }
}

struct Timer<'b> {
    bench: &'b Bench,
    traffic: Traffic,
    keys: Keys,
}

impl<'b> Timer<'b> {
    fn new(bench: &'b Bench, traffic: Traffic) -> Self {
        Self { bench, traffic, keys: Keys::new(traffic.keys, traffic.popularity) }
    }

    /// Calls `admit` as fast as `threads` can.
    fn run(
        &self,
        threads: usize,
        span: Duration,
        admit: &(impl AsyncFn(&String) -> bool + Sync),
    ) -> Result<Timing> {
        let started = Instant::now();
        let work = async |thread| {
            let (mut draws, allocated) = (self.keys.draws(thread, threads), allocations::of_this_thread());
            let (mut checks, mut admitted) = (0, 0);
            while started.elapsed() < span {
                for tenant in draws.by_ref().take(CHECKS_BETWEEN_CLOCK_READS) {
                    admitted += u64::from(admit(tenant).await);
                }
                checks += CHECKS_BETWEEN_CLOCK_READS as u64;
            }
            (checks, admitted, allocations::of_this_thread() - allocated)
        };
        let (counts, cpu) = cpu_time_during(Pid::this(), || {
            std::thread::scope(|scope| {
                let (runtime, work) = (&self.bench.runtime, &work);
                let start = |thread| scope.spawn(move || runtime.block_on(work(thread)));
                let running: Vec<_> = (0..threads).map(start).collect();
                Ok(running.into_iter().map(|it| it.join().expect("no check panics")).collect::<Vec<_>>())
            })
        })?;
        let mut sum = Timing { cpu, elapsed: started.elapsed(), ..Timing::default() };
        for (checks, admitted, allocations) in counts {
            sum.checks += checks;
            sum.admitted += admitted;
            sum.allocations += allocations;
        }
        Ok(sum)
    }

    /// Brings every key to its steady state.
    fn warm_up(&self, span: Duration, admit: &(impl AsyncFn(&String) -> bool + Sync)) -> Result<()> {
        for _ in 0..if self.traffic.is_admitted { 1 } else { 2 } {
            let keys = futures_util::stream::iter(&self.keys.names);
            self.bench.runtime.block_on(keys.for_each_concurrent(128, async |key| _ = admit(key).await));
        }
        self.run(1, span, admit).map(drop)
    }

    fn measure(
        &self,
        threads: usize,
        span: Duration,
        admit: &(impl AsyncFn(&String) -> bool + Sync),
    ) -> Result<Timing> {
        let timing = self.run(threads, span, admit)?;
        let admitted = timing.admitted as f64 / timing.checks as f64;
        let is_as_meant = if self.traffic.is_admitted { admitted > 0.99 } else { admitted < 0.01 };
        ensure!(is_as_meant, "{:.1}% of the checks were admitted", admitted * 100.0);
        Ok(timing)
    }

    fn peer<const N: usize>(
        &self,
        threads: [usize; N],
        admit: impl Fn(&String) -> bool + Sync,
    ) -> Result<[Timing; N]> {
        let admit = async |tenant: &String| admit(tenant);
        self.warm_up(PEER_WARM_UP, &admit)?;
        try_map(threads, |threads| self.measure(threads, self.bench.span(1.0), &admit))
    }

    /// On a region of its own, which is gone before a peer is timed.
    fn allot<const N: usize>(
        &self,
        rules: &str,
        threads: [usize; N],
        admit: impl AsyncFn(&Limiter, &String) -> bool + Sync,
    ) -> Result<[Timing; N]> {
        let region = Region::start(self.bench, rules, 0)?;
        let edge = region.edge()?;
        let limiter = &edge.limiter;
        let admit = async |tenant: &String| admit(limiter, tenant).await;
        self.warm_up(WARM_UP, &admit)?;
        try_map(threads, |threads| {
            let before = limiter.stats();
            let (timing, after) = (self.measure(threads, self.bench.span(2.0), &admit)?, limiter.stats());
            let outage_decisions = after.outage_decisions - before.outage_decisions;
            Ok(Timing { outage_decisions, waited: after.waited - before.waited, ..timing })
        })
    }
}

fn try_map<const N: usize>(
    threads: [usize; N],
    time: impl Fn(usize) -> Result<Timing>,
) -> Result<[Timing; N]> {
    let mut timings = [Timing::default(); N];
    for (timing, threads) in timings.iter_mut().zip(threads) {
        *timing = time(threads)?;
    }
    Ok(timings)
}

#[inline(always)]
#[allow(clippy::ptr_arg, reason = "governor keys by `&String`, and every limiter gets the same argument")]
async fn check(limiter: &Limiter, tenant: &String) -> bool {
    limiter.check(&request(&dimensions(tenant))).await.is_allowed()
}

pub fn three_rules(bench: &Bench, traffic: Traffic) -> Result<Vec<Row>> {
    let timer = Timer::new(bench, traffic);
    let [one, two] = timer.allot(&super::three_rules(traffic.per_tenant), [1, 2], check)?;
    let governors = Governors::new(traffic.per_tenant);
    let [peer_one, peer_two] = timer.peer([1, 2], |tenant| governors.admit(tenant))?;
    let row =
        |work, allot: Timing, peer: Timing| allot.row(work).beside("governors", peer.cpu_seconds_each());
    Ok(vec![
        row("Three rules, one thread", one, peer_one).must(1.0).goal(2.0),
        row("Two threads", two, peer_two).must(3.0).goal(6.0),
    ])
}

pub fn one_rule(bench: &Bench) -> Result<Vec<Row>> {
    let (timer, rate) = (Timer::new(bench, Traffic::USUAL), Traffic::USUAL.per_tenant);
    let [allot] = timer.allot(&super::one_rule(rate), [1], check)?;
    let (limitador, governors) = (Limitador::new(rate)?, Governors::new(rate));
    let [limitador] = timer.peer([1], |tenant| limitador.admit(tenant))?;
    let [governor] = timer.peer([1], |tenant| governors.admit_by_tenant(tenant))?;
    Ok(vec![
        allot
            .row("One rule, 10,000 keys")
            .beside("limitador", limitador.cpu_seconds_each())
            .must(20.0)
            .goal(60.0),
        allot.row("The same").beside("governor", governor.cpu_seconds_each()),
    ])
}

pub fn many_rules(bench: &Bench) -> Result<Vec<Row>> {
    let timer = Timer::new(bench, Traffic::USUAL);
    let with = |count: usize| {
        timer.allot(
            &(super::three_rules(Traffic::USUAL.per_tenant) + &super::other_rules(count - 3)),
            [1],
            check,
        )
    };
    let ([few], [many]) = (with(10)?, with(10_000)?);
    let row = many.row("Three rules match, of 10,000").beside("of 10", few.cpu_seconds_each());
    Ok(vec![row.must(1.0 / 1.5).goal(1.0 / 1.1)])
}

pub fn listed_tenants(bench: &Bench) -> Result<Vec<Row>> {
    let timer = Timer::new(bench, Traffic::USUAL);
    let rules = super::three_rules(Rate(100, 1)) + &super::tenants(Traffic::USUAL.keys);
    let [one, two] = timer.allot(&rules, [1, 2], check)?;
    let [explained] = timer.allot(&rules, [1], async |limiter, tenant| {
        let explained = limiter.begin(&[request(&dimensions(tenant))]).await;
        std::hint::black_box(explained.headers());
        explained.decision.is_allowed()
    })?;
    let allocations = 1e6 * one.allocations as f64 / one.checks as f64;
    Ok(vec![
        one.row("Three rules, 10,000 tenants on plans").must(150e-9),
        Row::new("Allocations on the calling thread, in a million checks", allocations, Unit::Count),
        Row::new("Two threads, by the wall clock", two.per_second(), Unit::PerSecond)
            .beside("one thread", one.per_second())
            .must(1.0),
        explained.row("`begin`, with reply headers"),
    ])
}
