//! Setting the scene: the approver, Nodes, and records from an earlier time.

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::{PROOF_ANNOTATION, annotate};
use node_approver_types::{KeyId, certificate_blocks};

use crate::support::*;

pub const DEFAULTS: &str = "version: 1";
pub const ACCOUNT: &str = "system:serviceaccount:node-approver:node-approver";

/// The controller without an election, so that the next one need not wait for its Lease.
pub fn sole_controller(cluster: &Cluster, config: &str) -> Result<ApproverCommand> {
    Ok(controller(cluster)?.arg("--leader-elect=false").config(config))
}

pub fn start(cluster: &Cluster, config: &str) -> Result<Approver> {
    sole_controller(cluster, config)?.start()
}

/// A Node whose kubelet refuses connections: its port is ours, and nothing listens there.
pub fn node(name: &str, addresses: &[&str]) -> Node {
    static CLOSED: LazyLock<Port> = LazyLock::new(|| Port::reserve().unwrap());
    Node::new(name).addresses(addresses).port(CLOSED.address().port())
}

/// A Machine that bears the name `node`, and is itself called otherwise.
pub fn machine(node: &str, more_addresses: &[&str]) -> Machine {
    Machine::openshift(&format!("m-{node}")).addresses(&[node]).addresses(more_addresses)
}

pub fn hours_from_now(hours: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + hours * 3600).unwrap()
}

/// Waits until `seconds` after an RFC 3339 `time`.
pub fn wait_past(time: &Value, seconds: i64) -> Result<()> {
    let end = time.as_str().unwrap().parse::<Timestamp>()? + SignedDuration::from_secs(seconds);
    wait_for(&format!("the clock to pass {end}"), || (Timestamp::now() > end).then_some(()))
}

/// The record of a stored Node, both of whose certificates end at `expiry`.
pub fn record(node: &Value, names: &[&str], expiry: Timestamp) -> Value {
    let issued = expiry - SignedDuration::from_hours(720);
    let names: Vec<_> = names.iter().map(|n| json!({"name": n, "witness": "observed"})).collect();
    json!({
        "version": 1, "node": node["metadata"]["name"], "nodeUID": node["metadata"]["uid"],
        "serving": {"notBefore": issued, "notAfter": expiry, "names": names},
        "client": {"notBefore": issued, "notAfter": expiry},
    })
}

pub fn store_record(cluster: &Cluster, node: &str, content: impl ToString) -> Result<Value> {
    cluster.apply(record_map(node, content))
}

/// Returns once the approver has seen all changes to OpenShift's Machines so far: they come in
/// order, and it has acted on a later one.
pub fn catch_up_on_machines(cluster: &Cluster, marker: &str) -> Result<()> {
    cluster.apply(machine(marker, &[]))?;
    cluster.submit(Csr::serving(marker, &[marker]))?.wait_approved().map(drop)
}

/// A bootstrap request with a proof by the key of this client certificate.
pub fn submit_proving(cluster: &Cluster, node: &str, last: &Credential) -> Result<Request> {
    let pem = format!("{}{}", last.certificate, last.key);
    let prover = node_approver_proof::last_certificate::prover(pem.as_bytes())?;
    let name = format!("proof-{}", fastrand::u64(..));
    let mut object = Csr::client(node).named(&name).object()?;
    let csr = node_approver_controller::objects::csr(object.to_string().as_bytes())?;
    let ca = certificate_blocks(cluster.serving_ca().pem().as_bytes());
    let ca = Vec::from_iter(ca.iter().filter_map(|der| KeyId::of_certificate(der)));
    let proof = annotate(csr.signed(), &ca, Timestamp::now(), &[prover])?;
    object["metadata"]["annotations"] = json!({PROOF_ANNOTATION: proof});
    cluster.impersonating(Identity::bootstrapper()).create(object)?;
    Ok(cluster.submitted(&name))
}

/// Joins as a new Machine, registers and heartbeats. Returns once its certificate is on record.
pub fn join(cluster: &Cluster, name: &str) -> Result<Credential> {
    cluster.apply(machine(name, &[]))?;
    let credential = cluster.submit(Csr::client(name))?.wait_credential()?;
    cluster.create(node(name, &[]))?;
    cluster.heartbeat(name)?;
    wait_record(cluster, name, |record| record["client"].is_object()).map(|_| credential)
}

/// `recover --yes`, which goes on until the node serves.
pub fn recovering(cluster: &Cluster, node: &str) -> Result<Approver> {
    cli(cluster, &["recover", "--yes", node]).spawn()
}
