//! What ails one Node: the one account that `doctor`, `explain`, `nodes`, `wait` and `recover` give.

use node_approver_core::model::{Kind, Node};
use node_approver_core::reason::Reason;
use node_approver_core::request::Request;
use node_approver_types::certificate::Lifetime;
use node_approver_types::text::{escaped, quoted, time};

use super::kubelet::{ASK_ANEW, CORRECT_CLOCKS};
use super::probe::dialled;
use super::{ClusterView, Finding, FindingCode, KubeletState, Probe, SignedBy};

#[derive(Debug, Clone)]
pub struct Health {
    pub kubelet: KubeletState,
    /// Why it does not work, apart from its pending requests. The deepest comes first.
    pub causes: Vec<Finding>,
    /// That it has no serving certificate, or cannot be reached.
    pub effect: Option<Finding>,
    pub client: Option<Lifetime>,
    pub serving: Option<Lifetime>,
    /// Of a kubelet that serves: the check that could not be made, and why.
    pub unverified: Option<(&'static str, String)>,
    /// It serves with a certificate that it did not ask for, as on k3s.
    pub has_own_source: bool,
}

impl Health {
    /// `None` if that could not be seen.
    pub fn serves(&self) -> Option<bool> {
        match self.kubelet {
            KubeletState::Serves(_) => Some(true),
            KubeletState::Unchecked(_) => self.effect.as_ref().map(|_| false),
            _ => Some(false),
        }
    }

    pub fn cause(&self, code: FindingCode) -> Option<&Finding> {
        self.causes.iter().find(|cause| cause.code == code)
    }
}

impl ClusterView<'_> {
    pub fn health(&self, node: &Node, probe: &Probe) -> Health {
        let (facts, name) = (self.engine.facts(), &node.name);
        let (kubelet, fault) = probe.judge(node, facts, self.now);
        let recorded = facts.lifetime(node, Kind::Serving);
        let (serves, is_silent) =
            (matches!(kubelet, KubeletState::Serves(_)), self.is_silent(node));
        // What the kubelet shows outranks what the record says.
        let serving = match &kubelet {
            KubeletState::Serves(Some(certificate)) => Some(certificate.lifetime()),
            KubeletState::Serves(None) => recorded.filter(|it| self.now <= it.not_after),
            KubeletState::NoCertificate | KubeletState::Untrusted(_) => {
                recorded.filter(|it| it.not_after < self.now)
            }
            _ => recorded,
        };
        let is_valid = serving.is_some_and(|it| self.now <= it.not_after);
        let rejections = Kind::BOTH.map(|kind| self.rejection(Some(name), kind, probe.presented()));
        let is_asking = self.requests.is_under_way(name, Kind::Serving)
            || self.under_another_identity(node).is_some()
            || rejections.last().is_some_and(Option::is_some);

        let mut causes = Vec::from_iter(self.silence(node));
        causes.extend(rejections.into_iter().flatten());
        causes.extend(
            Kind::BOTH.into_iter().filter_map(|it| self.repeats(name, it, probe.presented())),
        );
        if !is_silent && !serves {
            causes.extend(no_address(node, is_asking || is_valid));
        }
        let fault = fault.or_else(|| self.fault_on_record(node, &kubelet, probe));
        causes.extend(fault.map(|fault| self.deferring_to_request(fault, node)));
        causes.extend(probe.flaw(node).filter(|_| serves && !is_silent));
        if !is_silent && !is_asking && causes.is_empty() && kubelet == KubeletState::NoCertificate {
            causes.extend(self.idleness(node));
        }
        let effect = self.effect(node, &kubelet, is_asking && !is_valid, causes.first());
        if causes.is_empty() && effect.is_none() && !node.ready && !serves && !is_silent {
            causes.push(Finding::new(
                FindingCode::NodeNotReady,
                "its Node is not Ready, and its kubelet was not seen to serve".to_owned(),
                format!("`kubectl describe node {name}` gives the kubelet's reason."),
            ));
        }
        let last_heartbeat = self.liveness(node).last_heartbeat;
        Health {
            causes: causes.into_iter().map(|cause| cause.about(name)).collect(),
            effect: effect.map(|effect| effect.about(name)),
            // A heartbeat after the recorded expiry shows a renewal that the record has missed.
            client: (facts.lifetime(node, Kind::Client))
                .filter(|client| last_heartbeat <= Some(client.not_after)),
            serving,
            unverified: probe.unverified().filter(|_| serves),
            has_own_source: match probe.presented() {
                Some(presented) => serves && presented.certificate.node().is_none(),
                None => is_k3s(node) && recorded.is_none() && !is_asking,
            },
            kubelet,
        }
    }

