//! Finding the cluster and our credentials, by kubectl's rules.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use node_approver_types::{Stamp, escaped, list};
use tower::BoxError;

use crate::files::{LARGEST_KUBECONFIG_MIB, read};
use crate::kubeconfig::{Cluster, Kubeconfig, User};
use crate::url::parse_url;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Which cluster to talk to. With neither field set: `KUBECONFIG`, else `~/.kube/config`, else
/// the pod's service account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    /// The second field stands for the kubeconfig's content, if the caller watches the file itself.
    Files(Connection, Option<Arc<[u8]>>),
    /// A kubeconfig that a tenant may have written.
    Secret { name: String, kubeconfig: Arc<[u8]> },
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

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// One context of a kubeconfig. The files that it names have not been read yet.
#[derive(Default)]
pub struct Access {
    pub cluster: Cluster,
    pub user: User,
    /// The files that it is from.
    pub(super) kubeconfigs: Vec<PathBuf>,
    /// The files whose change calls for reading it again.
    pub(super) stamps: Vec<Stamp>,
    pub(super) is_pods: bool,
}

impl Credentials {
    /// Where they lead, as a text that is equal for two that name a server in the same way.
    pub fn server(&self) -> Option<String> {
        let Cluster { server, tls_server_name, proxy_url, .. } = self.load().ok()?.cluster;
        Some(format!("{:?}", (parse_url(&server)?.0, tls_server_name, proxy_url)))
    }

    pub(super) fn load(&self) -> Result<Access, BoxError> {
        match self {
            Self::Files(connection, _) if connection.is_pods() => Access::of_pod(),
            Self::Files(connection, content) => connection.load(content.as_deref()),
            Self::Secret { kubeconfig, .. } => Access::of_tenant(kubeconfig),
        }
    }

    pub(super) fn error(&self, cause: BoxError) -> ConnectError {
        let what = match self {
            Self::Files(it, _) if it.is_pods() => "the pod's service account".into(),
            Self::Files(it, _) => {
                format!("the kubeconfig {}", list(it.files().iter().map(|it| it.display()), 9))
            }
            Self::Secret { name, .. } => format!("the kubeconfig in the Secret {name}"),
        };
        ConnectError(format!("cannot use {what}: {:.1000}", escaped(cause.to_string().trim_end())))
    }
}

impl From<Connection> for Credentials {
    fn from(connection: Connection) -> Self {
        Self::Files(connection, None)
    }
}

impl From<&Path> for Connection {
    fn from(kubeconfig: &Path) -> Self {
        Self { kubeconfig: Some(kubeconfig.into()), context: None }
    }
}

impl Connection {
    pub fn contexts(&self) -> Result<Vec<String>, ConnectError> {
        let failure = |cause| Credentials::from(self.clone()).error(cause);
        let mut names = Vec::new();
        for context in self.merge(None).map_err(failure)?.contexts {
            names.extend(Some(context.name).filter(|name| !names.contains(name)));
        }
        if names.is_empty() { Err(failure("it has no contexts".into())) } else { Ok(names) }
    }

    fn files(&self) -> Vec<PathBuf> {
        match (&self.kubeconfig, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => env::split_paths(&list).collect(),
            (None, None) => vec![env::home_dir().unwrap_or_default().join(".kube/config")],
        }
    }

    /// As with kubectl, only a file named by the flag has to exist.
    fn present(&self) -> impl Iterator<Item = PathBuf> {
        self.files().into_iter().filter(|path| self.kubeconfig.is_some() || path.exists())
    }

    fn is_pods(&self) -> bool {
        let is_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        is_pod && self.context.is_none() && self.present().next().is_none()
    }

    fn merge(&self, content: Option<&[u8]>) -> Result<Kubeconfig, BoxError> {
        let mut merged = None::<Kubeconfig>;
        for path in self.present() {
            let read = || read(&path, LARGEST_KUBECONFIG_MIB);
            let content = content.map_or_else(read, |it| Ok(it.into()))?;
            merged.get_or_insert_default().merge(&content, &path.with_file_name(""))?;
        }
        Ok(merged.ok_or("there is no such file, and this is not a pod; pass --kubeconfig")?)
    }

