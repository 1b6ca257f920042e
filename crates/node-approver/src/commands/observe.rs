//! What a diagnosis needs besides the lists: kubelets, heartbeats, the approver, and look-ups.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use node_approver_api::Api;
use node_approver_controller::approvers::{self, auto_approve_binding, presence};
use node_approver_controller::probe::Prober;
use node_approver_controller::{snapshot, status};
use node_approver_core::engine::Engine;
use node_approver_core::model::{Answer, Node};
use node_approver_explain::diagnose::ApproverState::{Absent, Leading, NotRunning, Unknown};
use node_approver_explain::diagnose::{ClusterView, Observations, Probe};
use node_approver_types::name::NodeName;
use tokio::time::sleep;

use super::setup::Setup;
use super::snapshot::Snapshot;
use crate::dump::GroupKind;
use crate::run::DEFAULT_LEASE;

const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(5);
/// kube-controller-manager's Lease in a dump only gives a hint, and so needs less of a margin.
const HINT_SLACK: SignedDuration = SignedDuration::from_mins(2);
const PROBES_STARTED: usize = 128;
/// For all kubelets together, or thousands of dead nodes would each use up a deadline.
const ALL_PROBES: Duration = Duration::from_secs(45);
const NO_ELECTION: &str = "it runs without leader election, so there is no Lease";
pub const NO_HOSTS: &str = "the dump has none";
pub const CONTROLLER_MANAGER: (&str, &str) = ("kube-system", "kube-controller-manager");

impl Snapshot {
    pub fn view(&self) -> ClusterView<'_> {
        ClusterView::new(&self.engine, &self.log, &self.observed, self.now)
    }

    /// Everything that the chains of these nodes need, or of all if there are none.
    pub async fn observe(&mut self, nodes: &[NodeName], shakes_hands: bool) {
        self.probe(|node| shakes_hands && (nodes.is_empty() || nodes.contains(&node.name))).await;
        self.observed.nodes = nodes.iter().cloned().collect();
        self.observe_control_plane().await;
        self.look_ahead().await;
        if let Some(api) = &self.cluster {
            let is_amiss = self.view().is_amiss();
            snapshot::add_events(api, &mut self.observed.messages, is_amiss).await;
            self.observed.unprobed = Probe::skipped(&match shakes_hands {
                true => format!("the other nodes used up the {ALL_PROBES:?} allowed"),
                false => "--no-handshakes was given".to_owned(),
            });
        }
    }

    /// The approver, kube-controller-manager and the heartbeats, on which remedies depend.
    pub async fn observe_control_plane(&mut self) {
        let Self { engine, observed, setup, dump, now, .. } = self;
        let status = if let Some(api) = &self.cluster {
            let heartbeats = snapshot::heartbeats(api, engine, *now);
            let status = status::read_json(api, &setup.namespace);
            let ((), heartbeats, status) =
                tokio::join!(find_approvers(api, setup, observed), heartbeats, status);
            heartbeats.into_iter().for_each(|answer| engine.answer(answer, *now));
            let mut records = engine.facts().nodes().filter_map(|it| engine.facts().record(it));
            if records.any(|it| it.drill.is_some()) {
                observed.agents_token_since =
                    approvers::agents_token_since(api, &setup.namespace).await;
            }
            // An unreadable status is among the setup's gaps already.
            status.unwrap_or_default()
        } else {
            let leader = |(namespace, name): (&str, &str), slack| {
                let lease = dump.leases.get(&(namespace.into(), name.into()));
                lease.map_or(Unknown("its Lease is not in the dump".into()), |it| {
                    presence(it, *now, slack)
                })
            };
            let approver = |name| leader((&setup.namespace, name), observed.staleness);
            observed.approver =
                setup.lease.as_deref().map_or(Unknown(NO_ELECTION.into()), approver);
            observed.controller_manager = leader(CONTROLLER_MANAGER, HINT_SLACK);
            let bindings = dump.cluster_role_bindings.values().filter_map(auto_approve_binding);
            let has_bindings = dump.kinds.contains(&GroupKind::CLUSTER_ROLE_BINDING);
            observed.auto_approve_bindings =
                Some(has_bindings.then(|| bindings.collect()).ok_or("not in the dump".into()));
            dump.status.clone()
        };
        let statuses = status::Status::from_json(&status);
        setup.started = setup.started.or(statuses.first().map(|it| it.started));
        observed.config_error = statuses.into_iter().find_map(|it| it.config_error);
        note_absence(engine, observed, setup);
        setup.gaps.retain(|it| !observed.is_stock || it.cause != NO_HOSTS);
        engine.decide_all(*now);
    }

    /// Makes the look-ups that the nodes' next requests would cause.
    pub async fn look_ahead(&mut self) {
        if let Some(api) = &self.cluster {
            snapshot::look_ahead(api, &mut self.engine, &self.observed, self.now).await;
        }
    }

    /// Connects to the kubelets. A valid certificate that one presents also goes to the engine, as
    /// that node's history and as a sign of which CA the signer uses.
    pub async fn probe(&mut self, is_wanted: impl Fn(&Node) -> bool) {
        let Some(api) = &self.cluster else { return };
        let Self { engine, setup, now, .. } = self;
        let (prober, facts) = (&Prober::new(api.clone(), setup.is_ca_guessed), engine.facts());
        let probes = stream::iter(facts.nodes().filter(|node| is_wanted(node)));
        let probes = probes.map(|node| prober.probe(node.clone(), facts.kubelet_ca().cloned()));
        let probes = probes.buffer_unordered(PROBES_STARTED).take_until(sleep(ALL_PROBES));
        for (Node { name, uid, .. }, probe) in probes.collect::<Vec<_>>().await {
            if let Some(certificate) = probe.verified().map(|it| &it.certificate)
                && (certificate.not_before..=certificate.not_after).contains(&Timestamp::now())
            {
                let (node, certificate) = (name.clone(), Ok(Box::new(certificate.clone())));
                engine.answer(Answer::Handshake { node, node_uid: uid, certificate }, *now);
            }
            self.observed.probes.insert(name, probe);
        }
        engine.decide_all(*now);
    }
}

