//! The wallets' [`Decision`] on its way to the caller.
//!
//! Returned whole, it would share its memory with the purses' decision, and copying that just after it was written stalls
//! the processor. So it comes back as plain fields, which are put together in the caller's own code.

use std::time::Duration;

use smol_str::SmolStr;

use crate::{Decision, Reason, Refusal};

/// The default admits.
#[derive(Debug, Default)]
pub struct Verdict {
    /// `None` if the request is admitted.
    reason: Option<Reason>,
    rule: SmolStr,
    retry_after_ns: Option<u64>,
    waited: bool,
    outage: bool,
}

impl Verdict {
    pub fn set(&mut self, Decision { refusal, waited, outage }: Decision) {
        (self.waited, self.outage) = (waited, outage);
        if let Some(Refusal { rule, reason, retry_after }) = refusal {
            (self.reason, self.rule) = (Some(reason), rule);
            self.retry_after_ns = retry_after.map(|wait| wait.as_nanos().try_into().unwrap_or(u64::MAX));
        }
    }

    #[inline(always)]
    pub fn into_decision(self) -> Decision {
        let Self { reason, rule, retry_after_ns, waited, outage } = self;
        let refusal = reason.map(|reason| Refusal {
            rule,
            retry_after: retry_after_ns.map(Duration::from_nanos),
            reason,
        });
        Decision { refusal, waited, outage }
    }
}
