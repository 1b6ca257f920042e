//! What a quarantine takes from a node, what it keeps of it, and what it says is left.

use std::fs;

use super::*;

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl";

fn quarantine_of(cluster: &Cluster, node: &str) -> Result<Value> {
    let map = cluster.get(RECORDS, &format!("node-quarantine-{node}"))?;
    Ok(map["data"]["quarantine.json"].as_str().unwrap().parse()?)
}

fn keys_of(cluster: &Cluster, node: &str) -> Result<usize> {
    Ok(quarantine_of(cluster, node)?["keys"].as_array().unwrap().len())
}

/// The container has the pod's name, and the service account is named after its node.
fn put_pod(cluster: &Cluster, node: &str, name: &str, more: Value) -> Result<Value> {
    cluster.service_account("apps", node)?;
    let container = json!({"name": name, "image": "none", "envFrom": more["envFrom"]});
    cluster.create(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "apps", "name": name},
        "spec": {
            "nodeName": node, "serviceAccountName": node, "containers": [container],
            "volumes": more["volumes"], "imagePullSecrets": more["imagePullSecrets"],
        },
    }))
}

/// Binds a policy that refuses only a node's requests, as the quarantines of earlier releases did.
fn narrow_policy(cluster: &Cluster, name: &str, node: &str) -> Result<()> {
    let rule = json!({
        "apiGroups": ["certificates.k8s.io"], "apiVersions": ["*"],
        "resources": ["certificatesigningrequests"], "operations": ["CREATE"],
    });
    let validation = json!({
        "expression": format!("request.userInfo.username != 'system:node:{node}'"),
        "message": format!("node {node} is in quarantine"), "reason": "Forbidden",
    });
    cluster.create(json!({
        "apiVersion": ADMISSION, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": name},
        "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]},
    }))?;
    cluster.create(json!({
        "apiVersion": ADMISSION, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name},
        "spec": {"policyName": name, "validationActions": ["Deny"]},
    }))?;
    wait_for("the policy", || cluster.submit(Csr::serving(node, &[node])).err()).map(drop)
}

#[test]
fn an_earlier_policy_is_widened_to_every_write_and_the_node_cordoned() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let writes = |node: &str, pod: &Value| {
        let own = cluster.impersonating(Identity::node(node));
        let bound =
            json!({"apiVersion": "v1", "kind": "Pod", "name": node, "uid": pod["metadata"]["uid"]});
        let token = format!("/api/v1/namespaces/apps/serviceaccounts/{node}/token");
        [
            own.apply(Node::new(node)).map(drop),
            own.patch_status(resource::NODES, node, json!({"phase": "Running"})).map(drop),
            own.heartbeat(node),
            cluster.submit(Csr::serving(node, &[node])).map(drop),
            own.request("POST", &token, Some(&json!({"spec": {"boundObjectRef": bound}})))
                .map(drop),
        ]
    };
    let [q, other] = ["q", "other"].map(|node| put_pod(&cluster, node, node, json!({})).unwrap());
    writes("q", &q).into_iter().collect::<Result<()>>()?;
    narrow_policy(&cluster, "node-quarantine-q", "q")?;

    ends(admin(&cluster, "quarantine q"), 0);
    for (index, write) in writes("q", &q).into_iter().enumerate() {
        assert_says(&format!("{index}: {write:?}"), "node q is in quarantine");
    }
    writes("other", &other).into_iter().collect::<Result<()>>()?;
    let is_cordoned =
        |node| cluster.get(resource::NODES, node).unwrap()["spec"]["unschedulable"] == true;
    assert!(is_cordoned("q") && !is_cordoned("other"));

    let said = ends(admin(&cluster, "quarantine --lift q"), 0).stdout;
    assert!(is_cordoned("q"));
    cluster.kubectl(&arguments(printed("kubectl uncordon", &said)))?;
    assert!(!is_cordoned("q"));

    let said = ends(admin(&cluster, "quarantine q"), 0).stdout;
    cluster.kubectl(&arguments(printed("kubectl delete node", &said)))?;
    let again = cluster.impersonating(Identity::node("q")).create(Node::new("q"));
    assert_says(&format!("{again:?}"), "node q is in quarantine");
    Ok(())
}

