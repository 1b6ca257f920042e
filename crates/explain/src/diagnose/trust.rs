//! Whether the API server and metrics-server accept a kubelet's certificate where they dial it.
//!
//! Unlike for history, the subject does not matter here: clients only check the names.

use node_approver_core::model::{Kind, Node};
use node_approver_types::certificate::Certificate;
use node_approver_types::name::NodeName;
use node_approver_types::text::{escaped, list, quoted, time};

use super::chain::NodeView;
use super::cluster::dialled;
use super::finding::FindingCode::*;
use super::{Finding, Presented, Proxy, Remedy, Severity, SignedBy, State};
use crate::forecast::Forecast;

const ASK_ANEW: &str =
    "delete /var/lib/kubelet/pki/kubelet-server-current.pem on the node and restart its kubelet";
const CORRECT_CLOCKS: &str = "Correct the clocks of the machine that signed it and of the one that \
                              checks it. The certificate then works, or will from that time on.";
const FROM_A_FILE: &str = "A kubelet does not renew a certificate from a file. Replace that, or \
                           set `serverTLSBootstrap: true` without tlsCertFile, and restart the kubelet.";

impl NodeView<'_> {
    pub fn trusted(&self) -> State {
        let presented = self.probe.presented().filter(|it| it.signed_by == SignedBy::KubeletCa);
        if let Some(mut finding) = self.distrust.clone() {
            // Then its request, or the remedy for its silence, mends this too.
            let is_explained = match finding.code {
                CertificateLacksAddress | ServingCertificateExpired => {
                    self.is_asking(Kind::Serving)
                }
                CertificateOfAnotherCa => self.silence.is_some() && self.has_unknown_ca(),
                code => code == CertificateOfAnotherNode && self.is_silent,
            };
            finding.remedy.0.retain(|_| !is_explained);
            let is_broken = finding.severity == Severity::Error;
            return if is_broken { State::Broken(finding) } else { State::Warns(finding) };
        }
        match presented {
            Some(it) if it.lacks.contains(&self.name.to_name()) => {
                let message = format!(
                    "its certificate lacks {}: clients that dial its IP address accept it, and \
                     those that dial its hostname reject it",
                    self.name
                );
                State::Warns(Finding::new(
                    CertificateLacksHostname,
                    message,
                    renew(&it.certificate),
                ))
            }
            Some(_) => State::Holds,
            None if self.probe.proxy == Proxy::Works => State::Unknown(
                "only the node proxy vouches for it, and without --kubelet-certificate-authority \
                 the API server accepts any"
                    .into(),
            ),
            None => self.unseen(),
        }
    }

    /// By what we were shown, else by the API server's error, else by the record.
    pub fn find_distrust(&self, node: &Node) -> Option<Finding> {
        let fault = self.probe.presented().and_then(|presented| self.fault(presented, node));
        let Some(mut fault) = fault.or_else(|| self.rejected_by_api_server()) else {
            return self.fault_on_record(node);
        };
        let effect = match &self.probe.proxy {
            Proxy::Works => {
                "The API server accepts it, so logs and exec work; clients that verify \
                             it, such as metrics-server, reject it"
                    .into()
            }
            Proxy::Distrusts(why) => format!(
                "The API server rejects it, so logs and exec fail, as does metrics-server if it verifies: {}",
                quoted(why)
            ),
            _ => "Clients that verify it reject it: metrics-server, and the API server if it has \
                  --kubelet-certificate-authority, which was not checked"
                .into(),
        };
        fault.message = format!("{}. {effect}", fault.message);
        // That is how kubeadm leaves every cluster, and its API server does not mind.
        if fault.code == CertificateSelfSigned
            && !matches!(self.probe.proxy, Proxy::Distrusts(_) | Proxy::NotApplicable)
        {
            fault.severity = Severity::Warning;
        }
        Some(fault)
    }

    fn fault(&self, presented: &Presented, node: &Node) -> Option<Finding> {
        let (Presented { certificate, signed_by, lacks }, now) = (presented, self.cluster.now);
        let expired = format!("expired at {}", time(certificate.not_after));
        let (code, what, remedy) = if let Some(other) = self.other_node(certificate) {
            let remedy = format!(
                "Two machines share an address, or one was cloned from the other. Give {} an address \
                 of its own, with its kubelet's --node-ip. If it is a clone of {other}, {ASK_ANEW}.",
                self.name
            );
            (CertificateOfAnotherNode, format!("belongs to node {other}"), remedy.into())
        } else if *signed_by == SignedBy::Itself {
            let also = (now > certificate.not_after).then(|| format!(", and {expired}"));
            let remedy = self
                .before_asking(node)
                .and(["Set `serverTLSBootstrap: true` in its kubelet's configuration, without \
                 tlsCertFile, and restart the kubelet."]);
            (CertificateSelfSigned, format!("is self-signed{}", also.unwrap_or_default()), remedy)
        } else if now > certificate.not_after {
            // A kubelet that asks for its certificates withholds one that it knows to have expired.
            let clock = "If that is set already, correct the node's clock.";
            (ServingCertificateExpired, expired, Remedy::from(FROM_A_FILE).and([clock]))
        } else if now < certificate.not_before {
            let what = format!("is not valid before {}", time(certificate.not_before));
            (CertificateNotYetValid, what, CORRECT_CLOCKS.into())
        } else if let SignedBy::Another(what) = signed_by {
            let remedy = certificate.node().map_or(FROM_A_FILE.into(), |_| format!(
                "If the CA has been replaced, {ASK_ANEW}. If new certificates are no better, check \
                 kube-controller-manager's --cluster-signing-kubelet-serving-cert-file."
            ));
            let or_ours =
                "If that CA is the right one, name it under kubeletCA in the file for --config.";
            (CertificateOfAnotherCa, escaped(what), Remedy::from(remedy).and([or_ours]))
        } else {
            let address = dialled(node).filter(|address| lacks.contains(address))?;
            let names = &certificate.names;
            let has = if names.is_empty() { "none".to_owned() } else { list(names, 4) };
            let what = format!("lacks {address}, the address that clients dial; it has {has}");
            (CertificateLacksAddress, what, renew(certificate).into())
        };
        Some(Finding::new(code, format!("its kubelet presents a certificate that {what}"), remedy))
    }

    /// A kubelet that asks serves nothing until it is approved, so that must be seen to first.
    fn before_asking(&self, node: &Node) -> Remedy {
        let cluster = self.cluster;
        let would_wait =
            Forecast::of(cluster.engine, node, cluster.now).is_some_and(|it| it.would_wait());
        let first = "First have the approver run with a configuration that covers the node, or \
                     its logs will fail: `node-approver config init` drafts one.";
        Remedy::default().and((would_wait || !cluster.approver_leads()).then_some(first))
    }

    /// k3s and RKE2 put the node's bare name in the subject.
    fn other_node(&self, certificate: &Certificate) -> Option<NodeName> {
        let bare = certificate.common_name.as_ref().and_then(|name| name.parse().ok());
        let bare = bare.filter(|it| self.cluster.facts.node(it).is_some());
        let bare = bare.filter(|_| !certificate.names.contains(&self.name.to_name()));
        certificate.node().or(bare).filter(|other| other != self.name)
    }

    /// Only the text of Go's error tells why.
    fn rejected_by_api_server(&self) -> Option<Finding> {
        let Proxy::Distrusts(why) = &self.probe.proxy else { return None };
        let says = |words| why.contains(words);
        let is_good = self.probe.presented().is_some_and(|it| it.signed_by == SignedBy::KubeletCa);
        let (code, remedy) = if says("not yet valid") && says(" is before ") {
            (CertificateNotYetValid, CORRECT_CLOCKS.into())
        } else if says("has expired") {
            let clocks = "Check the clocks of the node and the control plane.";
            (ServingCertificateExpired, format!("{FROM_A_FILE} {clocks}"))
        } else if says("is valid for") || says("any IP SANs") || says("not valid for any names") {
            (
                CertificateLacksAddress,
                format!(
                    "If the node's address has changed, {ASK_ANEW}. A kubelet asks for all its addresses only \
                 with `serverTLSBootstrap: true`. Or have the API server dial one that the certificate \
                 has, with --kubelet-preferred-address-types."
                ),
            )
        } else if says("unknown authority") && is_good {
            (
                CertificateOfAnotherCa,
                "The kubelet CA has signed it: add that CA to the API server's \
              --kubelet-certificate-authority, and restart the API server."
                    .into(),
            )
        } else if says("unknown authority") {
            (
                CertificateOfAnotherCa,
                format!(
                    "If its kubelet signs its own, set `serverTLSBootstrap: true` and restart it. If the CA \
                 has been replaced, {ASK_ANEW}. Otherwise the API server's --kubelet-certificate-authority \
                 lacks the signer's CA. Run this where the node can be reached, to tell which."
                ),
            )
        } else {
            (NoServingCertificate, "This error is not one that we know. It is about the kubelet's \
              certificate, or the CAs in the API server's --kubelet-certificate-authority: look at both.".into())
        };
        Some(Finding::new(
            code,
            "its kubelet presents a certificate that fails verification",
            remedy,
        ))
    }

    fn fault_on_record(&self, node: &Node) -> Option<Finding> {
        let recorded = self.cluster.facts.record(node)?.serving.as_ref()?;
        if self.probe.presented().is_some()
            || self.probe.shows_no_certificate()
            || self.is_silent
            || !self.has_valid(Kind::Serving)
        {
            return None;
        }
        self.not_yet_valid(Kind::Serving).or_else(|| {
            let address = dialled(node).filter(|_| !self.cluster.hides_addresses(self.name));
            let address = address.filter(|address| recorded.grant(address).is_none())?;
            let message = format!(
                "its last known certificate lacks {address}, so clients that dial that reject it"
            );
            let remedy =
                format!("If that address is right, {ASK_ANEW}; if not, set its --node-ip.");
            let severity =
                if self.probe.proxy == Proxy::Works { Severity::Warning } else { Severity::Error };
            Some(Finding { severity, ..Finding::new(CertificateLacksAddress, message, remedy) })
        })
    }

    pub fn not_yet_valid(&self, kind: Kind) -> Option<Finding> {
        let from = self.last(kind)?.not_before;
        let message =
            format!("its last known {kind} certificate is not valid before {}", time(from));
        let is_early = -self.cluster.age(from) > self.cluster.observed.staleness;
        is_early.then(|| Finding::new(CertificateNotYetValid, message, CORRECT_CLOCKS))
    }
}

fn renew(certificate: &Certificate) -> String {
    certificate.node().map_or(FROM_A_FILE.into(), |_| {
        format!(
            "A kubelet asks for the addresses that its Node lists. If they are right, {ASK_ANEW}; \
         if not, set its --node-ip."
        )
    })
}
