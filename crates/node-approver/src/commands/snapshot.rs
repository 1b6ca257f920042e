//! A cluster or a dump at one moment, with its verdicts and all that a diagnosis needs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use node_approver_api::Api;
use node_approver_controller::approvers::{self, presence};
use node_approver_controller::objects::messages::SharedMessages;
use node_approver_controller::{Prober, Sources, snapshot};
use node_approver_core::{
    Answer, Config, Csr, Engine, Node, Object, Skippable, Source, SourceStatus, Update,
};
use node_approver_explain::ApproverState::{Absent, Leading, NotRunning, Unknown};
use node_approver_explain::{ClusterView, Observations, Probe, RequestLog, Unchecked};
use node_approver_program::{ExitStatus, Global};
use node_approver_types::{NodeName, time};
use tokio::time::sleep;

use super::setup::Setup;
use crate::dump::{Dump, GroupKind};
use crate::render::{Page, STRONG};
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

pub struct Snapshot {
    pub engine: Engine,
    pub log: RequestLog,
    pub observed: Observations,
    pub now: Timestamp,
    /// `None` if the snapshot is of a dump.
    pub cluster: Option<Api>,
    /// Empty if the snapshot is of a cluster.
    pub dump: Dump,
    /// Its gaps are all that could not be taken into account, apart from unread sources.
    pub setup: Setup,
    /// The one that [`Extra::request`] names.
    pub request: Option<Csr>,
}

/// What a command needs read beyond what the approver reads.
#[derive(Clone, Copy, Default)]
pub struct Extra<'a> {
    /// The sources of this configuration.
    pub config: Option<&'a Config>,
    /// The request of this name, even if it is no longer pending.
    pub request: Option<&'a str>,
}

impl Snapshot {
    /// One that has read nothing yet, with the sources of both configurations. `now` also stands in
    /// for an unknown start of the approver.
    pub fn new(setup: Setup, extra: Extra, now: Timestamp) -> Self {
        let mut config = extra.config.map_or_else(|| setup.any_hosts(), |_| setup.config.clone());
        if let Some(other) = extra.config {
            let further = other.machines.iter().filter(|it| !config.machines.contains(it));
            config.machines.extend(Vec::from_iter(further.cloned()));
            for inventory in config.machines.iter_mut().filter(|it| other.binds_tokens(it)) {
                Arc::make_mut(inventory).bind_tokens = true;
            }
            config.recovery.with_proof |= other.recovery.with_proof;
            config.history.enabled |= other.history.enabled;
            config.unreachable_machines.retain(|it| !other.machines.contains(it));
        }
        let mut engine = Engine::start(config, setup.started.unwrap_or(now));
        engine.set_skippable(Skippable::All);
        let (log, observed, dump) = Default::default();
        Self { engine, log, observed, now, cluster: None, dump, setup, request: None }
    }

    pub async fn of_cluster(global: &Global, extra: Extra<'_>) -> Result<Self> {
        let (api, setup) = Setup::live(global).await?;
        Self::take(&api, setup.or_deployed(global, &api).await?, extra).await
    }

    /// Lists every source once, and makes the look-ups that verdicts want. Fails only for requests
    /// and Nodes; other gaps show in the sources' states.
    pub async fn take(api: &Api, setup: Setup, extra: Extra<'_>) -> Result<Self> {
        let mut taken = Self::new(setup, extra, Timestamp::now());
        let (namespace, messages) = (&taken.setup.namespace, SharedMessages::default());
        let mut sources =
            Sources::list_once(api.clone(), namespace, taken.engine.config(), messages.clone());
        while let Some(update) = sources.next().await {
            taken.apply(update, extra, taken.now);
            check_essentials(&taken.engine)?;
        }
        taken.observed.messages = messages.take();
        snapshot::settle(api, &mut taken.engine, taken.now, None).await;
        Ok(Self { cluster: Some(api.clone()), ..taken })
    }

    pub fn apply(&mut self, update: Update, extra: Extra, now: Timestamp) {
        if let Update::Put(_, _, Object::Request(csr)) = &update
            && extra.request == Some(&csr.name)
        {
            self.request = Some(Csr::clone(csr));
        }
        self.log.apply(&update);
        self.engine.apply(update, now);
    }

