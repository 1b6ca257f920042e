//! One small image under every name that the cluster needs. The control plane's programs are
//! mounted into it, which spares copying hundreds of megabytes for each container.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::{Kubeadm, as_admin};
use crate::tools::{ETCD, KUBERNETES, Tool};

pub(super) const FILE: &str = "/tmp/busybox.tar";

pub(super) fn build() -> Result<()> {
    // conda's programs name the system's loader, though they need no library.
    let digest = as_admin(&format!(
        "mkdir -p /tmp/image/root/bin && cd /tmp/image
         cp {} root/bin
         for name in sh sleep echo cat; do ln -s busybox root/bin/$name; done
         for loader in /lib{{,64}}/ld-linux*; do [ ! -e $loader ] || cp --parents $loader root; done
         tar -cf layer.tar -C root .
         sha256sum layer.tar | head -c 64",
        Tool::Busybox.path()?.display()
    ))?;
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": {"Env": ["PATH=/usr/local/bin:/bin"], "Cmd": ["sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let mut names = vec![Kubeadm::BUSYBOX.to_owned(), format!("localhost/etcd:{ETCD}")];
    for tool in [Tool::KubeApiserver, Tool::KubeControllerManager, Tool::KubeScheduler] {
        names.push(format!("localhost/{}:v{KUBERNETES}", tool.name()));
    }
    let manifest = json!([{"Config": "config.json", "RepoTags": names, "Layers": ["layer.tar"]}]);
    fs::write("/tmp/image/config.json", config.to_string())?;
    fs::write("/tmp/image/manifest.json", manifest.to_string())?;
    as_admin(&format!("tar -cf {FILE} -C /tmp/image manifest.json config.json layer.tar")).map(drop)
}
