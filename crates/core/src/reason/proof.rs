//! Why a proof of who asks is wanted, or proves nothing. No message holds raw text from a request.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_proof::{HostKey, HostKeyError, KEYS_ANNOTATION, ProofError};
use node_approver_types::key::KeyId;
use node_approver_types::text::time;

use super::Reason;
use crate::model::Host;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MissingProof {
    #[error("{0} has keys, and the request has no proof by one of them")]
    Key(Arc<Host>),
    #[error("the keys of {0} cannot be read: {1}")]
    Unreadable(Arc<Host>, HostKeyError),
    #[error("{0} has a requester of its own, and the request is not from it")]
    Requester(Arc<Host>),
    #[error("the request is not from the token in the KubeadmConfig of {0}")]
    Token(Arc<Host>),
    #[error("client.requireProof is on, and the request has no proof")]
    Any,
    #[error("the agents' identity may only ask, and the request has no proof that serves here")]
    AskOnly,
    #[error(
        "the request needs a proof and shows a last certificate, but recovery.withProof is off"
    )]
    LastCertificateIsOff,
    /// With the endorsement key that is to be challenged.
    #[error("the host's TPM has yet to answer a challenge")]
    Answer(KeyId),
}

/// Why the identity that a proof names is not this node's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WrongIdentity {
    #[error("the key {0} is not enrolled for this node's host")]
    NotEnrolled(HostKey),
    #[error("several hosts share the key, as cloned images do, so it proves nothing")]
    SharedKey,
    #[error("several hosts share the requester, so it proves nothing")]
    SharedRequester,
    #[error("the requester is another host's own")]
    OtherHostsRequester,
    #[error("the last certificate is another node's")]
    OtherNode,
    #[error("the last certificate is older than the Node, which was deleted and made again")]
    EarlierNode,
    #[error("the node has had a newer certificate than the one in the proof")]
    RotatedOut,
    #[error("the node has not been heard from since the certificate in the proof began")]
    NeverUsed,
    #[error("the last certificate expired at {}, longer ago than history.maxAge", time(*.0))]
    TooOld(Timestamp),
    #[error("the last certificate is not on record, and not from the cluster's client CA")]
    NotIssued,
}

const IMPOSTOR: &str =
    "If the node did not send this, someone else holds the credential: replace it.";

impl MissingProof {
    pub(super) fn remedy(&self) -> String {
        let remedy = match self {
            Self::Key(_) => {
                "Run `node-approver agent` on the host, with --key for an enrolled key. It makes a \
                 request of its own."
            }
            Self::Unreadable(..) => {
                return format!(
                    "Correct them, on a Machine in the annotation {KEYS_ANNOTATION}. \
                     `node-approver agent keys` on the host prints them."
                );
            }
            Self::Requester(_) => {
                "Have the host ask with its own credential, or set its requester to the one that \
                 it has now. A node that has joined before can use `node-approver agent` instead."
            }
            Self::Token(_) => {
                "Set bindTokens only where each Machine has a KubeadmConfig of its own. A node \
                 that has joined before needs `node-approver agent`."
            }
            Self::Any | Self::AskOnly => {
                "Run `node-approver agent` on the host. To join, the host needs keys or a \
                 requester; to come back, keys or `recovery: {withProof: true}`."
            }
            Self::LastCertificateIsOff => return "Set `recovery: {withProof: true}`.".into(),
            Self::Answer(_) => {
                return "The approver sets the challenge, and the agent answers in a second \
                        request. If this stays, run `node-approver doctor`."
                    .into();
            }
        };
        format!("{remedy} {IMPOSTOR}")
    }
}

pub(super) fn for_invalid(error: &ProofError) -> String {
    let remedy = match error {
        ProofError::Version(_) => "Upgrade the approver to the agent's release.",
        ProofError::OtherCluster => "Give the agent a kubeconfig with the CA of kube-root-ca.crt.",
        ProofError::Time(_) => "Check that the API servers' clocks agree.",
        ProofError::NoChallenge => "The agent starts over within 17 minutes.",
        _ => "No agent sends such a proof.",
    };
    format!("{remedy} {IMPOSTOR}")
}

impl WrongIdentity {
    pub(super) fn remedy(&self) -> String {
        let remedy = match self {
            Self::NotEnrolled(_) => {
                "Compare `node-approver agent keys` on the host with the keys that it has here."
            }
            Self::SharedKey => {
                "Give each host a key of its own (`ssh-keygen -A` replaces deleted host keys), and \
                 enrol that."
            }
            Self::SharedRequester | Self::OtherHostsRequester => {
                "Give each host a credential of its own."
            }
            Self::OtherNode
            | Self::EarlierNode
            | Self::RotatedOut
            | Self::NeverUsed
            | Self::TooOld(_)
            | Self::NotIssued => {
                "Enrol a key of the host and give it to the agent, or have the kubelet ask with a \
                 bootstrap token and run `node-approver recover`."
            }
        };
        format!("{remedy} {IMPOSTOR}")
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
