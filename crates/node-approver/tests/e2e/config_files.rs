//! The configuration file in a running approver, and `config init`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::*;

/// Updates a folder as the kubelet updates a mounted ConfigMap.
fn publish(mount: &Path, generation: &str, text: &str) -> Result<()> {
    fs::create_dir(mount.join(generation))?;
    fs::write(mount.join(generation).join("config.yaml"), text)?;
    symlink(generation, mount.join("..data_tmp"))?;
    Ok(fs::rename(mount.join("..data_tmp"), mount.join("..data"))?)
}

#[test]
fn edits_to_a_mounted_file_wake_requests_and_a_bad_one_changes_nothing() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let mount = tempfile::tempdir()?;
    let path = mount.path().join("config.yaml");
    publish(mount.path(), "..1", "version: 1\n")?;
    symlink("..data/config.yaml", &path)?;
    let approver = controller(&cluster)?.arg("--config").arg(&path).start()?;
    let request = cluster.submit(Csr::client("rack-9999"))?;
    approver.wait_metric(HELD, |n| n == 1.0)?;

    let host = |n| format!("- {{name: rack-{n}, joinUntil: 2999-01-01T00:00:00Z}}\n");
    let hosts: String = (0..10_000).map(host).collect();
    publish(mount.path(), "..2", &format!("version: 1\nhosts:\n{hosts}"))?;
    request.wait_approved()?;

    publish(mount.path(), "..3", "version: 1\nhost: []\n")?;
    approver.wait_metric("node_approver_config_valid", |valid| valid == 0.0)?;
    approver.wait_log("config.yaml:2: unknown key")?;
    cluster.submit(Csr::client("rack-1"))?.wait_approved()?;
    let at_start = controller(&cluster)?.arg("--config").arg(&path).output()?;
    assert_eq!(at_start.code, Some(2), "{at_start:#?}");
    assert!(at_start.stderr.contains("did you mean hosts?"), "{at_start:#?}");

    publish(mount.path(), "..4", "version: 1\n")?;
    approver.wait_metric("node_approver_config_valid", |valid| valid == 1.0)?;
    cluster.submit(Csr::client("rack-2"))?.wait_reason("rack-2")?;
    Ok(())
}

/// What `config init` makes of the cluster in the next test.
fn drafted() -> Value {
    json!({
        "version": 1,
        "client": {"unknownHosts": "hold"},
        "machines": [{"api": "cluster.x-k8s.io", "namespace": "fleet", "cluster": "prod"}],
        "serving": {"rules": [
            {"nodes": "worker-1", "dnsNames": ["{node}"], "ipRanges": ["127.0.2.11"],
             "ipsFrom": "node"},
            {"nodes": "cp-1", "dnsNames": ["{node}"], "ipRanges": ["127.0.2.2"],
             "ipsFrom": "node", "apiEndpoint": true},
        ]},
    })
}

#[test]
fn a_draft_covers_the_present_nodes_and_only_their_own_machines() -> Result<()> {
    let crds = [Crd::ClusterApiMachine];
    let cluster =
        cluster().crds(&crds).server_names(&["cp-1", "127.0.2.2"]).signer_off().start()?;
    let nodes = [["cp-1", "127.0.2.2"], ["worker-1", "127.0.2.11"], ["managed", "127.0.2.12"]];
    let mut requests = Vec::new();
    for names in &nodes {
        cluster.apply(Node::new(names[0]).addresses(names))?;
        requests.push(cluster.submit(Csr::serving(names[0], names))?);
    }
    cluster.create_namespace("fleet")?;
    let machine = |cluster, name, node, address| {
        Machine::cluster_api("fleet", cluster, name).addresses(&[node, address]).node(node)
    };
    cluster.apply(machine("prod", "ours", "managed", "127.0.2.12"))?;
    cluster.apply(machine("tenant", "theirs", "worker-1", "127.0.9.9"))?;

    let draft = cli(&cluster, &["config", "init"]).output()?;
    assert_eq!((draft.code, &*draft.stderr), (Some(0), ""), "{draft:#?}");
    assert_eq!(serde_saphyr::from_str::<Value>(&draft.stdout)?, drafted(), "{}", draft.stdout);

    let as_hosts = cli(&cluster, &["config", "init", "--hosts"]).output()?.stdout;
    let as_hosts: Value = serde_saphyr::from_str(&as_hosts)?;
    let hosts = nodes[..2].iter().map(|[name, ip]| json!({"name": name, "addresses": [ip]}));
    assert_eq!([&as_hosts["hosts"], &as_hosts["serving"]], [&hosts.collect(), &Value::Null]);

    let _approver = controller_with(&cluster, &draft.stdout)?.start()?;
    requests.iter().try_for_each(|request| request.wait_approved().map(drop))
}

#[test]
fn the_published_configuration_is_shown_with_its_defaults() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let show = cli(&cluster, &["config", "show"]);
    assert!(show.clone().output()?.stderr.contains("no approver has published"));
    let expected = drafted();
    let _approver = controller_with(&cluster, &expected.to_string())?.start()?;
    let shown = try_wait_for("it to publish", || {
        Ok(Some(show.clone().output()?).filter(|it| it.code == Some(0)))
    })?;
    node_approver::config::Loaded::parse(shown.stdout.as_bytes(), "shown")?;
    let shown: Value = serde_saphyr::from_str(&shown.stdout)?;
    assert_eq!(shown["serving"]["rules"], expected["serving"]["rules"]);
    assert_eq!(shown["client"]["joinWindow"], "2h");
    Ok(())
}

#[test]
fn nothing_is_drafted_without_the_right_to_read() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let nobody = cluster.service_account("default", "nobody")?;
    let blind = binary().args(["config", "init"]).kubeconfig(&nobody.kubeconfig).output()?;
    assert_eq!((blind.code, &*blind.stdout), (Some(2), ""), "{blind:#?}");
    Ok(())
}

#[test]
fn a_file_that_protects_nothing_is_valid_with_warnings() -> Result<()> {
    let wide = "{version: 1, hosts: [{name: a, joinUntil: 2999-01-01T00:00:00Z}],
        serving: {rules: [{nodes: '.*', dnsPattern: '.*', ipRanges: [0.0.0.0/0]}]}}";
    let output = binary().args(["config", "check"]).config(wide).output()?;
    assert_eq!(output.code, Some(0), "{output:#?}");
    for words in ["rule 1 gives a node DNS names in any domain and any", "declared host a stays"] {
        assert!(output.stderr.contains(words), "{output:#?}");
    }
    Ok(())
}
