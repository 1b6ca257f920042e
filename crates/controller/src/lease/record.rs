//! The Lease object, and the changes the protocol makes to it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// How long the holder asks others to wait.
pub(super) fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or(0).try_into().unwrap_or(0))
}

/// Whether a process on our own host last renewed it long ago, as before a shutdown. That process
/// wrote the time by our clock.
pub(super) fn is_left_over(lease: &Lease, identity: &str, now: Timestamp) -> bool {
    fn host(identity: &str) -> Option<&str> {
        identity.rsplit_once('_').map(|(host, _)| host)
    }
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    let age = renewed.and_then(|at| Duration::try_from(now.duration_since(at.0)).ok());
    holder(lease).and_then(host) == host(identity) && age > Some(duration(lease) * 4)
}

/// Acquires or renews. The resource version stays, which makes the write conditional.
pub(super) fn held(lease: &Lease, identity: &str, duration: Duration, now: Timestamp) -> Lease {
    let mut spec = lease.spec.clone().unwrap_or_default();
    if holder(lease) != Some(identity) {
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
    }
    spec.renew_time = Some(MicroTime(now));
    // Rounded up: others must never wait less than we count on.
    let seconds = duration.as_millis().div_ceil(1000);
    spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
    Lease { metadata: lease.metadata.clone(), spec: Some(spec) }
}

pub(super) fn released(lease: &Lease, now: Timestamp) -> Lease {
    let spec = LeaseSpec {
        holder_identity: Some(String::new()),
        lease_duration_seconds: Some(1),
        acquire_time: Some(MicroTime(now)),
        renew_time: Some(MicroTime(now)),
        ..lease.spec.clone().unwrap_or_default()
    };
    Lease { metadata: lease.metadata.clone(), spec: Some(spec) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_our_own_hosts_lease_of_long_ago_is_left_over() {
        for (holder, age, expected) in [
            ("cp-1_old", 61, true),
            ("cp-1_old", 60, false),
            ("cp-1_old", -61, false),
            ("cp-2_old", 61, false),
            ("cp-1", 61, false),
        ] {
            let lease =
                held(&Lease::default(), holder, Duration::from_secs(15), Timestamp::UNIX_EPOCH);
            let now = Timestamp::from_second(age).unwrap();
            assert_eq!(is_left_over(&lease, "cp-1_new", now), expected, "{holder} {age}");
        }
    }

    #[test]
    fn only_a_new_holder_counts_as_a_transition() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let duration = Duration::from_millis(2500);
        let first = held(&Lease::default(), "a", duration, at(1));
        let renewed = held(&first, "a", duration, at(2));
        assert_eq!(
            json!(renewed.spec),
            json!({
                "holderIdentity": "a", "leaseDurationSeconds": 3, "leaseTransitions": 0,
                "acquireTime": "1970-01-01T00:00:01.000000Z",
                "renewTime": "1970-01-01T00:00:02.000000Z",
            })
        );
        let free = released(&renewed, at(3));
        assert_eq!(holder(&free), None);
        let taken = held(&free, "b", duration, at(4)).spec.unwrap();
        assert_eq!(
            (taken.lease_transitions, taken.acquire_time),
            (Some(1), Some(MicroTime(at(4))))
        );
    }
}
