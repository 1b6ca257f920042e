//! Started as `machine-approver`, in that program's Deployments and with its rights.

use super::egress::by_host_subnet;
use super::expect::*;
use super::stage::*;
use crate::support::*;

pub const HOME: &str = "openshift-cluster-machine-approver";
pub const LEASE: &str = "cluster-machine-approver-leader";
pub const RECORDS_ROLE: &str = include_str!("../../../../../deploy/openshift/records.yaml");
pub const READ: [&str; 3] = ["get", "list", "watch"];

pub fn machine_approver(kubeconfig_of_pod: &std::path::Path) -> ApproverCommand {
    (binary().alias("machine-approver"))
        .env("KUBECONFIG", kubeconfig_of_pod)
        .env("METRICS_PORT", "{port}")
        .env("METRICS_BIND_ADDRESS", "127.0.0.1")
}

fn joining(node: &str) -> Csr {
    Csr::client(node).by(Identity::openshift_bootstrapper())
}

pub fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}

/// The rights that OpenShift gives machine-approver, and no more. Its Lease is in `home`.
pub fn incumbents_account(cluster: &Cluster, home: &str) -> Result<ServiceAccount> {
    let account = cluster.service_account(home, "machine-approver-sa")?;
    let mut approve = rule("certificates.k8s.io", "signers", &["approve"]);
    approve["resourceNames"] = json!([Csr::CLIENT_SIGNER, Csr::SERVING_SIGNER]);
    let everywhere = json!([
        rule("certificates.k8s.io", "certificatesigningrequests", &READ),
        rule("certificates.k8s.io", "certificatesigningrequests/approval", &["update"]),
        approve,
        rule("", "nodes", &READ),
        rule("", "configmaps", &READ),
        rule("machine.openshift.io", "machines", &READ),
        rule("config.openshift.io", "clusteroperators", &["get", "list", "watch", "create"]),
        rule("config.openshift.io", "clusteroperators/status", &["update"]),
        rule("config.openshift.io", "networks", &["get"]),
        rule("network.openshift.io", "hostsubnets", &["get"]),
        rule("authentication.k8s.io", "tokenreviews", &["create"]),
        rule("authorization.k8s.io", "subjectaccessreviews", &["create"]),
        rule("config.openshift.io", "apiservers", &READ),
    ]);
    let at_home = json!([
        rule("coordination.k8s.io", "leases", &["get", "create", "update", "delete"]),
        rule("", "events", &["create"]),
    ]);
    let user = account.identity().user;
    cluster.grant("machine-approver", &user, None, everywhere)?;
    cluster.grant("machine-approver", &user, Some(home), at_home)?;
    Ok(account)
}

/// A cluster with OpenShift's APIs and three Machines, and the command of its Deployment.
fn openshift() -> Result<(Cluster, ApproverCommand)> {
    let crds =
        [Crd::OpenShiftMachine, Crd::ClusterOperator, Crd::HostSubnet, Crd::Network, Crd::EgressIp];
    let cluster = cluster().crds(&crds).start()?;
    cluster.apply(json!({
        "apiVersion": "config.openshift.io/v1", "kind": "Network", "metadata": {"name": "cluster"},
        "spec": {"serviceNetwork": ["172.30.0.0/16"]},
    }))?;
    let command = machine_approver(&incumbents_account(&cluster, HOME)?.kubeconfig)
        .args(["--config=/nonexistent/config.yaml", "-v=2", "--logtostderr", "--leader-elect=true"])
        .args(["--leader-elect-lease-duration=137s", "--leader-elect-renew-deadline=107s"])
        .args([
            "--leader-elect-retry-period=26s",
            "--api-group-version=machine.openshift.io/v1beta1",
        ])
        .arg(format!("--leader-elect-resource-namespace={HOME}"))
        .arg("--max-concurrent-reconciles=10")
        .env("RELEASE_VERSION", "4.22.0");

    for name in ["a", "b", "c"] {
        cluster.apply(machine(name, &["172.30.0.1"]))?;
    }
    Ok((cluster, command))
}

