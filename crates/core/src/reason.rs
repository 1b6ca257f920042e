//! Why a request is held or refused. One value feeds log, annotation, Event, metric and CLI.

use std::sync::Arc;

use derive_more::From;
use enum_assoc::Assoc;
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use node_approver_proof::{HostKey, HostKeyError, ProofError, ProofKind};
use node_approver_types::{DnsName, KeyId, Name, NodeName};

pub use crate::code::Code;
use crate::record::{Grant, RecordError};
use crate::{Host, ShapeError, Source};

/// Rules are numbered from 1, in the order of the configuration.
pub type RuleNumber = usize;

#[derive(Debug, Clone, PartialEq, Eq, Assoc, From)]
#[func(pub fn code(&self) -> Code)]
#[func(pub fn name(&self) -> Option<&Name>)]
#[func(pub(crate) fn is_final(&self) -> bool { false })]
pub enum Reason {
    #[assoc(code = _0.code())]
    Malformed(ShapeError),
    #[assoc(code = Code::LifetimeTooLong)]
    LifetimeTooLong { asked: SignedDuration, limit: SignedDuration },
    #[assoc(code = Code::WrongRequester)]
    NotABootstrapper { username: Box<str> },
    #[assoc(code = Code::WrongRequester)]
    NotTheNode { username: Box<str>, node: NodeName },
    /// A source that the verdict needs has not been listed.
    #[assoc(code = Code::SourceUnknown)]
    #[from]
    SourceUnknown(Source),
    #[assoc(code = Code::NoHost)]
    NoHost { node: NodeName, asked: Timestamp },
    /// `host` would bear the node's name if `domain` were under `domains`.
    #[assoc(code = Code::NearMatch)]
    NearHost { node: NodeName, host: Arc<Host>, domain: Box<str> },
    /// `host` would bear the node's name under `matchMachineName`.
    #[assoc(code = Code::NearMatch)]
    NearMachineName { node: NodeName, host: Arc<Host> },
    #[assoc(code = Code::AmbiguousHost)]
    AmbiguousHost { node: NodeName, hosts: Vec<Arc<Host>> },
    #[assoc(code = Code::HostNotLive)]
    HostNotLive { host: Arc<Host> },
    #[assoc(code = Code::HostAlreadyJoined)]
    HostHasNode { host: Arc<Host>, node: NodeName },
    /// The host is linked to a Node that has been deleted.
    #[assoc(code = Code::HostAlreadyJoined)]
    HostHadNode { host: Arc<Host>, node: NodeName, asked: Timestamp },
    /// A DeclaredHost has had its one machine.
    #[assoc(code = Code::HostAlreadyJoined)]
    HostUsed { host: Arc<Host>, joined: Timestamp },
    /// Another key has been approved under the same permission, `at` this time. This request
    /// `may_follow` after a minute, if that key is still unused then.
    #[assoc(code = Code::HostAlreadyJoined)]
    Spent { host: Option<Arc<Host>>, at: Timestamp, may_follow: bool },
    /// `closed` is `None` for a declared host without `joinUntil`.
    #[assoc(code = Code::JoinWindowClosed)]
    JoinWindowClosed { host: Arc<Host>, asked: Timestamp, closed: Option<Timestamp> },
    #[assoc(code = Code::RequestPredatesHost)]
    RequestPredatesHost { host: Arc<Host>, asked: Timestamp, created: Timestamp },
    /// A host that has joined before takes only requests from after it was reopened.
    #[assoc(code = Code::RequestPredatesHost)]
    RequestPredatesWindow { host: Arc<Host>, asked: Timestamp, opened: Timestamp },
    /// The Node is heartbeating, or not yet known to be silent.
    #[assoc(code = Code::NodeExists)]
    NodeExists { node: NodeName },
    #[assoc(code = Code::NodeLockedOut)]
    NodeLockedOut { node: NodeName, obstacle: RecoveryObstacle },
    #[assoc(code = Code::RecordUnusable)]
    RecordUnusable { node: NodeName, error: RecordError },
    /// Something about one of the names in a serving request.
    #[assoc(code = _objection.code(), name = _name, is_final = _objection.is_final())]
    Name { node: NodeName, name: Name, objection: Objection },
    /// It could pass, but the kubelet has given up on this request.
    #[assoc(code = Code::RequestAbandoned)]
    Abandoned,
    /// `client.pausedBecause` is set, to this.
    #[assoc(code = Code::JoinsPaused)]
    JoinsPaused(Arc<str>),
    #[assoc(code = _0.code())]
    #[from]
    ProofRequired(MissingProof),
    #[assoc(code = Code::ProofInvalid)]
    #[from]
    ProofInvalid(ProofError),
    #[assoc(code = Code::ProofInvalid)]
    #[from]
    WrongIdentity(WrongIdentity),
    #[assoc(code = Code::Quarantined)]
    Quarantined(NodeName),
    #[assoc(code = Code::Quarantined)]
    AskedBeforeLift(NodeName),
    /// The node held this key before its quarantine was lifted.
    #[assoc(code = Code::Quarantined)]
    VoidKey(NodeName),
    #[assoc(code = _1.code())]
    RenewalDenied(NodeName, RenewalBar),
}

