//! One HTTP client, built from the credentials, and built again when they rotate or its
//! connections may have died.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::capture_connection;
use jiff::Timestamp;
use node_approver_types::{Certificate, Stamp, certificate_blocks};
use rustls::pki_types::CertificateDer;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::BoxError;
use tracing::Instrument;

use crate::connector::{Client, NamesSender, client, route};
use crate::plugin::Login;
use crate::url::{host_of, parse_url, proxy_for};
use crate::{
    Access, ApiError, ConnectError, Credentials, Failure, Overrides, Trust, kubeconfig, oidc,
};

const USER_AGENT: &str = concat!("node-approver/", env!("CARGO_PKG_VERSION"));
/// Each connection keeps its read buffer, and a fleet has thousands.
const READ_BUFFER: usize = 8 << 10;
/// The least time between checks of the credentials' files, and between rebuilds.
const RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Transport {
    client: Client,
    headers: HeaderMap,
    pub url: Uri,
    /// The URL without a final slash.
    pub server: String,
    pub tls_server_name: Option<String>,
    pub ca: Vec<CertificateDer<'static>>,
    pub proxy: Option<String>,
    pub client_expiry: Option<Timestamp>,
    /// When a plugin's credentials end.
    expiry: Option<Timestamp>,
    stamps: Vec<Stamp>,
    /// Cancelled once a newer transport has taken the place of this one.
    pub replaced: CancellationToken,
}

