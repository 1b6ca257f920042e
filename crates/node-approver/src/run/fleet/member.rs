//! One cluster of a fleet. It starts over when its kubeconfig changes, since that may now lead to
//! another cluster, where none of its facts hold.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use node_approver_api::{Api, ApiError, Backoff, Failure, Resource};
use node_approver_controller::fleet::Access;
use node_approver_controller::sources::ManagementCluster;
use node_approver_core::model::ObjectKey;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::config::ConfigFile;
use super::gate;
use crate::config::Loaded;
use crate::run::http::{Caller, Calls, EndpointCall, ask, decline_during};
use crate::run::manager::Manager;
use crate::run::metrics;
use crate::run::options::ProcessOptions;
use crate::run::process::Process;

const NAMESPACES: Resource = Resource::v1("", "namespaces");
const DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A scrape goes on without a cluster that takes longer.
const ANSWER_DEADLINE: Duration = Duration::from_secs(4);

/// Dropping it stops the cluster's controller.
pub(super) struct Member {
    name: ObjectKey,
    access: watch::Sender<Access>,
    file: watch::Sender<ConfigFile>,
    caller: Caller,
}

struct Task {
    name: ObjectKey,
    process: Arc<Process>,
    management: Option<ManagementCluster>,
    access: watch::Receiver<Access>,
    file: watch::Receiver<ConfigFile>,
    last_good: Option<Loaded>,
    had_own_file: bool,
}

impl Member {
    pub fn start(
        name: &ObjectKey,
        access: Access,
        file: ConfigFile,
        process: Arc<Process>,
        management: Option<ManagementCluster>,
    ) -> (Self, impl Future<Output = Option<Api>> + use<>) {
        let ((accesses, access), (files, file)) = (watch::channel(access), watch::channel(file));
        let (caller, calls) = mpsc::channel(4);
        let task = Task {
            name: name.clone(),
            process,
            management,
            access,
            file,
            last_good: None,
            had_own_file: false,
        };
        let span = tracing::error_span!("fleet", cluster = %name);
        let member = Self { name: name.clone(), access: accesses, file: files, caller };
        (member, task.run(calls).instrument(span))
    }

    pub fn update(&self, access: &Access, file: &ConfigFile) {
        // It starts over when it gets a file of its own, since that may be invalid.
        let is_other = self.file.borrow().is_own != file.is_own;
        self.file.send_if_modified(|old| std::mem::replace(old, file.clone()) != *file);
        (self.access)
            .send_if_modified(|old| std::mem::replace(old, access.clone()) != *access || is_other);
    }

    pub fn metrics(&self) -> impl Future<Output = String> + use<> {
        let (name, caller) = (self.name.clone(), self.caller.clone());
        async move {
            let answer = timeout(ANSWER_DEADLINE, ask(&caller, EndpointCall::Metrics)).await;
            answer.ok().flatten().unwrap_or_else(|| metrics::of_readiness(Some(&name), false))
        }
    }
}

impl Task {
    /// Returns the connection to the cluster that it served last.
    async fn run(mut self, mut calls: Calls) -> Option<Api> {
        // Kept across kubeconfigs, or a tenant could reopen automatic recovery by changing its own.
        let started = Timestamp::now();
        let (mut changes, mut served) = (self.access.clone(), None::<Api>);
        while changes.has_changed().is_ok() {
            changes.mark_unchanged();
            let (api, config) = tokio::select! {
                connected = decline_during(&mut calls, self.connect()) => connected,
                _ = changes.changed() => continue,
            };
            let Self { name, process, management, file, last_good, .. } = &mut self;
            // A cluster may get a new address or a new CA, but hardly both at once.
            if let Some(old) = served.replace(api.clone())
                && old.server() != api.server()
                && !old.ca().iter().any(|ca| api.ca().contains(ca))
            {
                gate::release(old, process.clone()).await;
            }
            let in_force = watch::Sender::new(config.clone());
            let is_managed = management.is_some();
            let readings = stream::unfold(file, |file| async {
                file.changed().await.ok()?;
                let reading = file.borrow_and_update().load(name, is_managed);
                Some((reading, file))
            });
            let readings = readings.inspect(|reading| {
                if let Ok(loaded) = reading {
                    in_force.send_replace(last_good.insert(loaded.clone()).clone());
                }
            });
            let (management, cluster) = (management.clone(), Some(name.clone()));
            let manager =
                Manager::start(api.clone(), management, process, cluster, config, started);
            let manager = manager.inspect_err(|error| tracing::error!("{error}")).ok()?;
            tokio::select! {
                () = manager.serve(readings, &mut calls, changes.changed().map(drop)) => {}
                () = gate::keep(&api, process, in_force.subscribe()), if !process.options.dry_run => {}
            }
        }
        served
    }

    async fn connect(&mut self) -> (Api, Loaded) {
        let (mut backoff, mut last_problem) = (Backoff::up_to(LONGEST_PAUSE), String::new());
        loop {
            let problem = match self.try_to_connect().await {
                Ok(connected) => return connected,
                Err(error) => error.to_string(),
            };
            if problem != std::mem::replace(&mut last_problem, problem.clone()) {
                tracing::error!("this cluster is not served: {problem}");
            }
            sleep(backoff.pause()).await;
        }
    }

    async fn try_to_connect(&mut self) -> Result<(Api, Loaded)> {
        let credentials = self.access.borrow().clone().map_err(|why| anyhow!(why))?;
        if !std::mem::replace(&mut self.had_own_file, self.file.borrow().is_own) {
            self.last_good = None;
        }
        let reading = self.file.borrow_and_update().load(&self.name, self.management.is_some());
        // Leave an invalid file marked as unread, so that the new controller reports it.
        let reading = reading.inspect_err(|_| self.file.mark_changed());
        // If the cluster's own file is invalid, do not use the default: that may allow more.
        let config = reading.or_else(|error| self.last_good.clone().ok_or(error))?;
        self.last_good = Some(config.clone());
        let api = Api::connect(credentials, Default::default()).await?;
        create_namespace(&api, &self.process.options).await?;
        Ok((api, config))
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
    match api.post(&path, json!({"metadata": {"name": name}}).to_string(), DEADLINE).await {
        Err(error) if !matches!(error.kind, Failure::AlreadyExists | Failure::Forbidden) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
