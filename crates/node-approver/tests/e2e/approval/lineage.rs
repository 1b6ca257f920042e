//! Only a node's own keys count, and only its own names become history.

use super::expect::*;
use super::stage::*;
use crate::commands::wait_published;
use crate::support::*;

const WITH_PROOF: &str = "{version: 1, recovery: {withProof: true}}";

fn cluster_and_approver() -> Result<(Cluster, Approver)> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    let approver = controller_with(&cluster, WITH_PROOF)?.start()?;
    wait_published(&cluster)?;
    Ok((cluster, approver))
}

/// The node's certificates as `explain` shows them, once there are this many.
pub fn certificates(cluster: &Cluster, node: &str, count: usize) -> Result<Vec<Value>> {
    try_wait_for(&format!("{count} certificates of {node}"), || {
        let report =
            cli(cluster, &["explain", &format!("node/{node}"), "-o", "json"]).output()?.json()?;
        Ok(report["certificates"].as_array().filter(|all| all.len() == count).cloned())
    })
}

pub fn has_second_holder(cluster: &Cluster) -> Result<bool> {
    let report = cli(cluster, &["doctor", "-o", "json"]).output()?.json()?;
    Ok(report["findings"].as_array().unwrap().iter().any(|it| it["code"] == "second-holder"))
}

/// Another approves a request in the node's name. Returns once that is on record.
fn approve_by_hand(cluster: &Cluster, request: Request) -> Result<Credential> {
    let before = wait_record(cluster, "a", |_| true)?;
    request.approve()?;
    let credential = request.wait_credential()?;
    wait_record(cluster, "a", |record| *record != before).map(|_| credential)
}

#[test]
fn an_impostor_beside_a_live_node_is_reported_and_does_not_recover_it() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let own = join(&cluster, "a")?;
    let impostor = approve_by_hand(&cluster, cluster.submit(Csr::client("a"))?)?;
    cluster.fall_silent("a", hours_from_now(-1))?;

    stays_pending(
        &submit_proving(&cluster, "a", &impostor)?,
        &["proof-invalid", "did not come by"],
    )?;
    assert!(has_second_holder(&cluster)?);
    let shown = cli(&cluster, &["explain", "node/a"]).output()?.stdout;
    assert!(shown.contains("own       from its join"), "{shown}");
    assert!(shown.contains("impostor  from a bootstrap request"), "{shown}");
    approved(&submit_proving(&cluster, "a", &own)?, "with the proof last-certificate")?;

    let remedy = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    let quarantine =
        cli(&cluster, &arguments(printed("node-approver quarantine", &remedy))).output()?;
    assert!(quarantine.code == Some(0) && !has_second_holder(&cluster)?, "{quarantine:#?}");
    Ok(())
}

#[test]
fn a_copied_key_recovers_nobody_until_an_operator_settles_it() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let copied = join(&cluster, "a")?;
    let renew = |with| approve_by_hand(&cluster, cluster.submit_with(with, Csr::client("a"))?);
    let thiefs = renew(&copied)?;
    cluster.submit_with(&thiefs, Csr::serving("a", &["a"]))?.wait_issued()?;
    wait_record(&cluster, "a", has_serving)?;
    assert!(!has_second_holder(&cluster)?);
    let own = renew(&copied)?;
    assert!(has_second_holder(&cluster)?);

    cluster.fall_silent("a", hours_from_now(-1))?;
    let [thiefs, own] = [thiefs, own].map(|it| submit_proving(&cluster, "a", &it).unwrap());
    stays_pending(&own, &["proof-invalid"])?;
    let reason = stays_pending(&thiefs, &["nothing shows which is the node"])?;

    let disputed =
        certificates(&cluster, "a", 3)?.into_iter().find(|it| it["standing"] == "disputed");
    let key = disputed.unwrap()["keySHA256"].as_str().map(|key| format!("{key:.12}")).unwrap();
    let settle = |key: &str| {
        let command = printed("node-approver settle", &reason).replace("KEY", key);
        cli(&cluster, &arguments(&command)).output()
    };
    let mistake = settle("0123456789ab")?;
    assert!(mistake.code == Some(2) && mistake.stderr.contains("no key on record"), "{mistake:?}");
    assert_eq!(settle(&key)?.code, Some(0));
    approved(&own, "with the proof last-certificate")?;
    assert!(thiefs.is_pending()? && !has_second_holder(&cluster)?);
    Ok(())
}

#[test]
fn a_name_that_a_person_approved_over_the_machine_is_not_renewed() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    join(&cluster, "a")?;
    let ask = || cluster.submit(Csr::serving("a", &["a", "127.0.7.7"]));
    let held = ask()?;
    stays_pending(&held, &["name-not-on-host"])?;
    approve_by_hand(&cluster, held)?;
    stays_pending(&ask()?, &["grant-ended", "someone else approved"]).map(drop)
}

#[test]
fn a_machine_does_not_take_a_live_nodes_address_nor_the_api_servers() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).server_names(&["127.0.7.1"]).start()?;
    let _approver = start(&cluster, DEFAULTS)?;
    cluster.apply(machine("a", &["127.0.7.2"]))?;
    cluster.create(node("a", &["127.0.7.2"]))?;
    cluster.submit(Csr::serving("a", &["127.0.7.2"]))?.wait_issued()?;
    wait_record(&cluster, "a", has_serving)?;
    cluster.heartbeat("a")?;

    cluster.apply(machine("b", &["127.0.7.1", "127.0.7.2"]))?;
    let [neighbours, api_servers] = all_stay_pending(
        &cluster,
        [
            (Csr::serving("b", &["127.0.7.2"]), "name-taken"),
            (Csr::serving("b", &["127.0.7.1"]), "api-endpoint-name"),
        ],
    )?;
    cluster.fall_silent("a", hours_from_now(-1))?;
    approved(&neighbours, "Machine")?;
    let role = json!({"labels": {"machine.openshift.io/cluster-api-machine-role": "master"}});
    cluster.patch(resource::OPENSHIFT_MACHINES, "m-b", json!({"metadata": role}))?;
    approved(&api_servers, "Machine")
}

#[test]
fn settle_refuses_the_hash_that_the_help_prints_if_openssl_cannot_read_the_file() -> Result<()> {
    const OF_NOTHING: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    let (cluster, _approver) = cluster_and_approver()?;
    join(&cluster, "a")?;
    wait_record(&cluster, "a", |_| true)?;
    let settled = cli(&cluster, &["settle", "a", OF_NOTHING]).output()?;
    let shown = cli(&cluster, &["explain", "node/a"]).output()?.stdout;
    let doctor = cli(&cluster, &["doctor"]).output()?.stdout;
    assert_eq!(settled.code, Some(2), "{settled:?}\n{shown}\n{doctor}");
    Ok(())
}
