//! A real kubelet that has only a NodeClaim.

use super::*;

const NODE: &str = "ip-10-99-0-11.eu-west-1.compute.internal";
const PROVIDER_ID: &str = "aws:///eu-west-1a/i-0a";

fn node_claim(status: Value) -> Value {
    let class = json!({"group": "karpenter.example", "kind": "NodeClass", "name": "default"});
    json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "default-x"},
        "spec": {"nodeClassRef": class, "requirements": []}, "status": status,
    })
}

#[test]
fn a_kubelet_joins_by_its_node_claim_and_token_while_impostors_ask_first() -> Result<()> {
    in_lab(|lab| {
        let (cluster, issuer) = (cluster().crds(&[Crd::NodeClaim]).start()?, Issuer::start()?);
        let config = json!({"version": 1, "machines": [{"api": "karpenter.sh"}], "issuers": [issuer.entry("aws")]});
        let audit = cluster.dir().join("approvals.log");
        let _approver = approver(&cluster, &config)?.arg("--audit-log").arg(&audit).start()?;
        cluster.apply(node_claim(json!({"providerID": PROVIDER_ID})))?;

        let (kubeconfig, disk) = (cluster.bootstrap_kubeconfig()?, NodeDisk::new()?);
        let next_door = Ec2::new("i-0b", "10.99.0.11").start(&issuer)?;
        let _neighbour =
            on_instance(agent_of(NODE, &disk, &kubeconfig), "aws", &next_door).spawn()?;
        let impostors =
            [cluster.wait_pending(NODE, Csr::CLIENT_SIGNER)?, cluster.submit(Csr::client(NODE))?];
        impostors.iter().try_for_each(|it| stays_pending(it, &["no-host"]).map(drop))?;

        let mut kubelet = lab.kubelet(&cluster, NODE, 11)?;
        kubelet.flags.insert("--provider-id", PROVIDER_ID.into());
        let services = Ec2::new("i-0a", "10.99.0.11").start(&issuer)?;
        let agent = binary()
            .args([
                "agent",
                "--timeout=90s",
                "--restart-command=true",
                "--node-name",
                NODE,
                "--cert-dir",
            ])
            .arg(kubelet.file("pki"))
            .arg("--kubelet-kubeconfig")
            .arg(kubelet.file("kubelet.kubeconfig"))
            .kubeconfig(&kubeconfig);
        ends(on_instance(agent, "aws", &services), 0, "is valid until");
        kubelet.start()?;
        // Karpenter links the Node once that has registered.
        let serving = cluster.wait_pending(NODE, Csr::SERVING_SIGNER)?;
        cluster.apply(node_claim(json!({"providerID": PROVIDER_ID, "nodeName": NODE})))?;
        approved(&serving, "NodeClaim default-x")?;
        kubelet.wait_serving()?;

        assert!(impostors.iter().all(|request| request.is_pending().unwrap()));
        let lines =
            assert_audit_is_complete(&cluster, || fs::read_to_string(&audit).unwrap_or_default())?;
        let join = lines.iter().find(|line| line["proof"] == "aws").unwrap();
        assert!(join["grounds"].as_str().unwrap().ends_with(":instance/i-0a"), "{join}");
        ends(cli(&cluster, &["config", "init"]), 0, "# issuers: # - {kind: aws, url:");
        Ok(())
    })
}