    /// The kubelet is already asking for a better certificate.
    fn deferring_to_request(&self, fault: Finding, node: &Node) -> Finding {
        use FindingCode::{CertificateLacksAddress, ServingCertificateExpired};
        let would_help = matches!(fault.code, CertificateLacksAddress | ServingCertificateExpired);
        match self.about_request(node).filter(|_| would_help) {
            Some(remedy) => Finding { remedy, ..fault },
            None => fault,
        }
    }

    pub(super) fn about_request(&self, node: &Node) -> Option<String> {
        let name = &node.name;
        if self.requests.is_unissued(name, Kind::Serving) {
            return Some("Its request is approved and waits for the signer.".to_owned());
        }
        let says_why =
            format!("Its request is pending: `node-approver explain node/{name}` says why.");
        self.requests.latest(name, Kind::Serving).map(|_| says_why).or_else(|| {
            Some(format!(
                "Its kubelet seems to ask as {}. Have its credential count as system:node:{name}, in \
                 the group system:nodes; on EKS, aws-auth or an access entry says who it is.",
                quoted(&self.under_another_identity(node)?.username)
            ))
        })
    }

    /// The very request that its kubelet would send, but from another requester.
    fn under_another_identity<'s>(&'s self, node: &'s Node) -> Option<&'s Request> {
        let mut requests = self.requests.pending(&node.name, Kind::Serving).iter();
        let found = requests.find(|(request, verdict)| {
            let names = request.names.as_deref().unwrap_or_default();
            matches!(verdict.reasons.first(), Some(Reason::NotTheNode { .. }))
                && names.len() == node.addresses.len()
                && node.addresses.iter().all(|it| names.binary_search(it).is_ok())
        });
        found.map(|(request, _)| *request)
    }

    /// What is wrong with the node's last known certificates, where its kubelet does not show them.
    fn fault_on_record(
        &self,
        node: &Node,
        kubelet: &KubeletState,
        probe: &Probe,
    ) -> Option<Finding> {
        let is_seen = probe.presented().is_some_and(|it| it.signed_by == SignedBy::KubeletCa);
        let facts = self.engine.facts();
        let kind = if self.is_silent(node) { Kind::Client } else { Kind::Serving };
        let lifetime = facts.lifetime(node, kind).filter(|_| kind == Kind::Client || !is_seen)?;
        if lifetime.not_before.duration_since(self.now) > self.observed.staleness {
            let from = time(lifetime.not_before);
            let message = format!("its last known {kind} certificate is not valid before {from}");
            return Some(Finding::new(
                FindingCode::CertificateNotYetValid,
                message,
                CORRECT_CLOCKS,
            ));
        }
        if kind == Kind::Client
            || *kubelet == KubeletState::NoCertificate
            || lifetime.not_after < self.now
        {
            return None;
        }
        let recorded = facts.record(node)?.serving.as_ref()?;
        let address = dialled(node).filter(|address| recorded.grant(address).is_none())?;
        Some(Finding::new(
            FindingCode::CertificateLacksAddress,
            format!(
                "its last known certificate lacks {address}, so clients that dial that reject it"
            ),
            format!("If that address is right, {ASK_ANEW}; if not, set its --node-ip."),
        ))
    }

    /// For a live node that presents no certificate and has no request.
    fn idleness(&self, node: &Node) -> Option<Finding> {
        let recorded = self.engine.facts().lifetime(node, Kind::Serving);
        if Kind::BOTH.into_iter().any(|kind| self.is_just_issued(node, kind)) {
            return None;
        }
        Some(match recorded.filter(|it| self.now <= it.not_after) {
            Some(lifetime) => Finding::new(
                FindingCode::CertificateNotInUse,
                format!(
                    "it was issued a certificate that is valid until {}, and does not present it",
                    time(lifetime.not_after)
                ),
                "Its kubelet had given up on that request, has lost the file, or takes it for expired. \
                 Check the node's clock and that /var/lib/kubelet/pki can be written, and restart the kubelet.",
            ),
            // Without serverTLSBootstrap it would present a certificate of its own making.
            None => Finding::new(
                FindingCode::KubeletNotAsking,
                "its kubelet waits for a serving certificate, but has no request".to_owned(),
                "It pauses for up to 32 s between requests. If none comes, look for \
                 certificate_manager in its log: the API server refuses its requests if its hostname \
                 is not the name in its client certificate, or if it may not create them.",
            ),
        })
    }

