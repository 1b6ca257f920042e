//! A cluster with one healthy node, `a`, for a test to spoil. Times are minutes from the present.

use std::time::SystemTime;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::quarantine::Quarantine;
use node_approver_core::record::{StoredRecord, object_name_of};
use node_approver_core::{
    Answer, Config, Csr, CsrCondition, CsrState, Engine, Heartbeat, Host, HostApi, HostState, Kind,
    Node, Object, Source, Update,
};
use node_approver_types::{CaBundle, Certificate, Lifetime, NodeName};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::RequestLog;
use crate::diagnose::{
    ApproverState, ClusterView, Diagnosis, Finding, Handshake, Observations, Presented, Probe,
    Proxy, RecoveryCandidate, RecoveryPlan, SignedBy,
};

pub const DAY: i64 = 24 * 60;
/// The address of node `a`.
pub const IP: &str = "192.0.2.1";

pub fn at(minutes: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + SignedDuration::from_mins(minutes)
}

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

pub struct Scene {
    pub engine: Engine,
    pub log: RequestLog,
    pub seen: Observations,

    has_impostor: bool,
    requests: usize,
}

impl Scene {
    pub fn healthy() -> Self {
        let mut scene = Self {
            log: RequestLog::default(),
            engine: Engine::start(Config::default(), at(-DAY)),
            seen: Observations {
                unprobed: Probe { proxy: Proxy::Works, ..Probe::skipped("") },
                approver: ApproverState::Leading("pod".into()),
                auto_approve_bindings: Some(Ok(Vec::new())),
                ..Observations::default()
            },

            has_impostor: false,
            requests: 0,
        };

        for source in Source::ALWAYS.iter().cloned().chain([scene.machines()]) {
            scene.engine.apply(Update::Listing(source.clone()), at(0));
            scene.engine.apply(Update::Listed(source), at(0));
        }
        scene.ca(1000 * DAY).node(0).machine("a", -50 * DAY, Some("a"));
        scene.issue(Kind::Client, "a", -10 * DAY, 20 * DAY);
        scene.issue(Kind::Serving, "a", -10 * DAY, 20 * DAY);
        scene
    }

    pub fn ca(&mut self, expiry: i64) -> &mut Self {
        let mut params = lasting(CertificateParams::default(), -100 * DAY, expiry);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let pem = params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
        let bundle = CaBundle::from_pem("a test".into(), pem.as_bytes()).unwrap();
        self.put(Source::KubeletCa, "ca", Object::KubeletCa(bundle.into()))
    }

    pub fn api_server(&mut self, expiry: i64) -> &mut Self {
        let lifetime = Lifetime { not_before: at(expiry - 365 * DAY), not_after: at(expiry) };
        self.put(Source::ApiServer, "dates", Object::ApiServerCertificate(Some(lifetime)))
    }

    /// Node `a`, and a reading of its Lease.
    pub fn node(&mut self, heartbeat: i64) -> &mut Self {
        let lease = Heartbeat {
            renewed: at(heartbeat),
            stamp: Some(at(heartbeat)),
            duration: SignedDuration::from_secs(40),
        };
        let node = Node {
            name: name("a"),
            uid: "uid".into(),
            created: at(-50 * DAY),
            addresses: [IP.parse().unwrap(), name("a").to_name()].into(),
            provider_id: None,
            kubelet_port: 10250,
            ready: true,
            is_unreachable: false,
            last_heartbeat: Some(at(heartbeat)),
            clock_lead: Some(0),
        };
        self.engine.answer(Answer::Heartbeat { node: name("a"), lease: Ok(Some(lease)) }, at(0));
        self.put(Source::Nodes, "a", Object::Node(Box::new(node)))
    }

    /// A live Node like `a`, with these addresses.
    pub fn named(&mut self, node: &str, addresses: &[&str]) -> &mut Self {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        self.change_node(|old| Node { name: name(node), addresses, ..old })
    }

