//! Installing, reconfiguring and upgrading with Helm.

use super::*;

const PODS: Resource = Resource::new("v1", "Pod").within(NAMESPACE);
const PREFLIGHT: &str = "node-approver-preflight";

#[test]
fn the_chart_is_installed_upgraded_and_reconfigured() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm())?;
        let mut values = json!({"config": recipe()?});
        the_install_makes_logs_work(&cluster, &values)?;
        on_one_node_a_release_that_cannot_start_changes_nothing(&cluster)?;
        the_upgrade_keeps_the_image(&cluster, &[&cluster.control_plane], "7.0.0")?;

        let worker = join_worker(&cluster)?;
        assert_we_admitted(&cluster, "worker-1")?;
        start_pod(&cluster, "worker-1")?;
        wait_logs_and_exec_work(&cluster, "worker-1")?;
        push(&worker, "7.0.0")?;
        let pods = cluster.sh("kubectl -n node-approver get pods -o jsonpath='{..nodeName}'")?;
        assert_eq!(pods, "cp-1");
        cluster.sh("kubectl label node worker-1 node-role.kubernetes.io/control-plane=")?;
        cluster.sh(&upgrade()?)?;
        wait_ready(&cluster, 2, "7.0.0")?;

        a_new_configuration_reaches_the_running_pods(&cluster, &mut values)?;
        on_two_nodes_a_pod_outlasts_a_failed_rollout(&cluster)?;
        the_upgrade_keeps_the_image(&cluster, &[&cluster.control_plane, &worker], "9.0.0")
    })
}

fn install(cluster: &Kubeadm, values: &Value) -> Result<()> {
    write("values.yaml", values)?;
    cluster.sh(&printed("docs/install.md", "helm upgrade --install")?).map(drop)
}

fn the_install_makes_logs_work(cluster: &Kubeadm, values: &Value) -> Result<()> {
    start_pod(cluster, "cp-1")?;
    wait_logs_fail(cluster, "cp-1")?;
    install(cluster, values)?;
    wait_logs_and_exec_work(cluster, "cp-1")?;
    cluster.wait_sh("node-approver doctor").map(drop)
}

fn on_one_node_a_release_that_cannot_start_changes_nothing(cluster: &Kubeadm) -> Result<()> {
    let before = wait_ready(cluster, 1, VERSION)?;
    let release = "kubectl -n node-approver get deploy/node-approver cm/node-approver-config -o \
                   jsonpath='{.items[*].spec} {.items[*].data}'";
    let objects = cluster.sh(release)?;
    for (flag, cause) in [
        ("image.tag=absent", "ErrImagePull|ImagePullBackOff"),
        ("config.hots=typo", "unknown key"),
        // The kubelet's.
        ("port=10250", "cannot listen"),
    ] {
        let failure = cluster.sh(&format!("{} --timeout 5s --set {flag}", helm_upgrade()?));
        assert!(failure.unwrap_err().to_string().contains("pre-upgrade hooks failed"), "{flag}");
        let describe = printed("docs/upgrade.md", "describe pod")?;
        cluster.wait_sh(&format!("{} | grep -E '{cause}'", describe.trim()))?;
        assert_eq!(cluster.sh(release)?, objects);
        assert_eq!(wait_ready(cluster, 1, VERSION)?, before);
        assert_approves(cluster)?;
        // The next attempt would do this itself, but not within the shortened time.
        cluster.sh(&format!("kubectl -n node-approver delete pod {PREFLIGHT} --now"))?;
    }
    cluster.sh(&printed("docs/upgrade.md", "manifests/preflight.yaml")?).map(drop)
}

fn the_upgrade_keeps_the_image(
    cluster: &Kubeadm,
    machines: &[&KubeadmMachine],
    version: &str,
) -> Result<()> {
    machines.iter().try_for_each(|machine| push(machine, version))?;
    release(cluster, version)?;
    cluster.sh(&upgrade()?)?;
    wait_ready(cluster, machines.len(), version)?;
    assert!(cluster.find(PODS, PREFLIGHT)?.is_none());
    assert_approves(cluster)
}

