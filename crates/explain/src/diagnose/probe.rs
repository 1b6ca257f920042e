//! The raw results of probing a kubelet's port.

use node_approver_core::model::Node;
use node_approver_types::certificate::Certificate;
use node_approver_types::name::Name;

/// A kubelet as we see it directly, and as the API server does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Probe {
    pub handshake: Handshake,
    pub proxy: Proxy,
}

/// The result of our own TLS handshake with the kubelet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Handshake {
    Presents(Box<Presented>),
    NoCertificate,
    /// Something answers at the address that clients dial, and it is no working kubelet.
    Fails(String),
    /// We cannot reach the node from here. Its clients may still be able to.
    NotMade(String),
}

/// The certificate that a kubelet has presented.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Presented {
    pub certificate: Certificate,
    pub signed_by: SignedBy,
    /// The Node's addresses that the certificate is not valid for.
    pub lacks: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SignedBy {
    KubeletCa,
    Itself,
    /// With the rest of the sentence "a certificate that ...".
    Another(String),
    /// The kubelet CA is not known.
    Unknown,
}

/// The result of getting the kubelet's `/healthz` through the API server's node proxy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Proxy {
    Works,
    /// The kubelet does not accept the API server's credential.
    Unauthorized(String),
    NoCertificate,
    /// The API server does not accept the kubelet's certificate.
    Distrusts(String),
    Unreachable(String),
    NotAsked(String),
    /// The Node has no address, or a loopback address, which the proxy refuses.
    NotApplicable,
}

impl Probe {
    /// Stands for a probe that was not made, for this reason.
    pub fn skipped(why: &str) -> Self {
        Self { handshake: Handshake::NotMade(why.to_owned()), proxy: Proxy::NotApplicable }
    }

    pub fn presented(&self) -> Option<&Presented> {
        match &self.handshake {
            Handshake::Presents(presented) => Some(presented),
            _ => None,
        }
    }
}

/// The address that clients dial: kubeadm, OpenShift and metrics-server all prefer the InternalIP.
pub(super) fn dialled(node: &Node) -> Option<&Name> {
    node.addresses.iter().find(|name| name.as_ip().is_some()).or(node.addresses.first())
}
