//! A trial beside another approver, as its page describes it. The test plays that approver.

use std::fs;
use std::path::Path;

use crate::documented::{page, yaml_blocks};
use crate::kubelet_csr_approver::deployment;
use crate::support::*;

const HOME: &str = "node-approver-trial";

/// Runs the page's shell block that contains `words`, in `folder`.
fn follow(cluster: &Cluster, folder: &Path, words: &str) -> Result<String> {
    let page = page("migrate-trial.md");
    let mut blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    // No kubelet runs the pod, so its log is in a file.
    let block = blocks.find(|block| block.contains(words)).unwrap();
    let block =
        block.replace(&format!("kubectl --namespace {HOME} logs deployment/trial"), "cat log");
    let script = format!(
        r#"cd "$FOLDER"; ln -sfn "{REPOSITORY}/deploy" deploy
           kubectl() {{ "$KUBECTL" "$@"; }}; node-approver() {{ "{BINARY}" "$@"; }}
           {block}"#
    );
    let output = (Approver::command("/bin/bash").args(["-eo", "pipefail", "-c", &script]))
        .env("FOLDER", folder)
        .env("KUBECTL", Tool::Kubectl.path()?)
        .env("KUBECONFIG", cluster.admin_kubeconfig())
        .env("IMAGE", "registry.example/node-approver:1")
        .output()?;
    assert_eq!(output.code, Some(0), "{output:#?}");
    Ok(output.stdout)
}

