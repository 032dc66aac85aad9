//! The promises, and how a measurement is judged against one.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Fraction,
    Milliseconds,
    Violations,
}

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub unit: Unit,
    /// `None` for a figure that is only reported.
    pub target: Option<f64>,
    pub contract: Option<f64>,
    pub meaning: &'static str,
}

macro_rules! promises {
    ($($variant:ident $name:literal: $unit:ident, $target:expr, $contract:expr, $meaning:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Promise {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl Promise {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn terms(self) -> Terms {
                match self {
                    $(Self::$variant => Terms {
                        unit: Unit::$unit,
                        target: $target,
                        contract: $contract,
                        meaning: $meaning,
                    },)*
                }
            }
        }
    };
}

const NONE: Option<f64> = Some(0.0);

// Name: unit, target, contract, meaning.
promises! {
    Overshoot "overshoot": Fraction, Some(0.05), Some(0.1),
        "Most tokens admitted in 10 s (or in a window) above the allowance, while healthy";
    OvershootLongPeriod "overshoot_long_period": Fraction, NONE, Some(0.1),
        "The same for periods over a minute";
    SustainedOverload "sustained_overload": Fraction, NONE, NONE,
        "Most admitted in 10 s above 11 N, while a default N/s rule is overloaded throughout";
    AboveTenN "above_10n": Fraction, None, None,
        "Most admitted in 10 s above plain 10 N, for N/s rules while healthy; the burst is part of it";
    OvershootUnderFaults "overshoot_under_faults": Fraction, Some(0.05), Some(0.1),
        "Overshoot in windows that a fault touches, leaving out what `open` rules allow edges with no share";
    OvershootPerEdge "overshoot_per_edge": Fraction, Some(0.05), Some(0.1),
        "Overshoot of one edge that had no share of an `open` rule, or whose demand moved, in an outage";
    FreshBurst "fresh_burst": Fraction, Some(0.05), Some(0.1),
        "Most admitted over any stretch above one burst and 105% of the refill, as a part of the allowance";
    FalseBlocks "false_blocks": Fraction, Some(0.0001), Some(0.001),
        "Refused of traffic that the reference admits whole, healthy and at up to 95% load";
    FalseBlocksUnderFaults "false_blocks_under_faults": Fraction, Some(0.0001), Some(0.001),
        "The same in a fault, for `open` rules, steady demand and shares of 100 tokens or more";
    FalseBlocksWhileMoving "false_blocks_while_moving": Fraction, None, None,
        "The same in the 3 s after traffic on a global limit has begun or ended in some region";
    FalseBlocksSplit "false_blocks_split": Fraction, None, None,
        "The same, once settled, for a global limit under 1,000/s, whose parts are too small to promise it";
    ShortfallSplit "shortfall_split": Fraction, None, None,
        "Admitted below the reference, for such a limit";
    Shortfall "shortfall": Fraction, Some(0.01), None,
        "Admitted below the reference on the bucket that binds, above 110% load";
    ShortfallNearLimit "shortfall_near_limit": Fraction, Some(0.03), None,
        "The same up to 110% load";
    Waited "waited": Fraction, Some(0.01), None,
        "Decisions that waited for the network, once the edge had seen 10 requests/s of the bucket for 2 s";
    WaitedNearLimit "waited_near_limit": Fraction, Some(0.03), None,
        "The same between 95% and 110% load";
    AddedWait "added_wait": Milliseconds, Some(1.0), Some(1.0),
        "The 99th percentile of waiting among those decisions";
    ColdKeyWait "cold_key_wait": Milliseconds, Some(1.0), None,
        "The 99th percentile of waiting among the other healthy decisions";
    OutageWait "outage_wait": Milliseconds, None, None,
        "The 99th percentile of waiting while a fault lasts";
    LongestWait "longest_wait": Milliseconds, Some(20.0), Some(20.0),
        "No check hangs: the longest wait of all, against Envoy's default timeout";
    RuleChange "rule_change": Milliseconds, Some(250.0), Some(5_000.0),
        "From issuing a change or an override until every edge has it, while healthy";
    OverrideEverywhere "override_everywhere": Milliseconds, Some(2_000.0), Some(60_000.0),
        "From issuing an override until every edge of several regions has it, with a coordinator or without";
    RuleEverywhere "rule_everywhere": Milliseconds, None, None,
        "The same for a change of rules, which goes through the coordinator";
    GrantsResume "grants_resume": Milliseconds, Some(2_000.0), None,
        "From losing the leader until the last outage decision";
    OutageWhileHealthy "outage_while_healthy": Violations, NONE, NONE,
        "Outage decisions with no fault to explain them";
    CertainRefusals "certain_refusals": Violations, NONE, NONE,
        "Requests admitted although a dimension was missing or the cost could never fit";
    Conservation "token_conservation": Violations, NONE, NONE,
        "Every ledger balances, and has charged what callers were admitted, once";
    RegionShares "region_shares": Violations, NONE, NONE,
        "The regions' shares of a global limit never sum past it";
    OneLeader "one_granting_leader": Violations, NONE, NONE,
        "No leader grants after its successor has begun";
    IdenticalReplicas "identical_replicas": Violations, NONE, NONE,
        "Replicas that have applied the same log hold the same state";
    AcknowledgedWrites "acknowledged_writes": Violations, NONE, NONE,
        "No acknowledged change of rules is lost";
    BoundedMemory "bounded_memory": Violations, NONE, NONE,
        "Buckets, wallets and tasks stay under their caps, and are given back";
    Convergence "convergence": Violations, NONE, NONE,
        "Once everything is healed, there is a leader, every node and edge catches up, and no share is lost";
    Expectations "expectations": Violations, NONE, NONE,
        "What the scenario itself expects";
    NoCrash "no_crash": Violations, NONE, NONE,
        "Nothing panics";
}

/// One measurement: `amount` in tokens, requests, milliseconds or violations, out of `base`.
#[derive(Clone, Debug)]
pub struct Measure {
    pub promise: Promise,
    pub amount: f64,
    pub base: f64,
    /// Where and when, in words.
    pub detail: String,
}

impl Measure {
    pub fn fraction(promise: Promise, amount: f64, base: f64, detail: String) -> Self {
        Self { promise, amount, base, detail }
    }

    pub fn time(promise: Promise, micros: u64, detail: String) -> Self {
        Self { promise, amount: micros as f64 / 1e3, base: 1.0, detail }
    }

    /// An invariant that was checked, with what broke it, if anything did.
    pub fn violations(promise: Promise, violations: &[String]) -> Self {
        let shown = &violations[..violations.len().min(5)];
        Self { promise, amount: violations.len() as f64, base: 1.0, detail: shown.join("; ") }
    }

    pub fn figure(&self) -> f64 {
        self.amount / self.base.max(1.0)
    }

    /// A tolerance is its percentage or one token, whichever is larger. Long periods promise none at all.
    pub fn is_within(&self, bound: f64) -> bool {
        let is_exact = self.promise == Promise::OvershootLongPeriod && bound == 0.0;
        let least = if self.promise.terms().unit == Unit::Fraction && !is_exact { 1.0 } else { 0.0 };
        self.amount <= (bound * self.base).max(least) + 1e-6
    }
}

impl Unit {
    pub fn show(self, figure: f64) -> String {
        let trimmed = |number: f64, decimals: usize| {
            let text = format!("{number:.decimals$}");
            text.trim_end_matches('0')
                .trim_end_matches('.')
                .replace("-0", if number > -1e-5 { "0" } else { "-0" })
        };
        match self {
            Self::Fraction => {
                format!("{}%", trimmed(figure * 100.0, if figure.abs() < 0.001 { 4 } else { 2 }))
            }
            Self::Milliseconds => format!("{} ms", trimmed(figure, 2)),
            Self::Violations => format!("{figure}"),
        }
    }
}
