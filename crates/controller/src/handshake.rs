//! Learning a kubelet's certificate from a TLS handshake.
//!
//! The node chooses the address and the port, so nothing is ever sent but the handshake.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use node_approver_api::Trust;
use node_approver_core::Node;
use node_approver_types::{CaBundle, Certificate, Name, NodeName, quoted, time};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{AlertDescription, Error};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio_rustls::TlsConnector;
use webpki::{EndEntityCert, KeyUsage};

pub(crate) const DEADLINE: Duration = Duration::from_secs(3);
/// A Node may list hundreds of addresses.
const ADDRESSES_TRIED: usize = 3;
/// Cloud metadata services outside the link-local ranges: Alibaba, Azure, Oracle; AWS, Google.
const METADATA_V4: [Ipv4Addr; 3] = [
    Ipv4Addr::new(100, 100, 100, 200),
    Ipv4Addr::new(168, 63, 129, 16),
    Ipv4Addr::new(192, 0, 0, 192),
];
const METADATA_V6: [Ipv6Addr; 2] = [
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254),
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),
];

/// Why a handshake showed no certificate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Silence {
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    #[error("did not finish a handshake within {0:?}")]
    TimedOut(Duration),
    /// How a kubelet without a valid serving certificate answers.
    #[error("presents no certificate")]
    NoCertificate,
    #[error("failed the handshake: {0}")]
    Tls(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    #[error("the Node lists no address that may be dialled")]
    NoAddress,
    #[error("the kubelet at {0} {1}")]
    Silent(SocketAddr, Silence),
    #[error("the kubelet at {0} presents a certificate that {1}")]
    Untrusted(SocketAddr, Distrust),
}

impl HandshakeError {
    /// Whether something answered, so that the failure says more than "no route from here".
    pub fn was_reached(&self) -> bool {
        use Silence::{NoCertificate, Tls};
        matches!(self, Self::Untrusted(..) | Self::Silent(_, NoCertificate | Tls(_)))
    }
}

/// Where to look for a node's kubelet, in order.
pub fn kubelet_addresses(node: &Node) -> Vec<SocketAddr> {
    let addresses = node.addresses.iter().filter_map(Name::as_ip).filter(|ip| may_dial(*ip));
    addresses.take(ADDRESSES_TRIED).map(|ip| SocketAddr::new(ip, node.kubelet_port)).collect()
}

/// The certificate that the node's kubelet presents: valid now, issued under `ca`, and its own.
pub async fn certificate_of(node: &Node, ca: &CaBundle) -> Result<Certificate, HandshakeError> {
    let mut failures = Vec::new();
    for address in kubelet_addresses(node) {
        failures.push(match presented_chain(address, None, DEADLINE).await {
            Ok(chain) => match verify(&chain, &node.name, ca, Timestamp::now()) {
                Ok(certificate) => return Ok(certificate),
                Err(distrust) => HandshakeError::Untrusted(address, distrust),
            },
            Err(silence) => HandshakeError::Silent(address, silence),
        });
    }
    let most_telling = failures.into_iter().min_by_key(|it| !it.was_reached());
    Err(most_telling.unwrap_or(HandshakeError::NoAddress))
}

/// The chain that `address` presents, leaf first, **unverified**. `name` is sent as SNI. Any
/// chain is taken, but only from a peer that holds the leaf's key.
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

/// Why a certificate proves nothing. Each message continues "a certificate that ...".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Distrust {
    #[error("cannot be read")]
    Unreadable,
    /// Judged before any signature, so it says nothing about who issued the certificate.
    #[error("expired at {}", time(*.0))]
    Expired(Timestamp),
    #[error("is not valid before {}", time(*.0))]
    NotYetValid(Timestamp),
    #[error("no valid CA in {origin} has issued for serving ({cause})")]
    NotIssued { origin: String, cause: String },
    #[error("belongs to {0}, not to this node")]
    NotThisNode(String),
}

