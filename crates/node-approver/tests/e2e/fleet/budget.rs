//! A cluster that takes more than its share.

use super::*;

fn overruns(cluster: &str) -> String {
    format!(r#"node_approver_over_budget_total{{cluster="{cluster}",limit="memory"}}"#)
}

fn long_names(seed: usize, count: usize) -> Vec<String> {
    let label = "x".repeat(60);
    (0..count).map(|number| format!("n{seed}-{number}.{label}.{label}.{label}.example")).collect()
}

fn small_fleet() -> Result<(Cluster, Cluster, TempDir, Approver)> {
    let (tenant, neighbour, folder) = (start_workload()?, start_workload()?, tempfile::tempdir()?);
    put(&folder, "tenant", &tenant)?;
    put(&folder, "neighbour", &neighbour)?;
    let fleet = command_for(&folder).arg("--cluster-memory=4").start()?;
    serving(&tenant)?.wait_approved()?;
    Ok((tenant, neighbour, folder, fleet))
}

#[test]
fn a_cluster_that_is_too_large_alone_is_not_served_until_it_shrinks() -> Result<()> {
    let (tenant, neighbour, _folder, fleet) = small_fleet()?;
    let giants = Vec::from_iter((0..16).map(|number| format!("giant-{number}")));
    for (number, giant) in giants.iter().enumerate() {
        let names = long_names(number, 1000);
        tenant.apply(Node::new(giant).addresses(&Vec::from_iter(names.iter().map(|it| &**it))))?;
    }
    let complaint = fleet.wait_log("is not served for now")?;
    assert!(complaint.contains("cluster=tenant") && complaint.contains("--cluster-memory"));
    wait_served(&fleet, "tenant", false)?;
    // An approver inside the cluster could take over.
    wait_lease_free(&tenant, NAMESPACE)?;
    assert!(fleet.metric(&overruns("tenant"))? > 0.0);
    let waiting = serving(&tenant)?;
    serving(&neighbour)?.wait_approved()?;
    assert_eq!(fleet.metric(&overruns("neighbour"))?, 0.0);
    assert!(waiting.is_pending()?);

    giants.iter().try_for_each(|giant| tenant.delete(resource::NODES, giant))?;
    waiting.wait_approved().map(drop)
}

#[test]
fn a_flood_of_requests_does_not_put_a_cluster_over_its_budget() -> Result<()> {
    let (tenant, _neighbour, _folder, fleet) = small_fleet()?;
    for names in (0..30).map(|number| long_names(number, 500)) {
        tenant.submit(Csr::serving("rogue", &Vec::from_iter(names.iter().map(|it| &**it))))?;
    }
    fleet.wait_metric(&series("set_aside_requests_total", "tenant"), |count| count > 0.0)?;
    serving(&tenant)?.wait_approved()?;
    assert_eq!(fleet.metric(&overruns("tenant"))?, 0.0);
    Ok(())
}

#[test]
fn an_object_that_is_too_large_is_not_read() -> Result<()> {
    let (tenant, neighbour, _folder, fleet) = small_fleet()?;
    // In JSON, each of these takes six bytes.
    let owner = json!({"apiVersion": "v1", "kind": "K", "name": "<".repeat(400_000), "uid": "u"});
    tenant.apply(Node::new("giant").with(json!({"metadata": {"ownerReferences": [owner]}})))?;
    assert!(fleet.wait_log("too large for this cluster's budget")?.contains("cluster=tenant"));
    serving(&neighbour)?.wait_approved()?;
    tenant.delete(resource::NODES, "giant")?;
    serving(&tenant)?.wait_approved().map(drop)
}

#[test]
fn large_objects_that_each_fit_do_not_crowd_each_other_out() -> Result<()> {
    let (tenant, folder) = (start_workload()?, tempfile::tempdir()?);
    put(&folder, "tenant", &tenant)?;
    // A node may write this into its Node and its requests. It is 1.2 MB of JSON.
    let owner = json!({"apiVersion": "v1", "kind": "K", "name": "<".repeat(200_000), "uid": "u"});
    let large = json!({"metadata": {"ownerReferences": [owner]}});
    for number in 0..4 {
        tenant.apply(Node::new(&format!("large-{number}")).with(large.clone()))?;
        tenant.submit(Csr::serving("rogue", &["rogue"]).with(large.clone()))?;
    }
    let fleet = command_for(&folder).arg("--cluster-memory=4").start()?;
    serving(&tenant)?.wait_approved()?;
    assert_eq!(fleet.metric(&overruns("tenant"))?, 0.0);
    Ok(())
}