#[test]
fn nodes_join_through_openshifts_bootstrapper() -> Result<()> {
    let (cluster, command) = openshift()?;
    let approver = command.start()?;
    approved(&cluster.submit(joining("a"))?, "/m-a")?;
    cluster.create(node("a", &[]))?;
    approved(&cluster.submit(Csr::serving("a", &["a"]))?, "/m-a")?;
    let expected = [
        (Csr::client("b"), "wrong-requester"),
        (joining("stray"), "no-host"),
        (Csr::serving("a", &["172.30.0.1"]), "protected-name"),
    ];
    all_stay_pending(&cluster, expected)?;
    let metrics = approver.metrics()?;
    assert_eq!(metrics.get("mapi_current_pending_csr"), Some(2.0));
    assert_eq!(metrics.get("mapi_max_pending_csr"), Some(103.0));
    assert_eq!(metrics.get("node_approver_write_errors_total"), Some(0.0));
    let mut sources = metrics.samples().filter(|(series, _)| series.contains("source_healthy"));
    assert!(sources.all(|(_, healthy)| healthy == 1.0), "{}", metrics.0);
    assert!(
        cluster.get(resource::LEASES.within(HOME), LEASE)?["spec"]["leaseDurationSeconds"] == 137
    );
    Ok(())
}

#[test]
fn a_host_subnet_is_read_on_demand() -> Result<()> {
    let (cluster, command) = openshift()?;
    let _approver = command.start()?;
    cluster.create(node("a", &[]))?;
    let ask = |name| cluster.submit(Csr::serving(name, &[name, "203.0.113.1"]));
    by_host_subnet(&cluster, "a", "203.0.113.1")?;
    let request = ask("a")?;
    approved(&request, "egress assignment: 203.0.113.1")?;
    request.wait_issued()?;
    cluster.create(node("b", &[]))?;
    by_host_subnet(&cluster, "b", "203.0.113.1")?;
    stays_pending(&ask("a")?, &["203.0.113.1"])?;
    approved(&ask("b")?, "egress assignment: 203.0.113.1")
}

#[test]
fn the_cluster_operator_is_reported_through_an_upgrade() -> Result<()> {
    let (cluster, command) = openshift()?;
    let approver = command.start()?;
    assert_operator_is_reported(&cluster, "4.22.0")?;
    assert_eq!(approver.stop()?.code(), Some(0));
    let _upgraded = command.env("RELEASE_VERSION", "4.22.1").start()?;
    assert_operator_is_reported(&cluster, "4.22.1")
}

fn assert_operator_is_reported(cluster: &Cluster, version: &str) -> Result<()> {
    let versions = json!([{"name": "operator", "version": version}]);
    let status = try_wait_for(&format!("the ClusterOperator at {version}"), || {
        let operator = cluster.find(resource::CLUSTER_OPERATORS, "machine-approver")?;
        Ok(operator.map(|o| o["status"].clone()).filter(|status| status["versions"] == versions))
    })?;
    let conditions = status["conditions"].as_array().unwrap();
    for (kind, holds) in [
        ("Available", "True"),
        ("Degraded", "False"),
        ("Progressing", "False"),
        ("Upgradeable", "True"),
    ] {
        let condition = conditions.iter().find(|condition| condition["type"] == kind).unwrap();
        assert!(condition["status"] == holds && condition["reason"] == "AsExpected", "{condition}");
    }
    let related = json!([
        {"group": "", "resource": "namespaces", "name": HOME},
        {"group": "certificates.k8s.io", "resource": "certificatesigningrequests", "name": ""},
    ]);
    assert_eq!(status["relatedObjects"], related);
    Ok(())
}

#[test]
fn records_appear_with_the_extra_role() -> Result<()> {
    let (cluster, command) = openshift()?;
    let approver = command.start()?;
    cluster.create(node("a", &[]))?;
    cluster.submit(Csr::serving("a", &["a"]))?.wait_issued()?;
    let find = || cluster.find(resource::CONFIG_MAPS.within(HOME), "node-record-a");
    logged(&approver, &["memory only"])?;
    assert_eq!(find()?, None);
    cluster.apply_yaml(RECORDS_ROLE)?;
    try_wait_for("a record", find).map(drop)
}