/// Settles whether the cluster does without us. Its joins are then Kubernetes', if a binding says so.
pub fn note_absence(engine: &mut Engine, observed: &mut Observations, setup: &Setup) {
    let is_leased = matches!(observed.approver, Leading(_) | NotRunning(_));
    let is_installed = setup.started.is_some()
        || (is_leased && setup.lease.as_deref() == Some(DEFAULT_LEASE))
        || engine.facts().has_gate()
        || engine.pending().iter().any(|it| it.published_reason.is_some());
    observed.are_hosts_guessed = setup.is_default;
    observed.is_stock = setup.is_default && !is_installed;
    let mut bindings = observed.auto_approve_bindings.iter().flatten().flatten();
    if observed.is_stock && bindings.next().is_some() {
        let mut config = engine.config().clone();
        config.client.enabled = false;
        engine.reconfigure(config);
    }
}

/// Reads the Leases of the approver and of kube-controller-manager, and what the latter may approve.
pub async fn find_approvers(api: &Api, setup: &Setup, observed: &mut Observations) {
    let leader = async |(namespace, name)| match approvers::lease(api, namespace, name).await {
        Ok(Some(lease)) => presence(&lease, Timestamp::now(), CLOCK_SLACK),
        Ok(None) => Absent(format!("there is no Lease {namespace}/{name}, so none has run here")),
        Err(error) => Unknown(error.to_string()),
    };
    observed.approver = match &setup.lease {
        Some(name) => leader((&setup.namespace, name)).await,
        None => Unknown(NO_ELECTION.to_owned()),
    };
    observed.controller_manager = leader(CONTROLLER_MANAGER).await;
    let bindings = approvers::auto_approve_bindings(api).await;
    observed.auto_approve_bindings = Some(bindings.map_err(|error| error.to_string()));
}
