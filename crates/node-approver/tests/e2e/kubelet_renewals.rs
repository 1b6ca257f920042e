//! The gate never blocks a real kubelet's renewal.

use std::time::Duration;

use crate::approval::expect::approved;
use crate::approval::lineage::has_second_holder;
use crate::support::*;

/// The signer dates certificates five minutes back, so one this short is due as soon as it is
/// issued, or within 25 s.
const LIFETIME: Duration = Duration::from_secs(60);
const CONFIG: &str = "{version: 1, hosts: [{name: a, joinUntil: '2999-01-01T00:00:00Z'}]}";
const OURS: &str = "the node's own renewal";

fn stock() -> ClusterBuilder {
    cluster().built_in_approver()
}

/// Waits for a renewal by the kubelet that is not among the earlier ones.
fn next_renewal(cluster: &Cluster, earlier: &mut Vec<String>) -> Result<Request> {
    let request = try_wait_for("a renewal", || {
        let is_new = |it: &Request| {
            !earlier.contains(&it.name)
                && it.get().is_ok_and(|it| it["spec"]["username"] == "system:node:a")
        };
        Ok(cluster.requests_of("a", Csr::CLIENT_SIGNER)?.into_iter().find(is_new))
    })?;
    earlier.push(request.name.clone());
    Ok(request)
}

/// Passes over the renewals that there have been so far.
fn skip_renewals(cluster: &Cluster, earlier: &mut Vec<String>) -> Result<()> {
    earlier.extend(cluster.requests_of("a", Csr::CLIENT_SIGNER)?.into_iter().map(|it| it.name));
    Ok(())
}

/// It has joined under Kubernetes' own approver, and its requests have been cleaned away.
fn joined<'a>(lab: &'a Lab, cluster: &'a Cluster) -> Result<Kubelet<'a>> {
    cluster.bind_as_kubeadm()?;
    let mut kubelet = lab.kubelet(cluster, "a", 11)?;
    kubelet.configure(json!({"serverTLSBootstrap": false}))?;
    kubelet.start()?;
    try_wait_for("its Node", || cluster.find(resource::NODES, "a"))?;
    kubelet.stop();
    cluster.delete_all(resource::CSRS)?;
    Ok(kubelet)
}

fn start_approver(cluster: &Cluster) -> Result<Approver> {
    controller(cluster)?.arg("--leader-elect=false").config(CONFIG).start()
}

#[test]
fn with_a_certificate_from_before_the_install_and_after_its_node_is_deleted() -> Result<()> {
    in_lab(|lab| {
        let cluster = stock().signing_duration(LIFETIME).start()?;
        cluster.install_gate()?;
        let (approver, seen) = (start_approver(&cluster)?, &mut Vec::new());
        let mut kubelet = lab.kubelet(&cluster, "a", 11)?;
        kubelet.start()?;
        next_renewal(&cluster, seen).and_then(|it| approved(&it, OURS))?;

        // A new install knows nothing of the certificate that the kubelet has.
        drop(approver);
        let waiting = cluster.wait_pending("a", Csr::CLIENT_SIGNER)?;
        let all = cluster.requests_of("a", Csr::CLIENT_SIGNER)?;
        all.iter().filter(|it| it.name != waiting.name).try_for_each(Request::delete)?;
        cluster.delete_all(RECORDS)?;
        let _approver = start_approver(&cluster)?;
        approved(&waiting, OURS)?;
        wait_record(&cluster, "a", |record| record["client"].is_object())?;

        kubelet.stop();
        cluster.delete(resource::NODES, "a")?;
        kubelet.start()?;
        let uid =
            try_wait_for("its Node", || cluster.find(resource::NODES, "a"))?["metadata"]["uid"]
                .clone();
        wait_record(&cluster, "a", |record| record["nodeUID"] == uid)?;
        skip_renewals(&cluster, seen)?;
        next_renewal(&cluster, seen).and_then(|it| approved(&it, OURS))?;
        assert!(!has_second_holder(&cluster)?);
        Ok(())
    })
}

#[test]
fn after_a_certificate_that_it_never_collected() -> Result<()> {
    in_lab(|lab| {
        let cluster = stock().signing_duration(LIFETIME).start()?;
        let (mut kubelet, seen) = (joined(lab, &cluster)?, &mut Vec::new());
        cluster.install_gate()?;
        kubelet.start()?;
        let lost = next_renewal(&cluster, seen)?;
        kubelet.stop();
        let _approver = start_approver(&cluster)?;
        lost.wait_issued()?;
        kubelet.start()?;
        // The second shows that it has collected the first of these.
        for _ in 0..2 {
            next_renewal(&cluster, seen).and_then(|it| approved(&it, OURS))?;
        }
        assert!(!has_second_holder(&cluster)?);
        Ok(())
    })
}

#[test]
fn while_the_approver_is_down() -> Result<()> {
    in_lab(|lab| {
        let cluster = stock().signing_duration(LIFETIME).start()?;
        let (mut kubelet, seen) = (joined(lab, &cluster)?, &mut Vec::new());
        cluster.install_gate_with_grace("3s")?;
        kubelet.start()?;
        assert_eq!(next_renewal(&cluster, seen)?.wait_approved()?["reason"], "AutoApproved");
        let _approver = start_approver(&cluster)?;
        skip_renewals(&cluster, seen)?;
        next_renewal(&cluster, seen)?.wait_issued()?;
        assert!(!has_second_holder(&cluster)?);
        Ok(())
    })
}

/// Before 1.32, the API server does not note which certificate asks.
#[test]
fn where_requests_do_not_name_their_certificate() -> Result<()> {
    in_lab(|lab| {
        let cluster = stock().old_api_server().signing_duration(LIFETIME).start()?;
        let (mut kubelet, seen) = (joined(lab, &cluster)?, &mut Vec::new());
        cluster.install_gate()?;
        let _approver = start_approver(&cluster)?;
        kubelet.start()?;
        for _ in 0..2 {
            let request = next_renewal(&cluster, seen)?;
            approved(&request, OURS)?;
            assert_eq!(request.get()?["spec"].get("extra"), None);
        }
        assert!(!has_second_holder(&cluster)?);
        Ok(())
    })
}
