//! What a diagnosis needs besides the lists: kubelets, heartbeats, the approver, and look-ups.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use node_approver_api::Api;
use node_approver_controller::approvers::{self, auto_approve_binding, presence};
use node_approver_controller::probe::Prober;
use node_approver_controller::{snapshot, status};
use node_approver_core::model::{Answer, Node};
use node_approver_explain::diagnose::{
    ApproverState, ClusterView, Observations, Probe, RequestIndex, SignedBy,
};
use node_approver_types::name::NodeName;

use super::setup::Setup;
use super::snapshot::Snapshot;
use crate::dump::GroupKind;

const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(5);
/// A must-gather takes minutes, and its newest event may come that long after its Leases.
const GATHERING_SLACK: SignedDuration = SignedDuration::from_mins(30);
const PROBES_STARTED: usize = 128;
/// For all kubelets together, or thousands of dead nodes would each use up a deadline.
const ALL_PROBES: Duration = Duration::from_secs(45);
const NO_ELECTION: &str = "it runs without leader election, so there is no Lease";
const NOT_IN_DUMP: &str = "not in the dump";

impl Snapshot {
    pub fn view(&self, observed: Observations) -> ClusterView<'_> {
        ClusterView::new(&self.engine, &self.log, observed, self.now)
    }

    /// Starts the observations of these nodes, or of all if there are none. Fails for a name that
    /// nothing in the cluster bears.
    pub fn select(&self, nodes: impl IntoIterator<Item = NodeName>) -> Result<Observations> {
        let nodes = BTreeSet::from_iter(nodes);
        if let Some(unknown) = nodes.iter().find(|node| !self.knows(node)) {
            bail!("there is no Node {unknown}, and no request or host for one");
        }
        let staleness = if self.cluster.is_none() { GATHERING_SLACK } else { SignedDuration::ZERO };
        Ok(Observations { nodes, staleness, ..Observations::default() })
    }

    pub fn knows(&self, node: &NodeName) -> bool {
        let Self { engine, now, .. } = self;
        let is_asking = || {
            let pending = RequestIndex::of(engine);
            pending.is_unregistered(node) || pending.nodes().any(|asker| asker == node)
        };
        engine.facts().node(node).is_some()
            || engine.query(*now).host_of(node).is_some()
            || self.log.rejections.nodes().any(|(rejected, _)| rejected == Some(node))
            || is_asking()
    }

    /// Everything that `doctor` needs.
    pub async fn observe(&mut self, observed: &mut Observations) {
        (observed.approver, observed.auto_approve_bindings, observed.config_error) =
            tokio::join!(self.approver(), self.bindings(), self.config_error());
        self.observe_nodes(observed, true).await;
    }

    /// Only the approver and the heartbeats, on which remedies depend.
    pub async fn observe_approver(&mut self, observed: &mut Observations) {
        self.read_heartbeats().await;
        observed.approver = self.approver().await;
    }

    /// Only the kubelets, the heartbeats, and the look-ups that forecasts need.
    pub async fn observe_nodes(&mut self, observed: &mut Observations, shakes_hands: bool) {
        observed.probes = self.probe(|node| shakes_hands && observed.covers(&node.name)).await;
        self.read_heartbeats().await;
        self.look_ahead(observed).await;
        observed.unprobed = Probe::skipped(&match (self.cluster.is_none(), shakes_hands) {
            (true, _) => "a dump does not show it".to_owned(),
            (false, true) => format!("the other nodes used up the {ALL_PROBES:?} allowed"),
            (false, false) => "--no-handshakes was given".to_owned(),
        });
    }

    /// Reads the Leases of the Nodes that may be silent. The engine has those of a dump already.
    async fn read_heartbeats(&mut self) {
        let Some(api) = &self.cluster else { return };
        for answer in snapshot::heartbeats(api, &self.engine, self.now).await {
            self.engine.answer(answer, self.now);
        }
        self.engine.decide_all(self.now);
    }

    /// Makes the look-ups that the nodes' next requests would cause.
    pub async fn look_ahead(&mut self, observed: &Observations) {
        if let Some(api) = &self.cluster {
            snapshot::look_ahead(api, &mut self.engine, observed, self.now).await;
        }
    }

    /// Connects to the kubelets. A valid certificate that one presents also goes to the engine, as
    /// that node's history and as a sign of which CA the signer uses.
    pub async fn probe(&mut self, is_wanted: impl Fn(&Node) -> bool) -> HashMap<NodeName, Probe> {
        let Some(api) = &self.cluster else { return HashMap::new() };
        let (prober, facts) =
            (&Prober::new(api.clone(), self.setup.is_ca_guessed), self.engine.facts());
        let ca = facts.kubelet_ca().map(AsRef::as_ref);
        let seen: Vec<_> = stream::iter(facts.nodes().filter(|node| is_wanted(node)))
            .map(|node| async move {
                (node.name.clone(), node.uid.clone(), prober.probe(node, ca).await)
            })
            .buffer_unordered(PROBES_STARTED)
            .take_until(tokio::time::sleep(ALL_PROBES))
            .collect()
            .await;
        let mut probes = HashMap::new();
        for (node, node_uid, probe) in seen {
            if let Some(presented) =
                probe.presented().filter(|it| it.signed_by == SignedBy::KubeletCa)
                && let certificate = &presented.certificate
                && (certificate.not_before..=certificate.not_after).contains(&Timestamp::now())
            {
                let (node, certificate) = (node.clone(), Ok(Box::new(certificate.clone())));
                self.engine.answer(Answer::Handshake { node, node_uid, certificate }, self.now);
            }
            probes.insert(node, probe);
        }
        self.engine.decide_all(self.now);
        probes
    }

    async fn approver(&self) -> ApproverState {
        if let Some(api) = &self.cluster {
            return find_approver(api, &self.setup).await;
        }
        let Setup { namespace, lease, .. } = &self.setup;
        let Some(name) = lease else { return ApproverState::Unknown(NO_ELECTION.to_owned()) };
        match self.dump.leases.get(&(namespace.clone(), name.clone())) {
            Some(lease) => presence(lease, self.now, GATHERING_SLACK),
            None => ApproverState::Unknown(format!("its Lease is {NOT_IN_DUMP}")),
        }
    }

    async fn bindings(&self) -> Result<Vec<String>, String> {
        match &self.cluster {
            Some(api) => approvers::auto_approve_bindings(api).await.map_err(|e| e.to_string()),
            None if self.dump.kinds.contains(&GroupKind::CLUSTER_ROLE_BINDING) => Ok(self
                .dump
                .cluster_role_bindings
                .values()
                .filter_map(auto_approve_binding)
                .collect()),
            None => Err(NOT_IN_DUMP.to_owned()),
        }
    }

    /// Why the approver rejects its file. An unreadable status is among the setup's gaps already.
    async fn config_error(&self) -> Option<String> {
        let json = match &self.cluster {
            Some(api) => status::read_json(api, &self.setup.namespace).await.ok()?,
            None => self.dump.status.clone(),
        };
        status::Status::from_json(&json).into_iter().find_map(|status| status.config_error)
    }
}

pub async fn find_approver(api: &Api, Setup { namespace, lease, .. }: &Setup) -> ApproverState {
    let Some(name) = lease else { return ApproverState::Unknown(NO_ELECTION.to_owned()) };
    match approvers::lease(api, namespace, name).await {
        Ok(Some(lease)) => presence(&lease, Timestamp::now(), CLOCK_SLACK),
        Ok(None) => ApproverState::NotRunning(format!(
            "there is no Lease {namespace}/{name}, so no approver has run here"
        )),
        Err(error) => ApproverState::Unknown(error.to_string()),
    }
}
