//! Random numbers, which in simulation come from the seed.

use std::convert::Infallible;

use rand::RngExt;

use crate::platform;

/// A uniformly random number. In production it is fit for identifiers.
pub fn random_u64() -> u64 {
    platform::random_u64()
}

/// A uniformly random number in `[0, 1)`.
pub fn random_fraction() -> f64 {
    Rng.random()
}

/// The same numbers as a generator, for the `rand` crate's ranges and shuffles.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rng;

impl rand::TryRng for Rng {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(random_u64() as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(random_u64())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        rand::rand_core::utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}
