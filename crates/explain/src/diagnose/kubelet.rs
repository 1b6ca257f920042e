//! The links from a Node's addresses to a kubelet that its clients can use.

use node_approver_core::model::{Kind, Node};
use node_approver_types::certificate::Lifetime;
use node_approver_types::text::{quoted, time};

use super::chain::NodeView;
use super::cluster::dialled;
use super::finding::FindingCode::*;
use super::{Finding, Handshake, Proxy, Remedy, Severity, SignedBy, State};

const TUNNEL: &str = "The API server reaches nodes through a tunnel: check its server and its agents, such as konnectivity's.";
const NOT_A_KUBELET: &str = "Check that it is the kubelet that listens on port PORT there, and that its \
    tlsMinVersion and tlsCipherSuites suit its clients. A proxy in the API server's environment, or too \
    large an MTU, also breaks a handshake.";
const BLOCKED: &str = "Open port PORT to the control plane and to metrics-server, and to any tunnel's agents. \
    If the Node lists an address that they have no route to, set its kubelet's --node-ip.";
const UNKNOWN_ERROR: &str = "This error is not one that we know. It arose between the API server and \
    port PORT of the node, so look at the kubelet's log, and at any firewall, proxy or tunnel between them.";

/// Go's errors have no type by the time that they reach us, so their words must tell. The first counts.
const UNREACHABLE: [(&[&str], &str); 8] = [
    (
        &["proxyconnect"],
        "The API server sends this to an HTTP proxy. Add the nodes' addresses to its NO_PROXY.",
    ),
    (
        &[
            "No agent available",
            "tunnel",
            "konnectivity",
            "code 502",
            "Session for",
            "Session not found",
        ],
        TUNNEL,
    ),
    (
        &["lookup "],
        "The API server dials a hostname that it cannot resolve. Give it \
      --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname, or add the DNS record.",
    ),
    (
        &["no preferred addresses"],
        "The Node lists no address of a type that the API server dials. Add the type \
      that it lists to --kubelet-preferred-address-types, or set its kubelet's --node-ip.",
    ),
    (
        &["connection refused"],
        "Nothing listens on port PORT there, or a firewall rejects it. Check that its \
      kubelet runs, and that its `address` and --node-ip agree with what the Node lists.",
    ),
    (
        &["healthz check failed"],
        "The kubelet answers, and calls itself unhealthy. Its log says why.",
    ),
    (&["handshake", "HTTP response", "protocol version"], NOT_A_KUBELET),
    (&["i/o timeout", "in time", "timed out", "no route to host", "is unreachable"], BLOCKED),
];

