//! What `wait` and `recover` share: a controller of their own, and a look at each node's kubelet.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use node_approver_api::Api;
use node_approver_controller::identity::Identity;
use node_approver_controller::lease::Election;
use node_approver_controller::probe::Prober;
use node_approver_controller::snapshot::{check_access, check_essentials, heartbeats};
use node_approver_controller::{Controller, Report, WriteMode};
use node_approver_core::engine::Engine;
use node_approver_core::model::Lookup;
use node_approver_core::trust::Operator;
use node_approver_core::verdict::Outcome;
use node_approver_explain::diagnose::{ApproverState, ClusterView, Observations, Probe, Stage};
use node_approver_types::ArcStr;
use node_approver_types::name::NodeName;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

use super::observe::find_approver;
use super::setup::Setup;
use crate::cli::FollowArgs;
use crate::render::progress::{Progress, serving};
use crate::terminal;

const TICK: Duration = Duration::from_millis(200);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// An API server that is starting denies everything for a moment.
const DENIALS_TO_GIVE_UP: usize = 4;

pub type Stages = BTreeMap<NodeName, Stage>;

/// The looks at one Node, and not at its predecessor.
struct Looks {
    uid: ArcStr,
    latest: Option<Probe>,
    /// `None` while one is under way.
    next_at: Option<Instant>,
}

pub struct Follower {
    controller: Controller,
    pub progress: Progress,
    /// Held so that the controller may write.
    _election: Election,
    api: Api,
    /// Its namespace, and the name of its Lease.
    approver: (String, Option<String>),
    prober: Prober,
    looks: HashMap<NodeName, Looks>,
    probes: JoinSet<(NodeName, ArcStr, Probe)>,
    ticks: Interval,
    timeout: Duration,
    clock_started: Instant,
    denials: usize,
}

impl Follower {
    /// Returns once the first lists are in.
    pub async fn start(
        api: Api,
        setup: Setup,
        operator: Operator,
        arguments: &FollowArgs,
    ) -> Result<Self> {
        check_access(&api).await?;
        for gap in &setup.gaps {
            terminal::note(&format!("warning: going without {}: {}", gap.check, gap.cause));
        }
        let election = Election::unopposed();
        // Only the approver itself recovers automatically, so its start does not matter here.
        let mut engine = Engine::start(setup.config, Timestamp::now());

        let person = Some(Identity::of(&api).await.user);
        engine.set_operator(Operator { is_present: true, person, ..operator });
        let controller = Controller::start(
            api.clone(),
            None,
            &setup.namespace,
            engine,
            WriteMode::ApprovalsOnly,
            election.leadership(),
        );
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut follower = Self {
            controller,
            progress: Progress::new(arguments.output),
            _election: election,
            prober: Prober::new(api.clone(), setup.is_ca_guessed),
            api,
            approver: (setup.namespace, setup.lease),
            looks: HashMap::new(),
            probes: JoinSet::new(),
            ticks,
            timeout: arguments.timeout,
            clock_started: Instant::now(),
            denials: 0,
        };
        while !follower.controller.is_ready() {
            follower.tick().await?;
        }
        Ok(follower)
    }

    pub fn engine(&self) -> &Engine {
        self.controller.engine()
    }

