//! Wallets with nothing to report. They are kept for the balance they last heard, until that no longer matters.

use std::collections::VecDeque;

use allot_lease::{Moment, Now};
use allot_rules::BucketKey;

use crate::engine::{Engine, KeyRef};

/// Each wallet is looked at about this often, in seconds.
const ROUND_SECONDS: f64 = 10.0;
/// The most wallets looked at in one go, which keeps waiting requests from noticing.
const MOST_AT_ONCE: usize = 2048;

#[derive(Default)]
pub struct IdleWallets {
    queue: VecDeque<BucketKey>,
    swept_at: Moment,
}

impl IdleWallets {
    pub fn add(&mut self, key: &BucketKey) {
        self.queue.push_back(key.clone());
    }

    /// Drops the wallets that a new one could replace, and the oldest of the others if there are too many.
    pub fn sweep(&mut self, engine: &Engine, now: Now) {
        if self.queue.is_empty() || now.at.since(self.swept_at).as_millis() < 10 {
            return;
        }
        let table = engine.pin();
        let mut excess = table.len().saturating_sub(engine.max_wallets);
        let due = self.queue.len() as f64 * now.at.since(self.swept_at).as_secs_f64() / ROUND_SECONDS;
        self.swept_at = now.at;
        for _ in 0..(due.ceil() as usize).max(excess).min(MOST_AT_ONCE).min(self.queue.len()) {
            let Some(key) = self.queue.pop_front() else { break };
            let Some(slot) = table.get(&KeyRef::from(&key)) else { continue };
            let mut state = slot.state.lock();
            if state.look_at != Moment::NEVER || state.wallet.awaits_answer() {
                state.is_listed_idle = false;
            } else if excess > 0 || state.wallet.is_forgettable(now) {
                table.remove(&KeyRef::from(&key));
                excess = excess.saturating_sub(1);
            } else {
                self.queue.push_back(key);
            }
        }
    }
}