fn a_new_configuration_reaches_the_running_pods(
    cluster: &Kubeadm,
    values: &mut Value,
) -> Result<()> {
    let before = wait_ready(cluster, 2, "7.0.0")?;
    let request = cluster.submit(Csr::client("worker-2"))?;
    request.wait_reason("worker-2")?;
    let until = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(2);
    let host = json!({"name": "worker-2", "joinUntil": until});
    values["config"]["hosts"].as_array_mut().unwrap().push(host);
    install(cluster, values)?;
    request.wait_issued()?;
    assert_eq!(wait_ready(cluster, 2, "7.0.0")?, before);
    Ok(())
}

/// Even without the preflight.
fn on_two_nodes_a_pod_outlasts_a_failed_rollout(cluster: &Kubeadm) -> Result<()> {
    release(cluster, "8.0.0")?;
    cluster.sh(&format!("{} --no-hooks", helm_upgrade()?))?;
    cluster.wait_sh("kubectl -n node-approver get pods | grep -E 'ErrImagePull|ImagePullBack'")?;
    wait_ready(cluster, 1, "7.0.0")?;
    assert_approves(cluster)?;
    cluster.sh("helm rollback node-approver --namespace node-approver")?;
    wait_ready(cluster, 2, "7.0.0").map(drop)
}

/// The cluster stands in for the other one too. The pods have no right in it but by that file.
#[test]
fn the_other_modes_serve_by_a_kubeconfig() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm())?;
        let config = recipe()?;
        cluster.create_namespace(NAMESPACE)?;
        cluster.sh("kubectl create namespace outside
             kubectl config view --flatten > prod.conf
             kubectl --namespace outside create secret generic prod --from-file value=prod.conf")?;
        for mode in ["hosted", "fleet"] {
            let image = json!({"repository": PUSHED});
            write(
                "values.yaml",
                json!({"mode": mode, mode: {"secretName": "prod"}, "image": image, "config": config}),
            )?;
            cluster.sh("helm install node-approver deploy/helm/node-approver --namespace outside --values values.yaml --wait")?;
            assert_approves(&cluster)?;
            cluster.wait_gate(mode == "fleet")?;
            cluster.sh("helm uninstall node-approver --namespace outside
                 kubectl --namespace outside delete pods --all")?;
            cluster.wait_gate(false)?;
        }
        Ok(())
    })
}

/// Turns the chart into that of a later release.
fn release(cluster: &Kubeadm, version: &str) -> Result<()> {
    let edit = format!("s/^appVersion:.*/appVersion: {version}/");
    cluster.sh(&format!("sed -i '{edit}' deploy/helm/node-approver/Chart.yaml")).map(drop)
}

fn upgrade() -> Result<String> {
    printed("docs/upgrade.md", "helm upgrade")
}

fn helm_upgrade() -> Result<String> {
    Ok(upgrade()?.lines().next().unwrap().to_owned())
}

fn assert_approves(cluster: &Kubeadm) -> Result<()> {
    cluster.submit(Csr::serving("cp-1", &["cp-1", "192.0.2.2"]))?.wait_approved().map(drop)
}

/// Waits until just `count` pods are ready, all of this version, and returns their containers' ids.
fn wait_ready(cluster: &Kubeadm, count: usize, version: &str) -> Result<Vec<Value>> {
    try_wait_for(&format!("{count} ready pods of {version}"), || {
        let mut pods = cluster.list(PODS)?;
        pods.retain(|pod| {
            pod["status"]["containerStatuses"][0]["ready"] == true
                && pod["metadata"]["deletionTimestamp"].is_null()
        });
        let image = format!("{PUSHED}:{version}");
        let are_all = pods.iter().all(|pod| pod["spec"]["containers"][0]["image"] == image);
        let ids = pods.iter().map(|p| p["status"]["containerStatuses"][0]["containerID"].clone());
        Ok((pods.len() == count && are_all).then(|| ids.collect()))
    })
}
