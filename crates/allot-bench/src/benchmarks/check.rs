//! Checks in this process. Allot's figures include its work in the background, renewing leases and reporting.

use std::hint::black_box;
use std::time::{Duration, Instant};

use allot_edge::Limiter;
use allot_lease::bounds::ALLOWANCE_SPAN;
use anyhow::{Result, ensure};
use futures_util::StreamExt;
use nix::unistd::Pid;

use super::{dimensions, request};
use crate::cores::crossing_time;
use crate::keys::{self, Keys, Popularity};
use crate::peers::{Governors, Limitador, Rate};
use crate::process::{cpu_time_during, thread_cpu_time};
use crate::region::Region;
use crate::report::{Row, Unit};
use crate::{Bench, allocations};

/// Long enough for grants to grow to the size that the demand calls for.
const WARM_UP: Duration = Duration::from_secs(2);
/// A shared machine's speed drifts from second to second, so a peer takes one of every few short turns.
const TURN: Duration = Duration::from_millis(25);
const TURNS_PER_ROUND: usize = 5;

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
    /// On several threads, the [`crossing_time`] before and after.
    crossings: Option<[Duration; 2]>,
}

impl Timing {
    fn add(&mut self, other: Self) {
        self.checks += other.checks;
        self.admitted += other.admitted;
        self.allocations += other.allocations;
        self.cpu += other.cpu;
    }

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
        let crossings = self
            .crossings
            .map(|[before, after]| format!("cores {} and {} ns apart", before.as_nanos(), after.as_nanos()));
        let note =
            [crossings, note].into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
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

    /// Calls both limiters as fast as `threads` can, in turns. All of the process's CPU time that the peer's turns do
    /// not take is the first one's.
    fn run(
        &self,
        threads: usize,
        span: Duration,
        ours: &impl Admit,
        peer: Option<&impl Admit>,
    ) -> Result<[Timing; 2]> {
        let started = Instant::now();
        let whose_turn = || {
            let turn = started.elapsed().div_duration_f64(TURN) as usize;
            (started.elapsed() < span).then_some(usize::from(turn % TURNS_PER_ROUND == 1))
        };
        let work = async |thread| {
            let (mut draws, mut timings) = (self.keys.draws(thread, threads), [Timing::default(); 2]);
            while let Some(turn) = whose_turn() {
                let draws = draws.by_ref().take_while(|_| whose_turn() == Some(turn));
                match peer.filter(|_| turn == 1) {
                    Some(peer) => timings[1].add(take_turn(draws, peer).await?),
                    None => timings[0].add(take_turn(draws, ours).await?),
                }
            }
            anyhow::Ok(timings)
        };
        let (of_threads, cpu) = cpu_time_during(Pid::this(), || {
            std::thread::scope(|scope| {
                let (runtime, work) = (&self.bench.runtime, &work);
                let start = |thread| scope.spawn(move || runtime.block_on(work(thread)));
                let running: Vec<_> = (0..threads).map(start).collect();
                running.into_iter().map(|it| it.join().expect("no check panics")).collect::<Result<Vec<_>>>()
            })
        })?;
        let [mut ours, mut peer] = [Timing::default(); 2];
        for [of_ours, of_peer] in of_threads {
            ours.add(of_ours);
            peer.add(of_peer);
        }
        Ok([Timing { cpu: cpu - peer.cpu, elapsed: started.elapsed(), ..ours }, peer])
    }

    /// Has the limiter see every key, and refuse each if that is what it is to do.
    fn introduce_keys(&self, admit: &impl Admit) {
        for _ in 0..if self.traffic.is_admitted { 1 } else { 2 } {
            let keys = futures_util::stream::iter(&self.keys.names);
            self.bench.runtime.block_on(keys.for_each_concurrent(128, async |key| _ = admit(key).await));
        }
    }

