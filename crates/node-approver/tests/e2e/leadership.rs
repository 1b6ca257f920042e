//! Several approvers and one Lease: only the leader writes, and trouble with the Lease is loud.

use crate::support::*;

const LEADER: &str = "node_approver_leader";
const QUICK: [&str; 3] = [
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=7s",
    "--leader-elect-retry-period=250ms",
];

fn wait_unready(approver: &Approver) -> Result<()> {
    try_wait_for("/readyz to fail", || Ok((approver.get("/readyz")?.0 != 200).then_some(())))?;
    assert_eq!(approver.get("/healthz")?.0, 200);
    Ok(())
}

#[test]
fn only_the_holder_of_the_lease_approves() -> Result<()> {
    let cluster = cluster().signer_off().crds(&[Crd::OpenShiftMachine]).start()?;
    let account = chart_account(&cluster, None)?;
    let approver = || binary().run(&account.kubeconfig);
    let join = |node: &str| {
        cluster.apply(Machine::openshift(node).addresses(&[node]))?;
        cluster.submit(Csr::client(node))
    };

    // This Lease outlasts every wait below, so only its release can end it in time.
    let first = approver().arg("--leader-elect-lease-duration=10m").start()?;
    first.wait_metric(LEADER, |leads| leads == 1.0)?;
    let second = approver().args(QUICK).start()?;
    second.wait_log("standing by")?;
    assert_eq!(second.metric(LEADER)?, 0.0);
    assert!(first.stop()?.success());
    join("a")?.wait_approved()?;

    // A paused leader is replaced, and wakes as a standby.
    let third = approver().args(QUICK).start()?;
    second.signal(Signal::STOP)?;
    join("b")?.wait_approved()?;
    second.signal(Signal::CONT)?;
    second.wait_log("no longer leading")?;
    assert_eq!((second.metric(LEADER)?, third.metric(LEADER)?), (0.0, 1.0));
    second.stop()?;

    // A leader that cannot renew stops approving, though it still has the right to.
    cluster.delete_all(resource::ROLE_BINDINGS.within(NAMESPACE))?;
    third.wait_log("grant get, create and update on leases")?;
    third.wait_metric(LEADER, |leads| leads == 0.0)?;
    wait_unready(&third)?;
    let waiting = join("c")?;
    // Once a later request has been held for a while, the earlier one has had its chance.
    cluster.submit(Csr::client("stranger"))?;
    third.wait_metric("node_approver_oldest_held_request_seconds", |age| age >= 2.0)?;
    assert_eq!(third.metric(HELD)?, 1.0);
    assert!(waiting.is_pending()?);
    chart_account(&cluster, None)?;
    waiting.wait_approved()?;
    third.wait_ready()?;

    // A standby that could never take over says so while the leader is well.
    let reader = Identity::new("reader", &[]);
    let rules =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    cluster.grant("reader", &reader.user, None, rules)?;
    let powerless = binary().run(&cluster.kubeconfig_for(&reader)?).spawn()?;
    powerless.wait_log("cannot update resource")?;
    wait_unready(&powerless)?;

    // A namespace that does not exist holds no Role, so this right is granted everywhere.
    let leases = json!([{
        "apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
        "verbs": ["get", "create", "update"],
    }]);
    cluster.grant("leases", &account.identity().user, None, leases)?;
    let homeless = approver().arg("--namespace=nowhere").spawn()?;
    homeless.wait_log("the namespace nowhere does not exist")?;
    wait_unready(&homeless)?;
    cluster.create_namespace("nowhere")?;
    homeless.wait_metric(LEADER, |leads| leads == 1.0)?;
    homeless.wait_ready()
}
