//! The agent, on files, keys and software TPMs of the test's own.

mod commands;
mod drill;
mod host_keys;
mod layouts;
mod mistakes;
mod old_disk;
mod recovery;
mod tpm;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::approval::expect::*;
use crate::approval::stage::node;
use crate::support::*;

const MINUTE: Duration = Duration::from_mins(1);

struct Stage {
    cluster: Cluster,
    approver: ApproverCommand,
    /// The agents'.
    kubeconfig: PathBuf,
}

impl Stage {
    /// No approver runs yet.
    fn new() -> Result<Self> {
        let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
        let config = json!({"version": 1, "recovery": {"withProof": true}});
        let account =
            chart_account(&cluster, Some(json!({"config": config, "agent": {"enabled": true}})))?;
        // From here on the agents have only what the chart grants.
        cluster.bind_group("system:node-bootstrapper", "system:bootstrappers")?;
        let open_to_all = "sandbox:system:node-bootstrapper:system:authenticated";
        cluster.delete(resource::CLUSTER_ROLE_BINDINGS, open_to_all)?;
        Ok(Self {
            approver: binary()
                .run(&account.kubeconfig)
                .arg("--leader-elect=false")
                .config(config.to_string()),
            kubeconfig: cluster.service_account(NAMESPACE, NodeDisk::ACCOUNT)?.kubeconfig,
            cluster,
        })
    }

    fn with_approver() -> Result<(Self, Approver)> {
        let stage = Self::new()?;
        let approver = stage.approver.start()?;
        Ok((stage, approver))
    }

    /// The small binary, which a test of the whole workspace builds. The cases that call
    /// `disk.agent(BINARY)` run `node-approver agent`.
    fn agent(&self, disk: &NodeDisk) -> ApproverCommand {
        disk.agent(PathBuf::from(BINARY).with_file_name("node-approver-agent"))
            .kubeconfig(&self.kubeconfig)
    }

    /// A node whose certificate expired a minute ago, and which was last heard from just before.
    fn locked_out(&self, name: &str) -> Result<NodeDisk> {
        let expiry = SystemTime::now() - MINUTE;
        let last = jiff::Timestamp::try_from(expiry - MINUTE)?;
        self.cluster.create(node(name, &[]))?;
        self.cluster.fall_silent(name, last)?;
        NodeDisk::with(&self.cluster.signer_ca().node_until(name, expiry)?)
    }

    /// A node that works, with the kubeconfig that its kubelet would have.
    fn healthy(&self, name: &str) -> Result<NodeDisk> {
        self.cluster.create(node(name, &[]))?;
        let valid = self.cluster.signer_ca().node_until(name, SystemTime::now() + 60 * MINUTE)?;
        let disk = NodeDisk::with(&valid)?;
        self.write_kubeconfig(&disk.path("kubelet.conf"), user_in(&disk.path(NodeDisk::CURRENT)))?;
        Ok(disk)
    }

    fn write_kubeconfig(&self, path: &Path, user: Value) -> Result<()> {
        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(&self.kubeconfig)?)?;
        kubeconfig["users"][0]["user"] = user;
        Ok(fs::write(path, kubeconfig.to_string())?)
    }

    fn enrol(&self, name: &str, keys: &str) -> Result<()> {
        let machine = Machine::openshift(name).addresses(&[name]);
        self.cluster.apply(machine.annotation("node-approver/keys", keys)).map(drop)
    }

    fn requests(&self, name: &str) -> Result<Vec<Request>> {
        self.cluster.requests_of(name, Csr::CLIENT_SIGNER)
    }

    /// The node had one request approved, and its disk now signs in to the API server as that node.
    fn assert_admitted(&self, name: &str, disk: &NodeDisk, proof: &str) -> Result<()> {
        let mut requests = self.requests(name)?;
        requests.retain(|request| request.is_approved().unwrap());
        assert_eq!(requests.len(), 1, "{name}");
        approved(&requests[0], &format!("with the proof {proof}"))?;

        let current = disk.path(NodeDisk::CURRENT);
        assert!(current.is_symlink());
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&current.metadata()?) & 0o777, 0o600);
        self.write_kubeconfig(&disk.path("as-node"), user_in(&current))?;
        let flag = format!("--kubeconfig={}", disk.path("as-node").display());
        let identity = self.cluster.kubectl(&[&flag, "auth", "whoami"])?;
        assert!(identity.contains(&format!("system:node:{name}\n")), "{identity}");

        let mut files = fs::read_dir(disk.path("pki"))?.map(|file| file.unwrap().file_name());
        assert!(files.all(|file| file.to_string_lossy().starts_with("kubelet-client-")));
        assert!(disk.restarts() > 0);
        Ok(())
    }
}

fn user_in(pem: &Path) -> Value {
    json!({"client-certificate": pem, "client-key": pem})
}

fn succeeds(agent: ApproverCommand) -> Result<()> {
    let output = agent.arg("--timeout=2m").output()?;
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    Ok(())
}

fn key(kind: &str, disk: &NodeDisk, file: &str) -> String {
    format!("--key={kind}:{}", disk.path(file).display())
}

fn public_key(key: &str) -> Result<String> {
    let output = binary().args(["agent", "keys", key]).output()?;
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    Ok(output.stdout.trim().to_owned())
}
