//! Leader election by client-go's Lease protocol, so that we can contend with Go programs.

mod candidate;
mod duty;
mod election;
mod rank;
mod record;

use std::time::{Duration, Instant};

pub(crate) use self::duty::while_leading;
pub use self::election::Election;
pub use self::rank::Rank;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseSettings {
    pub namespace: String,
    pub name: String,
    /// How long others wait for a silent leader.
    pub lease_duration: Duration,
    /// How long a leader keeps writing without a successful renewal.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "leader election needs retry period ({:?}) < renew deadline ({:?}) < lease duration ({:?}), \
     all above zero and under a day",
    .0.retry_period, .0.renew_deadline, .0.lease_duration
)]
pub struct BadTimings(LeaseSettings);

impl LeaseSettings {
    pub fn check(&self) -> Result<(), BadTimings> {
        let (zero, day) = (Duration::ZERO, Duration::from_hours(24));
        let order = [zero, self.retry_period, self.renew_deadline, self.lease_duration, day];
        if order.is_sorted_by(|a, b| a < b) { Ok(()) } else { Err(BadTimings(self.clone())) }
    }
}

/// Where this process stands in the election.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    /// We may write until then; `None` on standby.
    pub until: Option<Instant>,
    /// Why we cannot take part, when retrying will not cure it.
    pub problem: Option<String>,
    /// The Lease's name. `None` without an election.
    pub(crate) lease: Option<String>,
    /// When the Lease runs out, if another holds it.
    rival_until: Option<Instant>,
    /// A contender that outranks us has asked for the Lease.
    pub gives_way: bool,
}

impl Leadership {
    /// Ask before each write. A process that was paused may wake with `until` in the past.
    pub fn may_write(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }

    /// Whether another holds the Lease, and renews it.
    pub fn has_rival(&self) -> bool {
        self.rival_until.is_some_and(|until| Instant::now() < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timings_must_let_a_leader_stop_before_another_starts() {
        for (timings, valid) in [
            ([15, 10, 2], true),
            ([137, 107, 26], true),
            ([10, 10, 2], false),
            ([15, 2, 2], false),
            ([15, 10, 0], false),
            ([u64::MAX, 10, 2], false),
        ] {
            let [lease_duration, renew_deadline, retry_period] = timings.map(Duration::from_secs);
            let (namespace, name) = Default::default();
            let settings =
                LeaseSettings { namespace, name, lease_duration, renew_deadline, retry_period };
            assert_eq!(settings.check().is_ok(), valid, "{timings:?}");
        }
    }
}
