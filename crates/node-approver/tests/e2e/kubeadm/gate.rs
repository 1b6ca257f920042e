//! The gate on a cluster whose bindings are as kubeadm leaves them.

use std::time::Duration;

use super::*;

const PAGE: &str = "docs/gate.md";
const SLOW: Duration = Duration::from_secs(600);
const KUBELET_KEY: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

#[test]
fn impostors_and_thieves_get_nothing_until_the_chart_is_removed() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm())?;
        let worker = join_worker(&cluster)?;
        install_as_drafted(&cluster)?;
        let parked = the_impostor_gets_nothing_though_the_bindings_are_restored(&cluster)?;
        a_thief_is_noticed_and_cut_off(&cluster, &worker)?;
        after_the_uninstall_kubeadm_admits_nodes_again(&cluster, &parked)
    })
}

/// The five minutes are real, so this has a cluster to itself.
#[test]
fn a_node_renews_while_the_approver_is_stopped() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm())?;
        write("values.yaml", json!({"config": recipe()?}))?;
        cluster.sh(&printed("docs/install.md", "helm upgrade --install")?)?;
        cluster.sh("kubectl -n node-approver scale deployment node-approver --replicas 0
             kubectl -n node-approver delete pods --all --now")?;
        cluster.wait_gate(true)?;

        let request = start_renewal(&cluster, &cluster.control_plane)?;
        let join = cluster.submit(Csr::client("stranger"))?;
        let age = |request: &Request, at: jiff::Timestamp| -> Result<i64> {
            let created = request.get()?["metadata"]["creationTimestamp"].clone();
            Ok(at.duration_since(serde_json::from_value(created)?).as_secs())
        };
        wait_within(SLOW, "the grace to end", || {
            std::thread::sleep(Duration::from_secs(1));
            Ok((age(&join, jiff::Timestamp::now())? > 300).then_some(()))
        })?;
        // Kubernetes' own next try comes two minutes later.
        for request in [&join, &request] {
            cluster.sh(&format!("kubectl annotate csr {} try=again", request.name))?;
        }
        let approval = request.wait_approved()?;
        assert_eq!(approval["reason"], "AutoApproved");
        assert!(age(&request, serde_json::from_value(approval["lastUpdateTime"].clone())?)? >= 300);
        wait_in_use(&cluster.control_plane, &request)?;
        assert!(join.is_pending()?);
        Ok(())
    })
}

fn install_as_drafted(cluster: &Kubeadm) -> Result<()> {
    let install = printed("docs/install.md", "helm upgrade --install")?;
    write("values.yaml", "{}")?;
    let question = cluster.sh(&install).unwrap_err().to_string();
    assert!(question.contains("kubeadm:node-autoapprove-bootstrap"), "{question}");
    cluster.sh("node-approver config init --helm > values.yaml")?;
    cluster.sh(&install)?;
    cluster.wait_gate(true)?;
    cluster.sh("node-approver wait --all --timeout 5m")?;
    let pods = "kubectl -n node-approver get pods -l app.kubernetes.io/name=node-approver";
    let pods = cluster.sh(&format!("{pods} -o jsonpath='{{..nodeName}}'"))?;
    assert_eq!(pods, "cp-1");
    Ok(())
}

/// Returns its requests in the names of Nodes.
fn the_impostor_gets_nothing_though_the_bindings_are_restored(
    cluster: &Kubeadm,
) -> Result<Vec<Request>> {
    let token = cluster.sh("kubeadm token create")?;
    let impostor = cluster.with_token(token.trim());
    let ask = |node: &str| -> Result<Request> {
        let created = impostor.create(Csr::client(node).object()?)?;
        Ok(cluster.submitted(created["metadata"]["name"].as_str().unwrap()))
    };
    let round = || ["cp-1", "worker-1", "stranger"].map(|node| ask(node).unwrap());
    let before = round();
    cluster.sh("kubectl delete clusterrolebinding kubeadm:node-autoapprove-bootstrap")?;
    let during = round();
    // An upgrade makes the bindings with this code, and restarts the controller manager, which then
    // tries every request again.
    cluster.control_plane.sh(
        "kubeadm init phase bootstrap-token --config /etc/kubeadm.yaml
         ctr -n k8s.io containers ls -q 'labels.\"io.kubernetes.container.name\"==kube-controller-manager' |
           xargs -n1 ctr -n k8s.io tasks kill || true",
    )?;
    let after = round();
    let requests = [before, during, after].concat();
    for request in &requests {
        // Only the log of the controller manager that runs now.
        let log = "kubectl -n kube-system logs kube-controller-manager-cp-1";
        cluster.wait_sh(&format!("{log} | grep '{}.*node-approver-gate'", request.name))?;
        request.wait_reason("")?;
        assert!(request.is_pending()?);
    }
    cluster.sh(&format!("kubeadm token delete {token}"))?;
    Ok(requests.chunks(3).flat_map(|round| round[..2].to_vec()).collect())
}

