//! The objects that sources hold, and the updates that carry them.

use std::net::IpAddr;
use std::sync::Arc;

use derive_more::From;
use enum_assoc::Assoc;
use ipnet::IpNet;
use node_approver_types::ArcStr;
use node_approver_types::certificate::{CaBundle, Lifetime};
use node_approver_types::key::KeyId;
use node_approver_types::name::{Name, NodeName};

use super::{Csr, Host, Inventory, Node, Source};
use crate::quarantine::Quarantine;
use crate::record::StoredRecord;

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
pub enum Update {
    /// A full list begins, and its objects follow as `Put`s. An unfinished list is dropped.
    Listing(Source),
    /// The list is complete: it replaces all the source held, and the source is healthy.
    Listed(Source),
    Put(Source, ObjectKey, Object),
    /// The object is gone or out of scope. Unknown keys are fine.
    Remove(Source, ObjectKey),
    /// The API is not installed, or there is nothing to find: empty and healthy.
    Absent(Source),
    /// It may not or cannot be read, for the reason given. If it is [`Skippable`](crate::facts::Skippable),
    /// nothing waits for it and its last list stands. Otherwise this counts as `Failing`.
    /// `HostSubnets` in this state are read on demand.
    Skipped(Source, String),
    /// An outage, with its cause. The last list stands; an unknown source stays unknown.
    Failing(Source, String),
    /// The watch works again after `Failing` or `Skipped`, with no need for a list.
    Recovered(Source),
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
