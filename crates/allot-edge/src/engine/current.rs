//! A value that is seldom replaced, and that every check reads.
//!
//! Each thread keeps a reference of its own in a seat, so reading costs one atomic operation on a cache line that no
//! other thread wants. That is a third of what `ArcSwap::load` costs. Nobody ever waits for a seat.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::{ArcSwap, Guard};
use crossbeam_utils::CachePadded;
use try_lock::{Locked, TryLock};

use crate::bounds::THREAD_SEATS;

/// A value, and how many replacements there had been before it was taken.
type Seat<T> = Option<(Arc<T>, u64)>;

pub struct Reading<'c, T>(Locked<'c, Seat<T>>);

impl<T> Deref for Reading<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0.as_ref().expect("a seat is filled before it is read").0
    }
}

pub struct Current<T> {
    latest: ArcSwap<T>,
    replacements: AtomicU64,
    seats: Box<[CachePadded<TryLock<Seat<T>>>; THREAD_SEATS]>,
    has_stale_seats: AtomicBool,
}

impl<T> Current<T> {
    pub fn new(value: T) -> Self {
        Self {
            latest: ArcSwap::from_pointee(value),
            replacements: AtomicU64::new(0),
            seats: Box::new(std::array::from_fn(|_| CachePadded::default())),
            has_stale_seats: AtomicBool::new(false),
        }
    }

    pub fn load(&self) -> Guard<Arc<T>> {
        self.latest.load()
    }

    /// `replace` is called again if another replacement came first.
    pub fn replace(&self, replace: impl Fn(&T) -> T) {
        self.latest.rcu(|old| replace(old));
        self.replacements.fetch_add(1, Release);
        self.has_stale_seats.store(true, Release);
    }

    /// `None` only if as many other threads as there are seats are reading.
    #[inline(always)]
    pub fn read(&self, thread: usize) -> Option<Reading<'_, T>> {
        let mut seat = self.seats[thread % THREAD_SEATS].try_lock().or_else(|| self.any_seat())?;
        let replacements = self.replacements.load(Acquire);
        if !matches!(&*seat, Some((_, taken_after)) if *taken_after == replacements) {
            self.refresh(&mut seat, replacements);
        }
        Some(Reading(seat))
    }

    #[cold]
    fn any_seat(&self) -> Option<Locked<'_, Seat<T>>> {
        self.seats.iter().rev().find_map(|seat| seat.try_lock())
    }

    #[cold]
    fn refresh(&self, seat: &mut Seat<T>, replacements: u64) {
        *seat = Some((self.latest.load_full(), replacements));
    }

    /// Frees the replaced values that the seats of idle threads still hold.
    pub fn tidy(&self) {
        if self.has_stale_seats.swap(false, Acquire) {
            for seat in self.seats.iter() {
                match seat.try_lock() {
                    Some(mut seat) => *seat = None,
                    None => self.has_stale_seats.store(true, Relaxed),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_is_seen_at_once_and_the_old_value_is_freed() {
        let old = Arc::new(1);
        let current = Current::new(old.clone());
        let read = |thread| **current.read(thread).unwrap();
        assert_eq!([0, 1].map(read), [1; 2]);
        let reading = current.read(0).unwrap();
        current.replace(|_| Arc::new(2));
        // The second has the seat that is taken.
        assert_eq!([1, THREAD_SEATS].map(read), [2; 2]);
        current.tidy();
        assert_eq!(**reading, 1);
        drop(reading);
        assert_eq!(Arc::strong_count(&old), 2);
        current.tidy();
        assert_eq!(Arc::strong_count(&old), 1);
    }
}
