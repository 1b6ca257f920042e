//! The links from a Node's addresses to a kubelet that its clients can use.

use super::*;

pub(super) const UNINITIALIZED: &str = "No cloud provider's controller has initialized the Node. See \
    that one runs and tolerates its taints, and read its log.";

impl NodeView<'_> {
    /// Whether something that is taken for its kubelet has answered.
    pub fn answers(&self) -> bool {
        let is_another = self.distrust.iter().any(|it| it.code == CertificateOfAnotherNode);
        let is_heard = self.probe.shows_a_certificate() || self.probe.shows_no_certificate();
        is_heard && !(is_another && self.is_silent)
    }

    pub fn needs_serving(&self) -> bool {
        self.probe.shows_no_certificate()
            || self.distrust.as_ref().is_some_and(|it| it.severity == Severity::Error)
            || !(self.probe.shows_a_certificate() || self.has_valid(Serving))
    }

    /// Why the probe shows nothing.
    pub fn unseen(&self) -> String {
        let ours = match &self.probe.handshake {
            Handshake::NotMade(why) | Handshake::Fails(why) => why,
            _ => "there is no kubelet CA to verify it with",
        };
        let Proxy::NotAsked(why) = &self.probe.proxy else { return ours.to_owned() };
        format!("{ours}, and as for the node proxy, {why}")
    }

    /// What the kubelet shows outranks what the record says.
    pub fn serving_lifetime(&self) -> Option<Lifetime> {
        let (recorded, is_valid) = (self.last(Serving), self.has_valid(Serving));
        match self.probe.verified() {
            _ if !self.answers() => recorded,
            _ if self.needs_serving() => recorded.filter(|_| !is_valid),
            Some(presented) => Some(presented.certificate.lifetime()),
            None => recorded.filter(|_| is_valid && self.distrust.is_none()),
        }
    }

    pub fn is_k3s(&self) -> bool {
        self.cluster.messages_of(self.name).is_some_and(|it| it.is_k3s)
    }

    pub fn has_own_source(&self) -> bool {
        let is_given = self.is_k3s() && self.last(Serving).is_none() && !self.is_asking(Serving);
        self.probe.presented().map_or(is_given, |it| it.certificate.node().is_none())
    }

    pub fn addresses(&self, node: &Node) -> State {
        // From Kubernetes 1.31 a kubelet asks only if its Node lists an IP address.
        let needs_ip = self.needs_serving() && !self.probe.shows_a_certificate();
        let is_hidden = self.cluster.hides_addresses(self.name);
        let what = match dialled(node) {
            _ if is_hidden => return State::Unknown("redacted".into()),
            Some(address) if address.as_ip().is_some() => return State::Holds,
            _ if self.is_silent => return State::NotReached,
            Some(_) if !needs_ip || self.is_asking(Serving) => return State::Holds,
            Some(_) => "IP address, and without one a kubelet",
            None => "address, so its kubelet cannot be dialled and",
        };
        let trouble = self.cluster.messages_of(self.name).and_then(|it| it.trouble);
        let waits = trouble == Some(Trouble::Uninitialized);
        let own = "Set its kubelet's --node-ip, and restart it. With --cloud-provider=external, only the \
            cloud provider's controller changes addresses; if there is none, remove that flag too.";
        let message = format!("its Node lists no {what} asks for no certificate");
        broken(NodeHasNoAddress, message, Remedy::of(waits.then_some(UNINITIALIZED)).and([own]))
    }

    /// Whether it lacks nothing that a kubelet needs to ask, and yet neither asks nor presents.
    /// Without serverTLSBootstrap, it would present a self-signed certificate.
    fn is_idle(&self) -> bool {
        let has_ip = self.node.and_then(dialled).is_some_and(|it| it.as_ip().is_some());
        let is_able = has_ip && !self.needs_client;
        is_able && self.probe.shows_no_certificate() && !self.is_asking(Serving)
    }

    pub fn asks_to_serve(&self) -> State {
        if self.is_asking(Serving) {
            return State::Holds;
        } else if !self.is_idle() || self.has_valid(Serving) {
            return self.has_certificate(Serving);
        }
        let (is_new, yet) =
            (self.is_just_issued(Client), " yet, but has just got its client certificate");
        let rest = if is_new { yet } else { ", and has no request" };
        let message = format!("it presents no serving certificate{rest}");
        let remedy = "Its kubelet pauses for up to 32 s between requests. If none comes, look for \
            certificate_manager in its log, and restart it: the API server refuses its requests if its \
            hostname is not the name in its client certificate, or if it may not create them.";
        State::pending(Finding::new(KubeletNotAsking, message, remedy), !is_new)
    }

    pub fn presented(&self) -> State {
        let (is_valid, is_new) = (self.has_valid(Serving), self.is_just_issued(Serving));
        let until = self.last(Serving).filter(|_| is_valid).map(|it| time(it.not_after));
        if let Some(repeats) = self.repeats(Serving) {
            repeats
        } else if let Some(at) = until.filter(|_| self.is_idle() && !is_new) {
            let what = format!("it was issued a certificate until {at}, and does not present it");
            let remedy = "Its kubelet had given up on that request, has lost the file, or takes it for expired. \
                Check the node's clock and that /var/lib/kubelet/pki can be written, and restart the kubelet.";
            broken(CertificateNotInUse, what, remedy)
        } else if self.probe.shows_no_certificate() {
            let message = "its kubelet presents no certificate, so logs, exec and metrics fail";
            let wait = "It has just got its serving certificate: give its kubelet a minute.";
            broken(NoServingCertificate, message, if is_new { wait } else { "" })
        } else if self.probe.shows_a_certificate() {
            State::Holds
        } else if !is_valid && self.is_asking(Serving) {
            let message = "it is asking for a serving certificate, and shows no valid one";
            broken(NoServingCertificate, message, "")
        } else {
            State::Unknown(self.unseen())
        }
    }

    pub fn reachable(&self, node: &Node) -> State {
        let why = match (&self.probe.handshake, &self.probe.proxy) {
            (_, Proxy::Unreachable(why)) => why,
            (Handshake::Fails(why), Proxy::NotAsked(_) | Proxy::NotApplicable) => why,
            _ => return self.seen_by_proxy(),
        };
        let only_ours = "its kubelet answers from here, but not through the API server";
        let lead = if self.answers() { only_ours } else { "its kubelet cannot be reached" };
        let is_explained = (self.needs_client && !self.answers()) || node.addresses.is_empty();
        let remedy = if is_explained { "" } else { way_to_the_kubelet(why) };
        let remedy = remedy.replace("PORT", &node.kubelet_port.to_string());
        broken(KubeletUnreachable, format!("{lead}: {}", quoted(why)), remedy)
    }

    pub fn authorized(&self) -> State {
        let Proxy::Unauthorized(why) = &self.probe.proxy else { return self.seen_by_proxy() };
        let remedy = if why.contains("Authorization error") && self.needs_client {
            ""
        } else if why.contains("Authorization error") {
            "The kubelet cannot ask the API server who may call it. Check its way to the API server \
             and its client certificate; its log has the error."
        } else if why == "Unauthorized" || why.contains("system:anonymous") {
            "The kubelet's authentication.x509.clientCAFile must hold the CA of the API server's \
             --kubelet-client-certificate, which must be set and must not have expired."
        } else if why.contains("Forbidden (user=") {
            "Bind the user that this names to the ClusterRole system:kubelet-api-admin."
        } else {
            "This error is not one that we know. Check the kubelet's authentication and authorization."
        };
        let lead = "its kubelet turns the API server away, so logs and exec fail";
        broken(KubeletRejectsApiServer, format!("{lead}: {}", quoted(why)), remedy)
    }

    fn seen_by_proxy(&self) -> State {
        match &self.probe.proxy {
            Proxy::Works | Proxy::Unauthorized(_) => State::Holds,
            Proxy::NotAsked(why) if self.probe.shows_a_certificate() => State::Unknown(why.clone()),
            // The API server dials no loopback address, so our own handshake is all there is.
            Proxy::NotApplicable if self.probe.verified().is_some() => State::Holds,
            _ => State::Unknown(self.unseen()),
        }
    }
}

