//! An edge's estimate of how fast it is asked for a bucket's tokens.

use std::time::Duration;

use crate::units::Moment;

/// Time constant of the estimate that sizes grants.
const RECENT_SECONDS: f32 = 2.0;
/// Time constant of the estimate that sizes shares. An outage lasts, so a share must not carry much noise.
const STEADY_SECONDS: f32 = 15.0;
/// Demand has changed when the recent estimate is further from the steady one than this part of it, plus noise.
/// Traffic that comes once a second swings the recent estimate by a quarter.
const CHANGE: f32 = 0.3;

/// Sums that fade exponentially.
#[derive(Clone, Copy, Debug, Default)]
struct Fading {
    tokens: f32,
    requests: f32,
    seconds: f32,
}

impl Fading {
    /// Takes in what came, evenly, over the last `interval.seconds`.
    fn add(&mut self, interval: Self, time_constant: f32) {
        let age = interval.seconds / time_constant;
        let faded = -(-age).exp_m1();
        let weight = if age > 0.0 { faded / age } else { 1.0 };
        self.tokens += interval.tokens * weight - self.tokens * faded;
        self.requests += interval.requests * weight - self.requests * faded;
        self.seconds += interval.seconds * weight - self.seconds * faded;
    }

    /// Never over less than a second, or the first request would look like a flood.
    fn rate(&self) -> f32 {
        self.tokens / self.seconds.max(1.0)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Demand {
    /// What has been counted since `updated_at`.
    tokens: f32,
    requests: u32,
    recent: Fading,
    steady: Fading,
    updated_at: Moment,
    pub last_seen: Moment,
}

impl Demand {
    pub fn new(now: Moment) -> Self {
        let none = Fading::default();
        Self { tokens: 0.0, requests: 0, recent: none, steady: none, updated_at: now, last_seen: now }
    }

    /// Negative counts take back a request that another rule refused.
    pub fn count(&mut self, requests: i64, tokens: i64, now: Moment) {
        self.tokens = (self.tokens + tokens as f32).max(0.0);
        self.requests = self.requests.saturating_add_signed(requests as i32);
        if requests > 0 {
            self.last_seen = now;
        }
    }

    /// Brings the estimates up to `now`.
    pub fn update(&mut self, now: Moment) {
        let seconds = now.since(self.updated_at).as_secs_f32();
        let interval = Fading { tokens: self.tokens, requests: self.requests as f32, seconds };
        (self.tokens, self.requests, self.updated_at) = (0.0, 0, self.updated_at.max(now));
        self.recent.add(interval, RECENT_SECONDS);
        self.steady.add(interval, STEADY_SECONDS);
        let expected =
            self.steady.requests / self.steady.seconds.max(f32::MIN_POSITIVE) * self.recent.seconds;
        if (self.recent.requests - expected).abs() > CHANGE * expected + 3.0 * expected.sqrt() + 3.0 {
            self.steady = self.recent;
        }
    }

    pub fn recent_rate(&self) -> f32 {
        self.recent.rate()
    }

    pub fn steady_rate(&self) -> f32 {
        self.steady.rate()
    }

    /// Twice what came lately, so that a grant doubles with each round trip of a flash crowd.
    /// A key seen once or twice is not worth a grant.
    pub fn want(&self) -> u64 {
        if self.recent.requests < 2.5 { 0 } else { (2.0 * self.recent.tokens) as u64 }
    }

    pub fn usual_cost(&self) -> u64 {
        ((self.recent.tokens / self.recent.requests).round() as u64).max(1)
    }

    /// The usual time between requests, up to a second.
    pub fn usual_gap(&self) -> Duration {
        Duration::from_secs_f32((self.recent.seconds / self.recent.requests.max(1.0)).clamp(0.0, 1.0))
    }

    /// The key has been seen only once or twice, as far as the estimates remember.
    pub fn is_slight(&self) -> bool {
        self.steady.requests + (self.requests as f32) < 2.5
    }

    /// About three requests a second.
    pub fn is_busy(&self) -> bool {
        self.recent.requests >= 6.0
    }

    /// Whether there has been enough traffic, for long enough, to size a share by.
    pub fn is_known(&self) -> bool {
        self.steady.requests >= 10.0 && self.steady.seconds >= 0.75
    }
}