    fn effect(
        &self,
        node: &Node,
        kubelet: &KubeletState,
        is_wanting: bool,
        cause: Option<&Finding>,
    ) -> Option<Finding> {
        let name = &node.name;
        let of_cause = cause.map(|cause| cause.remedy.clone());
        let symptom = match kubelet {
            KubeletState::NoCertificate => {
                "its kubelet presents no certificate, so logs, exec and metrics fail".to_owned()
            }
            KubeletState::Untrusted(why) => escaped(why),
            KubeletState::Unreachable(_) | KubeletState::Unchecked(_) if is_wanting => {
                "it is asking for a serving certificate, and shows no valid one".to_owned()
            }
            KubeletState::Unreachable(why) => {
                let message = format!("its kubelet cannot be reached: {}", escaped(why));
                let remedy = of_cause.unwrap_or_else(|| way_in(node, why, self.is_silent(node)));
                return Some(Finding::new(FindingCode::KubeletUnreachable, message, remedy));
            }
            _ => return None,
        };
        let remedy = of_cause.or_else(|| self.about_request(node)).unwrap_or_else(|| {
            match self.requests.locked_out(name) {
                Some(_) => format!(
                    "It needs its client certificate first: run `node-approver recover {name}`."
                ),
                None => {
                    "It is getting its certificates just now. Look again in a minute.".to_owned()
                }
            }
        });
        Some(Finding::new(FindingCode::NoServingCertificate, symptom, remedy))
    }
}

/// k3s and RKE2 hand their kubelets a certificate.
fn is_k3s(node: &Node) -> bool {
    node.provider_id
        .as_deref()
        .is_some_and(|id| id.starts_with("k3s://") || id.starts_with("rke2://"))
}

/// From Kubernetes 1.31 a kubelet asks only if its Node lists an IP address.
fn no_address(node: &Node, does_without: bool) -> Option<Finding> {
    let message = match dialled(node) {
        None => {
            "its Node lists no address, so its kubelet cannot be dialled and asks for no certificate"
        }
        Some(address) if address.as_ip().is_some() || does_without => return None,
        Some(_) => {
            "its Node lists no IP address, and without one a kubelet asks for no certificate"
        }
    };
    let remedy = "Set its kubelet's --node-ip, and restart it. With --cloud-provider=external, \
                  only the cloud provider's controller changes addresses: check that it runs and has \
                  initialized the Node, or if there is none, remove that flag too.";
    Some(Finding::new(FindingCode::NodeHasNoAddress, message.to_owned(), remedy))
}

/// What to do about a kubelet that cannot be reached for this reason.
fn way_in(node: &Node, why: &str, is_silent: bool) -> String {
    let (says, port) = (|words| why.contains(words), node.kubelet_port);
    if says("lookup ") {
        "The API server dials a hostname that it cannot resolve. Give it \
         --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname, or add the DNS record."
            .to_owned()
    } else if says("no preferred addresses") {
        "The Node lists no address of a type that the API server dials. Add the type that it lists to \
         --kubelet-preferred-address-types, or set its kubelet's --node-ip."
            .to_owned()
    } else if says("No agent available") || says("tunnel") || says("code 502") {
        "The API server reaches nodes through a tunnel: check its agents, such as konnectivity's."
            .to_owned()
    } else if is_silent {
        "Check that the machine and its kubelet run.".to_owned()
    } else if says("refused") {
        format!(
            "Nothing listens on port {port} there. Check that its kubelet runs, and that its `address` \
             and --node-ip agree with what the Node lists."
        )
    } else if says("handshake") || says("tls: ") || says("HTTP response") {
        format!(
            "Check that it is the kubelet that listens on port {port} there, and that its \
             tlsMinVersion and tlsCipherSuites suit its clients."
        )
    } else {
        format!(
            "Open port {port} to the control plane and to metrics-server. If the Node lists an address \
             that they have no route to, set its kubelet's --node-ip."
        )
    }
}
