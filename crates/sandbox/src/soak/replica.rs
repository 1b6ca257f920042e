//! One approver process, behind a proxy of its own.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use tempfile::TempDir;

use super::{BYSTANDER, STRUCK};
use crate::approver::{Approver, ApproverCommand};
use crate::cluster::Cluster;
use crate::proxy::{Exchange, FaultProxy};

pub(super) struct Replica {
    pub(super) process: Approver,
    pub(super) proxy: FaultProxy,
    /// A kubeconfig for each cluster.
    folder: TempDir,
}

impl Replica {
    /// Does not wait for it to be ready. With a bystander's kubeconfig, `command` must be `fleet`.
    pub(super) fn spawn(
        cluster: &Cluster,
        command: ApproverCommand,
        kubeconfig: &Path,
        bystander: Option<&Path>,
    ) -> Result<Self> {
        let (proxy, folder) = (FaultProxy::start(cluster)?, tempfile::tempdir()?);
        let kubeconfig = cluster.kubeconfig_through(kubeconfig, proxy.address())?;
        let command = match bystander {
            Some(bystander) => {
                fs::copy(kubeconfig, folder.path().join(STRUCK))?;
                fs::copy(bystander, folder.path().join(BYSTANDER))?;
                command.arg("--kubeconfig-dir").arg(folder.path())
            }
            None => command.args(["--cluster-name", STRUCK]).kubeconfig(&kubeconfig),
        };
        Ok(Self { process: command.spawn()?, proxy, folder })
    }

    /// Gives a fleet the struck cluster's kubeconfig anew.
    pub(super) fn enrol(&self, cluster: &Cluster, kubeconfig: &Path) -> Result<()> {
        let kubeconfig = cluster.kubeconfig_through(kubeconfig, self.proxy.address())?;
        Ok(fs::copy(kubeconfig, self.folder.path().join(STRUCK)).map(drop)?)
    }

    pub(super) fn withdraw(&self) -> Result<()> {
        Ok(fs::remove_file(self.folder.path().join(STRUCK))?)
    }

    pub(super) fn check_running(&self) -> Result<()> {
        match self.process.exit_status()? {
            Some(status) => bail!("a replica ended by itself, with {status}"),
            None => Ok(()),
        }
    }

    pub(super) fn leads(&self, cluster: &str) -> bool {
        self.process.metric(&series("leader", cluster)).is_ok_and(|value| value == 1.0)
    }

    /// How many of its requests during this fault are `wanted`.
    pub(super) fn count(&self, wanted: impl Fn(&Exchange) -> bool) -> usize {
        self.proxy.exchanges().iter().filter(|exchange| wanted(exchange)).count()
    }

    /// Why it is not fit to lead a cluster with so many pending requests, if it is not.
    pub(super) fn ailment(&self, cluster: &str, pending: usize) -> Option<String> {
        let (Ok((status, complaint)), Ok(metrics)) =
            (self.process.get("/readyz"), self.process.metrics())
        else {
            return Some("a replica does not answer".into());
        };
        if status != 200 || metrics.get(&series("ready", cluster)) != Some(1.0) {
            return Some(format!("a replica is not ready for {cluster}: {complaint}"));
        }
        let mut sources = metrics.samples().filter(|(series, _)| series.contains("source_healthy"));
        if let Some((series, _)) = sources.find(|(_, value)| *value == 0.0) {
            return Some(format!("a replica has {series} 0"));
        }
        // A fleet's replica watches a cluster only while it leads there.
        let is_standing_by = metrics.get(&series("leader", cluster)) == Some(0.0);
        let seen = metrics.get(&series("pending_requests", cluster));
        let seen = seen.unwrap_or(if is_standing_by { pending as f64 } else { 0.0 });
        (seen != pending as f64)
            .then(|| format!("a replica sees {seen} of {pending} pending in {cluster}"))
    }
}

fn series(name: &str, cluster: &str) -> String {
    format!(r#"node_approver_{name}{{cluster="{cluster}"}}"#)
}
