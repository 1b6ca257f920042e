//! The plain manifests, the static pod and the systemd unit.

use std::path::Path;

use super::*;

const STATIC_POD: &str = "deploy/recovery/static-pod.yaml";

fn shipped_pods() -> Result<Vec<Value>> {
    let mut pods = documents(&read(STATIC_POD)?)?;
    for file in ["deploy/manifests/kubernetes.yaml", "deploy/manifests/openshift.yaml"] {
        pods.push(of_kind(&documents(&read(file)?)?, "Deployment")["spec"]["template"].clone());
    }
    Ok(pods)
}

#[test]
fn every_pod_is_confined_and_runs_on_a_cluster_that_is_not_up_yet() -> Result<()> {
    for pod in shipped_pods()? {
        let (pod, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
        assert_eq!(pod["hostNetwork"], true);
        assert_eq!(pod["dnsPolicy"], "Default");
        for taint in scheduling::TAINTS {
            let tolerates = |toleration: &Value| {
                toleration.get("key").is_none_or(|key| key == taint)
                    && toleration["operator"] == "Exists"
                    && toleration["effect"].is_null()
            };
            assert!(items(&pod["tolerations"]).any(tolerates), "{taint}");
        }
        // A slow API server must not get the pod killed.
        assert_eq!(container["livenessProbe"]["httpGet"]["path"], "/livez");
        assert_eq!(container["readinessProbe"]["httpGet"]["path"], "/readyz");
        assert!(container["startupProbe"].is_null());

        assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        assert_eq!(container["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
        let image = concat!("localhost/node-approver:", env!("CARGO_PKG_VERSION"));
        assert_eq!(container["image"], image);
    }
    Ok(())
}

#[test]
fn the_manifests_apply_and_recovery_can_be_set_up_as_documented() -> Result<()> {
    let cluster = cluster()
        .controller_manager_flag("--controllers=serviceaccount-token")
        .controller_manager_flag("--service-account-private-key-file=service-accounts.key")
        .controller_manager_flag("--root-ca-file=serving-ca.crt")
        .start()?;
    cluster.create_namespace("openshift-config-managed")?;
    for file in ["manifests/kubernetes.yaml", "manifests/openshift.yaml"] {
        cluster.kubectl(&["apply", "--validate=strict", "-f", &path(&format!("deploy/{file}"))])?;
    }
    let folder = tempfile::tempdir()?;
    make_the_documented_kubeconfig(&cluster, folder.path())?;
    admit_nodes_with_the_static_pods_and_the_units_arguments(&cluster, folder.path())
}

fn make_the_documented_kubeconfig(cluster: &Cluster, folder: &Path) -> Result<()> {
    let page = read("docs/deploy.md")?.replace("\n   ", "\n");
    let block = page.split("```").find(|block| block.contains("recovery/token.yaml")).unwrap();
    let script = block
        .trim_start_matches("sh")
        .replace("deploy/", &path("deploy/"))
        .replace("127.0.0.1:6443", &cluster.address().to_string());
    let output = std::process::Command::new("sh")
        .args(["-ec", &format!(r#"kubectl() {{ "$KUBECTL" "$@"; }}{script}"#)])
        .env("KUBECTL", Tool::Kubectl.path()?)
        .env("KUBECONFIG", cluster.admin_kubeconfig())
        .env("HOME", folder)
        .current_dir(folder)
        .output()?;
    assert!(output.status.success(), "{output:?}");

    let flag = format!("--kubeconfig={}", folder.join("kubeconfig").display());
    let identity = cluster.kubectl(&[&flag, "auth", "whoami"])?;
    assert!(identity.contains("system:serviceaccount:node-approver:node-approver"), "{identity}");
    Ok(())
}

fn admit_nodes_with_the_static_pods_and_the_units_arguments(
    cluster: &Cluster,
    folder: &Path,
) -> Result<()> {
    let pod = documents(&read(STATIC_POD)?)?.remove(0);
    let unit = read("deploy/recovery/node-approver.service")?.replace("\\\n", "");
    let command = unit.lines().find(|line| line.starts_with("ExecStart=")).unwrap();
    let of_pod = Vec::from_iter(texts(&pod["spec"]["containers"][0]["args"]));
    let of_unit = Vec::from_iter(command.split_whitespace().skip(1));
    let allow = |node: &str| {
        let host = json!({"name": node, "joinUntil": "2999-01-01T00:00:00Z"});
        let config = json!({"version": 1, "hosts": [host]}).to_string();
        cluster.publish(NAMESPACE, "node-approver-config", "config.yaml", &config)
    };
    let start = |args: &[&str]| {
        let args = args.iter().map(|arg| {
            arg.replace("${CREDENTIALS_DIRECTORY}", "/etc/node-approver")
                .replace("/etc/node-approver", folder.to_str().unwrap())
                .replace("127.0.0.1:9293", "{listen}")
        });
        binary().args(args).start()
    };
    let static_pod = start(&of_pod)?;
    static_pod.wait_log("leading")?;
    let _unit = start(&of_unit)?;
    let request = cluster.submit(Csr::client("a"))?;
    request.wait_reason("")?;
    allow("a")?;
    request.wait_approved()?;

    // A pod of the release takes the lead from them, and they take it back when it has gone.
    let pod = binary().run(&folder.join("kubeconfig")).config("version: 1").start()?;
    pod.wait_log("leading")?;
    static_pod.wait_log("no longer leading")?;
    assert!(static_pod.stop()?.success() && pod.stop()?.success());
    allow("b")?;
    cluster.submit(Csr::client("b"))?.wait_approved().map(drop)
}

/// As a kubelet submits it: a node's mirror pod may refer to nothing else in the API.
#[test]
fn the_static_pods_mirror_is_accepted() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let node = cluster.create(Node::new("a"))?;
    let mut mirror = documents(&read(STATIC_POD)?)?.remove(0);
    mirror["spec"]["nodeName"] = json!("a");
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "hash"});
    mirror["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "v1", "kind": "Node", "name": "a", "uid": node["metadata"]["uid"],
        "controller": true,
    }]);
    let path = format!("{}?fieldValidation=Strict", PODS.within("kube-system").path());
    let kubelet = cluster.impersonating(Identity::node("a"));
    let mut answer = Ok(Value::Null);
    // Admission learns of the Node a moment after its creation.
    let _ = wait_for("the mirror pod", || {
        answer = kubelet.request("POST", &path, Some(&mirror));
        answer.is_ok().then_some(())
    });
    answer.map(drop)
}

/// The defaults could admit whom the release's configuration would not.
#[test]
fn a_fallback_does_nothing_until_it_has_a_valid_configuration() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let approver = controller(&cluster)?.arg("--fallback=theirs").spawn()?;
    approver.wait_log("cannot read ConfigMap theirs")?;
    cluster.publish(NAMESPACE, "theirs", "config.yaml", "{version: 1, hots: []}")?;
    approver.wait_log("did you mean hosts?")?;
    assert_eq!((approver.get("/livez")?.0, approver.get("/readyz")?.0), (200, 503));
    assert!(cluster.find(resource::LEASES.within(NAMESPACE), "node-approver")?.is_none());
    cluster.publish(NAMESPACE, "theirs", "config.yaml", "version: 1")?;
    approver.wait_ready()
}
