//! Time, as the parts that read no clock are told it.

use std::time::{Duration, Instant};

use jiff::Timestamp;

#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub time: Timestamp,
    /// Whether this replica leads, and is no dry run.
    pub may_write: bool,
}

/// A rate limit that allows bursts.
pub struct RateLimit {
    interval: Duration,
    burst: Duration,
    /// When the whole burst will be available again.
    refilled_at: Instant,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: u32, now: Instant) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self { interval, burst: interval * burst.saturating_sub(1), refilled_at: now }
    }

    /// When the next [`Self::take`] succeeds.
    pub fn ready_at(&self) -> Instant {
        self.refilled_at.checked_sub(self.burst).unwrap_or(self.refilled_at)
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let allowed = self.ready_at() <= now;
        if allowed {
            self.refilled_at = self.refilled_at.max(now) + self.interval;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_steady_rate() {
        let mut pace = RateLimit::new(10, 3, Instant::now());
        let start = Instant::now() + Duration::from_secs(60);
        let mut taken = |after_ms| {
            (0..100).filter(|_| pace.take(start + Duration::from_millis(after_ms))).count()
        };
        assert_eq!([taken(0), taken(50), taken(100), taken(300), taken(9000)], [3, 0, 1, 2, 3]);
    }
}
