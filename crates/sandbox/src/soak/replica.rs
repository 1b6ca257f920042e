//! One approver process, behind a proxy of its own.

use std::path::Path;

use anyhow::{Result, bail};

use crate::approver::{Approver, ApproverCommand};
use crate::cluster::Cluster;
use crate::proxy::{Exchange, FaultProxy};

pub(super) struct Replica {
    pub(super) process: Approver,
    pub(super) proxy: FaultProxy,
}

impl Replica {
    /// Does not wait for it to be ready. `command` is `run` with all its flags but the kubeconfig.
    pub(super) fn spawn(
        cluster: &Cluster,
        command: ApproverCommand,
        kubeconfig: &Path,
    ) -> Result<Self> {
        let proxy = FaultProxy::start(cluster)?;
        let kubeconfig = cluster.kubeconfig_through(kubeconfig, proxy.address())?;
        Ok(Self { process: command.kubeconfig(&kubeconfig).spawn()?, proxy })
    }

    pub(super) fn check_running(&self) -> Result<()> {
        match self.process.exit_status()? {
            Some(status) => bail!("a replica ended by itself, with {status}"),
            None => Ok(()),
        }
    }

    pub(super) fn is_leading(&self) -> bool {
        self.process.metric("node_approver_leader").is_ok_and(|value| value == 1.0)
    }

    /// How many of its requests during this fault are `wanted`.
    pub(super) fn count(&self, wanted: impl Fn(&Exchange) -> bool) -> usize {
        self.proxy.exchanges().iter().filter(|exchange| wanted(exchange)).count()
    }

    /// Why it is not fit to lead a cluster with so many pending requests, if it is not.
    pub(super) fn ailment(&self, pending: usize) -> Option<String> {
        let (Ok((status, complaint)), Ok(metrics)) =
            (self.process.get("/readyz"), self.process.metrics())
        else {
            return Some("a replica does not answer".into());
        };
        if status != 200 {
            return Some(format!("a replica is not ready: {complaint}"));
        }
        let mut sources = metrics.samples().filter(|(series, _)| series.contains("source_healthy"));
        if let Some((series, _)) = sources.find(|(_, value)| *value == 0.0) {
            return Some(format!("a replica has {series} 0"));
        }
        let seen = metrics.get("node_approver_pending_requests").unwrap_or_default();
        (seen != pending as f64).then(|| format!("a replica sees {seen} of {pending} pending"))
    }
}