/// Go's errors have no type by the time that they reach us, so their words must tell.
fn way_to_the_kubelet(error: &str) -> &'static str {
    let says = |signs: &[&str]| signs.iter().any(|it| error.contains(it));
    if says(&["proxyconnect"]) {
        "The API server sends this to an HTTP proxy. Add the nodes' addresses to its NO_PROXY."
    } else if says(&["No agent available", "tunnel", "konnectivity", "code 502", "Session "]) {
        "The API server reaches nodes through a tunnel: check its agents, such as konnectivity's."
    } else if says(&["lookup "]) {
        "The API server dials a hostname that it cannot resolve. Give it \
         --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname, or add the DNS record."
    } else if says(&["no preferred addresses"]) {
        "The Node lists no address of a type that the API server dials. Add the type that it lists \
         to --kubelet-preferred-address-types, or set its kubelet's --node-ip."
    } else if says(&["connection refused"]) {
        "Nothing listens on port PORT there, or a firewall rejects it. Check that its kubelet runs, \
         and that its `address` and --node-ip agree with what the Node lists."
    } else if says(&["healthz check failed"]) {
        "The kubelet answers, and calls itself unhealthy. Its log says why."
    } else if says(&["handshake", "HTTP response", "protocol version"]) {
        "Check that it is the kubelet that listens on port PORT there, and that its tlsMinVersion and \
         tlsCipherSuites suit its clients. A proxy or too large an MTU also breaks a handshake."
    } else if says(&["i/o timeout", "in time", "timed out", "no route to host", "is unreachable"]) {
        "Open port PORT to the control plane, to metrics-server and to any tunnel's agents. If the \
         Node lists an address that they have no route to, set its kubelet's --node-ip."
    } else {
        "This error is not one that we know. It arose between the API server and port PORT of the \
         node, so look at the kubelet's log, and at any firewall, proxy or tunnel between them."
    }
}
