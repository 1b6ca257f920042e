//! A node's clock is its own word, so silence is judged by the API server's.

use jiff::{SignedDuration, Timestamp};

use super::expect::*;
use super::stage::*;
use crate::support::*;

fn node_with_clock(name: &str, clock: Timestamp) -> Node {
    let ready =
        json!({"type": "Ready", "status": "True", "lastHeartbeatTime": format!("{clock:.0}")});
    node(name, &[]).with(json!({"status": {"conditions": [ready]}}))
}

#[test]
fn a_slow_clock_or_a_deleted_lease_does_not_make_a_node_silent() -> Result<()> {
    let cluster = cluster().start()?;
    let slow = || Timestamp::now() - SignedDuration::from_mins(10);
    for name in ["slow", "leaseless"] {
        cluster.create(node_with_clock(name, slow()))?;
        cluster.heartbeat_by_clock("slow", slow())?;
        let request = cluster.submit(Csr::client(name))?;
        let recover = recovering(&cluster, name)?;
        recover.wait_until("its verdict", || {
            cluster.heartbeat_by_clock("slow", slow()).unwrap();
            assert!(request.is_pending().unwrap(), "{name} is recovered");
            recover.log().contains(&format!("{name}: heartbeating")).then_some(())
        })?;
        assert_eq!(recover.wait_exit()?.code(), Some(1));
        assert!(request.is_pending()?);
    }
    Ok(())
}

#[test]
fn a_node_that_went_off_with_its_clock_a_year_ahead_is_recovered() -> Result<()> {
    let cluster = cluster().start()?;
    let (ahead, off) = (hours_from_now(365 * 24), hours_from_now(-1));
    cluster.create(node_with_clock("ahead", ahead))?;
    cluster.heartbeat_by_clock("ahead", ahead)?;
    cluster.backdate(resource::NODES, "ahead", off)?;
    cluster.backdate(resource::LEASES.within("kube-node-lease"), "ahead", off)?;
    let request = cluster.submit(Csr::client("ahead"))?;
    let recover = recovering(&cluster, "ahead")?;
    // Its Node is still Ready, so an old stamp may only mean that the API server was down.
    recover.wait_log("Listening for heartbeats")?;
    approved(&request, "recovery confirmed")
}
