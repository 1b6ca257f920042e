//! One cluster of a fleet. Each replica contends for the cluster's Lease, and only the one that
//! holds it runs a controller.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::FusedFuture;
use futures::{FutureExt, stream};
use jiff::Timestamp;
use node_approver_api::{Api, ApiError, Backoff, Budget, DEADLINE, Failure, Resource, unless};
use node_approver_controller::{Access, Election, Leadership, ManagementCluster, Rank};
use node_approver_core::ObjectKey;
use serde_json::json;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::config::ConfigFile;
use super::gate;
use crate::config::{ConfigError, Loaded};
use crate::run::Process;
use crate::run::http::{Caller, EndpointCall, ask, take_calls};
use crate::run::manager::Manager;
use crate::run::metrics::Page;
use crate::run::options::ProcessOptions;

const NAMESPACES: Resource = Resource::v1("", "namespaces");
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const OVER_BUDGET_PAUSE: Duration = Duration::from_secs(15);
/// A cluster that needs longer to be listed no longer keeps another from starting.
const LONGEST_START: Duration = Duration::from_secs(2);
/// A scrape goes on without a cluster that takes longer.
const ANSWER_DEADLINE: Duration = Duration::from_secs(4);

/// What the clusters of a fleet have in common.
pub(super) struct Fleet {
    pub process: Arc<Process>,
    /// `None` if the kubeconfigs are in a folder.
    pub management: Option<ManagementCluster>,
    pub cluster_memory: usize,
    pub starts: Semaphore,
}

/// Dropping it stops the cluster's controller.
pub(super) struct Member {
    task: Arc<Task>,
    access: watch::Sender<Access>,
    config: watch::Sender<Configured>,
    file: Option<ConfigFile>,
    /// Whether it has a file of its own that was never valid. The default may allow more than that.
    lacks_config: bool,
}

/// The last good configuration, and what is wrong with the file now.
type Configured = (Loaded, Option<ConfigError>);

struct Task {
    name: ObjectKey,
    fleet: Arc<Fleet>,
    budget: Budget,
    access: watch::Receiver<Access>,
    config: watch::Receiver<Configured>,
    caller: Caller,
    rank: Rank,
    /// Kept across kubeconfigs, or a tenant could reopen automatic recovery by changing its own.
    started: Timestamp,
}

impl Member {
    /// Its task is among `tasks`, and waits for the first [`Self::update`].
    pub fn start(name: &ObjectKey, fleet: &Arc<Fleet>, tasks: &mut JoinSet<Option<Api>>) -> Self {
        let (access, config) = (watch::Sender::new(Err(String::new())), watch::Sender::default());
        let task = Arc::new(Task {
            name: name.clone(),
            fleet: fleet.clone(),
            budget: Budget::new(fleet.cluster_memory),
            access: access.subscribe(),
            config: config.subscribe(),
            caller: Caller::default(),
            rank: Rank::Fleet(fastrand::u16(..)),
            started: Timestamp::now(),
        });
        let _span = tracing::error_span!("fleet", cluster = %name).entered();
        tasks.spawn(task.budget.meter(task.clone().run()));
        Self { task, access, config, file: None, lacks_config: true }
    }

    pub fn update(&mut self, access: &Access, file: ConfigFile) {
        if self.file.as_ref() != Some(&file) {
            let reading = file.load(&self.task.name, self.task.fleet.management.is_some());
            let had_own_file = self.file.replace(file).is_some_and(|old| old.is_own);
            self.lacks_config = reading.is_err() && (self.lacks_config || !had_own_file);
            self.config.send_modify(|(last_good, error)| {
                *error = reading.map(|loaded| *last_good = loaded).err();
            });
        }
        let access = match &self.config.borrow().1 {
            Some(error) if self.lacks_config => Err(error.to_string()),
            _ => access.clone(),
        };
        self.access.send_if_modified(|old| std::mem::replace(old, access.clone()) != access);
    }

    pub fn metrics(&self) -> impl Future<Output = [String; 2]> + use<> {
        let task = self.task.clone();
        async move {
            let answer = timeout(ANSWER_DEADLINE, ask(&task.caller, EndpointCall::Metrics)).await;
            let page = || Page::of(Some(&task.name));
            let own = answer.ok().flatten().unwrap_or_else(|| page().ready(false).text());
            [own, page().budget(&task.budget).text()]
        }
    }
}

impl Task {
    /// Returns the connection to the cluster that it served last.
    async fn run(self: Arc<Self>) -> Option<Api> {
        let (mut access, mut served) = (self.access.clone(), None::<Api>);
        let _ = access.changed().await;
        while access.has_changed().is_ok() {
            access.mark_unchanged();
            let api = tokio::select! {
                api = self.connect().boxed() => api,
                _ = access.changed() => continue,
            };
            // A cluster may get a new address or a new CA, but hardly both at once.
            if let Some(old) = served.replace(api.clone())
                && old.server() != api.server()
                && !old.ca().iter().any(|ca| api.ca().contains(ca))
            {
                gate::release(old, self.fleet.process.clone()).boxed().await;
            }
            let mut moved = pin!(follow_credentials(&api, &mut access).fuse());
            while !moved.is_terminated() {
                let election = self.fleet.process.contend(&api, self.rank);
                tokio::select! {
                    () = self.stand_by(election.leadership.clone()) => {}
                    () = &mut moved => {
                        election.resign().await;
                        break;
                    }
                }
                // Boxed, so that a replica pays for it only where it leads.
                Box::pin(self.lead(&api, election, &mut moved)).await;
            }
        }
        served
    }

