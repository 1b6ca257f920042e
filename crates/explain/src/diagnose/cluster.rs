//! The cluster at one moment, which every check asks its questions of.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::engine::Engine;
use node_approver_core::facts::SignerState;
use node_approver_core::model::{Host, Kind, Lookup, Node};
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

    /// Whether the certificate is so new that its kubelet may not have acted on it.
    pub(super) fn is_just_issued(&self, node: &Node, kind: Kind) -> bool {
        self.engine.facts().lifetime(node, kind).is_some_and(|it| {
            self.now.duration_since(it.not_before) <= BACKDATING + INSTALLATION_TIME
                && self.now <= it.not_after
        })
    }

    /// How long the signer has left the node's oldest approved request.
    pub fn unissued_for(&self, name: &NodeName, kind: Kind) -> Option<SignedDuration> {
        Some(self.now.duration_since(self.requests.approved(name, kind)?))
    }

    /// Whether its Lease is worth reading: a Node that is Ready, and up to date, is alive.
    pub fn may_be_silent(&self, node: &Node) -> bool {
        !node.ready || self.is_overdue(node.last_heartbeat) || self.client_expiry(node).is_some()
    }

    pub fn is_silent(&self, node: &Node) -> bool {
        let liveness = self.liveness(node);
        self.now >= liveness.silent_from
            && (!node.ready
                || self.is_overdue(liveness.last_heartbeat)
                || self.client_expiry(node).is_some())
    }

    /// When a Node was last heard from, if that is too long ago for a restart or a slow dump. One
    /// that is still Ready may just have a slow clock.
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
        Liveness::of(node, self.engine.facts().answer(&Lookup::Heartbeat(node.name.clone())))
    }

    fn is_overdue(&self, heartbeat: Option<Timestamp>) -> bool {
        heartbeat.is_some_and(|last| {
            self.now.duration_since(last) > STATUS_INTERVAL + self.observed.staleness
        })
    }

    /// When its recorded client certificate expired, unless it has been heard from since.
    pub(super) fn client_expiry(&self, node: &Node) -> Option<Timestamp> {
        let expiry = self.engine.facts().lifetime(node, Kind::Client)?.not_after;
        (expiry < self.now && self.liveness(node).last_heartbeat <= Some(expiry)).then_some(expiry)
    }
}