    pub fn change_node(&mut self, change: impl FnOnce(Node) -> Node) -> &mut Self {
        let node = change(self.engine.facts().node(&name("a")).unwrap().clone());
        self.put(Source::Nodes, &node.name.to_string(), Object::Node(Box::new(node)))
    }

    pub fn failed_machine(&mut self, node: &str) -> &mut Self {
        let host = Host::declared(&name(node), &[], None);
        let host = Host { api: HostApi::OpenShift, state: HostState::Failed, ..host };
        self.put(self.machines(), node, Object::Host(host.into()))
    }

    pub fn sees(&mut self, handshake: Handshake, proxy: Proxy) -> &mut Self {
        self.probe(Probe { handshake, proxy })
    }

    pub fn machine(&mut self, node: &str, created: i64, link: Option<&str>) -> &mut Self {
        let addresses = Vec::from_iter(IP.parse().ok().filter(|_| node == "a"));
        let host = Host {
            api: HostApi::OpenShift,
            created: Some(at(created)),
            link: link.map(name),
            ..Host::declared(&name(node), &addresses, None)
        };
        self.put(self.machines(), node, Object::Host(host.into()))
    }

    pub fn quarantine(&mut self) -> &mut Self {
        self.put(Source::Quarantines, "a", Object::Quarantine(Quarantine::of(name("a")).into()))
    }

    pub fn record(&mut self, text: &str) -> &mut Self {
        let key = object_name_of(&name("a"));
        self.put(
            Source::Records,
            &key,
            Object::Record(Box::new(StoredRecord::read(&key, "1", Some(text)))),
        )
    }

    pub fn probe(&mut self, probe: Probe) -> &mut Self {
        self.seen.unprobed = probe;
        self
    }

    /// A bootstrapper's request, or the node's own for `names`.
    pub fn ask(&mut self, kind: Kind, node: &str, names: &[&str], created: i64) -> &mut Self {
        self.submit(request(kind, node, names, created))
    }

    pub fn approve(&mut self, kind: Kind, node: &str, time: i64) -> &mut Self {
        self.submit(approved(kind, node, time, None))
    }

    /// A Node that exists has asked for it itself. The signer dates the certificate five minutes back.
    pub fn issue(&mut self, kind: Kind, node: &str, time: i64, expiry: i64) -> &mut Self {
        let key = KeyPair::generate().unwrap();
        let params = lasting(subject(node, &[node, IP]), time - 5, expiry);
        let mut signer = CertificateParams::default();
        signer.distinguished_name.push(DnType::CommonName, "signer");
        let pem = params.signed_by(&key, &Issuer::new(signer, &key)).unwrap().pem();
        let mut csr = approved(kind, node, time, Some(pem.into_bytes()));
        if self.engine.facts().node(&name(node)).is_some() && !self.has_impostor {
            csr.username = format!("system:node:{node}");
        }
        self.submit(csr)
    }

    /// From now on, a bootstrapper has asked for what is issued.
    pub fn impostor(&mut self) -> &mut Self {
        self.has_impostor = true;
        self
    }

    pub fn submit(&mut self, csr: Csr) -> &mut Self {
        self.requests += 1;
        let key = format!("csr-{}", self.requests);
        let csr = Csr { name: key.as_str().into(), ..csr };
        self.put(Source::Requests, &key, Object::Request(csr.into()))
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Config)) -> &mut Self {
        let mut settings = Config::clone(self.engine.config());
        change(&mut settings);
        self.engine.reconfigure(settings);
        self
    }

    pub fn view(&mut self) -> ClusterView<'_> {
        self.engine.decide_all(at(0));
        ClusterView::new(&self.engine, &self.log, &self.seen, at(0))
    }

    pub fn diagnosis(&mut self) -> Diagnosis {
        self.view().diagnose()
    }

    /// As `doctor -o json` lists them.
    pub fn findings(&mut self) -> Vec<Finding> {
        let mut findings = self.diagnosis().findings;
        findings.retain(|it| !it.is_the_clusters());
        findings.sort_by_key(|it| it.code);
        findings
    }

    pub fn diagnosis_of(&mut self, node: &str) -> Diagnosis {
        self.seen.nodes.insert(name(node));
        self.diagnosis()
    }

    pub fn candidate(&mut self) -> RecoveryCandidate {
        RecoveryPlan::of(&self.view(), &[name("a")].into()).candidates.remove(0)
    }

    fn machines(&self) -> Source {
        Source::Inventory(self.engine.config().machines[0].clone())
    }

    fn put(&mut self, source: Source, key: &str, object: Object) -> &mut Self {
        let update = Update::Put(source, key.into(), object);
        self.log.apply(&update);
        self.engine.apply(update, at(0));
        self
    }
}