/// Why a node's own renewal is denied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Assoc)]
#[func(fn code(&self) -> Code { Code::RenewalDenied })]
pub enum RenewalBar {
    NoNode,
    #[assoc(code = Code::Quarantined)]
    Quarantine,
    BeforeLift,
    BeforeRecovery,
    /// A later join, or an operator's word, has made another key the node's.
    Disowned,
    /// Both its Node and its host were removed.
    Removed,
}

/// Why a name has no witness. It is final if nothing that the cluster does could change it.
/// A rival is another Node that stands in the way.
#[derive(Debug, Clone, PartialEq, Eq, Assoc)]
#[func(fn code(&self) -> Code)]
#[func(pub fn rival(&self) -> Option<&NodeName>)]
#[func(fn is_final(&self) -> bool { false })]
pub enum Objection {
    /// It belongs to a Service.
    #[assoc(code = Code::ProtectedName, is_final = true)]
    Protected,
    /// It could be a Service's address.
    #[assoc(code = Code::ProtectedName, is_final = true)]
    InServiceRange(IpNet),
    /// No rule could ever allow it, and the policy is to refuse such names.
    #[assoc(code = Code::NameNotAllowed, is_final = true)]
    NotAllowed,
    #[assoc(code = Code::NameTaken, rival = _0)]
    NameOfNode(NodeName),
    #[assoc(code = Code::NameTaken, rival = _0)]
    UsedByNode(NodeName),
    #[assoc(code = Code::NameTaken)]
    OnAnotherHost(Arc<Host>),
    #[assoc(code = Code::NameTaken)]
    EgressOfNode(NodeName),
    #[assoc(code = Code::NameContested, rival = _with)]
    Contested { with: NodeName },
    #[assoc(code = Code::ApiEndpointName)]
    ApiEndpoint { rule: RuleNumber },
    /// It is on the API server's certificate, and the Machine that has it is a worker.
    #[assoc(code = Code::ApiEndpointName)]
    WorkerWithApiName { host: Arc<Host> },
    #[assoc(code = Code::NameNotListed)]
    NotListed { rule: RuleNumber },
    #[assoc(code = Code::RuleNeedsHost)]
    RuleNeedsHost { rule: RuleNumber },
    /// The look-up is under way, or it failed.
    #[assoc(code = Code::DnsUnanswered)]
    DnsUnanswered { rule: RuleNumber, query: DnsName, failed: bool },
    #[assoc(code = Code::DnsUnanswered)]
    TooManyLookups { rule: RuleNumber, limit: usize },
    #[assoc(code = Code::DnsMismatch)]
    DnsMismatch { rule: RuleNumber },
    #[assoc(code = Code::NearMatch)]
    NearMatch { host: Arc<Host>, domain: Box<str> },
    #[assoc(code = Code::GrantEnded)]
    GrantEnded(Grant),
    #[assoc(code = Code::HistoryExpired)]
    HistoryExpired { expired: Timestamp },
    #[assoc(code = Code::HostHasNoAddresses)]
    HostHasNoAddresses { host: Arc<Host> },
    /// `rule` is the first that matches the node, and does not allow the name either.
    #[assoc(code = Code::NameNotOnHost)]
    NotOnHost { host: Arc<Host>, rule: Option<RuleNumber> },
    #[assoc(code = Code::NoWitness)]
    NoWitness { rule: Option<RuleNumber> },
}