/// Applies the manifest, and starts what its pod would, with the pod's rights.
fn start(cluster: &Cluster, folder: &Path) -> Result<Approver> {
    follow(cluster, folder, "kubectl apply")?;
    let deployment = cluster.get(Resource::new("apps/v1", "Deployment").within(HOME), "trial")?;
    let pod = &deployment["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(container["image"], "registry.example/node-approver:1");
    let name = pod["volumes"][0]["configMap"]["name"].as_str().unwrap();
    let map = cluster.get(resource::CONFIG_MAPS.within(HOME), name)?;
    fs::write(folder.join("config.yaml"), map["data"]["config.yaml"].as_str().unwrap())?;
    let mount = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
    let arguments = container["args"].as_array().unwrap().iter().map(|argument| {
        let argument = argument.as_str().unwrap().replace(":9292", "{listen}");
        argument.replace(mount, folder.to_str().unwrap())
    });
    let account = cluster.service_account(HOME, pod["serviceAccountName"].as_str().unwrap())?;
    let command = binary().args(arguments).kubeconfig(&account.kubeconfig);
    command.env("NODE_APPROVER_NAMESPACE", HOME).start()
}

fn wait_count(trial: &Approver, comparison: &str, count: f64) -> Result<()> {
    let series = format!(r#"node_approver_trial_requests_total{{comparison="{comparison}"}}"#);
    trial.wait_metric(&series, |seen| seen == count).map(drop)
}

/// Checks that the page's command shows just these requests, and that nothing was written.
fn finish(
    cluster: &Cluster,
    folder: &Path,
    trial: &Approver,
    expected: &[(&Request, &str)],
) -> Result<()> {
    fs::write(folder.join("log"), trial.log())?;
    let report = follow(cluster, folder, "grep")?;
    assert_eq!(report.lines().count(), expected.len(), "{report}");
    for (request, words) in expected {
        let line = report.lines().find(|line| line.contains(&request.name));
        assert!(line.is_some_and(|line| line.contains(words)), "{words} in {report}");
    }
    let account = format!("system:serviceaccount:{HOME}:trial");
    for event in cluster.audit_events()?.iter().filter(|e| e["user"]["username"] == account) {
        assert!(["get", "list", "watch"].contains(&event["verb"].as_str().unwrap()), "{event}");
        assert_ne!(event["responseStatus"]["code"], 403, "{event}");
    }
    follow(cluster, folder, "kubectl delete")?;
    assert!(!cluster.kubectl(&["get", "clusterroles,clusterrolebindings"])?.contains(HOME));
    Ok(())
}

#[test]
fn beside_machine_approver_it_reports_the_differences() -> Result<()> {
    let crds = [Crd::OpenShiftMachine, Crd::EgressIp, Crd::HostSubnet, Crd::Network];
    let cluster = cluster().crds(&crds).audit_log().start()?;
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("config.yaml"), &yaml_blocks(&page("migrate-trial.md"))[0])?;
    let trial = start(&cluster, folder.path())?;
    let joining = |name| cluster.submit(Csr::client(name).by(Identity::openshift_bootstrapper()));

    cluster.apply(Machine::openshift("left").addresses(&["left"]))?;
    let left_pending = joining("left")?;
    let stray = joining("stray")?;
    stray.approve()?;
    trial.wait_log("code=no-host")?;
    cluster.create(Node::new("stray"))?;
    // The other approver has seen the Machine before we do.
    joining("a")?.approve()?;
    cluster.apply(Machine::openshift("a").addresses(&["a"]))?;
    wait_count(&trial, "same", 1.0)?;
    cluster.submit(Csr::client("a").by(Identity::node("a")))?.approve()?;

    // The certificate that its approval brings about is no ground for ours.
    let kubelet = TlsListener::alerting("127.0.0.2")?;
    cluster.create(Node::new("b").addresses(&["b", "127.0.0.2"]).port(kubelet.port()))?;
    let unknown = cluster.submit(Csr::serving("b", &["b"]))?;
    unknown.approve()?;
    kubelet.serve(&unknown.wait_credential()?)?;

    wait_count(&trial, "laxer", 1.0)?;
    wait_count(&trial, "same", 1.0)?;
    let expected = [
        (&stray, "comparison=stricter code=no-host"),
        (&unknown, "comparison=stricter code=no-witness"),
        (&left_pending, "joins as Machine"),
    ];
    finish(&cluster, folder.path(), &trial, &expected)
}

#[test]
fn beside_kubelet_csr_approver_it_waits_for_its_own_look_ups() -> Result<()> {
    let cluster = cluster().signer_off().audit_log().start()?;
    let dns = Dns::start(&[("a", "127.0.2.1"), ("ab.example", "127.0.2.2"), ("c", "127.0.2.3")])?;
    let folder = tempfile::tempdir()?;
    cluster
        .apply(deployment("kube-system", json!([{"name": "PROVIDER_REGEX", "value": "^[ac]"}])))?;
    follow(&cluster, folder.path(), "config init")?;
    // Only the test's own server is asked.
    let path = folder.path().join("config.yaml");
    let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(&path)?)?;
    config["dns"] = json!({"servers": [dns.address().to_string()], "timeout": "20s"});
    config["hosts"] = json!([{"name": "ab"}]);
    fs::write(path, config.to_string())?;
    let trial = start(&cluster, folder.path())?;
    let ask = |node, names| cluster.submit(Csr::serving(node, names));

    dns.pause()?;
    ask("a", &["a", "127.0.2.1"])?.approve()?;
    // The look-up is not the first of this one's reasons.
    ask("ab.example", &["ab.example", "127.0.2.2"])?.approve()?;
    trial.wait_log("code=near-match")?;
    // This one is approved before the trial has seen it, so it is compared only after those are due.
    trial.signal(Signal::STOP)?;
    let prefix_of_another = ask("a", &["a1"])?;
    prefix_of_another.approve()?;
    trial.signal(Signal::CONT)?;
    wait_count(&trial, "stricter", 1.0)?;
    dns.resume()?;
    ask("b", &["b"])?.deny()?;
    let denied = ask("c", &["c", "127.0.2.3"])?;
    denied.deny()?;

    wait_count(&trial, "laxer", 1.0)?;
    wait_count(&trial, "same", 3.0)?;
    let expected = [(&prefix_of_another, "code=name-not-allowed"), (&denied, "comparison=laxer")];
    finish(&cluster, folder.path(), &trial, &expected)
}
