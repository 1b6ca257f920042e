use std::time::{Duration, Instant};

/// A rate limit that allows bursts.
#[derive(Debug)]
pub(super) struct RateLimit {
    interval: Duration,
    burst: Duration,
    /// When all that was taken will have been paid for.
    settled: Instant,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: u32, now: Instant) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self { interval, burst: interval * burst.saturating_sub(1), settled: now }
    }

    /// When the next [`Self::take`] succeeds.
    pub fn ready_at(&self) -> Instant {
        self.settled.checked_sub(self.burst).unwrap_or(self.settled)
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let allowed = self.ready_at() <= now;
        if allowed {
            self.settled = self.settled.max(now) + self.interval;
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
