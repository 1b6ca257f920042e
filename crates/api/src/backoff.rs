//! How long to pause between attempts, and how long to wait for an answer.

use std::time::Duration;

use crate::{ApiError, Failure};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Short, so that we catch up within seconds of an API server's return.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3);

/// Doubling pauses with jitter.
#[derive(Clone, Debug, educe::Educe)]
#[educe(Default(expression = Self::up_to(LONGEST_PAUSE)))]
pub struct Backoff {
    first: Duration,
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self::between(FIRST_PAUSE, longest)
    }

    pub fn between(first: Duration, longest: Duration) -> Self {
        Self { first, next: first, longest }
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }

    pub fn pause(&mut self) -> Duration {
        let full = self.next.min(self.longest);
        self.next = full.saturating_mul(2);
        full.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Like [`Self::pause`], but honours `Retry-After` up to a bound: a server that has just
    /// started asks for as much as 30 s and is ready far sooner.
    pub fn pause_after(&mut self, error: &ApiError) -> Duration {
        match error.kind {
            Failure::Throttled { retry_after: Some(asked) } => {
                self.pause().max(asked.min(LONGEST_RETRY_AFTER))
            }
            _ => self.pause(),
        }
    }
}

/// A deadline that grows each time it is missed, so that a dead connection is dropped early and
/// a slow server still gets the time to answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeout {
    misses: u8,
}

impl Timeout {
    pub fn deadline(self) -> Duration {
        Duration::from_secs(match self.misses {
            0 => 20,
            1 => 60,
            _ => 120,
        })
    }

    pub fn note(&mut self, error: &ApiError) {
        if error.kind == Failure::TimedOut {
            self.misses = self.misses.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_ceiling_and_are_never_zero() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..100).map(|_| backoff.pause()).collect();
        assert!(pauses.iter().all(|pause| (FIRST_PAUSE / 2..=LONGEST_PAUSE).contains(pause)));
        assert!(pauses[5..].iter().all(|pause| *pause >= LONGEST_PAUSE / 2));
        backoff.reset();
        assert!(backoff.pause() <= FIRST_PAUSE);
    }

    #[test]
    fn retry_after_is_honoured_within_a_bound() {
        for (asked, paused) in [(1, Duration::from_secs(1)), (3600, LONGEST_RETRY_AFTER)] {
            let kind = Failure::Throttled { retry_after: Some(Duration::from_secs(asked)) };
            assert_eq!(Backoff::default().pause_after(&ApiError::new(kind, "", "")), paused);
        }
    }

    #[test]
    fn only_missed_deadlines_raise_the_timeout() {
        let mut timeout = Timeout::default();
        let seconds = [Failure::Unreachable, Failure::TimedOut, Failure::TimedOut].map(|kind| {
            timeout.note(&ApiError::new(kind, "", ""));
            timeout.deadline().as_secs()
        });
        assert_eq!(seconds, [20, 60, 120]);
    }
}
