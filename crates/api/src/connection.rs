//! Finding the cluster and our credentials, by kubectl's rules.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use kube::Config;
use kube::config::AuthInfo;
use node_approver_types::encoding::decode;
use node_approver_types::text::escaped;

use crate::kubeconfig::{merge, select};
use crate::tenant;

/// Which cluster to talk to. With neither field set: `KUBECONFIG`, else `~/.kube/config`, else
/// the pod's service account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    /// With the second field, the kubeconfig is used only while it has exactly that content. That
    /// is for a caller that watches the file itself, and connects anew when it changes.
    Files(Connection, Option<Arc<[u8]>>),
    /// A kubeconfig that a tenant may have written.
    Secret { name: String, kubeconfig: Arc<[u8]> },
}

impl Credentials {
    /// Where they lead, as a text that is equal for two that name a server in the same way.
    pub fn server(&self) -> Option<String> {
        let (config, _) = self.load().ok()?;
        Some(format!("{:?}", (config.cluster_url, config.tls_server_name, config.proxy_url)))
    }

    pub(super) fn load(&self) -> Result<(Config, SourceFiles), ConnectError> {
        let unusable = |path, cause: &str| ConnectError::Kubeconfig { path, cause: escaped(cause) };
        match self {
            Self::Files(connection, content) => {
                let (config, sources) = connection.load()?;
                let is_same = |content| {
                    sources.kubeconfigs.iter().all(|it| fs::read(it).is_ok_and(|it| it == content))
                };
                if !content.as_deref().is_none_or(is_same) {
                    return Err(unusable(joined(&sources.kubeconfigs), "it is changing"));
                }
                Ok((config, sources))
            }
            Self::Secret { name, kubeconfig } => tenant::load(kubeconfig)
                .map(|config| (config, SourceFiles::default()))
                .map_err(|cause| unusable(format!("in the Secret {name}"), &cause)),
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
    /// Replaces the deadline of each read other than a watch. It can only shorten that of a write.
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

/// The files that credentials were loaded from.
#[derive(Debug, Default)]
pub(super) struct SourceFiles {
    /// A refreshed OIDC token is saved to these.
    pub kubeconfigs: Vec<PathBuf>,
    /// Every file's modification time and size, from just before it was read.
    stamps: Vec<(PathBuf, Option<(SystemTime, u64)>)>,
}

impl SourceFiles {
    fn add(&mut self, path: impl Into<PathBuf>) {
        let path = path.into();
        let stamp = stamp(&path);
        self.stamps.push((path, stamp));
    }

    pub(super) fn changed(&self) -> bool {
        self.stamps.iter().any(|(path, seen)| stamp(path) != *seen)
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
    fn load(&self) -> Result<(Config, SourceFiles), ConnectError> {
        let files = self.files();
        let mut sources = SourceFiles { kubeconfigs: files.clone(), stamps: Vec::new() };
        let in_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let mut config = if !files.is_empty() {
            self.read(&files, &mut sources)
                .map_err(|cause| ConnectError::Kubeconfig { path: joined(&files), cause })?
        } else if in_pod && self.context.is_none() {
            Config::incluster().map_err(|error| ConnectError::ServiceAccount(error.to_string()))?
        } else {
            let missing = format!("there is no kubeconfig at {}", joined(&self.candidates()));
            return Err(ConnectError::NoCluster(missing));
        };

        // kube would read the CA and the token again on timers of its own. Instead, the whole
        // client is rebuilt when any of its files changes.
        if let Some(path) = config.root_cert_file.take() {
            sources.add(path);
        }
        if let Some(path) = config.auth_info.token_file.take() {
            sources.add(&path);
            let token = fs::read(&path)
                .and_then(|token| decode(&token))
                .map_err(|cause| ConnectError::TokenFile { path, cause })?;
            config.auth_info.token = Some(token.trim().to_owned().into());
        }
        let user = &config.auth_info;
        user.client_certificate.iter().chain(&user.client_key).for_each(|path| sources.add(path));
        Ok((config, sources))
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

    fn read(&self, files: &[PathBuf], sources: &mut SourceFiles) -> Result<Config, String> {
        files.iter().for_each(|file| sources.add(file));
        let merged = merge(files)?;
        let clusters = merged.clusters.iter().filter_map(|named| named.cluster.as_ref());
        clusters.filter_map(|c| c.certificate_authority.as_ref()).for_each(|ca| sources.add(ca));
        select(merged, self.context.clone())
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
