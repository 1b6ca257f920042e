//! What the shipped roles allow, according to the API server.

use std::collections::BTreeSet;

use super::*;

/// Lines of `VERBS GROUP/RESOURCE [NAMES]`.
const EVERYWHERE: &str = "
    get,list,watch certificates.k8s.io/certificatesigningrequests
    update certificates.k8s.io/certificatesigningrequests/approval
    approve certificates.k8s.io/signers kubernetes.io/kube-apiserver-client-kubelet
    approve certificates.k8s.io/signers kubernetes.io/kubelet-serving
    approve certificates.k8s.io/signers node-approver.io/drill
    get,list,watch /nodes
    get,list,watch admissionregistration.k8s.io/validatingadmissionpolicybindings node-approver-gate
    list rbac.authorization.k8s.io/clusterrolebindings
    list,watch networking.k8s.io/servicecidrs
    get config.openshift.io/networks
    get,list,watch network.openshift.io/hostsubnets
    list,watch k8s.ovn.org/egressips";
const OWN: &str = "
    get,list,watch,create,update,delete /configmaps
    get,create,update coordination.k8s.io/leases
    get,list,watch node-approver.io/declaredhosts
    update node-approver.io/declaredhosts/status";
const OPENSHIFT_MACHINES: &str = "get,list,watch machine.openshift.io/machines";
const MANAGED: &str = "openshift-config-managed";

#[test]
fn the_shipped_roles_grant_what_is_documented_and_no_more() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    install_chart(&cluster, &json!({}))?;
    close_requests_to_others(&cluster)?;
    let expect = |namespace, rights: &[&str]| {
        expect_rights(&cluster, approver(), namespace, &[&[EVERYWHERE], rights].concat())
    };
    expect("kube-system", &[OPENSHIFT_MACHINES])?;
    expect(NAMESPACE, &[OPENSHIFT_MACHINES, OWN])?;
    let in_default = "create /events\nget,list,watch /services kubernetes";
    expect("default", &[OPENSHIFT_MACHINES, in_default])?;
    expect("kube-node-lease", &[OPENSHIFT_MACHINES, "get coordination.k8s.io/leases"])?;

    cluster.create_namespace("fleet")?;
    cluster.create_namespace(MANAGED)?;
    let config = json!({
        "machines": [
            {"api": "cluster.x-k8s.io/v1beta2", "namespace": "fleet"},
            {"api": "metal3.io", "namespace": "fleet", "kubeconfig": "in-cluster"},
            {"api": "karpenter.sh"},
            {"api": "machine.sapcloud.io", "kubeconfig": "/etc/management/kubeconfig"},
        ],
        "kubeletCA": {"configMap": {"namespace": "kube-public", "name": "ca", "key": "ca.crt"}},
    });
    install_chart(&cluster, &json!({"config": config}))?;
    let claims = "get,list,watch karpenter.sh/nodeclaims";
    let fleet = "get,list,watch cluster.x-k8s.io/machines\nget,list,watch metal3.io/baremetalhosts";
    expect("kube-system", &[claims])?;
    expect("fleet", &[claims, fleet])?;
    expect("kube-public", &[claims, "get,list,watch /configmaps ca"])?;
    expect(MANAGED, &[claims, "get,list,watch /configmaps csr-controller-ca,kubelet-serving-ca"])?;

    install_chart(&cluster, &json!({"openshift": true, "config": {"machines": []}}))?;
    let host_network = "use security.openshift.io/securitycontextconstraints hostnetwork-v2";
    expect(NAMESPACE, &[OWN, host_network])?;

    install_chart(&cluster, &json!({"rbac": {"allInventories": true}}))?;
    let rest =
        "get,list,watch cluster.k8s.io/machines\nget,list,watch machine.sapcloud.io/machines";
    expect("kube-system", &[OPENSHIFT_MACHINES, claims, fleet, rest])?;

    let machines = json!([{"api": "cluster.x-k8s.io", "namespace": "fleet", "bindTokens": true}]);
    let config = json!({"machines": machines, "recovery": {"withProof": true}});
    install_chart(&cluster, &json!({"config": config, "agent": {"enabled": true}}))?;
    let tokens = "list,watch bootstrap.cluster.x-k8s.io/kubeadmconfigs";
    expect("fleet", &["get,list,watch cluster.x-k8s.io/machines", tokens])?;
    expect("kube-system", &["get,list,watch /configmaps extension-apiserver-authentication"])?;
    let agent = Identity::service_account(NAMESPACE, "node-approver-agent");
    let asking = "create,get certificates.k8s.io/certificatesigningrequests";
    expect_rights(&cluster, agent, NAMESPACE, &[asking])
}

