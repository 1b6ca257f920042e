//! Why a proof of who asks is wanted, or does not count for the node.

use std::sync::Arc;

use enum_assoc::Assoc;
use jiff::Timestamp;
use node_approver_proof::{HostKey, HostKeyError, ProofKind};
use node_approver_types::key::KeyId;

use crate::code::Code;
use crate::model::Host;

/// What the request lacks. A host here is the one that demands it.
#[derive(Debug, Clone, PartialEq, Eq, Assoc)]
#[func(pub(super) fn code(&self) -> Code { Code::ProofRequired })]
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
