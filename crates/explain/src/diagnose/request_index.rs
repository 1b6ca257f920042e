//! The requests under way, by node.

use std::cmp::Reverse;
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
    by_node: BTreeMap<(Option<&'a NodeName>, Kind), Vec<RequestVerdict<'a>>>,
    /// When the oldest was approved.
    unissued: HashMap<(&'a NodeName, Kind), Timestamp>,
    /// By the node that has sent it.
    in_other_names: HashMap<&'a str, RequestVerdict<'a>>,
    unregistered: HashMap<&'a NodeName, Lifetime>,
}

impl<'a> RequestIndex<'a> {
    pub fn of(engine: &'a Engine) -> Self {
        let mut by_node = BTreeMap::<_, Vec<RequestVerdict>>::new();
        for (request, verdict) in engine.pending().verdicts() {
            by_node
                .entry((request.node.as_ref(), request.kind))
                .or_default()
                .push((request, verdict));
        }
        for requests in by_node.values_mut() {
            requests.sort_by(|(a, _), (b, _)| (b.created, &a.name).cmp(&(a.created, &b.name)));
        }
        let mut backlog = Vec::from_iter(engine.facts().backlog().iter());
        backlog.sort_by_key(|it| Reverse(it.approved));
        let unissued = backlog
            .iter()
            .filter_map(|it| Some(((it.node.as_ref()?, it.kind), it.approved)))
            .collect();
        let others = by_node.values().flatten().rev().filter(|(it, _)| !it.is_from_its_node());
        let in_other_names = others
            .filter_map(|it| Some((it.0.username.strip_prefix(NODE_USER_PREFIX)?, *it)))
            .collect();
        Self { by_node, unissued, in_other_names, unregistered: engine.unregistered().collect() }
    }

    /// The nodes that have a pending or unissued request, some more than once.
    pub fn nodes(&self) -> impl Iterator<Item = &'a NodeName> {
        let unissued = self.unissued.keys().map(|(node, _)| *node);
        self.by_node.keys().filter_map(|(node, _)| *node).chain(unissued)
    }

    /// Each node's requests of one kind, the newest first.
    pub fn groups(&self) -> impl Iterator<Item = &[RequestVerdict<'a>]> {
        self.by_node.values().map(Vec::as_slice)
    }

    pub fn pending<'s>(&'s self, node: &'s NodeName, kind: Kind) -> &'s [RequestVerdict<'s>] {
        let by_node: &BTreeMap<(Option<&NodeName>, Kind), Vec<RequestVerdict>> = &self.by_node;
        by_node.get(&(Some(node), kind)).map(Vec::as_slice).unwrap_or_default()
    }

    /// The node's held requests, the newest first.
    pub fn held<'s>(&'s self, node: &'s NodeName, kind: Kind) -> impl Iterator<Item = &'s Request> {
        let requests = self.pending(node, kind).iter();
        requests
            .filter(|(_, verdict)| verdict.outcome == Outcome::Hold)
            .map(|(request, _)| *request)
    }

    /// The request that the node's kubelet is most likely waiting on. Anyone may send a request in
    /// its name, so a refused one counts only if there is no other.
    pub fn latest<'s>(&'s self, node: &'s NodeName, kind: Kind) -> Option<RequestVerdict<'s>> {
        let requests = self.pending(node, kind).iter();
        let mut own =
            requests.filter(|(request, _)| kind == Kind::Client || request.is_from_its_node());
        own.clone()
            .find(|(_, verdict)| verdict.outcome != Outcome::Refuse)
            .or_else(|| own.next())
            .copied()
    }

    /// The newest bootstrap request of a Node that exists and is silent.
    pub fn locked_out<'s>(&'s self, node: &'s NodeName) -> Option<RequestVerdict<'s>> {
        let is_locked_out = |verdict: &Verdict| {
            matches!(verdict.reasons.first(), Some(Reason::NodeLockedOut { .. }))
        };
        self.pending(node, Kind::Client).iter().find(|(_, verdict)| is_locked_out(verdict)).copied()
    }

    /// The newest client request that passes on its proof.
    pub fn proven<'s>(&'s self, node: &'s NodeName) -> Option<(&'s Request, ProofKind)> {
        let mut requests = self.pending(node, Kind::Client).iter();
        requests.find_map(|(request, verdict)| Some((*request, verdict.proof()?)))
    }

    /// Whether a client certificate is on its way to the node.
    pub fn is_being_admitted(&self, node: &NodeName) -> bool {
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

    pub(super) fn is_under_way(&self, node: &NodeName, kind: Kind) -> bool {
        self.is_unissued(node, kind) || self.latest(node, kind).is_some()
    }

    pub fn is_unissued(&self, node: &NodeName, kind: Kind) -> bool {
        self.approved(node, kind).is_some()
    }

    pub(super) fn approved(&self, node: &NodeName, kind: Kind) -> Option<Timestamp> {
        self.unissued.get(&(node, kind)).copied()
    }

    /// A request that the node has sent for another, as after a change of its hostname.
    pub(super) fn in_another_name(&self, node: &NodeName) -> Option<RequestVerdict<'a>> {
        self.in_other_names.get(node.as_str()).copied()
    }
}

/// Whether the certificate was issued after the request was made, so that nobody waits for that.
pub(super) fn supersedes(certificate: Lifetime, request: &Request) -> bool {
    request.created.duration_since(certificate.not_before) <= BACKDATING
}
