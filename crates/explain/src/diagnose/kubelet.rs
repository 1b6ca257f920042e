//! Whether the API server and metrics-server can reach and verify a kubelet where they dial it.
//!
//! Unlike for history, the subject does not matter here: clients only check the names.

use jiff::Timestamp;
use node_approver_core::facts::Facts;
use node_approver_core::model::Node;
use node_approver_types::certificate::Certificate;
use node_approver_types::name::NodeName;
use node_approver_types::text::{escaped, list, time};

use super::finding::FindingCode::*;
use super::probe::dialled;
use super::{Finding, Handshake, Presented, Probe, Proxy, SignedBy};

pub(super) const ASK_ANEW: &str = "delete /var/lib/kubelet/pki/kubelet-server-current.pem on the \
                                   node and restart its kubelet";
pub(super) const CORRECT_CLOCKS: &str = "Correct the clock of the machine that signed it, or of this \
                                         one. The certificate then works, or will from that time on.";
const FROM_A_FILE: &str = "Its kubelet does not renew a certificate from a file. Replace that, or \
                           set `serverTLSBootstrap: true` without tlsCertFile, and restart the kubelet.";

/// What a [`Probe`] comes to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KubeletState {
    /// Without the certificate if it was only seen through the API server.
    Serves(Option<Box<Certificate>>),
    NoCertificate,
    /// With a sentence on what is wrong with its certificate.
    Untrusted(String),
    /// Not even the API server reaches it.
    Unreachable(String),
    /// We had no way to probe it.
    Unchecked(String),
}

impl Probe {
    /// The kubelet's state, and a finding if its certificate is at fault.
    pub fn judge(
        &self,
        node: &Node,
        facts: &Facts,
        now: Timestamp,
    ) -> (KubeletState, Option<Finding>) {
        use KubeletState::*;
        let fault = self.presented().and_then(|presented| presented.fault(node, facts, now));
        if let Some(mut fault) = fault.or_else(|| self.distrust()) {
            let state = Untrusted(fault.message.clone());
            fault.message = format!("{}. {}", fault.message, self.effect_on_clients());
            return (state, Some(fault));
        }
        let state = match (&self.handshake, &self.proxy) {
            (Handshake::NoCertificate, _) | (_, Proxy::NoCertificate) => NoCertificate,
            (Handshake::Presents(_), Proxy::Unreachable(why)) => {
                Unreachable(format!("it answers from here, but not the API server: {why}"))
            }
            (_, Proxy::Unreachable(why)) => Unreachable(why.clone()),
            (Handshake::Presents(it), _) if it.signed_by == SignedBy::KubeletCa => {
                Serves(Some(it.certificate.clone().into()))
            }
            (_, Proxy::Works | Proxy::Unauthorized(_)) => Serves(None),
            (Handshake::Fails(why), _) => Unreachable(why.clone()),
            (handshake, proxy) => {
                let ours = match handshake {
                    Handshake::NotMade(why) => why,
                    _ => "there is no kubelet CA to verify it with",
                };
                Unchecked(match proxy {
                    Proxy::NotAsked(why) => format!("{ours}, and as for the node proxy, {why}"),
                    _ => ours.to_owned(),
                })
            }
        };
        (state, None)
    }

    /// If the kubelet serves: a problem that some of its clients have all the same.
    pub(super) fn partial_failure(&self, node: &Node) -> Option<Finding> {
        if let Proxy::Unauthorized(why) = &self.proxy {
            let remedy = if why.contains("Authorization error") {
                "The kubelet cannot ask the API server who may call it. Check its way to the \
                 API server and its client certificate; its log has the error."
            } else {
                "The kubelet's authentication.x509.clientCAFile must hold the CA of the API \
                 server's --kubelet-client-certificate, and that certificate's user needs the \
                 ClusterRole system:kubelet-api-admin."
            };
            let why = escaped(why);
            let message =
                format!("its kubelet turns the API server away, so logs and exec fail: {why}");
            return Some(Finding::new(KubeletRejectsApiServer, message, remedy));
        }
        let Presented { certificate, lacks, .. } = self.presented()?;
        let hostname = Some(node.name.to_name()).filter(|name| lacks.contains(name))?;
        let message = format!(
            "its certificate lacks {hostname}: clients that dial its IP address accept it, and \
             those that dial its hostname reject it"
        );
        Some(Finding::new(CertificateLacksHostname, message, renew(certificate)))
    }

    /// If the kubelet serves: a check that could not be made, and why.
    pub(super) fn unverified(&self) -> Option<(&'static str, String)> {
        match (self.presented().map(|it| &it.signed_by), &self.proxy) {
            (Some(SignedBy::KubeletCa), Proxy::NotAsked(why)) => {
                Some(("the API server's way to the kubelet", why.clone()))
            }
            (Some(SignedBy::KubeletCa), _) => None,
            _ => Some((
                "whether metrics-server accepts the certificate",
                "only the node proxy vouches for it, and without --kubelet-certificate-authority \
                 the API server accepts any"
                    .to_owned(),
            )),
        }
    }

