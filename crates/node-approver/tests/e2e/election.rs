//! The election and the ClusterOperator against real servers, through the library.

use std::time::Duration;

use node_approver_api as api;
use node_approver_api::Connection;
use node_approver_controller::{ClusterOperator, Election, LeaseSettings, Rank};
use tokio::sync::watch;

use crate::approval::drop_in::incumbents_account;
use crate::support::*;

const LEASES: Resource = resource::LEASES.within("kube-system");
const LEASE: &str = "kube-controller-manager";
/// Long enough that neither side misses its renewals on a busy machine.
const DURATION: Duration = Duration::from_secs(10);
const RENEW_DEADLINE: Duration = Duration::from_secs(9);

/// The controller manager signs only while it leads, and we report only while we do.
#[test]
fn we_and_a_controller_manager_take_turns_on_one_lease() -> Result<()> {
    let cluster = cluster()
        .signer_off()
        .crds(&[Crd::ClusterOperator])
        .controller_manager_flag("--leader-elect=true")
        .controller_manager_flag(&format!("--leader-elect-lease-duration={DURATION:?}"))
        .controller_manager_flag(&format!("--leader-elect-renew-deadline={RENEW_DEADLINE:?}"))
        .controller_manager_flag("--leader-elect-retry-period=250ms")
        .audit_log()
        .start()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let account = incumbents_account(&cluster, "kube-system")?;
    let connection = Connection { kubeconfig: Some(account.kubeconfig), context: None };
    let api = runtime.block_on(api::Api::connect(connection, Default::default()))?;
    let (trouble, troubles) = watch::channel(None);
    let stand = |version: &str| {
        let _context = runtime.enter();
        let settings = LeaseSettings {
            namespace: "kube-system".into(),
            name: LEASE.into(),
            lease_duration: DURATION,
            renew_deadline: RENEW_DEADLINE,
            retry_period: Duration::from_millis(250),
        };
        let election = Election::start(&api, settings, Rank::Ordinary);
        let operator =
            ClusterOperator { release_version: Some(version.into()), namespace: NAMESPACE.into() };
        tokio::spawn(operator.report(api.clone(), election.leadership.clone(), troubles.clone()));
        election
    };
    let leads = |election: &Election| election.leadership.borrow().may_write();
    let spec = || cluster.get(LEASES, LEASE).map(|lease| lease["spec"].clone());
    // Waits until the holder has outlasted its lease duration since now.
    let outlast = || {
        let renewed =
            || anyhow::Ok(spec()?["renewTime"].as_str().unwrap().parse::<jiff::Timestamp>()?);
        let end = renewed()? + DURATION + Duration::from_secs(1);
        try_wait_for("renewals", || Ok((renewed()? > end).then_some(())))
    };
    let reported = |pointer: &str, value: &str| {
        try_wait_for(&format!("{pointer} to be {value}"), || {
            let operator = cluster.find(resource::CLUSTER_OPERATORS, "machine-approver")?;
            Ok(operator.filter(|operator| operator.pointer(pointer).is_some_and(|v| v == value)))
        })
    };

    // The controller manager waits for us.
    let first = stand("1");
    reported("/status/versions/0/version", "1")?;
    let ours = spec()?["holderIdentity"].clone();
    cluster.start_signer()?;
    try_wait_for("the controller manager to contend", || {
        let contends = |event: &Value| {
            event["objectRef"]["name"] == LEASE
                && event["userAgent"].as_str().is_some_and(|agent| agent.starts_with(LEASE))
        };
        Ok(cluster.audit_events()?.into_iter().find(contends))
    })?;
    trouble.send_replace(Some("cannot approve".into()));
    reported("/status/conditions/1/status", "True")?;
    trouble.send_replace(None);
    let settled = reported("/status/conditions/1/status", "False")?;
    let request = cluster.submit(Csr::client("a"))?;
    request.approve()?;
    outlast()?;
    assert_eq!((&spec()?["holderIdentity"], &spec()?["leaseTransitions"]), (&ours, &json!(0)));
    assert!(leads(&first) && request.get()?["status"]["certificate"].is_null());

    // It takes the Lease that we release, and then we wait for it.
    runtime.block_on(first.resign());
    assert_ne!(spec()?["holderIdentity"], ours);
    request.wait_issued()?;
    let second = stand("2");
    outlast()?;
    assert_eq!(spec()?["leaseTransitions"], 1);
    assert!(!leads(&second));
    assert_eq!(cluster.get(resource::CLUSTER_OPERATORS, "machine-approver")?, settled);

    // We take the Lease that it leaves behind when killed.
    cluster.stop_signer();
    reported("/status/versions/0/version", "2")?;
    assert!(leads(&second));
    assert_eq!(spec()?["leaseTransitions"], 2);
    Ok(())
}