impl NodeView<'_> {
    /// Whether something that is taken for its kubelet has answered.
    pub fn answers(&self) -> bool {
        let is_another =
            self.distrust.as_ref().is_some_and(|it| it.code == CertificateOfAnotherNode);
        (self.has_shown_one() || self.probe.shows_no_certificate())
            && (!is_another || !self.is_silent)
    }

    fn has_shown_one(&self) -> bool {
        self.probe.presented().is_some()
            || matches!(
                self.probe.proxy,
                Proxy::Works | Proxy::Unauthorized(_) | Proxy::Distrusts(_)
            )
    }

    pub fn needs_serving(&self) -> bool {
        self.probe.shows_no_certificate()
            || self.distrust.as_ref().is_some_and(|it| it.severity == Severity::Error)
            || !(self.has_shown_one() || self.has_valid(Kind::Serving))
    }

    /// For a link that only a probe shows.
    pub fn unseen(&self) -> State {
        let ours = match &self.probe.handshake {
            Handshake::NotMade(why) | Handshake::Fails(why) => why,
            _ => "there is no kubelet CA to verify it with",
        };
        State::Unknown(match &self.probe.proxy {
            Proxy::NotAsked(why) => format!("{ours}, and as for the node proxy, {why}"),
            _ => ours.to_owned(),
        })
    }

    /// What the kubelet shows outranks what the record says.
    pub fn serving_lifetime(&self) -> Option<Lifetime> {
        let (recorded, is_valid) = (self.last(Kind::Serving), self.has_valid(Kind::Serving));
        match self.probe.presented().filter(|it| it.signed_by == SignedBy::KubeletCa) {
            _ if !self.answers() => recorded,
            _ if self.needs_serving() => recorded.filter(|_| !is_valid),
            Some(presented) => Some(presented.certificate.lifetime()),
            None => recorded.filter(|_| is_valid && self.distrust.is_none()),
        }
    }

    pub fn has_own_source(&self) -> bool {
        // k3s and RKE2 hand their kubelets a certificate.
        let id = self.node.and_then(|it| it.provider_id.as_deref()).unwrap_or_default();
        let is_k3s = id.starts_with("k3s://") || id.starts_with("rke2://");
        match self.probe.presented() {
            Some(it) => it.certificate.node().is_none(),
            None => is_k3s && self.last(Kind::Serving).is_none() && !self.is_asking(Kind::Serving),
        }
    }

    pub fn addresses(&self, node: &Node) -> State {
        let message = match dialled(node) {
            _ if self.cluster.hides_addresses(self.name) => {
                return State::Unknown("they are redacted".into());
            }
            Some(address) if address.as_ip().is_some() => return State::Holds,
            _ if self.is_silent => return State::NotReached,
            // From Kubernetes 1.31 a kubelet asks only if its Node lists an IP address.
            Some(_)
                if !self.needs_serving()
                    || self.has_shown_one()
                    || self.is_asking(Kind::Serving) =>
            {
                return State::Holds;
            }
            Some(_) => {
                "its Node lists no IP address, and without one a kubelet asks for no certificate"
            }
            None => {
                "its Node lists no address, so its kubelet cannot be dialled and asks for no certificate"
            }
        };
        let is_uninitialized =
            self.cluster.messages_of(self.name).is_some_and(|it| it.is_uninitialized);
        let cloud = "No cloud provider's controller has initialized the Node. See that one runs and \
                     tolerates its taints, and read its log.";
        let remedy = Remedy::default().and(is_uninitialized.then_some(cloud)).and([
            "Set its kubelet's --node-ip, and restart it. With --cloud-provider=external, only the \
             cloud provider's controller changes addresses; if there is none, remove that flag too.",
        ]);
        State::Broken(Finding::new(NodeHasNoAddress, message, remedy))
    }

    /// Whether it has all that a kubelet needs to ask for a serving certificate.
    fn could_ask(&self) -> bool {
        !self.needs_client && self.node.and_then(dialled).is_some_and(|it| it.as_ip().is_some())
    }

    pub fn asks_to_serve(&self) -> State {
        if self.is_asking(Kind::Serving) {
            return State::Holds;
        } else if !self.probe.shows_no_certificate()
            || self.has_valid(Kind::Serving)
            || !self.could_ask()
        {
            return self.has_certificate(Kind::Serving);
        }
        // Without serverTLSBootstrap, a kubelet would present a self-signed certificate.
        let is_new = self.is_just_issued(Kind::Client);
        let message = match is_new {
            true => {
                "it presents no serving certificate yet, but has just got its client certificate"
            }
            false => "it presents no serving certificate, and has no request pending",
        };
        let remedy = "Its kubelet pauses for up to 32 s between requests. If none comes, look for \
            certificate_manager in its log, and restart it: the API server refuses its requests if its \
            hostname is not the name in its client certificate, or if it may not create them.";
        State::pending(Finding::new(KubeletNotAsking, message, remedy), !is_new)
    }

    pub fn presented(&self) -> State {
        let (is_asking, is_valid) = (self.is_asking(Kind::Serving), self.has_valid(Kind::Serving));
        let broken = |message: &str, remedy| {
            State::Broken(Finding::new(NoServingCertificate, message, remedy))
        };
        match self.last(Kind::Serving) {
            _ if let Some(it) = self.repeats(Kind::Serving) => {
                self.unless_working(Kind::Serving, State::Broken(it))
            }
            _ if !self.probe.shows_no_certificate() => match self.has_shown_one() {
                true => State::Holds,
                false if is_asking && !is_valid => {
                    broken("it is asking for a serving certificate, and shows no valid one", "")
                }
                false => self.unseen(),
            },
            Some(_) if self.is_just_issued(Kind::Serving) => broken(
                "it has just got its serving certificate, and its kubelet presents no certificate yet",
                "Give its kubelet a minute.",
            ),
            Some(it) if is_valid && !is_asking && self.could_ask() => {
                let until = time(it.not_after);
                let message = format!(
                    "it was issued a certificate that is valid until {until}, and does not present it"
                );
                let remedy = "Its kubelet had given up on that request, has lost the file, or takes it for expired. \
                    Check the node's clock and that /var/lib/kubelet/pki can be written, and restart the kubelet.";
                State::Broken(Finding::new(CertificateNotInUse, message, remedy))
            }
            _ => broken("its kubelet presents no certificate, so logs, exec and metrics fail", ""),
        }
    }

    pub fn reachable(&self, node: &Node) -> State {
        let (lead, why) = match (&self.probe.handshake, &self.probe.proxy) {
            (Handshake::Presents(_) | Handshake::NoCertificate, Proxy::Unreachable(why)) => {
                ("its kubelet answers from here, but not through the API server", why)
            }
            (_, Proxy::Unreachable(why))
            | (Handshake::Fails(why), Proxy::NotAsked(_) | Proxy::NotApplicable) => {
                ("its kubelet cannot be reached", why)
            }
            _ if self.needs_serving() && !self.has_shown_one() => return self.unseen(),
            _ => return self.seen_by_proxy(),
        };
        let known = UNREACHABLE.iter().find(|(signs, _)| signs.iter().any(|it| why.contains(it)));
        let is_explained = (self.needs_client && !self.answers()) || node.addresses.is_empty();
        let remedy = if is_explained { "" } else { known.map_or(UNKNOWN_ERROR, |(_, it)| it) };
        let remedy = remedy.replace("PORT", &node.kubelet_port.to_string());
        State::Broken(Finding::new(KubeletUnreachable, format!("{lead}: {}", quoted(why)), remedy))
    }

    pub fn authorized(&self) -> State {
        let Proxy::Unauthorized(why) = &self.probe.proxy else { return self.seen_by_proxy() };
        let client = "The kubelet's authentication.x509.clientCAFile must hold the CA of the API server's \
                      --kubelet-client-certificate, which must be set and must not have expired.";
        let remedy = if why.contains("Authorization error") {
            // A kubelet that is locked out cannot ask either.
            let cannot_ask = "The kubelet cannot ask the API server who may call it. Check its way \
                              to the API server and its client certificate; its log has the error.";
            if self.needs_client { "" } else { cannot_ask }
        } else if why.contains("Forbidden (user=") && !why.contains("system:anonymous") {
            "Bind the user that this names to the ClusterRole system:kubelet-api-admin."
        } else if why == "Unauthorized" || why.contains("system:anonymous") {
            client
        } else {
            "This error is not one that we know. Check the kubelet's authentication and authorization settings."
        };
        let message = format!(
            "its kubelet turns the API server away, so logs and exec fail: {}",
            quoted(why)
        );
        State::Broken(Finding::new(KubeletRejectsApiServer, message, remedy))
    }

    fn seen_by_proxy(&self) -> State {
        match &self.probe.proxy {
            Proxy::Works | Proxy::Unauthorized(_) => State::Holds,
            Proxy::NotAsked(why) if self.has_shown_one() => State::Unknown(why.clone()),
            // The API server dials no loopback address, so our own handshake is all there is.
            Proxy::NotApplicable if self.trusted() == State::Holds => State::Holds,
            Proxy::Distrusts(_) | Proxy::NoCertificate => State::NotReached,
            _ => self.unseen(),
        }
    }
}
