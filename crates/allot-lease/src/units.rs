//! Time, tokens and shares.

use std::ops::{Add, AddAssign, Neg, Sub, SubAssign};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Nanoseconds on a clock that never steps: the ledger's own, or an edge's. The two are never compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Moment {
    pub const NEVER: Self = Self(u64::MAX);

    /// Zero if `earlier` is not.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// The present. Refills and expiries follow `at`; only calendar windows follow `utc_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    pub at: Moment,
    /// Since the Unix epoch, as the region reckons it.
    pub utc_ns: u64,
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { at: self.at + duration, utc_ns: self.utc_ns.saturating_add(nanos(duration)) }
    }
}

const MILLION: i64 = 1_000_000;

/// Millionths of a token. Any [`Share`] of a whole number of tokens is a whole number of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Micro(pub i64);

impl Micro {
    pub const ZERO: Self = Self(0);

    pub const fn tokens(tokens: u64) -> Self {
        Self::signed(if tokens > i64::MAX as u64 { i64::MAX } else { tokens as i64 })
    }

    pub const fn signed(tokens: i64) -> Self {
        Self(tokens.saturating_mul(MILLION))
    }

    /// The whole tokens in it; none if it is negative.
    pub const fn whole(self) -> u64 {
        if self.0 < 0 { 0 } else { (self.0 / MILLION) as u64 }
    }

    /// For estimates, never for balances.
    pub(crate) fn as_f64(self) -> f64 {
        self.0 as f64 / MILLION as f64
    }

    /// `self × numerator / denominator`, rounded toward zero.
    pub(crate) fn scale(self, numerator: u64, denominator: u64) -> Self {
        if numerator == denominator {
            return self;
        }
        let scaled = i128::from(self.0) * i128::from(numerator) / i128::from(denominator);
        Self(scaled.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl Add for Micro {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Micro {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Neg for Micro {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.saturating_neg())
    }
}

impl AddAssign for Micro {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Micro {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// A slice of a bucket's rate and burst, in parts per million.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Share(u32);

impl Share {
    pub const NONE: Self = Self(0);
    pub const WHOLE: Self = Self(MILLION as u32);

    /// Anything above a million is the whole.
    pub fn from_ppm(ppm: u32) -> Self {
        Self(ppm).min(Self::WHOLE)
    }

    /// Rounds down, so that fractions which sum to one give shares that fit the whole.
    pub fn from_fraction(fraction: f64) -> Self {
        Self::from_ppm((fraction * MILLION as f64) as u32)
    }

    pub const fn ppm(self) -> u32 {
        self.0
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / MILLION as f64
    }

    pub fn of(self, amount: Micro) -> Micro {
        amount.scale(self.0.into(), MILLION as u64)
    }

    /// What is left of the whole.
    pub const fn rest(self) -> Self {
        Self(Self::WHOLE.0 - self.0)
    }
}

/// Stops at the whole.
impl Add for Share {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_ppm(self.0 + other.0)
    }
}

/// An edge. A restarted one draws a new id, unless it has kept its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EdgeId(pub u64);
