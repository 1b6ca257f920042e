//! Clusters that a management cluster knows through Cluster API.

use std::path::PathBuf;

use super::*;

const CLUSTERS: Resource = Resource::new("cluster.x-k8s.io/v1beta2", "Cluster");

fn start_management() -> Result<Cluster> {
    let crds = [Crd::ClusterApiCluster, Crd::ClusterApiMachine, Crd::KubeadmConfig];
    let management = cluster().signer_off().crds(&crds).start()?;
    ["team", "other"].into_iter().try_for_each(|name| management.create_namespace(name))?;
    fs::create_dir(config_dir(&management))?;
    Ok(management)
}

fn config_dir(management: &Cluster) -> PathBuf {
    management.dir().join("fleet-config")
}

fn audit_file(management: &Cluster) -> PathBuf {
    management.dir().join("fleet-audit.jsonl")
}

/// `fleet` for Cluster API's clusters, with the chart's rights.
fn fleet_command(management: &Cluster, selector: &str) -> Result<ApproverCommand> {
    let account = chart_account(management, Some(json!({"mode": "fleet"})))?;
    Ok(binary()
        .args(["fleet", "--listen", "{listen}", "--namespace", "approver", "--selector", selector])
        .arg("--audit-log")
        .arg(audit_file(management))
        .arg("--config-dir")
        .arg(config_dir(management))
        .kubeconfig(&account.kubeconfig))
}

fn management_and_fleet() -> Result<(Cluster, Approver)> {
    let management = start_management()?;
    let fleet = fleet_command(&management, "fleet=yes")?.start()?;
    Ok((management, fleet))
}

/// Starts a workload cluster, and tells the management cluster of it.
fn enrolled(management: &Cluster, namespace: &str, name: &str) -> Result<Cluster> {
    let cluster = start_workload()?;
    management.enrol(namespace, name, &embedded(&cluster.admin_kubeconfig())?)?;
    Ok(cluster)
}

fn workers_machine(namespace: &str, cluster: &str) -> Machine {
    let machine = Machine::cluster_api(namespace, cluster, &format!("of-{cluster}"));
    machine.addresses(&NAMES).node("worker")
}

/// The cluster `team/NAME`, once the fleet has approved a request in it.
fn served(management: &Cluster, name: &str) -> Result<Cluster> {
    management.apply(workers_machine("team", name))?;
    let cluster = enrolled(management, "team", name)?;
    serving(&cluster)?.wait_approved()?;
    Ok(cluster)
}

#[test]
fn a_hosted_approver_reads_machines_and_tokens_from_the_cluster_it_runs_in() -> Result<()> {
    let (management, workload) = (start_management()?, start_workload()?);
    let config = json!({"version": 1, "machines": [{
        "api": "cluster.x-k8s.io", "namespace": "hosted", "cluster": "prod",
        "kubeconfig": "in-cluster", "bindTokens": true,
    }]});
    let values = json!({"mode": "hosted", "hosted": {"secretName": "s"}, "config": config});
    let account = chart_account(&management, Some(values))?;
    let machine = Machine::cluster_api("hosted", "prod", "m").addresses(&["guest"]);
    let token = kubeadm_config(&management.apply(machine)?, "guest1");
    management.create(token)?;
    let command = binary().run(&workload.admin_kubeconfig()).config(config.to_string());
    let approver = command.env("KUBECONFIG", &account.kubeconfig).start()?;
    workload.submit(Csr::client("guest").by(token_holder("guest1")))?.wait_approved()?;
    approver.stop().map(drop)
}

#[test]
fn a_bad_selector_is_fatal_at_start() -> Result<()> {
    let management = start_management()?;
    let refusal = fleet_command(&management, "a b c")?.output()?;
    assert!(refusal.code == Some(2) && refusal.stderr.contains("--selector"), "{refusal:?}");
    Ok(())
}

#[test]
fn a_machine_vouches_in_its_own_cluster_alone() -> Result<()> {
    let (management, fleet) = management_and_fleet()?;
    management.apply(workers_machine("team", "a"))?;
    // The second shares the first's namespace, and the third its name.
    let a = enrolled(&management, "team", "a")?;
    let b = enrolled(&management, "team", "ab")?;
    let c = enrolled(&management, "other", "a")?;
    let [in_a, in_b, in_c] = [serving(&a)?, serving(&b)?, serving(&c)?];
    in_a.wait_issued()?;
    in_b.wait_reason("no-witness")?;
    in_c.wait_reason("no-witness")?;
    management.apply(workers_machine("team", "ab"))?;
    in_b.wait_issued()?;
    try_wait_for("a record", || {
        a.find(resource::CONFIG_MAPS.within("approver"), "node-record-worker")
    })?;

    // A join, by the one watch of Machines and a live read of this one.
    management.apply(Machine::cluster_api("other", "a", "new").addresses(&["new"]))?;
    let astray = a.submit(Csr::client("new"))?;
    c.submit(Csr::client("new"))?.wait_issued()?;
    astray.wait_reason("no-host")?;

    assert!(fleet.stop()?.success());
    let lines = fs::read_to_string(audit_file(&management))?;
    let lines = lines.lines().map(serde_json::from_str::<Value>).collect::<Result<Vec<_>, _>>()?;
    let join = lines.iter().find(|line| line["node"] == "new").unwrap();
    assert_eq!(join["cluster"], "other/a");
    Ok(())
}

