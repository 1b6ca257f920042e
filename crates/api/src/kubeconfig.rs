//! Kubeconfigs, with their clusters and users, merged and checked as kubectl does it.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Value, json};
use tower::BoxError;

use crate::files::{from_yaml, pruned, text_under};
use crate::oidc::AuthProvider;
use crate::path::escaped;
use crate::plugin::{Login, Plugin};

/// Each connection buffers them. It also keeps their number below that at which a `HeaderMap` panics.
const MOST_HEADER_BYTES: usize = 64 << 10;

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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub(super) token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: Option<PathBuf>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) client_certificate: Option<PathBuf>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key: Option<PathBuf>,
    pub(super) client_key_data: Option<String>,
    pub(super) exec: Option<Plugin>,
    pub(super) auth_provider: Option<AuthProvider>,
    #[serde(rename = "as")]
    pub(super) as_user: Option<String>,
    pub(super) as_uid: Option<String>,
    pub(super) as_groups: Vec<String>,
    pub(super) as_user_extra: BTreeMap<String, Vec<String>>,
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
        let context = find(self.contexts, "context", name)?;
        let user = find(self.users, "user", &context.user).unwrap_or_default();
        Ok((find(self.clusters, "cluster", &context.cluster)?, user))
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

fn find<T>(all: Vec<Named<T>>, kind: &str, name: &str) -> Result<T, String> {
    let entry = all.into_iter().find(|it| it.name == name).and_then(|it| it.entry);
    entry.map(|it| *it).ok_or_else(|| format!("it has no {kind} named {name:?}"))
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

impl User {
    /// The files that it names. A program without a slash in its name is sought in `PATH`.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let program = self.exec.as_mut().map(|it| &mut it.command);
        let files = [&mut self.token_file, &mut self.client_certificate, &mut self.client_key];
        files.into_iter().flatten().chain(program.filter(|it| it.components().count() > 1))
    }

    /// As in kubectl, the file's token wins as long as there is one.
    pub fn token(&self) -> Result<Option<String>, String> {
        let token = match text_under("tokenFile", None, self.token_file.as_deref()) {
            Ok(Some(token)) if !token.trim().is_empty() => Some(token),
            _ if self.token.is_some() => self.token.clone(),
            Ok(Some(_)) => return Err("its `tokenFile` is empty".into()),
            none => none?,
        };
        Ok(token.map(|token| token.trim().into()))
    }

    /// As PEM.
    pub fn certificate(&self) -> Result<Option<String>, String> {
        let (data, file) = (&self.client_certificate_data, &self.client_certificate);
        text_under("client-certificate", data.as_ref(), file.as_deref())
    }

    pub fn key(&self) -> Result<Option<String>, String> {
        text_under("client-key", self.client_key_data.as_ref(), self.client_key.as_deref())
    }

    /// Only whom it impersonates.
    pub(super) fn without_credentials(&mut self) -> Self {
        let Self { as_user, as_uid, as_groups, as_user_extra, .. } = std::mem::take(self);
        Self { as_user, as_uid, as_groups, as_user_extra, ..Self::default() }
    }

    /// The credentials that need no plugin or issuer.
    pub(super) fn login(&self) -> Result<Login, String> {
        let certificate = self.certificate()?;
        let key = if certificate.is_some() { self.key()? } else { None };
        Ok(Login { token: self.token()?, certificate, key, expiry: None })
    }

    /// The headers that say who asks.
    pub(super) fn headers(&self, token: Option<&str>) -> Result<HeaderMap, BoxError> {
        let basic = self.username.as_ref().map(|name| {
            let password = self.password.as_deref().unwrap_or_default();
            format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")))
        });
        let authorization = basic.or(token.map(|token| format!("Bearer {token}")));
        let extra = (self.as_user_extra.iter())
            .map(|(key, values)| (format!("impersonate-extra-{}", escaped(key)), &values[..]));
        let usual = [
            ("authorization", authorization.as_slice()),
            ("impersonate-user", self.as_user.as_slice()),
            ("impersonate-uid", self.as_uid.as_slice()),
            ("impersonate-group", &self.as_groups),
        ];
        let unfit = "its token or a name to impersonate has a line break or a control character";
        let (mut headers, mut bytes) = (HeaderMap::new(), 0);
        for (name, values) in extra.chain(usual.map(|(name, values)| (name.into(), values))) {
            for value in values {
                bytes += name.len() + value.len();
                if bytes > MOST_HEADER_BYTES {
                    return Err("its token and whom it impersonates take more than 64 KiB".into());
                }
                let value = HeaderValue::from_bytes(value.as_bytes()).or(Err(unfit))?;
                headers.append(HeaderName::try_from(&name)?, value);
            }
        }
        Ok(headers)
    }
}

/// Refuses what kubectl refuses, as it is not clear what is meant.
pub(super) fn check(cluster: &Cluster, user: &User) -> Result<(), String> {
    let count = |file: &Option<PathBuf>, data: &Option<_>| file.iter().len() + data.iter().len();
    let ca = count(&cluster.certificate_authority, &cluster.certificate_authority_data);
    let certificate = count(&user.client_certificate, &user.client_certificate_data);
    let key = count(&user.client_key, &user.client_key_data);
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
