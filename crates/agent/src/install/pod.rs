//! The installer in the chart's DaemonSet. It never removes the agent, since a pod also ends when
//! it is evicted or its machine shuts down.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use super::host::*;
use super::unit;
use crate::arguments::AgentArgs;
use crate::kubelet::{Kubelet, read_yaml};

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
    update(CHART_FLAGS, 0o600, unit::variable("CHART_FLAGS", flags))?;
    update(program_folder().join(AGENT), 0o755, program)?;
    update(UNIT, 0o644, unit::text(&own, program_folder()))?;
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
    let path = &Kubelet::read(installed).kubeconfig;
    let mut cluster = current_cluster(&read_yaml(path)?)
        .with_context(|| format!("{} is not the kubelet's kubeconfig", path.display()))?;
    let ca = BASE64_STANDARD.encode(contents_of(Path::new(CA))?);
    cluster.remove("certificate-authority");
    cluster.insert("certificate-authority-data".into(), ca.into());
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

fn current_cluster(kubeconfig: &Value) -> Option<Map<String, Value>> {
    let named = |list: &str, name: Option<&Value>| {
        kubeconfig.get(list)?.as_array()?.iter().find(|it| it.get("name") == name)
    };
    let context = named("contexts", kubeconfig.get("current-context"))?;
    named("clusters", context.pointer("/context/cluster"))?.get("cluster")?.as_object().cloned()
}
