//! Replaces the transport when credentials rotate or connections may have died.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::connection::{ConnectError, Credentials, Overrides};
use crate::connector::NamesSender;
use crate::transport::Transport;

/// The least time between checks of the credentials' files, and between rebuilds.
const RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Reloader {
    pub overrides: Overrides,
    pub server_names: NamesSender,
    state: Mutex<State>,
}

struct State {
    credentials: Credentials,
    transport: Arc<Transport>,
    built: Instant,
    checked: Instant,
    is_invalidated: bool,
    /// Why the last rebuild failed, so that the same error is logged only once.
    last_error: Option<String>,
}

impl Reloader {
    pub async fn new(credentials: Credentials, overrides: Overrides) -> Result<Self, ConnectError> {
        let server_names = NamesSender::default();
        let transport = Arc::new(Transport::build(&credentials, &overrides, &server_names).await?);
        let now = Instant::now();
        let state = State {
            credentials,
            transport,
            built: now,
            checked: now,
            is_invalidated: false,
            last_error: None,
        };
        Ok(Self { overrides, server_names, state: Mutex::new(state) })
    }

    pub fn current(&self) -> Arc<Transport> {
        self.state().transport.clone()
    }

    pub async fn adopt(&self, credentials: Credentials) -> bool {
        let built = Transport::build(&credentials, &self.overrides, &self.server_names).await;
        let mut state = self.state();
        let old = &state.transport;
        let Some(new) = built.ok().filter(|new| {
            (&new.url, &new.tls_server_name) == (&old.url, &old.tls_server_name)
                && (new.ca == old.ca || new.ca.iter().any(|ca| old.ca.contains(ca)))
        }) else {
            return false;
        };
        old.replaced.cancel();
        (state.credentials, state.transport) = (credentials, Arc::new(new));
        true
    }

    /// For when the credentials were refused, or the pool may hold dead connections.
    pub fn invalidate(&self) {
        self.state().is_invalidated = true;
    }

    /// The current transport, rebuilt first if it is invalidated or one of its files has changed.
    pub async fn refreshed(&self) -> Arc<Transport> {
        let credentials = {
            let mut state = self.state();
            let mut rebuild = state.is_invalidated && state.built.elapsed() >= RECHECK;
            if state.checked.elapsed() >= RECHECK {
                state.checked = Instant::now();
                rebuild |= state.transport.sources.changed();
            }
            if !rebuild {
                return state.transport.clone();
            }
            (state.is_invalidated, state.built) = (false, Instant::now());
            state.credentials.clone()
        };
        let rebuilt = Transport::build(&credentials, &self.overrides, &self.server_names).await;
        let mut state = self.state();
        match rebuilt {
            _ if state.credentials != credentials => {}
            Ok(transport) => {
                state.transport.replaced.cancel();
                (state.transport, state.last_error) = (Arc::new(transport), None);
            }
            Err(error) => {
                if state.last_error.replace(error.to_string()) != state.last_error {
                    tracing::warn!("keeping the credentials in use: {error}");
                }
            }
        }
        state.transport.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
