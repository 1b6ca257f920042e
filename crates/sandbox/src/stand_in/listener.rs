//! The TLS port of a kubelet, behaving as it is told to.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rustls::ServerConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use crate::pki::{Credential, provider};
use crate::runtime::{lock, runtime};

/// A TLS record holding the fatal alert "internal error".
const INTERNAL_ERROR: [u8; 7] = [21, 3, 3, 0, 2, 2, 80];
const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok";

#[derive(Clone, Default)]
enum Behaviour {
    #[default]
    Alert,
    Hang,
    Serve(Arc<ServerConfig>),
}

#[derive(Default)]
struct State {
    behaviour: Mutex<Behaviour>,
    connections: AtomicUsize,
    requests: AtomicUsize,
}

/// Listens on a free port of a loopback address until dropped.
pub struct TlsListener {
    address: SocketAddr,
    state: Arc<State>,
    task: JoinHandle<()>,
}

impl TlsListener {
    /// Fails every handshake with "internal error", like a kubelet that has no certificate.
    pub fn alerting(ip: &str) -> Result<Self> {
        let ip: IpAddr = ip.parse()?;
        let listener = runtime()?.block_on(TcpListener::bind((ip, 0)))?;
        let (address, state) = (listener.local_addr()?, Arc::new(State::default()));
        Ok(Self { address, task: runtime()?.spawn(accept(listener, state.clone())), state })
    }

    /// Presents `credential`, and answers any request with `ok`.
    pub fn serving(ip: &str, credential: &Credential) -> Result<Self> {
        let listener = Self::alerting(ip)?;
        listener.serve(credential)?;
        Ok(listener)
    }

    /// Accepts connections and never answers.
    pub fn hanging(ip: &str) -> Result<Self> {
        let listener = Self::alerting(ip)?;
        listener.hang();
        Ok(listener)
    }

    /// The key need not belong to the certificate; the handshake's signature is then wrong.
    pub fn serve(&self, credential: &Credential) -> Result<()> {
        let (chain, key) = credential.der()?;
        let key = CertifiedKey::new(chain, provider().key_provider.load_private_key(key)?);
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        *lock(&self.state.behaviour) = Behaviour::Serve(Arc::new(config));
        Ok(())
    }

    pub fn hang(&self) {
        *lock(&self.state.behaviour) = Behaviour::Hang;
    }

    pub fn alert(&self) {
        *lock(&self.state.behaviour) = Behaviour::Alert;
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::SeqCst)
    }

    /// How many clients have sent anything after their handshake.
    pub fn requests(&self) -> usize {
        self.state.requests.load(Ordering::SeqCst)
    }
}

impl Drop for TlsListener {
    fn drop(&mut self) {
        self.task.abort();
        // Once the task is gone, so is the socket.
        let _ = runtime().map(|runtime| runtime.block_on(&mut self.task));
    }
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        state.connections.fetch_add(1, Ordering::SeqCst);
        connections.spawn(answer(stream, state.clone()));
        while connections.try_join_next().is_some() {}
    }
}

async fn answer(mut stream: TcpStream, state: Arc<State>) -> std::io::Result<()> {
    let behaviour = lock(&state.behaviour).clone();
    let mut received = [0; 4096];
    match behaviour {
        Behaviour::Hang => {}
        Behaviour::Alert => {
            if stream.read(&mut received).await? > 0 {
                stream.write_all(&INTERNAL_ERROR).await?;
            }
        }
        Behaviour::Serve(config) => {
            let mut tls = TlsAcceptor::from(config).accept(&mut stream).await?;
            if tls.read(&mut received).await? > 0 {
                state.requests.fetch_add(1, Ordering::SeqCst);
                tls.write_all(OK).await?;
            }
            tls.shutdown().await?;
        }
    }
    // Closing with input unread would reset the connection, and could lose our answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}
