//! Finding the cluster and our credentials, by kubectl's rules.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use kube::Config;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use node_approver_types::encoding::decode;
use node_approver_types::text::escaped;

/// Which cluster to talk to. With neither field set: `KUBECONFIG`, else `~/.kube/config`, else
/// the pod's service account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    /// With the kubeconfig's content, for a caller that starts over with each: no other is used.
    Files(Connection, Option<Arc<[u8]>>),
    /// A kubeconfig that a tenant may have written.
    Secret { name: String, kubeconfig: Arc<[u8]> },
}

impl Credentials {
    /// With the kubeconfig files that a refreshed token goes back to.
    pub(super) fn load(&self) -> Result<((Config, Origins), Vec<PathBuf>), ConnectError> {
        match self {
            Self::Files(connection, content) => {
                let (loaded, files) = (connection.load()?, connection.files());
                let is_same =
                    |content| files.iter().all(|it| fs::read(it).is_ok_and(|it| it == content));
                if content.as_deref().is_none_or(is_same) {
                    return Ok((loaded, files));
                }
                Err(ConnectError::Kubeconfig {
                    path: joined(&files),
                    cause: "it is changing".into(),
                })
            }
            Self::Secret { name, kubeconfig } => super::tenant::load(kubeconfig)
                .map(|config| ((config, Origins::default()), Vec::new()))
                .map_err(|cause| ConnectError::Kubeconfig {
                    path: format!("in the Secret {name}"),
                    cause: escaped(&cause),
                }),
        }
    }
}

/// kubectl's flags that outrank the kubeconfig.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    /// The user to impersonate.
    pub user: Option<String>,
    /// That user's groups.
    pub groups: Vec<String>,
    /// In place of the deadline of each read, watches excepted. A write's can only be shortened.
    pub request_timeout: Option<Duration>,
}

impl Overrides {
    pub(super) fn apply(&self, user: &mut AuthInfo) {
        if self.user.is_some() {
            user.impersonate.clone_from(&self.user);
            user.impersonate_groups = Some(self.groups.clone());
            (user.impersonate_uid, user.impersonate_user_extra) = (None, None);
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no cluster to talk to: {0}, and this is not a pod; pass --kubeconfig")]
    NoCluster(String),
    #[error("cannot use the kubeconfig {path}: {cause}")]
    Kubeconfig { path: String, cause: String },
    #[error("cannot use the pod's service account: {0}")]
    ServiceAccount(String),
    #[error("cannot read the token file {path}: {cause}")]
    TokenFile { path: String, cause: std::io::Error },
    #[error("cannot set up a client for {server}: {cause}")]
    Client { server: String, cause: String },
}

/// The files a configuration came from, as they were just before each was read.
#[derive(Debug, Default)]
pub(super) struct Origins(Vec<(PathBuf, Option<(SystemTime, u64)>)>);

impl Origins {
    fn add(&mut self, path: impl Into<PathBuf>) {
        let path = path.into();
        let stamp = stamp(&path);
        self.0.push((path, stamp));
    }

    pub(super) fn changed(&self) -> bool {
        self.0.iter().any(|(path, seen)| stamp(path) != *seen)
    }
}

fn stamp(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

impl From<Connection> for Credentials {
    fn from(connection: Connection) -> Self {
        Self::Files(connection, None)
    }
}

impl Connection {
    fn load(&self) -> Result<(Config, Origins), ConnectError> {
        let mut origins = Origins::default();
        let files = self.files();
        let in_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let mut config = if !files.is_empty() {
            self.read(&files, &mut origins)
                .map_err(|cause| ConnectError::Kubeconfig { path: joined(&files), cause })?
        } else if in_pod && self.context.is_none() {
            Config::incluster().map_err(|error| ConnectError::ServiceAccount(error.to_string()))?
        } else {
            let missing = format!("there is no kubeconfig at {}", joined(&self.candidates()));
            return Err(ConnectError::NoCluster(missing));
        };

        // kube would re-read these two on timers of its own; we rebuild when any file changes.
        if let Some(path) = config.root_cert_file.take() {
            origins.add(path);
        }
        if let Some(path) = config.auth_info.token_file.take() {
            origins.add(&path);
            let token = fs::read(&path)
                .and_then(|token| decode(&token))
                .map_err(|cause| ConnectError::TokenFile { path, cause })?;
            config.auth_info.token = Some(token.trim().to_owned().into());
        }
        let user = &config.auth_info;
        user.client_certificate.iter().chain(&user.client_key).for_each(|path| origins.add(path));
        Ok((config, origins))
    }

    pub fn contexts(&self) -> Result<Vec<String>, ConnectError> {
        let failure = |cause| ConnectError::Kubeconfig { path: joined(&self.candidates()), cause };
        let contexts = merge(&self.files()).map_err(failure)?.contexts;
        let names = Vec::from_iter(contexts.into_iter().map(|context| context.name));
        if names.is_empty() { Err(failure("it has no contexts".into())) } else { Ok(names) }
    }

    /// As with kubectl, only a file named by the flag has to exist.
    fn files(&self) -> Vec<PathBuf> {
        let required = |path: &PathBuf| self.kubeconfig.is_some() || path.exists();
        self.candidates().into_iter().filter(required).collect()
    }

    fn candidates(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.kubeconfig {
            return vec![path.clone()];
        }
        match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => vec![env::home_dir().unwrap_or_default().join(".kube/config")],
        }
    }

    fn read(&self, files: &[PathBuf], origins: &mut Origins) -> Result<Config, String> {
        files.iter().for_each(|file| origins.add(file));
        let merged = merge(files)?;
        let clusters = merged.clusters.iter().filter_map(|named| named.cluster.as_ref());
        clusters.filter_map(|c| c.certificate_authority.as_ref()).for_each(|ca| origins.add(ca));
        select(merged, self.context.clone())
    }
}

fn merge(files: &[PathBuf]) -> Result<Kubeconfig, String> {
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

fn joined(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_kubeconfig_in_utf16_needs_its_byte_order_mark() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let contexts = |mark: &str| {
        let text = format!("{mark}contexts: [{{name: one}}]");
        fs::write(&file, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
        Connection { kubeconfig: Some(file.path().into()), context: None }.contexts()
    };
    assert_eq!(contexts("\u{feff}").unwrap(), ["one"]);
    assert!(contexts("").unwrap_err().to_string().contains("UTF-16 without a byte-order mark"));
}
