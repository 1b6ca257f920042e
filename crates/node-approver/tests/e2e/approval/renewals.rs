//! Nodes' own renewals under the gate, beside Kubernetes' approver.

use super::expect::*;
use super::lineage::has_second_holder;
use super::stage::*;
use crate::deploy::gate::stock_cluster;
use crate::support::*;

fn gated(config: &str) -> Result<(Cluster, Approver)> {
    let cluster = stock_cluster()?;
    cluster.install_gate()?;
    let approver = start(&cluster, config)?;
    Ok((cluster, approver))
}

fn renew(cluster: &Cluster, with: &Credential) -> Result<Credential> {
    let request = cluster.submit_with(with, Csr::client("a"))?;
    approved(&request, "the node's own renewal")?;
    request.wait_credential()
}

fn is_denied(cluster: &Cluster, with: &Credential, why: &str) -> Result<()> {
    let denial = cluster.submit_with(with, Csr::client("a"))?.wait_denied()?;
    let message = denial["message"].as_str().unwrap();
    assert!(message.starts_with("renewal-denied") && message.contains(why), "{message}");
    Ok(())
}

/// Returns once the approver has seen the Node go.
fn delete_node(cluster: &Cluster) -> Result<()> {
    cluster.delete(resource::NODES, "a")?;
    wait_record(cluster, "a", |record| record["details"]["removed"].is_string()).map(drop)
}

fn register(cluster: &Cluster) -> Result<()> {
    let uid = cluster.create(node("a", &[]))?["metadata"]["uid"].clone();
    wait_record(cluster, "a", |record| record["nodeUID"] == uid).map(drop)
}

#[test]
fn a_node_renews_until_both_it_and_its_host_are_removed() -> Result<()> {
    let (cluster, approver) =
        gated("{version: 1, hosts: [{name: a, joinUntil: '2999-01-01T00:00:00Z'}]}")?;
    let first = cluster.submit(Csr::client("a"))?.wait_credential()?;
    register(&cluster)?;
    let _never_collected = renew(&cluster, &first)?;
    let second = renew(&cluster, &first)?;
    delete_node(&cluster)?;
    is_denied(&cluster, &second, "there is no Node a")?;
    register(&cluster)?;
    let third = renew(&cluster, &second)?;
    assert!(!has_second_holder(&cluster)?);

    delete_node(&cluster)?;
    drop(approver);
    let _approver = start(&cluster, DEFAULTS)?;
    register(&cluster)?;
    is_denied(&cluster, &third, "its host were removed")
}

#[test]
fn under_admit_an_unknown_host_joins_and_ends_its_predecessors_certificate() -> Result<()> {
    let (cluster, _approver) = gated("{version: 1, client: {unknownHosts: admit}}")?;
    let join = || {
        let request = cluster.submit(Csr::client("a"))?;
        approved(&request, "joins without a host")?;
        let credential = request.wait_credential()?;
        register(&cluster).map(|()| credential)
    };
    let old = join()?;
    stays_pending(&cluster.submit(Csr::client("a"))?, &["node-exists"])?;
    cluster.delete_all(resource::CSRS)?;
    delete_node(&cluster)?;
    let new = join()?;
    is_denied(&cluster, &old, "a later join")?;
    renew(&cluster, &new).map(drop)
}
