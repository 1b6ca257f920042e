//! The installer in the chart's DaemonSet. It never removes the agent, since a pod also ends when
//! it is evicted or its machine shuts down.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use node_approver_api::Access;
use serde_json::json;
use tokio::time::sleep;

use super::host::*;
use crate::arguments::AgentArgs;
use crate::kubelet::Kubelet;
use crate::store::contents_of;

const HOST_ROOT: &str = "/host";
/// The mounted Secret's files, from the pod's root.
const TOKEN: &str = "credential/token";
const CA: &str = "credential/ca.crt";
const PAUSE: Duration = Duration::from_secs(5);

pub(super) async fn keep_current(installed: &AgentArgs, flags: &[String]) -> Result<()> {
    let own = std::env::current_exe()?;
    let program = contents_of(&own)?;
    // The image has no systemctl. From here on absolute paths are the host's, while relative ones
    // are still the pod's, since the working folder stays where it is.
    std::env::set_current_dir("/")?;
    rustix::process::chroot(HOST_ROOT).with_context(|| format!("cannot enter {HOST_ROOT}"))?;
    let _lock = loop {
        match try_lock()? {
            Some(lock) => break lock,
            None => tracing::warn!("waiting for another installer, as of a second release"),
        }
        sleep(PAUSE).await;
    };
    update(KUBECONFIG, 0o600, kubeconfig(installed)?)?;
    update(CHART_FLAGS, 0o600, variable("CHART_FLAGS", flags))?;
    update(program_folder().join(AGENT), 0o755, program)?;
    update_unit(&own)?;
    restart_if_due()?;
    tracing::info!("the agent is installed");
    // All else changes only with the pod.
    loop {
        sleep(PAUSE).await;
        update(KUBECONFIG, 0o600, kubeconfig(installed)?)?;
        restart_if_due()?;
    }
}

/// The server is the kubelet's, which the host reaches without kube-proxy or cluster DNS.
fn kubeconfig(installed: &AgentArgs) -> Result<String> {
    let kubelets = Access::in_kubeconfig(&Kubelet::read(installed).kubeconfig);
    let cluster = kubelets.context("the kubelet has no kubeconfig")?.cluster;
    let cluster = cluster.with_ca(&contents_of(Path::new(CA))?);
    let token = String::from_utf8(contents_of(Path::new(TOKEN))?)?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": AGENT,
        "contexts": [{"name": AGENT, "context": {"cluster": AGENT, "user": AGENT}}],
        "clusters": [{"name": AGENT, "cluster": cluster}],
        "users": [{"name": AGENT, "user": {"token": token}}],
    });
    Ok(format!("{kubeconfig:#}\n"))
}
