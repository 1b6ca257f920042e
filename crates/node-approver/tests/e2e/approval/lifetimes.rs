//! What ends with its object, and what outlasts a restart or a lost reply.

use super::expect::*;
use super::stage::*;
use crate::support::*;

const ANY_ADDRESS: &str =
    "{version: 1, serving: {rules: [{nodes: '.*', ipRanges: [192.0.2.0/24], ipsFrom: range}]}}";

#[test]
fn a_request_that_is_being_deleted_is_left_alone() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    let approver = start(&cluster, DEFAULTS)?;
    let kept = json!({"metadata": {"finalizers": ["a.example/b"]}});
    let request = cluster.submit(Csr::serving("late", &["late"]).with(kept))?;
    held(&approver, &request, &["no-witness"])?;
    request.delete()?;
    approver.wait_metric(HELD, |held| held == 0.0)?;
    catch_up_on_machines(&cluster, "late")?;
    assert!(request.is_pending()?);
    assert!(cli(&cluster, &["explain", &request.name]).output()?.stdout.contains("being deleted"));
    Ok(())
}

#[test]
fn a_claim_outlasts_a_restart_but_not_its_node() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    cluster.create(node("a", &[]))?;
    cluster.create(node("b", &[]))?;
    let approver = start(&cluster, ANY_ADDRESS)?;
    approved(&cluster.submit(Csr::serving("a", &["192.0.2.1"]))?, "rule 1")?;
    drop(approver);
    let rival = cluster.submit(Csr::serving("b", &["192.0.2.1"]))?;
    let _approver = start(&cluster, ANY_ADDRESS)?;
    stays_pending(&rival, &["name-taken", "Node a"])?;
    cluster.delete(resource::NODES, "a")?;
    approved(&rival, "rule 1")
}

#[test]
fn an_approval_whose_reply_is_lost_is_reported() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    let proxy = FaultProxy::start(&cluster)?;
    proxy.inflict(Trouble::LoseAnswers, Target::Approvals);
    let account = chart_account(&cluster, None)?;
    let kubeconfig = cluster.kubeconfig_through(&account.kubeconfig, proxy.address())?;
    let approver =
        binary().run(&kubeconfig).arg("--leader-elect=false").config(ANY_ADDRESS).start()?;
    let request = cluster.submit(Csr::serving("c", &["192.0.2.3"]))?;
    logged(&approver, &[&request.name, "verdict=approve"])?;
    assert_eq!(approver.metric(r#"node_approver_decisions_total{verdict="approve"}"#)?, 1.0);
    assert_eq!(approver.metric("node_approver_write_errors_total")?, 1.0);
    Ok(())
}
