//! The kubelet's kubeconfigs and name, on kubeadm's layout and on OpenShift's.
//!
//! A kubelet exits at its start, before any static pod runs, if the certificate in its kubeconfig is
//! not valid and it has no bootstrap kubeconfig. It does so even if it has since rotated to a valid
//! one (`LoadClientConfig` in its `certificate/bootstrap` package).

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use node_approver_api::{Api, Connection, Overrides, read_yaml};
use node_approver_program::node_argument;
use node_approver_types::NodeName;
use serde_json::{Value, json};

use crate::AgentArgs;
use crate::control_plane::ControlPlane;
use crate::store::{PRIVATE, Pair, Store, contents_of, remove, write, write_temporary};

const KUBEADM_BOOTSTRAP: &str = "bootstrap-kubelet.conf";
const OPENSHIFT_KUBECONFIG: &str = "kubeconfig";
const MARK: &str =
    "# Without a credential. node-approver agent removes it once the kubelet is back.\n";

pub(crate) struct Kubelet {
    pub kubeconfig: PathBuf,
    pub control_plane: ControlPlane,
    bootstrap: PathBuf,
    /// From `--node-name`.
    node: Option<NodeName>,
    /// The files in which installers give the kubelet another name than its host's.
    flag_files: [PathBuf; 4],
}

impl Kubelet {
    /// On OpenShift, `/etc/kubernetes/kubelet.conf` is the KubeletConfiguration.
    pub fn read(arguments: &AgentArgs) -> Self {
        let (named, certificates) = (&arguments.kubelet_kubeconfig, &arguments.cert_dir);
        let kind = read_yaml(named).ok().and_then(|it| it.get("kind").cloned());
        let (kubeconfig, bootstrap) = match kind.is_some_and(|it| it == "KubeletConfiguration") {
            true => (certificates.with_file_name(OPENSHIFT_KUBECONFIG), OPENSHIFT_KUBECONFIG),
            false => (named.clone(), KUBEADM_BOOTSTRAP),
        };
        let flag_files = [
            named.with_file_name("../default/kubelet"),
            named.with_file_name("../sysconfig/kubelet"),
            certificates.with_file_name("kubeadm-flags.env"),
            named.with_file_name("node.env"),
        ];
        let (bootstrap, node) = (named.with_file_name(bootstrap), arguments.node_name.clone());
        let control_plane = ControlPlane::beside(&kubeconfig);
        Self { kubeconfig, control_plane, bootstrap, node, flag_files }
    }

    /// With the kubelet's own credential.
    pub async fn connect(&self) -> Result<Api> {
        Ok(Api::connect(Connection::from(&*self.kubeconfig), Overrides::default()).await?)
    }

    pub fn node(&self, last: Option<&Pair>) -> Result<NodeName> {
        if let Some(node) = self.node.clone().or_else(|| last?.certificate.node()) {
            return Ok(node);
        }
        let files = self.flag_files.iter().flat_map(fs::read_to_string);
        let name = files.filter_map(|text| hostname_override(&text).map(str::to_owned)).next();
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        node_argument(name.unwrap_or_else(host).trim())
            .context("the kubelet's name is no node's name; pass --node-name")
    }

    /// The bootstrap kubeconfig to ask with: kubeadm's or OpenShift's, but not our placeholder.
    pub fn credential(&self) -> Result<PathBuf> {
        let files =
            [KUBEADM_BOOTSTRAP, OPENSHIFT_KUBECONFIG].map(|it| self.bootstrap.with_file_name(it));
        files.iter().find(|path| path.exists() && !is_placeholder(path)).cloned().with_context(|| {
            let [kubeadm, openshift] = files.each_ref().map(|it| it.display());
            format!("there is no credential to ask with in {kubeadm} or {openshift}; pass --kubeconfig")
        })
    }

