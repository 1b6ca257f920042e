//! Tells trouble that lasts from trouble that passes, for the ClusterOperator.

use std::time::{Duration, Instant};

/// Longer than an API server's restart, so that an upgrade never shows as Degraded.
const PERSISTENT: Duration = Duration::from_mins(5);

#[derive(Debug, Default)]
pub(super) struct Persistence {
    since: Option<Instant>,
}

impl Persistence {
    /// `trouble`, once there has been some without a break for long enough.
    pub fn filter(&mut self, trouble: Option<String>, now: Instant) -> Option<String> {
        self.since = trouble.as_ref().map(|_| self.since.unwrap_or(now));
        trouble.filter(|_| self.since.is_some_and(|since| now.duration_since(since) >= PERSISTENT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unbroken_trouble_counts() {
        let (mut persistence, start) = (Persistence::default(), Instant::now());
        let timeline =
            [(0, true), (4, true), (5, false), (6, true), (10, true), (11, true), (12, false)];
        let reported = timeline.into_iter().filter(|(minute, is_troubled)| {
            let trouble = is_troubled.then(String::new);
            persistence.filter(trouble, start + Duration::from_mins(*minute)).is_some()
        });
        assert_eq!(reported.collect::<Vec<_>>(), [(11, true)]);
    }
}
