//! Wallets with nothing to report. They are kept for what they know of their buckets, until that no longer matters.

use std::collections::VecDeque;
use std::time::Duration;

use allot_lease::{Moment, Now};

use crate::bounds::ATTIC_SHELVES;
use crate::engine::{Engine, Handle};

/// How often each wallet is looked at: in the table, and in the attic.
const TABLE_ROUND: Duration = Duration::from_secs(2);
const ATTIC_ROUND: Duration = Duration::from_secs(10);
/// The most wallets of the table looked at in one go, and the pause after it, which keep waiting requests from noticing.
const MOST_AT_ONCE: usize = 1024;
const PAUSE: Duration = Duration::from_millis(4);

#[derive(Default)]
pub struct IdleWallets {
    queue: VecDeque<(Moment, Handle)>,
    swept_at: Moment,
    is_behind: bool,
}

impl IdleWallets {
    pub fn add(&mut self, slot: Handle, now: Moment) {
        self.queue.push_back((now + TABLE_ROUND, slot));
    }

    /// The driver wakes for its heartbeat often enough, unless wallets are going idle by the thousand.
    pub fn next_deadline(&self) -> Option<Moment> {
        self.is_behind.then_some(self.swept_at + PAUSE)
    }

    /// Drops the wallets that a new one could replace and puts quiet ones to rest. If there are too many, resting
    /// ones and the oldest of the others go.
    pub fn sweep(&mut self, engine: &Engine, now: Now) {
        if now.at < self.swept_at + PAUSE {
            return;
        }
        let (table, attic) = (engine.pin(), &engine.attic);
        let turn = |at: Moment| (at.0 / (ATTIC_ROUND.as_nanos() as u64 / ATTIC_SHELVES as u64)) as usize;
        for turn in (turn(self.swept_at)..turn(now.at)).take(ATTIC_SHELVES).take_while(|_| attic.len() > 0) {
            attic.sweep(turn, now.at, engine.wallets().saturating_sub(engine.max_wallets));
        }
        (self.swept_at, self.is_behind) = (now.at, true);
        let mut excess = engine.wallets().saturating_sub(engine.max_wallets);
        for _ in 0..MOST_AT_ONCE {
            let Some((_, slot)) = self.queue.pop_front_if(|(at, _)| *at <= now.at || excess > 0) else {
                self.is_behind = false;
                break;
            };
            let mut state = slot.state.lock();
            if state.is_removed || state.look_at != Moment::NEVER || state.wallet.awaits_answer() {
                state.is_listed_idle = false;
            } else if excess > 0 || state.wallet.is_forgettable(now) {
                state.remove(&slot, &table);
                excess = excess.saturating_sub(1);
            } else {
                match state.wallet.rest(now) {
                    Some((resting, until)) if now.at < until => {
                        attic.put(&slot.key, resting, until, || state.remove(&slot, &table))
                    }
                    Some(_) => state.remove(&slot, &table),
                    None => self.add(slot.clone(), now.at),
                }
            }
        }
        engine.tidy();
        if self.queue.len() < self.queue.capacity() / 4 {
            self.queue.shrink_to(2 * self.queue.len());
        }
    }
}