    fn effect_on_clients(&self) -> &'static str {
        match self.proxy {
            Proxy::Works => {
                "The API server accepts it, so logs and exec work; clients that verify it, such as \
                 metrics-server, reject it"
            }
            Proxy::Distrusts(_) => {
                "The API server rejects it, so logs and exec fail, as does metrics-server if it verifies"
            }
            _ => {
                "Clients that verify it reject it: metrics-server, and the API server if it has \
                 --kubelet-certificate-authority, which was not checked"
            }
        }
    }

    /// Why the API server rejects the certificate. Only the text of Go's error tells.
    fn distrust(&self) -> Option<Finding> {
        let Proxy::Distrusts(why) = &self.proxy else { return None };
        let says = |words| why.contains(words);
        let (code, remedy) = if says("has expired or is not yet valid") {
            let clocks = "Check the clocks of the node and the control plane.";
            match says(" is before ") {
                true => (CertificateNotYetValid, clocks.to_owned()),
                false => (ServingCertificateExpired, format!("{FROM_A_FILE} {clocks}")),
            }
        } else if says("is valid for") || says("any IP SANs") || says("not valid for any names") {
            let remedy = "Have the API server dial an address that the certificate has, with \
                          --kubelet-preferred-address-types. Or set `serverTLSBootstrap: true` for \
                          the kubelet, so that it asks for all of them, and restart it.";
            (CertificateLacksAddress, remedy.to_owned())
        } else if self.presented().is_some_and(|it| it.signed_by == SignedBy::KubeletCa) {
            let remedy = "The kubelet CA has signed it: add that CA to the API server's \
                          --kubelet-certificate-authority, and restart the API server.";
            (CertificateOfAnotherCa, remedy.to_owned())
        } else {
            let remedy = "If its kubelet signs its own, set `serverTLSBootstrap: true` and restart \
                          it. Otherwise the API server's --kubelet-certificate-authority lacks the \
                          signer's CA. Run this where the node can be reached, to tell which.";
            (CertificateOfAnotherCa, remedy.to_owned())
        };
        Some(Finding::new(code, escaped(why), remedy))
    }
}

impl Presented {
    fn fault(&self, node: &Node, facts: &Facts, now: Timestamp) -> Option<Finding> {
        let Self { certificate, signed_by, lacks } = self;
        let expired = format!("expired at {}", time(certificate.not_after));
        let (code, what, remedy) = if let Some(other) = self.other_node(node, facts) {
            let remedy = format!(
                "Two machines share an address, or one was cloned from the other. Give {} an address \
                 of its own, with its kubelet's --node-ip. If it is a clone of {other}, {ASK_ANEW}.",
                node.name
            );
            (CertificateOfAnotherNode, format!("belongs to node {other}"), remedy)
        } else if *signed_by == SignedBy::Itself {
            let also = (now > certificate.not_after).then(|| format!(", and {expired}"));
            let also = also.unwrap_or_default();
            let remedy = "Set `serverTLSBootstrap: true` in its kubelet's configuration, without \
                          tlsCertFile, and restart the kubelet.";
            (CertificateSelfSigned, format!("is self-signed{also}"), remedy.to_owned())
        } else if now > certificate.not_after {
            // A kubelet that asks for its certificates withholds one that it knows to have expired.
            let remedy = format!("{FROM_A_FILE} If that is set already, correct the node's clock.");
            (ServingCertificateExpired, expired, remedy)
        } else if now < certificate.not_before {
            let what = format!("is not valid before {}", time(certificate.not_before));
            (CertificateNotYetValid, what, CORRECT_CLOCKS.to_owned())
        } else if let SignedBy::Another(what) = signed_by {
            let remedy = match certificate.node() {
                Some(_) => format!(
                    "If the CA has been replaced, {ASK_ANEW}. If new certificates are no better, check \
                     kube-controller-manager's --cluster-signing-kubelet-serving-cert-file."
                ),
                None => FROM_A_FILE.to_owned(),
            };
            let remedy = format!("{remedy} If that CA is the right one, name it under kubeletCA.");
            (CertificateOfAnotherCa, escaped(what), remedy)
        } else {
            let address = dialled(node).filter(|address| lacks.contains(address))?;
            let names = &certificate.names;
            let has = if names.is_empty() { "none".to_owned() } else { list(names, 4) };
            let what = format!("lacks {address}, the address that clients dial; it has {has}");
            (CertificateLacksAddress, what, renew(certificate))
        };
        Some(Finding::new(code, format!("its kubelet presents a certificate that {what}"), remedy))
    }

    /// k3s and RKE2 put the node's bare name in the subject.
    fn other_node(&self, node: &Node, facts: &Facts) -> Option<NodeName> {
        let bare = || {
            let name: NodeName = self.certificate.common_name.as_ref()?.parse().ok()?;
            let has_ours = self.certificate.names.contains(&node.name.to_name());
            facts.node(&name).filter(|_| !has_ours).map(|_| name.clone())
        };
        self.certificate.node().or_else(bare).filter(|other| *other != node.name)
    }
}

fn renew(certificate: &Certificate) -> String {
    match certificate.node() {
        Some(_) => format!(
            "A kubelet asks for the addresses that its Node lists. If they are right, {ASK_ANEW}; \
             if not, set its --node-ip."
        ),
        None => FROM_A_FILE.to_owned(),
    }
}
