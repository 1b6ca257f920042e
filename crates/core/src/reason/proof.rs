//! Why a proof of who asks is wanted, or does not count for the node.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_proof::{HostKey, HostKeyError};
use node_approver_types::key::KeyId;

use crate::model::Host;

/// What the request lacks. A host here is the one that demands it.
#[derive(Debug, Clone, PartialEq, Eq)]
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
}
