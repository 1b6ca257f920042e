//! Bootstrap requests for Nodes that exist.

use super::expect::*;
use super::stage::*;
use crate::support::*;

const AUTOMATIC: &str = "{version: 1, recovery: {automatic: true}}";

/// The Node `expired` may recover, as far as its own state goes.
fn cluster_with_a_locked_out_node() -> Result<Cluster> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    remember(&cluster, &silent_node(&cluster, "expired", 3)?, 2)?;
    Ok(cluster)
}

/// A Node last heard from some hours ago.
fn silent_node(cluster: &Cluster, name: &str, hours_ago: i64) -> Result<Value> {
    cluster.create(node(name, &[]))?;
    cluster.fall_silent(name, hours_from_now(-hours_ago))
}

/// Records that the Node's certificates expired some hours ago.
fn remember(cluster: &Cluster, node: &Value, hours_ago: i64) -> Result<()> {
    let name = node["metadata"]["name"].as_str().unwrap();
    store_record(cluster, name, record(node, &[name], hours_from_now(-hours_ago))).map(drop)
}

#[test]
fn a_locked_out_node_recovers_and_serves_again() -> Result<()> {
    let cluster = cluster_with_a_locked_out_node()?;
    let request = cluster.submit(Csr::client("expired"))?;
    let _approver = start(&cluster, AUTOMATIC)?;
    approved(&request, "automatic recovery")?;
    approved(&cluster.submit(Csr::serving("expired", &["expired"]))?, "history")
}

#[test]
fn it_ends_some_time_after_the_start() -> Result<()> {
    let cluster = cluster_with_a_locked_out_node()?;
    let _approver = start(&cluster, "{version: 1, recovery: {automatic: true, within: 1s}}")?;
    wait_past(&json!(jiff::Timestamp::now()), 1)?;
    let request = cluster.submit(Csr::client("expired"))?;
    stays_pending(&request, &["node-locked-out", "automatic recovery ended"]).map(drop)
}

#[test]
fn it_is_off_by_default() -> Result<()> {
    let cluster = cluster_with_a_locked_out_node()?;
    let request = cluster.submit(Csr::client("expired"))?;
    let _approver = start(&cluster, DEFAULTS)?;
    stays_pending(&request, &["node-locked-out", "is off", "node-approver recover expired"])
        .map(drop)
}

#[test]
fn it_needs_to_read_the_lease() -> Result<()> {
    let cluster = cluster_with_a_locked_out_node()?;
    let request = cluster.submit(Csr::client("expired"))?;
    let command = sole_controller(&cluster, AUTOMATIC)?;
    cluster.delete_all(resource::ROLE_BINDINGS.within("kube-node-lease"))?;
    let _approver = command.start()?;
    stays_pending(&request, &["node-locked-out", "Lease has not been read"]).map(drop)
}

/// Each Node differs from the node that recovers in one thing.
#[test]
fn one_doubt_keeps_a_node_out() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    silent_node(&cluster, "unrecorded", 3)?;
    remember(&cluster, &silent_node(&cluster, "unexpired", 3)?, -2)?;

    remember(&cluster, &silent_node(&cluster, "reborn", 3)?, 2)?;
    cluster.delete(resource::NODES, "reborn")?;
    silent_node(&cluster, "reborn", 3)?;

    // It renewed its certificate while the approver was down, and later lost power.
    remember(&cluster, &silent_node(&cluster, "renewed", 3)?, 2)?;
    cluster.heartbeat_at("renewed", hours_from_now(-1))?;

    remember(&cluster, &silent_node(&cluster, "leaseless", 1)?, 2)?;
    cluster.delete(resource::LEASES.within("kube-node-lease"), "leaseless")?;

    remember(&cluster, &silent_node(&cluster, "leaving", 3)?, 2)?;
    cluster.apply(machine("leaving", &[]).node("leaving").finalizer())?;
    cluster.delete(resource::OPENSHIFT_MACHINES, "m-leaving")?;

    remember(&cluster, &silent_node(&cluster, "running", 3)?, 2)?;
    cluster.heartbeat("running")?;

    let _approver = start(&cluster, AUTOMATIC)?;
    let doubts = [
        ("unrecorded", "no record shows"),
        ("unexpired", "is valid until"),
        ("reborn", "no record shows"),
        ("renewed", "sent a heartbeat after"),
        ("leaseless", "sent a heartbeat after"),
        ("leaving", "is being deleted"),
        ("running", "node-exists"),
    ];
    all_stay_pending(&cluster, doubts.map(|(name, doubt)| (Csr::client(name), doubt))).map(drop)
}
