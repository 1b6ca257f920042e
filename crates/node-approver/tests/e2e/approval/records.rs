//! History learned from issued requests, and kept in records.

use std::time::Duration;

use super::expect::*;
use super::stage::*;
use crate::support::*;

const NEWER_FORMAT: &str = r#"{"version": 2, "node": "future", "names": ["future"]}"#;

fn cluster_with_short_certificates() -> Result<Cluster> {
    let builder = cluster().crds(&[Crd::OpenShiftMachine]).audit_log();
    builder.signing_duration(Duration::from_secs(5)).start()
}

fn approve_by_hand(cluster: &Cluster, node: &str, names: &[&str]) -> Result<()> {
    let request = cluster.submit(Csr::serving(node, names))?;
    request.approve()?;
    request.wait_issued().map(drop)
}

#[test]
fn an_expired_certificate_vouches_with_or_without_its_request() -> Result<()> {
    let cluster = cluster_with_short_certificates()?;
    let renew = || cluster.submit(Csr::serving("single", &["single", "127.0.0.2"]));
    let stored = cluster.create(node("single", &["single", "127.0.0.2"]))?;
    approve_by_hand(&cluster, "single", &["single", "127.0.0.2"])?;
    let approver = start(&cluster, DEFAULTS)?;
    let first = wait_record(&cluster, "single", has_serving)?;
    let owner = &cluster.get(RECORDS, "node-record-single")?["metadata"]["ownerReferences"][0];
    assert_eq!([&owner["uid"], &first["nodeUID"]], [&stored["metadata"]["uid"]; 2]);

    drop(approver);
    cluster.delete(RECORDS, "node-record-single")?;
    wait_past(&first["serving"]["notAfter"], 1)?;
    let from_request = renew()?;
    let approver = start(&cluster, DEFAULTS)?;
    approved(&from_request, "history")?;
    let second = wait_record(&cluster, "single", |r| r["serving"] != first["serving"])?;

    drop(approver);
    cluster.delete_all(resource::CSRS)?;
    wait_past(&second["serving"]["notAfter"], 1)?;
    let from_record = renew()?;
    let _approver = start(&cluster, DEFAULTS)?;
    approved(&from_record, "history")
}

#[test]
fn a_new_node_inherits_nothing() -> Result<()> {
    let cluster = cluster_with_short_certificates()?;
    let approver = start(&cluster, DEFAULTS)?;
    cluster.create(node("reborn", &[]))?;
    approve_by_hand(&cluster, "reborn", &["reborn"])?;
    wait_record(&cluster, "reborn", has_serving)?;
    cluster.delete(resource::NODES, "reborn")?;
    // Creation times are whole seconds.
    wait_past(&json!(hours_from_now(0)), 1)?;
    let successor = cluster.create(node("reborn", &[]))?;
    let renewal = || (Csr::serving("reborn", &["reborn"]), "no-witness");
    all_stay_pending(&cluster, [renewal()])?;

    // A fresh start sees the predecessor's request and record again.
    drop(approver);
    let _approver = start(&cluster, DEFAULTS)?;
    let [request] = all_stay_pending(&cluster, [renewal()])?;
    request.approve()?;
    wait_record(&cluster, "reborn", |record| record["nodeUID"] == successor["metadata"]["uid"])?;
    Ok(())
}

#[test]
fn history_has_limits() -> Result<()> {
    let cluster = cluster_with_short_certificates()?;
    let _approver = start(&cluster, DEFAULTS)?;
    cluster.create(node("single", &["single", "127.0.0.2"]))?;
    approve_by_hand(&cluster, "single", &["single", "127.0.0.2"])?;
    wait_record(&cluster, "single", has_serving)?;
    for (name, days_ago) in [("recent", 399), ("ancient", 401)] {
        let stored = cluster.create(node(name, &[]))?;
        store_record(&cluster, name, record(&stored, &[name], hours_from_now(-24 * days_ago)))?;
    }
    approved(&cluster.submit(Csr::serving("recent", &["recent"]))?, "history")?;
    cluster.apply(machine("successor", &["127.0.0.2"]))?;
    catch_up_on_machines(&cluster, "marker")?;
    let expected = [
        (Csr::serving("ancient", &["ancient"]), "history-expired"),
        (Csr::serving("single", &["single", "more.example"]), "nothing vouches for more.example"),
        (Csr::serving("single", &["single", "127.0.0.2"]), "m-successor has it"),
    ];
    all_stay_pending(&cluster, expected).map(drop)
}