    /// Times Allot, on a region of its own, and the peer if there is one, for each number of threads.
    fn time<const N: usize>(
        &self,
        rules: &str,
        threads: [usize; N],
        admit: impl AsyncFn(&Limiter, &String) -> bool + Sync,
        peer: Option<impl Fn(&String) -> bool + Sync>,
    ) -> Result<[[Timing; 2]; N]> {
        let region = Region::start(self.bench, rules, 0)?;
        let edge = region.edge()?;
        let limiter = &edge.limiter;
        let ours = async |tenant: &String| admit(limiter, tenant).await;
        let peer = peer.map(|admit| async move |tenant: &String| admit(tenant));
        peer.iter().for_each(|peer| self.introduce_keys(peer));
        self.introduce_keys(&ours);
        self.run(1, WARM_UP, &ours, peer.as_ref())?;
        // An edge looks at each of very many wallets once in this span, and all that work must be counted.
        let span = if self.traffic.keys > 100_000 { ALLOWANCE_SPAN } else { self.bench.span(3.0) };
        let mut timings = [[Timing::default(); 2]; N];
        for (timings, threads) in timings.iter_mut().zip(threads) {
            let (crossing, before) = ((threads > 1).then(crossing_time).flatten(), limiter.stats());
            *timings = self.run(threads, span, &ours, peer.as_ref())?;
            let after = limiter.stats();
            timings[0].crossings = crossing.and_then(|before| Some([before, crossing_time()?]));
            timings[0].outage_decisions = after.outage_decisions - before.outage_decisions;
            timings[0].waited = after.waited - before.waited;
            for timing in timings.iter().filter(|timing| timing.checks > 0) {
                let admitted = timing.admitted as f64 / timing.checks as f64;
                let is_as_meant = if self.traffic.is_admitted { admitted > 0.99 } else { admitted < 0.01 };
                ensure!(is_as_meant, "{:.1}% of the checks were admitted", admitted * 100.0);
            }
        }
        Ok(timings)
    }

    fn alone<const N: usize>(
        &self,
        rules: &str,
        threads: [usize; N],
        admit: impl AsyncFn(&Limiter, &String) -> bool + Sync,
    ) -> Result<[Timing; N]> {
        Ok(self.time(rules, threads, admit, None::<fn(&String) -> bool>)?.map(|[ours, _]| ours))
    }
}

trait Admit: AsyncFn(&String) -> bool + Sync {}

impl<T: AsyncFn(&String) -> bool + Sync> Admit for T {}

async fn take_turn<'k>(draws: impl Iterator<Item = &'k [String]>, admit: &impl Admit) -> Result<Timing> {
    let (began, allocated) = (thread_cpu_time()?, allocations::of_this_thread());
    let (mut checks, mut admitted) = (0, 0);
    for run in draws {
        for tenant in run {
            admitted += u64::from(admit(tenant).await);
        }
        checks += keys::RUN as u64;
    }
    let (cpu, allocations) = (thread_cpu_time()? - began, allocations::of_this_thread() - allocated);
    Ok(Timing { checks, admitted, allocations, cpu, ..Timing::default() })
}

#[inline(always)]
#[allow(clippy::ptr_arg, reason = "governor keys by `&String`, and every limiter gets the same argument")]
async fn check(limiter: &Limiter, tenant: &String) -> bool {
    // The optimiser must not know what a real caller's would not.
    limiter.check(black_box(&request(&dimensions(tenant)))).await.is_allowed()
}

pub fn three_rules(bench: &Bench, traffic: Traffic) -> Result<Vec<Row>> {
    let timer = Timer::new(bench, traffic);
    let (rules, governors) = (super::three_rules(traffic.per_tenant), Governors::new(traffic.per_tenant));
    let [[one, peer_one], [two, peer_two]] =
        timer.time(&rules, [1, 2], check, Some(|tenant: &String| governors.admit(tenant)))?;
    let row =
        |work, allot: Timing, peer: Timing| allot.row(work).beside("governors", peer.cpu_seconds_each());
    Ok(vec![
        row("Three rules, one thread", one, peer_one).must(1.0).goal(2.0),
        row("Two threads", two, peer_two).must(3.0).goal(6.0),
    ])
}

pub fn one_rule(bench: &Bench) -> Result<Vec<Row>> {
    let (timer, rate) = (Timer::new(bench, Traffic::USUAL), Traffic::USUAL.per_tenant);
    let (rules, limitador, governors) = (super::one_rule(rate), Limitador::new(rate)?, Governors::new(rate));
    let [[allot, limitador]] =
        timer.time(&rules, [1], check, Some(|tenant: &String| limitador.admit(tenant)))?;
    let [[again, governor]] =
        timer.time(&rules, [1], check, Some(|tenant: &String| governors.admit_by_tenant(tenant)))?;
    Ok(vec![
        allot
            .row("One rule, 10,000 keys")
            .beside("limitador", limitador.cpu_seconds_each())
            .must(20.0)
            .goal(60.0),
        again.row("The same").beside("governor", governor.cpu_seconds_each()),
    ])
}

pub fn many_rules(bench: &Bench) -> Result<Vec<Row>> {
    let timer = Timer::new(bench, Traffic::USUAL);
    let with = |count: usize| {
        timer.alone(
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
    let [one, two] = timer.alone(&rules, [1, 2], check)?;
    let [explained] = timer.alone(&rules, [1], async |limiter, tenant| {
        let explained = limiter.begin(&[request(&dimensions(tenant))]).await;
        black_box(explained.headers());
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
