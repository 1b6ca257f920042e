//! `quarantine` succeeds only once the approver and the admission policy obey it.

use super::*;

const LEADER: &str = "node_approver_leader";
const NOT_OBEYED: &str = "would not be obeyed";

fn asks(cluster: &Cluster) -> Result<Request> {
    cluster.submit(Csr::serving("filed", &["filed"]))
}

#[test]
fn it_waits_for_the_leader_and_for_the_policy() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let approver = controller(&cluster)?.arg("--leader-elect-lease-duration=10m").start()?;
    wait_published(&cluster)?;
    // This person may not impersonate the node.
    let rights = ["configmaps", "validatingadmissionpolicies", "validatingadmissionpolicybindings"];
    for (line, may_ask) in [("quarantine filed", false), ("quarantine --lift filed", true)] {
        let command = limited(&cluster, &rights, line)?;
        approver.signal(Signal::STOP)?;
        assert_says(&ends(command.clone().arg("--request-timeout=5s"), 1).stdout, NOT_OBEYED);
        approver.signal(Signal::CONT)?;
        assert_says(&ends(command, 0).stdout, "has confirmed");
        assert_eq!(asks(&cluster).is_ok(), may_ask);
    }

    approver.stop()?;
    for (line, may_ask) in [("quarantine filed", false), ("quarantine --lift filed", true)] {
        let said = ends(admin(&cluster, line), 0).stdout;
        assert_eq!(asks(&cluster).is_ok(), may_ask);
        assert_says(&said, "No approver is running");
    }
    Ok(())
}

#[test]
fn a_leader_is_alive_by_the_api_servers_clock() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    cluster.create_namespace(NAMESPACE)?;
    let lease = |seconds| {
        cluster.apply(json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"namespace": NAMESPACE, "name": "node-approver"},
            "spec": {
                "holderIdentity": "slow", "leaseDurationSeconds": seconds,
                "renewTime": "2020-01-01T00:00:00.000000Z",
            },
        }))
    };
    lease(600)?;
    assert_says(&ends(admin(&cluster, "quarantine q --request-timeout=3s"), 1).stdout, NOT_OBEYED);
    lease(1)?;
    assert_says(&ends(admin(&cluster, "quarantine q"), 0).stdout, "No approver is running");
    Ok(())
}

#[test]
fn a_standby_lists_the_quarantines_before_it_approves() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let command = controller_with(&cluster, "{version: 1, machines: [], hosts: [{name: filed}]}")?;
    cluster.apply(Node::new("filed"))?;
    let leader = command.start()?;
    leader.wait_metric(LEADER, |leads| leads == 1.0)?;
    let standby = command.start()?;
    standby.wait_log("standing by")?;

    // Its watch goes on, so that only a new list can fail.
    let roles = Resource::new("rbac.authorization.k8s.io/v1", "Role").within(NAMESPACE);
    let rules = cluster.get(roles, "node-approver")?["rules"].clone();
    let fewer = rules.to_string().replace(r#""list","watch","create""#, r#""watch","create""#);
    cluster.patch(roles, "node-approver", json!({"rules": fewer.parse::<Value>()?}))?;
    leader.stop()?;
    let request = asks(&cluster)?;
    try_wait_for("a verdict", || {
        Ok((request.is_approved()? || request.reason()?.is_some()).then_some(()))
    })?;
    assert!(request.is_pending()?);
    cluster.patch(roles, "node-approver", json!({"rules": rules}))?;
    request.wait_approved().map(drop)
}

#[test]
fn a_fleet_confirms_it() -> Result<()> {
    let (cluster, folder) = (cluster().signer_off().start()?, tempfile::tempdir()?);
    std::fs::copy(cluster.admin_kubeconfig(), folder.path().join("prod"))?;
    let fleet = binary().args(["fleet", "--listen", "{listen}", "--kubeconfig-dir"]);
    let _fleet = fleet.arg(folder.path()).start()?;
    wait_published(&cluster)?;
    assert_says(&ends(admin(&cluster, "quarantine q"), 0).stdout, "has confirmed");
    Ok(())
}

#[test]
fn it_fails_under_a_role_without_config_maps() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let account = cluster.service_account("kube-system", "kubelet-csr-approver")?;
    let resources = ["certificatesigningrequests", "nodes", "leases"];
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]);
    cluster.grant("original", &account.identity().user, None, rules)?;
    let drop_in = binary()
        .alias("kubelet-csr-approver")
        .args(["-leader-election", "-metrics-bind-address", "{listen}"])
        .arg("-health-probe-bind-address=0")
        .env("KUBECONFIG", &account.kubeconfig)
        .start()?;
    drop_in.wait_metric(LEADER, |leads| leads == 1.0)?;
    let command = admin(&cluster, "quarantine q --namespace kube-system --request-timeout=3s");
    assert_says(&ends(command.clone(), 1).stdout, NOT_OBEYED);
    // Nor would it when it starts again.
    drop_in.stop()?;
    assert_says(&ends(command, 1).stdout, NOT_OBEYED);
    Ok(())
}
