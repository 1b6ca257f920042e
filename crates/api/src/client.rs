//! Requests with deadlines, over a client that follows its credentials as they rotate.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, fs};

use bytes::Bytes;
use http::{Method, Request, Response, Uri, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::framing::LARGEST_OBJECT;
use super::transport::{Transport, Verified};
use super::watch::Sentry;
use super::{ApiError, Backoff, ConnectError, Credentials, Failure, Overrides, ServerNames};

const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
/// The least time between looks at the credential files, and between rebuilds of the client.
const RECHECK: Duration = Duration::from_secs(1);
/// kube panics near twice this. The server chooses part of a path, with its `continue` tokens.
const LONGEST_PATH: usize = 32 << 10;
const LONGEST_START: Duration = Duration::from_secs(5);

/// A handle on one API server. Clones share their connections.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    credentials: Credentials,
    verified: Verified,
    overrides: Overrides,
    state: Mutex<State>,
    sentry: Sentry,
    /// Held by the one caller that polls a starting server; every source wants to at once.
    readiness_poll: tokio::sync::Mutex<()>,
}

struct State {
    transport: Arc<Transport>,
    built: Instant,
    checked: Instant,
    /// The credentials were refused, or the pool may hold dead connections.
    suspect: bool,
    /// The last failure to rebuild, so that it is logged once.
    complaint: Option<String>,
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Api").field(&self.server()).finish()
    }
}

impl Api {
    /// Loads the credentials. Sends nothing, so it succeeds while the server is down.
    pub async fn connect(
        credentials: impl Into<Credentials>,
        overrides: Overrides,
    ) -> Result<Self, ConnectError> {
        let credentials = credentials.into();
        let verified = Verified::default();
        let transport = Arc::new(Transport::build(&credentials, &overrides, &verified).await?);
        let now = Instant::now();
        let state = State { transport, built: now, checked: now, suspect: false, complaint: None };
        Ok(Self(Arc::new(Shared {
            credentials,
            verified,
            overrides,
            state: Mutex::new(state),
            sentry: Sentry::default(),
            readiness_poll: Default::default(),
        })))
    }

    /// The server's URL, as messages show it.
    pub fn server(&self) -> String {
        self.state().transport.server.clone()
    }

    pub fn url(&self) -> Uri {
        self.state().transport.url.clone()
    }

    /// The kubeconfig's `tls-server-name`.
    pub fn tls_server_name(&self) -> Option<String> {
        self.state().transport.tls_server_name.clone()
    }

    /// The DER certificates that the kubeconfig or service account trusts for this server.
    pub fn ca(&self) -> Vec<Vec<u8>> {
        self.state().transport.ca.clone()
    }

    /// From the certificates that our connections have verified. `None` until one has.
    pub fn server_names(&self) -> tokio::sync::watch::Receiver<Option<ServerNames>> {
        self.0.verified.subscribe()
    }

    pub fn is_proxied(&self) -> bool {
        self.state().transport.proxied
    }

    /// The namespace of the pod we run in, if we run in one.
    pub fn pod_namespace() -> Option<String> {
        let namespace = fs::read_to_string(POD_NAMESPACE).ok()?;
        Some(namespace.trim().to_owned()).filter(|namespace| !namespace.is_empty())
    }

    pub async fn get(&self, path: &str, deadline: Duration) -> Result<Bytes, ApiError> {
        self.call(Method::GET, path, Bytes::new(), deadline).await
    }

