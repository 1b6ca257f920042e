//! A DeclaredHost's window has a start, is spent once, and can be withdrawn.

use super::*;
use crate::approval::expect::{approved, stays_pending};

/// `a` has joined, and its Node has been deleted.
fn used_host() -> Result<(Cluster, Approver)> {
    let (cluster, approver) = cluster_and_approver()?;
    ends(admin(&cluster, "hosts add a"), 0);
    cluster.submit(Csr::client("a"))?.wait_issued()?;
    cluster.create(crate::approval::stage::node("a", &[]))?;
    wait_record(&cluster, "a", |record| record["client"].is_object())?;
    cluster.delete(resource::NODES, "a")?;
    Ok((cluster, approver))
}

#[test]
fn a_reopened_host_admits_the_machine_that_asks_afterwards() -> Result<()> {
    let (cluster, _approver) = used_host()?;
    let old = cluster.submit(Csr::client("a"))?;
    ends(admin(&cluster, "hosts reopen a"), 0);
    stays_pending(&old, &["request-predates-host"])?;
    approved(&cluster.submit(Csr::client("a"))?, "joins as declared host a")
}

#[test]
fn removing_join_until_shuts_a_reopened_host() -> Result<()> {
    let (cluster, _approver) = used_host()?;
    ends(admin(&cluster, "hosts reopen a"), 0);
    cluster.patch(HOSTS, "a", json!({"spec": {"joinUntil": null}}))?;
    let is_shut = || Ok((cluster.get(HOSTS, "a")?["status"]["state"] == "Joined").then_some(()));
    try_wait_for("its state", is_shut)?;
    stays_pending(&cluster.submit(Csr::client("a"))?, &["host-already-joined"]).map(drop)
}

#[test]
fn a_used_host_that_is_replaced_by_force_stays_shut() -> Result<()> {
    let (cluster, _approver) = used_host()?;
    let spec = cluster.get(HOSTS, "a")?["spec"].clone();
    cluster.delete(HOSTS, "a")?;
    cluster.delete_all(resource::CSRS)?;
    let metadata = json!({"name": "a", "namespace": NAMESPACE});
    cluster.create(json!({"apiVersion": HOSTS.api_version, "kind": HOSTS.kind, "metadata": metadata, "spec": spec}))?;
    stays_pending(&cluster.submit(Csr::client("a"))?, &["host-already-joined"])?;
    ends(admin(&cluster, "hosts reopen a"), 0);
    approved(&cluster.submit(Csr::client("a"))?, "joins as declared host a")
}

#[test]
fn a_first_window_admits_a_kubelet_that_waits_and_says_whose_request_that_is() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let waiting = cluster.submit(Csr::client("a").by(token_holder("abcdef")))?;
    let added = ends(admin(&cluster, "hosts add a"), 0);
    assert_says(&added.stderr, &waiting.name);
    assert_says(&added.stderr, "system:bootstrap:abcdef");
    approved(&waiting, "joins as declared host a")
}
