//! The kubelet's bootstrap kubeconfig.
//!
//! kubeadm deletes it after the join. A kubelet that has neither this file nor a valid certificate
//! exits before it starts any static pod, such as the API server. So the agent writes a
//! placeholder without a credential: the kubelet then runs, but cannot ask for anything.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use node_approver_types::encoding;
use serde_json::{Value, json};

use crate::store::{read, remove, write_temporary};

const KUBEADM: &str = "bootstrap-kubelet.conf";
const OPENSHIFT: &str = "kubeconfig";
const MARK: &str =
    "# Without a credential. node-approver agent removes it once the kubelet is back.\n";

pub(crate) struct Bootstrap {
    kubelet_kubeconfig: PathBuf,
    path: PathBuf,
}

impl Bootstrap {
    pub fn beside(kubelet_kubeconfig: &Path) -> Self {
        Self {
            kubelet_kubeconfig: kubelet_kubeconfig.into(),
            path: kubelet_kubeconfig.with_file_name(KUBEADM),
        }
    }

    /// The bootstrap kubeconfig to ask with: kubeadm's or OpenShift's, but not our placeholder.
    pub fn find(&self) -> Result<PathBuf> {
        let other = self.path.with_file_name(OPENSHIFT);
        let mut files = [&self.path, &other].into_iter();
        files.find(|path| path.exists() && !is_placeholder(path)).cloned().with_context(|| {
            format!(
                "there is no credential to ask with in {} or {}; pass --kubeconfig",
                self.path.display(),
                other.display()
            )
        })
    }

    pub fn let_kubelet_start(&self) -> Result<()> {
        if self.path.exists() {
            return Ok(());
        }
        let Some(own) = read(&self.kubelet_kubeconfig)? else { return Ok(()) };
        let own = encoding::decode(&own)
            .with_context(|| format!("cannot read {}", self.kubelet_kubeconfig.display()))?;
        // The kubelet rewrites its own kubeconfig from the placeholder, so that must name the same
        // cluster. The parser's error is dropped, since it could quote a private key.
        let parsed = serde_saphyr::from_str::<Value>(&own).ok();
        let placeholder = parsed.and_then(without_credentials).with_context(|| {
            format!(
                "the kubelet cannot start: {} is no kubeconfig",
                self.kubelet_kubeconfig.display()
            )
        })?;
        let temporary = write_temporary(&self.path, format!("{MARK}{placeholder:#}\n").as_bytes())?;
        // Unlike a rename, this replaces no file that has appeared meanwhile.
        fs::hard_link(&temporary, &self.path)
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        tracing::info!("wrote {}, so that the kubelet can start", self.path.display());
        remove(&temporary)
    }

    pub fn remove_placeholder(&self) -> Result<()> {
        if is_placeholder(&self.path) { remove(&self.path) } else { Ok(()) }
    }
}

fn is_placeholder(path: &Path) -> bool {
    fs::read(path).is_ok_and(|text| text.starts_with(MARK.as_bytes()))
}

fn without_credentials(mut kubeconfig: Value) -> Option<Value> {
    for entry in kubeconfig.get_mut("users")?.as_array_mut()? {
        entry.as_object_mut()?.insert("user".into(), json!({}));
    }
    Some(kubeconfig)
}
