//! The tenants that requests name, and the order in which they come.

use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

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
    order: Vec<u32>,
}

impl Keys {
    pub fn new(count: usize, popularity: Popularity) -> Self {
        let mut rng = SmallRng::seed_from_u64(1);
        let draws = 0..(count * 16).clamp(1 << 10, 1 << 22);
        let order = match popularity {
            Popularity::Uniform => draws.map(|_| rng.random_range(0..count as u32)).collect(),
            Popularity::Zipf => {
                let ranks = WeightedIndex::new((1..=count).map(|rank| 1.0 / rank as f64));
                let ranks = ranks.expect("there is a key, and every weight is positive");
                draws.map(|_| ranks.sample(&mut rng) as u32).collect()
            }
        };
        Self { names: (0..count).map(tenant).collect(), order }
    }

    /// Endless. Each of the `threads` starts somewhere else.
    pub fn draws(&self, thread: usize, threads: usize) -> impl Iterator<Item = &String> {
        let order = self.order.iter().cycle().skip(self.order.len() * thread / threads);
        order.map(|&number| &self.names[number as usize])
    }
}