    /// These gaps and the setup's, each once.
    pub fn with_gaps(&self, mut gaps: Vec<Unchecked>) -> Vec<Unchecked> {
        gaps.retain(|gap| !self.setup.gaps.contains(gap));
        [gaps, self.setup.gaps.clone()].concat()
    }

    /// A new page, which for a dump begins with its time.
    pub fn page(&self) -> Page {
        let mut page = Page::new();
        if self.cluster.is_none() {
            page.item(0, STRONG, "Dump      ", &format!("as of {}", time(self.now)));
        }
        page
    }

    /// A dump that could not be read in full needs attention, whatever the rest of it shows.
    pub fn exit_status(&self, is_well: bool) -> ExitStatus {
        ExitStatus::well_if(is_well && self.dump.problems.is_empty())
    }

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
        if let Some(api) = &self.cluster {
            let heartbeats = snapshot::heartbeats(api, engine, *now);
            let ((), heartbeats) = tokio::join!(find_approvers(api, setup, observed), heartbeats);
            heartbeats.into_iter().for_each(|answer| engine.answer(answer, *now));
            let mut records = engine.facts().nodes().filter_map(|it| engine.facts().record(it));
            if records.any(|it| it.drill.is_some()) {
                observed.agents_token_since =
                    approvers::agents_token_since(api, &setup.namespace).await;
            }
        } else {
            let leader = |(namespace, name): (&str, &str), slack| {
                let lease = dump.leases.get(&(namespace.into(), name.into()));
                let absent = Unknown("its Lease is not in the dump".into());
                lease.map_or(absent, |it| presence(it, *now, slack))
            };
            let approver = |name| leader((&setup.namespace, name), observed.staleness);
            observed.approver =
                setup.lease.as_deref().map_or(Unknown(NO_ELECTION.into()), approver);
            observed.controller_manager = leader(CONTROLLER_MANAGER, HINT_SLACK);
            let bindings = dump.cluster_role_bindings.values().flatten().cloned();
            let has_bindings = dump.kinds.contains(&GroupKind::CLUSTER_ROLE_BINDING);
            observed.auto_approve_bindings =
                Some(has_bindings.then(|| bindings.collect()).ok_or("not in the dump".into()));
        }
        observed.config_error.clone_from(&setup.config_error);
        note_absence(engine, observed, setup);
        setup.gaps.retain(|it| !observed.is_stock || it.cause != NO_HOSTS);
        engine.decide_all(*now);
    }

    /// Makes the look-ups that the nodes' next requests would cause.
    pub async fn look_ahead(&mut self) {
        if let Some(api) = &self.cluster {
            snapshot::settle(api, &mut self.engine, self.now, Some(&self.observed)).await;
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

/// Fails if the first list of requests or Nodes has failed.
pub fn check_essentials(engine: &Engine) -> Result<()> {
    for source in Source::ESSENTIAL {
        if let Some(state) = engine.facts().sources.get(&source)
            && let (false, SourceStatus::Failing(cause)) = (state.listed, &state.status)
        {
            bail!("cannot list {source}: {cause}");
        }
    }
    Ok(())
}

/// Settles whether the cluster does without us. Its joins are then Kubernetes', if a binding says so.
pub fn note_absence(engine: &mut Engine, observed: &mut Observations, setup: &Setup) {
    let is_leased = matches!(observed.approver, Leading(_) | NotRunning(_));
    let is_installed = setup.started.is_some()
        || (is_leased && setup.lease.as_deref() == Some(DEFAULT_LEASE))
        || engine.facts().has_gate()
        || engine.pending.iter().any(|it| it.published_reason.is_some());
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

#[test]
fn the_sources_that_another_configuration_turns_on_are_read() {
    let parse = |keys: &str| {
        let text = format!("version: 1\n{keys}");
        crate::config::Loaded::parse(text.as_bytes(), "").unwrap().config
    };
    let old = parse("machines: [{api: cluster.x-k8s.io}]");
    let new =
        parse("machines: [{api: cluster.x-k8s.io, bindTokens: true}]\nrecovery: {withProof: true}");
    let setup = Setup::new(String::new(), Some(old), &[]).unwrap();
    let extra = Extra { config: Some(&new), request: None };
    let engine = Snapshot::new(setup, extra, Timestamp::MAX).engine;
    assert!(engine.config().sources().eq(new.sources()));
}
