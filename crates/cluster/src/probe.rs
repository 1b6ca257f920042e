//! Whether a kubelet really serves: by a handshake, or else through the API server's node proxy.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use node_approver_core::certificate::CaBundle;
use node_approver_core::diagnose::Probe;
use node_approver_core::model::Node;
use node_approver_core::name::Name;
use tokio::sync::Semaphore;

use crate::api::{Api, ApiError, Failure, Resource};
use crate::handshake::{HandshakeError, Silence, kubelet_certificate, may_dial};

const PROBES_AT_ONCE: usize = 64;
const PROXY_DEADLINE: Duration = Duration::from_secs(5);
/// After this many nodes in a row that only the API server reaches, we stop trying ourselves.
const DETOURS_TO_GIVE_UP: usize = 8;

#[derive(Clone)]
pub struct Prober {
    api: Api,
    room: Arc<Semaphore>,
    detours: Arc<AtomicUsize>,
    is_ca_guessed: bool,
}

impl Prober {
    /// With `is_ca_guessed`, a certificate that the CA does not vouch for is the API server's to judge.
    pub fn new(api: Api, is_ca_guessed: bool) -> Self {
        let room = Arc::new(Semaphore::new(PROBES_AT_ONCE));
        Self { api, room, detours: Arc::default(), is_ca_guessed }
    }

    pub async fn probe(&self, node: &Node, ca: Option<&CaBundle>) -> Probe {
        let _place = self.room.acquire().await;
        if let Some(ca) = ca.filter(|_| self.detours.load(Ordering::Relaxed) < DETOURS_TO_GIVE_UP)
            && let Some(probe) = Box::pin(directly(node, ca)).await
            && !(self.is_ca_guessed && matches!(probe, Probe::Untrusted(_)))
        {
            self.detours.store(0, Ordering::Relaxed);
            return probe;
        }
        if let Some(address) = barred_proxy_target(&node.addresses) {
            return Probe::Unchecked(format!("its address {address} is never dialled"));
        }
        let path = format!("{}/proxy/healthz", Resource::NODES.object(None, node.name.as_str()));
        let probe = Box::pin(self.api.get(&path, PROXY_DEADLINE))
            .await
            .map_or_else(from_proxy_error, |_| Probe::Serves(None));
        if !matches!(probe, Probe::Unreachable(_) | Probe::Unchecked(_)) {
            self.detours.fetch_add(1, Ordering::Relaxed);
        }
        probe
    }
}

/// The API server should not be sent where we would not go ourselves. Unlike us, it tries only
/// one address: as a rule the first.
fn barred_proxy_target(addresses: &[Name]) -> Option<IpAddr> {
    addresses.iter().find_map(Name::as_ip).filter(|address| !may_dial(*address))
}

/// `None` if the kubelet cannot be reached from here.
async fn directly(node: &Node, ca: &CaBundle) -> Option<Probe> {
    match kubelet_certificate(node, ca).await {
        Ok(certificate) => Some(Probe::Serves(Some(Box::new(certificate)))),
        Err(HandshakeError::Silent(_, Silence::NoCertificate)) => Some(Probe::NoCertificate),
        Err(error @ HandshakeError::Untrusted(..)) => Some(Probe::Untrusted(error.to_string())),
        Err(_) => None,
    }
}

/// The proxy tells what went wrong only in Go's words.
fn from_proxy_error(error: ApiError) -> Probe {
    let says = |text| error.detail.contains(text);
    match error.kind {
        _ if says("tls: internal error") => Probe::NoCertificate,
        _ if says("x509:") => {
            Probe::Untrusted(format!("the API server distrusts its certificate: {}", error.detail))
        }
        // These come from the kubelet itself, and so from behind a finished handshake.
        Failure::Unauthorized => Probe::Serves(None),
        Failure::Forbidden if says("Forbidden (user=") => Probe::Serves(None),
        Failure::Status(_) if says("error trying to reach service") => {
            Probe::Unreachable(error.detail)
        }
        Failure::TimedOut => {
            Probe::Unreachable("it does not answer the API server in time".to_owned())
        }
        _ => Probe::Unchecked(format!(
            "it cannot be checked from here, and as for the node proxy, {error}"
        )),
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
        assert_eq!(failed("remote error: tls: internal error"), Probe::NoCertificate);
        assert!(matches!(
            failed("x509: certificate signed by unknown authority"),
            Probe::Untrusted(_)
        ));
        assert!(matches!(failed("dial tcp: connection refused"), Probe::Unreachable(_)));
        assert_eq!(
            probe(Failure::Forbidden, "Forbidden (user=apiserver, verb=get)"),
            Probe::Serves(None)
        );
        assert!(matches!(
            probe(Failure::Forbidden, "nodes \"a\" is forbidden"),
            Probe::Unchecked(_)
        ));
        assert!(matches!(
            probe(Failure::Status(503), "the server is shutting down"),
            Probe::Unchecked(_)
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