/// Why a locked-out node is not let back in.
#[derive(Debug, Clone, PartialEq, Eq, From)]
pub enum RecoveryObstacle {
    NotAutomatic,
    WindowClosed(Timestamp),
    NoClientRecord,
    ClientNotExpired(Timestamp),
    HeartbeatAfterExpiry(Timestamp),
    HeartbeatUnknown,
    /// There is a second holder, and nothing shows which is the node.
    Disputed,
    /// What would hold a join too.
    #[from(Reason)]
    Other(Box<Reason>),
}

impl Reason {
    /// Whether it says only that we have yet to look.
    pub fn is_provisional(&self) -> bool {
        matches!(
            self,
            Self::SourceUnknown(_)
                | Self::ProofRequired(MissingProof::IssuerKeys { cause: None, .. })
                | Self::Name { objection: Objection::DnsUnanswered { failed: false, .. }, .. }
        )
    }

    /// The name that it is about, if a person's confirmation could stand in for the missing witness.
    pub fn confirmable_name(&self) -> Option<&Name> {
        let is_anothers = matches!(self.code(), Code::NameTaken | Code::NameContested);
        self.name().filter(|_| !self.is_final() && !is_anothers)
    }
}

/// What the request lacks. A host here is the one that demands it.
#[derive(Debug, Clone, PartialEq, Eq, Assoc)]
#[func(fn code(&self) -> Code { Code::ProofRequired })]
pub enum MissingProof {
    Key(Arc<Host>),
    Unreadable(Arc<Host>, HostKeyError),
    Requester(Arc<Host>),
    Token(Arc<Host>),
    /// Any proof, under `client.requireProof`.
    Any,
    /// Any proof, since the request is from the agents' identity.
    AskOnly,
    LastCertificateIsOff,
    /// With the endorsement key that is to be challenged.
    Answer(KeyId),
    /// A token of the host's instance, from this cloud.
    Instance(Arc<Host>, ProofKind),
    /// The host has none yet, so we cannot tell whether it needs a token.
    ProviderId(Arc<Host>),
    /// With the issuer that the token names.
    TokenRecoveryIsOff(String),
    /// Without a cause, they are being fetched.
    #[assoc(code = Code::IssuerUnavailable)]
    IssuerKeys {
        url: String,
        cause: Option<String>,
    },
}

/// Why the identity that a proof names is not this node's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WrongIdentity {
    NotEnrolled(HostKey),
    SharedKey,
    SharedRequester,
    OtherHostsRequester,
    OtherNode,
    /// The certificate is from before the Node was deleted and made again.
    EarlierNode,
    /// The key is not of the node's lineage.
    SecondHolder,
    RotatedOut,
    NeverUsed,
    TooOld(Timestamp),
    /// The certificate is neither on record nor from the cluster's client CA.
    NotIssued,
    /// Each of these four has text from the token: its issuer, or its instance's provider ID.
    UnknownIssuer(String),
    UnknownKey(String),
    OtherInstance(Box<str>),
    /// The node's name is none that the cloud gives the instance.
    OtherName(Box<str>),
    NoInstance,
    /// The node's join has proved no instance that its host has today.
    NotPinned,
    /// The instance has only the name of the one that has joined.
    MadeAgain,
}
