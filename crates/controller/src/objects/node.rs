//! Nodes and their Leases.

use jiff::{SignedDuration, Timestamp};
use node_approver_core::{Heartbeat, MAX_NAMES, Node};
use serde::{Deserialize, de::IgnoredAny};

use super::json::{DecodeError, Entries, Lazy, Result, Text, non_empty, parts, without_repeats};

pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";
const DEFAULT_KUBELET_PORT: u16 = 10250;
const HEARTBEAT_FIELD: [&str; 4] =
    ["f:status", "f:conditions", r#"k:{"type":"Ready"}"#, "f:lastHeartbeatTime"];
const DEFAULT_LEASE_SECONDS: i32 = 40;
/// In characters, and far above any real one. The node writes it, and could make it a megabyte.
const LONGEST_PROVIDER_ID: usize = 1024;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec<'a> {
    #[serde(borrow, rename = "providerID")]
    provider_id: Option<Text<'a>>,
}

/// The node writes all of this. If bad content failed the decoding, a node could hide its Node.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    addresses: Entries<'a>,
    conditions: Entries<'a>,
    daemon_endpoints: Lazy<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Condition<'a> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    status: Text<'a>,
    last_heartbeat_time: Lazy<'a>,
}

pub fn node(json: &[u8]) -> Result<Node> {
    let (metadata, spec, status) = parts::<Spec, Status>(json)?;
    let mut addresses = Vec::from_iter(status.addresses.addresses());
    addresses.sort_by_key(|(kind, _)| &**kind != "InternalIP");
    let addresses = addresses.into_iter().map(|(_, address)| address);
    let mut conditions = status.conditions.iter().filter_map(Lazy::parse::<Condition>);
    let ready = conditions.find(|condition| &*condition.kind == "Ready");
    let port = status.daemon_endpoints.field("kubeletEndpoint").field("Port").parse::<u16>();
    // Keeping one more than a request may have lets a forecast see that there are too many.
    let addresses = without_repeats(addresses).into_iter().take(MAX_NAMES + 1).collect();
    let provider_id = non_empty(&spec.provider_id).map(|id| id.chars().take(LONGEST_PROVIDER_ID));
    let own_time = ready.as_ref().and_then(|ready| ready.last_heartbeat_time.parse::<Timestamp>());
    let stamp = metadata.stamp(&HEARTBEAT_FIELD);
    let lead = own_time.zip(stamp).map(|(own, stamp)| own.duration_since(stamp).as_secs());
    let created = metadata.creation_timestamp.unwrap_or_default();
    let state = ready.as_ref().map(|ready| &*ready.status);
    Ok(Node {
        name: metadata.name.parse()?,
        uid: (*metadata.uid).into(),
        created,
        addresses,
        provider_id: provider_id.map(|id| String::from_iter(id).into()),
        kubelet_port: port.filter(|port| *port != 0).unwrap_or(DEFAULT_KUBELET_PORT),
        ready: state == Some("True"),
        is_unreachable: state == Some("Unknown"),
        // The status that a Node is created with gets no stamp.
        last_heartbeat: stamp.or(own_time.map(|own| own.max(created))),
        clock_lead: lead.map(|lead| lead.max(0).try_into().unwrap_or(i32::MAX)),
    })
}

pub fn heartbeat(json: &[u8]) -> Result<Heartbeat> {
    let (metadata, spec, _) = parts::<Lazy, IgnoredAny>(json)?;
    let stamp = metadata.stamp(&["f:spec", "f:renewTime"]);
    let renewed = spec.field("renewTime").parse().or(stamp);
    let seconds = spec.field("leaseDurationSeconds").parse().unwrap_or(DEFAULT_LEASE_SECONDS);
    Ok(Heartbeat {
        renewed: renewed.ok_or_else(|| DecodeError("it has no renewTime".to_owned()))?,
        stamp,
        duration: SignedDuration::from_secs(seconds.into()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn decode(status: Value) -> Node {
        node(json!({"metadata": {"name": "a"}, "status": status}).to_string().as_bytes()).unwrap()
    }

    #[test]
    fn internal_addresses_come_first_and_bad_ones_are_skipped() {
        let node = decode(json!({"addresses": [
            {"type": "Hostname", "address": "A."},
            {"type": "ExternalIP", "address": "192.0.2.1"},
            {"type": "InternalIP", "address": ""},
            7,
            {"type": "InternalIP", "address": "192.0.2.2"},
            {"type": "InternalDNS", "address": "a"},
        ]}));
        let addresses: Vec<_> = node.addresses.iter().map(ToString::to_string).collect();
        assert_eq!(addresses, ["192.0.2.2", "a", "192.0.2.1"]);
    }

    #[test]
    fn nothing_a_node_writes_hides_its_node() {
        for (port, used) in [(0, 10250), (-1, 10250), (70_000, 10250), (9, 9)] {
            let node = decode(json!({
                "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
                "conditions": [
                    {"type": "Ready", "status": "True", "lastHeartbeatTime": "9999-12-31T23:59:59Z"},
                ],
            }));
            assert_eq!((node.kubelet_port, node.ready, node.last_heartbeat), (used, true, None));
        }
    }

    #[test]
    fn a_node_cannot_make_its_node_take_much_memory() {
        let address = |number| json!({"type": "Hostname", "address": format!("a{number}")});
        let object = json!({
            "metadata": {"name": "a"}, "spec": {"providerID": "p".repeat(100_000)},
            "status": {"addresses": Value::from_iter((0..5000).map(address))},
        });
        let node = node(object.to_string().as_bytes()).unwrap();
        assert_eq!((node.addresses.len(), node.provider_id.unwrap().len()), (2049, 1024));
    }

    #[test]
    fn a_lease_needs_a_renewal_time() {
        let lease = br#"{"metadata":{},"spec":{"renewTime":"1970-01-01T00:00:05.000000Z"}}"#;
        let beat = heartbeat(lease).unwrap();
        assert_eq!((beat.renewed.as_second(), beat.duration.as_secs()), (5, 40));
        assert!(heartbeat(br#"{"metadata":{},"spec":{}}"#).is_err());
    }
}