    /// Like [`Self::get`], with `None` for an object that does not exist.
    pub async fn get_optional(
        &self,
        path: &str,
        deadline: Duration,
    ) -> Result<Option<Bytes>, ApiError> {
        match self.get(path, deadline).await {
            Err(error) if error.kind == Failure::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// The server's clock, to the second. It takes no right.
    pub async fn time(&self) -> Result<jiff::Timestamp, ApiError> {
        let exchange = async {
            let (head, body) =
                self.respond(Method::GET, "/version", Bytes::new()).await?.into_parts();
            self.collect(body).await?;
            let date = head.headers.get(header::DATE).map(|date| date.as_bytes());
            let parser = jiff::fmt::rfc2822::DateTimeParser::new();
            let time = parser.parse_timestamp(date.unwrap_or_default());
            time.map_err(|_| self.malformed("it has no Date header"))
        };
        self.within(Instant::now(), self.read_deadline(LONGEST_START * 2), exchange).await
    }

    pub async fn put(
        &self,
        path: &str,
        body: impl Into<Bytes>,
        deadline: Duration,
    ) -> Result<Bytes, ApiError> {
        self.call(Method::PUT, path, body.into(), deadline).await
    }

    pub async fn post(
        &self,
        path: &str,
        body: impl Into<Bytes>,
        deadline: Duration,
    ) -> Result<Bytes, ApiError> {
        self.call(Method::POST, path, body.into(), deadline).await
    }

    /// Says whether the object was there.
    pub async fn delete(&self, path: &str, deadline: Duration) -> Result<bool, ApiError> {
        match self.call(Method::DELETE, path, Bytes::new(), deadline).await {
            Err(error) if error.kind == Failure::NotFound => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Gives a starting server a few seconds to become ready. Until it is, it denies permissions
    /// that it has not loaded yet and leaves custom resources out of discovery.
    pub async fn let_start(&self) {
        let ready = async {
            let _turn = self.0.readiness_poll.lock().await;
            let mut backoff = Backoff::up_to(Duration::from_millis(400));
            while let Err(error) = self.get("/readyz", LONGEST_START * 2).await
                && matches!(error.kind, Failure::Forbidden | Failure::Status(500..))
            {
                sleep(backoff.pause()).await;
            }
        };
        let _ = timeout(LONGEST_START, ready).await;
    }

    pub fn malformed(&self, cause: impl fmt::Display) -> ApiError {
        ApiError::new(Failure::Malformed, &self.server(), cause)
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        deadline: Duration,
    ) -> Result<Bytes, ApiError> {
        let asked_for = self.read_deadline(deadline);
        // A write must not outlast the leadership under which it began.
        let deadline = if method == Method::GET { asked_for } else { asked_for.min(deadline) };
        let exchange = async { self.collect(self.open(method, path, body).await?).await };
        self.within(Instant::now(), deadline, exchange).await
    }

    pub(super) fn sentry(&self) -> &Sentry {
        &self.0.sentry
    }

    pub(super) fn read_deadline(&self, usual: Duration) -> Duration {
        self.0.overrides.request_timeout.unwrap_or(usual)
    }

    /// Fails `work` once `deadline` has passed since `start`.
    pub(super) async fn within<T>(
        &self,
        start: Instant,
        deadline: Duration,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        timeout_at(start + deadline, work).await.unwrap_or_else(|_| {
            self.state().suspect = true;
            Err(ApiError::timed_out(&self.server(), deadline))
        })
    }

    /// Sends a request and returns the unread body of a successful answer.
    pub(super) async fn open(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Body, ApiError> {
        self.respond(method, path, body).await.map(Response::into_body)
    }

    async fn respond(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Response<Body>, ApiError> {
        let transport = self.transport().await;
        let mut response = tokio::select! {
            response = send(&transport, method.clone(), path, body.clone()) => response?,
            // Its connection may be among the dead ones, and a read can be repeated.
            () = transport.in_use.cancelled(), if method == Method::GET => {
                send(&*self.transport().await, Method::GET, path, Bytes::new()).await?
            }
        };
        if response.status() == http::StatusCode::UNAUTHORIZED {
            // Nothing was done, so even a write can be repeated with fresh credentials.
            self.state().suspect = true;
            let fresh = self.transport().await;
            if !Arc::ptr_eq(&fresh, &transport) {
                response = send(&fresh, method, path, body).await?;
            }
        }
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let retry_after = head.headers.get(header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|value| value.to_str().ok()?.parse().ok());
        let status = self.collect(body).await.unwrap_or_default();
        let (server, code) = (&transport.server, head.status.as_u16());
        Err(ApiError::from_status(server, code, retry_after.map(Duration::from_secs), &status))
    }

    /// The next piece of a streamed body, or `None` at its end.
    pub(super) async fn chunk(&self, body: &mut Body) -> Result<Option<Bytes>, ApiError> {
        match body.frame().await.transpose() {
            Ok(frame) => Ok(frame.map(|frame| frame.into_data().unwrap_or_default())),
            Err(error) => Err(ApiError::unreachable(&self.server(), &error)),
        }
    }

    async fn collect(&self, body: Body) -> Result<Bytes, ApiError> {
        match Limited::new(body, LARGEST_OBJECT).collect().await {
            Ok(collected) => Ok(collected.to_bytes()),
            Err(error) => Err(ApiError::unreachable(&self.server(), &*error)),
        }
    }

    /// The current client, rebuilt first if it is suspect or a file it came from has changed.
    async fn transport(&self) -> Arc<Transport> {
        {
            let mut state = self.state();
            let mut rebuild = state.suspect && state.built.elapsed() >= RECHECK;
            if state.checked.elapsed() >= RECHECK {
                state.checked = Instant::now();
                rebuild |= state.transport.origins.changed();
            }
            if !rebuild {
                return state.transport.clone();
            }
            (state.suspect, state.built) = (false, Instant::now());
        }
        let rebuilt =
            Transport::build(&self.0.credentials, &self.0.overrides, &self.0.verified).await;
        let mut state = self.state();
        match rebuilt {
            Ok(transport) => {
                state.transport.in_use.cancel();
                (state.transport, state.complaint) = (Arc::new(transport), None);
            }
            Err(error) => {
                let complaint = Some(error.to_string());
                if state.complaint != complaint {
                    tracing::warn!("keeping the credentials in use: {error}");
                    state.complaint = complaint;
                }
            }
        }
        state.transport.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn send(
    transport: &Transport,
    method: Method,
    path: &str,
    body: Bytes,
) -> Result<Response<Body>, ApiError> {
    if transport.url.path().len() + path.len() > LONGEST_PATH {
        return Err(ApiError::new(Failure::Invalid, &transport.server, "the URL is too long"));
    }
    let mut request =
        Request::builder().method(method).uri(path).header(header::ACCEPT, "application/json, */*");
    if !body.is_empty() {
        request = request.header(header::CONTENT_TYPE, "application/json");
    }
    let request = request
        .body(Body::from(body))
        .map_err(|error| ApiError::new(Failure::Invalid, &transport.server, error))?;
    let response = transport.client.send(request).await;
    response.map_err(|error| ApiError::unreachable(&transport.server, &error))
}
