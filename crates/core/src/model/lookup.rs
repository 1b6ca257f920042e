use std::net::IpAddr;
use std::sync::Arc;

use enum_assoc::Assoc;
use jiff::{SignedDuration, Timestamp};
use node_approver_proof::token::KeySet;
use node_approver_types::ArcStr;
use node_approver_types::certificate::Certificate;
use node_approver_types::name::{DnsName, NodeName};

use super::entries::Issuer;

/// Something a verdict wants to know that cannot be watched.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Lookup {
    Dns(DnsName),
    /// The certificate that the node's kubelet presents.
    Handshake(NodeName),
    /// The node's Lease in `kube-node-lease`.
    Heartbeat(NodeName),
    /// The node's HostSubnet, where those may be read but not watched.
    HostSubnet(NodeName),
    IssuerKeys(Arc<Issuer>),
}

/// The outcome of a [`Lookup`]. An error is a phrase for the operator.
#[derive(Debug, Clone, PartialEq, Eq, Assoc)]
#[func(pub fn question(&self) -> Lookup)]
pub enum Answer {
    /// No address at all means that the name has no record.
    #[assoc(question = Lookup::Dns(_name.clone()))]
    Dns { name: DnsName, addresses: Result<Vec<IpAddr>, String> },
    /// A certificate here is verified: valid now, chained to the kubelet CA, and this node's.
    #[assoc(question = Lookup::Handshake(_node.clone()))]
    Handshake { node: NodeName, node_uid: ArcStr, certificate: Result<Box<Certificate>, String> },
    /// `None` means that the node has no Lease.
    #[assoc(question = Lookup::Heartbeat(_node.clone()))]
    Heartbeat { node: NodeName, lease: Result<Option<Heartbeat>, String> },
    #[assoc(question = Lookup::HostSubnet(_node.clone()))]
    HostSubnet { node: NodeName, egress: Result<Vec<IpAddr>, String> },
    #[assoc(question = Lookup::IssuerKeys(_issuer.clone()))]
    IssuerKeys { issuer: Arc<Issuer>, keys: Result<KeySet, String> },
}

/// A node's Lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heartbeat {
    /// By the node's clock.
    pub renewed: Timestamp,
    /// By the API server's clock, if the managed fields say.
    pub stamp: Option<Timestamp>,
    /// `leaseDurationSeconds`: a node silent for longer counts as gone.
    pub duration: SignedDuration,
}
