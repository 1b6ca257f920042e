//! The kubelet's bootstrap kubeconfig.
//!
//! kubeadm deletes it after the join. A kubelet that has neither it nor a valid certificate exits
//! before it starts any static pod, the API server among them. So for that time we put one there
//! that has no credential, with which the kubelet runs and can ask for nothing.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::store::{read, remove, stage};
use crate::encoding;

const KUBEADM: &str = "bootstrap-kubelet.conf";
const OPENSHIFT: &str = "kubeconfig";
const MARK: &str =
    "# Without a credential. node-approver agent removes it once the kubelet is back.\n";

pub(super) struct Bootstrap {
    kubelets_own: PathBuf,
    path: PathBuf,
}

impl Bootstrap {
    pub fn beside(kubelets_own: &Path) -> Self {
        Self { kubelets_own: kubelets_own.into(), path: kubelets_own.with_file_name(KUBEADM) }
    }

    /// One that we did not write.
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
        let Some(own) = read(&self.kubelets_own)? else { return Ok(()) };
        let own = encoding::decode(&own)
            .with_context(|| format!("cannot read {}", self.kubelets_own.display()))?;
        // The kubelet will write its own file anew from this one, so the cluster must be the same.
        // The parser's errors quote the file, which may hold a key.
        let parsed = serde_saphyr::from_str::<Value>(&own).ok();
        let placeholder = parsed.and_then(without_credentials).with_context(|| {
            format!("the kubelet cannot start: {} is no kubeconfig", self.kubelets_own.display())
        })?;
        let staged = stage(&self.path, format!("{MARK}{placeholder:#}\n").as_bytes())?;
        // Unlike a rename, this replaces no file that has appeared meanwhile.
        fs::hard_link(&staged, &self.path)
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        tracing::info!("wrote {}, so that the kubelet can start", self.path.display());
        remove(&staged)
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