#[test]
fn a_lost_record_is_written_again() -> Result<()> {
    const NAME: &str = "node-record-careless";
    let cluster = cluster_with_short_certificates()?;
    let _approver = start(&cluster, DEFAULTS)?;
    let losses = [
        Some(json!({"metadata": {"labels": null}})),
        Some(json!({"data": {"record.json": "{"}})),
        None,
    ];
    cluster.create(node("careless", &[]))?;
    approve_by_hand(&cluster, "careless", &["careless"])?;
    let whole = wait_record(&cluster, "careless", has_serving)?;
    for loss in losses {
        match loss {
            Some(patch) => cluster.patch(RECORDS, NAME, patch).map(drop)?,
            None => cluster.delete(RECORDS, NAME)?,
        }
        try_wait_for("the record to be whole and labelled", || {
            let map = cluster.find(RECORDS, NAME)?.unwrap_or_default();
            let content = map["data"]["record.json"].as_str().unwrap_or_default();
            let is_whole = serde_json::from_str::<Value>(content).is_ok_and(|it| it == whole);
            Ok((is_whole && map["metadata"]["labels"].is_object()).then_some(()))
        })?;
    }
    approved(&cluster.submit(Csr::serving("careless", &["careless"]))?, "history")
}

#[test]
fn unreadable_records_are_not_trusted() -> Result<()> {
    let cluster = cluster_with_short_certificates()?;
    let approver = start(&cluster, DEFAULTS)?;
    let whole = record(&cluster.create(node("damaged", &[]))?, &["damaged"], hours_from_now(1));
    store_record(&cluster, "damaged", whole.to_string().trim_end_matches('}'))?;
    cluster.create(node("future", &[]))?;
    let newer = store_record(&cluster, "future", NEWER_FORMAT)?;
    let [damaged, future] = all_stay_pending(
        &cluster,
        [
            (Csr::serving("damaged", &["damaged"]), "not trusted, since it is damaged"),
            (Csr::serving("future", &["future"]), "format version 2"),
        ],
    )?;
    logged(&approver, &["node-record-damaged", "not trusted"])?;
    logged(&approver, &["node-record-future", "not trusted"])?;

    future.approve()?;
    future.wait_issued()?;
    damaged.approve()?;
    wait_record(&cluster, "damaged", has_serving)?;
    // A clean stop saves every record that is to be saved.
    assert_eq!(approver.stop()?.code(), Some(0));
    assert_eq!(cluster.get(RECORDS, "node-record-future")?, newer);
    Ok(())
}

#[test]
fn without_the_right_to_write_history_stays_in_memory() -> Result<()> {
    let cluster = cluster_with_short_certificates()?;
    let command = sole_controller(&cluster, DEFAULTS)?;
    let allow = |verbs: &[&str]| {
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]);
        cluster.grant("records", ACCOUNT, Some(NAMESPACE), rules)
    };
    cluster.delete_all(resource::ROLE_BINDINGS.within(NAMESPACE))?;
    allow(&["get", "list", "watch"])?;
    let approver = command.start()?;
    cluster.create(node("fleeting", &[]))?;
    approve_by_hand(&cluster, "fleeting", &["fleeting"])?;
    cluster.delete_all(resource::CSRS)?;
    approved(&cluster.submit(Csr::serving("fleeting", &["fleeting"]))?, "history")?;

    logged(&approver, &["memory only"])?;
    let refusals = || -> Result<usize> {
        let writes = writes_by(&cluster, ACCOUNT)?;
        Ok(writes.iter().filter(|write| write["responseStatus"]["code"] == 403).count())
    };
    let so_far = refusals()?;
    try_wait_for("further attempts", || Ok((refusals()? >= so_far + 3).then_some(())))?;
    assert_eq!(cluster.find(RECORDS, "node-record-fleeting")?, None);
    assert_eq!(approver.metric("node_approver_write_errors_total")?, 0.0);

    allow(&["get", "list", "watch", "create", "update", "delete"])?;
    wait_record(&cluster, "fleeting", has_serving)?;
    assert_eq!(approver.log().matches("memory only").count(), 1);
    Ok(())
}