    /// Writes a bootstrap kubeconfig without a credential, if there is none, as kubeadm leaves it.
    /// The kubelet then runs its static pods, but cannot ask for anything.
    pub fn let_start(&self) -> Result<()> {
        if !self.kubeconfig.exists() {
            // The machine has been reset, and `kubeadm join` would refuse it for that file.
            return self.remove_placeholder();
        }
        if self.bootstrap.exists() {
            return Ok(());
        }
        // The kubelet rewrites its own kubeconfig from this one, so it must name the same cluster.
        let placeholder = format!("{MARK}{}", self.with_user(&json!({}))?);
        let temporary = write_temporary(&self.bootstrap, PRIVATE, placeholder.as_bytes())?;
        // Unlike a rename, this replaces no file that has appeared meanwhile.
        fs::hard_link(&temporary, &self.bootstrap)
            .with_context(|| format!("cannot write {}", self.bootstrap.display()))?;
        tracing::info!("wrote {}, so that the kubelet can start", self.bootstrap.display());
        remove(&temporary)
    }

    /// Once the store has a valid certificate: points the kubeconfig there, as kubeadm does, if the
    /// one that it names itself is not valid.
    pub fn use_store(&self, store: &Store) -> Result<()> {
        if Pair::named_in(&self.kubeconfig).is_some_and(|it| !it.is_some_and(|it| it.is_valid())) {
            let current = std::path::absolute(store.current_path())?;
            let new =
                self.with_user(&json!({"client-certificate": current, "client-key": current}))?;
            let old = self.kubeconfig.with_added_extension("expired");
            write(&old, &contents_of(&self.kubeconfig)?)?;
            write(&self.kubeconfig, new.as_bytes())?;
            tracing::info!("pointed {} to the valid certificate", self.kubeconfig.display());
        }
        Ok(())
    }

    pub fn remove_placeholder(&self) -> Result<()> {
        if is_placeholder(&self.bootstrap) { remove(&self.bootstrap) } else { Ok(()) }
    }

    fn with_user(&self, user: &Value) -> Result<String> {
        let (read, path) = (read_yaml(&self.kubeconfig), self.kubeconfig.display());
        let mut kubeconfig = read.map_err(|it| anyhow!("cannot read {path}: {it}"))?;
        let users = kubeconfig.get_mut("users").and_then(Value::as_array_mut);
        let users =
            users.with_context(|| format!("the kubelet cannot start: {path} is no kubeconfig"))?;
        for entry in users.iter_mut().filter_map(Value::as_object_mut) {
            entry.insert("user".into(), user.clone());
        }
        Ok(format!("{kubeconfig:#}\n"))
    }
}

fn is_placeholder(path: &Path) -> bool {
    fs::read(path).is_ok_and(|text| text.starts_with(MARK.as_bytes()))
}

/// From a file of variables, as systemd reads it for the kubelet's unit. The last one counts.
fn hostname_override(file: &str) -> Option<&str> {
    let lines = file.split(['\n', '\r']).filter(|it| !it.trim_start().starts_with(['#', ';']));
    let mut names = lines.filter_map(|line| {
        let (_, rest) =
            line.rsplit_once("--hostname-override").or(line.split_once("KUBELET_NODE_NAME"))?;
        rest.split(['=', ' ', '\t', '"', '\'']).find(|word| !word.is_empty())
    });
    names.next_back()
}

#[test]
fn the_name_is_read_from_the_installers_files() {
    for (file, name) in [
        (
            r#"KUBELET_KUBEADM_ARGS="--hostname-override=a.example --node-ip=192.0.2.1""#,
            Some("a.example"),
        ),
        ("KUBELET_EXTRA_ARGS='--v=2 --hostname-override a'\r\n", Some("a")),
        ("KUBELET_NODE_IP=192.0.2.1\nKUBELET_NODE_NAME=a\n", Some("a")),
        ("X=--hostname-override=a --hostname-override=b\n # X=--hostname-override=c", Some("b")),
        ("# Flags\rX=--hostname-override=a\n;X=--hostname-override=b", Some("a")),
        ("KUBELET_NODE_NAME=\nKUBELET_EXTRA_ARGS=", None),
    ] {
        assert_eq!(hostname_override(file), name, "{file}");
    }
}
