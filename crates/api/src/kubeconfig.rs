//! Kubeconfigs, merged and checked as kubectl does it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use tower::BoxError;

use crate::files::{from_yaml, pruned, text_under};
use crate::user::User;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Kubeconfig {
    current_context: Option<String>,
    pub contexts: Vec<Named<Context>>,
    clusters: Vec<Named<Cluster>>,
    users: Vec<Named<User>>,
}

#[derive(Deserialize)]
pub(super) struct Named<T> {
    #[serde(default)]
    pub name: String,
    /// Boxed, so that a long list of empty entries takes little memory.
    #[serde(alias = "context", alias = "cluster", alias = "user", alias = "extension")]
    entry: Option<Box<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    cluster: String,
    user: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub(super) server: String,
    pub(super) tls_server_name: Option<String>,
    pub(super) insecure_skip_tls_verify: Option<bool>,
    pub(super) certificate_authority: Option<PathBuf>,
    pub(super) certificate_authority_data: Option<String>,
    pub(super) proxy_url: Option<String>,
    pub(super) extensions: Vec<Named<Value>>,
}

impl Kubeconfig {
    /// Adds a file. As the first of a name is the one that is found, earlier files win.
    pub fn merge(&mut self, content: &[u8], folder: &Path) -> Result<(), BoxError> {
        let mut next: Self = from_yaml(content)?;
        let clusters = next.clusters.iter_mut().flat_map(|it| &mut it.entry);
        let users = next.users.iter_mut().flat_map(|it| &mut it.entry).flat_map(|it| it.paths());
        for path in clusters.flat_map(|it| &mut it.certificate_authority).chain(users) {
            *path = folder.join(&path);
        }
        self.current_context = self.current_context.take().or(next.current_context);
        append(&mut self.contexts, next.contexts)?;
        append(&mut self.clusters, next.clusters)?;
        append(&mut self.users, next.users)
    }

    pub fn select(self, context: Option<&str>) -> Result<(Cluster, User), BoxError> {
        let name = context.filter(|it| !it.is_empty()).or(self.current_context.as_deref());
        let name =
            name.ok_or("it has no current context; set one with `kubectl config use-context`")?;
        let missing = |kind, name| format!("it has no {kind} named {name:?}");
        let Context { cluster, user } =
            &find(self.contexts, name).ok_or_else(|| missing("context", name))?;
        let found = find(self.clusters, cluster).ok_or_else(|| missing("cluster", cluster))?;
        Ok((found, find(self.users, user).unwrap_or_default()))
    }
}

fn append<T>(all: &mut Vec<Named<T>>, next: Vec<Named<T>>) -> Result<(), BoxError> {
    let mut names = HashSet::new();
    if let Some(second) = next.iter().find(|it| !names.insert(&it.name)) {
        return Err(format!("it has two entries named {:?} in one list", second.name).into());
    }
    all.extend(next);
    Ok(())
}

fn find<T>(all: Vec<Named<T>>, name: &str) -> Option<T> {
    all.into_iter().find(|it| it.name == name)?.entry.map(|it| *it)
}

impl Cluster {
    /// As PEM.
    pub(super) fn ca(&self) -> Result<Option<String>, String> {
        let (data, file) = (&self.certificate_authority_data, &self.certificate_authority);
        text_under("certificate-authority", data.as_ref(), file.as_deref())
    }

    /// As it stands in a kubeconfig, with this CA in place of its own.
    pub fn with_ca(&self, pem: &[u8]) -> Value {
        pruned(json!({
            "server": self.server,
            "tls-server-name": self.tls_server_name,
            "insecure-skip-tls-verify": self.insecure_skip_tls_verify.filter(|_| pem.is_empty()),
            "certificate-authority-data": BASE64_STANDARD.encode(pem),
            "proxy-url": self.proxy_url,
        }))
    }

    /// What a credential plugin may ask to be told of it.
    pub(super) fn for_plugin(&self, ca: &str) -> Value {
        let own = self.extensions.iter().find(|it| it.name == "client.authentication.k8s.io/exec");
        let mut cluster = self.with_ca(ca.as_bytes());
        if let (Some(fields), Some(own)) = (cluster.as_object_mut(), own) {
            fields.insert("config".into(), json!(own.entry));
        }
        cluster
    }
}

/// Refuses what kubectl refuses, as it is not clear what is meant.
pub(super) fn check(cluster: &Cluster, user: &User) -> Result<(), String> {
    let [ca, certificate, key] = [
        (&cluster.certificate_authority, &cluster.certificate_authority_data),
        (&user.client_certificate, &user.client_certificate_data),
        (&user.client_key, &user.client_key_data),
    ]
    .map(|(file, data)| file.iter().len() + data.iter().len());
    let is_insecure = cluster.insecure_skip_tls_verify == Some(true);
    let conflicts = [
        (ca > 1, "`certificate-authority` and its `-data`"),
        (certificate > 1, "`client-certificate` and its `-data`"),
        (key > 1, "`client-key` and its `-data`"),
        (ca > 0 && is_insecure, "a CA and `insecure-skip-tls-verify`"),
        (user.token.is_some() && user.password.is_some(), "`token` and `password`"),
        (user.exec.is_some() && user.auth_provider.is_some(), "`exec` and `auth-provider`"),
        (user.as_user.is_none() && !user.as_groups.is_empty(), "`as-groups` and no `as`"),
    ];
    let conflict = conflicts.iter().find(|(is_there, _)| *is_there);
    conflict.map_or(Ok(()), |(_, what)| Err(format!("it has {what}")))
}
