//! Health and metrics over HTTP or HTTPS.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use node_approver_api::Api;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;

use super::options::{ListenAddress, SecureListener};
use super::review::Reviewer;
use super::tls;

const MOST_CONNECTIONS: usize = 128;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const LONGEST_SCRAPE_PAUSE: Duration = Duration::from_secs(1);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// A call of `/readyz` or `/metrics`, passed on to the task that owns the controller.
pub enum EndpointCall {
    /// `Err` says why not.
    Ready(oneshot::Sender<Result<(), String>>),
    Metrics(oneshot::Sender<String>),
}

/// Leads to whoever takes the calls now. While nobody does, each fails at once.
pub type Caller = watch::Sender<Option<mpsc::Sender<EndpointCall>>>;
pub type Calls = mpsc::Receiver<EndpointCall>;

struct Endpoint {
    calls: Caller,
    secure: Option<Secure>,
    next_scrape: Arc<Mutex<Instant>>,
}

type Secure = (watch::Receiver<Arc<ServerConfig>>, Reviewer);

impl Endpoint {
    /// However many clients ask, the controller spends at most a fifth of its time on them.
    async fn scrape(&self) -> Option<String> {
        let mut next = self.next_scrape.clone().lock_owned().await;
        sleep_until(*next).await;
        let (calls, start) = (self.calls.clone(), Instant::now());
        // A task of its own holds the lock until the scrape ends, even if the client hangs up.
        let scraping = tokio::spawn(async move {
            let metrics = ask(&calls, EndpointCall::Metrics).await;
            *next = Instant::now() + (start.elapsed() * 4).min(LONGEST_SCRAPE_PAUSE);
            metrics
        });
        scraping.await.ok()?
    }
}

/// Serves each address in plain HTTP.
pub async fn listen(addresses: &[ListenAddress]) -> Result<Caller> {
    let caller = Caller::default();
    for address in addresses {
        bind(*address, caller.clone(), None).await?;
    }
    Ok(caller)
}

/// The calls from now until the receiver is dropped.
pub fn take_calls(caller: &Caller) -> Calls {
    let (sender, calls) = mpsc::channel(16);
    caller.send_replace(Some(sender));
    calls
}

pub async fn listen_securely(listener: SecureListener, api: &Api, calls: Caller) -> Result<()> {
    let SecureListener { address, certificates, profile } = listener;
    let secure = (tls::follow(api.clone(), certificates, profile)?, Reviewer::new(api.clone()));
    bind(address, calls, Some(secure)).await
}

async fn bind(address: ListenAddress, calls: Caller, secure: Option<Secure>) -> Result<()> {
    let endpoint = Endpoint { calls, secure, next_scrape: Mutex::new(Instant::now()).into() };
    let listener = match address {
        ListenAddress::At(address) => TcpListener::bind(address).await,
        ListenAddress::Everywhere(port) => {
            match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
                Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
                bound => bound,
            }
        }
    };
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, tls = endpoint.secure.is_some(), "listening");
    tokio::spawn(accept(listener, Arc::new(endpoint)));
    Ok(())
}

async fn accept(listener: TcpListener, endpoint: Arc<Endpoint>) {
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // Dropping the oldest, and not the newcomer, keeps idle clients from failing our probes.
        if open.len() >= MOST_CONNECTIONS {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
        let connection = timeout(CONNECTION_LIFETIME, serve(stream, endpoint.clone()));
        open.push_back(tokio::spawn(connection).abort_handle());
    }
}

async fn serve(stream: TcpStream, endpoint: Arc<Endpoint>) {
    let Some((tls, _)) = &endpoint.secure else { return speak_http(stream, &endpoint).await };
    let acceptor = TlsAcceptor::from(tls.borrow().clone());
    if let Ok(stream) = acceptor.accept(stream).await {
        speak_http(stream, &endpoint).await;
    }
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Unpin, endpoint: &Endpoint) {
    let service = service_fn(|request| respond(request, endpoint));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(16 << 10)
        .serve_connection(TokioIo::new(stream), service);
    let _ = connection.await;
}

async fn respond(
    request: Request<Incoming>,
    endpoint @ Endpoint { calls, secure, .. }: &Endpoint,
) -> http::Result<Response<String>> {
    if let ("/metrics", Some((_, reviewer))) = (request.uri().path(), secure)
        && let status = reviewer.check(request.headers()).await
        && status != StatusCode::OK
    {
        return text(status, status.canonical_reason().unwrap_or_default());
    }
    let stopping = || text(StatusCode::SERVICE_UNAVAILABLE, "stopping");
    match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD")
        }
        "/healthz" | "/livez" => text(StatusCode::OK, "ok"),
        "/readyz" => match ask(calls, EndpointCall::Ready).await {
            Some(Ok(())) => text(StatusCode::OK, "ok"),
            // This port faces the network, and the cause can name servers and files.
            Some(Err(_)) if secure.is_some() => text(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
            Some(Err(why)) => text(StatusCode::SERVICE_UNAVAILABLE, &why),
            None => stopping(),
        },
        "/metrics" => match endpoint.scrape().await {
            Some(metrics) => response(StatusCode::OK, OPEN_METRICS, metrics),
            None => stopping(),
        },
        _ => text(StatusCode::NOT_FOUND, "there are /healthz, /livez, /readyz and /metrics"),
    }
}

pub async fn ask<T>(caller: &Caller, call: fn(oneshot::Sender<T>) -> EndpointCall) -> Option<T> {
    let calls = caller.borrow().clone()?;
    let (reply, answer) = oneshot::channel();
    calls.send(call(reply)).await.ok()?;
    answer.await.ok()
}

fn text(status: StatusCode, line: &str) -> http::Result<Response<String>> {
    response(status, PLAIN_TEXT, format!("{line}\n"))
}

fn response(status: StatusCode, kind: &str, body: String) -> http::Result<Response<String>> {
    Response::builder().status(status).header(header::CONTENT_TYPE, kind).body(body)
}
