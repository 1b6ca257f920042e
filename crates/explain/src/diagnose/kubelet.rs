//! Whether the API server and metrics-server can reach and verify a kubelet where they dial it.
//!
//! This asks less than history does, which also wants the subject that the signer gives a node.

use jiff::Timestamp;
use node_approver_core::facts::Facts;
use node_approver_core::model::Node;
use node_approver_types::certificate::Certificate;
use node_approver_types::name::NodeName;
use node_approver_types::text::{escaped, list, time};

use super::probe::dialled;
use super::{Finding, FindingCode, Handshake, Presented, Probe, Proxy, SignedBy};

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
    /// What both views come to, and the finding if a certificate is at fault.
    pub fn judge(
        &self,
        node: &Node,
        facts: &Facts,
        now: Timestamp,
    ) -> (KubeletState, Option<Finding>) {
        let presented = self.presented();
        let fault = presented.and_then(|presented| presented.fault(node, facts, now));
        if let Some(mut fault) = fault.or_else(|| self.distrust()) {
            let state = KubeletState::Untrusted(fault.message.clone());
            fault.message = format!("{}. {}", fault.message, self.who_works());
            return (state, Some(fault));
        }
        let verified = presented.filter(|presented| presented.signed_by == SignedBy::KubeletCa);
        let state = match (&self.handshake, &self.proxy) {
            (Handshake::NoCertificate, _) | (_, Proxy::NoCertificate) => {
                KubeletState::NoCertificate
            }
            (Handshake::Presents(_), Proxy::Unreachable(why)) => KubeletState::Unreachable(
                format!("it answers from here, but not the API server: {why}"),
            ),
            (_, Proxy::Unreachable(why)) => KubeletState::Unreachable(why.clone()),
            _ if verified.is_some() => {
                KubeletState::Serves(verified.map(|it| it.certificate.clone().into()))
            }
            (_, Proxy::Works | Proxy::Unauthorized(_)) => KubeletState::Serves(None),
            (Handshake::Fails(why), _) => KubeletState::Unreachable(why.clone()),
            (handshake, proxy) => {
                let ours = match handshake {
                    Handshake::NotMade(why) => why,
                    _ => "there is no kubelet CA to verify it with",
                };
                KubeletState::Unchecked(match proxy {
                    Proxy::NotAsked(why) => format!("{ours}, and as for the node proxy, {why}"),
                    _ => ours.to_owned(),
                })
            }
        };
        (state, None)
    }

    /// Of a kubelet that serves: what keeps some of its clients out all the same.
    pub(super) fn flaw(&self, node: &Node) -> Option<Finding> {
        if let Proxy::Unauthorized(why) = &self.proxy {
            let remedy = match why.contains("Authorization error") {
                true => {
                    "The kubelet cannot ask the API server who may call it. Check its way to the \
                         API server and its client certificate; its log has the error."
                }
                false => {
                    "The kubelet's authentication.x509.clientCAFile must hold the CA of the API \
                          server's --kubelet-client-certificate, and that certificate's user needs the \
                          ClusterRole system:kubelet-api-admin."
                }
            };
            return Some(Finding::new(
                FindingCode::KubeletRejectsApiServer,
                format!(
                    "its kubelet turns the API server away, so logs and exec fail: {}",
                    escaped(why)
                ),
                remedy,
            ));
        }
        let Presented { certificate, lacks, .. } = self.presented()?;
        let hostname = Some(node.name.to_name()).filter(|name| lacks.contains(name))?;
        Some(Finding::new(
            FindingCode::CertificateLacksHostname,
            format!(
                "its certificate lacks {hostname}: clients that dial its IP address accept it, and \
                 those that dial its hostname reject it"
            ),
            renew(certificate),
        ))
    }

    /// Of a kubelet that serves: the check that could not be made, and why.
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

    fn who_works(&self) -> &'static str {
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

    /// The proxy tells what is wrong only in Go's words.
    fn distrust(&self) -> Option<Finding> {
        let Proxy::Distrusts(why) = &self.proxy else { return None };
        let says = |words| why.contains(words);
        let (code, remedy) = if says("has expired or is not yet valid") {
            let clocks = "Check the clocks of the node and the control plane.";
            match says(" is before ") {
                true => (FindingCode::CertificateNotYetValid, clocks.to_owned()),
                false => {
                    (FindingCode::ServingCertificateExpired, format!("{FROM_A_FILE} {clocks}"))
                }
            }
        } else if says("is valid for") || says("any IP SANs") || says("not valid for any names") {
            let remedy = "Have the API server dial an address that the certificate has, with \
                          --kubelet-preferred-address-types. Or set `serverTLSBootstrap: true` for \
                          the kubelet, so that it asks for all of them, and restart it.";
            (FindingCode::CertificateLacksAddress, remedy.to_owned())
        } else if self.presented().is_some_and(|it| it.signed_by == SignedBy::KubeletCa) {
            let remedy = "The kubelet CA has signed it: add that CA to the API server's \
                          --kubelet-certificate-authority, and restart the API server.";
            (FindingCode::CertificateOfAnotherCa, remedy.to_owned())
        } else {
            let remedy = "If its kubelet signs its own, set `serverTLSBootstrap: true` and restart \
                          it. Otherwise the API server's --kubelet-certificate-authority lacks the \
                          signer's CA. Run this where the node can be reached, to tell which.";
            (FindingCode::CertificateOfAnotherCa, remedy.to_owned())
        };
        Some(Finding::new(code, escaped(why), remedy))
    }
}

impl Presented {
    fn fault(&self, node: &Node, facts: &Facts, now: Timestamp) -> Option<Finding> {
        use FindingCode::*;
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
            let also = if now > certificate.not_after {
                format!(", and {expired}")
            } else {
                String::new()
            };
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
            let what = format!(
                "lacks {address}, the address that clients dial; it has {}",
                Some(list(&certificate.names, 4))
                    .filter(|it| !it.is_empty())
                    .as_deref()
                    .unwrap_or("none")
            );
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