/// A certificate that lasts a day, and then four that last ten minutes.
fn renew_briefly(cluster: &Cluster, csr: impl Fn() -> Csr) -> Result<()> {
    for seconds in [86_400, 600, 600, 600, 600] {
        let request = cluster.submit(csr().expiration_seconds(seconds))?;
        // The approver may be first.
        let _ = request.approve();
        request.wait_issued()?;
    }
    Ok(())
}

#[track_caller]
fn assert_lasts_a_day(said: &str) {
    for words in ["pods on it, until ", "names that it has, until "] {
        let end = said.split_once(words).unwrap().1.lines().next().unwrap();
        let end: jiff::Timestamp = end.parse().unwrap_or_else(|_| panic!("{said}"));
        assert!(end.duration_since(jiff::Timestamp::now()).as_hours() >= 23, "{said}");
    }
}

#[test]
fn issued_requests_give_the_keys_and_the_latest_expiries() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    renew_briefly(&cluster, || Csr::client("q").by(Identity::node("q")))?;
    renew_briefly(&cluster, || Csr::serving("q", &["q"]))?;
    renew_briefly(&cluster, || Csr::client("other").by(Identity::node("other")))?;
    assert_lasts_a_day(&ends(admin(&cluster, "quarantine q"), 0).stdout);
    assert_eq!(keys_of(&cluster, "q")?, 5);
    Ok(())
}

#[test]
fn the_record_of_a_deleted_node_gives_them_too() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    cluster.apply(Node::new("filed"))?;
    renew_briefly(&cluster, || Csr::client("filed").by(Identity::node("filed")))?;
    renew_briefly(&cluster, || Csr::serving("filed", &["filed"]))?;
    wait_record(&cluster, "filed", |record| {
        let end = record["serving"]["notAfter"].as_str().and_then(|end| end.parse().ok());
        end.is_some_and(|end| jiff::Timestamp::now().duration_until(end).as_hours() == 0)
    })?;
    cluster.delete_all(resource::CSRS)?;
    cluster.delete(resource::NODES, "filed")?;
    assert_lasts_a_day(&ends(admin(&cluster, "quarantine filed"), 0).stdout);
    assert!(keys_of(&cluster, "filed")? > 0);
    Ok(())
}

#[test]
fn it_names_what_the_pods_hold_and_calls_out_the_approver() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let secrets = json!({
        "envFrom": [{"secretRef": {"name": "env"}}, {"configMapRef": {"name": "plain"}}],
        "imagePullSecrets": [{"name": "pull"}],
        "volumes": [
            {"name": "a", "secret": {"secretName": "mounted"}},
            {"name": "b", "projected": {"sources": [{"secret": {"name": "projected"}}]}},
        ],
    });
    put_pod(&cluster, "q", "shop", secrets)?;
    put_pod(&cluster, "other", "node-approver", json!({}))?;

    let said = ends(admin(&cluster, "quarantine q"), 0).stdout;
    assert_says(&said, "apps/shop: service account q; Secrets: env, mounted, projected, pull\n");
    assert!(!said.contains("apps/node-approver") && !said.contains("is the approver"), "{said}");
    assert_says(&said, "watches that it has open, until the API servers restart");
    assert_says(&said, "Restart every API server.\n  4. Replace the Secrets");

    let said = ends(admin(&cluster, "quarantine other"), 0).stdout;
    assert_says(&said, "is the approver");
    cluster.kubectl(&arguments(printed("kubectl delete pod", &said)))?;
    assert_says(&ends(admin(&cluster, "quarantine other"), 0).stdout, "No pod is on it");
    Ok(())
}

