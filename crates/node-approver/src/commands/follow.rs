//! What `wait` and `recover` share: a controller of their own, and probes of each node's kubelet.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use itertools::Itertools;
use jiff::Timestamp;
use node_approver_api::{Api, DEADLINE, Failure, Resource};
use node_approver_controller::snapshot::{add_events, heartbeats, statuses};
use node_approver_controller::{Controller, Election, Prober, Report, WriteMode};
use node_approver_core::{Engine, Lookup, Node, Operator, Outcome, Skippable};
use node_approver_explain::{Chain, ClusterView, FindingCode, Observations, Probe, grounds};
use node_approver_program::{Global, duration, node_argument, terminal};
use node_approver_types::{ArcStr, Name, NameError, NodeName};
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

use super::admin::Identity;
use super::setup::Setup;
use super::snapshot::{check_essentials, find_approvers, note_absence};
use crate::render::progress::{Progress, working};
use crate::render::{Format, json};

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

pub type Nodes = BTreeSet<NodeName>;
pub type NodeWithNames = (NodeName, Vec<Name>);

/// `NODE` or `NODE=NAME,NAME`, with or without kubectl's `node/` before it.
pub fn node_with_names(text: &str) -> Result<NodeWithNames, NameError> {
    let (node, names) = text.split_once('=').map_or((text, None), |(n, rest)| (n, Some(rest)));
    let names = names.into_iter().flat_map(|names| names.split(','));
    Ok((node_argument(node)?, names.map(|name| name.trim().parse()).try_collect()?))
}

pub struct Follower {
    controller: Controller,
    pub progress: Progress,
    /// The controller may write only while this lives.
    _election: Election,
    api: Api,
    setup: Setup,
    prober: Prober,
    observed: Observations,
    /// The UID of the Node that was probed, and when it is due again: `None` while one is under way.
    probed: HashMap<NodeName, (ArcStr, Option<Instant>)>,
    running: JoinSet<(Node, Probe)>,
    ticks: Interval,
    deadline: Option<Instant>,
    denials: usize,
}

