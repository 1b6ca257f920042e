//! Releases of the chart on clusters that ask more of it.

use super::*;

#[test]
fn releases_of_one_name_coexist_and_the_last_keeps_its_rights() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    let helm = |args: &[&str]| Tool::Helm.run(&[args, &[&kubeconfig]].concat());
    for namespace in [NAMESPACE, "blue", "green"] {
        helm(&["install", "node-approver", CHART, "--create-namespace", "-n", namespace])?;
    }
    for namespace in [NAMESPACE, "blue"] {
        helm(&["uninstall", "node-approver", "-n", namespace, "--no-hooks"])?;
    }
    let account = cluster.service_account("green", "node-approver")?;
    let config = "{version: 1, hosts: [{name: a, joinUntil: '2999-01-01T00:00:00Z'}]}";
    let _approver =
        binary().run(&account.kubeconfig).arg("--namespace=green").config(config).start()?;
    cluster.submit(Csr::client("a"))?.wait_approved().map(drop)
}

#[test]
fn a_viewer_sees_what_an_admin_sees() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    let page = read("docs/operations.md")?;
    let values = crate::documented::yaml_blocks(&page).into_iter().find(|b| b.contains("viewers"));
    install_chart(&cluster, &documents(&values.unwrap())?[0])?;
    let account = cluster.service_account(NAMESPACE, "node-approver")?;
    let _approver = binary().run(&account.kubeconfig).start()?;
    cluster.apply(Machine::openshift("a").addresses(&["a"]))?;
    let request = cluster.submit(Csr::client("stranger"))?;
    request.wait_reason("no-host")?;

    let viewer = Identity::new("someone", &["on-call"]);
    let kubeconfig = cluster.kubeconfig_for(&viewer)?;
    let digits = regex::Regex::new(r"\d+")?;
    for command in ["doctor", "explain"] {
        let seen = [binary().arg(command).kubeconfig(&kubeconfig), cli(&cluster, &[command])];
        let [by_viewer, by_admin] = seen.map(|command| {
            let output = command.output().unwrap();
            digits.replace_all(&(output.stdout + &output.stderr), "0").into_owned()
        });
        assert!(by_admin.contains("stranger"), "{by_admin}");
        assert_eq!(by_viewer, by_admin);
    }
    for right in rights::rights(&cluster, viewer, NAMESPACE)? {
        let reads = ["get ", "list ", "watch "].iter().any(|verb| right.starts_with(verb));
        let is_everyones = right.contains("selfsubject") || right.contains("signingrequests ");
        assert!((reads || is_everyones) && !right.contains("proxy"), "{right}");
    }
    Ok(())
}

#[test]
fn the_quota_admits_critical_pods_where_gke_would_refuse_them() -> Result<()> {
    let critical = json!({
        "scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"],
    });
    let admission = tempfile::NamedTempFile::new()?;
    let configuration = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": {
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration",
            "limitedResources": [{"resource": "pods", "matchScopes": [critical]}],
        }}],
    });
    std::fs::write(&admission, configuration.to_string())?;
    let cluster = cluster()
        .api_server_flag(&format!("--admission-control-config-file={}", admission.path().display()))
        .controller_manager_flag("--controllers=resourcequota")
        .start()?;
    let create_pod_on = |version: &str| {
        let objects = documents(&helm(&["template", "--kube-version", version], &json!({}))?)?;
        for object in objects.iter().filter(|object| object["kind"] != "Deployment") {
            cluster.apply(object.clone())?;
        }
        let spec = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        let metadata = json!({"name": "a", "namespace": NAMESPACE});
        cluster
            .create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
    };
    let refusal = create_pod_on("v1.34.3").unwrap_err();
    assert!(format!("{refusal:#}").contains("insufficient quota"), "{refusal:#}");
    wait_for("the quota", || create_pod_on("v1.34.3-gke.1200").ok().map(drop))
}