fn a_thief_is_noticed_and_cut_off(cluster: &Kubeadm, worker: &KubeadmMachine) -> Result<()> {
    let steal = |name: &str, pem: &str| {
        write(&format!("{name}.pem"), pem)?;
        cluster.sh(&format!(
            "kubectl config view --flatten > {name}.conf
             export KUBECONFIG={name}.conf
             kubectl config unset users
             kubectl config set-credentials kubernetes-admin --client-certificate {name}.pem --client-key {name}.pem"
        ))
    };
    steal("copy", &worker.sh(&format!("cat {KUBELET_KEY}"))?)?;
    let renew_with_copy = |name: &str| -> Result<Request> {
        write("request.json", Csr::client("worker-1").named(name).object()?)?;
        cluster.sh("kubectl --kubeconfig copy.conf create --validate=false -f request.json")?;
        Ok(cluster.submitted(name))
    };
    renew_with_copy("first")?.wait_issued()?;
    // The second shows that the node uses what it got for the first.
    renew(cluster, worker)?;
    renew(cluster, worker)?;
    renew_with_copy("second")?;

    let gauge = "curl -s http://192.0.2.2:9292/metrics | grep '^node_approver_second_holders 1'";
    cluster.wait_sh(gauge)?;
    cluster.wait_sh("(node-approver doctor || true) | grep second-holder")?;
    cluster.sh("node-approver quarantine worker-1 --reason 'copied key'")?;
    let refusal = renew_with_copy("third").err().unwrap().to_string();
    assert!(refusal.contains("quarantine"), "{refusal}");
    renew(cluster, &cluster.control_plane)
}

fn after_the_uninstall_kubeadm_admits_nodes_again(
    cluster: &Kubeadm,
    parked: &[Request],
) -> Result<()> {
    cluster.sh(&printed(PAGE, "helm uninstall")?)?;
    for request in parked {
        assert!(request.condition("Denied")?.is_some(), "{}", request.get()?);
    }
    let machine = cluster.add_machine("worker-2", 12)?;
    machine.sh(&cluster.join_command()?)?;
    let join = bootstrap_requests(cluster, "worker-2")?.remove(0);
    assert_eq!(join.wait_approved()?["reason"], "AutoApproved");
    cluster.wait_sh("kubectl get node worker-2").map(drop)
}

fn renew(cluster: &Kubeadm, machine: &KubeadmMachine) -> Result<()> {
    let request = start_renewal(cluster, machine)?;
    assert_eq!(request.wait_approved()?["reason"], "NodeCSRApprove");
    wait_in_use(machine, &request)
}

/// A kubelet renews at once if its certificate is in its kubeconfig, and not in its own folder.
fn start_renewal(cluster: &Kubeadm, machine: &KubeadmMachine) -> Result<Request> {
    let requests = || cluster.requests_of(machine.name(), Csr::CLIENT_SIGNER);
    let known = Vec::from_iter(requests()?.into_iter().map(|request| request.name));
    machine.sh(&format!(
        "systemctl stop kubelet
         kubectl --kubeconfig /etc/kubernetes/kubelet.conf config set-credentials \
           \"$(kubectl --kubeconfig /etc/kubernetes/kubelet.conf config view -o jsonpath='{{.users[0].name}}')\" \
           --embed-certs --client-certificate {KUBELET_KEY} --client-key {KUBELET_KEY}
         rm {KUBELET_KEY}
         systemctl start kubelet"
    ))?;
    try_wait_for("the kubelet to ask", || {
        Ok(requests()?.into_iter().find(|request| !known.contains(&request.name)))
    })
}

fn wait_in_use(machine: &KubeadmMachine, request: &Request) -> Result<()> {
    let certificate = request.wait_issued()?;
    wait_for("the kubelet to store its certificate", || {
        machine.sh(&format!("cat {KUBELET_KEY}")).ok()?.contains(&certificate).then_some(())
    })
}
