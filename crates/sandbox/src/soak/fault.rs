//! The list of faults.

use std::fmt;

use anyhow::Result;

use super::stage::Stage;
use crate::proxy::Trouble;

/// A way to hurt the approver, which ends by undoing itself.
#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    pub(super) strike: fn(&mut Stage) -> Result<()>,
}

impl Fault {
    pub const ALL: &[Self] = &[
        Self::new("api-server-killed", Stage::kill_api_server),
        Self::new("etcd-compacted", Stage::compact_etcd),
        Self::new("proxy-stalls", Stage::stall),
        Self::new("proxy-drops", |stage| stage.disturb(Trouble::Drop)),
        Self::new("proxy-loses-answers", |stage| stage.disturb(Trouble::LoseAnswers)),
        Self::new("proxy-tears-watches", Stage::tear_watches),
        Self::new("proxy-answers-429", |stage| stage.disturb(Trouble::Answer(429))),
        Self::new("proxy-answers-500", |stage| stage.disturb(Trouble::Answer(500))),
        Self::new("proxy-falls-silent", Stage::silence),
        Self::new("leader-killed", Stage::kill_leader),
        Self::new("leader-stopped", Stage::stop_leader),
        Self::new("leader-paused", Stage::pause_leader),
        Self::new("two-leaders", Stage::add_second_leader),
        Self::new("token-rotated", Stage::rotate_token),
        Self::new("api-ca-rotated", Stage::rotate_api_ca),
        Self::new("machine-api-removed", Stage::remove_machine_api),
        Self::new("machine-undecodable", Stage::spoil_machine),
        Self::new("machines-forbidden", |stage| stage.forbid("machine.openshift.io", "machines")),
        Self::new("nodes-forbidden", |stage| stage.forbid("", "nodes")),
        Self::new("approval-forbidden", |stage| {
            stage.forbid("certificates.k8s.io", "certificatesigningrequests/approval")
        }),
    ];

    const fn new(name: &'static str, strike: fn(&mut Stage) -> Result<()>) -> Self {
        Self { name, strike }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
