//! A handshake that takes any chain, but only from a peer that holds the leaf's key.

use std::{io, sync::Arc, time::Duration};

use rustls::{
    AlertDescription, ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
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
    let connector = connector().map_err(|error| Silence::Tls(error.to_string()))?;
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

fn connector() -> Result<TlsConnector, Error> {
    let provider = crypto::aws_lc_rs::default_provider();
    let verifier = KeyHolder(provider.signature_verification_algorithms);
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    // A resumed session would show an old certificate and prove nothing about its key.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

/// Checks the handshake's signature and leaves the chain to [`super::verify`].
#[derive(Debug)]
struct KeyHolder(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for KeyHolder {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
