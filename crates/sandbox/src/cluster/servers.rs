//! Starting and stopping the control plane's programs.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::Cluster;
use crate::files::replace;
use crate::process::Process;
use crate::runtime::lock;
use crate::tools::Tool;

impl Cluster {
    pub(super) fn start_etcd(&self) -> Result<()> {
        let clients = format!("http://{}", self.etcd_port.address());
        let peers = format!("http://{}", self.etcd_peer_port.address());
        let mut command = Tool::Etcd.command()?;
        command.args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8589934592",
            // A lone member still waits out one election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
            &format!("--listen-client-urls={clients}"),
            &format!("--advertise-client-urls={clients}"),
            &format!("--listen-peer-urls={peers}"),
            &format!("--initial-advertise-peer-urls={peers}"),
            &format!("--initial-cluster=default={peers}"),
        ]);
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        let etcd = self.spawn(Tool::Etcd, command)?.with_tail(2);
        etcd.wait_until("its port", || {
            std::net::TcpStream::connect(self.etcd_port.address()).ok()
        })?;
        *lock(&self.etcd) = Some(etcd);
        Ok(())
    }

    /// Starts the API server, killing it first if it runs, and waits until it is ready.
    pub fn start_api_server(&self) -> Result<()> {
        self.start_api_server_until("/readyz")
    }

    /// Restarts the API server so that it answers, but never loads the objects of these kinds, such
    /// as `roles`, and never gets ready. It is killed when `meanwhile` ends.
    pub fn crash_while_starting<T>(
        &self,
        kinds: &[&str],
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.kill_api_server();
        let endpoint = format!("--endpoints=http://{}", self.etcd_port.address());
        // One value that does not decode fails every list of its kind.
        let keys = Vec::from_iter(kinds.iter().map(|kind| format!("/registry/{kind}/x/x")));
        for key in &keys {
            Tool::Etcdctl.run(&[&endpoint, "put", key, "x"])?;
        }
        let outcome = self.start_api_server_until("/readyz/ping").and_then(|()| meanwhile());
        self.kill_api_server();
        for key in &keys {
            Tool::Etcdctl.run(&[&endpoint, "del", key])?;
        }
        outcome
    }

    fn start_api_server_until(&self, check: &str) -> Result<()> {
        self.kill_api_server();
        let tool = if self.options.is_old { Tool::OldKubeApiserver } else { Tool::KubeApiserver };
        let mut command = tool.command()?;
        let own_address = self.options.is_own_issuer.then(|| self.address().to_string());
        let issuer = own_address.as_deref().unwrap_or("kubernetes.default.svc");
        command.args([
            &format!("--etcd-servers=http://{}", self.etcd_port.address()),
            &format!("--secure-port={}", self.address().port()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            // Endpoints may not be loopback addresses.
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--client-ca-file=bundle.crt",
            "--token-auth-file=tokens.csv",
            "--enable-bootstrap-token-auth",
            "--enable-admission-plugins=NodeRestriction",
            &format!("--service-account-issuer=https://{issuer}"),
            "--service-account-key-file=service-accounts.crt",
            "--service-account-signing-key-file=service-accounts.key",
            "--kubelet-certificate-authority=bundle.crt",
            "--kubelet-client-certificate=kubelet-client.pem",
            "--kubelet-client-key=kubelet-client.pem",
            // The default prefers host names, which the node proxy would look up.
            "--kubelet-preferred-address-types=InternalIP",
            // Without this, a graceful stop waits a minute for open watches.
            "--shutdown-watch-termination-grace-period=1s",
        ]);
        if self.options.audit_log {
            let policy = json!({
                "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
                "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
            });
            replace(&self.file("audit-policy.json"), policy.to_string())?;
            command.args(["--audit-policy-file=audit-policy.json", "--audit-log-maxsize=100000"]);
            command.arg("--audit-log-path").arg(self.audit_log());
        }
        let flags = &self.options.api_server_flags;
        if !flags.iter().any(|flag| flag.starts_with("--authorization-config")) {
            command.arg("--authorization-mode=Node,RBAC");
        }
        command.args(flags);
        let server = self.spawn(Tool::KubeApiserver, command)?;
        server.wait_until(check, || self.get_raw(check).ok())?;
        *lock(&self.api_server) = Some(server);
        Ok(())
    }

    /// Stops the API server gracefully.
    pub fn stop_api_server(&self) -> Result<()> {
        let server = lock(&self.api_server).take();
        server.context("the API server is not running")?.stop().map(drop)
    }

    pub fn kill_api_server(&self) {
        lock(&self.api_server).take();
    }

    /// Sends the API server a signal, such as STOP or CONT.
    pub fn signal_api_server(&self, signal: crate::Signal) -> Result<()> {
        lock(&self.api_server).as_ref().context("the API server is not running")?.signal(signal)
    }

    /// Starts the controller manager, killing it first if it runs. It signs a moment later.
    pub fn start_signer(&self) -> Result<()> {
        self.stop_signer();
        let approver = if self.options.built_in_approver { ",csrapproving" } else { "" };
        let lifetime = lock(&self.signing_duration).as_secs();
        let mut command = Tool::KubeControllerManager.command()?;
        command.arg("--kubeconfig").arg(self.admin_kubeconfig()).args([
            &format!("--controllers=csrsigning{approver}"),
            &format!("--cluster-signing-duration={lifetime}s"),
            "--cluster-signing-cert-file=signer.crt",
            "--cluster-signing-key-file=signer.key",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=5000",
            "--kube-api-burst=5000",
        ]);
        command.args(&self.options.controller_manager_flags);
        *lock(&self.signer) = Some(self.spawn(Tool::KubeControllerManager, command)?);
        Ok(())
    }

    /// Restarts the signer, so that certificates issued from now on last this long.
    pub fn set_signing_duration(&self, duration: Duration) -> Result<()> {
        *lock(&self.signing_duration) = duration;
        self.start_signer()
    }

    pub fn stop_signer(&self) {
        lock(&self.signer).take();
    }

    /// Puts an object into etcd, as the API server would not. `key` is like `leases/NAMESPACE/NAME`.
    pub fn store(&self, key: &str, object: &serde_json::Value) -> Result<()> {
        let endpoint = format!("--endpoints=http://{}", self.etcd_port.address());
        let key = format!("/registry/{key}");
        Tool::Etcdctl.run(&[&endpoint, "put", &key, &object.to_string()]).map(drop)
    }

    /// Discards etcd's history. The API server's cache hides that from watches until it restarts.
    pub fn compact_etcd(&self) -> Result<()> {
        let endpoint = format!("--endpoints=http://{}", self.etcd_port.address());
        // A write gives a revision that has not been compacted yet, with or without an API server.
        let written =
            Tool::Etcdctl.run(&[&endpoint, "put", "/sandbox", "x", "--write-out=json"])?;
        let written: serde_json::Value = serde_json::from_str(&written)?;
        let revision = written.pointer("/header/revision").context("etcd named no revision")?;
        Tool::Etcdctl.run(&[&endpoint, "compact", "--physical", &revision.to_string()]).map(drop)
    }

    fn spawn(&self, tool: Tool, mut command: Command) -> Result<Process> {
        // Collecting garbage less often trades memory for a quicker start.
        command.current_dir(self.dir()).env("GOGC", "300");
        Process::spawn(&command, &self.file(&format!("{}.log", tool.name())))
    }
}
