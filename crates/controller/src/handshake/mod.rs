//! Learning a kubelet's certificate from a TLS handshake.
//!
//! The node chooses the address and the port, so nothing is ever sent but the handshake.

mod capture;
mod guard;
#[cfg(test)]
mod tests;
mod verify;

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use node_approver_core::model::Node;
use node_approver_types::certificate::{CaBundle, Certificate};
use node_approver_types::name::Name;

pub use capture::presented_chain;
pub use guard::may_dial;
pub use verify::{Distrust, verify};

pub(crate) const DEADLINE: Duration = Duration::from_secs(3);
/// A Node may list hundreds of addresses.
const ADDRESSES_TRIED: usize = 3;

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
    let mut failure = HandshakeError::NoAddress;
    for address in kubelet_addresses(node) {
        let error = match presented_chain(address, None, DEADLINE).await {
            Ok(chain) => match verify(&chain, &node.name, ca, Timestamp::now()) {
                Ok(certificate) => return Ok(certificate),
                Err(distrust) => HandshakeError::Untrusted(address, distrust),
            },
            Err(silence) => HandshakeError::Silent(address, silence),
        };
        if failure == HandshakeError::NoAddress || (error.was_reached() && !failure.was_reached()) {
            failure = error;
        }
    }
    Err(failure)
}
