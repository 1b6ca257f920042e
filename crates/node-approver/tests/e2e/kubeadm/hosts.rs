//! One host, from being added to being removed.

use std::time::Duration;

use super::*;

const PAGE: &str = "docs/hosts.md";
const COMPROMISE: &str = "docs/compromise.md";
const NAME: &str = "rack1-03";

#[test]
fn a_host_joins_renews_is_replaced_cut_off_and_removed() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm().certificate_lifetime(Duration::from_secs(120)))?;
        let config = json!({"version": 1, "machines": [], "client": {"unknownHosts": "hold"}});
        write("values.yaml", json!({"config": config}))?;
        cluster.sh(&printed("docs/install.md", "helm upgrade --install")?)?;
        cluster.wait_sh("node-approver hosts add cp-1 192.0.2.2")?;
        cluster.sh("node-approver wait cp-1 --timeout 9m")?;

        let machine = cluster.add_machine(NAME, 13)?;
        let command = join(&cluster, &machine, &printed(PAGE, "hosts add")?)?;
        the_token_fetches_the_control_planes_keys(&cluster, &machine, &command)?;
        wait_renewals(&cluster, NAME)?;

        machine.power_off()?;
        for folder in ["/var/lib/kubelet", "/etc/kubernetes"] {
            fs::remove_dir_all(machine.path(folder))?;
        }
        machine.write("/etc/kubernetes/manifests/.keep", "")?;
        machine.power_on()?;
        join(&cluster, &machine, &printed(PAGE, "hosts reopen")?)?;

        cluster.sh(&printed(COMPROMISE, "--reason")?)?;
        only_its_neighbour_renews(&cluster, &machine)?;

        machine.power_off()?;
        cluster.sh(&printed(PAGE, "hosts remove")?)?;
        let left = cluster.sh("kubectl get declaredhosts,secrets -A -o yaml")?;
        assert!(!left.contains(NAME) && !left.contains("system:bootstrap:"), "{left}");
        assert!(cluster.sh("node-approver quarantine")?.contains("incident 4711"));
        cluster.sh(&printed(COMPROMISE, "--lift")?)?;
        the_audit_log_has_it_all(&cluster)
    })
}

/// `commands` print the one that joins.
fn join(cluster: &Kubeadm, machine: &KubeadmMachine, commands: &str) -> Result<String> {
    let command = cluster.sh(commands)?.lines().last().unwrap().to_owned();
    machine.sh(&format!("{command} --skip-phases=preflight"))?;
    cluster.sh(&format!("{} --timeout 9m", printed(PAGE, "wait")?.trim()))?;
    assert_we_admitted(cluster, NAME)?;
    let table = cluster.sh(&format!("kubectl -n node-approver get declaredhost {NAME}"))?;
    assert!(table.contains("Joined"), "{table}");
    cluster.wait_sh(&format!("kubectl describe node {NAME} | grep NodeJoinApproved"))?;
    Ok(command)
}

/// This is the only phase of a control-plane join that needs more of the token than a worker's.
fn the_token_fetches_the_control_planes_keys(
    cluster: &Kubeadm,
    machine: &KubeadmMachine,
    join: &str,
) -> Result<()> {
    let config =
        "kubectl -n kube-system get cm kubeadm-config -o jsonpath={.data.ClusterConfiguration}";
    write("cluster.yaml", cluster.sh(config)?)?;
    let upload = "kubeadm init phase upload-certs --upload-certs --config cluster.yaml | tail -n 1";
    let key = cluster.control_plane.sh(upload)?;
    let phase = join
        .replace("join", "join phase control-plane-prepare download-certs")
        .replace(&format!("--node-name {NAME}"), "--control-plane");
    machine.sh(&format!("{phase} --certificate-key {key}"))?;
    let ca_key = |machine: &KubeadmMachine| machine.sh("cat /etc/kubernetes/pki/ca.key");
    assert_eq!(ca_key(machine)?, ca_key(&cluster.control_plane)?);
    machine.sh("rm /etc/kubernetes/pki/*.key").map(drop)
}

/// The signers of the certificates that the node has had on its own requests.
fn certificates_of(cluster: &Kubeadm, node: &str) -> Result<Vec<Value>> {
    let mut requests = cluster.list(resource::CSRS)?;
    requests.retain(|it| {
        it["spec"]["username"] == format!("system:node:{node}")
            && it["status"]["certificate"].is_string()
    });
    Ok(requests.iter().map(|request| request["spec"]["signerName"].clone()).collect())
}

/// Until it has one more certificate of each kind.
fn wait_renewals(cluster: &Kubeadm, node: &str) -> Result<()> {
    let counts = || {
        let signers = certificates_of(cluster, node)?;
        anyhow::Ok(
            [Csr::CLIENT_SIGNER, Csr::SERVING_SIGNER]
                .map(|kind| signers.iter().filter(|it| *it == kind).count()),
        )
    };
    let before = counts()?;
    wait_within(Duration::from_secs(300), "both renewals", || {
        Ok(counts()?.iter().zip(before).all(|(now, before)| *now > before).then_some(()))
    })
}

fn only_its_neighbour_renews(cluster: &Kubeadm, machine: &KubeadmMachine) -> Result<()> {
    wait_within(Duration::from_secs(300), "the kubelet's renewal to be refused", || {
        let is_refusal = |line: &str| {
            line.contains("kube-apiserver-client-kubelet") && line.contains("is in quarantine")
        };
        Ok(machine.journal().lines().any(is_refusal).then_some(()))
    })?;
    // Requests may still come: once its certificate has expired, the kubelet asks with its token.
    let decided = || {
        let requests = cluster.requests_of(NAME, Csr::CLIENT_SIGNER)?;
        requests.iter().try_fold(0, |count, it| anyhow::Ok(count + usize::from(!it.is_pending()?)))
    };
    let before = decided()?;
    wait_renewals(cluster, "cp-1")?;
    assert_eq!(decided()?, before);
    Ok(())
}

fn the_audit_log_has_it_all(cluster: &Kubeadm) -> Result<()> {
    let log = || cluster.wait_sh("kubectl -n node-approver logs deployment/node-approver").unwrap();
    let mut lines = assert_audit_is_complete(cluster, log)?;
    let summary = cluster.wait_sh(&printed("docs/audit.md", "jq")?)?;
    assert!(
        lines.iter().all(|line| summary.matches(line["serial"].as_str().unwrap()).count() == 1)
    );
    lines.retain(|line| line["node"] == NAME);
    let count = |kind: &str, approver: &str, proof: Value| {
        let wanted = [&json!(kind), &json!(approver), &proof];
        lines.iter().filter(|it| [&it["kind"], &it["approver"], &it["proof"]] == wanted).count()
    };
    let joins = count("client", "node-approver", json!("requester"));
    let renewals = count("client", "node-approver", Value::Null);
    let serving = count("serving", "node-approver", Value::Null);
    assert!(joins == 2 && renewals >= 1 && serving >= 3, "{lines:#?}");
    assert_eq!(joins + renewals + serving, lines.len(), "{lines:#?}");
    Ok(())
}
