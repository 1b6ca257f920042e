//! Several approvers and one Lease: only the leader writes, and trouble with the Lease is loud.

use crate::approval::stage::ACCOUNT;
use crate::support::*;

pub const LEADER: &str = "node_approver_leader";
pub const QUICK: [&str; 3] = [
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=7s",
    "--leader-elect-retry-period=250ms",
];

fn wait_unready(approver: &Approver) -> Result<()> {
    try_wait_for("/readyz to fail", || Ok((approver.get("/readyz")?.0 != 200).then_some(())))?;
    assert_eq!(approver.get("/healthz")?.0, 200);
    Ok(())
}

fn cluster_and_controller() -> Result<(Cluster, ApproverCommand)> {
    let cluster = cluster().signer_off().crds(&[Crd::OpenShiftMachine]).start()?;
    let command = controller(&cluster)?;
    Ok((cluster, command))
}

fn join(cluster: &Cluster, node: &str) -> Result<Request> {
    cluster.apply(Machine::openshift(node).addresses(&[node]))?;
    cluster.submit(Csr::client(node))
}

#[test]
fn a_standby_takes_over_when_the_leader_stops() -> Result<()> {
    let (cluster, command) = cluster_and_controller()?;
    // This Lease outlasts every wait below, so only its release can end it in time.
    let first = command.clone().arg("--leader-elect-lease-duration=10m").start()?;
    first.wait_metric(LEADER, |leads| leads == 1.0)?;
    let second = command.args(QUICK).start()?;
    second.wait_log("standing by")?;
    assert_eq!(second.metric(LEADER)?, 0.0);
    assert!(first.stop()?.success());
    join(&cluster, "a")?.wait_approved().map(drop)
}

#[test]
fn a_paused_leader_is_replaced_and_wakes_as_a_standby() -> Result<()> {
    let (cluster, command) = cluster_and_controller()?;
    let first = command.clone().args(QUICK).start()?;
    first.wait_metric(LEADER, |leads| leads == 1.0)?;
    let second = command.args(QUICK).start()?;
    first.signal(Signal::STOP)?;
    join(&cluster, "b")?.wait_approved()?;
    first.signal(Signal::CONT)?;
    first.wait_log("no longer leading")?;
    assert_eq!((first.metric(LEADER)?, second.metric(LEADER)?), (0.0, 1.0));
    first.stop().map(drop)
}

#[test]
fn a_leader_that_cannot_renew_stops_approving() -> Result<()> {
    let (cluster, command) = cluster_and_controller()?;
    let leader = command.args(QUICK).start()?;
    leader.wait_metric(LEADER, |leads| leads == 1.0)?;
    // It keeps the right to approve.
    cluster.delete_all(resource::ROLE_BINDINGS.within(NAMESPACE))?;
    leader.wait_log("grant get, create and update on leases")?;
    leader.wait_metric(LEADER, |leads| leads == 0.0)?;
    wait_unready(&leader)?;
    let waiting = join(&cluster, "c")?;
    // Once a later request has been held for a while, the earlier one has had its chance.
    cluster.submit(Csr::client("stranger"))?;
    leader.wait_metric("node_approver_oldest_held_request_seconds", |age| age >= 2.0)?;
    assert_eq!(leader.metric(HELD)?, 1.0);
    assert!(waiting.is_pending()?);
    chart_account(&cluster, None)?;
    waiting.wait_approved()?;
    leader.wait_ready()
}

#[test]
fn a_standby_that_could_never_take_over_says_so_while_the_leader_is_well() -> Result<()> {
    let (cluster, command) = cluster_and_controller()?;
    let leader = command.start()?;
    leader.wait_metric(LEADER, |leads| leads == 1.0)?;
    let reader = Identity::new("reader", &[]);
    let rules =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    cluster.grant("reader", &reader.user, None, rules)?;
    let powerless = binary().run(&cluster.kubeconfig_for(&reader)?).spawn()?;
    powerless.wait_log("cannot update resource")?;
    wait_unready(&powerless)
}

#[test]
fn a_missing_namespace_is_named_and_waited_for() -> Result<()> {
    let (cluster, command) = cluster_and_controller()?;
    // A namespace that does not exist holds no Role, so this right is granted everywhere.
    let leases = json!([{
        "apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
        "verbs": ["get", "create", "update"],
    }]);
    cluster.grant("leases", ACCOUNT, None, leases)?;
    let homeless = command.arg("--namespace=nowhere").spawn()?;
    homeless.wait_log("the namespace nowhere does not exist")?;
    wait_unready(&homeless)?;
    cluster.create_namespace("nowhere")?;
    homeless.wait_metric(LEADER, |leads| leads == 1.0)?;
    homeless.wait_ready()
}
