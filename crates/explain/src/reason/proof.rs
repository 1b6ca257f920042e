//! Words for a proof that is missing or does not count. None holds raw text from a request.

use node_approver_core::{MissingProof, WrongIdentity};
use node_approver_proof::{HostKeyError, KEYS_ANNOTATION, ProofError, ProofKind};
use node_approver_types::{clipped, quoted, time};

const WITH_PROOF: &str = "Set `recovery: {withProof: true}`";

/// The message and the remedy.
type Words = (String, String);

/// For a request that may be an impostor's.
fn suspect(message: impl Into<String>, remedy: &str) -> Words {
    let impostor = "If the node did not send this, someone else holds the credential: replace it.";
    (message.into(), format!("{remedy} {impostor}"))
}

pub(super) fn missing(missing: &MissingProof) -> Words {
    use MissingProof::*;
    let any = "Run `node-approver agent` on the host. To join, the host needs keys or a requester; to \
               come back, keys or `recovery: {withProof: true}`.";
    match missing {
        Key(host) => suspect(
            format!("{host} has keys, and the request has no proof by one of them"),
            "Run `node-approver agent` on the host, with --key for an enrolled key. It makes a request of its own.",
        ),
        Unreadable(host, error) => {
            let message = format!("the keys of {host} cannot be read: {error}");
            if let HostKeyError::Undecodable(_) = error {
                return suspect(message, "Correct that value and apply the object again, or delete it.");
            }
            let correct = format!("Correct them, on a Machine in the annotation {KEYS_ANNOTATION}.");
            (message, correct + " `node-approver agent keys` on the host prints them.")
        }
        Requester(host) => suspect(
            format!("{host} has a requester of its own, and the request is not from it"),
            "Have the host ask with its own credential, or set its requester to the one that it has now.",
        ),
        Token(host) => suspect(
            format!("the request is not from the token in the KubeadmConfig of {host}"),
            "Set bindTokens only where each Machine has a KubeadmConfig of its own.",
        ),
        Any => suspect("client.requireProof is on, and the request has no proof", any),
        AskOnly => suspect("the agents' identity may only ask, and the request has no proof that serves here", any),
        Instance(host, cloud) => suspect(
            format!("{host} needs its instance's {cloud} token, and the request has none"),
            &format!("Run `node-approver agent --key {cloud}` on the instance. It makes a request of its own."),
        ),
        LastCertificateIsOff => (
            "the request needs a proof and shows a last certificate, but recovery.withProof is off".into(),
            format!("{WITH_PROOF}."),
        ),
        Answer(_) => (
            "the host's TPM has yet to answer a challenge".into(),
            "The approver sets the challenge, and the agent answers in a second request. If this stays, \
             run `node-approver doctor`.".into(),
        ),
        ProviderId(host) => (
            format!("{host} has no provider ID yet, which shows whether it needs its cloud's token"),
            "Wait for its provisioner. If that sets one only after the join, give the host keys or a requester.".into(),
        ),
        TokenRecoveryIsOff(url) => (
            format!("the request needs a proof and shows a token, but `issuers` does not allow recovery for {}", quoted(url)),
            format!("{WITH_PROOF}; or, if no pod can get such tokens, `recovery: true` on the issuer."),
        ),
        IssuerKeys { url, cause } => {
            let state = cause.as_ref().map_or("being fetched".into(), |it| format!("not known: {}", clipped(it)));
            let remedy = "The approver keeps trying. It must be able to read the issuer's keysFile, or else \
                          to reach the issuer over HTTPS.";
            (format!("the keys of the issuer {} are {state}", quoted(url)), remedy.into())
        }
    }
}

pub(super) fn invalid(error: &ProofError) -> Words {
    let remedy = match error {
        ProofError::Version(_) => "Upgrade the approver to the agent's release.",
        ProofError::OtherCluster => "Give the agent a kubeconfig with the CA of kube-root-ca.crt.",
        ProofError::Time(_) => "Check that the API servers' clocks agree.",
        ProofError::TokenTime => "Check that the clocks of the issuer and the API server agree.",
        ProofError::NoChallenge => "The agent starts over within 17 minutes.",
        _ => "No agent sends such a proof.",
    };
    suspect(error.to_string(), remedy)
}

pub(super) fn wrong_identity(error: &WrongIdentity) -> Words {
    use WrongIdentity::*;
    let message: &str = match error {
        NotEnrolled(key) if key.kind == ProofKind::Oidc => {
            "the token's subject is not enrolled for this node's host"
        }
        NotEnrolled(key) => &format!("the key {key} is not enrolled for this node's host"),
        SharedKey => "several hosts share the key, as cloned images do, so it proves nothing",
        SharedRequester => "several hosts share the requester, so it proves nothing",
        OtherHostsRequester => "the requester is another host's own",
        OtherNode => "the last certificate is another node's",
        EarlierNode => {
            "the last certificate is older than the Node, which was deleted and made again"
        }
        SecondHolder => {
            "the key did not come by the node's join, a recovery or a renewal of its own"
        }
        RotatedOut => "the node has had a newer certificate than the one in the proof",
        NeverUsed => "the node has not been heard from since the certificate in the proof began",
        TooOld(at) => &format!(
            "the last certificate expired at {}, longer ago than history.maxAge",
            time(*at)
        ),
        NotIssued => "the last certificate is not on record, and not from the cluster's client CA",
        UnknownIssuer(url) => &format!("the token's issuer {} is not under `issuers`", quoted(url)),
        UnknownKey(url) => {
            &format!("the token's key is none of those of the issuer {}", quoted(url))
        }
        OtherInstance(id) => {
            &format!("the token is for {}, which is not this node's instance", quoted(id))
        }
        OtherName(id) => &format!("the node's name is none that its cloud gives {}", quoted(id)),
        NoInstance => "the token names no instance of its issuer's cloud",
        NotPinned => "the node's record shows no join with a token of its host's instance",
        MadeAgain => "the instance was made again under the name of the one that joined",
    };
    let remedy = match error {
        NotEnrolled(_) => {
            "Compare `node-approver agent keys` on the host with the keys that it has here."
        }
        SharedKey => {
            "Give each host a key of its own (`ssh-keygen -A` replaces deleted host keys), and enrol that."
        }
        SharedRequester | OtherHostsRequester => "Give each host a credential of its own.",
        UnknownIssuer(_) => "If you know that issuer to be yours, add it to `issuers`.",
        UnknownKey(_) => "If the issuer has a keysFile, bring that up to date.",
        OtherInstance(_) | NoInstance => {
            "Run the agent on the instance in the host's provider ID, and not in a pod."
        }
        OtherName(_) => {
            "Give the node its cloud's host name, or list your own domain under `domains`."
        }
        _ => {
            "Enrol a key of the host and give it to the agent, or have the kubelet ask with a \
              bootstrap token and run `node-approver recover`."
        }
    };
    suspect(message, remedy)
}
