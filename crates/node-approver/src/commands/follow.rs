//! What `wait` and `recover` share: a controller of their own, and probes of each node's kubelet.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use jiff::Timestamp;
use node_approver_api::Api;
use node_approver_controller::identity::Identity;
use node_approver_controller::lease::Election;
use node_approver_controller::probe::Prober;
use node_approver_controller::snapshot::{check_access, check_essentials, heartbeats};
use node_approver_controller::{Controller, Report, WriteMode};
use node_approver_core::engine::Engine;
use node_approver_core::facts::Skippable;
use node_approver_core::model::Lookup;
use node_approver_core::trust::Operator;
use node_approver_core::verdict::Outcome;
use node_approver_explain::diagnose::{ApproverState, ClusterView, Observations, Probe, Stage};
use node_approver_program::arguments::{duration, node_argument};
use node_approver_program::terminal;
use node_approver_types::ArcStr;
use node_approver_types::name::{Name, NameError, NodeName};
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

use super::observe::find_approver;
use super::setup::Setup;
use crate::render::Format;
use crate::render::progress::{Progress, Stages, serving};

const TICK: Duration = Duration::from_millis(200);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// An API server that is starting denies everything for a moment.
const DENIALS_TO_GIVE_UP: usize = 4;

#[derive(Debug, Args)]
pub struct FollowArgs {
    /// How long to wait for the nodes to serve; 0 is without end
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = duration)]
    timeout: Duration,
    /// The form of the result. With json, all else goes to standard error
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

/// `NODE` or `NODE=NAME,NAME`, with or without kubectl's `node/` before it.
#[derive(Debug, Clone)]
pub struct NodeWithNames {
    pub node: NodeName,
    pub names: Vec<Name>,
}

impl FromStr for NodeWithNames {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (node, names) = text.split_once('=').map_or((text, None), |(n, rest)| (n, Some(rest)));
        let names =
            names.into_iter().flat_map(|names| names.split(',')).map(|name| name.trim().parse());
        Ok(Self { node: node_argument(node)?, names: names.collect::<Result<_, _>>()? })
    }
}

/// The probes of one kubelet. They start over when its Node is replaced.
struct Probes {
    uid: ArcStr,
    latest: Option<Probe>,
    /// `None` while one is under way.
    next_at: Option<Instant>,
}

pub struct Follower {
    controller: Controller,
    pub progress: Progress,
    /// The controller may write only while this lives.
    _election: Election,
    api: Api,
    setup: Setup,
    prober: Prober,
    probes: HashMap<NodeName, Probes>,
    running: JoinSet<(NodeName, ArcStr, Probe)>,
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
        approves: bool,
        arguments: &FollowArgs,
    ) -> Result<Self> {
        check_access(&api).await?;
        setup.warn_of_gaps();
        let election = Election::unopposed();
        let mut engine = Engine::start(setup.config.clone(), Timestamp::now());
        engine.set_skippable(if approves { Skippable::Grants } else { Skippable::All });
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
            setup,
            probes: HashMap::new(),
            running: JoinSet::new(),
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

    /// Adds to what the person has confirmed.
    pub fn confirm(&mut self, change: impl FnOnce(&mut Operator)) {
        let mut operator = self.engine().operator().clone();
        change(&mut operator);
        self.controller.update(|engine| engine.set_operator(operator));
    }

    pub fn is_out_of_time(&self) -> bool {
        !self.timeout.is_zero() && self.clock_started.elapsed() >= self.timeout
    }

    /// Runs the controller until the engine has fresh answers to these.
    pub async fn look_up(&mut self, lookups: &[Lookup]) -> Result<()> {
        lookups.iter().for_each(|lookup| self.controller.look_up(lookup.clone()));
        while lookups.iter().any(|lookup| self.controller.is_looking_up(lookup)) {
            self.tick().await?;
        }
        Ok(())
    }

    /// Runs the controller and the probes for a moment.
    pub async fn tick(&mut self) -> Result<()> {
        loop {
            tokio::select! {
                () = self.controller.step() => self.report()?,
                Some(Ok((node, uid, probe))) = self.running.join_next() => {
                    if let Some(probes) = self.probes.get_mut(&node).filter(|probes| probes.uid == uid) {
                        (probes.latest, probes.next_at) = (Some(probe), Some(Instant::now() + PROBE_INTERVAL));
                    }
                }
                _ = self.ticks.tick() => return Ok(check_essentials(self.engine())?),
            }
        }
    }

    /// Asks the person. The controller runs meanwhile, and the timeout stands still.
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

    /// Where each of the nodes stands. Starts a probe of those that are due for one.
    pub fn stages(&mut self, nodes: impl IntoIterator<Item = NodeName>) -> Stages {
        let (engine, cluster) = (self.engine(), self.view());
        let stage_of = |node: NodeName| {
            let uid = engine.facts().node(&node).map(|node| &node.uid);
            let probes = self.probes.get(&node).filter(|probes| Some(&probes.uid) == uid);
            let probe = probes.and_then(|probes| probes.latest.as_ref());
            let stage = Stage::of(&node, probe, &cluster);
            (node, stage)
        };
        let stages: Stages = nodes.into_iter().map(stage_of).collect();
        for (node, stage) in &stages {
            self.probe(node, *stage == Stage::Serving);
        }
        stages
    }

    /// Reads the Leases of the Nodes that may be silent.
    pub async fn read_heartbeats(&mut self) {
        let now = Timestamp::now();
        let answers = heartbeats(&self.api, self.engine(), now).await;
        self.controller.update(|engine| answers.into_iter().for_each(|it| engine.answer(it, now)));
    }

    /// Prints the result, and waits for the approvals that are being written.
    pub async fn finish(mut self, stages: &Stages, wanted: usize, ending: &str) -> Result<()> {
        let approver = match serving(stages) < wanted {
            true => find_approver(&self.api, &self.setup).await,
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

    fn probe(&mut self, name: &NodeName, serves: bool) {
        let facts = self.controller.engine().facts();
        let Some(node) = facts.node(name) else { return };
        let fresh =
            || Probes { uid: node.uid.clone(), latest: None, next_at: Some(Instant::now()) };
        let probes = self.probes.entry(name.clone()).or_insert_with(fresh);
        if probes.uid != node.uid {
            *probes = fresh();
        }
        if serves || probes.next_at.take_if(|at| *at <= Instant::now()).is_none() {
            return;
        }
        let (prober, node, ca) = (self.prober.clone(), node.clone(), facts.kubelet_ca().cloned());
        self.running.spawn(async move {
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
