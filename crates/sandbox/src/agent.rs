//! The files that an agent works on.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::approver::{Approver, ApproverCommand};
use crate::pki::Credential;
use crate::process::output_of;

/// A node's disk without a kubelet, in a temporary folder.
pub struct NodeDisk(TempDir);

impl NodeDisk {
    /// The service account that agents ask with.
    pub const ACCOUNT: &str = "node-approver-agent";
    pub const CURRENT: &str = "pki/kubelet-client-current.pem";

    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    /// With a client certificate, stored as a kubelet does.
    pub fn with(Credential { certificate, key }: &Credential) -> Result<Self> {
        let disk = Self::new()?;
        fs::create_dir(disk.path("pki"))?;
        fs::write(disk.path("pki/kubelet-client-old.pem"), format!("{certificate}{key}"))?;
        symlink("kubelet-client-old.pem", disk.path(Self::CURRENT))?;
        Ok(disk)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Has `ssh-keygen` make a key in the file named after its type. Returns the public key.
    pub fn ssh_key(&self, kind: &str) -> Result<String> {
        let mut keygen = Command::new("ssh-keygen");
        output_of(keygen.args(["-q", "-N", "", "-C", "", "-t", kind, "-f"]).arg(self.path(kind)))?;
        Ok(fs::read_to_string(self.path(&format!("{kind}.pub")))?.trim().to_owned())
    }

    /// An agent that touches nothing outside this disk. In place of restarting a kubelet it counts,
    /// and then runs the script `on-restart`, if that exists. `binary` is either of the two programs.
    pub fn agent(&self, binary: impl AsRef<Path>) -> ApproverCommand {
        let restart = r#"cd "$DISK"; echo >> restarts; [ ! -e on-restart ] || . ./on-restart"#;
        let is_own_binary = binary.as_ref().ends_with("node-approver-agent");
        Approver::command(binary)
            .args((!is_own_binary).then_some("agent"))
            .env("DISK", self.0.path())
            .args(["--restart-command", restart, "--cert-dir"])
            .arg(self.path("pki"))
            .arg("--kubelet-kubeconfig")
            .arg(self.path("kubelet.conf"))
    }

    pub fn restarts(&self) -> usize {
        fs::read(self.path("restarts")).map_or(0, |lines| lines.len())
    }
}
