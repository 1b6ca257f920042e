//! What is wrong with one Node. `doctor`, `explain`, `nodes`, `wait` and `recover` all ask here.

use node_approver_core::model::{Kind, Node};
use node_approver_core::reason::Reason;
use node_approver_core::request::Request;
use node_approver_types::certificate::Lifetime;
use node_approver_types::text::{escaped, quoted, time};

use super::finding::FindingCode::*;
use super::kubelet::{ASK_ANEW, CORRECT_CLOCKS};
use super::probe::dialled;
use super::reachability::{no_address, unreachable_remedy};
use super::{ClusterView, Finding, KubeletState, Probe, SignedBy};

#[derive(Debug, Clone)]
pub struct Health {
    pub kubelet: KubeletState,
    /// Why it does not work, apart from its pending requests. The root cause comes first.
    pub causes: Vec<Finding>,
    /// The symptom: it has no serving certificate, or cannot be reached.
    pub effect: Option<Finding>,
    pub client: Option<Lifetime>,
    pub serving: Option<Lifetime>,
    /// If the kubelet serves: a check that could not be made, and why.
    pub unverified: Option<(&'static str, String)>,
    /// It serves with a certificate that it did not ask for, as on k3s.
    pub has_own_source: bool,
}

impl Health {
    /// `None` if the kubelet could not be probed, and nothing else tells.
    pub fn serves(&self) -> Option<bool> {
        match self.kubelet {
            KubeletState::Serves(_) => Some(true),
            KubeletState::Unchecked(_) => self.effect.as_ref().map(|_| false),
            _ => Some(false),
        }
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
        let presented = probe.presented();
        let in_use = |kind| presented.map(|it| &it.certificate).filter(|_| kind == Kind::Serving);
        let rejections = Kind::BOTH.map(|kind| self.rejection(Some(name), kind, in_use(kind)));
        let is_asking = self.requests.is_in_flight(name, Kind::Serving)
            || self.under_another_identity(node).is_some()
            || matches!(rejections, [_, Some(_)]);

        let repeats = Kind::BOTH.map(|kind| self.repeats(name, kind, in_use(kind)));
        let mut causes = Vec::from_iter(self.silence(node));
        causes.extend(rejections.into_iter().chain(repeats).flatten());
        if !is_silent && !serves {
            causes.extend(no_address(node, is_asking || is_valid));
        }
        let fault = fault.or_else(|| self.fault_on_record(node, &kubelet, probe));
        causes.extend(fault.map(|fault| self.with_request_as_remedy(fault, node)));
        causes.extend(probe.partial_failure(node).filter(|_| serves && !is_silent));
        if !is_silent && !is_asking && causes.is_empty() && kubelet == KubeletState::NoCertificate {
            causes.extend(self.not_asking(node));
        }
        let effect = self.effect(node, &kubelet, is_asking && !is_valid, causes.first());
        if causes.is_empty() && effect.is_none() && !node.ready && !serves && !is_silent {
            let message = "its Node is not Ready, and its kubelet was not seen to serve";
            let remedy = format!("`kubectl describe node {name}` gives the kubelet's reason.");
            causes.push(Finding::new(NodeNotReady, message, remedy));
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
            has_own_source: match presented {
                Some(presented) => serves && presented.certificate.node().is_none(),
                None => is_k3s(node) && recorded.is_none() && !is_asking,
            },
            kubelet,
        }
    }

    /// If the kubelet has already asked for a better certificate, that request is the remedy.
    fn with_request_as_remedy(&self, fault: Finding, node: &Node) -> Finding {
        let would_help = matches!(fault.code, CertificateLacksAddress | ServingCertificateExpired);
        let remedy = self.request_remedy(node).filter(|_| would_help).unwrap_or(fault.remedy);
        Finding { remedy, ..fault }
    }