/// The sandbox lets everyone read requests, which would hide that right.
fn close_requests_to_others(cluster: &Cluster) -> Result<()> {
    let open_to_all = "sandbox:system:node-bootstrapper:system:authenticated";
    cluster.delete(resource::CLUSTER_ROLE_BINDINGS, open_to_all)
}

fn approver() -> Identity {
    Identity::service_account(NAMESPACE, "node-approver")
}

#[test]
fn a_hosts_token_reads_what_kubeadm_join_does_and_no_namesakes() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    install_chart(&cluster, &json!({}))?;
    close_requests_to_others(&cluster)?;
    let token =
        Identity::new("system:bootstrap:abcdef", &["system:bootstrappers:node-approver:host"]);
    let joining =
        "create,get,list,watch certificates.k8s.io/certificatesigningrequests\nget /nodes";
    let kubeadms =
        "get /configmaps kubeadm-config,kubelet-config,kube-proxy\nget /secrets kubeadm-certs";
    expect_rights(&cluster, token.clone(), "kube-system", &[joining, kubeadms])?;
    expect_rights(&cluster, token, "default", &[joining])
}

#[test]
fn only_kubelet_requests_can_be_approved() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    install_chart(&cluster, &json!({}))?;
    let account = cluster.impersonating(approver());
    let approve = |csr: Csr| {
        let mut request = cluster.submit(csr)?.get()?;
        request["status"] = json!({"conditions": [{"type": "Approved", "status": "True"}]});
        account.update_subresource(&request, "approval").map(drop)
    };
    wait_for("the rights to take effect", || approve(Csr::client("a")).ok())?;
    approve(Csr::serving("a", &["a"]))?;

    let of_signer = |name| Csr::client("a").with(json!({"spec": {"signerName": name}}));
    for refused in [
        approve(of_signer("kubernetes.io/kube-apiserver-client")),
        approve(of_signer("example.com/other")),
        account.list(Resource::new("v1", "Secret").within(NAMESPACE)).map(drop),
        account.list(resource::CONFIG_MAPS.within("kube-system")).map(drop),
        account.create(Node::new("a")).map(drop),
    ] {
        let error = refused.unwrap_err();
        assert_eq!(ApiError::code_of(&error), Some(403), "{error:#}");
    }
    Ok(())
}

#[test]
fn the_incumbents_account_gets_its_extras() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    close_requests_to_others(&cluster)?;
    let own = "openshift-cluster-machine-approver";
    cluster.create_namespace(own)?;
    cluster.kubectl(&["apply", "-f", &path("deploy/openshift")])?;
    for (namespace, rights) in [
        (own, "create,update,delete /configmaps"),
        ("default", "create /events"),
        ("kube-node-lease", "get coordination.k8s.io/leases"),
    ] {
        let account = Identity::service_account(own, "machine-approver-sa");
        expect_rights(&cluster, account, namespace, &["list,watch k8s.ovn.org/egressips", rights])?;
    }
    Ok(())
}

/// Waits until `who` has exactly these rights beyond those of any service account.
fn expect_rights(cluster: &Cluster, who: Identity, namespace: &str, lines: &[&str]) -> Result<()> {
    let mut expected = BTreeSet::new();
    for line in lines.iter().flat_map(|lines| lines.trim().lines()) {
        let words: Vec<_> = line.split_whitespace().chain(["*"]).collect();
        for verb in words[0].split(',') {
            expected.extend(words[2].split(',').map(|name| format!("{verb} {} {name}", words[1])));
        }
    }
    let mut granted = BTreeSet::new();
    let settled = try_wait_for("the rights to match", || {
        let common = rights(cluster, Identity::service_account(NAMESPACE, "other"), namespace)?;
        granted = &rights(cluster, who.clone(), namespace)? - &common;
        Ok((granted == expected).then_some(()))
    });
    assert_eq!(granted, expected, "in {namespace}");
    settled
}

pub fn rights(cluster: &Cluster, who: Identity, namespace: &str) -> Result<BTreeSet<String>> {
    let review = cluster.impersonating(who).request(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
        Some(&json!({"spec": {"namespace": namespace}})),
    )?;
    let mut rights = BTreeSet::new();
    for rule in items(&review["status"]["resourceRules"]) {
        let names = rule.get("resourceNames").cloned().unwrap_or(json!(["*"]));
        for group in texts(&rule["apiGroups"]) {
            for resource in texts(&rule["resources"]) {
                for verb in texts(&rule["verbs"]) {
                    rights.extend(texts(&names).map(|n| format!("{verb} {group}/{resource} {n}")));
                }
            }
        }
    }
    Ok(rights)
}