/// In a lab, which has a `/var/lib` and a loopback of its own for what is printed.
#[test]
fn the_printed_authorizer_stops_its_reads() -> Result<()> {
    in_lab(|_| {
        let config = "/var/lib/authorization.yaml";
        let write = |first: &str| {
            let head = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthorizationConfiguration";
            let rest = "- {type: Node, name: node}\n- {type: RBAC, name: rbac}";
            fs::write(config, format!("{head}\nauthorizers:\n{first}\n{rest}\n"))
        };
        write("")?;
        let flag = format!("--authorization-config={config}");
        let cluster = cluster().signer_off().api_server_flag(&flag).start()?;
        let _approver = start_approver(&cluster)?;
        let reads = |node| {
            let own = cluster.kubeconfig_for(&Identity::node(node))?;
            cluster.kubectl(&[
                &format!("--kubeconfig={}", own.display()),
                "get",
                "--raw",
                &format!("/api/v1/nodes/{node}"),
            ])
        };
        cluster.apply(Node::new("q"))?;
        cluster.apply(Node::new("q2"))?;
        let said = ends(admin(&cluster, "quarantine q"), 0).stdout;
        reads("q")?;

        let block = |start| said.split("\n\n").find(|it| it.starts_with(start)).unwrap();
        fs::create_dir("/var/lib/kubernetes")?;
        fs::write("/var/lib/kubernetes/quarantine.conf", block("kind: Config"))?;
        write(block("- type: Webhook"))?;
        cluster.start_api_server()?;
        reads("q2")?;
        assert!(reads("q").is_err());
        Ok(())
    })
}

#[test]
fn the_ssh_keys_of_its_hosts_are_kept_and_none_is_missed_in_silence() -> Result<()> {
    let cluster = cluster().signer_off().crds(&[Crd::OpenShiftMachine]).start()?;
    install_the_api(&cluster)?;
    let disk = NodeDisk::new()?;
    let tpm = format!("tpm-ek:sha256:{}", "ab".repeat(32));
    let config = json!({"version": 1, "hosts": [{"name": "filed", "keys": [SSH_KEY, tpm]}]});
    let _approver = controller_with(&cluster, &config.to_string())?.start()?;
    wait_published(&cluster)?;
    let machine = |keys: &str| {
        let machine = Machine::openshift("m").addresses(&["made"]);
        cluster.apply(machine.annotation("node-approver/keys", keys))
    };
    machine(&disk.ssh_key("ed25519")?)?;
    ends(admin(&cluster, "hosts add declared --key -").stdin(disk.ssh_key("ecdsa")?), 0);
    for node in ["filed", "made", "declared"] {
        let said = ends(admin(&cluster, &format!("quarantine {node}")), 0).stdout;
        assert_eq!(keys_of(&cluster, node)?, 1, "{node}");
        assert_says(&said, "Enrol its new key");
    }

    let resources = ["configmaps", "leases", "nodes", "certificatesigningrequests"];
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]);
    cluster.grant("blind", "blind", None, rules)?;
    let blind = admin(&cluster, "quarantine made --as blind");
    assert_says(&ends(blind.clone(), 1).stdout, "SSH keys cannot be read");
    assert_fails(blind.arg("--lift"), "SSH keys cannot be read");
    machine("ssh-ed25519 AAAAbroken")?;
    assert_fails(admin(&cluster, "quarantine --lift made"), "Machine openshift-machine-api/m");
    assert!(quarantine_of(&cluster, "made")?["lifted"].is_null());

    machine(&disk.ssh_key("rsa")?)?;
    assert_says(&ends(admin(&cluster, "quarantine --lift made"), 0).stdout, "Enrol its new key");
    machine(&NodeDisk::new()?.ssh_key("ed25519")?)?;
    ends(admin(&cluster, "quarantine --lift made"), 0);
    assert_eq!(keys_of(&cluster, "made")?, 2);
    Ok(())
}

#[test]
fn an_open_door_is_told_only_without_the_gate() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
    cluster.bind_group(role, "system:bootstrappers")?;
    let warned = ends(admin(&cluster, "quarantine q"), 0).stderr;
    assert!(warned.contains("gate.enabled") && !warned.contains("delete"), "{warned}");
    narrow_policy(&cluster, "node-approver-gate", "nobody")?;
    assert_eq!(ends(admin(&cluster, "quarantine q"), 0).stderr, "");
    Ok(())
}
