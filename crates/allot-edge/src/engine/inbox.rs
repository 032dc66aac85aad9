//! What request threads leave for the driver.

use allot_lease::Moment;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::table::Handle;
use super::waiter::Waiter;
use crate::bounds::MAX_WAITING;

/// When the driver is to look at a wallet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Look {
    pub at: Moment,
    /// There is nothing to it but the end of a float.
    pub is_for_float: bool,
}

#[derive(Debug, Default)]
pub struct Mail {
    pub looks: Vec<(Look, Handle)>,
    pub waiters: Vec<Waiter>,
}

#[derive(Debug, Default)]
struct State {
    mail: Mail,
    /// Nothing that is due later than this needs to wake the driver.
    driver_wakes_at: Moment,
    /// The driver makes no look sooner than this.
    looks_pause_until: Moment,
    /// Waiters that the driver has collected and not yet decided.
    waiting: usize,
    is_closed: bool,
}

#[derive(Debug, Default)]
pub struct Inbox {
    state: Mutex<State>,
    wake: Notify,
}

impl Inbox {
    pub fn post_look(&self, look: Look, slot: &Handle) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.mail.looks.push((look, slot.clone()));
            self.wake_by(look.at.max(state.looks_pause_until), state);
        }
    }

    /// Gives the waiter back if no more can wait.
    pub fn post_waiter(&self, waiter: Waiter) -> Option<Waiter> {
        let mut state = self.state.lock();
        if state.is_closed || state.waiting + state.mail.waiters.len() >= MAX_WAITING {
            return Some(waiter);
        }
        state.mail.waiters.push(waiter);
        self.wake_by(Moment::default(), state);
        None
    }

    fn wake_by(&self, at: Moment, mut state: parking_lot::MutexGuard<'_, State>) {
        if at < state.driver_wakes_at {
            state.driver_wakes_at = Moment::default();
            drop(state);
            self.wake.notify_one();
        }
    }

    /// Swaps the mail for an empty one. The driver is taken to be awake until it calls [`sleep`](Self::sleep).
    pub fn collect(&self, empty: &mut Mail) {
        let mut state = self.state.lock();
        state.driver_wakes_at = Moment::default();
        std::mem::swap(&mut state.mail, empty);
    }

    /// Waits for mail that is due before `until`. The driver still has `waiting` waiters.
    pub async fn sleep(&self, until: Moment, looks_pause_until: Moment, waiting: usize) {
        {
            let mut state = self.state.lock();
            (state.waiting, state.looks_pause_until) = (waiting, looks_pause_until);
            if !state.mail.waiters.is_empty() || !state.mail.looks.is_empty() {
                return;
            }
            state.driver_wakes_at = until;
        }
        self.wake.notified().await;
    }

    /// Takes no more mail, and returns the waiters that were not collected.
    pub fn close(&self) -> Vec<Waiter> {
        let mut state = self.state.lock();
        state.is_closed = true;
        std::mem::take(&mut state.mail).waiters
    }
}
