//! Looks at a kubelet as its clients do: by a handshake, and through the API server's node proxy.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use node_approver_api::{Api, ApiError, Failure, Resource};
use node_approver_core::Node;
use node_approver_explain::{Handshake, Presented, Probe, Proxy, SignedBy};
use node_approver_types::{CaBundle, Certificate, Name};
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::sync::Semaphore;
use webpki::EndEntityCert;

use crate::handshake::{
    DEADLINE, Distrust, HandshakeError, Silence, kubelet_addresses, may_dial, presented_chain,
    verify,
};

const PROBES_AT_ONCE: usize = 64;
const PROXY_DEADLINE: Duration = Duration::from_secs(5);
/// After this many nodes in a row that only the API server reaches, we stop trying ourselves.
const ONLY_PROXIED_LIMIT: usize = 8;

#[derive(Clone)]
pub struct Prober {
    api: Api,
    permits: Arc<Semaphore>,
    only_proxied: Arc<AtomicUsize>,
    /// Set once the node proxy has been forbidden, so that it is not tried for each node.
    is_denied: Arc<AtomicBool>,
    is_ca_guessed: bool,
}

impl Prober {
    /// If the CA is only a guess, a certificate that it did not sign is left to the API server to
    /// judge.
    pub fn new(api: Api, is_ca_guessed: bool) -> Self {
        let permits = Arc::new(Semaphore::new(PROBES_AT_ONCE));
        let (only_proxied, is_denied) = Default::default();
        Self { api, permits, only_proxied, is_denied, is_ca_guessed }
    }

    pub async fn probe(&self, node: Node, ca: Option<Arc<CaBundle>>) -> (Node, Probe) {
        let _permit = self.permits.acquire().await;
        let handshake = Box::pin(self.directly(&node, ca.as_deref()));
        let (handshake, proxy) = tokio::join!(handshake, Box::pin(self.by_proxy(&node)));
        let is_unseen =
            matches!(proxy, Proxy::Unreachable(_) | Proxy::NotAsked(_) | Proxy::NotApplicable);
        match handshake {
            Handshake::NotMade(_) if is_unseen => {}
            Handshake::NotMade(_) => drop(self.only_proxied.fetch_add(1, Ordering::Relaxed)),
            _ => self.only_proxied.store(0, Ordering::Relaxed),
        }
        (node, Probe { handshake, proxy })
    }

    /// Clients dial the first address. If we have no route to it, we try the others.
    async fn directly(&self, node: &Node, ca: Option<&CaBundle>) -> Handshake {
        if self.only_proxied.load(Ordering::Relaxed) >= ONLY_PROXIED_LIMIT {
            return Handshake::NotMade("nodes cannot be reached from here".to_owned());
        }
        let mut first_failure = None;
        for address in kubelet_addresses(node) {
            let seen = match presented_chain(address, None, DEADLINE).await {
                Ok(chain) => self.read(&chain, node, ca),
                Err(Silence::NoCertificate) => Handshake::NoCertificate,
                Err(silence) => {
                    let error = HandshakeError::Silent(address, silence);
                    if error.was_reached() && first_failure.is_none() {
                        return Handshake::Fails(error.to_string());
                    }
                    first_failure.get_or_insert(error.to_string());
                    continue;
                }
            };
            return match first_failure.filter(|why| why.contains("refused")) {
                Some(why) => Handshake::Fails(format!("{why}; it answers only at {address}")),
                None => seen,
            };
        }
        Handshake::NotMade(first_failure.unwrap_or_else(|| HandshakeError::NoAddress.to_string()))
    }

    fn read(&self, chain: &[CertificateDer], node: &Node, ca: Option<&CaBundle>) -> Handshake {
        let leaf = chain.first().and_then(|leaf| Some((leaf, Certificate::from_der(leaf)?)));
        let Some((leaf, certificate)) = leaf else {
            let why = "the handshake shows a certificate that cannot be read";
            return Handshake::Fails(why.into());
        };
        // Verified at a time when it was valid, so that an expired one still shows who signed it.
        let then = Timestamp::now().min(certificate.not_after).max(certificate.not_before);
        let signed_by = match ca.map(|ca| verify(chain, &node.name, ca, then)) {
            Some(Ok(_) | Err(Distrust::NotThisNode(_))) => SignedBy::KubeletCa,
            _ if is_self_signed(&certificate, chain) => SignedBy::Itself,
            Some(Err(distrust)) if !self.is_ca_guessed => SignedBy::Another(distrust.to_string()),
            _ => SignedBy::Unknown,
        };
        // webpki also matches wildcard names.
        let matched = |name: &Name| {
            let name = ServerName::try_from(name.to_string()).ok()?;
            EndEntityCert::try_from(leaf).ok()?.verify_is_valid_for_subject_name(&name).ok()
        };
        let is_valid_for = |name| certificate.names.contains(name) || matched(name).is_some();
        let lacks = node.addresses.iter().filter(|name| !is_valid_for(name)).cloned().collect();
        Handshake::Presents(Box::new(Presented { certificate, signed_by, lacks }))
    }

