//! Replicas of one fleet.

use super::*;

/// So many that one replica hardly ever draws them all.
const CLUSTERS: usize = 20;

fn led_by(replica: &Approver) -> Result<Vec<usize>> {
    let metrics = replica.metrics()?;
    let of = |name, number| metrics.get(&series(name, &format!("c{number}")));
    Ok((0..CLUSTERS).filter(|it| of("leader", *it) == Some(1.0)).collect())
}

fn enrol_all(cluster: &Cluster, folder: &TempDir) -> Result<FaultProxy> {
    let (proxy, kubeconfig) = (FaultProxy::start(cluster)?, embedded(&cluster.admin_kubeconfig())?);
    for name in (0..CLUSTERS).map(|number| format!("c{number}")) {
        cluster.create_namespace(&name)?;
        fs::write(folder.path().join(&name), proxy.tenant(&kubeconfig, &name).to_string())?;
    }
    Ok(proxy)
}

#[test]
fn clusters_that_never_finish_starting_keep_no_other_from_it() -> Result<()> {
    let (cluster, folder) = (start_workload()?, tempfile::tempdir()?);
    let proxy = enrol_all(&cluster, &folder)?;
    proxy.inflict(Trouble::Stall, Target::Path("/nodes"));
    let fleet = command_for(&folder).start()?;
    wait_for("all to lead", || (fleet.log().matches("leading").count() >= CLUSTERS).then_some(()))?;
    put(&folder, "well", &cluster)?;
    wait_served(&fleet, "well", true)?;
    wait_served(&fleet, "c0", false)
}

#[test]
fn replicas_share_the_clusters_and_take_those_of_one_that_dies() -> Result<()> {
    let (cluster, folder) = (start_workload()?, tempfile::tempdir()?);
    let _proxy = enrol_all(&cluster, &folder)?;
    let command = command_for(&folder).args([
        "--leader-elect-lease-duration=8s",
        "--leader-elect-renew-deadline=6s",
        "--leader-elect-retry-period=1s",
    ]);
    let first = command.start()?;
    first.wait_metric("node_approver_leader", |led| led == CLUSTERS as f64)?;

    let second = command.start()?;
    second.wait_metric("node_approver_lease_held", |held| held == CLUSTERS as f64)?;
    try_wait_for("each cluster to have one controller, and each replica some", || {
        let (ours, theirs) = (led_by(&first)?, led_by(&second)?);
        let controllers = |replica: &Approver| {
            anyhow::Ok(replica.metrics()?.0.matches("\nnode_approver_unissued_requests{").count())
        };
        let is_shared = (0..CLUSTERS).all(|it| ours.contains(&it) != theirs.contains(&it))
            && (controllers(&first)?, controllers(&second)?) == (ours.len(), theirs.len());
        Ok((is_shared && !ours.is_empty() && !theirs.is_empty()).then_some(()))
    })?;
    first.wait_metric("node_approver_ready", |ready| ready == CLUSTERS as f64)?;

    second.signal(Signal::KILL)?;
    first.wait_metric("node_approver_leader", |led| led == CLUSTERS as f64)?;
    serving(&cluster)?.wait_approved().map(drop)
}

#[test]
fn a_new_token_restarts_nothing() -> Result<()> {
    let (cluster, folder) = (cluster().audit_log().start()?, tempfile::tempdir()?);
    cluster.apply(Node::new("worker").addresses(&NAMES))?;
    cluster.bind_group("cluster-admin", &format!("system:serviceaccounts:{NAMESPACE}"))?;
    let enrol = |name| {
        let account = cluster.service_account(NAMESPACE, name)?;
        anyhow::Ok(fs::write(
            folder.path().join("one"),
            embedded(&account.kubeconfig)?.to_string(),
        )?)
    };
    let holder = || {
        let lease = cluster.get(resource::LEASES.within(NAMESPACE), "node-approver")?;
        anyhow::Ok(lease["spec"]["holderIdentity"].clone())
    };
    enrol("old")?;
    let fleet = command_for(&folder).start()?;
    serving(&cluster)?.wait_approved()?;
    let before = holder()?;

    enrol("new")?;
    try_wait_for("the Lease to be renewed with the new token", || {
        let by_new = |event: &Value| {
            event["user"]["username"].as_str().is_some_and(|user| user.ends_with(":new"))
                && event["objectRef"]["resource"] == "leases"
                && event["verb"] == "update"
        };
        Ok(cluster.audit_events()?.into_iter().find(by_new))
    })?;
    serving(&cluster)?.wait_approved()?;
    assert_eq!(holder()?, before);
    assert_eq!(fleet.log().matches("stopping").count(), 0);
    Ok(())
}
