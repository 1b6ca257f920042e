//! Clusters that a folder has kubeconfigs for.

use super::*;

#[test]
fn a_broken_file_in_the_folder_stops_no_other_cluster() -> Result<()> {
    let (a, folder) = (start_workload()?, tempfile::tempdir()?);
    put(&folder, "one.kubeconfig", &a)?;
    fs::write(folder.path().join("broken.yaml"), "clusters: [")?;
    let fleet = command_for(&folder).start()?;
    serving(&a)?.wait_approved()?;
    wait_served(&fleet, "broken", false)
}

#[test]
fn a_cluster_is_taken_over_from_its_own_approver_and_leaves_with_its_file() -> Result<()> {
    let (b, folder) = (start_workload()?, tempfile::tempdir()?);
    let fleet = command_for(&folder).start()?;
    let inside = controller_with(&b, &declared_worker())?.arg("--cluster-name=two").start()?;
    inside.wait_metric(&series("leader", "two"), |leads| leads == 1.0)?;
    put(&folder, "two", &b)?;
    wait_served(&fleet, "two", true)?;
    fleet.wait_metric(&series("lease_held", "two"), |is_held| is_held == 1.0)?;
    assert_eq!(fleet.metric(&series("leader", "two"))?, 0.0);
    inside.stop()?;
    serving(&b)?.wait_approved()?;

    fs::remove_file(folder.path().join("two"))?;
    try_wait_for("the cluster to leave", || {
        Ok((!fleet.metrics()?.0.contains("\"two\"")).then_some(()))
    })
}

#[test]
fn a_file_may_come_to_name_another_cluster() -> Result<()> {
    let (a, c, folder) = (start_workload()?, start_workload()?, tempfile::tempdir()?);
    put(&folder, "one.kubeconfig", &a)?;
    let fleet = command_for(&folder).start()?;
    serving(&a)?.wait_approved()?;

    // In the other cluster, no pod runs to answer a webhook.
    let closed = Port::reserve()?;
    c.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "policy"},
        "webhooks": [{
            "name": "namespaces.policy.example", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": format!("https://{}", closed.address())},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["CREATE"]}],
        }],
    }))?;
    wait_for("the webhook", || c.kubectl(&["create", "ns", "n", "--dry-run=server"]).err())?;
    put(&folder, "one.kubeconfig", &c)?;
    serving(&c)?.wait_approved()?;
    wait_lease_free(&a, NAMESPACE)?;

    c.kill_api_server();
    wait_served(&fleet, "one", false)?;
    fleet.wait_metric(&series("lease_held", "one"), |is_held| is_held == 0.0).map(drop)
}

#[test]
fn a_cluster_that_moves_between_fleets_and_back_has_one_audit_line_for_each_certificate()
-> Result<()> {
    let (a, folders) = (start_workload()?, [tempfile::tempdir()?, tempfile::tempdir()?]);
    let start = |folder| command_for(folder).arg("--audit-log=-").start();
    let fleets = [start(&folders[0])?, start(&folders[1])?];
    for folder in [&folders[0], &folders[1], &folders[0]] {
        put(folder, "one", &a)?;
        serving(&a)?.wait_issued()?;
        assert_audit_is_complete(&a, || fleets[0].log() + &fleets[1].log())?;
        fs::remove_file(folder.path().join("one"))?;
        wait_lease_free(&a, NAMESPACE)?;
    }
    Ok(())
}
