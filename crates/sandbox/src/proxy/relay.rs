//! Passing requests on, or not. Each connection has one of its own to the API server.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::tearing::Tearing;
use super::{Exchange, Shared, Target, Trouble};
use crate::api::transport::Connection;
use crate::cluster::Cluster;
use crate::runtime::lock;

type Answer = Response<Either<Tearing, Full<Bytes>>>;

impl Shared {
    pub(super) fn trouble_for(&self, exchange: &Exchange) -> Option<Trouble> {
        let (trouble, target) = self.orders.borrow().trouble?;
        let applies = match trouble {
            Trouble::LoseAnswers => exchange.is_write(),
            Trouble::TearWatches => exchange.is_watch(),
            _ => true,
        };
        let is_hit = match target {
            Target::Everything => true,
            Target::Approvals => exchange.is_approval(),
            Target::Path(end) => exchange.path.ends_with(end),
        };
        (applies && is_hit).then_some(trouble)
    }
}

pub(super) async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(supervise(stream, shared.clone()));
        while connections.try_join_next().is_some() {}
    }
}

/// A connection stalls by not being polled, and is cut by being dropped.
async fn supervise(stream: TcpStream, shared: Arc<Shared>) -> Result<()> {
    let mut orders = shared.orders.subscribe();
    let at_first = *orders.borrow();
    let mut connection = pin!(serve(stream, &shared));
    loop {
        let now = *orders.borrow_and_update();
        if now.cuts != at_first.cuts {
            return Ok(());
        }
        let is_stalled = now.silences != at_first.silences
            || now.trouble == Some((Trouble::Stall, Target::Everything));
        tokio::select! {
            biased;
            changed = orders.changed() => changed?,
            result = &mut connection, if !is_stalled => return result,
        }
    }
}

async fn serve(stream: TcpStream, shared: &Arc<Shared>) -> Result<()> {
    stream.set_nodelay(true)?;
    let acceptor = TlsAcceptor::from(lock(&shared.tls).clone());
    let stream = TokioIo::new(acceptor.accept(stream).await?);
    let upstream = Mutex::new(None);
    let service = service_fn(|request| relay(request, shared, &upstream));
    Ok(http1::Builder::new().serve_connection(stream, service).await?)
}

/// An error closes the connection.
async fn relay(
    request: Request<Incoming>,
    shared: &Arc<Shared>,
    upstream: &Mutex<Option<Connection>>,
) -> Result<Answer> {
    let (mut head, body) = request.into_parts();
    if let Some((tenant, path)) =
        head.uri.to_string().strip_prefix("/as/").and_then(|it| it.split_once('/'))
    {
        let [usual, own] = [Cluster::NAMESPACE, tenant].map(|name| format!("/namespaces/{name}"));
        head.uri = format!("/{}", path.replace(&usual, &own)).parse()?;
    }
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    let exchange = Arc::new(Exchange::of(&request));
    lock(&shared.exchanges).push(exchange.clone());

    // A watch counts as torn only once it is.
    let trouble = shared.trouble_for(&exchange).filter(|&t| t != Trouble::TearWatches);
    if let Some(trouble) = trouble {
        let _ = exchange.trouble.set(trouble);
    }
    match trouble {
        Some(Trouble::Drop) => bail!("dropped"),
        Some(Trouble::Answer(code)) => return refusal(code),
        Some(Trouble::Stall) => {
            let mut orders = shared.orders.subscribe();
            orders.wait_for(|orders| !matches!(orders.trouble, Some((Trouble::Stall, _)))).await?;
        }
        _ => {}
    }

    let mut upstream = upstream.lock().await;
    let is_usable = match upstream.as_mut() {
        Some(connection) => connection.ready().await.is_ok(),
        None => false,
    };
    let connection = match upstream.take().filter(|_| is_usable) {
        Some(connection) => connection,
        None => shared.upstream.connection().await?,
    };
    let response = upstream.insert(connection).send_request(request.map(Full::new)).await?;
    let _ = exchange.status.set(response.status().as_u16());
    if trouble == Some(Trouble::LoseAnswers) {
        bail!("lost");
    }
    Ok(response.map(|body| Either::Left(Tearing::new(body, shared.clone(), exchange))))
}

fn refusal(code: u16) -> Result<Answer> {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "message": "injected by the fault proxy",
    });
    let mut response =
        Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    if code == 429 {
        response = response.header(header::RETRY_AFTER, "1");
    }
    Ok(response.body(Either::Right(Full::from(status.to_string())))?)
}
