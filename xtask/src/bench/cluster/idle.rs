//! The approver with nothing to decide, while Nodes send heartbeats.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use node_approver_sandbox::resource::{LEASES, NODES};
use serde_json::{Value, json};

use super::audit::Tally;
use super::stage::{Stage, in_parallel};
use super::turn::Turn;
use crate::bench::fleet::Member;
use crate::bench::usage::processor_time;

/// One round of the approver's housekeeping.
pub const LENGTH: Duration = Duration::from_secs(30);
/// After a start and some approvals, it foresees each node's renewal twice over, 320 nodes a second.
const FORECASTS_OF_A_NODE: Duration = Duration::from_millis(7);
/// A kubelet's intervals.
const LEASE_INTERVAL: Duration = Duration::from_secs(10);
const STATUS_INTERVAL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Idle {
    pub requests: Tally,
    pub share_of_a_core: f64,
    pub renewals: Heartbeats,
    pub status_updates: Heartbeats,
}

#[derive(Default)]
pub struct Heartbeats {
    pub due: u32,
    /// Fewer than were due, if the API server could not keep up.
    pub sent: u32,
}

pub fn measure(stage: &Stage) -> Result<Idle> {
    let members = Vec::from_iter((0..stage.nodes()).map(Member::new));
    in_parallel(&members, |member| stage.create(member.lease()).map(drop))?;
    let renew = |member: &Member| {
        stage.patch(LEASES.within("kube-node-lease"), &member.name, member.lease())
    };
    let report = |member: &Member| {
        let node = Value::from(stage.node(member));
        let conditions =
            node.pointer("/status/conditions").context("the Node has no conditions")?;
        stage.patch_status(NODES, &member.name, json!({"conditions": conditions}))
    };
    Turn::product(stage)?.then(|turn| {
        thread::sleep(FORECASTS_OF_A_NODE * u32::try_from(members.len())?);
        stage.audit_window()?.wait_for_quiet()?;
        let (window, pid) = (stage.audit_window()?, turn.approver()?.pid());
        let (start, used_before) = (Instant::now(), processor_time(pid)?);
        let (renewals, status_updates) = thread::scope(|scope| {
            let renewals = scope.spawn(|| beat(stage, LEASE_INTERVAL, renew));
            let status_updates = beat(stage, STATUS_INTERVAL, report)?;
            anyhow::Ok((
                renewals.join().map_err(|_| anyhow!("a writer panicked"))??,
                status_updates,
            ))
        })?;
        thread::sleep(LENGTH.saturating_sub(start.elapsed()));
        let share_of_a_core =
            (processor_time(pid)? - used_before).div_duration_f64(start.elapsed());
        let mut requests = Tally::default();
        window.add_to(&mut requests)?;
        Ok(Idle { requests, share_of_a_core, renewals, status_updates })
    })
}

/// Lets every node `send` once in each `interval`, evenly spread, for [`LENGTH`].
fn beat(
    stage: &Stage,
    interval: Duration,
    send: impl Fn(&Member) -> Result<Value> + Sync,
) -> Result<Heartbeats> {
    let (start, step, sent) = (Instant::now(), interval / stage.nodes(), AtomicU32::new(0));
    let due = LENGTH.div_duration_f64(step) as u32;
    in_parallel(&Vec::from_iter(0..due), |&number| {
        thread::sleep((step * number).saturating_sub(start.elapsed()));
        if start.elapsed() < LENGTH {
            send(&Member::new(number % stage.nodes()))?;
            sent.fetch_add(1, Relaxed);
        }
        Ok(())
    })?;
    Ok(Heartbeats { due, sent: sent.into_inner() })
}