    /// A remedy that points to the node's serving request, if it has one.
    pub(super) fn request_remedy(&self, node: &Node) -> Option<String> {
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

    /// A request for exactly the Node's addresses, from a requester that is not the node.
    fn under_another_identity(&self, node: &Node) -> Option<&Request> {
        let mut requests = self.requests.pending(&node.name, Kind::Serving).iter();
        let found = requests.find(|(request, verdict)| {
            let names = request.names.as_deref().unwrap_or_default();
            matches!(verdict.reasons.first(), Some(Reason::NotTheNode { .. }))
                && names.len() == node.addresses.len()
                && node.addresses.iter().all(|it| names.binary_search(it).is_ok())
        });
        found.map(|(request, _)| *request)
    }

    /// What is wrong with the node's recorded certificate, if the probe did not show a good one.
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
            return Some(Finding::new(CertificateNotYetValid, message, CORRECT_CLOCKS));
        }
        if kind == Kind::Client
            || *kubelet == KubeletState::NoCertificate
            || lifetime.not_after < self.now
        {
            return None;
        }
        let recorded = facts.record(node)?.serving.as_ref()?;
        let address = dialled(node).filter(|address| recorded.grant(address).is_none())?;
        let message = format!(
            "its last known certificate lacks {address}, so clients that dial that reject it"
        );
        let remedy = format!("If that address is right, {ASK_ANEW}; if not, set its --node-ip.");
        Some(Finding::new(CertificateLacksAddress, message, remedy))
    }

    /// Why a live node presents no certificate, although it has no request.
    fn not_asking(&self, node: &Node) -> Option<Finding> {
        let recorded = self.engine.facts().lifetime(node, Kind::Serving);
        if Kind::BOTH.into_iter().any(|kind| self.is_just_issued(node, kind)) {
            return None;
        }
        if let Some(lifetime) = recorded.filter(|it| self.now <= it.not_after) {
            let until = time(lifetime.not_after);
            let message = format!(
                "it was issued a certificate that is valid until {until}, and does not present it"
            );
            let remedy = "Its kubelet had given up on that request, has lost the file, or takes it for expired. \
                 Check the node's clock and that /var/lib/kubelet/pki can be written, and restart the kubelet.";
            return Some(Finding::new(CertificateNotInUse, message, remedy));
        }
        // Without serverTLSBootstrap, a kubelet would present a self-signed certificate.
        let message = "its kubelet waits for a serving certificate, but has no request";
        let remedy = "It pauses for up to 32 s between requests. If none comes, look for \
                 certificate_manager in its log: the API server refuses its requests if its hostname \
                 is not the name in its client certificate, or if it may not create them.";
        Some(Finding::new(KubeletNotAsking, message, remedy))
    }

    fn effect(
        &self,
        node: &Node,
        kubelet: &KubeletState,
        waits_for_certificate: bool,
        cause: Option<&Finding>,
    ) -> Option<Finding> {
        let name = &node.name;
        let of_cause = cause.map(|cause| cause.remedy.clone());
        let symptom = match kubelet {
            KubeletState::NoCertificate => {
                "its kubelet presents no certificate, so logs, exec and metrics fail".to_owned()
            }
            KubeletState::Untrusted(why) => escaped(why),
            KubeletState::Unreachable(_) | KubeletState::Unchecked(_) if waits_for_certificate => {
                "it is asking for a serving certificate, and shows no valid one".to_owned()
            }
            KubeletState::Unreachable(why) => {
                let message = format!("its kubelet cannot be reached: {}", escaped(why));
                let remedy =
                    of_cause.unwrap_or_else(|| unreachable_remedy(node, why, self.is_silent(node)));
                return Some(Finding::new(KubeletUnreachable, message, remedy));
            }
            _ => return None,
        };
        let remedy = of_cause.or_else(|| self.request_remedy(node)).unwrap_or_else(|| {
            if self.requests.is_locked_out(name) {
                format!(
                    "It needs its client certificate first: run `node-approver recover {name}`."
                )
            } else {
                "It is getting its certificates just now. Look again in a minute.".to_owned()
            }
        });
        Some(Finding::new(NoServingCertificate, symptom, remedy))
    }
}

/// k3s and RKE2 hand their kubelets a certificate.
fn is_k3s(node: &Node) -> bool {
    let id = node.provider_id.as_deref().unwrap_or_default();
    id.starts_with("k3s://") || id.starts_with("rke2://")
}