impl Transport {
    async fn build(
        credentials: &Credentials,
        overrides: &Overrides,
        names: &NamesSender,
    ) -> Result<Self, BoxError> {
        let (to_read, overrides) = (credentials.clone(), overrides.clone());
        let read = tokio::task::spawn_blocking(move || read(&to_read, overrides));
        let (Access { cluster, user, kubeconfigs, stamps, is_pods }, url, ca, mut login) =
            read.await??;
        if let Some(plugin) =
            user.exec.as_ref().filter(|_| login.is_empty() && user.username.is_none())
        {
            login = plugin.login(cluster.for_plugin(ca.as_deref().unwrap_or_default())).await?;
        }
        if let Some(provider) = user.auth_provider.as_ref().filter(|_| login.token.is_none()) {
            login.token = Some(oidc::id_token(provider, &kubeconfigs).await?);
        }
        let mut headers = user.headers(login.token.as_deref())?;
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, */*"));

        let trust = match &ca {
            Some(pem) => Trust::Cas(pem.as_bytes()),
            None if cluster.insecure_skip_tls_verify == Some(true) => Trust::Anyone,
            None => Trust::System,
        };
        // In a pod the variables are for issuers, and seldom exempt the cluster's own Service.
        let usual = || proxy_for(&url, None).filter(|_| !is_pods);
        let proxy = cluster.proxy_url.or_else(usual);
        let route = route(proxy.as_deref(), trust, |_| true)?;
        let identity = login.certificate.as_deref().zip(login.key.as_deref().or(Some("")));
        let name = cluster.tls_server_name.as_deref().unwrap_or(host_of(&url));
        let tls = trust.for_url(&url).client(identity)?;
        Ok(Self {
            client: client(route, tls, name, names.clone(), READ_BUFFER)?,
            headers,
            server: url.to_string().trim_end_matches('/').to_owned(),
            url,
            tls_server_name: cluster.tls_server_name,
            ca: ca.iter().flat_map(|it| certificate_blocks(it.as_bytes())).collect(),
            proxy,
            client_expiry: (login.certificate)
                .and_then(|pem| Some(Certificate::from_pem(pem.as_bytes())?.not_after)),
            expiry: login.expiry,
            stamps,
            replaced: CancellationToken::new(),
        })
    }

    pub(super) async fn send(
        &self,
        method: &Method,
        path: &str,
        body: &Bytes,
    ) -> Result<Response<Incoming>, ApiError> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.server));
        let request = request.body(body.clone().into());
        let mut request =
            request.map_err(|it| ApiError::new(Failure::Invalid, &self.server, it))?;
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        if !body.is_empty() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let connection = capture_connection(&mut request);
        let response = self.client.request(request).await;
        let mut response = response.map_err(|error| ApiError::unreachable(&self.server, &error))?;
        response.extensions_mut().insert(connection);
        Ok(response)
    }
}

/// All that comes from files: the context, its server's URL and CA, and its credentials.
fn read(
    credentials: &Credentials,
    overrides: Overrides,
) -> Result<(Access, Uri, Option<String>, Login), BoxError> {
    let mut access = credentials.load()?;
    let Access { cluster, user, stamps, .. } = &mut access;
    user.as_user = overrides.user.or(user.as_user.take());
    if !overrides.groups.is_empty() {
        user.as_groups = overrides.groups;
    }
    kubeconfig::check(cluster, user)?;
    let (url, _) = parse_url(&cluster.server).ok_or("its `server` is no URL")?;
    match url.scheme_str() {
        Some("https") => {}
        // Like kubectl, we send no credential in the clear.
        Some("http") => *user = user.without_credentials(),
        _ => return Err("its server's URL must start with https://".into()),
    }
    let files = cluster.certificate_authority.iter().chain(user.paths().map(|it| &*it));
    stamps.extend(files.cloned().map(Stamp::of));
    let (ca, login) = (cluster.ca()?, user.login()?);
    Ok((access, url, ca, login))
}

pub(super) struct Reloader {
    pub overrides: Overrides,
    pub server_names: NamesSender,
    current: watch::Sender<Arc<Transport>>,
    is_invalidated: AtomicBool,
    /// Locked for as long as a transport is being built, so that a plugin runs once at a time.
    source: Arc<Mutex<Source>>,
}

struct Source {
    credentials: Credentials,
    built: Instant,
    checked: Instant,
    /// Why the last rebuild failed, so that the same error is logged only once.
    last_error: Option<String>,
}

impl Reloader {
    pub async fn new(credentials: Credentials, overrides: Overrides) -> Result<Self, ConnectError> {
        let server_names = NamesSender::default();
        let built = Transport::build(&credentials, &overrides, &server_names).await;
        let current = watch::Sender::new(built.map_err(|cause| credentials.error(cause))?.into());
        let now = Instant::now();
        let source = Source { credentials, built: now, checked: now, last_error: None };
        let source = Arc::new(source.into());
        Ok(Self { overrides, server_names, current, is_invalidated: false.into(), source })
    }

    pub fn current(&self) -> Arc<Transport> {
        self.current.borrow().clone()
    }

    pub async fn adopt(&self, credentials: Credentials) -> bool {
        let built = Transport::build(&credentials, &self.overrides, &self.server_names).await;
        let (mut source, old) = (self.source.lock().await, self.current());
        let is_same = |new: &Transport| {
            (&new.url, &new.tls_server_name, &new.proxy)
                == (&old.url, &old.tls_server_name, &old.proxy)
                && (new.ca == old.ca || new.ca.iter().any(|ca| old.ca.contains(ca)))
        };
        let Some(new) = built.ok().filter(is_same) else { return false };
        self.current.send_replace(new.into()).replaced.cancel();
        source.credentials = credentials;
        true
    }

    /// For when the credentials were refused, or the pool may hold dead connections.
    pub fn invalidate(&self) {
        self.is_invalidated.store(true, Ordering::Relaxed);
    }

    /// The current transport, rebuilt first if it is invalidated or expired, or a file has changed.
    pub async fn refreshed(self: &Arc<Self>) -> Arc<Transport> {
        let has_expired = || self.current().expiry.is_some_and(|at| at <= Timestamp::now());
        let mut source = match self.source.clone().try_lock_owned() {
            Ok(source) => source,
            Err(_) if has_expired() => self.source.clone().lock_owned().await,
            Err(_) => return self.current(),
        };
        let is_unfit = self.is_invalidated.load(Ordering::Relaxed) || has_expired();
        let mut is_due = is_unfit && source.built.elapsed() >= RECHECK;
        if source.checked.elapsed() >= RECHECK {
            source.checked = Instant::now();
            is_due |= self.current().stamps.iter().any(Stamp::is_stale);
        }
        if is_due {
            // In a task, since a plugin may need longer than this caller can wait.
            let this = self.clone();
            let _ = tokio::spawn(async move { this.rebuild(&mut source).await }.in_current_span())
                .await;
        }
        self.current()
    }

    async fn rebuild(&self, source: &mut Source) {
        self.is_invalidated.store(false, Ordering::Relaxed);
        match Transport::build(&source.credentials, &self.overrides, &self.server_names).await {
            Ok(new) => {
                self.current.send_replace(new.into()).replaced.cancel();
                source.last_error = None;
            }
            Err(cause) => {
                let error = source.credentials.error(cause);
                if source.last_error.replace(error.to_string()) != source.last_error {
                    tracing::warn!("keeping the credentials in use: {error}");
                }
            }
        }
        source.built = Instant::now();
    }
}

/// A panic would end a whole fleet.
#[tokio::test]
async fn what_fits_in_no_request_is_an_error_without_a_secret() {
    let long = "a".repeat(40_000);
    for (path, token, expected) in [("", "s3cret\nb", "its token"), (&*long, "t", "too long")] {
        let kubeconfig = serde_json::json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {
                "server": format!("https://admin:s3cret@127.0.0.1:1/{path}"),
                "insecure-skip-tls-verify": true,
            }}],
            "users": [{"name": "u", "user": {"token": token}}],
        });
        let kubeconfig = kubeconfig.to_string().into_bytes().into();
        let secret = Credentials::Secret { name: "s".into(), kubeconfig };
        let built = Transport::build(&secret, &Overrides::default(), &NamesSender::default()).await;
        let message = match built {
            Ok(it) => {
                let sent = it.send(&Method::GET, &format!("/{long}"), &Bytes::new()).await;
                sent.unwrap_err().to_string()
            }
            Err(error) => error.to_string(),
        };
        assert!(message.contains(expected) && !message.contains("s3cret"), "{message:.300}");
    }
}

#[tokio::test]
async fn only_credentials_for_the_same_server_by_the_same_way_are_adopted() {
    let secret = |server: &str, proxy: &str, token: &str| {
        let cluster = serde_json::json!({
            "server": server, "proxy-url": proxy, "insecure-skip-tls-verify": true,
        });
        let kubeconfig = serde_json::json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": token}}],
        });
        Credentials::Secret {
            name: "s".into(),
            kubeconfig: kubeconfig.to_string().as_bytes().into(),
        }
    };
    let (server, proxy) = ("https://127.0.0.1:1", "socks5://127.0.0.1:2");
    let reloader = Reloader::new(secret(server, proxy, "a"), Overrides::default()).await.unwrap();
    assert!(reloader.adopt(secret(server, proxy, "b")).await);
    assert!(!reloader.adopt(secret("https://127.0.0.1:3", proxy, "b")).await);
    assert!(!reloader.adopt(secret(server, "socks5://127.0.0.1:3", "b")).await);
}
