//! Why a request is held or refused. One value feeds log, annotation, Event, metric and CLI.

mod code;
pub(crate) mod hint;
mod proof;

use std::sync::Arc;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use node_approver_proof::ProofError;
use node_approver_types::name::{DnsName, Name, NodeName};

use crate::model::{Host, Source};
use crate::record::{Grant, RecordError};
use crate::request::ShapeError;

pub use code::Code;

pub use proof::{MissingProof, WrongIdentity};

/// Rules are numbered from 1, in the order of the configuration.
pub type RuleNumber = usize;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    Malformed(ShapeError),
    LifetimeTooLong {
        asked: SignedDuration,
        limit: SignedDuration,
    },
    NotABootstrapper {
        username: Box<str>,
    },
    NotTheNode {
        username: Box<str>,
        node: NodeName,
    },
    /// A source that the verdict needs has not been listed.
    SourceUnknown(Source),
    NoHost {
        node: NodeName,
        asked: Timestamp,
    },
    /// `host` would bear the node's name if `domain` were under `domains`.
    NearHost {
        node: NodeName,
        host: Arc<Host>,
        domain: Box<str>,
    },
    /// `host` would bear the node's name under `matchMachineName`.
    NearMachineName {
        node: NodeName,
        host: Arc<Host>,
    },
    AmbiguousHost {
        node: NodeName,
        hosts: Vec<Arc<Host>>,
    },
    HostNotLive {
        host: Arc<Host>,
    },
    HostHasNode {
        host: Arc<Host>,
        node: NodeName,
    },
    /// The host is linked to a Node that has been deleted.
    HostHadNode {
        host: Arc<Host>,
        node: NodeName,
        asked: Timestamp,
    },
    /// `closed` is `None` for a declared host without `joinUntil`.
    JoinWindowClosed {
        host: Arc<Host>,
        asked: Timestamp,
        closed: Option<Timestamp>,
    },
    RequestPredatesHost {
        host: Arc<Host>,
        asked: Timestamp,
        created: Timestamp,
    },
    /// The Node is heartbeating, or not yet known to be silent.
    NodeExists {
        node: NodeName,
    },
    NodeLockedOut {
        node: NodeName,
        obstacle: RecoveryObstacle,
    },
    RecordUnusable {
        node: NodeName,
        error: RecordError,
    },
    /// Something about one of the names in a serving request.
    Name {
        node: NodeName,
        name: Name,
        objection: Objection,
    },
    /// It could join, but the kubelet has given up on this request.
    Abandoned,
    /// `client.pausedBecause` is set, to this.
    JoinsPaused(Arc<str>),
    ProofRequired(MissingProof),
    ProofInvalid(ProofError),
    WrongIdentity(WrongIdentity),
    Quarantined(NodeName, QuarantineHold),
    /// A DeclaredHost has had its one machine.
    HostUsed {
        host: Arc<Host>,
        joined: Timestamp,
    },
    /// A host that has joined before takes only requests from after it was reopened.
    RequestPredatesWindow {
        host: Arc<Host>,
        asked: Timestamp,
        opened: Timestamp,
    },
    /// Another key has been approved for this join, and its Node is yet to come.
    WindowSpent {
        host: Option<Arc<Host>>,
        spent: Spent,
    },
    RenewalDenied(NodeName, RenewalBar),
}

/// That a permission has been spent on another key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Spent {
    pub at: Timestamp,
    /// Whether this request passes after a minute, if that key is still unused then.
    pub may_follow: bool,
}

/// Why a node's own renewal is denied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RenewalBar {
    NoNode,
    Quarantine,
    BeforeLift,
    BeforeRecovery,
    /// A later join, or an operator's word, has made another key the node's.
    Disowned,
    /// Both its Node and its host were removed.
    Removed,
}

/// Why a name has no witness.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Objection {
    /// It belongs to a Service.
    Protected,
    /// No rule could ever allow it, and the policy is to refuse such names.
    NotAllowed,
    Taken(Owner),
    Contested {
        with: NodeName,
    },
    ApiEndpoint {
        rule: RuleNumber,
    },
    NotListed {
        rule: RuleNumber,
    },
    RuleNeedsHost {
        rule: RuleNumber,
    },
    /// The look-up is under way, or it failed.
    DnsUnanswered {
        rule: RuleNumber,
        query: DnsName,
        failed: bool,
    },
    DnsMismatch {
        rule: RuleNumber,
    },
    TooManyLookups {
        rule: RuleNumber,
        limit: usize,
    },
    NearMatch {
        host: Arc<Host>,
        domain: Box<str>,
    },
    GrantEnded(Grant),
    HistoryExpired {
        expired: Timestamp,
    },
    HostHasNoAddresses {
        host: Arc<Host>,
    },
    /// `rule` is the first that matches the node, and does not allow the name either.
    NotOnHost {
        host: Arc<Host>,
        rule: Option<RuleNumber>,
    },
    NoWitness {
        rule: Option<RuleNumber>,
    },
    /// It is on the API server's certificate, and the Machine that has it is a worker.
    WorkerWithApiName {
        host: Arc<Host>,
    },
    /// It could be a Service's address.
    InServiceRange(IpNet),
}

/// How a quarantine holds a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QuarantineHold {
    Stands,
    AskedBeforeLift,
    /// The node held this key before the quarantine was lifted.
    VoidKey,
}

/// Who has a name that another node asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Owner {
    NodeNamedSo(NodeName),
    NodeUsingIt(NodeName),
    Host(Arc<Host>),
    Egress(NodeName),
}

