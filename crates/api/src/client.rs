//! Requests with deadlines, over a client that follows its credentials as they rotate.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use bytes::Bytes;
use http::{Method, Response, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::Incoming as Body;
use hyper_util::client::legacy::connect::{CaptureConnection, Connected, HttpInfo};
use jiff::Timestamp;
use node_approver_types::time;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use crate::framing::{LARGEST_OBJECT, LimitError, parsed_size};
use crate::transport::Reloader;
use crate::{
    ApiError, Budget, ConnectError, Connections, Credentials, Failure, Overrides, ServerNames,
    unless,
};

const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const CLOCK_DEADLINE: Duration = Duration::from_secs(10);
/// Without the checks that a server may fail long after its start.
const STARTED: &str =
    "/readyz?exclude=etcd&exclude=etcd-readiness&exclude=kms-providers&exclude=shutdown";
/// Behind a proxy that keeps no connection open, so many answers of a started server will do.
const CONNECTION_TRIES: usize = 5;

pub(super) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// A handle on one API server. Clones share their connections.
#[derive(Clone)]
pub struct Api {
    transport: Arc<Reloader>,
    /// For all but lists and watches, of which there are few.
    connections: Connections,
    /// Held by the one caller that asks `/readyz`, so that no other takes its connection.
    readiness_poll: Arc<Mutex<()>>,
    /// Held by the one watch that has a short timeout, to find out quickly if connections died.
    pub(super) canary: Arc<Mutex<()>>,
    /// Tells every watch to connect again.
    pub(super) reconnect: watch::Sender<()>,
}

impl Api {
    /// Loads the credentials. Sends nothing, so it succeeds while the server is down.
    pub async fn connect(
        credentials: impl Into<Credentials>,
        overrides: Overrides,
    ) -> Result<Self, ConnectError> {
        // Boxed, or each task that may ever connect would be larger by this.
        let transport = Box::pin(Reloader::new(credentials.into(), overrides)).await?;
        Ok(Self {
            transport: transport.into(),
            connections: Budget::default().connections(Semaphore::MAX_PERMITS),
            readiness_poll: Arc::default(),
            canary: Arc::default(),
            reconnect: watch::Sender::default(),
        })
    }

    /// A handle whose answers are charged to `budget`, and which takes turns only with its clones.
    pub fn within_budget(&self, budget: &Budget) -> Self {
        Self { connections: budget.connections(Semaphore::MAX_PERMITS), ..self.clone() }
    }

    pub fn budget(&self) -> &Budget {
        &self.connections.budget
    }

    /// Starts a task that works for this cluster, and is charged to it.
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(&self, job: F) -> JoinHandle<F::Output> {
        tokio::spawn(self.budget().meter(job))
    }

    /// Puts new credentials in force for all clones, from the next request on, and ends no watch.
    /// Returns false, and changes nothing, unless they load and lead to the same cluster: the same
    /// server behind the same proxy, with a CA in common.
    pub async fn adopt(&self, credentials: Credentials) -> bool {
        self.transport.adopt(credentials).await
    }

    /// The server's URL, as messages show it.
    pub fn server(&self) -> String {
        self.transport.current().server.clone()
    }

    /// What a handshake of our own would dial: the URL, and the kubeconfig's `tls-server-name`.
    /// `None` behind a proxy.
    pub fn direct_address(&self) -> Option<(Uri, Option<String>)> {
        let transport = self.transport.current();
        transport
            .proxy
            .is_none()
            .then(|| (transport.url.clone(), transport.tls_server_name.clone()))
    }

    /// The DER certificates that the kubeconfig or service account trusts for this server.
    pub fn ca(&self) -> Vec<CertificateDer<'static>> {
        self.transport.current().ca.clone()
    }

    /// The names on the server's certificates. `None` until a connection has verified one.
    pub fn server_names(&self) -> watch::Receiver<Option<ServerNames>> {
        self.transport.server_names.subscribe()
    }

    /// The namespace of the pod we run in, if we run in one.
    pub fn pod_namespace() -> Option<String> {
        let namespace = fs::read_to_string(POD_NAMESPACE).ok()?;
        Some(namespace.trim().to_owned()).filter(|namespace| !namespace.is_empty())
    }

    pub async fn get(&self, path: &str, deadline: Duration) -> Result<Bytes> {
        self.call(Method::GET, path, Bytes::new(), deadline).await
    }

    /// Like [`Self::get`], with `None` for an object that does not exist.
    pub async fn get_optional(&self, path: &str, deadline: Duration) -> Result<Option<Bytes>> {
        unless(&[Failure::NotFound], self.get(path, deadline).await)
    }

    /// The server's clock, to the second. Reading it needs no permission.
    pub async fn time(&self) -> Result<Timestamp> {
        let exchange = async {
            let (head, body) =
                self.respond(Method::GET, "/version", Bytes::new()).await?.into_parts();
            self.collect(body).await?;
            let date = head.headers.get(header::DATE).map(|date| date.as_bytes());
            let parser = jiff::fmt::rfc2822::DateTimeParser::new();
            let time = parser.parse_timestamp(date.unwrap_or_default());
            time.map_err(|_| self.malformed("it has no Date header"))
        };
        self.within(Instant::now(), self.read_deadline(CLOCK_DEADLINE), exchange).await
    }

    pub async fn put(&self, path: &str, body: String, deadline: Duration) -> Result<Bytes> {
        self.call(Method::PUT, path, body.into(), deadline).await
    }

    pub async fn post(&self, path: &str, body: String, deadline: Duration) -> Result<Bytes> {
        self.call(Method::POST, path, body.into(), deadline).await
    }

    /// An object that is not there counts as deleted.
    pub async fn delete(&self, path: &str, deadline: Duration) -> Result<()> {
        let deleted = self.call(Method::DELETE, path, Bytes::new(), deadline).await;
        unless(&[Failure::NotFound], deleted).map(drop)
    }

    /// Like [`Self::get`], for an answer that a starting server would give wrongly.
    pub(super) async fn get_once_started(&self, path: &str, deadline: Duration) -> Result<Bytes> {
        let exchange = async {
            self.collect(self.check(self.ask_started_server(path).await?).await?.into_body()).await
        };
        self.within(Instant::now(), self.read_deadline(deadline), Box::pin(exchange)).await
    }

    /// Decodes an answer of this server's.
    pub fn parse<'a, T: Deserialize<'a>>(&self, json: &'a [u8]) -> Result<T> {
        serde_json::from_slice(json).map_err(|error| self.malformed(error))
    }

    pub fn malformed(&self, cause: impl fmt::Display) -> ApiError {
        ApiError::new(Failure::Malformed, &self.server(), cause)
    }

    async fn call(&self, verb: Method, path: &str, body: Bytes, usual: Duration) -> Result<Bytes> {
        let asked_for = self.read_deadline(usual);
        // A write must not outlast the leadership under which it began.
        let deadline = if verb == Method::GET { asked_for } else { asked_for.min(usual) };
        let exchange = async {
            let _turn = self.connections.permit().await;
            self.collect(self.respond(verb, path, body).await?.into_body()).await
        };
        self.within(Instant::now(), deadline, Box::pin(exchange)).await
    }

    pub(super) fn read_deadline(&self, usual: Duration) -> Duration {
        self.transport.overrides.request_timeout.unwrap_or(usual)
    }

    /// Fails `work` once `deadline` has passed since `start`. Callers box a request, so that a task
    /// is small while it has none under way.
    pub(super) async fn within<T>(
        &self,
        start: Instant,
        deadline: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        timeout_at(start + deadline, work).await.unwrap_or_else(|_| {
            self.transport.invalidate();
            Err(ApiError::timed_out(&self.server(), deadline))
        })
    }

    /// Sends a GET, and returns the unread body of a successful answer.
    pub(super) async fn stream(&self, path: &str, deadline: Duration) -> Result<Body> {
        let response = Box::pin(self.respond(Method::GET, path, Bytes::new()));
        self.within(Instant::now(), deadline, response).await.map(Response::into_body)
    }

    /// A read is forbidden, or a collection missing, only if a server that has started says so.
    async fn respond(&self, method: Method, path: &str, body: Bytes) -> Result<Response<Body>> {
        let is_read = method == Method::GET;
        let response = self.send(method, path, body).await?;
        match self.check(response).await {
            Err(error) if is_read && is_doubtful(&error, path) => {
                self.check(self.ask_started_server(path).await?).await
            }
            outcome => outcome,
        }
    }

    /// A starting server denies the rights that it has not loaded yet, and lacks custom resources.
    /// It may be a restarted one, or one of several, so only the connection on which `/readyz` has
    /// just passed is sure to lead elsewhere.
    async fn ask_started_server(&self, path: &str) -> Result<Response<Body>> {
        let connection = |it: &Response<Body>| it.extensions().get().map(HttpInfo::local_addr);
        let _turn = self.readiness_poll.lock().await;
        let mut tries = 0;
        loop {
            let readiness = self.send(Method::GET, STARTED, Bytes::new()).await?;
            let tested = connection(&readiness);
            let used = readiness.extensions().get::<CaptureConnection>().cloned();
            match self.check(readiness).await {
                Ok(passed) => drop(self.collect(passed.into_body()).await?),
                Err(error) if matches!(error.kind, Failure::Forbidden | Failure::Status(500)) => {
                    // The next attempt connects anew, and may reach a server that is ready.
                    used.inspect(|it| it.connection_metadata().iter().for_each(Connected::poison));
                    return Err(starting(error));
                }
                Err(error) if error.is_transient() => return Err(error),
                // A proxy may not pass the path on.
                Err(_) => {}
            }
            // Lets the connection get back to the pool, which hands out the last one first.
            tokio::task::yield_now().await;
            let response = self.send(Method::GET, path, Bytes::new()).await?;
            tries += 1;
            if connection(&response) == tested || tries == CONNECTION_TRIES {
                return Ok(response);
            }
        }
    }

    async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<Response<Body>> {
        let transport = self.transport.refreshed().await;
        let mut response = tokio::select! {
            response = transport.send(&method, path, &body) => response?,
            // The old transport's connection may be dead, and a read is safe to send again.
            () = transport.replaced.cancelled(), if method == Method::GET => {
                self.transport.refreshed().await.send(&method, path, &body).await?
            }
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            // The server has done nothing, so even a write can be repeated with fresh credentials.
            self.transport.invalidate();
            let fresh = self.transport.refreshed().await;
            if !Arc::ptr_eq(&fresh, &transport) {
                response = fresh.send(&method, path, &body).await?;
            }
        }
        Ok(response)
    }

    /// Turns an unsuccessful answer into an error.
    async fn check(&self, response: Response<Body>) -> Result<Response<Body>> {
        if response.status().is_success() {
            return Ok(response);
        }
        let expiry = self.transport.current().client_expiry.filter(|at| *at < Timestamp::now());
        if let (StatusCode::UNAUTHORIZED, Some(at)) = (response.status(), expiry) {
            let cause = format!(
                "the kubeconfig's client certificate expired at {}. Get a new kubeconfig; on \
                 kubeadm, /etc/kubernetes/admin.conf, which `kubeadm certs renew admin.conf` renews",
                time(at)
            );
            return Err(ApiError::new(Failure::Unauthorized, &self.server(), cause));
        }
        let (head, body) = response.into_parts();
        let retry_after = head.headers.get(header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|value| value.to_str().ok()?.parse().ok());
        let status = self.collect(body).await.unwrap_or_default();
        let (server, code) = (&self.server(), head.status.as_u16());
        Err(ApiError::from_status(server, code, retry_after.map(Duration::from_secs), &status))
    }

    /// The next piece of a streamed body, or `None` at its end.
    pub(super) async fn chunk(&self, body: &mut Body) -> Result<Option<Bytes>> {
        match body.frame().await.transpose() {
            Ok(frame) => Ok(frame.map(|frame| frame.into_data().unwrap_or_default())),
            Err(error) => Err(ApiError::unreachable(&self.server(), &error)),
        }
    }

    async fn collect(&self, mut body: Body) -> Result<Bytes> {
        let (mut all, mut charged) = (Vec::new(), self.budget().buffer());
        while let Some(chunk) = self.chunk(&mut body).await? {
            all.extend_from_slice(&chunk);
            charged.resize(all.len()).await.map_err(|why| self.malformed(why))?;
            if all.len() > LARGEST_OBJECT {
                return Err(self.malformed(LimitError::TooLarge(LARGEST_OBJECT)));
            }
        }
        charged.check(parsed_size(&all)).map_err(|why| self.malformed(why))?;
        Ok(all.into())
    }
}

/// Lists and watches have a query, and reads of one object have none.
fn is_doubtful(error: &ApiError, path: &str) -> bool {
    error.kind == Failure::Forbidden || (error.kind == Failure::NotFound && path.contains('?'))
}

/// A denial may also be meant, as of `--as`. A failed check's answer is a long list of all checks.
fn starting(error: ApiError) -> ApiError {
    let detail = match error.kind {
        Failure::Forbidden => format!("it denies permission even for /readyz: {}", error.detail),
        _ => "/readyz fails".to_owned(),
    };
    ApiError { kind: Failure::Starting, detail, ..error }
}
