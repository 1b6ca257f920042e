//! A cluster that kubeadm sets up, with containerd and real pods, inside a [`Lab`].
//!
//! ```no_run
//! use node_approver_sandbox::Lab;
//!
//! # fn main() -> anyhow::Result<()> {
//! Lab::test_with_pods(&[], |lab| {
//!     let cluster = lab.kubeadm().init()?;
//!     let worker = cluster.add_machine("worker-1", 11)?;
//!     worker.sh(&cluster.join_command()?)?;
//!     worker.power_off()?;
//!     worker.power_on()?;
//!     cluster.sh("kubectl wait --for=condition=Ready node/worker-1").map(drop)
//! })
//! # }
//! ```
//!
//! It differs from a real one in these ways. There are no cgroups, so no limit is enforced. etcd
//! runs outside the machines and stays up, unless it is asked to be stacked. There is no registry, cluster DNS or kube-proxy, and of
//! the Services only `kubernetes` is routed. A script stands in for systemd.

mod control_plane;
mod image;
mod machine;
mod network;

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

pub use self::machine::KubeadmMachine;
use crate::api::Api;
use crate::api::transport::Transport;
use crate::lab::Lab;
use crate::pki::YEAR;
use crate::process::Process;
use crate::wait::wait_within;

/// A running cluster, in which kubelets ask for serving certificates and nobody approves those.
/// It dereferences to an admin's [`Api`].
pub struct Kubeadm {
    /// `cp-1`, at 192.0.2.2, with kubeadm's taint.
    pub control_plane: KubeadmMachine,
    api: Api,
    certificate_lifetime: Duration,
    _etcd: Option<Process>,
}

pub struct KubeadmBuilder {
    certificate_lifetime: Duration,
    has_stacked_etcd: bool,
}

impl Lab {
    /// Needs a lab that runs pods, and takes it whole: there is one such cluster to a lab.
    pub fn kubeadm(&self) -> KubeadmBuilder {
        KubeadmBuilder { certificate_lifetime: YEAR, has_stacked_etcd: false }
    }
}

impl KubeadmBuilder {
    /// How long the kubelets' certificates last. Under 90 s they renew almost without pause.
    pub fn certificate_lifetime(self, certificate_lifetime: Duration) -> Self {
        Self { certificate_lifetime, ..self }
    }

    /// etcd as a static pod on the control plane, as kubeadm has it by default.
    pub fn stacked_etcd(self) -> Self {
        Self { has_stacked_etcd: true, ..self }
    }

    /// Runs `kubeadm init`.
    pub fn init(self) -> Result<Kubeadm> {
        fs::create_dir(Kubeadm::FOLDER)?;
        // The admin's own, so that a test can install programs there.
        as_admin("mount -t tmpfs lab /usr/local; mkdir /usr/local/bin")?;
        network::create()?;
        image::build()?;
        let etcd = (!self.has_stacked_etcd).then(control_plane::start_etcd).transpose()?;
        let control_plane = KubeadmMachine::new("cp-1", network::CONTROL_PLANE)?;
        control_plane::init(&control_plane, &self)?;

        let transport = Transport::new(network::API_SERVER);
        transport.trust(&control_plane.sh("cat /etc/kubernetes/pki/ca.crt")?)?;
        let api = Api::new(Arc::new(transport), &control_plane::admin_token()?);
        let Self { certificate_lifetime, .. } = self;
        Ok(Kubeadm { control_plane, api, certificate_lifetime, _etcd: etcd })
    }
}

impl Kubeadm {
    /// Where every script starts. The admin and all machines see the same folder.
    pub const FOLDER: &str = "/tmp/work";
    /// On every machine. It has a shell, and without a command it sleeps.
    pub const BUSYBOX: &str = "localhost/busybox:1";

    /// A new machine at 192.0.2.`host`, switched on and not yet joined.
    pub fn add_machine(&self, name: &str, host: u8) -> Result<KubeadmMachine> {
        KubeadmMachine::new(name, host)
    }

    /// A `kubeadm join` with a new token, to be run on a machine.
    pub fn join_command(&self) -> Result<String> {
        let command = self.sh("kubeadm token create --print-join-command")?;
        Ok(format!("{} --skip-phases=preflight", command.trim()))
    }

    pub fn admin_kubeconfig(&self) -> &Path {
        control_plane::ADMIN_KUBECONFIG.as_ref()
    }

    /// Runs a bash script as an admin beside the machines, with `kubectl`, `helm` and `kubeadm`.
    /// It stops at the first command that fails. Returns its standard output.
    pub fn sh(&self, script: &str) -> Result<String> {
        as_admin(script)
    }

    /// Gives the control plane's certificates, and the admin's, only this long to live.
    pub fn age_control_plane(&self, left: Duration) -> Result<()> {
        let period = format!(r#""certificateValidityPeriod":"{}s","#, left.as_secs());
        self.control_plane.sh(&format!(
            r#"sed 's/"encryptionAlgorithm"/{period}&/' /etc/kubeadm.yaml > /etc/kubeadm-aged.yaml
               kubeadm certs renew all --config /etc/kubeadm-aged.yaml"#
        ))?;
        self.copy_admin_kubeconfig()
    }

    pub fn copy_admin_kubeconfig(&self) -> Result<()> {
        let file = self.control_plane.path("/etc/kubernetes/admin.conf");
        Ok(fs::write(self.admin_kubeconfig(), fs::read(file)?)?)
    }

    /// Call this once machines are off: it returns when all certificates issued so far have expired.
    pub fn wait_expiry(&self) -> Result<()> {
        let end = Instant::now() + self.certificate_lifetime + Duration::from_secs(1);
        wait_within(Duration::MAX, "the expiry", || Ok((Instant::now() > end).then_some(())))
    }

    /// Waits until the API server is ready, as after switching the control plane on.
    pub fn wait_ready(&self) -> Result<()> {
        wait_within(SLOW, "the API server", || Ok(self.get_raw("/readyz").ok().map(drop)))
    }

    /// Runs [`Self::sh`] until it succeeds.
    pub fn wait_sh(&self, script: &str) -> Result<String> {
        let mut failure = String::new();
        let output = wait_within(SLOW, script, || {
            let output = self.sh(script).map_err(|error| failure = format!("{error:#}")).ok();
            // Each attempt starts programs, which takes the processor from the cluster.
            std::thread::sleep(Duration::from_secs(output.is_none().into()));
            Ok(output)
        });
        output.context(failure)
    }
}

impl Deref for Kubeadm {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// For what takes several pods to start, on a busy machine.
const SLOW: Duration = Duration::from_secs(300);

fn as_admin(script: &str) -> Result<String> {
    let mut env = Command::new("env");
    env.env("KUBECONFIG", control_plane::ADMIN_KUBECONFIG);
    bash(env, script)
}

/// Has `launcher`, such as `nsenter`, run a script.
fn bash(mut launcher: Command, script: &str) -> Result<String> {
    launcher.args(["timeout", "600", "bash", "-euo", "pipefail", "-c"]);
    let output = launcher.arg(format!("cd {}\n{script}", Kubeadm::FOLDER)).output()?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|o| String::from_utf8_lossy(o));
    ensure!(output.status.success(), "{script}\nended with {}:\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}
