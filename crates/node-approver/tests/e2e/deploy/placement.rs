//! The pod's token can approve any node, so it stays on the control plane where there is one.

use super::scheduling::{run_pods_until, start_scheduler};
use super::*;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

fn start() -> Result<(Cluster, Process)> {
    let controllers = "--controllers=deployment,replicaset,disruption";
    let cluster = cluster().controller_manager_flag(controllers).start()?;
    let scheduler = start_scheduler(&cluster)?;
    Ok((cluster, scheduler))
}

fn add_node(cluster: &Cluster, name: &str, label: &str) -> Result<()> {
    let room = json!({"cpu": "1", "memory": "1Gi", "pods": "10"});
    let labels = json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": name, label: ""});
    let node = Node::new(name).with(json!({
        "metadata": {"labels": labels}, "status": {"capacity": room, "allocatable": room},
    }));
    cluster.create(node).map(drop)
}

/// Waits until all of the Deployment's pods run, and returns their nodes.
fn settle(cluster: &Cluster) -> Result<Vec<String>> {
    let deployments = Resource::new("apps/v1", "Deployment").within(NAMESPACE);
    let spec = &cluster.get(deployments, "node-approver")?["spec"];
    let image = spec["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
    let tag = image.rsplit(':').next().unwrap();
    let pods = run_pods_until(cluster, |ready| {
        ready.len() == spec["replicas"] && ready.iter().all(|pod| pod.ends_with(tag))
    })?;
    Ok(pods.iter().map(|pod| pod.split(' ').next().unwrap().to_owned()).collect())
}

fn drain(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.kubectl(&["cordon", node])?;
    for pod in cluster.list(PODS.within(NAMESPACE))? {
        let name = pod["metadata"]["name"].as_str().unwrap();
        let path = PODS.within(NAMESPACE).path_of(name) + "/eviction";
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        if pod["spec"]["nodeName"] == node {
            wait_for("the eviction", || cluster.request("POST", &path, Some(&eviction)).ok())?;
        }
    }
    Ok(())
}

/// No worker takes the pod even while the control plane cannot.
fn a_drain_moves_nothing_to_a_worker(cluster: &Cluster) -> Result<()> {
    assert_eq!(settle(cluster)?, ["cp-1"]);
    drain(cluster, "cp-1")?;
    let replacement = try_wait_for("the scheduler to judge the replacement", || {
        let is_judged = |pod: &Value| {
            pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["conditions"].is_array()
        };
        Ok(cluster.list(PODS.within(NAMESPACE))?.into_iter().find(is_judged))
    })?;
    assert_eq!(replacement["spec"]["nodeName"], Value::Null);
    cluster.kubectl(&["uncordon", "cp-1"])?;
    assert_eq!(settle(cluster)?, ["cp-1"]);
    Ok(())
}

fn add_one_control_plane_node_and_two_workers(cluster: &Cluster) -> Result<()> {
    add_node(cluster, "cp-1", CONTROL_PLANE)?;
    ["worker-1", "worker-2"].iter().try_for_each(|name| add_node(cluster, name, "worker"))
}

#[test]
fn no_pod_of_a_release_runs_on_a_worker_stays_pending_or_blocks_a_drain() -> Result<()> {
    let (cluster, _scheduler) = start()?;
    add_one_control_plane_node_and_two_workers(&cluster)?;
    // The second is what `--reuse-values` carries over from a release whose default that was.
    for (tag, mut values) in
        [("a", json!({})), ("b", json!({"replicas": 2})), ("c", json!({"mode": "fleet"}))]
    {
        values["image"] = json!({"tag": tag});
        install_chart(&cluster, &values)?;
        a_drain_moves_nothing_to_a_worker(&cluster)?;
    }

    add_node(&cluster, "cp-2", CONTROL_PLANE)?;
    add_node(&cluster, "cp-3", "node-role.kubernetes.io/master")?;
    install_chart(&cluster, &json!({"preflight": {"enabled": true}}))?;
    for node in ["cp-1", "cp-2", "cp-3"] {
        settle(&cluster)?;
        drain(&cluster, node)?;
        let nodes = settle(&cluster)?;
        assert!(nodes.len() == 2 && nodes.iter().all(|it| it.starts_with("cp-")), "{nodes:?}");
        cluster.kubectl(&["uncordon", node])?;
    }

    let deployments = Resource::new("apps/v1", "Deployment").within(NAMESPACE);
    let deployment = cluster.get(deployments, "node-approver")?;
    let hooks = documents(&helm_on(&cluster, &["get", "hooks", "node-approver"])?)?;
    for pod in [of_kind(&hooks, "Pod"), &of_kind(&hooks, "Job")["spec"]["template"]] {
        assert_eq!(pod["spec"]["affinity"], deployment["spec"]["template"]["spec"]["affinity"]);
    }
    Ok(())
}

#[test]
fn the_plain_manifests_keep_off_workers_too() -> Result<()> {
    let (cluster, _scheduler) = start()?;
    add_one_control_plane_node_and_two_workers(&cluster)?;
    cluster.kubectl(&["apply", "-f", &path("deploy/manifests/kubernetes.yaml")])?;
    a_drain_moves_nothing_to_a_worker(&cluster)
}

#[test]
fn pods_run_where_the_control_plane_has_no_nodes_or_the_operator_chooses() -> Result<()> {
    let (cluster, _scheduler) = start()?;
    add_node(&cluster, "aks-1", "kubernetes.azure.com/cluster")?;
    let manifest = path("deploy/manifests/kubernetes.yaml");
    cluster.kubectl(&["apply", "-f", &manifest])?;
    assert_eq!(settle(&cluster)?, ["aks-1"]);

    let (cluster, _scheduler) = start()?;
    ["a", "b"].iter().try_for_each(|name| add_node(&cluster, name, "unheard-of.example/pool"))?;
    install_chart(&cluster, &json!({}))?;
    assert_eq!(settle(&cluster)?, ["a", "b"]);

    add_node(&cluster, "cp-1", CONTROL_PLANE)?;
    let selector = json!({"unheard-of.example/pool": ""});
    install_chart(&cluster, &json!({"nodeSelector": selector, "image": {"tag": "chosen"}}))?;
    assert_eq!(settle(&cluster)?, ["a", "b"]);
    Ok(())
}
