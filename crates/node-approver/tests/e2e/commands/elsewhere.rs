//! Commands that write, when the approver or its configuration is not where they look first.

use super::*;

const STATUS: &str = "node-approver-status";
const WRITERS: [&[&str]; 4] = [
    &["recover", "--yes"],
    &["wait", "--approve", "--timeout=5s", "q"],
    &["hosts", "remove", "h"],
    &["quarantine", "q"],
];

fn status_in(namespace: &str, data: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "data": data,
        "metadata": {"namespace": namespace, "name": STATUS},
    })
}

#[test]
fn a_release_is_found_in_any_namespace() -> Result<()> {
    let cluster = cluster().start()?;
    let chart = ["template", "certs", CHART, "--namespace=infra", "--set=openshift=false"];
    let objects: Vec<Value> = serde_saphyr::from_multiple(&Tool::Helm.run(&chart)?)?;
    let account = cluster.service_account("infra", "certs")?;
    for object in objects {
        if object["kind"].as_str().is_some_and(|kind| kind.contains("Role")) {
            cluster.apply(object)?;
        }
    }
    let approver = binary().run(&account.kubeconfig).arg("--namespace=infra").start()?;
    try_wait_for("its status", || cluster.find(resource::CONFIG_MAPS.within("infra"), STATUS))?;
    approver.stop()?;
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {
            "namespace": "infra", "name": "node-quarantine-q",
            "labels": {"node-approver/quarantine": "true"},
        },
    }))?;
    // What an earlier install has left does not outrank it.
    cluster.apply(json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"namespace": NAMESPACE, "name": "node-approver"},
    }))?;
    let join = cluster.submit(Csr::client("q"))?;
    let waited = cli(&cluster, WRITERS[1]).output()?;
    assert!(join.is_pending()?, "{waited:?}");
    assert_says(&waited.stdout, "quarantine");

    assert_fails(cli(&cluster, &["recover", "--yes", "--namespace=default"]), "infra");
    Ok(())
}

#[test]
fn a_status_that_any_tenant_could_have_written_is_not_taken_unasked() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    cluster.apply(status_in("default", json!({"started": "2020-01-01T00:00:00Z"})))?;
    for command in WRITERS {
        assert_fails(cli(&cluster, command), "published in default; pass --namespace");
    }
    Ok(())
}

#[test]
fn someone_who_may_not_look_everywhere_must_name_the_namespace() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let all =
        |resources: &[&str]| json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]);
    cluster.grant("at-home", "person", Some(NAMESPACE), all(&["*"]))?;
    let kinds = ["certificatesigningrequests", "nodes", "services", "servicecidrs"];
    cluster.grant("everywhere", "person", None, all(&kinds))?;
    let person = Identity::new("person", &[]);
    wait_for("the grant", || cluster.impersonating(person.clone()).list(resource::NODES).ok())?;
    let recover = binary().args(WRITERS[0]).kubeconfig(&cluster.kubeconfig_for(&person)?);
    assert_fails(recover.clone(), "pass --namespace");
    ends(recover.args(["--namespace", NAMESPACE]), 0);
    Ok(())
}

#[test]
fn a_damaged_status_is_not_replaced_by_the_defaults() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    for data in [json!({"started": "once"}), json!({"started": "2020-01-01T00:00:00Z"})] {
        cluster.apply(status_in(NAMESPACE, data))?;
        for command in &WRITERS[..3] {
            assert_says(&ends(cli(&cluster, command), 2).stderr, "--config");
        }
    }
    ends(cli(&cluster, WRITERS[0]).config("version: 1"), 0);
    Ok(())
}