impl Follower {
    /// Returns once the first lists are in.
    pub async fn start(
        global: &Global,
        operator: Operator,
        approves: bool,
        FollowArgs { timeout, output }: FollowArgs,
    ) -> Result<Self> {
        let (api, mut setup) = Setup::live(global).await?;
        // No file would help someone who may not even list these, and a watch would complain in the log.
        for essential in [Resource::CSRS, Resource::NODES] {
            let first = api.get(&format!("{}?limit=1", essential.path(None)), DEADLINE).await;
            first.with_context(|| format!("cannot list {}", essential.plural))?;
        }
        if approves && let Some(gap) = &setup.unsafe_gap {
            bail!("cannot approve without {}: {}", gap.check, gap.cause);
        }
        setup.warn_of_gaps();
        let election = Election::unopposed();
        // A command that approves is itself the approver, under the default configuration.
        setup.is_default &= !approves && !operator.admits_clients;
        let mut engine = Engine::start(setup.any_hosts(), Timestamp::now());
        engine.set_skippable(if approves { Skippable::Grants } else { Skippable::All });
        let person = Some(Identity::of(&api).await.user);
        engine.set_operator(Operator { is_present: true, person, ..operator });
        let (mode, leadership) = (WriteMode::ApprovalsOnly, election.leadership.clone());
        let controller =
            Controller::start(api.clone(), None, &setup.namespace, engine, mode, leadership);
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut follower = Self {
            controller,
            progress: Progress::new(output),
            _election: election,
            prober: Prober::new(api.clone(), setup.is_ca_guessed),
            api,
            setup,
            observed: Observations::default(),
            probed: HashMap::new(),
            running: JoinSet::new(),
            ticks,
            deadline: Instant::now().checked_add(timeout).filter(|_| !timeout.is_zero()),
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
        let log = &self.controller.request_log;
        ClusterView::new(self.engine(), log, &self.observed, Timestamp::now())
    }

    /// Adds to what the person has confirmed.
    pub fn confirm(&mut self, change: impl FnOnce(&mut Operator)) {
        let mut operator = self.engine().operator().clone();
        change(&mut operator);
        self.controller.update(|engine| engine.set_operator(operator));
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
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
                Some(Ok((node, probe))) = self.running.join_next() => {
                    if let Some((_, due)) = self.probed.get_mut(&node.name).filter(|it| it.0 == node.uid) {
                        *due = Some(Instant::now() + PROBE_INTERVAL);
                        self.observed.probes.insert(node.name, probe);
                    }
                }
                _ = self.ticks.tick() => return check_essentials(self.engine()),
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
                    self.deadline = self.deadline.and_then(|it| it.checked_add(asked.elapsed()));
                    return Ok(answer);
                }
                () = self.controller.step() => {}
            }
        }
    }

    /// Shows where each of the nodes stands. Starts a probe of those that are due for one.
    pub fn survey(&mut self, nodes: &Nodes, wanted: usize) -> Result<Vec<Chain>> {
        // A probe says nothing of a Node that has been replaced.
        let facts = self.controller.engine().facts();
        self.probed.retain(|name, (uid, _)| facts.node(name).is_some_and(|it| it.uid == *uid));
        self.observed.probes.retain(|name, _| self.probed.contains_key(name));
        let cluster = self.view();
        let chains = Vec::from_iter(nodes.iter().map(|node| cluster.chain(node)));
        chains.iter().filter(|it| !it.works()).for_each(|it| _ = self.probe(it));
        self.progress.update(&chains, wanted).map(|()| chains)
    }

    /// Reads the Leases that matter just now, and what the cluster says in words.
    pub async fn observe(&mut self) {
        let Self { api, observed, controller, setup, .. } = self;
        find_approvers(api, setup, observed).await;
        observed.messages = statuses(api, controller.engine().config()).await;
        add_events(api, &mut observed.messages, true).await;
        let now = Timestamp::now();
        let answers = heartbeats(api, controller.engine(), now).await;
        controller.update(|engine| {
            answers.into_iter().for_each(|it| engine.answer(it, now));
            note_absence(engine, observed, setup);
        });
    }

    /// Prints how it ended, and waits for the approvals being written. Says whether enough nodes work.
    pub async fn end(mut self, mut chains: Vec<Chain>, wanted: usize, how: &str) -> Result<bool> {
        if working(&chains) < wanted {
            self.observe().await;
            let cluster = self.view();
            chains.iter_mut().filter(|it| !it.works()).for_each(|it| *it = cluster.chain(&it.node));
        }
        let told = self.progress.conclude(&chains, wanted, how);
        self.controller.stop().await;
        told.map(|()| working(&chains) >= wanted)
    }

    fn probe(&mut self, Chain { node: name, obstacle, .. }: &Chain) -> Option<()> {
        let (facts, lease) = (self.controller.engine().facts(), Lookup::Heartbeat(name.clone()));
        // A locked-out kubelet can still serve, so a Lease that is being read comes first.
        let node = facts.node(name).filter(|_| !self.controller.is_looking_up(&lease))?;
        let now = Instant::now();
        let (_, due) = self.probed.entry(name.clone()).or_insert((node.uid.clone(), Some(now)));
        due.take_if(|at| *at <= now)?;
        let (prober, node, ca) = (self.prober.clone(), node.clone(), facts.kubelet_ca().cloned());
        self.running.spawn(async move { prober.probe(node, ca).await });
        (obstacle.as_ref()?.code == FindingCode::NodeSilent).then(|| self.controller.look_up(lease))
    }

    fn report(&mut self) -> Result<()> {
        for report in std::mem::take(&mut self.controller.reports) {
            match report {
                Report::Decided(event) if event.verdict.outcome == Outcome::Approve => {
                    self.denials = 0;
                    let node = json::text(event.request.node.as_ref());
                    let (kind, why) = (event.request.kind, grounds(&event.verdict));
                    self.progress.event(&format!("{node}: approved its {kind} request ({why})"))?;
                }
                Report::WriteFailed(_, cause) if cause.kind == Failure::Forbidden => {
                    self.denials += 1;
                    ensure!(self.denials < DENIALS_TO_GIVE_UP, "cannot approve: {cause}");
                }
                _ => {}
            }
        }
        Ok(())
    }
}