    async fn by_proxy(&self, node: &Node) -> Proxy {
        if let Some(address) = barred_proxy_target(&node.addresses) {
            return Proxy::NotAsked(format!("its address {address} is never dialled"));
        }
        let first = node.addresses.iter().find_map(Name::as_ip);
        if node.addresses.is_empty() || first.is_some_and(|address| address.is_loopback()) {
            return Proxy::NotApplicable;
        }
        if !self.is_denied.load(Ordering::Relaxed) {
            let path = Resource::NODES.object(None, node.name.as_str()) + "/proxy/healthz";
            let Err(error) = self.api.get(&path, PROXY_DEADLINE).await else { return Proxy::Works };
            if error.kind != Failure::Forbidden || !error.detail.contains("\"nodes/proxy\"") {
                return from_proxy_error(error);
            }
            self.is_denied.store(true, Ordering::Relaxed);
        }
        Proxy::NotAsked("that needs the right to get nodes/proxy".into())
    }
}

/// A self-signing kubelet makes a CA called `HOST-ca@SECONDS`, and presents that too.
fn is_self_signed(leaf: &Certificate, chain: &[CertificateDer]) -> bool {
    let issuer = chain.get(1).and_then(|der| Certificate::from_der(der)?.common_name);
    leaf.issuer.matches(&leaf.identity)
        || issuer.is_some_and(|name| name.contains("-ca@"))
            && leaf.common_name.as_ref().is_some_and(|name| name.contains('@'))
}

/// The API server should not be sent where we would not go ourselves. Unlike us, it tries only
/// one address: as a rule the first.
fn barred_proxy_target(addresses: &[Name]) -> Option<IpAddr> {
    addresses.iter().find_map(Name::as_ip).filter(|address| !may_dial(*address))
}

/// Only the text of Go's error tells what went wrong. An answer that is not known to be the API
/// server's own counts as a failure on its way to the kubelet.
fn from_proxy_error(error: ApiError) -> Proxy {
    let says = |text| error.detail.contains(text);
    let is_refusal = says("Forbidden (user=") || says("Authorization error");
    let is_its_own = says("shutting down") || says("etcdserver");
    match error.kind {
        _ if says("tls: internal error") => Proxy::NoCertificate,
        _ if says("x509:") => Proxy::Distrusts(error.detail),
        // These come from the kubelet itself, and so from behind a finished handshake.
        Failure::Unauthorized => Proxy::Unauthorized("Unauthorized".to_owned()),
        _ if is_refusal => Proxy::Unauthorized(error.detail),
        Failure::Status(_) | Failure::Invalid if !is_its_own => Proxy::Unreachable(error.detail),
        Failure::TimedOut => Proxy::Unreachable("it does not answer the API server in time".into()),
        _ => Proxy::NotAsked(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxys_errors_are_told_apart() {
        let reach = "error trying to reach service:";
        let probe = |kind, detail: &str| from_proxy_error(ApiError::new(kind, "server", detail));
        let failed = |cause| probe(Failure::Status(503), &format!("{reach} {cause}"));
        assert_eq!(failed("remote error: tls: internal error"), Proxy::NoCertificate);
        assert!(matches!(
            failed("x509: certificate signed by unknown authority"),
            Proxy::Distrusts(_)
        ));
        assert!(matches!(failed("dial tcp: connection refused"), Proxy::Unreachable(_)));
        assert!(matches!(probe(Failure::Invalid, "lookup a: no such host"), Proxy::Unreachable(_)));
        assert!(matches!(
            probe(Failure::Forbidden, "Forbidden (user=apiserver, verb=get)"),
            Proxy::Unauthorized(_)
        ));
        assert!(matches!(
            probe(Failure::Status(500), "Authorization error (user=apiserver, verb=get)"),
            Proxy::Unauthorized(_)
        ));
        assert!(matches!(
            probe(Failure::Forbidden, "nodes \"a\" is forbidden"),
            Proxy::NotAsked(_)
        ));
        assert!(matches!(
            probe(Failure::Status(503), "the server is shutting down"),
            Proxy::NotAsked(_)
        ));
    }

    #[test]
    fn a_harmless_second_address_does_not_open_the_proxy_to_the_first() {
        let barred =
            |addresses: [&str; 2]| barred_proxy_target(&addresses.map(|a| a.parse().unwrap()));
        assert_eq!(barred(["169.254.0.1", "192.0.2.1"]), "169.254.0.1".parse().ok());
        assert_eq!(barred(["192.0.2.1", "169.254.0.1"]), None);
    }
}
