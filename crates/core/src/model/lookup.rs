use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::token::KeySet;
use node_approver_types::ArcStr;
use node_approver_types::certificate::Certificate;
use node_approver_types::name::{DnsName, NodeName};

use super::issuer::Issuer;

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
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// No address at all means that the name has no record.
    Dns {
        name: DnsName,
        addresses: Result<Vec<IpAddr>, String>,
    },
    /// A certificate here is verified: valid now, chained to the kubelet CA, and this node's.
    Handshake {
        node: NodeName,
        node_uid: ArcStr,
        certificate: Result<Box<Certificate>, String>,
    },
    /// `None` means that the node has no Lease.
    Heartbeat {
        node: NodeName,
        lease: Result<Option<Heartbeat>, String>,
    },
    HostSubnet {
        node: NodeName,
        egress: Result<Vec<IpAddr>, String>,
    },
    IssuerKeys {
        issuer: Arc<Issuer>,
        keys: Result<KeySet, String>,
    },
}

impl Answer {
    pub fn question(&self) -> Lookup {
        match self {
            Self::Dns { name, .. } => Lookup::Dns(name.clone()),
            Self::Handshake { node, .. } => Lookup::Handshake(node.clone()),
            Self::Heartbeat { node, .. } => Lookup::Heartbeat(node.clone()),
            Self::HostSubnet { node, .. } => Lookup::HostSubnet(node.clone()),
            Self::IssuerKeys { issuer, .. } => Lookup::IssuerKeys(issuer.clone()),
        }
    }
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
