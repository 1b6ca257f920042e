//! The slim forms of cluster objects, and the updates and answers that bring them to the engine.

mod host;
mod kubelet;
mod source;

use std::net::IpAddr;
use std::sync::Arc;

use derive_more::From;
use enum_assoc::Assoc;
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use node_approver_proof::token::KeySet;
use node_approver_types::{
    ArcStr, CaBundle, Certificate, DnsName, KeyId, Lifetime, Name, NodeName,
};

pub use crate::code::Kind;
use crate::quarantine::Quarantine;
use crate::record::StoredRecord;
pub(crate) use host::Role;
pub use host::{
    Declaration, HOST_TOKEN_GROUP, Host, HostApi, HostState, JOIN_UNTIL_ANNOTATION, JoinState,
    JoinStatus, JoinUntil, Window,
};
pub use kubelet::{APPROVAL_REASON, Csr, CsrCondition, CsrState, Node, REASON_ANNOTATION};
pub use source::{GATE_NAME, Inventory, Issuer, IssuerKind, Provides, Source, api_and_version};

/// Tells the objects of one source apart: `namespace/name` for hosts in a namespace, else the
/// object's name. Any constant will do where a source has one object.
pub type ObjectKey = ArcStr;

#[derive(Debug, Clone, PartialEq, Eq, Assoc, From)]
#[func(pub(crate) fn as_quarantine(&self) -> Option<&Quarantine>)]
#[func(pub(crate) fn as_bundle(&self) -> Option<&Arc<CaBundle>>)]
#[func(pub(crate) fn egress(&self) -> &[EgressAssignment] { &[] })]
#[func(pub(crate) fn service_ranges(&self) -> &[IpNet] { &[] })]
#[func(pub(crate) fn api_server_cas(&self) -> &[KeyId] { &[] })]
pub enum Object {
    Request(Box<Csr>),
    Node(Box<Node>),
    Record(Box<StoredRecord>),
    #[from(Host)]
    Host(Arc<Host>),
    /// What one HostSubnet (its `egressIPs`) or EgressIP (its `status.items`) assigns.
    #[assoc(egress = _0)]
    Egress(Vec<EgressAssignment>),
    #[assoc(service_ranges = _0)]
    ServiceRanges(Vec<IpNet>),
    ApiServerNames(Vec<Name>),
    ApiServerCertificate(Option<Lifetime>),
    #[assoc(as_bundle = _0)]
    KubeletCa(Arc<CaBundle>),
    #[assoc(as_quarantine = _0)]
    Quarantine(Arc<Quarantine>),
    Token(Arc<BoundToken>),
    /// The keys of the CAs that we trust for the API server.
    #[assoc(api_server_cas = _0)]
    ApiServerCa(Vec<KeyId>),
    #[assoc(as_bundle = _0)]
    ClientCa(Arc<CaBundle>),
    Gate,
}

/// One piece of news from a source.
///
/// A source is *unknown* until its first `Listed`, `Absent` or `Skipped`, and weak witnesses wait
/// for it. So every source must get to one of the three, unless it is in an outage.
#[derive(Debug, Clone, PartialEq, Eq, Assoc)]
#[func(pub fn source(&self) -> &Source { _0 })]
#[func(pub fn source_mut(&mut self) -> &mut Source { _0 })]
pub enum Update {
    /// A full list begins, and its objects follow as `Put`s. An unfinished list is dropped.
    Listing(Source),
    /// The list is complete: it replaces all the source held, and the source is healthy.
    Listed(Source),
    Put(Source, ObjectKey, Object),
    /// The object is gone or out of scope. Unknown keys are fine.
    Remove(Source, ObjectKey),
    /// Its status changes without a list.
    Status(Source, SourceStatus),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum SourceStatus {
    #[default]
    Starting,
    /// It has just been listed, or its watch works again.
    Current,
    /// The API is not installed, or there is nothing to find: empty and healthy.
    Absent,
    /// It may not or cannot be read, for the reason given. If it is [`Skippable`](crate::facts::Skippable),
    /// nothing waits for it and its last list stands. Otherwise this counts as `Failing`.
    /// `HostSubnets` in this state are read on demand.
    Skipped(String),
    /// An outage, with its cause. The last list stands; an unknown source stays unknown.
    Failing(String),
    /// It is in another cluster, for which a command has no kubeconfig.
    Unreachable,
}

/// An egress address that the network plugin has put on a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EgressAssignment {
    pub node: NodeName,
    pub address: IpAddr,
}

/// The bootstrap token that Cluster API made for one Machine. Its secret is not kept.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BoundToken {
    pub inventory: Arc<Inventory>,
    pub namespace: Option<ArcStr>,
    pub machine: ArcStr,
    /// `system:bootstrap:` and the token's ID.
    pub requester: Box<str>,
}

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
