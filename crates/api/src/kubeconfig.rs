//! Reads kubeconfigs with kube, and words its errors so that they quote no credential.

use std::fs;
use std::path::PathBuf;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use node_approver_types::encoding::decode;

pub(super) fn merge(files: &[PathBuf]) -> Result<Kubeconfig, String> {
    files.iter().try_fold(Kubeconfig::default(), |merged, file| {
        // kube decodes the file itself, but its errors would not name a wrong encoding. A pipe is
        // not checked, since it can be read only once.
        if file.is_file() {
            fs::read(file).and_then(|bytes| decode(&bytes)).map_err(|error| error.to_string())?;
        }
        Kubeconfig::read_from(file).and_then(|next| merged.merge(next)).map_err(|e| describe(&e))
    })
}

pub(super) fn select(kubeconfig: Kubeconfig, context: Option<String>) -> Result<Config, String> {
    let options = KubeConfigOptions { context, ..Default::default() };
    // Async in name only: it reads files and never waits.
    futures::FutureExt::now_or_never(Config::from_custom_kubeconfig(kubeconfig, &options))
        .ok_or("loading did not finish")?
        .map_err(|error| describe(&error))
}

pub(super) fn describe(error: &kube::config::KubeconfigError) -> String {
    use kube::config::KubeconfigError::{CurrentContextNotSet, LoadContext, Parse, ReadConfig};
    match error {
        ReadConfig(cause, _) => cause.to_string(),
        CurrentContextNotSet => {
            "it has no current context; set one with `kubectl config use-context`".to_owned()
        }
        LoadContext(name) => format!("it has no context named {name:?}"),
        // The parser's later lines quote the file, which holds credentials.
        Parse(_) => error.to_string().lines().next().unwrap_or_default().to_owned(),
        _ => error.to_string(),
    }
}