/// Whether a chain is this node's serving certificate.
pub fn verify(
    chain: &[CertificateDer<'_>],
    node: &NodeName,
    ca: &CaBundle,
    now: Timestamp,
) -> Result<Certificate, Distrust> {
    let (leaf, intermediates) = chain.split_first().ok_or(Distrust::Unreadable)?;
    let certificate = Certificate::from_der(leaf).ok_or(Distrust::Unreadable)?;
    if now > certificate.not_after {
        return Err(Distrust::Expired(certificate.not_after));
    }
    if now < certificate.not_before {
        return Err(Distrust::NotYetValid(certificate.not_before));
    }

    // webpki checks neither the dates nor the CA flag of a trust anchor.
    let usable = |ca: &Certificate| ca.is_ca && (ca.not_before..=ca.not_after).contains(&now);
    let roots = ca.authorities.iter().filter(|it| usable(&it.certificate));
    let anchors = Vec::from_iter(roots.flat_map(|it| webpki::anchor_from_trusted_cert(&it.der)));
    let seconds = now.as_second().try_into().unwrap_or(0);
    let at = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
    let (algorithms, usage) = (webpki::ALL_VERIFICATION_ALGS, KeyUsage::server_auth());
    let leaf = EndEntityCert::try_from(leaf).map_err(|_| Distrust::Unreadable)?;
    let path = leaf.verify_for_usage(algorithms, &anchors, intermediates, at, usage, None, None);
    path.map_err(|it| Distrust::NotIssued { origin: ca.origin.clone(), cause: it.to_string() })?;

    if certificate.node().as_ref() != Some(node) {
        return Err(Distrust::NotThisNode(quoted(&certificate.common_name.unwrap_or_default())));
    }
    Ok(certificate)
}

/// Whether a node may make us dial it. Loopback is allowed: a single node may really be there.
pub fn may_dial(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let this_network = matches!(v4.octets(), [0, ..]);
            let special = v4.is_link_local() || v4.is_multicast() || v4.is_broadcast();
            !(this_network || special || METADATA_V4.contains(&v4))
        }
        IpAddr::V6(v6) if v6.is_loopback() => true,
        IpAddr::V6(v6) => match (v6.segments(), v6.octets()) {
            // IPv4 in disguise: compatible (which covers `::`), mapped, or behind NAT64.
            (
                [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..],
                [.., a, b, c, d],
            ) => may_dial([a, b, c, d].into()),
            _ => !(v6.is_unicast_link_local() || v6.is_multicast() || METADATA_V6.contains(&v6)),
        },
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose,
        IsCa, KeyPair, date_time_ymd,
    };
    use rustls::{
        ServerConfig, SupportedProtocolVersion,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer},
        sign::{CertifiedKey, SingleCertAndKey},
        version::{TLS12, TLS13},
    };
    use tokio::{io::AsyncReadExt, net::TcpListener};

    use super::*;

    type Ca = CertifiedIssuer<'static, KeyPair>;
    type Edit = fn(&mut CertificateParams);

    /// Every CA has the same name.
    fn ca(edit: Edit) -> (Ca, CaBundle) {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(&mut params);
        let ca = Ca::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let bundle = CaBundle::from_pem("the test".to_owned(), ca.pem().as_bytes()).unwrap();
        (ca, bundle)
    }

    fn leaf(ca: &Ca, key: &KeyPair, edit: Edit) -> Vec<CertificateDer<'static>> {
        let mut params = CertificateParams::new(["a".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, "system:node:a");
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        edit(&mut params);
        vec![params.signed_by(key, ca).unwrap().into()]
    }

    #[test]
    fn only_a_current_serving_certificate_of_this_node_from_this_ca_counts() {
        let expire: Edit = |params| params.not_after = date_time_ymd(2000, 1, 1);
        let ((issuer, trusted), (old_issuer, old)) = (ca(|_| {}), ca(expire));
        let (_, foreign) = ca(|_| {});
        let cases: [(&Ca, &CaBundle, Edit, &str); 8] = [
            (&issuer, &trusted, |_| {}, "Ok"),
            (&issuer, &foreign, |_| {}, "Err(NotIssued"),
            (&old_issuer, &old, |_| {}, "Err(NotIssued"),
            (&issuer, &trusted, expire, "Err(Expired"),
            (&issuer, &trusted, |p| p.not_before = date_time_ymd(3000, 1, 1), "Err(NotYetValid"),
            (
                &issuer,
                &trusted,
                |p| p.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
                "Err(NotIssued",
            ),
            (
                &issuer,
                &trusted,
                |p| p.distinguished_name.push(DnType::CommonName, "system:node:b"),
                "Err(NotThisNode",
            ),
            (
                &issuer,
                &trusted,
                |p| p.distinguished_name.push(DnType::OrganizationName, "x"),
                "Err(NotThisNode",
            ),
        ];
        for (issuer, bundle, edit, expected) in cases {
            let chain = leaf(issuer, &KeyPair::generate().unwrap(), edit);
            let outcome = verify(&chain, &"a".parse().unwrap(), bundle, Timestamp::now());
            assert!(format!("{outcome:?}").starts_with(expected), "{expected}: {outcome:?}");
        }
    }

    /// Handshakes with a kubelet that shows `chain` and signs with `key`. Also returns what it read.
    async fn probe(
        version: &'static SupportedProtocolVersion,
        chain: Vec<CertificateDer<'static>>,
        key: &KeyPair,
        bundle: &CaBundle,
    ) -> (Result<Certificate, HandshakeError>, Vec<u8>) {
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let key = CertifiedKey::new(chain, aws_lc_rs::sign::any_supported_type(&key).unwrap());
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let node = Node {
            name: "a".parse().unwrap(),
            uid: "".into(),
            created: Timestamp::UNIX_EPOCH,
            // Nothing listens on the first.
            addresses: ["127.0.0.2", "127.0.0.1"].map(|ip| ip.parse().unwrap()).into(),
            provider_id: None,
            kubelet_port: listener.local_addr().unwrap().port(),
            ready: true,
            is_unreachable: false,
            last_heartbeat: None,
            clock_lead: None,
        };
        let kubelet = async {
            let (tcp, mut received) = (listener.accept().await.unwrap().0, Vec::new());
            if let Ok(mut tls) = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(tcp).await
            {
                let _ = tls.read_to_end(&mut received).await;
            }
            received
        };
        tokio::join!(certificate_of(&node, bundle), kubelet)
    }

    #[tokio::test]
    async fn a_handshake_sends_no_data_and_needs_the_certificates_key() {
        let (issuer, bundle) = ca(|_| {});
        let (key, other_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let chain = leaf(&issuer, &key, |_| {});
        for version in [&TLS12, &TLS13] {
            let (certificate, received) = probe(version, chain.clone(), &key, &bundle).await;
            assert_eq!(certificate.unwrap().names, ["a".parse().unwrap()]);
            assert_eq!(received, b"");

            let (copied, _) = probe(version, chain.clone(), &other_key, &bundle).await;
            assert!(
                matches!(copied, Err(HandshakeError::Silent(_, Silence::Tls(_)))),
                "{copied:?}"
            );
        }
    }

    #[tokio::test]
    async fn a_hung_kubelet_meets_the_deadline() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let deadline = Duration::from_millis(50);
        let outcome = presented_chain(listener.local_addr().unwrap(), None, deadline).await;
        assert_eq!(outcome, Err(Silence::TimedOut(deadline)));
    }

    #[test]
    fn only_ordinary_unicast_addresses_pass() {
        let refused = "0.0.0.0 0.1.2.3 169.254.169.254 169.254.0.1 224.0.0.1 255.255.255.255 \
            100.100.100.200 168.63.129.16 192.0.0.192 :: fe80::1 ff02::1 fd00:ec2::254 \
            fd20:ce::254 ::ffff:169.254.169.254 ::169.254.169.254 64:ff9b::169.254.169.254";
        let allowed = "10.0.0.1 100.100.100.201 127.0.0.2 ::1 fd00::1 2001:db8::1 ::ffff:192.0.2.1";
        for (addresses, expected) in [(refused, false), (allowed, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(may_dial(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
