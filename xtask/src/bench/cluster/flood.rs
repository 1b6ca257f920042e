//! Memory under the heaviest requests that the API server takes, and after them.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use node_approver_sandbox::{Csr, resource};
use serde_json::json;

use super::stage::{Stage, in_parallel};
use super::turn::Turn;
use super::{JUNK_PER_NODE, junk};
use crate::bench::fleet::Member;
use crate::bench::usage::{peak_memory, resident_memory};

/// Longer than the approver's housekeeping takes to come round.
const SETTLING: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Flood {
    pub before: u64,
    pub peak: u64,
    pub after: u64,
    pub latency: Vec<Duration>,
}

pub fn measure(stage: &Stage, turn: &mut Turn) -> Result<Flood> {
    let (pid, rogue) = (turn.approver()?.pid(), Member::new(0));
    let before = resident_memory(pid)?;
    let with_many_names = (0..400).map(|number| {
        let strangers = (0..2048).map(|it| Member::new(3_000_000 + number * 2048 + it).address);
        let addresses = Vec::from_iter(strangers);
        Csr::serving(&rogue.name, &Vec::from_iter(addresses.iter().map(String::as_str)))
    });
    let owner = json!({"apiVersion": "v1", "kind": "K", "name": "n".repeat(1_400_000), "uid": "u"});
    let large = (0..60)
        .map(|_| rogue.serving_request().with(json!({"metadata": {"ownerReferences": [owner]}})));
    let small = (0..stage.nodes() * JUNK_PER_NODE * 2).map(junk);
    let all = with_many_names.chain(large).chain(small).map(|request| stage.prepare(request));
    let all = all.collect::<Result<Vec<_>>>()?;
    in_parallel(&all, |request| stage.submit(request))?;
    turn.observe_anew()?;
    let latency = turn.one_at_a_time(100)?;
    // Long enough for what was set aside to be read again.
    thread::sleep(SETTLING);
    let approver = turn.approver()?;
    ensure!(
        approver.metric("node_approver_set_aside_requests_total")? > 0.0,
        "the flood was too small"
    );
    in_parallel(&all, |request| stage.delete(resource::CSRS, &request.name))?;
    approver.wait_metric("node_approver_pending_requests", |pending| pending == 0.0)?;
    thread::sleep(SETTLING);
    Ok(Flood { before, peak: peak_memory(pid)?, after: resident_memory(pid)?, latency })
}
