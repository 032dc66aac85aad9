//! A region's slice of a global bucket.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use crate::units::{Micro, Share};

const UNITS: u64 = 1_000_000_000_000_000_000;
const UNITS_PER_PPM: u64 = UNITS / 1_000_000;

/// Far finer than an edge's [`Share`], so that it can stand for one token of the largest quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RegionShare(u64);

impl RegionShare {
    pub const NONE: Self = Self(0);
    pub const WHOLE: Self = Self(UNITS);

    pub fn even(regions: usize) -> Self {
        Self(UNITS / regions.max(1) as u64)
    }

    /// Stops at none and at the whole.
    pub fn from_units(units: i128) -> Self {
        Self(units.clamp(0, UNITS.into()) as u64)
    }

    pub fn units(self) -> i128 {
        self.0.into()
    }

    pub fn fraction(self) -> f64 {
        self.0 as f64 / UNITS as f64
    }

    pub(crate) fn from_fraction(fraction: f64) -> Self {
        Self::from_units((fraction * UNITS as f64) as i128)
    }

    /// To the nearest millionth of a token, so that a third of three tokens is one. The errors of all the regions
    /// together never come to a token.
    pub(crate) fn of(self, amount: Micro) -> Micro {
        Self::units_of(self.units(), amount)
    }

    pub(crate) fn units_of(units: i128, amount: Micro) -> Micro {
        let whole = i128::from(UNITS);
        Micro((units.saturating_mul(amount.0.into()).saturating_add(whole / 2)).div_euclid(whole) as i64)
    }

    /// The units that stand for `amount` of `capacity`, rounded up.
    pub(crate) fn units_for(amount: Micro, capacity: Micro) -> i128 {
        -(-i128::from(amount.0) * i128::from(UNITS)).div_euclid(capacity.0.max(1).into())
    }

    /// What this takes of `amount`, which belongs to `whole`.
    pub(crate) fn part_of(self, amount: Micro, whole: Self) -> Micro {
        amount.scale(self.0, whole.0.max(1))
    }

    pub(crate) fn rounded_down(self) -> Share {
        Share::from_ppm((self.0 / UNITS_PER_PPM) as u32)
    }

    pub(crate) fn rounded_up(self) -> Share {
        Share::from_ppm(self.0.div_ceil(UNITS_PER_PPM) as u32)
    }
}

impl From<Share> for RegionShare {
    fn from(share: Share) -> Self {
        Self(u64::from(share.ppm()) * UNITS_PER_PPM)
    }
}

/// Stops at the whole.
impl Add for RegionShare {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_units(self.units() + other.units())
    }
}

/// Stops at none.
impl Sub for RegionShare {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}
