//! Reads kubeconfigs with kube, and words its errors so that they quote no credential.

use std::path::{Path, PathBuf};
use std::{fs, io};

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use node_approver_types::encoding::decode;

pub(super) fn merge(files: &[PathBuf]) -> Result<Kubeconfig, String> {
    files.iter().try_fold(Kubeconfig::default(), |merged, file| {
        // A pipe is not checked, since it can be read only once.
        if file.is_file() {
            check_encoding(file).map_err(|error| error.to_string())?;
        }
        Kubeconfig::read_from(file).and_then(|next| merged.merge(next)).map_err(|e| describe(&e))
    })
}

/// kube decodes the file itself. But it would not name a wrong encoding as the cause, and it
/// panics on UTF-16 with an odd number of bytes.
fn check_encoding(file: &Path) -> io::Result<()> {
    if decode(&fs::read(file)?)?.ends_with(char::REPLACEMENT_CHARACTER) {
        return Err(io::Error::other("it ends in the middle of a character; save it as UTF-8"));
    }
    Ok(())
}

pub(super) fn select(kubeconfig: Kubeconfig, context: Option<String>) -> Result<Config, String> {
    let options = KubeConfigOptions { context, ..Default::default() };
    // The function is async, but it only reads files and never yields.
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

#[test]
fn utf16_that_is_cut_short_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, b"\xff\xfea\0b").unwrap();
    assert!(merge(&[file.path().into()]).unwrap_err().contains("middle of a character"));
}
