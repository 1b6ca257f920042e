//! Pooled HTTP/1.1 connections to one server.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::pki;
use crate::runtime::{lock, runtime};

pub(crate) type Connection = SendRequest<Full<Bytes>>;

pub(crate) struct Transport {
    address: SocketAddr,
    tls: Mutex<Option<Arc<ClientConfig>>>,
    idle: Mutex<Vec<Connection>>,
}

impl Transport {
    /// Plain HTTP, until [`Self::trust`] is called.
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self { address, tls: Mutex::default(), idle: Mutex::default() }
    }

    /// New connections use TLS, verified against the PEM `bundle`.
    pub(crate) fn trust(&self, bundle: &str) -> Result<()> {
        *lock(&self.tls) = Some(pki::trusting(bundle)?);
        Ok(())
    }

    /// Another transport to the same server, which shows this client certificate.
    pub(crate) fn presenting(&self, credential: &pki::Credential) -> Result<Self> {
        let (chain, key) = credential.der()?;
        let key = rustls::sign::CertifiedKey::from_der(chain, key, &pki::provider())?;
        let mut tls = ClientConfig::clone(lock(&self.tls).as_ref().context("it has no TLS")?);
        tls.client_auth_cert_resolver = Arc::new(rustls::sign::SingleCertAndKey::from(key));
        tls.resumption = rustls::client::Resumption::disabled();
        Ok(Self { tls: Mutex::new(Some(tls.into())), ..Self::new(self.address) })
    }

    /// Sends a request, and returns the status and the whole body.
    pub(crate) fn exchange(
        &self,
        request: Request<Bytes>,
        limit: Duration,
    ) -> Result<(u16, Bytes)> {
        within(limit, async {
            let (connection, response) = self.send(request).await?;
            let status = response.status().as_u16();
            let body = response.into_body().collect().await?.to_bytes();
            lock(&self.idle).push(connection);
            Ok((status, body))
        })
    }

    /// Sends a request, and returns once the headers are in. The connection is not used again.
    pub(crate) fn stream(
        &self,
        request: Request<Bytes>,
        limit: Duration,
    ) -> Result<Response<Incoming>> {
        within(limit, async { Ok(self.send(request).await?.1) })
    }

    async fn send(&self, mut request: Request<Bytes>) -> Result<(Connection, Response<Incoming>)> {
        request
            .headers_mut()
            .insert(header::HOST, HeaderValue::try_from(self.address.to_string())?);
        let mut connection = self.connection().await?;
        let response = connection.send_request(request.map(Full::new)).await?;
        Ok((connection, response))
    }

    pub(crate) async fn connection(&self) -> Result<Connection> {
        loop {
            let Some(mut connection) = lock(&self.idle).pop() else { break };
            if connection.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = lock(&self.tls).clone() else { return speak_http(stream).await };
        speak_http(TlsConnector::from(tls).connect(self.address.ip().into(), stream).await?).await
    }
}

async fn speak_http(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Connection> {
    let (connection, driver) = http1::handshake(TokioIo::new(io)).await?;
    tokio::spawn(driver);
    Ok(connection)
}

pub(crate) fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(async {
        let result = tokio::time::timeout(limit, work).await;
        result.with_context(|| format!("no answer within {limit:?}"))?
    })
}
