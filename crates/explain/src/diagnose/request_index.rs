//! The requests that are pending or wait for the signer, indexed by node.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use node_approver_core::engine::Engine;
use node_approver_core::model::Kind;
use node_approver_core::reason::Reason;
use node_approver_core::request::Request;
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_proof::ProofKind;
use node_approver_types::certificate::{BACKDATING, Lifetime, NODE_USER_PREFIX};
use node_approver_types::name::NodeName;

/// A kubelet that has its client certificate creates its Node within this time.
const REGISTRATION_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// A pending request, with the verdict on it.
pub type RequestVerdict<'a> = (&'a Request, &'a Verdict);

#[derive(Debug)]
pub struct RequestIndex<'a> {
    /// The newest first. Requests that name no node are under `None`.
    by_node: BTreeMap<(Option<NodeName>, Kind), Vec<RequestVerdict<'a>>>,
    /// When the oldest request that still waits for the signer was approved.
    pub(super) unissued: HashMap<(&'a NodeName, Kind), Timestamp>,
    /// Requests that a node has sent in another's name, as after a change of its hostname.
    pub(super) by_sender: HashMap<&'a str, RequestVerdict<'a>>,
    /// The client certificates of the nodes that have no Node object.
    unregistered: HashMap<&'a NodeName, Lifetime>,
}

impl<'a> RequestIndex<'a> {
    pub fn of(engine: &'a Engine) -> Self {
        let mut by_node = BTreeMap::<_, Vec<RequestVerdict>>::new();
        for (request, verdict) in engine.pending().verdicts() {
            let key = (request.node.clone(), request.kind);
            by_node.entry(key).or_default().push((request, verdict));
        }
        for requests in by_node.values_mut() {
            requests.sort_by(|(a, _), (b, _)| (b.created, &a.name).cmp(&(a.created, &b.name)));
        }
        let mut unissued = HashMap::new();
        for it in engine.facts().backlog().iter() {
            let Some(node) = &it.node else { continue };
            let oldest = unissued.entry((node, it.kind)).or_insert(it.approved);
            *oldest = it.approved.min(*oldest);
        }
        let others = by_node.values().flatten().rev().filter(|(it, _)| !it.is_from_its_node());
        let by_sender = others
            .filter_map(|it| Some((it.0.username.strip_prefix(NODE_USER_PREFIX)?, *it)))
            .collect();
        Self { by_node, unissued, by_sender, unregistered: engine.unregistered().collect() }
    }

    /// The nodes that have a pending or unissued request, some more than once.
    pub fn nodes(&self) -> impl Iterator<Item = &'a NodeName> {
        let unissued = self.unissued.keys().map(|(node, _)| *node);
        self.groups().filter_map(|group| group.first()?.0.node.as_ref()).chain(unissued)
    }

    /// Each node's requests of one kind, the newest first.
    pub fn groups(&self) -> impl Iterator<Item = &[RequestVerdict<'a>]> {
        self.by_node.values().map(Vec::as_slice)
    }

    pub(super) fn pending(&self, node: &NodeName, kind: Kind) -> &[RequestVerdict<'a>] {
        self.by_node.get(&(Some(node.clone()), kind)).map_or(&[], Vec::as_slice)
    }

    /// The node's held requests, the newest first.
    pub(super) fn held(&self, node: &NodeName, kind: Kind) -> impl Iterator<Item = &'a Request> {
        let requests = self.pending(node, kind).iter();
        requests.filter_map(|&(it, verdict)| (verdict.outcome == Outcome::Hold).then_some(it))
    }

    /// The request that the node's kubelet is most likely waiting on. Anyone may send a request in
    /// its name, so a refused one counts only if there is no other.
    pub fn latest(&self, node: &NodeName, kind: Kind) -> Option<RequestVerdict<'a>> {
        let requests = self.pending(node, kind).iter();
        let mut own =
            requests.filter(|(request, _)| kind == Kind::Client || request.is_from_its_node());
        let accepted = own.clone().find(|(_, verdict)| verdict.outcome != Outcome::Refuse);
        accepted.or_else(|| own.next()).copied()
    }

    /// Whether a bootstrap request is held because its Node exists and is silent.
    pub(super) fn is_locked_out(&self, node: &NodeName) -> bool {
        self.pending(node, Kind::Client).iter().any(|(_, verdict)| is_lockout(verdict))
    }

    /// The newest client request that its proof is enough to approve.
    pub(super) fn proven(&self, node: &NodeName) -> Option<(&'a Request, ProofKind)> {
        let mut requests = self.pending(node, Kind::Client).iter();
        requests.find_map(|(request, verdict)| Some((*request, verdict.proof()?)))
    }

    /// Whether the node's client request is approved, or about to be.
    pub(super) fn is_being_admitted(&self, node: &NodeName) -> bool {
        let mut requests = self.pending(node, Kind::Client).iter();
        self.is_unissued(node, Kind::Client)
            || requests.any(|(_, verdict)| verdict.outcome == Outcome::Approve)
    }

    /// Whether the node has a client certificate, and no Node.
    pub fn is_unregistered(&self, node: &NodeName) -> bool {
        self.unregistered.contains_key(node)
    }

    /// The nodes that are being admitted, or have just been and are yet to create their Node.
    pub fn joining_nodes(&self, now: Timestamp) -> impl Iterator<Item = &'a NodeName> {
        let recent = self.unregistered.keys().filter(move |it| !self.is_late_to_register(it, now));
        self.nodes().filter(|node| self.is_being_admitted(node)).chain(recent.copied())
    }

    pub(super) fn is_late_to_register(&self, node: &NodeName, now: Timestamp) -> bool {
        self.unregistered.get(node).is_some_and(|client| {
            now.duration_since(client.not_before) > BACKDATING + REGISTRATION_TIMEOUT
        })
    }

    pub(super) fn is_in_flight(&self, node: &NodeName, kind: Kind) -> bool {
        self.is_unissued(node, kind) || self.latest(node, kind).is_some()
    }

    pub(super) fn is_unissued(&self, node: &NodeName, kind: Kind) -> bool {
        self.unissued.contains_key(&(node, kind))
    }
}

/// Whether the certificate was issued after the request was made. No kubelet waits for it then.
pub(super) fn supersedes(certificate: Lifetime, request: &Request) -> bool {
    request.created.duration_since(certificate.not_before) <= BACKDATING
}

pub(super) fn is_lockout(verdict: &Verdict) -> bool {
    matches!(verdict.reasons.first(), Some(Reason::NodeLockedOut { .. }))
}
