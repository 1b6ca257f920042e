//! A handshake that takes any chain, but only from a peer that holds the leaf's key.

use std::{io, sync::Arc, time::Duration};

use node_approver_api::Trust;
use rustls::{
    AlertDescription, Error,
    pki_types::{CertificateDer, ServerName},
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpStream, ToSocketAddrs},
};
use tokio_rustls::TlsConnector;

use super::Silence;

/// The chain that `address` presents, leaf first, **unverified**. `name` is sent as SNI.
pub async fn presented_chain(
    address: impl ToSocketAddrs,
    name: Option<ServerName<'static>>,
    deadline: Duration,
) -> Result<Vec<CertificateDer<'static>>, Silence> {
    let config = Trust::Anyone.client(None).map_err(|error| Silence::Tls(error.to_string()))?;
    let connector = TlsConnector::from(Arc::new(config));
    let handshake = async {
        let unreachable = |error: io::Error| Silence::Unreachable(error.to_string());
        let tcp = TcpStream::connect(address).await.map_err(unreachable)?;
        tcp.set_nodelay(true).map_err(unreachable)?;
        // rustls sends no SNI for an address.
        let name = name.unwrap_or(tcp.peer_addr().map_err(unreachable)?.ip().into());
        let mut tls = connector.connect(name, tcp).await.map_err(|error| silence(&error))?;
        let chain = tls.get_ref().1.peer_certificates().map(<[_]>::to_vec);
        // An orderly close keeps an error out of the peer's log.
        let _ = tls.shutdown().await;
        chain.ok_or(Silence::NoCertificate)
    };
    tokio::time::timeout(deadline, handshake).await.unwrap_or(Err(Silence::TimedOut(deadline)))
}

fn silence(error: &io::Error) -> Silence {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::AlertReceived(AlertDescription::InternalError)) => Silence::NoCertificate,
        _ => Silence::Tls(error.to_string()),
    }
}
