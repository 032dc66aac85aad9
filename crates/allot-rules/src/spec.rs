//! A limit as written, and how layers of them resolve to one bucket's [`Limit`].

use serde::{Deserialize, Serialize};

use crate::{Algorithm, Limit, OnOutage, Period, Scope};

/// A period this long makes a limit a quota, with other defaults.
const QUOTA_SECONDS: u64 = 86_400;

/// `COUNT/PERIOD` or `unlimited`. Parses people's spellings, and displays in one that parses back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rate {
    Unlimited,
    Limited { count: u64, period: Period },
}

/// The limit of a rule, template, tenant override or emergency override.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LimitSpec {
    pub rate: Rate,
    pub burst: Option<u64>,
    pub algorithm: Option<Algorithm>,
    pub scope: Option<Scope>,
}

impl From<Rate> for LimitSpec {
    fn from(rate: Rate) -> Self {
        Self { rate, burst: None, algorithm: None, scope: None }
    }
}

impl LimitSpec {
    /// This limit winning over `below`: rate and burst are replaced together, and an algorithm or scope
    /// that only `below` states is kept.
    #[must_use]
    pub fn over(self, below: Self) -> Self {
        Self { algorithm: self.algorithm.or(below.algorithm), scope: self.scope.or(below.scope), ..self }
    }

    /// Decides the defaults. `None` is unlimited.
    pub fn resolve(self, on_outage: OnOutage) -> Option<Limit> {
        let Rate::Limited { count, period } = self.rate else { return None };
        let (algorithm, scope) = if period.nominal_seconds() < QUOTA_SECONDS {
            (Algorithm::TokenBucket, Scope::Region)
        } else {
            (Algorithm::FixedWindow, Scope::Global)
        };
        let algorithm = self.algorithm.unwrap_or(algorithm);
        let burst = self.burst.filter(|_| algorithm == Algorithm::TokenBucket).unwrap_or(count);
        Some(Limit { count, burst, period, algorithm, scope: self.scope.unwrap_or(scope), on_outage })
    }
}
