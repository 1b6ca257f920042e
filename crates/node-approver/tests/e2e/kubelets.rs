//! Real kubelets join and recover.

use std::time::{Duration, Instant};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_kubelet_joins_on_the_word_of_its_machine() -> Result<()> {
    in_lab(|lab| {
        let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
        // On a busy machine, the Machine may follow the request by more than the default allows.
        let config = "{version: 1, client: {clockSkew: 5m}}";
        let _approver = controller(&cluster)?.config(config).start()?;
        let mut node = lab.kubelet(&cluster, "node-1", 11)?;
        node.start()?;

        let client = cluster.wait_pending("node-1", Csr::CLIENT_SIGNER)?;
        client.wait_reason("no-host")?;
        cluster.apply(Machine::openshift("machine-1").addresses(&["node-1"]))?;
        client.wait_issued()?;

        let serving = cluster.wait_pending("node-1", Csr::SERVING_SIGNER)?;
        serving.wait_reason("10.99.0.11")?;
        assert!(node.health().is_err());
        cluster.apply(Machine::openshift("machine-1").addresses(&node.addresses()))?;
        node.wait_serving()?;

        assert_eq!(cluster.get_raw("/api/v1/nodes/node-1/proxy/healthz")?, "ok");
        assert_eq!(approvals(&cluster)?, ["NodeCSRApprove"; 2]);
        Ok(())
    })
}

/// Enough to join on a busy machine. Less would gain little: a Lease outlives its node by 40 s.
const LIFETIME: Duration = Duration::from_secs(45);

/// A kubelet without a Machine, which joined and was then off until both its certificates expired.
fn expired_kubelet<'a>(lab: &'a Lab, cluster: &'a Cluster) -> Result<Kubelet<'a>> {
    let mut node = lab.kubelet(cluster, "node-1", 11)?;
    let approver = controller(cluster)?.start()?;

    // An admin lets it in, so that later nothing but history speaks for its names.
    node.start()?;
    for signer in [Csr::CLIENT_SIGNER, Csr::SERVING_SIGNER] {
        cluster.wait_pending(node.name(), signer)?.approve()?;
    }
    node.wait_serving()?;
    wait_record(cluster, node.name(), has_both_certificates)?;

    node.stop();
    approver.stop()?;
    cluster.set_signing_duration(HOUR)?;
    let last_issue = Instant::now();
    cluster.delete_all(resource::CSRS)?;
    wait_for("both certificates to expire", || {
        (last_issue.elapsed() > LIFETIME + Duration::from_secs(1)).then_some(())
    })?;
    Ok(node)
}

#[test]
fn an_expired_kubelet_comes_back_by_automatic_recovery() -> Result<()> {
    in_lab(|lab| {
        let cluster = cluster().signing_duration(LIFETIME).start()?;
        let mut node = expired_kubelet(lab, &cluster)?;
        let automatic = "version: 1\nrecovery: {automatic: true}";
        let _approver = controller(&cluster)?.config(automatic).start()?;
        node.start()?;
        node.wait_serving()?;
        assert_eq!(approvals(&cluster)?, ["NodeCSRApprove"; 2]);
        Ok(())
    })
}

#[test]
fn an_expired_kubelet_waits_by_default_and_comes_back_by_recover() -> Result<()> {
    in_lab(|lab| {
        let cluster = cluster().signing_duration(LIFETIME).start()?;
        let mut node = expired_kubelet(lab, &cluster)?;
        let approver = controller(&cluster)?.start()?;
        node.start()?;
        let request = cluster.wait_pending(node.name(), Csr::CLIENT_SIGNER)?;
        request.wait_reason("node-locked-out")?;
        assert!(node.health().is_err());
        approver.stop()?;
        assert!(request.is_pending()?);

        let recover = cli(&cluster, &["recover", "--yes"]).output()?;
        assert_eq!(recover.code, Some(0), "{recover:#?}");
        assert_eq!(node.health()?, "ok", "{recover:#?}");
        Ok(())
    })
}

#[test]
fn kubelets_join_as_declared_hosts_and_serve_under_a_drafted_rule() -> Result<()> {
    in_lab(|lab| {
        // As kubeadm leaves it, less the binding that approves every bootstrap request.
        let cluster = cluster().built_in_approver().start()?;
        let renewals = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
        cluster.bind_group(renewals, "system:nodes")?;
        let account = chart_account(&cluster, Some(json!({"openshift": false})))?;
        let mut nodes =
            [lab.kubelet(&cluster, "worker-1", 11)?, lab.kubelet(&cluster, "worker-2", 12)?];

        // Declared by name alone, so that they join but nothing vouches for their addresses.
        let until = jiff::Timestamp::now() + HOUR;
        let hosts = nodes.each_ref().map(
            |node| json!({"name": node.name(), "addresses": [node.name()], "joinUntil": until}),
        );
        let declared = json!({"version": 1, "hosts": hosts}).to_string();
        let approver = binary().run(&account.kubeconfig).config(declared).start()?;
        nodes.iter_mut().try_for_each(Kubelet::start)?;
        for node in &nodes {
            let [name, ip] = node.addresses();
            cluster.wait_pending(name, Csr::SERVING_SIGNER)?.wait_reason(ip)?;
        }
        assert_eq!(approvals(&cluster)?, ["NodeCSRApprove"; 2]);

        let draft = cli(&cluster, &["config", "init"]).output()?;
        assert_eq!(draft.code, Some(0), "{draft:#?}");
        let drafted: Value = serde_saphyr::from_str(&draft.stdout)?;
        assert!(drafted["serving"]["rules"][0].is_object(), "{}", draft.stdout);
        approver.set_config(&draft.stdout)?;
        nodes.iter().try_for_each(Kubelet::wait_serving)?;
        assert_eq!(approvals(&cluster)?, ["NodeCSRApprove"; 4]);
        for node in &nodes {
            let approval =
                cluster.requests_of(node.name(), Csr::SERVING_SIGNER)?[0].wait_approved()?;
            assert!(approval["message"].as_str().unwrap().contains("rule"), "{approval}");
        }
        Ok(())
    })
}

/// The reason of every approval in the cluster.
fn approvals(cluster: &Cluster) -> Result<Vec<Value>> {
    let requests = cluster.list(resource::CSRS)?;
    let conditions = requests.iter().filter_map(|csr| csr["status"]["conditions"].as_array());
    let approvals = conditions.flatten().filter(|condition| condition["type"] == "Approved");
    Ok(approvals.map(|condition| condition["reason"].clone()).collect())
}