    fn load(&self, content: Option<&[u8]>) -> Result<Access, BoxError> {
        let stamps = self.present().filter(|_| content.is_none()).map(Stamp::of).collect();
        let (cluster, user) = self.merge(content)?.select(self.context.as_deref())?;
        Ok(Access { cluster, user, kubeconfigs: self.present().collect(), stamps, is_pods: false })
    }
}

impl Access {
    /// The file's current context.
    pub fn in_kubeconfig(path: &Path) -> Result<Self, ConnectError> {
        let credentials = Credentials::from(Connection::from(path));
        credentials.load().map_err(|cause| credentials.error(cause))
    }

    fn of_pod() -> Result<Self, BoxError> {
        let variable = |name| env::var(name).map_err(|_| format!("{name} is not set"));
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let mut access = Self { is_pods: true, ..Self::default() };
        access.cluster.server = format!("https://{host}:{}", variable("KUBERNETES_SERVICE_PORT")?);
        access.cluster.certificate_authority = Some(Path::new(SERVICE_ACCOUNT).join("ca.crt"));
        access.user.token_file = Some(Path::new(SERVICE_ACCOUNT).join("token"));
        Ok(access)
    }

    /// It must not reach into the machine we run on.
    fn of_tenant(content: &[u8]) -> Result<Self, BoxError> {
        let mut kubeconfig = Kubeconfig::default();
        kubeconfig.merge(content, Path::new(""))?;
        let (cluster, user) = kubeconfig.select(None)?;
        let local = [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
            ("certificate-authority", cluster.certificate_authority.is_some()),
        ];
        if let Some((key, _)) = local.iter().find(|(_, is_set)| *is_set) {
            let why = "one from a Secret may not run a program or name a file";
            let remedy = "embed a token, or the certificates as data";
            return Err(format!("it has `{key}`, and {why}; {remedy}").into());
        }
        if !cluster.server.to_ascii_lowercase().starts_with("https://") {
            return Err("its server's URL must start with https://".into());
        }
        Ok(Self { cluster, user, ..Self::default() })
    }
}

#[test]
fn a_kubeconfig_in_utf16_needs_its_byte_order_mark() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let contexts = |mark: &str| {
        let text = format!("{mark}contexts: [{{name: one}}]");
        let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        std::fs::write(&file, bytes).unwrap();
        Connection::from(file.path()).contexts()
    };
    assert_eq!(contexts("\u{feff}").unwrap(), ["one"]);
    assert!(contexts("").unwrap_err().to_string().contains("UTF-16 without a byte-order mark"));
}

#[test]
fn a_file_without_end_is_refused() {
    let error = Connection::from(Path::new("/dev/zero")).contexts().unwrap_err();
    assert!(error.to_string().contains("larger than 16 MiB"), "{error}");
    let user = User { token_file: Some("/dev/zero".into()), ..User::default() };
    assert!(user.token().unwrap_err().contains("not a regular file"));
}

#[test]
fn nothing_local_is_run_or_read_for_a_tenant() {
    const SERVER: &str = "server: 'https://127.0.0.1:1'";
    for (cluster, user, refusal) in [
        (SERVER, "token: t", None),
        (SERVER, "exec: {command: sh, apiVersion: v1}", Some("`exec`")),
        (SERVER, "auth-provider: {name: gcp, config: {cmd-path: sh}}", Some("`auth-provider`")),
        (SERVER, "tokenFile: token", Some("`tokenFile`")),
        (SERVER, "token: t, client-certificate: c", Some("`client-certificate`")),
        (SERVER, "client-key: k", Some("`client-key`")),
        ("certificate-authority: ca", "token: t", Some("`certificate-authority`")),
        ("server: 'http://127.0.0.1:1'", "token: t", Some("https://")),
        (SERVER, "token: [s3cret", Some("")),
    ] {
        let text = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
        );
        let error = Access::of_tenant(text.as_bytes()).err().map(|it| it.to_string());
        assert_eq!(error.is_some(), refusal.is_some(), "{user}: {error:?}");
        let error = error.unwrap_or_default();
        assert!(error.contains(refusal.unwrap_or_default()), "{error}");
        assert!(!error.contains("s3cret"), "{error}");
    }
}