/// Why a locked-out node is not let back in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RecoveryObstacle {
    NotAutomatic,
    WindowClosed {
        closed: Timestamp,
    },
    SourceUnknown(Source),
    NoClientRecord,
    ClientNotExpired {
        expires: Timestamp,
    },
    HeartbeatAfterExpiry {
        expired: Timestamp,
    },
    HeartbeatUnknown,
    HostNotLive(Arc<Host>),
    /// The kubelet has given up on this request.
    Abandoned,
    Spent(Spent),
    /// There is a second holder, and nothing shows which is the node.
    Disputed,
}

impl Reason {
    pub fn code(&self) -> Code {
        match self {
            Self::Malformed(
                ShapeError::TooLarge(_)
                | ShapeError::TooManyNames(_)
                | ShapeError::LongObjectName(_)
                | ShapeError::LargeMetadata,
            ) => Code::RequestTooLarge,
            Self::Malformed(ShapeError::Usages { .. }) => Code::WrongUsages,
            Self::Malformed(ShapeError::ShortRsaKey(_) | ShapeError::UnknownKey) => Code::WeakKey,
            Self::Malformed(_) => Code::MalformedRequest,
            Self::LifetimeTooLong { .. } => Code::LifetimeTooLong,
            Self::NotABootstrapper { .. } | Self::NotTheNode { .. } => Code::WrongRequester,
            Self::SourceUnknown(_) => Code::SourceUnknown,
            Self::NoHost { .. } => Code::NoHost,
            Self::NearHost { .. } | Self::NearMachineName { .. } => Code::NearMatch,
            Self::AmbiguousHost { .. } => Code::AmbiguousHost,
            Self::HostNotLive { .. } => Code::HostNotLive,
            Self::HostHasNode { .. } | Self::HostHadNode { .. } => Code::HostAlreadyJoined,
            Self::JoinWindowClosed { .. } => Code::JoinWindowClosed,
            Self::RequestPredatesHost { .. } | Self::RequestPredatesWindow { .. } => {
                Code::RequestPredatesHost
            }
            Self::NodeExists { .. } => Code::NodeExists,
            Self::NodeLockedOut { .. } => Code::NodeLockedOut,
            Self::RecordUnusable { .. } => Code::RecordUnusable,
            Self::Name { objection, .. } => objection.code(),
            Self::Abandoned => Code::RequestAbandoned,
            Self::JoinsPaused(_) => Code::JoinsPaused,
            Self::Quarantined(..) | Self::RenewalDenied(_, RenewalBar::Quarantine) => {
                Code::Quarantined
            }
            Self::RenewalDenied(..) => Code::RenewalDenied,
            Self::HostUsed { .. } | Self::WindowSpent { .. } => Code::HostAlreadyJoined,
            Self::ProofRequired(MissingProof::IssuerKeys { .. }) => Code::IssuerUnavailable,
            Self::ProofRequired(_) => Code::ProofRequired,
            Self::ProofInvalid(_) | Self::WrongIdentity(_) => Code::ProofInvalid,
        }
    }

    /// Whether it says only that we have yet to look.
    pub fn is_provisional(&self) -> bool {
        matches!(
            self,
            Self::SourceUnknown(_)
                | Self::ProofRequired(MissingProof::IssuerKeys { cause: None, .. })
                | Self::Name { objection: Objection::DnsUnanswered { failed: false, .. }, .. }
        )
    }

    /// The requested name it is about, if it is about one.
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Name { name, .. } => Some(name),
            _ => None,
        }
    }
}

impl From<WrongIdentity> for Reason {
    fn from(error: WrongIdentity) -> Self {
        Self::WrongIdentity(error)
    }
}

impl From<MissingProof> for Reason {
    fn from(missing: MissingProof) -> Self {
        Self::ProofRequired(missing)
    }
}

impl From<ProofError> for Reason {
    fn from(error: ProofError) -> Self {
        Self::ProofInvalid(error)
    }
}

impl Objection {
    fn code(&self) -> Code {
        match self {
            Self::Protected | Self::InServiceRange(_) => Code::ProtectedName,
            Self::NotAllowed => Code::NameNotAllowed,
            Self::Taken(_) => Code::NameTaken,
            Self::Contested { .. } => Code::NameContested,
            Self::ApiEndpoint { .. } | Self::WorkerWithApiName { .. } => Code::ApiEndpointName,
            Self::NotListed { .. } => Code::NameNotListed,
            Self::RuleNeedsHost { .. } => Code::RuleNeedsHost,
            Self::DnsUnanswered { .. } | Self::TooManyLookups { .. } => Code::DnsUnanswered,
            Self::DnsMismatch { .. } => Code::DnsMismatch,
            Self::NearMatch { .. } => Code::NearMatch,
            Self::GrantEnded(_) => Code::GrantEnded,
            Self::HistoryExpired { .. } => Code::HistoryExpired,
            Self::HostHasNoAddresses { .. } => Code::HostHasNoAddresses,
            Self::NotOnHost { .. } => Code::NameNotOnHost,
            Self::NoWitness { .. } => Code::NoWitness,
        }
    }

    /// The other Node that stands in the way.
    pub fn rival(&self) -> Option<&NodeName> {
        match self {
            Self::Taken(Owner::NodeNamedSo(other) | Owner::NodeUsingIt(other))
            | Self::Contested { with: other } => Some(other),
            _ => None,
        }
    }

    /// Whether a person's confirmation could stand in for the missing witness.
    pub fn can_be_confirmed(&self) -> bool {
        !matches!(
            self,
            Self::Protected
                | Self::InServiceRange(_)
                | Self::NotAllowed
                | Self::Taken(_)
                | Self::Contested { .. }
        )
    }
}
