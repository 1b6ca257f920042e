//! Credentials of a host's own, and bad proofs. Good signatures come from the agent, in its tests.

use super::expect::*;
use super::stage::*;
use crate::support::*;

const CONFIG: &str = "
version: 1
client: {requireProof: true}
machines: [{api: cluster.x-k8s.io, namespace: fleet, bindTokens: true}]
hosts:
  - {name: own, joinUntil: 2999-01-01T00:00:00Z, requester: 'system:bootstrap:own001'}
  - {name: bare, joinUntil: 2999-01-01T00:00:00Z}
";
const FLOOD: usize = 300;

fn cluster_and_controller() -> Result<(Cluster, ApproverCommand)> {
    let crds = [Crd::ClusterApiMachine, Crd::KubeadmConfig];
    let cluster = cluster().crds(&crds).signer_off().start()?;
    cluster.create_namespace("fleet")?;
    let command = controller_with(&cluster, CONFIG)?.arg("--leader-elect=false");
    Ok((cluster, command))
}

#[test]
fn a_token_admits_its_own_host_alone() -> Result<()> {
    let (cluster, command) = cluster_and_controller()?;
    let approver = command.start()?;

    let machine = Machine::cluster_api("fleet", "prod", "m").addresses(&["made"]);
    let machine = cluster.apply(machine)?;
    let [early, ..] = all_stay_pending(
        &cluster,
        [
            (asks("made", "made01"), "the token in the KubeadmConfig"),
            (asks("own", "shared"), "has a requester of its own"),
            (asks("bare", "own001"), "another host's own"),
            (asks("bare", "shared"), "client.requireProof is on"),
        ],
    )?;
    cluster.create(kubeadm_config(&machine, "made01"))?;
    approved(&early, "Machine fleet/m, with the proof requester")?;
    all_stay_pending(&cluster, [(asks("bare", "made01"), "another host's own")])?;
    assert!(!approver.log().contains("0123456789abcdef"));
    Ok(())
}

fn asks(node: &str, token: &str) -> Csr {
    Csr::client(node).by(token_holder(token))
}

/// The flood has the same name and credential, and lies on both sides of the valid request.
#[test]
fn a_valid_request_goes_before_a_flood_in_its_name() -> Result<()> {
    let (cluster, command) = cluster_and_controller()?;
    let claim = json!({"claim": {"ssh": "AAAA"}, "signature": "AAAA"});
    let proof = json!({"version": 1, "time": hours_from_now(0), "cluster": [], "proofs": [claim]});
    let metadata = json!({"metadata": {"annotations": {"node-approver/proof": proof.to_string()}}});
    for index in 0..=FLOOD {
        let csr = asks("own", "own001").named(&format!("r-{index:03}"));
        cluster.submit(if index == FLOOD / 2 { csr } else { csr.with(metadata.clone()) })?;
    }
    let approver = command.start()?;
    let valid = cluster.submitted(&format!("r-{:03}", FLOOD / 2));
    approved(&valid, "with the proof requester")?;
    stays_pending(&cluster.submitted("r-000"), &["proof-invalid"])?;
    approver.wait_metric(HELD, |held| held == FLOOD as f64)?;

    // An etcd revision tells the order of writes. Telling the flood why it waits is one for each.
    let revision = |csr: &Value| csr["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
    let approval = revision(&valid.get()?).unwrap();
    let mut told_first = cluster.list(resource::CSRS)?;
    told_first.retain(|csr| {
        csr["metadata"]["annotations"]["node-approver/reason"].is_string()
            && revision(csr).unwrap() < approval
    });
    assert!(told_first.len() < FLOOD / 2, "{} went first", told_first.len());
    Ok(())
}
