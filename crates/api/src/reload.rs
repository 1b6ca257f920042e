//! Replaces the transport when credentials rotate or connections may have died.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use node_approver_types::stamp::Stamp;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use tracing::Instrument;

use crate::connection::{ConnectError, Credentials, Overrides};
use crate::connector::NamesSender;
use crate::transport::Transport;

/// The least time between checks of the credentials' files, and between rebuilds.
const RECHECK: Duration = Duration::from_secs(1);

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
