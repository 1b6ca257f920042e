//! Records and network objects, as they are stored in a cluster.

use crate::support::*;

pub const RECORDS: Resource = resource::CONFIG_MAPS.within(NAMESPACE);

/// The ConfigMap that holds a node's record.
pub fn record_map(node: &str, content: impl ToString) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {
            "namespace": NAMESPACE, "name": format!("node-record-{node}"),
            "labels": {"node-approver/record": "true"},
        },
        "data": {"record.json": content.to_string()},
    })
}

/// Waits until the node's stored record passes `test`, and returns it.
pub fn wait_record(cluster: &Cluster, node: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
    try_wait_for(&format!("the record of {node}"), || {
        let map = cluster.find(RECORDS, &format!("node-record-{node}"))?.unwrap_or_default();
        let text = map["data"]["record.json"].as_str().unwrap_or_default();
        Ok(serde_json::from_str(text).ok().filter(&test))
    })
}

pub fn has_serving(record: &Value) -> bool {
    record["serving"].is_object()
}

pub fn has_both_certificates(record: &Value) -> bool {
    has_serving(record) && record["client"].is_object()
}

/// An EgressIP, named after its address, that is assigned to `node`.
pub fn egress_ip(node: &str, address: &str) -> Value {
    json!({
        "apiVersion": "k8s.ovn.org/v1", "kind": "EgressIP", "metadata": {"name": address},
        "spec": {"egressIPs": [address], "namespaceSelector": {}},
        "status": {"items": [{"node": node, "egressIP": address}]},
    })
}