    async fn connect(&self) -> Api {
        let (mut backoff, mut last_problem) = (Backoff::up_to(LONGEST_PAUSE), String::new());
        loop {
            let problem = match self.try_to_connect().await {
                Ok(api) => return api,
                Err(error) => error.to_string(),
            };
            if problem != std::mem::replace(&mut last_problem, problem.clone()) {
                tracing::error!("this cluster is not served: {problem}");
            }
            sleep(backoff.pause()).await;
        }
    }

    async fn try_to_connect(&self) -> Result<Api> {
        let credentials = self.access.borrow().clone().map_err(|why| anyhow!(why))?;
        let api = Api::connect(credentials, Default::default()).await?.within_budget(&self.budget);
        create_namespace(&api, &self.fleet.process.options).await?;
        Ok(api)
    }

    /// Ends once this replica leads.
    async fn stand_by(&self, mut leadership: watch::Receiver<Leadership>) {
        let mut calls = take_calls(&self.caller);
        loop {
            tokio::select! {
                () = leadership.wait_for(Leadership::may_write).map(drop) => return,
                Some(EndpointCall::Metrics(reply)) = calls.recv() => {
                    let (has_rival, is_valid) = (leadership.borrow().has_rival(), self.config.borrow().1.is_none());
                    let page = Page::of(Some(&self.name)).replica(false, has_rival, is_valid);
                    drop(reply.send(page.ready(has_rival).text()));
                }
            }
        }
    }

    /// Runs a controller until another contender has the Lease or is to have it, or until `stop`.
    async fn lead(&self, api: &Api, election: Election, stop: &mut (impl Future + Unpin)) {
        let Fleet { process, management, starts, .. } = &*self.fleet;
        let leadership = election.leadership.clone();
        let turn = tokio::select! {
            turn = starts.acquire() => turn,
            () = end_of(leadership.clone(), &mut *stop) => return election.resign().await,
        };
        let mut file = self.config.clone();
        let (config, error) = file.borrow_and_update().clone();
        // Left unread, an error is reported by the new controller.
        error.inspect(|_| file.mark_changed());
        let readings = stream::unfold(file, |mut file| async {
            file.changed().await.ok()?;
            let (config, error) = file.borrow_and_update().clone();
            Some((error.map_or(Ok(config), Err), file))
        });
        let (management, name, since) = (management.clone(), Some(self.name.clone()), self.started);
        let mut manager = Manager::start(api, management, process, name, election, config, since);
        let _ = timeout(LONGEST_START, manager.catch_up()).await;
        drop(turn);
        let gate = gate::keep(api, process, self.config.clone()).boxed();
        let end = async {
            tokio::select! {
                () = end_of(leadership, &mut *stop) => {}
                // The gate mostly stands already, so it lets the clusters that wait start first.
                () = starts.acquire().map(drop).then(|()| gate), if !process.options.dry_run => {}
            }
        };
        if manager.serve(readings, take_calls(&self.caller), end).await {
            let why =
                "its objects need more than half of --cluster-memory, so it is not served for now";
            self.budget.exceed("memory", why);
            let _ = timeout(OVER_BUDGET_PAUSE, stop).await;
        }
    }
}

async fn end_of(mut leadership: watch::Receiver<Leadership>, stop: impl Future) {
    tokio::select! {
        () = leadership.wait_for(|it| it.gives_way || it.has_rival()).map(drop) => {}
        _ = stop => {}
    }
}

/// Ends when the kubeconfig may lead to another cluster, where none of the facts hold.
async fn follow_credentials(api: &Api, access: &mut watch::Receiver<Access>) {
    while access.changed().await.is_ok() {
        let Ok(credentials) = access.borrow_and_update().clone() else { return };
        // A plugin may hang, which must hold up neither a stop nor the next kubeconfig.
        let mut later = access.clone();
        tokio::select! {
            is_adopted = api.adopt(credentials).boxed() => if !is_adopted { return },
            _ = later.changed() => {}
        }
    }
}

/// A new cluster lacks the approver's namespace. A refusal is no error, since it may exist anyway.
async fn create_namespace(api: &Api, options: &ProcessOptions) -> Result<(), ApiError> {
    let name = &options.namespace;
    // Look first: even a needless create calls webhooks, which may need the nodes that wait for us.
    if api.get(&NAMESPACES.object(None, name), DEADLINE).await.is_ok() {
        return Ok(());
    }
    let path = NAMESPACES.path(None) + if options.dry_run { "?dryRun=All" } else { "" };
    let created = api.post(&path, json!({"metadata": {"name": name}}).to_string(), DEADLINE).await;
    unless(&[Failure::AlreadyExists, Failure::Forbidden], created).map(drop)
}
