use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, date_time_ymd,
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
        if let Ok(mut tls) = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(tcp).await {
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
        assert!(matches!(copied, Err(HandshakeError::Silent(_, Silence::Tls(_)))), "{copied:?}");
    }
}

#[tokio::test]
async fn a_hung_kubelet_meets_the_deadline() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let deadline = Duration::from_millis(50);
    let outcome = presented_chain(listener.local_addr().unwrap(), None, deadline).await;
    assert_eq!(outcome, Err(Silence::TimedOut(deadline)));
}