pub fn request(kind: Kind, node: &str, names: &[&str], created: i64) -> Csr {
    let request = subject(node, names).serialize_request(&KeyPair::generate().unwrap()).unwrap();
    let (username, group) = match kind {
        Kind::Client => ("system:bootstrap:abcdef".to_owned(), "system:bootstrappers"),
        Kind::Serving => (format!("system:node:{node}"), "system:nodes"),
    };
    Csr {
        created: at(created),
        signer: Some(kind.signer().into()),
        username,
        groups: vec![group.into()],
        usages: vec!["digital signature".into(), kind.usage().into()],
        request: request.pem().unwrap().into_bytes(),
        ..Csr::default()
    }
}

/// A node's request for its next client certificate.
pub fn renewal(node: &str, created: i64) -> Csr {
    let (username, groups) = (format!("system:node:{node}"), vec!["system:nodes".into()]);
    Csr { username, groups, ..request(Kind::Client, node, &[], created) }
}

pub fn no_certificate() -> Probe {
    Probe { handshake: Handshake::NoCertificate, proxy: Proxy::NotApplicable }
}

/// What the API server sees of a kubelet that we cannot reach.
pub fn proxied(proxy: Proxy) -> Probe {
    Probe { proxy, ..Probe::skipped("") }
}

/// A handshake with node `a` that shows a certificate with this subject, names and lifetime.
pub fn presented(
    subject: &str,
    names: &[&str],
    (from, until): (i64, i64),
    signed_by: SignedBy,
) -> Handshake {
    let mut params = lasting(self::subject("a", names), from, until);
    params.distinguished_name.push(DnType::CommonName, subject);
    let der = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
    let certificate = Certificate::from_der(der.der()).unwrap();
    let lacks = ["a", IP].into_iter().filter(|it| !names.contains(it));
    let lacks = lacks.map(|it| it.parse().unwrap()).collect();
    Handshake::Presents(Box::new(Presented { certificate, signed_by, lacks }))
}

/// The node's serving request, in a state that a condition has put it in.
pub fn ruled(state: fn(CsrCondition) -> CsrState, created: i64) -> Csr {
    let (manager, reason, message) = ("rival".into(), "No".into(), "why".into());
    Csr {
        state: state(CsrCondition { manager, reason, message }),
        ..request(Kind::Serving, "a", &["a"], created)
    }
}

fn approved(kind: Kind, node: &str, time: i64, certificate: Option<Vec<u8>>) -> Csr {
    let names = if kind == Kind::Serving { vec![node] } else { Vec::new() };
    let (reason, message) = ("Manual".into(), String::new());
    let state = CsrState::Approved { at: at(time), reason, message, certificate };
    Csr { state, ..request(kind, node, &names, time) }
}

fn subject(node: &str, names: &[&str]) -> CertificateParams {
    let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
    let mut params = CertificateParams::new(names).unwrap();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    params
}

fn lasting(mut params: CertificateParams, from: i64, until: i64) -> CertificateParams {
    params.not_before = SystemTime::from(at(from)).into();
    params.not_after = SystemTime::from(at(until)).into();
    params
}
