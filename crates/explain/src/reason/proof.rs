//! Words for a proof that is missing or does not count. None holds raw text from a request.

use node_approver_core::reason::{MissingProof, WrongIdentity};
use node_approver_proof::{KEYS_ANNOTATION, ProofError, ProofKind};
use node_approver_types::text::{clipped, quoted, time};

use crate::wording::Explain;

const IMPOSTOR: &str =
    "If the node did not send this, someone else holds the credential: replace it.";

impl Explain for MissingProof {
    fn message(&self) -> String {
        match self {
            Self::Key(host) => format!("{host} has keys, and the request has no proof by one of them"),
            Self::Unreadable(host, error) => format!("the keys of {host} cannot be read: {error}"),
            Self::Requester(host) => format!("{host} has a requester of its own, and the request is not from it"),
            Self::Token(host) => format!("the request is not from the token in the KubeadmConfig of {host}"),
            Self::Any => "client.requireProof is on, and the request has no proof".into(),
            Self::AskOnly => "the agents' identity may only ask, and the request has no proof that serves here".into(),
            Self::LastCertificateIsOff => "the request needs a proof and shows a last certificate, but recovery.withProof is off".into(),
            Self::Answer(_) => "the host's TPM has yet to answer a challenge".into(),
            Self::Instance(host, cloud) => format!("{host} needs its instance's {cloud} token, and the request has none"),
            Self::ProviderId(host) => format!("{host} has no provider ID yet, which shows whether it needs its cloud's token"),
            Self::TokenRecoveryIsOff(url) => format!("the request needs a proof and shows a token, but `issuers` does not allow recovery for {}", quoted(url)),
            Self::IssuerKeys { url, cause: None } => format!("the keys of the issuer {} are being fetched", quoted(url)),
            Self::IssuerKeys { url, cause: Some(cause) } => format!("the keys of the issuer {} are not known: {}", quoted(url), clipped(cause)),
        }
    }

    fn remedy(&self) -> String {
        let remedy = match self {
            Self::Key(_) => {
                "Run `node-approver agent` on the host, with --key for an enrolled key. It makes a \
                 request of its own."
            }
            Self::Unreadable(_, node_approver_proof::HostKeyError::Undecodable(_)) => {
                "Correct that value and apply the object again, or delete it."
            }
            Self::Unreadable(..) => {
                return format!(
                    "Correct them, on a Machine in the annotation {KEYS_ANNOTATION}. \
                     `node-approver agent keys` on the host prints them."
                );
            }
            Self::Requester(_) => {
                "Have the host ask with its own credential, or set its requester to the one that \
                 it has now."
            }
            Self::Token(_) => {
                "Set bindTokens only where each Machine has a KubeadmConfig of its own."
            }
            Self::Any | Self::AskOnly => {
                "Run `node-approver agent` on the host. To join, the host needs keys or a \
                 requester; to come back, keys or `recovery: {withProof: true}`."
            }
            Self::LastCertificateIsOff => return "Set `recovery: {withProof: true}`.".into(),
            Self::Instance(_, cloud) => &format!(
                "Run `node-approver agent --key {cloud}` on the instance. It makes a request of its own."
            ),
            Self::ProviderId(_) => {
                return "Wait for its provisioner. If that sets one only after the join, give the host keys or a requester.".into();
            }
            Self::TokenRecoveryIsOff(_) => {
                return "Set `recovery: {withProof: true}`; or, if no pod can get such tokens, `recovery: true` on the issuer.".into();
            }
            Self::IssuerKeys { .. } => {
                return "The approver keeps trying. It must be able to read the issuer's keysFile, or else to reach the issuer over HTTPS.".into();
            }
            Self::Answer(_) => {
                return "The approver sets the challenge, and the agent answers in a second \
                        request. If this stays, run `node-approver doctor`."
                    .into();
            }
        };
        format!("{remedy} {IMPOSTOR}")
    }
}

impl Explain for ProofError {
    fn message(&self) -> String {
        self.to_string()
    }

    fn remedy(&self) -> String {
        let remedy = match self {
            Self::Version(_) => "Upgrade the approver to the agent's release.",
            Self::OtherCluster => "Give the agent a kubeconfig with the CA of kube-root-ca.crt.",
            Self::Time(_) => "Check that the API servers' clocks agree.",
            Self::TokenTime => "Check that the clocks of the issuer and the API server agree.",
            Self::NoChallenge => "The agent starts over within 17 minutes.",
            _ => "No agent sends such a proof.",
        };
        format!("{remedy} {IMPOSTOR}")
    }
}

impl Explain for WrongIdentity {
    fn message(&self) -> String {
        match self {
            Self::NotEnrolled(key) if key.kind == ProofKind::Oidc => {
                "the token's subject is not enrolled for this node's host".into()
            }
            Self::NotEnrolled(key) => format!("the key {key} is not enrolled for this node's host"),
            Self::SharedKey => {
                "several hosts share the key, as cloned images do, so it proves nothing".into()
            }
            Self::SharedRequester => {
                "several hosts share the requester, so it proves nothing".into()
            }
            Self::OtherHostsRequester => "the requester is another host's own".into(),
            Self::OtherNode => "the last certificate is another node's".into(),
            Self::EarlierNode => {
                "the last certificate is older than the Node, which was deleted and made again"
                    .into()
            }
            Self::SecondHolder => {
                "the key did not come by the node's join, a recovery or a renewal of its own".into()
            }
            Self::RotatedOut => {
                "the node has had a newer certificate than the one in the proof".into()
            }
            Self::NeverUsed => {
                "the node has not been heard from since the certificate in the proof began".into()
            }
            Self::TooOld(at) => format!(
                "the last certificate expired at {}, longer ago than history.maxAge",
                time(*at)
            ),
            Self::NotIssued => {
                "the last certificate is not on record, and not from the cluster's client CA".into()
            }
            Self::UnknownIssuer(url) => {
                format!("the token's issuer {} is not under `issuers`", quoted(url))
            }
            Self::UnknownKey(url) => {
                format!("the token's key is none of those of the issuer {}", quoted(url))
            }
            Self::OtherInstance(id) => {
                format!("the token is for {}, which is not this node's instance", quoted(id))
            }
            Self::OtherName(id) => {
                format!("the node's name is none that its cloud gives {}", quoted(id))
            }
            Self::NoInstance => "the token names no instance of its issuer's cloud".into(),
            Self::NotPinned => {
                "the node's record shows no join with a token of its host's instance".into()
            }
            Self::MadeAgain => {
                "the instance was made again under the name of the one that joined".into()
            }
        }
    }

    fn remedy(&self) -> String {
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
            Self::UnknownIssuer(_) => "If you know that issuer to be yours, add it to `issuers`.",
            Self::UnknownKey(_) => "If the issuer has a keysFile, bring that up to date.",
            Self::OtherInstance(_) | Self::NoInstance => {
                "Run the agent on the instance in the host's provider ID, and not in a pod."
            }
            Self::OtherName(_) => {
                "Give the node its cloud's host name, or list your own domain under `domains`."
            }
            Self::NotPinned
            | Self::MadeAgain
            | Self::OtherNode
            | Self::EarlierNode
            | Self::SecondHolder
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