#[test]
fn joins_go_on_when_cluster_api_retires_a_version() -> Result<()> {
    let (management, _fleet) = management_and_fleet()?;
    let c = enrolled(&management, "other", "a")?;
    management.apply(Machine::cluster_api("other", "a", "new").addresses(&["new"]))?;
    c.submit(Csr::client("new"))?.wait_issued()?;

    // Cluster API retires the version at which that Machine was read.
    let mut definition = management.get(resource::CRDS, &Crd::ClusterApiMachine.name())?;
    let versions = definition["spec"]["versions"].as_array_mut().unwrap();
    versions.iter_mut().for_each(|it| it["served"] = json!(it["name"] != "v1beta2"));
    management.update(&definition)?;
    let old = resource::CLUSTER_API_MACHINES.within("other");
    try_wait_for("the version to go", || Ok(management.find(old, "new")?.is_none().then_some(())))?;
    management.apply(Machine::cluster_api_v1beta1("other", "a", "next").addresses(&["next"]))?;
    c.submit(Csr::client("next"))?.wait_approved().map(drop)
}

#[test]
fn a_file_of_its_own_and_a_broken_one_are_one_clusters_affair() -> Result<()> {
    let (management, fleet) = management_and_fleet()?;
    let (_a, c) = (served(&management, "a")?, enrolled(&management, "other", "a")?);
    let in_c = serving(&c)?;
    in_c.wait_reason("no-witness")?;
    let file = config_dir(&management).join("other_a.yaml");
    fs::write(
        &file,
        json!({"version": 1, "hosts": [{"name": "worker", "addresses": NAMES}]}).to_string(),
    )?;
    in_c.wait_issued()?;
    fs::write(&file, "version: 1\nhots: []")?;
    fleet.wait_metric(&series("config_valid", "other/a"), |valid| valid == 0.0)?;
    assert_eq!(fleet.metric(&series("config_valid", "team/a"))?, 1.0);
    Ok(())
}

#[test]
fn a_kubeconfig_that_would_run_a_program_stops_its_own_cluster_alone() -> Result<()> {
    let (management, fleet) = management_and_fleet()?;
    let (a, b) = (served(&management, "a")?, served(&management, "ab")?);
    let (mut hostile, witness) =
        (embedded(&b.admin_kubeconfig())?, config_dir(&management).join(".ran"));
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [witness]});
    hostile["users"][0]["user"] = json!({"exec": exec});
    management.enrol("team", "ab", &hostile)?;
    assert!(fleet.wait_log("may not run a program")?.contains("cluster=team/ab"));
    wait_served(&fleet, "team/ab", false)?;
    let unserved = serving(&b)?;
    serving(&a)?.wait_approved()?;
    assert!(unserved.is_pending()? && !witness.exists());
    assert_eq!(fleet.get("/readyz")?.0, 200);

    management.enrol("team", "ab", &embedded(&b.admin_kubeconfig())?)?;
    unserved.wait_approved()?;
    wait_served(&fleet, "team/ab", true)
}

#[test]
fn an_api_server_that_hangs_delays_no_other_cluster() -> Result<()> {
    let (management, fleet) = management_and_fleet()?;
    let (a, b) = (served(&management, "a")?, served(&management, "ab")?);
    b.signal_api_server(Signal::STOP)?;
    serving(&a)?.wait_approved()?;
    b.signal_api_server(Signal::CONT)?;
    assert_eq!(fleet.get("/readyz")?.0, 200);
    Ok(())
}

#[test]
fn less_than_an_admin_will_do_as_the_docs_have_it() -> Result<()> {
    let (management, fleet) = management_and_fleet()?;
    let b = start_workload()?;
    b.create_namespace("approver")?;
    management.apply(workers_machine("team", "ab"))?;
    let values = json!({"replicas": 0, "config": {"version": 1, "machines": []}});
    let narrow = chart_account(&b, Some(values))?;
    b.grant("own", &narrow.identity().user, Some("approver"), json!([{
        "apiGroups": ["", "coordination.k8s.io"], "resources": ["configmaps", "leases"], "verbs": ["*"],
    }]))?;
    // As from `token: |`, with a line's end.
    let mut narrow = embedded(&narrow.kubeconfig)?;
    let token = &mut narrow["users"][0]["user"]["token"];
    *token = json!(format!("{}\n", token.as_str().unwrap()));
    management.enrol("team", "ab", &narrow)?;
    serving(&b)?.wait_approved()?;
    wait_served(&fleet, "team/ab", true)
}

#[test]
fn the_management_cluster_may_be_away_and_a_cluster_may_then_leave() -> Result<()> {
    let (management, fleet) = management_and_fleet()?;
    let (a, _b) = (served(&management, "a")?, served(&management, "ab")?);
    management.kill_api_server();
    serving(&a)?.wait_approved()?;
    fleet.wait_metric(r#"node_approver_source_healthy{source="clusters"}"#, |is| is == 0.0)?;
    management.start_api_server()?;
    management.patch(
        CLUSTERS.within("team"),
        "a",
        json!({"metadata": {"labels": {"fleet": "no"}}}),
    )?;
    wait_lease_free(&a, "approver")?;
    let metrics = fleet.metrics()?;
    assert!(
        !metrics.0.contains("\"team/a\"") && metrics.get(&series("leader", "team/ab")) == Some(1.0)
    );
    let mut check = Tool::Promtool.command()?;
    fs::write(config_dir(&management).join(".metrics"), &metrics.0)?;
    let checked = check
        .args(["check", "metrics"])
        .stdin(fs::File::open(config_dir(&management).join(".metrics"))?)
        .output()?;
    assert!(
        !String::from_utf8_lossy(&checked.stderr).contains("error while linting"),
        "{checked:?}"
    );

    assert!(fleet.stop()?.success());
    Ok(())
}
