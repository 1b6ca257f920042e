//! The cluster changes between what the approver has seen and what it writes.

use super::expect::*;
use super::lag::Lag;
use super::stage::*;
use crate::support::*;

/// Makes every near match a match, without any help from a watch.
const WITH_DOMAIN: &str = "{version: 1, domains: [corp.example]}";

#[test]
fn approvals_do_not_rest_on_old_news() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).audit_log().signer_off().start()?;
    let lag = Lag::before(cluster.address())?;
    let account = chart_account(&cluster, None)?;
    let kubeconfig = cluster.kubeconfig_through(&account.kubeconfig, lag.address)?;
    let command = binary().run(&kubeconfig).args(["--leader-elect=false", "--log-level=debug"]);
    let near = |name: &str| {
        Machine::openshift(&format!("m-{name}")).addresses(&[&format!("{name}.corp.example")])
    };
    for name in ["registered", "removed", "leaving", "steady", "server"] {
        cluster.apply(near(name).finalizer())?;
    }
    let approver = command.config(DEFAULTS).start()?;
    let client = |name| (Csr::client(name), "near-match");
    let serving = || (Csr::serving("server", &["server"]), "near-match");
    let [registered, removed, leaving, steady, taken, denied, deleted, edited] = all_stay_pending(
        &cluster,
        [
            client("registered"),
            client("removed"),
            client("leaving"),
            client("steady"),
            serving(),
            serving(),
            serving(),
            serving(),
        ],
    )?;

    lag.begin();
    cluster.create(node("registered", &[]))?;
    let machines = resource::OPENSHIFT_MACHINES;
    cluster.patch(machines, "m-removed", json!({"metadata": {"finalizers": null}}))?;
    cluster.delete(machines, "m-removed")?;
    cluster.delete(machines, "m-leaving")?;
    taken.approve()?;
    denied.deny()?;
    deleted.delete()?;
    cluster.patch(
        resource::CSRS,
        &edited.name,
        json!({"metadata": {"labels": {"new": "label"}}}),
    )?;
    approver.set_config(WITH_DOMAIN)?;

    approved(&steady, "/m-steady")?;
    for name in ["registered", "removed", "leaving"] {
        logged(&approver, &["not approving", name])?;
    }
    approved(&edited, "/m-server")?;
    assert_eq!(edited.get()?["metadata"]["labels"]["new"], "label");

    lag.end();
    stays_pending(&registered, &["Node registered exists"])?;
    stays_pending(&removed, &["no-host"])?;
    stays_pending(&leaving, &["host-not-live"])?;
    for request in [&taken, &denied] {
        let conditions = &request.get()?["status"]["conditions"];
        assert!(conditions[0]["reason"] == "Manual" && conditions[1].is_null(), "{conditions}");
    }
    let writes = writes_by(&cluster, ACCOUNT)?;
    for (request, refusal) in [(&taken, 409), (&denied, 409), (&deleted, 404)] {
        let own = writes.iter().filter(|write| write["objectRef"]["name"] == request.name);
        let statuses: Vec<_> = own.map(|write| write["responseStatus"]["code"].clone()).collect();
        assert_eq!(statuses, [200, refusal], "the annotation, and one attempt to approve");
    }
    assert_eq!(approver.metric("node_approver_write_errors_total")?, 0.0);

    cluster.delete_all(resource::CSRS)?;
    for gauge in [PENDING, "node_approver_unissued_requests", "mapi_current_pending_csr"] {
        approver.wait_metric(gauge, |value| value == 0.0)?;
    }
    assert_eq!(approver.metrics()?.get("node_approver_oldest_held_request_seconds"), Some(0.0));
    Ok(())
}