    pub fn view(&self) -> ClusterView<'_> {
        let log = self.controller.request_log();
        ClusterView::new(self.engine(), log, Observations::default(), Timestamp::now())
    }

    /// Adds to what the person has said.
    pub fn confirm(&mut self, change: impl FnOnce(&mut Operator)) {
        let mut operator = self.engine().operator().clone();
        change(&mut operator);
        self.controller.update(|engine| engine.set_operator(operator));
    }

    pub fn is_out_of_time(&self) -> bool {
        !self.timeout.is_zero() && self.clock_started.elapsed() >= self.timeout
    }

    /// Works until the engine has fresh answers to these.
    pub async fn look_up(&mut self, lookups: &[Lookup]) -> Result<()> {
        lookups.iter().for_each(|lookup| self.controller.look_up(lookup.clone()));
        while lookups.iter().any(|lookup| self.controller.is_looking_up(lookup)) {
            self.tick().await?;
        }
        Ok(())
    }

    /// Works for a moment.
    pub async fn tick(&mut self) -> Result<()> {
        loop {
            tokio::select! {
                () = self.controller.step() => self.report()?,
                Some(Ok((node, uid, probe))) = self.probes.join_next() => {
                    if let Some(looks) = self.looks.get_mut(&node).filter(|looks| looks.uid == uid) {
                        (looks.latest, looks.next_at) = (Some(probe), Some(Instant::now() + PROBE_INTERVAL));
                    }
                }
                _ = self.ticks.tick() => return Ok(check_essentials(self.engine())?),
            }
        }
    }

    /// Keeps working while a person thinks, and does not count that time.
    pub async fn ask(&mut self, question: &str) -> Result<Option<bool>> {
        self.progress.clear()?;
        let (asked, mut answer) = (Instant::now(), std::pin::pin!(terminal::ask(question)));
        loop {
            tokio::select! {
                answer = &mut answer => {
                    self.clock_started += asked.elapsed();
                    return Ok(answer);
                }
                () = self.controller.step() => {}
            }
        }
    }

    /// Where each of the nodes stands. Starts a look at those that are due for one.
    pub fn stages(&mut self, nodes: impl IntoIterator<Item = NodeName>) -> Stages {
        let (engine, cluster) = (self.engine(), self.view());
        let stage_of = |node: NodeName| {
            let uid = engine.facts().node(&node).map(|node| &node.uid);
            let looks = self.looks.get(&node).filter(|looks| Some(&looks.uid) == uid);
            let probe = looks.and_then(|looks| looks.latest.as_ref());
            let stage = Stage::of(&node, probe, &cluster);
            (node, stage)
        };
        let stages: Stages = nodes.into_iter().map(stage_of).collect();
        for (node, stage) in &stages {
            self.look_at(node, *stage == Stage::Serving);
        }
        stages
    }

    /// Reads the Leases of the Nodes that may be silent.
    pub async fn listen_to_all(&mut self) {
        let now = Timestamp::now();
        let answers = heartbeats(&self.api, self.engine(), now).await;
        self.controller.update(|engine| answers.into_iter().for_each(|it| engine.answer(it, now)));
    }

    /// Says how it ended, and sees the approvals under way through.
    pub async fn finish(mut self, stages: &Stages, wanted: usize, ending: &str) -> Result<()> {
        let (namespace, lease) = &self.approver;
        let approver = match serving(stages) < wanted {
            true => find_approver(&self.api, namespace, lease.as_deref()).await,
            false => ApproverState::Unknown(String::new()),
        };
        let (engine, log) = (self.controller.engine(), self.controller.request_log());
        let observed = Observations { approver, ..Observations::default() };
        let cluster = ClusterView::new(engine, log, observed, Timestamp::now());
        let told = self
            .progress
            .conclude(stages, wanted, ending, |node, stage| stage.remedy(node, &cluster));
        self.controller.stop().await;
        told
    }

    fn look_at(&mut self, name: &NodeName, serves: bool) {
        let facts = self.controller.engine().facts();
        let Some(node) = facts.node(name) else { return };
        let fresh = || Looks { uid: node.uid.clone(), latest: None, next_at: Some(Instant::now()) };
        let looks = self.looks.entry(name.clone()).or_insert_with(fresh);
        if looks.uid != node.uid {
            *looks = fresh();
        }
        if serves || looks.next_at.take_if(|at| *at <= Instant::now()).is_none() {
            return;
        }
        let (prober, node, ca) = (self.prober.clone(), node.clone(), facts.kubelet_ca().cloned());
        self.probes.spawn(async move {
            let probe = prober.probe(&node, ca.as_deref()).await;
            (node.name, node.uid, probe)
        });
    }

    fn report(&mut self) -> Result<()> {
        for report in self.controller.reports() {
            match report {
                Report::Decided(event) if event.verdict.outcome == Outcome::Approve => {
                    self.denials = 0;
                    let (kind, grounds) =
                        (event.request.kind, node_approver_explain::grounds(&event.verdict));
                    if let Some(node) = &event.request.node {
                        self.progress
                            .event(&format!("{node}: approved its {kind} request ({grounds})"))?;
                    }
                }
                Report::WriteFailed { cause, is_forbidden: true, .. } => {
                    self.denials += 1;
                    if self.denials >= DENIALS_TO_GIVE_UP {
                        bail!("cannot approve: {cause}");
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
