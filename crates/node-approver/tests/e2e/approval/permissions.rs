//! A join window and a person's answer admit one machine, and waive no key.

use super::expect::*;
use super::stage::*;
use crate::support::*;

fn with_machines() -> Result<Cluster> {
    cluster().crds(&[Crd::OpenShiftMachine]).start()
}

fn locked_out(cluster: &Cluster, name: &str) -> Result<Request> {
    cluster.create(node(name, &[]))?;
    cluster.fall_silent(name, hours_from_now(-1))?;
    cluster.submit(Csr::client(name))
}

#[test]
fn a_second_key_for_a_join_is_held() -> Result<()> {
    let cluster = with_machines()?;
    let _approver = start(&cluster, DEFAULTS)?;
    cluster.apply(machine("a", &[]))?;
    cluster.submit(Csr::client("a"))?.wait_issued()?;
    let [second, _] = all_stay_pending(
        &cluster,
        [
            (Csr::client("a"), "still unused after a minute"),
            (Csr::client("a").by(token_holder("others")), "admits one machine"),
        ],
    )?;
    cluster.create(node("a", &[]))?;
    stays_pending(&second, &["node-exists"]).map(drop)
}

#[test]
fn a_used_machine_that_is_moved_does_not_join_again() -> Result<()> {
    let cluster = with_machines()?;
    let approver = start(&cluster, DEFAULTS)?;
    join(&cluster, "a")?;
    cluster.delete_all(resource::CSRS)?;
    let before = wait_record(&cluster, "a", |_| true)?;
    cluster.delete(resource::NODES, "a")?;
    // As the garbage collector does.
    cluster.delete(RECORDS, "node-record-a")?;
    cluster.delete(resource::OPENSHIFT_MACHINES, "m-a")?;
    cluster.apply(machine("a", &[]))?;
    stays_pending(&cluster.submit(Csr::client("a"))?, &["host-already-joined"])?;

    let left = wait_record(&cluster, "a", |record| record["details"]["removed"].is_string())?;
    assert_eq!(left["clientKeys"], before["clientKeys"]);
    assert_eq!(cluster.get(RECORDS, "node-record-a")?["metadata"].get("ownerReferences"), None);
    drop(approver);
    let _approver = start(&cluster, DEFAULTS)?;
    let old = cluster.submit(Csr::client("a"))?;
    let reason = stays_pending(&old, &["host-already-joined"])?;
    cluster.kubectl(&arguments(printed("kubectl annotate", &reason)))?;
    stays_pending(&old, &["request-predates-host", "was reopened only at"])?;
    approved(&cluster.submit(Csr::client("a"))?, "joins as")
}

#[test]
fn an_answer_to_recover_admits_one_requester() -> Result<()> {
    let cluster = cluster().start()?;
    let own = locked_out(&cluster, "a")?;
    locked_out(&cluster, "marker")?.delete()?;
    let _recover = cli(&cluster, &["recover", "--yes", "a", "marker"]).spawn()?;
    own.wait_issued()?;
    let other = cluster.submit(Csr::client("a").by(token_holder("others")))?;
    // The command takes requests in their order, so it has decided the other by the second of these.
    cluster.submit(Csr::client("marker"))?.wait_issued()?;
    assert!(other.is_pending()?);
    Ok(())
}

#[test]
fn a_person_overrules_a_hosts_requester_but_never_its_keys() -> Result<()> {
    let cluster = with_machines()?;
    let key = NodeDisk::new()?.ssh_key("ed25519")?;
    cluster.apply(machine("keyed", &[]).annotation("node-approver/keys", &key))?;
    cluster.apply(machine("failed", &[]).annotation("node-approver/keys", &key).phase("Failed"))?;
    cluster.apply(
        machine("a", &[]).annotation("node-approver/requester", "system:bootstrap:expire"),
    )?;
    let [own, keyed, failed] = ["a", "keyed", "failed"].map(|it| locked_out(&cluster, it).unwrap());

    let all = ["recover", "--yes", "--timeout=3s", "keyed", "failed"];
    let rules = json!([
        {"apiGroups": ["", "coordination.k8s.io", "networking.k8s.io", "certificates.k8s.io", "apps"], "resources": ["*"], "verbs": ["*"]},
    ]);
    cluster.grant("without-machines", "alice", None, rules)?;
    let alice = cluster.kubeconfig_for(&Identity::new("alice", &[]))?;
    wait_for("the grant", || {
        cluster.impersonating(Identity::new("alice", &[])).list(resource::NODES).ok()
    })?;
    for command in [cli(&cluster, &all), binary().args(all).kubeconfig(&alice)] {
        let output = command.output()?;
        assert!(keyed.is_pending()? && failed.is_pending()?, "{output:#?}");
        assert_ne!(output.code, Some(0));
    }

    let recover = recovering(&cluster, "a")?;
    approved(&own, "recovery confirmed")?;
    recover.wait_log("has a requester of its own").map(drop)
}
