//! The cluster at one moment, which every check asks its questions of.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::engine::Engine;
use node_approver_core::facts::SignerState;
use node_approver_core::model::{Host, Kind, Node};
use node_approver_core::trust::Liveness;
use node_approver_types::certificate::BACKDATING;
use node_approver_types::name::NodeName;

use super::{Observations, RequestIndex};
use crate::request_log::RequestLog;

/// A kubelet writes its Node's status at least this often, whatever its Lease says.
pub const STATUS_INTERVAL: SignedDuration = SignedDuration::from_secs(340);
/// A kubelet has put a new certificate to use within this time.
const INSTALLATION_TIME: SignedDuration = SignedDuration::from_secs(60);

pub struct ClusterView<'a> {
    pub engine: &'a Engine,
    pub requests: RequestIndex<'a>,
    pub observed: Observations,
    pub now: Timestamp,
    pub(super) log: &'a RequestLog,
    pub(super) cache: Cache,
}

/// Values that take a pass over the whole cluster, and so are not computed anew for each request.
#[derive(Default)]
pub(super) struct Cache {
    pub node_networks: OnceLock<Vec<IpNet>>,
    /// By the first label of their names.
    pub silent_nodes: OnceLock<HashMap<String, NodeName>>,
    /// The newest Machine that has neither a Node nor a request.
    pub unclaimed_machine: OnceLock<Option<Arc<Host>>>,
    pub signer: OnceLock<Option<SignerState>>,
}

impl<'a> ClusterView<'a> {
    /// The engine must have decided all of its requests.
    pub fn new(
        engine: &'a Engine,
        log: &'a RequestLog,
        observed: Observations,
        now: Timestamp,
    ) -> Self {
        let requests = RequestIndex::of(engine);
        Self { engine, requests, observed, now, log, cache: Cache::default() }
    }

    pub(super) fn host_of(&self, node: &NodeName) -> Option<Arc<Host>> {
        self.engine.query(self.now).host_of(node)
    }

    /// Whether the certificate is so new that its kubelet may not have acted on it.
    pub(super) fn is_just_issued(&self, node: &Node, kind: Kind) -> bool {
        self.engine.facts().lifetime(node, kind).is_some_and(|it| {
            self.now.duration_since(it.not_before) <= BACKDATING + INSTALLATION_TIME
                && self.now <= it.not_after
        })
    }

    /// How long the node's oldest approved request has waited for the signer.
    pub fn unissued_for(&self, name: &NodeName, kind: Kind) -> Option<SignedDuration> {
        Some(self.now.duration_since(*self.requests.unissued.get(&(name, kind))?))
    }

    /// Whether the Node's Lease is worth reading. A Node that is Ready and up to date is alive.
    pub fn may_be_silent(&self, node: &Node) -> bool {
        self.seems_down(node, node.last_heartbeat)
    }

    pub(super) fn is_silent(&self, node: &Node) -> bool {
        let liveness = self.liveness(node);
        self.now >= liveness.silent_from && self.seems_down(node, liveness.last_heartbeat)
    }

    /// The Node's last heartbeat, if that is too old for a restart or a stale dump to explain. A Node
    /// that is still Ready never counts, since a dump shows only its own clock.
    pub(super) fn long_silent_since(
        &self,
        name: &NodeName,
        staleness: SignedDuration,
    ) -> Option<Timestamp> {
        let node = self.engine.facts().node(name).filter(|it| !it.ready && self.is_silent(it))?;
        self.liveness(node)
            .last_heartbeat
            .filter(|last| self.now.duration_since(*last) > STATUS_INTERVAL + staleness)
    }

    pub(super) fn liveness(&self, node: &Node) -> Liveness {
        Liveness::of(node, self.engine.facts())
    }

    fn seems_down(&self, node: &Node, heartbeat: Option<Timestamp>) -> bool {
        let allowed = STATUS_INTERVAL + self.observed.staleness;
        let is_overdue = heartbeat.is_some_and(|last| self.now.duration_since(last) > allowed);
        !node.ready || is_overdue || self.client_expiry(node).is_some()
    }

    /// Whether the Node does not exist. Without any Nodes we cannot tell: a dump may omit them.
    pub(super) fn is_node_missing(&self, name: &NodeName) -> bool {
        self.engine.facts().nodes().len() > 0 && self.engine.facts().node(name).is_none()
    }

    /// When the node's recorded client certificate expired, unless it has sent a heartbeat since.
    pub(super) fn client_expiry(&self, node: &Node) -> Option<Timestamp> {
        let expiry = self.engine.facts().lifetime(node, Kind::Client)?.not_after;
        (expiry < self.now && self.liveness(node).last_heartbeat <= Some(expiry)).then_some(expiry)
    }
}
