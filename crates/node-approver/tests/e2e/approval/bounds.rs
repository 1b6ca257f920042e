//! Nothing that an asker sends, and no reader that dawdles, holds up a valid request.

use std::process::Command;
use std::time::Duration;

use crate::support::*;

const SET_ASIDE: &str = "node_approver_set_aside_requests_total";

#[test]
fn requests_past_the_cap_are_set_aside_and_pass_once_they_may() -> Result<()> {
    let cluster = cluster().signer_off().crds(&[Crd::OpenShiftMachine]).start()?;
    let approver = controller(&cluster)?.start()?;
    let owner = json!({"apiVersion": "v1", "kind": "K", "name": "n".repeat(400 << 10), "uid": "u"});
    let large =
        |node: &str| Csr::client(node).with(json!({"metadata": {"ownerReferences": [owner]}}));

    cluster.apply(Machine::openshift("a"))?;
    // The oldest of equals is the first to go.
    let oldest = cluster.submit(large("a"))?;
    let mut flood = Vec::new();
    while approver.metric(SET_ASIDE)? == 0.0 {
        flood.push(cluster.submit(large("stranger"))?);
        assert!(flood.len() < 100);
    }
    approver.wait_log("are set aside")?;
    cluster.apply(Machine::openshift("b").addresses(&["b"]))?;
    cluster.submit(Csr::client("b"))?.wait_approved()?;
    cluster.apply(Machine::openshift("a").addresses(&["a"]))?;
    let patience = Duration::from_mins(4);
    wait_within(patience, "a recall", || Ok(oldest.is_approved()?.then_some(())))?;

    flood.iter().try_for_each(Request::delete)?;
    approver.wait_metric(HELD, |held| held == 0.0).map(drop)
}

#[test]
fn a_log_that_nobody_reads_stops_no_approval() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let pipe = cluster.dir().join("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status()?.success());
    let fill =
        format!(r#"exec 2<>{}; head -c 65536 /dev/zero >&2; exec "$0" "$@""#, pipe.display());
    let approver = Approver::command("/bin/sh")
        .args(["-c", &fill, BINARY])
        .run(&chart_account(&cluster, None)?.kubeconfig)
        .config(
            "version: 1
hosts: [{name: a}]",
        )
        .start()?;
    cluster.apply(Node::new("a"))?;
    for _ in 0..5 {
        cluster.submit(Csr::serving("a", &["a"]))?.wait_approved()?;
    }
    assert!(approver.stop()?.success());
    Ok(())
}
