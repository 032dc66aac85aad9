//! The tenants that requests name, and the order in which they come.

use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub const RUN: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Popularity {
    Uniform,
    /// The nth tenant has 1/n of the first one's traffic.
    Zipf,
}

pub fn tenant(number: usize) -> String {
    format!("tenant-{number:07}")
}

/// Drawn beforehand, so that no benchmark times a random number generator.
pub struct Keys {
    pub names: Vec<String>,
    /// A server has just read the key that it checks, and so has it in cache. Each draw is therefore a copy of its own, in
    /// the order of use, or every limiter would be timed with two cache misses of the benchmark's.
    drawn: Vec<String>,
}

impl Keys {
    pub fn new(count: usize, popularity: Popularity) -> Self {
        let (mut rng, names) = (SmallRng::seed_from_u64(1), (0..count).map(tenant).collect::<Vec<_>>());
        let draws = 0..(count * 4).clamp(RUN, 1 << 22);
        let drawn = match popularity {
            Popularity::Uniform => draws.map(|_| names[rng.random_range(0..count)].clone()).collect(),
            Popularity::Zipf => {
                let ranks = WeightedIndex::new((1..=count).map(|rank| 1.0 / rank as f64));
                let ranks = ranks.expect("there is a key, and every weight is positive");
                draws.map(|_| names[ranks.sample(&mut rng)].clone()).collect()
            }
        };
        Self { names, drawn }
    }

    /// Endless, in runs of [`RUN`]. Each of the `threads` starts somewhere else.
    pub fn draws(&self, thread: usize, threads: usize) -> impl Iterator<Item = &[String]> {
        let runs = self.drawn.chunks_exact(RUN);
        runs.clone().cycle().skip(runs.len() * thread / threads)
    }
}
