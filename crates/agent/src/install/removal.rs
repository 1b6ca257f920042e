//! An agent that the chart has installed removes itself once the chart no longer wants it. Nothing
//! else could do that for a node that is off during the uninstall.
//!
//! The sign is that the chart's Service `node-approver-agent` is gone. Every kubelet may read
//! Services, so that answer needs nothing of the release. A refused token would be no sign: an API
//! server that cannot reach etcd refuses good ones too.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use node_approver_api::Resource;

use super::host::*;
use crate::arguments::AgentArgs;
use crate::kubelet::Kubelet;
use crate::store::remove;

const ASK_EVERY: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Removal {
    asked: Option<Instant>,
}

impl Removal {
    /// Call this while the kubelet's certificate is valid. It sends nothing while the DaemonSet's
    /// pod runs on this node.
    pub async fn leave_if_unwanted(&mut self, arguments: &AgentArgs) -> Result<()> {
        let Some(namespace) = &arguments.installed_from else { return Ok(()) };
        if self.asked.is_some_and(|at| at.elapsed() < ASK_EVERY) {
            return Ok(());
        }
        let Some(_lock) = try_lock()? else { return Ok(()) };
        self.asked = Some(Instant::now());
        let api = Kubelet::read(arguments).connect().await?;
        let path = Resource::v1("", "services").object(Some(namespace), AGENT);
        if api.get_optional(&path, DEADLINE).await?.is_some() {
            return Ok(());
        }
        tracing::info!("removing this agent, since the Service {namespace}/{AGENT} is gone");
        uninstall()
    }
}

/// The credential goes first, so that whatever a power cut leaves is harmless.
fn uninstall() -> Result<()> {
    [KUBECONFIG, HOST_FLAGS, RESTART_DUE].iter().try_for_each(|file| remove(file.as_ref()))?;
    let own = std::env::current_exe()?;
    systemctl(&["disable", AGENT])?;
    for file in [UNIT.as_ref(), CHART_FLAGS.as_ref(), own.as_path(), LOCK.as_ref()] {
        remove(file)?;
    }
    // It stays if the approver's unit or static pod has files there.
    let _ = Path::new(KUBECONFIG).parent().map(std::fs::remove_dir);
    systemctl(&["daemon-reload"])?;
    systemctl(&["stop", "--no-block", AGENT])
}
