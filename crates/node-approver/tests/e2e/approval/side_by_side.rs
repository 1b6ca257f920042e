//! `machine-approver` and `machine-approver-capi`, which lead at once and share a namespace.

use super::drop_in::*;
use super::expect::*;
use super::stage::*;
use crate::support::*;

const CAPI_LEASE: &str = "capi-cluster-machine-approver-leader";

#[test]
fn two_deployments_agree_on_reasons_records_and_the_status() -> Result<()> {
    let crds = [Crd::OpenShiftMachine, Crd::ClusterApiMachine];
    let cluster = cluster().crds(&crds).audit_log().start()?;
    let account = incumbents_account(&cluster, HOME)?;
    let user = account.identity().user;
    let rules = json!([rule("cluster.x-k8s.io", "machines", &READ)]);
    cluster.grant("capi", &user, None, rules)?;
    cluster.apply_yaml(RECORDS_ROLE)?;
    let first = machine_approver(&account.kubeconfig).arg("--disable-status-controller");
    let second = (first.clone().arg("--api-group-version=cluster.x-k8s.io/v1beta1"))
        .arg(format!("--leader-elect-resource-name={CAPI_LEASE}"));
    let status = |key: &str, lease: &str| {
        try_wait_for(&format!("{lease} in the status"), || {
            let map = cluster.find(resource::CONFIG_MAPS.within(HOME), "node-approver-status")?;
            Ok(map.filter(|map| map["data"][key] == lease))
        })
    };
    let mapi = first.start()?;
    status("lease", LEASE)?;
    let capi = second.start()?;
    assert_eq!(status(&format!("{CAPI_LEASE}_lease"), CAPI_LEASE)?["data"]["lease"], LEASE);

    cluster.apply(machine("a", &[]))?;
    cluster.apply(Machine::cluster_api("default", "c", "m-b").addresses(&["b"]))?;
    for name in ["a", "b", "nobodys"] {
        cluster.create(node(name, &[]))?;
    }
    let ask = |name| cluster.submit(Csr::serving(name, &[name, "127.0.0.99"]));
    let requests = [(ask("a")?, "/m-a"), (ask("b")?, "/m-b"), (ask("nobodys")?, "no-witness")];
    let settled = || requests.iter().try_for_each(|(r, text)| stays_pending(r, &[text]).map(drop));
    settled()?;
    for name in ["a", "b"] {
        cluster.submit(Csr::serving(name, &[name]))?.wait_issued()?;
        let maps = resource::CONFIG_MAPS.within(HOME);
        try_wait_for("a record", || cluster.find(maps, &format!("node-record-{name}")))?;
    }
    // One that starts afresh cannot tell its peer's text from the requester's.
    capi.stop()?;
    let capi = second.start()?;
    stays_pending(&ask("later")?, &["no-witness"])?;
    stays_pending(&ask("later-still")?, &["no-witness"])?;
    settled()?;

    // Each of these takes as long as a round of a fight would.
    let writes = || -> Result<usize> {
        let counts = |event: &&Value| {
            let object = &event["objectRef"];
            object["resource"] == "configmaps"
                || requests.iter().any(|r| object["name"] == r.0.name)
        };
        Ok(writes_by(&cluster, &user)?.iter().filter(counts).count())
    };
    let before = writes()?;
    for name in ["x", "y", "z"] {
        stays_pending(&ask(name)?, &["no-witness"])?;
    }
    assert_eq!(writes()?, before);

    let explained = || Ok::<_, anyhow::Error>(cli(&cluster, &["explain"]).output()?.stdout);
    assert!(explained()?.contains("/m-a") && explained()?.contains("/m-b"), "{}", explained()?);
    mapi.stop()?;
    assert!(!explained()?.contains("/m-a") && explained()?.contains("/m-b"), "{}", explained()?);
    drop(capi);
    Ok(())
}
