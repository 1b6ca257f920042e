//! What a command has found out about the cluster, besides the objects in the engine.

use educe::Educe;
use node_approver_core::{Csr, CsrCondition, CsrState, Object, Source, Update, kind_of};
use node_approver_types::{ArcStr, clipped};

use super::*;

/// Bounds memory, since client requests can name any number of nodes.
const MAX_ENTRIES: usize = 40_000;
/// A kubelet that starts may ask twice. One that cannot keep a certificate asks 4 times in 14 s.
pub(super) const REPEATS: usize = 4;

/// The default covers all nodes, and has observed nothing.
#[derive(Debug, Clone, Default)]
pub struct Observations {
    /// The nodes that the user asked about. Empty means all.
    pub nodes: BTreeSet<NodeName>,
    /// How out of date the objects may be, as in a dump that took long to gather.
    pub staleness: SignedDuration,
    pub probes: HashMap<NodeName, Probe>,
    /// Stands in for the nodes that `probes` lacks.
    pub unprobed: Probe,
    pub approver: ApproverState,
    /// Nothing shows node-approver to be installed or configured. A verdict then says only what it
    /// would do, and its settings mend nothing.
    pub is_stock: bool,
    /// No configuration says which hosts are this cluster's, so all that it stores were read.
    pub are_hosts_guessed: bool,
    pub controller_manager: ApproverState,
    /// Why the approver has rejected its configuration.
    pub config_error: Option<String>,
    /// The ClusterRoleBindings under which Kubernetes approves any bootstrap request by itself.
    pub auto_approve_bindings: Option<Result<Vec<String>, String>>,
    pub messages: Messages,
    /// When the agents' present token was made. The end of time if they have none.
    pub agents_token_since: Option<Timestamp>,
    /// It is a dump that has left the Nodes out.
    pub lacks_nodes: bool,
}

impl Observations {
    pub fn covers(&self, node: &NodeName) -> bool {
        self.nodes.is_empty() || self.nodes.contains(node)
    }
}

/// Whether an approver or kube-controller-manager is running, going by its Lease.
#[derive(Debug, Clone, PartialEq, Eq, Educe)]
#[educe(Default(expression = Self::Unknown(String::new())))]
pub enum ApproverState {
    /// With the identity of the Lease's holder.
    Leading(String),
    /// With a sentence on what shows it.
    NotRunning(String),
    /// It has never run here, as this sentence says.
    Absent(String),
    /// With the reason why it could not be checked.
    Unknown(String),
}

/// What the cluster says in its own words, which no decision needs. All text is safe to print.
#[derive(Debug, Clone, Default)]
pub struct Messages {
    /// By the way that a Node or a host is shown: `Node a`, `Machine fleet/a`.
    pub objects: HashMap<String, ObjectMessages>,
    /// The Nodes with each system UUID.
    pub systems: HashMap<String, Vec<NodeName>>,
    /// The hosts that Events show being launched, and whether each has registered a Node.
    pub launches: HashMap<String, bool>,
    /// The Nodes that Events show a cloud's controller deleting.
    pub deleted: BTreeSet<NodeName>,
    /// Each bootstrap token's name, after its expiry. `None` if they were not read.
    pub tokens: Option<BTreeSet<(Timestamp, String)>>,
}

#[derive(Debug, Clone, Default)]
pub struct ObjectMessages {
    /// Its errors, and its conditions that are not as they should be.
    pub status: Vec<String>,
    /// The newest warnings, each after its time.
    pub events: BTreeSet<(Timestamp, String)>,
    /// The boot IDs that kubelets have written more than once, each with the first and last time.
    pub boots: Vec<(String, Timestamp, Timestamp)>,
    pub system_uuid: Option<String>,
    /// The gravest that its status shows.
    pub trouble: Option<Trouble>,
    /// The cluster that a Machine of Cluster API belongs to.
    pub cluster: String,
    pub is_control_plane: bool,
    /// The kubelet is part of k3s or RKE2, which hand it its certificates.
    pub is_k3s: bool,
    /// Whoever cleaned the dump has hidden some of its addresses.
    pub is_redacted: bool,
}

/// What an object says of itself that should not last, the gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// The Node waits for its cloud provider's controller.
    Uninitialized,
    StartupTaint,
    NoNetwork,
    Other,
}

/// A kubelet as we see it directly, and as the API server does.
#[derive(Debug, Clone, PartialEq, Eq, Educe)]
#[educe(Default(expression = Self::skipped("")))]
pub struct Probe {
    pub handshake: Handshake,
    pub proxy: Proxy,
}

impl Probe {
    /// Stands for a probe that was not made, for this reason.
    pub fn skipped(why: &str) -> Self {
        Self { handshake: Handshake::NotMade(why.to_owned()), proxy: Proxy::NotApplicable }
    }

    pub fn presented(&self) -> Option<&Presented> {
        if let Handshake::Presents(presented) = &self.handshake { Some(presented) } else { None }
    }

    /// What it presents, if the kubelet CA has signed that.
    pub fn verified(&self) -> Option<&Presented> {
        self.presented().filter(|it| it.signed_by == SignedBy::KubeletCa)
    }

    pub(super) fn shows_a_certificate(&self) -> bool {
        self.presented().is_some()
            || matches!(self.proxy, Proxy::Works | Proxy::Unauthorized(_) | Proxy::Distrusts(_))
    }

