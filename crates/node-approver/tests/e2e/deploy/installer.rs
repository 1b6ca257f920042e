//! Where `config init --helm` and the chart want the agent's installer, and where they allow it.

use super::*;

const DAEMON_SETS: Resource = Resource::new("apps/v1", "DaemonSet").within(NAMESPACE);

#[test]
fn the_draft_installs_the_agent_where_it_can_run_and_else_says_why_not() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let node = |name, os: &str, kubelet: &str| {
        let info = json!({"osImage": os, "kubeletVersion": kubelet});
        Node::new(name).with(json!({"status": {"nodeInfo": info}}))
    };
    let talos = || node("a", "Talos (v1.11.2)", "v1.34.1");
    let debian = || node("b", "Debian GNU/Linux 13", "v1.34.1");
    for (nodes, why_not) in [
        (vec![debian()], None),
        (vec![talos(), debian()], None),
        (vec![talos()], Some("no systemd unit")),
        (vec![node("a", "Debian GNU/Linux 13", "v1.34.1+k3s1")], Some("its own way")),
        (vec![debian().provider_id("aws:///b")], Some("a provider runs the control plane")),
    ] {
        cluster.delete_all(resource::NODES)?;
        nodes.into_iter().try_for_each(|node| cluster.create(node).map(drop))?;
        let drafted = cli(&cluster, &["config", "init", "--helm"]).output()?;
        let values = documents(&drafted.stdout)?.remove(0);
        assert_eq!(values["agent"]["install"], why_not.is_none(), "{drafted:?}");
        assert_eq!(values["config"]["recovery"]["withProof"] == true, why_not.is_none());
        assert!(
            why_not.is_none_or(|it| drafted.stdout.contains(it) && drafted.stderr.contains(it))
        );
        assert_eq!(helm(&["template"], &values)?.contains("kind: DaemonSet"), why_not.is_none());
    }
    Ok(())
}

#[test]
fn the_install_stops_where_pod_security_would_refuse_the_installer() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    cluster.create_namespace(NAMESPACE)?;
    let label = "pod-security.kubernetes.io/enforce=baseline";
    cluster.kubectl(&["label", "namespace", NAMESPACE, label])?;
    let values = json!({"agent": {"install": true}});
    let error = format!("{:#}", install_chart(&cluster, &values).unwrap_err());
    let remedy = error.split_once("Allow them: kubectl ").unwrap().1.lines().next().unwrap();
    cluster.kubectl(&Vec::from_iter(remedy.split_whitespace()))?;
    install_chart(&cluster, &values)?;

    let pod = &cluster.get(DAEMON_SETS, "node-approver-installer")?["spec"]["template"]["spec"];
    let context = &pod["containers"][0]["securityContext"];
    assert_eq!(context["capabilities"], json!({"drop": ["ALL"], "add": ["SYS_CHROOT"]}));
    assert!(context["privileged"].is_null() && pod["automountServiceAccountToken"] == false);
    Ok(())
}

#[test]
fn on_openshift_the_installer_alone_may_be_privileged() -> Result<()> {
    let values = json!({"agent": {"install": true}, "openshift": true});
    let mut objects = documents(&helm(&["template"], &values)?)?;
    let role = objects.iter().find(|it| it["rules"][0]["resourceNames"] == json!(["privileged"]));
    let name = role.unwrap()["metadata"]["name"].clone();
    objects.retain(|it| it["roleRef"]["name"] == name);
    let account = json!({"kind": "ServiceAccount", "name": "node-approver-installer", "namespace": NAMESPACE});
    assert_eq!(of_kind(&objects, "RoleBinding")["subjects"], json!([account]));
    Ok(())
}