/// A management cluster, a workload cluster, and an account that may read the latter's Machines.
fn hosted_cluster() -> Result<(Cluster, Cluster, ServiceAccount)> {
    let with_machines = || cluster().crds(&[Crd::ClusterApiMachine]).signer_off().start();
    let (management, workload) = (with_machines()?, with_machines()?);
    let account = management.service_account("clusters-blue", "machine-approver")?;
    let rules = json!([rule("cluster.x-k8s.io", "machines", &READ)]);
    management.grant("machines", &account.identity().user, Some("clusters-blue"), rules)?;
    management.create_namespace("clusters-red")?;
    workload.create_namespace("clusters-blue")?;
    for (cluster, namespace, name) in [
        (&management, "clusters-blue", "a"),
        (&management, "clusters-blue", "b"),
        (&management, "clusters-red", "red"),
        (&workload, "clusters-blue", "planted"),
    ] {
        cluster
            .apply(Machine::cluster_api(namespace, "c", &format!("m-{name}")).addresses(&[name]))?;
    }
    Ok((management, workload, account))
}

#[test]
fn hypershifts_arguments_lead_to_machines_in_a_management_cluster() -> Result<()> {
    let (_management, workload, pod) = hosted_cluster()?;
    let hosted = incumbents_account(&workload, HOME)?;
    // So that it is not for want of a right that the planted Machine does not count.
    let rules = json!([rule("cluster.x-k8s.io", "machines", &READ)]);
    workload.grant("planted", &hosted.identity().user, None, rules)?;
    let approver = machine_approver(&pod.kubeconfig)
        .args(["-v=3", "--logtostderr", "--apigroup=cluster.x-k8s.io"])
        .arg(format!("--workload-cluster-kubeconfig={}", hosted.kubeconfig.display()))
        .args(["--machine-namespace=clusters-blue", "--disable-status-controller"])
        .args(["--tls-min-version=VersionTLS12", "--tls-cipher-suites=TLS_AES_128_GCM_SHA256"])
        .config("")
        .start()?;
    approved(&workload.submit(joining("a"))?, "Machine clusters-blue/m-a")?;
    approved(&workload.submit(Csr::serving("a", &["a"]))?, "Machine clusters-blue/m-a")?;
    all_stay_pending(&workload, [(joining("red"), "no-host"), (joining("planted"), "no-host")])?;
    workload.get(resource::LEASES.within(HOME), LEASE)?;

    approver.set_config("nodeClientCert: {disabled: true}")?;
    approver.wait_metric(HELD, |held| held == 0.0).map(drop)
}

#[test]
fn a_join_waits_for_the_management_cluster() -> Result<()> {
    let (management, workload, account) = hosted_cluster()?;
    let machines = json!({
        "api": "cluster.x-k8s.io", "namespace": "clusters-blue", "kubeconfig": account.kubeconfig,
    });
    let config = json!({"version": 1, "machines": [machines]}).to_string();
    let _approver = controller_with(&workload, &config)?.start()?;
    approved(&workload.submit(Csr::client("a"))?, "Machine clusters-blue/m-a")?;

    // The last list stands during an outage, but the Machine may demand a key by now.
    management.kill_api_server();
    let client = workload.submit(Csr::client("b"))?;
    approved(&workload.submit(Csr::serving("b", &["b"]))?, "Machine clusters-blue/m-b")?;
    stays_pending(&client, &["source-unknown", "machines.cluster.x-k8s.io"])?;
    management.start_api_server()?;
    approved(&client, "Machine clusters-blue/m-b")
}

#[test]
fn a_file_that_appears_later_and_is_unusable_admits_no_join() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    let mount = tempfile::tempdir()?;
    let path = mount.path().join("config.yaml");
    let account = incumbents_account(&cluster, HOME)?;
    cluster.apply_yaml(RECORDS_ROLE)?;
    let approver = machine_approver(&account.kubeconfig).arg("--config").arg(&path).start()?;
    let is_valid = |valid| approver.wait_metric("node_approver_config_valid", |is| is == valid);

    // A link to itself is unreadable also for root.
    let unreadable = || std::os::unix::fs::symlink(&path, &path);
    let unparsable = || std::fs::write(&path, "nodeClientCert: {disabled: true");
    for (name, appear) in [("a", &unreadable as &dyn Fn() -> _), ("b", &unparsable)] {
        appear()?;
        is_valid(0.0)?;
        cluster.apply(machine(name, &[]))?;
        let join = cluster.submit(joining(name))?;
        approved(&cluster.submit(Csr::serving(name, &[name]))?, "/m-")?;
        stays_pending(&join, &["joins-paused", "--config file"])?;
        let explained = cli(&cluster, &["explain", &join.name]).output()?;
        assert!(explained.stdout.contains("joins-paused"), "{explained:#?}");
        std::fs::remove_file(&path)?;
        approved(&join, "/m-")?;
    }
    Ok(())
}
