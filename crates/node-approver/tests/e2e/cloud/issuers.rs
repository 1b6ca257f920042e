//! Where an issuer's keys come from, and what the commands make of a request with a token.

use std::time::Duration;

use super::*;
use crate::commands::hosts::install_the_api;
use crate::commands::wait_published;

fn gce_machine(name: &str) -> Machine {
    Machine::openshift(name).addresses(&[name]).provider_id(&format!("gce://p/z/{name}"))
}

#[test]
fn keys_rotate_and_a_slow_issuer_delays_only_its_own_requests() -> Result<()> {
    let (cluster, issuer) = (cluster().crds(&[Crd::OpenShiftMachine]).start()?, Issuer::start()?);
    let config = json!({"version": 1, "issuers": [issuer.entry("gce")]});
    let _approver = approver(&cluster, &config)?.start()?;
    let kubeconfig = cluster.bootstrap_kubeconfig()?;
    let boot = |name: &str| {
        cluster.apply(gce_machine(name))?;
        let (disk, services) =
            (NodeDisk::new()?, gce_metadata(&issuer, Some(&format!("p/z/{name}/7")))?);
        let agent = on_instance(agent_of(name, &disk, &kubeconfig), "gce", &services).spawn()?;
        anyhow::Ok((agent, disk, services))
    };
    for name in ["first", "second"] {
        boot(name)?.0.wait_log("is valid until")?;
    }
    assert_eq!(issuer.fetches(), 1);

    issuer.rotate()?;
    issuer.hang(true);
    let third = boot("third")?;
    third.0.wait_log("issuer-unavailable")?;
    cluster.apply(gce_machine("other").provider_id("azure:///other"))?;
    cluster.submit(Csr::client("other"))?.wait_approved()?;
    issuer.hang(false);
    third.0.wait_log("is valid until")?;
    Ok(())
}

#[test]
fn the_chart_puts_an_issuers_files_beside_the_configuration() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, keys) = (folder.path().join("keys.json"), "{\n  \"keys\": []\n}\n");
    fs::write(&path, keys)?;
    let mut helm = Tool::Helm.command()?;
    helm.args(["template", CHART, "--show-only=templates/configmap.yaml", "--set-file"]);
    let output = helm.arg(format!(r"configFiles.keys\.json={}", path.display())).output()?;
    let map: Value = serde_saphyr::from_str(&String::from_utf8(output.stdout)?)?;
    assert_eq!(map["data"], json!({"config.yaml": "version: 1\n", "keys.json": keys}));
    Ok(())
}

#[test]
fn the_api_servers_own_issuer_proves_an_enrolled_subject() -> Result<()> {
    let cluster = cluster().own_issuer().start()?;
    let url = format!("https://{}", cluster.address());
    cluster.bind_group("system:service-account-issuer-discovery", "system:unauthenticated")?;
    cluster.service_account("default", "host-a")?;
    let key = format!(
        "--key=token:{} --kubeconfig {} create token host-a --audience $NODE_APPROVER_AUDIENCE",
        Tool::Kubectl.path()?.display(),
        cluster.admin_kubeconfig().display()
    );
    let subject = ends(binary().args(["agent", "keys", &key]), 0, "");
    assert_eq!(subject, format!("oidc:{url}#system:serviceaccount:default:host-a\n"));

    let mut config =
        json!({"version": 1, "machines": [], "issuers": [{"kind": "oidc", "url": url}]});
    install_the_api(&cluster)?;
    let approver = approver(&cluster, &config)?.start()?;
    wait_published(&cluster)?;
    ends(cli(&cluster, &["hosts", "add", "a", "--key=-"]).stdin(subject), 0, "a is declared");

    let disk = NodeDisk::new()?;
    let agent = agent_of("a", &disk, &cluster.bootstrap_kubeconfig()?).arg(key).spawn()?;
    let request = cluster.wait_pending("a", Csr::CLIENT_SIGNER)?;
    stays_pending(&request, &["issuer-unavailable", "cannot be reached"])?;
    config["issuers"][0]["caFile"] = json!(cluster.serving_ca_file());
    approver.set_config(config.to_string())?;
    approved(&request, "with the proof oidc")?;
    agent.wait_log("is valid until").map(drop)
}

#[test]
fn commands_judge_a_token_as_the_approver_does_and_open_none_of_its_files() -> Result<()> {
    let (cluster, issuer) = (cluster().crds(&[Crd::OpenShiftMachine]).start()?, Issuer::start()?);
    let keys = cluster.dir().join("keys.json");
    let entry = json!({"kind": "gce", "url": issuer.url(), "keysFile": keys, "recovery": true});
    let config = json!({"version": 1, "issuers": [entry]});
    let running = approver(&cluster, &config)?.start()?;
    cluster.apply(gce_machine("a"))?;
    let (kubeconfig, services) =
        (cluster.bootstrap_kubeconfig()?, gce_metadata(&issuer, Some("p/z/a/7"))?);
    let boot =
        |disk: &NodeDisk| on_instance(agent_of("a", disk, &kubeconfig), "gce", &services).spawn();

    let disk = NodeDisk::new()?;
    let agent = boot(&disk)?;
    let join = cluster.wait_pending("a", Csr::CLIENT_SIGNER)?;
    stays_pending(&join, &["issuer-unavailable", "cannot read", "keys.json"])?;
    fs::write(&keys, format!("\u{feff}{}\r\n", issuer.keys()))?;
    agent.wait_log("is valid until")?;
    cluster.apply(Node::new("a").provider_id("gce://p/z/a"))?;
    wait_record(&cluster, "a", |record| record["details"]["instance"]["id"] == "7")?;
    running.stop()?;

    cluster.fall_silent("a", jiff::Timestamp::now() - Duration::from_mins(5))?;
    let wiped = NodeDisk::new()?;
    let _agent = boot(&wiped)?;
    let recovery = cluster.wait_pending("a", Csr::CLIENT_SIGNER)?;
    ends(cli(&cluster, &["explain"]), 1, "its files are the approver's");
    let given = |args: &[&str]| cli(&cluster, args).config(config.to_string());
    ends(given(&["explain"]), 0, "recovery with the proof gce");
    let doctor = given(&["doctor"]).output()?.stdout;
    assert!(doctor.contains("1 pending: 1 to approve") && !doctor.contains("issuer"), "{doctor}");
    let nodes = given(&["nodes", "-o", "json", "--no-handshakes"]).output()?.stdout;
    assert!(nodes.contains(r#""proof": """#), "its bootstrap token may not last: {nodes}");
    let dump = cluster.kubectl(&["get", "csr,nodes,machines,configmaps", "-A", "-o", "json"])?;
    let offline = binary().args(["explain", "--from", "-"]).config(config.to_string()).stdin(dump);
    ends(offline, 1, "a dump does not show it");
    given(&["recover", "--yes", "--timeout=3s"]).output()?;
    approved(&recovery, "recovery with the proof gce")?;
    assert_eq!(issuer.fetches(), 0);
    Ok(())
}