    pub(super) fn shows_no_certificate(&self) -> bool {
        self.handshake == Handshake::NoCertificate || self.proxy == Proxy::NoCertificate
    }
}

/// The result of our own TLS handshake with the kubelet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Handshake {
    Presents(Box<Presented>),
    NoCertificate,
    /// Something answers at the address that clients dial, and it is no working kubelet.
    Fails(String),
    /// We cannot reach the node from here. Its clients may still be able to.
    NotMade(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Presented {
    pub certificate: Certificate,
    pub signed_by: SignedBy,
    /// The Node's addresses that the certificate is not valid for.
    pub lacks: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SignedBy {
    KubeletCa,
    Itself,
    /// With the rest of the sentence "a certificate that ...".
    Another(String),
    /// The kubelet CA is not known.
    Unknown,
}

/// The result of getting the kubelet's `/healthz` through the API server's node proxy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Proxy {
    Works,
    /// The kubelet does not accept the API server's credential.
    Unauthorized(String),
    NoCertificate,
    /// The API server does not accept the kubelet's certificate.
    Distrusts(String),
    /// Any other failure on the way from the API server to the kubelet.
    Unreachable(String),
    NotAsked(String),
    /// The Node has no address, or a loopback address, which the proxy refuses.
    NotApplicable,
}

/// What a diagnosis needs of finished requests. The engine forgets those, so commands keep this.
#[derive(Debug, Clone, Default)]
pub struct RequestLog {
    pub(super) rejections: HashMap<(Option<NodeName>, Kind), Rejection>,
    /// Each node's last few certificates, the newest last: when it asked, and what it got.
    pub(super) issuances: HashMap<(NodeName, Kind), Vec<Issuance>>,
}

type Issuance = (Timestamp, Lifetime, Vec<Name>);

/// The newest rejected request of one node and kind.
#[derive(Debug, Clone)]
pub(super) struct Rejection {
    pub name: ArcStr,
    pub created: Timestamp,
    pub state: FindingCode,
    /// Its condition in words. For a redacted request, that is the approver's reason annotation.
    pub said: String,
    pub is_from_its_node: bool,
    /// How many were rejected, the older ones included.
    pub count: usize,
}

impl RequestLog {
    /// Give it every update that the engine gets.
    pub fn apply(&mut self, update: &Update) {
        match update {
            Update::Listing(Source::Requests) => self.rejections.clear(),
            Update::Remove(Source::Requests, id) => self.rejections.retain(|_, it| it.name != *id),
            Update::Put(_, _, Object::Request(csr)) => match &csr.state {
                CsrState::Denied(it) => _ = self.note_rejection(csr, RequestDenied, it),
                CsrState::Failed(it) => _ = self.note_rejection(csr, RequestFailed, it),
                CsrState::Approved { certificate: Some(it), .. } => _ = self.note_issuance(csr, it),
                _ => {}
            },
            _ => {}
        }
    }

    /// Takes a pending request whose content was removed from a dump.
    pub fn note_redacted(&mut self, csr: &Csr) {
        let mut said = CsrCondition::default();
        if let Some(text) = &csr.published_reason {
            (said.reason, said.message) = ("the approver says".into(), text.clone());
        }
        self.note_rejection(csr, RequestRedacted, &said);
    }

    fn note_rejection(&mut self, csr: &Csr, state: FindingCode, said: &CsrCondition) -> Option<()> {
        let kind = kind_of(csr).filter(|_| self.rejections.len() < MAX_ENTRIES)?;
        let requester = csr.username.strip_prefix(NODE_USER_PREFIX).and_then(|it| it.parse().ok());
        let (is_from_its_node, Csr { name, created, .. }) = (requester.is_some(), csr);
        // Anyone can put a node's name in a serving request, and rightly be denied.
        let subject = || Request::read(csr, *created).filter(|_| kind == Client)?.node;
        let node = requester.or_else(subject);
        (node.is_some() || state != RequestDenied).then_some(())?;
        let (name, created, said) = (name.clone(), *created, describe_condition(said));
        let new = Rejection { name, created, state, said, is_from_its_node, count: 1 };
        let known = self.rejections.entry((node, kind)).or_insert(new.clone());
        let count = known.count + usize::from(known.name != new.name);
        *known = Rejection { count, ..std::cmp::max_by_key(known.clone(), new, |it| it.created) };
        Some(())
    }

    fn note_issuance(&mut self, csr: &Csr, pem: &[u8]) -> Option<()> {
        let (kind, certificate) = (kind_of(csr)?, Certificate::from_pem(pem)?);
        let node = certificate.node().filter(|it| kind == Client || csr.is_from(it));
        let node = node.filter(|_| self.issuances.len() < MAX_ENTRIES)?;
        let issuances = self.issuances.entry((node, kind)).or_default();
        let at = issuances.binary_search_by_key(&csr.created, |it| it.0).err()?;
        issuances.insert(at, (csr.created, certificate.lifetime(), certificate.names));
        issuances.drain(..issuances.len().saturating_sub(REPEATS));
        Some(())
    }
}

/// ` by kubectl (KubectlDeny: "...")`, as far as it is known.
pub fn describe_condition(CsrCondition { manager, reason, message }: &CsrCondition) -> String {
    let by = if manager.is_empty() { String::new() } else { format!(" by {}", clipped(manager)) };
    let mut said = clipped(reason);
    said.extend((!message.is_empty()).then(|| format!(": {}", quoted(message))));
    if said.is_empty() { by } else { format!("{by} ({said})") }
}
