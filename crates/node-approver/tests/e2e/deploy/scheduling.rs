//! The chart's Deployment under the real scheduler and controllers. The test plays the kubelet.

use super::*;

/// What a node may bear before its network and its cloud provider have come up.
pub const TAINTS: [&str; 5] = [
    "node-role.kubernetes.io/control-plane",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
];

#[test]
fn pods_schedule_on_tainted_nodes_and_a_rollout_finishes_on_one_node() -> Result<()> {
    let cluster =
        cluster().controller_manager_flag("--controllers=deployment,replicaset").start()?;
    let _scheduler = start_scheduler(&cluster)?;
    let run_pods_until =
        |cluster, expected: &[&str]| run_pods_until(cluster, |ready| ready == expected).map(drop);

    add_tainted_node(&cluster, "a")?;
    enforce_pod_security(&cluster, "privileged")?;
    install_chart(&cluster, &json!({"replicas": 2, "image": {"tag": "old"}}))?;
    run_pods_until(&cluster, &["a old"])?;

    // The old pod holds the only node's port, and the second replica never gets one.
    install_chart(&cluster, &json!({"replicas": 2, "image": {"tag": "new"}}))?;
    run_pods_until(&cluster, &["a new"])?;
    add_tainted_node(&cluster, "b")?;
    run_pods_until(&cluster, &["a new", "b new"])?;

    enforce_pod_security(&cluster, "restricted")?;
    let values = json!({"replicas": 2, "image": {"tag": "confined"}, "hostNetwork": false,
        "nodeSelector": {"kubernetes.io/hostname": "a"}});
    install_chart(&cluster, &values)?;
    run_pods_until(&cluster, &["a confined", "a confined"])
}

pub fn start_scheduler(cluster: &Cluster) -> Result<Process> {
    let mut scheduler = Tool::KubeScheduler.command()?;
    scheduler.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"]);
    let log = cluster.dir().join("kube-scheduler.log");
    Process::spawn(scheduler.arg(cluster.admin_kubeconfig()), &log)
}

fn add_tainted_node(cluster: &Cluster, name: &str) -> Result<()> {
    let room = json!({"cpu": "1", "memory": "1Gi", "pods": "10"});
    let node = Node::new(name).with(json!({
        "metadata": {"labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}},
        "spec": {"taints": TAINTS.map(|key| json!({"key": key, "effect": "NoSchedule"}))},
        "status": {"capacity": room, "allocatable": room},
    }));
    cluster.create(node).map(drop)
}

fn enforce_pod_security(cluster: &Cluster, level: &str) -> Result<()> {
    let label = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    cluster.patch(resource::NAMESPACES, NAMESPACE, label).map(drop)
}

/// Starts and ends scheduled pods until the ready ones, each as `NODE TAG`, are accepted.
pub fn run_pods_until(
    cluster: &Cluster,
    accept: impl Fn(&[String]) -> bool,
) -> Result<Vec<String>> {
    let pods = PODS.within(NAMESPACE);
    try_wait_for("the pods", || {
        let mut ready = Vec::new();
        for pod in cluster.list(pods)? {
            let Some(node) = pod["spec"]["nodeName"].as_str() else { continue };
            let name = pod["metadata"]["name"].as_str().unwrap();
            if pod["metadata"]["deletionTimestamp"].is_string() {
                let at_once = format!("{}?gracePeriodSeconds=0", pods.path_of(name));
                cluster.request("DELETE", &at_once, None)?;
            } else if pod["status"]["phase"] == "Running" {
                let image = pod["spec"]["containers"][0]["image"].as_str().unwrap();
                ready.push(format!("{node} {}", image.rsplit_once(':').unwrap().1));
            } else {
                let conditions = json!([{"type": "Ready", "status": "True"}]);
                let status = json!({"phase": "Running", "conditions": conditions});
                cluster.patch_status(pods, name, status)?;
            }
        }
        ready.sort();
        Ok(accept(&ready).then_some(ready))
    })
}
