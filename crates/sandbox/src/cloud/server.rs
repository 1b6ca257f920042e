//! An HTTP server that answers with a function.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use crate::pki::{Credential, provider};
use crate::runtime::runtime;

/// The status with which a server never answers.
pub(super) const HANG: u16 = 0;

type Answer = dyn Fn(&Request<String>) -> Result<(u16, String)> + Send + Sync;

/// Listens on a free port of 127.0.0.1 until dropped.
pub struct Server {
    pub url: String,
    task: JoinHandle<()>,
}

impl Server {
    pub(super) fn start(
        tls: Option<Credential>,
        answer: impl Fn(&Request<String>) -> Result<(u16, String)> + Send + Sync + 'static,
    ) -> Result<Self> {
        let tls = tls.map(acceptor).transpose()?;
        let listener = runtime()?.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr()?);
        let answer: Arc<Answer> = Arc::new(answer);
        let task = runtime()?.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, tls.clone(), answer.clone()));
            }
        });
        Ok(Self { url, task })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn acceptor(credential: Credential) -> Result<TlsAcceptor> {
    let (chain, key) = credential.der()?;
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?).into())
}

async fn serve(stream: TcpStream, tls: Option<TlsAcceptor>, answer: Arc<Answer>) -> Result<()> {
    let service = service_fn(move |request| respond(request, answer.clone()));
    let http = http1::Builder::new();
    Ok(match tls {
        Some(tls) => http.serve_connection(TokioIo::new(tls.accept(stream).await?), service).await,
        None => http.serve_connection(TokioIo::new(stream), service).await,
    }?)
}

async fn respond(request: Request<Incoming>, answer: Arc<Answer>) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
    let (status, text) = answer(&Request::from_parts(head, body))?;
    if status == HANG {
        std::future::pending::<()>().await;
    }
    Ok(Response::builder().status(status).body(text.into())?)
}

pub(super) fn form(text: &str) -> HashMap<String, String> {
    form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}
