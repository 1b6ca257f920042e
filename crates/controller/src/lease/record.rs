//! The Lease object, the ranks in it, and the changes that the protocol makes to it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The annotation in which a contender that outranks the holder asks for the Lease, by its identity.
const WANTED: &str = "node-approver/wanted";
const FALLBACK: &str = "-fallback";
const FLEET: &str = "-fleet-";

/// Which contender gives way to which. It ends an identity, so that rivals can read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Rank {
    #[display("")]
    Ordinary,
    /// Gives way to any contender that is not one too.
    #[display("{FALLBACK}")]
    Fallback,
    /// A fleet's replica draws a number for each cluster, and gives way to a replica with a greater
    /// one. So replicas share the clusters evenly, and no cluster has a say in where another goes.
    #[display("{FLEET}{_0}")]
    Fleet(u16),
}

impl Rank {
    pub(super) fn of(identity: &str) -> Self {
        match identity.rsplit_once(FLEET).and_then(|(_, number)| number.parse().ok()) {
            Some(number) => Self::Fleet(number),
            None if identity.ends_with(FALLBACK) => Self::Fallback,
            None => Self::Ordinary,
        }
    }

    pub(super) fn outranks(self, other: Self) -> bool {
        match (self, other) {
            (Self::Fleet(ours), Self::Fleet(theirs)) => ours > theirs,
            _ => self != other && other == Self::Fallback,
        }
    }

    /// How long to wait before contending, so that of replicas that start together the right one wins.
    pub(super) fn delay(self, longest: Duration) -> Duration {
        match self {
            Self::Fleet(number) => longest * u32::from(u16::MAX - number) / u32::from(u16::MAX),
            _ => Duration::ZERO,
        }
    }
}

/// An update replaces the whole object, so the fields that we do not use are kept as they came.
#[derive(Clone, Deserialize)]
pub(super) struct Lease {
    metadata: Map<String, Value>,
    #[serde(default)]
    pub spec: Spec,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<i32>,
    acquire_time: Option<String>,
    renew_time: Option<String>,
    lease_transitions: Option<i32>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Lease {
    pub fn new(name: &str) -> Self {
        Self { metadata: Map::from_iter([("name".into(), name.into())]), spec: Spec::default() }
    }

    pub fn to_json(&self) -> String {
        let (version, Self { metadata, spec }) = ("coordination.k8s.io/v1", self);
        json!({"apiVersion": version, "kind": "Lease", "metadata": metadata, "spec": spec})
            .to_string()
    }

    pub fn is_stored(&self) -> bool {
        self.metadata.contains_key("resourceVersion")
    }

    pub fn holder(&self) -> Option<&str> {
        self.spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    /// How long the holder asks others to wait.
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0))
    }

    /// Whether a process on our own host last renewed it long ago, as before a shutdown. That
    /// process had our clock, so its timestamp can be compared with `now`.
    pub fn is_left_over(&self, identity: &str, now: Timestamp) -> bool {
        fn host(identity: &str) -> Option<&str> {
            identity.rsplit_once('_').map(|(host, _)| host)
        }
        let renewed = self.spec.renew_time.as_ref().and_then(|at| at.parse().ok());
        let age = renewed.and_then(|at| Duration::try_from(now.duration_since(at)).ok());
        self.holder().and_then(host) == host(identity) && age > Some(self.duration() * 4)
    }

    pub fn asker(&self) -> Option<&str> {
        self.metadata.get("annotations")?.get(WANTED)?.as_str()
    }

    pub fn wanted_by(mut self, identity: &str) -> Self {
        if let Value::Object(annotations) = self.metadata.entry("annotations").or_insert(json!({}))
        {
            annotations.insert(WANTED.into(), identity.into());
        }
        self
    }

    /// Acquires or renews. The resource version stays, which makes the write conditional.
    pub fn held(mut self, identity: &str, duration: Duration, now: Timestamp) -> Self {
        if let Some(Value::Object(annotations)) = self.metadata.get_mut("annotations") {
            annotations.remove(WANTED);
        }
        let (is_ours, spec) = (self.holder() == Some(identity), &mut self.spec);
        if !is_ours {
            spec.holder_identity = Some(identity.to_owned());
            spec.acquire_time = micro_time(now);
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = micro_time(now);
        // Rounded up: others must never wait less than we count on.
        let seconds = duration.as_millis().div_ceil(1000);
        spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
        self
    }

    pub fn released(mut self, now: Timestamp) -> Self {
        let spec = &mut self.spec;
        (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
        (spec.acquire_time, spec.renew_time) = (micro_time(now), micro_time(now));
        self
    }
}

/// The API server takes exactly six decimals.
fn micro_time(at: Timestamp) -> Option<String> {
    Some(format!("{at:.6}"))
}

#[cfg(test)]
mod tests {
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
                Lease::new("l").held(holder, Duration::from_secs(15), Timestamp::UNIX_EPOCH);
            let now = Timestamp::from_second(age).unwrap();
            assert_eq!(lease.is_left_over("cp-1_new", now), expected, "{holder} {age}");
        }
    }

    #[test]
    fn a_renewal_keeps_the_fields_that_we_do_not_use() {
        let metadata = json!({"name": "l", "resourceVersion": "7", "labels": {"a": "b"}, "new": 1});
        let stored = json!({"metadata": metadata, "spec": {"strategy": "OldestEmulationVersion"}});
        let lease: Lease = serde_json::from_value(stored).unwrap();
        let now = Timestamp::new(1, 123_456_789).unwrap();
        let sent = lease.held("a", Duration::from_secs(15), now).to_json();
        let sent: Value = serde_json::from_str(&sent).unwrap();
        assert_eq!(sent["metadata"], metadata);
        assert_eq!(sent["spec"]["strategy"], "OldestEmulationVersion");
        assert_eq!(sent["spec"]["renewTime"], "1970-01-01T00:00:01.123456Z");
    }

    #[test]
    fn only_a_new_holder_counts_as_a_transition() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let duration = Duration::from_millis(2500);
        let first = Lease::new("l").held("a", duration, at(1));
        let renewed = first.held("a", duration, at(2));
        assert_eq!(
            json!(renewed.spec),
            json!({
                "holderIdentity": "a", "leaseDurationSeconds": 3, "leaseTransitions": 0,
                "acquireTime": "1970-01-01T00:00:01.000000Z",
                "renewTime": "1970-01-01T00:00:02.000000Z",
            })
        );
        let free = renewed.released(at(3));
        assert_eq!(free.holder(), None);
        let taken = free.held("b", duration, at(4)).spec;
        assert_eq!(
            (taken.lease_transitions, taken.acquire_time),
            (Some(1), Some("1970-01-01T00:00:04.000000Z".into()))
        );
    }
}

#[test]
fn only_a_fallback_and_a_fleets_lesser_replica_give_way() {
    use Rank::*;
    let all = [Ordinary, Fallback, Fleet(1), Fleet(2)];
    for (ours, outranked) in
        all.iter().zip([&[Fallback][..], &[], &[Fallback], &[Fallback, Fleet(1)]])
    {
        let read = all.map(|rank| Rank::of(&format!("my-fleet-7_00ff{rank}")));
        assert_eq!(read, all);
        assert_eq!(Vec::from_iter(read.into_iter().filter(|it| ours.outranks(*it))), outranked);
    }
}
