//! The gate's admission policy, against Kubernetes' own approver.

use super::*;

pub const GATE: &str = "node-approver-gate";
pub const BINDINGS: Resource =
    Resource::new("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding");
const JOIN: &str = "Auto approving kubelet client certificate after SubjectAccessReview.";
const RENEWAL: &str = "Auto approving self kubelet client certificate after SubjectAccessReview.";

/// Kubernetes' approver, with kubeadm's bindings.
pub fn stock_cluster() -> Result<Cluster> {
    let cluster = cluster().built_in_approver().start()?;
    cluster.bind_as_kubeadm()?;
    Ok(cluster)
}

/// Waits until the controller manager has tried to approve the request, and was refused.
pub fn wait_refused(cluster: &Cluster, request: &Request) -> Result<()> {
    try_wait_for(&format!("Kubernetes to be refused {}", request.name), || {
        anyhow::ensure!(request.is_pending()?, "it is decided: {}", request.get()?);
        let log = std::fs::read_to_string(cluster.dir().join("kube-controller-manager.log"))?;
        let is_refusal = |it: &str| it.contains(&request.name) && it.contains("node-approver-gate");
        Ok(log.lines().any(is_refusal).then_some(()))
    })
}

fn renewal(node: &str) -> Csr {
    Csr::client(node).by(Identity::node(node))
}

#[test]
fn kubernetes_approves_no_join_and_no_fresh_renewal_whatever_the_asker_writes() -> Result<()> {
    let cluster = stock_cluster()?;
    cluster.submit(Csr::client("before"))?.wait_issued()?;
    cluster.install_gate()?;

    let approved = json!([{
        "type": "Approved", "status": "True", "lastUpdateTime": "2999-01-01T00:00:00Z",
    }]);
    let forged = json!({
        "metadata": {"creationTimestamp": "2001-01-01T00:00:00Z"},
        "spec": {"username": "system:node:a"},
        "status": {"conditions": approved},
    });
    for csr in [Csr::client("a"), renewal("a")] {
        wait_refused(&cluster, &cluster.submit(csr.clone())?)?;
        let request = cluster.submit(csr.clone().with(forged.clone()))?;
        wait_refused(&cluster, &request)?;
        for part in ["", "/status", "/approval"] {
            let path = resource::CSRS.path_of(&request.name) + part;
            let asker = cluster.impersonating(csr.requester().clone());
            let error = asker.request("PATCH", &path, Some(&forged)).unwrap_err();
            assert_eq!(ApiError::code_of(&error), Some(403), "{error:#}");
        }
    }

    // The gate watches one signer, so Kubernetes must approve for no other.
    let of_signer = |name| Csr::client("a").with(json!({"spec": {"signerName": name}}));
    assert!(cluster.submit(of_signer("kubernetes.io/legacy-unknown")).is_err());
    let others = ["kubernetes.io/kube-apiserver-client", Csr::SERVING_SIGNER];
    let others = others.map(|name| cluster.submit(of_signer(name)).unwrap());
    let last = cluster.submit(Csr::client("a"))?;
    wait_refused(&cluster, &last)?;
    assert!(others.iter().all(|request| request.is_pending().unwrap()));

    cluster.kubectl(&["certificate", "approve", &last.name])?;
    last.wait_issued().map(drop)
}

#[test]
fn after_the_grace_kubernetes_renews_for_a_node_in_its_own_name_only() -> Result<()> {
    let cluster = stock_cluster()?;
    cluster.install_gate_with_grace("2s")?;
    // Outside the nodes' group, NodeRestriction lets it ask in another's name.
    let node = Identity::new("system:node:a", &["system:bootstrappers"]);
    let others = [Csr::client("a"), Csr::client("b").by(node)];
    let others = others.map(|csr| cluster.submit(csr).unwrap());
    // The second is made once the others are older than the grace.
    for _ in 0..2 {
        let own = cluster.submit(renewal("a"))?;
        assert_eq!(own.wait_approved()?["message"], RENEWAL);
    }
    others.iter().try_for_each(|request| wait_refused(&cluster, request))
}

#[test]
fn only_kubernetes_approver_is_refused_and_for_five_minutes() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let earlier = cluster.submit(Csr::client("a"))?;
    let by_kubernetes = json!({"reason": "AutoApproved", "message": JOIN});
    let mut object = earlier.get()?;
    object["status"] = json!({"conditions": [
        {"type": "Approved", "status": "True", "reason": "AutoApproved", "message": JOIN},
    ]});
    cluster.update_subresource(&object, "approval")?;
    cluster.install_gate()?;
    assert!(!cluster.gate_refuses(&earlier.name, by_kubernetes.clone())?);

    let join = cluster.submit(Csr::client("a"))?;
    let platform = json!({"reason": "AutoApproved", "message": "The instance is ours."});
    assert!(cluster.gate_refuses(&join.name, by_kubernetes)?);
    for condition in [platform.clone(), json!({"reason": "AutoApproved"}), json!({})] {
        assert!(!cluster.gate_refuses(&join.name, condition)?);
    }
    for user in [
        "system:kube-controller-manager",
        "system:serviceaccount:kube-system:certificate-controller",
    ] {
        let kubernetes = cluster.impersonating(Identity::new(user, &["system:masters"]));
        assert!(kubernetes.gate_refuses(&join.name, platform.clone())?, "{user}");
    }

    let own = cluster.submit(renewal("a"))?;
    let created = own.get()?["metadata"]["creationTimestamp"].clone();
    let created: jiff::Timestamp = serde_json::from_value(created)?;
    for (seconds, is_refused) in [(299, true), (300, false)] {
        let at = created + jiff::SignedDuration::from_secs(seconds);
        let condition = json!({"reason": "AutoApproved", "message": RENEWAL, "lastUpdateTime": at});
        assert_eq!(cluster.gate_refuses(&own.name, condition)?, is_refused);
    }
    Ok(())
}
