//! Whether the API server and metrics-server accept a kubelet's certificate where they dial it.
//!
//! Unlike for history, the subject does not matter here: clients only check the names.

use super::*;

const ASK_ANEW: &str =
    "delete /var/lib/kubelet/pki/kubelet-server-current.pem on the node and restart its kubelet";
const FROM_A_FILE: &str = "A kubelet does not renew a certificate that it has made or was given as a \
    file. Replace that, or set `serverTLSBootstrap: true` without tlsCertFile, and restart the kubelet.";
/// The API server's error has no type by the time that it reaches us, so its words must tell.
const REJECTIONS: [(&str, FindingCode); 6] = [
    (" is before ", CertificateNotYetValid),
    ("has expired", ServingCertificateExpired),
    ("is valid for", CertificateLacksAddress),
    ("any IP SANs", CertificateLacksAddress),
    ("not valid for any names", CertificateLacksAddress),
    ("unknown authority", CertificateOfAnotherCa),
];

impl NodeView<'_> {
    pub fn trusted(&self) -> State {
        let Some(mut finding) = self.distrust.clone() else {
            let unverified = "only the node proxy vouches for it, and without \
                              --kubelet-certificate-authority the API server accepts any";
            return match self.probe.proxy {
                _ if self.probe.verified().is_some() => State::Holds,
                Proxy::Works => State::Unknown(unverified.into()),
                _ => State::Unknown(self.unseen()),
            };
        };
        // Then its request, or the remedy for its silence, mends this too.
        let is_explained = match finding.code {
            _ if finding.severity == Severity::Warning => return State::Warns(finding),
            CertificateLacksAddress | ServingCertificateExpired => self.is_asking(Serving),
            CertificateOfAnotherCa => self.silence.is_some() && self.has_unknown_ca(),
            code => code == CertificateOfAnotherNode && self.is_silent,
        };
        finding.remedy.0.retain(|_| !is_explained);
        State::Broken(finding)
    }

    /// By what we were shown, else by the API server's error, else by the record.
    pub fn find_distrust(&self, node: &Node) -> Option<Finding> {
        let (shown, proxy) = (self.probe.presented(), &self.probe.proxy);
        let (code, what) = match (shown.and_then(|it| self.fault(it, node)), proxy) {
            (Some(fault), _) => fault,
            (None, Proxy::Distrusts(why)) => {
                let known = REJECTIONS.iter().find(|(words, _)| why.contains(words));
                (known.map_or(NoServingCertificate, |it| it.1), "fails verification".into())
            }
            _ if self.probe.verified()?.lacks.contains(&self.name.to_name()) => {
                let message = "its certificate lacks its hostname: clients that dial its IP address \
                               accept it, and those that dial its hostname reject it";
                return Some(self.untrusted(CertificateLacksHostname, message.into()));
            }
            _ => return None,
        };
        let works = "The API server accepts it, so logs and exec work; clients that verify it, \
                     such as metrics-server, reject it";
        let fails = "The API server rejects it, so logs and exec fail, as does metrics-server if it verifies";
        let unknown = "Clients that verify it reject it: metrics-server, and the API server if it \
                       has --kubelet-certificate-authority, which was not checked";
        let effect = match proxy {
            Proxy::Works => works.into(),
            Proxy::Distrusts(why) => format!("{fails}: {}", quoted(why)),
            _ => unknown.into(),
        };
        let message = format!("its kubelet presents a certificate that {what}. {effect}");
        let mut finding = self.untrusted(code, message);
        // That is how kubeadm leaves every cluster, and its API server does not mind.
        let is_rejected = matches!(proxy, Proxy::Distrusts(_) | Proxy::NotApplicable);
        if code == CertificateSelfSigned && !is_rejected {
            finding.severity = Severity::Warning;
        }
        Some(finding)
    }

    fn fault(&self, presented: &Presented, node: &Node) -> Option<(FindingCode, String)> {
        let (Presented { certificate, signed_by, lacks }, now) = (presented, self.cluster.now);
        let Certificate { not_before, not_after, names, common_name, .. } = certificate;
        // k3s and RKE2 put the node's bare name in the subject.
        let bare = common_name.as_ref().and_then(|name| name.parse().ok());
        let bare = bare.filter(|it| self.cluster.facts.node(it).is_some());
        let owner = certificate.node().or(bare.filter(|_| !names.contains(&self.name.to_name())));
        let (early, expired) = (time(*not_before), format!("expired at {}", time(*not_after)));
        let early = format!("is not valid before {early}");
        let also = if now > *not_after { &format!(", and {expired}") } else { "" };
        Some(match (owner.filter(|it| it != self.name), signed_by) {
            (Some(other), _) => (CertificateOfAnotherNode, format!("belongs to node {other}")),
            (_, SignedBy::Itself) => (CertificateSelfSigned, format!("is self-signed{also}")),
            _ if now > *not_after => (ServingCertificateExpired, expired),
            _ if now < *not_before => (CertificateNotYetValid, early),
            (_, SignedBy::Another(what)) => (CertificateOfAnotherCa, escaped(what)),
            _ => {
                let it = dialled(node).filter(|address| lacks.contains(address))?;
                let has = if names.is_empty() { "none".to_owned() } else { list(names, 4) };
                (CertificateLacksAddress, format!("lacks {it}, which clients dial; it has {has}"))
            }
        })
    }

    /// For a kubelet that we have not seen ourselves.
    pub fn fault_on_record(&self, node: &Node) -> Option<Finding> {
        let is_seen = self.probe.presented().is_some() || self.probe.shows_no_certificate();
        (!is_seen && !self.is_silent && self.has_valid(Serving)).then_some(())?;
        let recorded = self.cluster.facts.record(node)?.serving.as_ref()?;
        self.not_yet_valid(Serving).or_else(|| {
            let address = dialled(node).filter(|_| !self.cluster.hides_addresses(self.name));
            let address = address.filter(|address| recorded.grant(address).is_none())?;
            let message = format!("its last known certificate lacks {address}, which clients dial");
            let works = self.probe.proxy == Proxy::Works;
            let severity = if works { Severity::Warning } else { Severity::Error };
            Some(Finding { severity, ..self.untrusted(CertificateLacksAddress, message) })
        })
    }

    pub fn not_yet_valid(&self, kind: Kind) -> Option<Finding> {
        let from = self.last(kind)?.not_before;
        (-self.cluster.age(from) > self.cluster.observed.staleness).then_some(())?;
        let what = format!("its last known {kind} certificate is not valid before {}", time(from));
        Some(self.untrusted(CertificateNotYetValid, what))
    }

    /// The remedy depends on whether the kubelet has asked for the certificate. If we have not seen
    /// that, it has the steps for both.
    fn untrusted(&self, code: FindingCode, message: String) -> Finding {
        let (cluster, name) = (self.cluster, self.name);
        let is_rejected = matches!(self.probe.proxy, Proxy::Distrusts(_));
        let is_asked_for = self.probe.presented().map(|it| it.certificate.node().is_some());
        let is_asked_for = is_asked_for.or((!is_rejected).then_some(true));
        let from_a_file = Some(FROM_A_FILE).filter(|_| is_asked_for != Some(true));
        let if_asked_for = |step: String| Remedy::of((is_asked_for != Some(false)).then_some(step));
        let remedy = match code {
            CertificateOfAnotherNode => Remedy::from(format!(
                "Two machines share an address, or one was cloned from the other. Give {name} an address \
                 of its own, with its kubelet's --node-ip. If it is a clone, {ASK_ANEW}."
            )),
            // A kubelet that asks serves nothing until it is approved, so that must be seen to first.
            CertificateSelfSigned => {
                let next = self.node.and_then(|it| Forecast::of(cluster.engine, it, cluster.now));
                let is_covered = cluster.approver_leads() && next.is_none_or(|it| !it.would_wait());
                let first = "First have the approver run with a configuration that covers the node, \
                             or its logs will fail: `node-approver config init` drafts one.";
                let then = "Set `serverTLSBootstrap: true` in its kubelet's configuration, without \
                            tlsCertFile, and restart the kubelet.";
                Remedy::of((!is_covered).then_some(first)).and([then])
            }
            // A kubelet that asks for its certificates withholds one that it knows to have expired.
            ServingCertificateExpired => Remedy::of(from_a_file).and(["Check the node's clock."]),
            CertificateNotYetValid => Remedy::from(
                "Correct the clocks of the machine that signed it and of the one that checks it.",
            ),
            CertificateOfAnotherCa if self.probe.verified().is_some() => Remedy::from(
                "The kubelet CA has signed it: add that CA to the API server's \
                 --kubelet-certificate-authority, and restart the API server.",
            ),
            CertificateOfAnotherCa => {
                let replaced = format!(
                    "If the CA has been replaced, {ASK_ANEW}. If new certificates are no better, check \
                     kube-controller-manager's --cluster-signing-kubelet-serving-cert-file."
                );
                let right = "If its CA is the right one, the API server needs that in \
                    --kubelet-certificate-authority, and we under kubeletCA in the file for --config.";
                if_asked_for(replaced).and(from_a_file).and([right])
            }
            CertificateLacksAddress | CertificateLacksHostname => {
                let anew = format!(
                    "A kubelet asks for the addresses that its Node lists. If they are right, {ASK_ANEW}; \
                     if not, set its --node-ip."
                );
                let other = "Or have the API server dial an address that the certificate has, with \
                             --kubelet-preferred-address-types.";
                if_asked_for(anew).and(from_a_file).and(is_rejected.then_some(other))
            }
            _ => Remedy::from(
                "This error is not one that we know. Look at the kubelet's certificate, and at the \
                 CAs in the API server's --kubelet-certificate-authority.",
            ),
        };
        Finding::new(code, message, remedy)
    }
}
