//! Many clusters from one process. Each has a controller of its own, and they share no fact.

mod config;
mod folder;
mod gate;
mod member;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use node_approver_controller::{ClusterList, ManagementCluster, follow_clusters};
use node_approver_core::ObjectKey;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use self::config::ConfigFile;
pub use self::config::load_default;
use self::member::{Fleet, Member};
use super::http::{self, EndpointCall};
use super::metrics::{Page, merge};
use super::{Process, signals};
use crate::config::{Loaded, Reloads};

/// Several, so that a flooded cluster leaves threads to the others.
const THREADS: usize = 4;
/// Hundreds of controllers that connect and list at once would make each other lose their Leases.
const STARTS_AT_ONCE: usize = 8;

#[derive(Debug, Args)]
pub struct FleetOptions {
    /// Serve only the Cluster API Clusters with these labels
    #[arg(long, value_name = "SELECTOR", default_value = "", hide_default_value = true)]
    pub selector: String,
    /// Serve only the Clusters in this namespace
    #[arg(long, value_name = "NAME")]
    pub cluster_namespace: Option<String>,
    /// What follows a Cluster's name in that of its kubeconfig's Secret
    #[arg(long, value_name = "TEXT", default_value = "-kubeconfig", allow_hyphen_values = true)]
    pub secret_suffix: String,
    /// Serve the clusters whose kubeconfigs are in this folder, instead of Cluster API's
    #[arg(long, value_name = "DIR")]
    #[arg(conflicts_with_all = ["selector", "cluster_namespace", "secret_suffix"])]
    pub kubeconfig_dir: Option<PathBuf>,
    /// A folder of files in place of --config: NAMESPACE_NAME.yaml for a Cluster, else NAME.yaml
    #[arg(long, value_name = "DIR")]
    pub config_dir: Option<PathBuf>,
    /// The memory that one cluster may take, in MiB; one that needs more is not served
    #[arg(long, value_name = "MIB", default_value = "32", value_parser = clap::value_parser!(u16).range(4..))]
    pub cluster_memory: u16,
    /// Only remove the gates that a fleet has installed, and exit: for when it is uninstalled
    #[arg(long, conflicts_with = "dry_run")]
    pub remove_gates: bool,
}

/// Runs until SIGTERM or SIGINT. `default` was read from the file `origin`, and applies to the
/// clusters that have no file of their own.
pub async fn run(
    process: Process,
    fleet: FleetOptions,
    origin: PathBuf,
    default: Loaded,
    reloads: Reloads,
) -> Result<()> {
    let threads =
        tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?;
    let supervising = supervise(process.into(), fleet, origin, default.text, reloads);
    let outcome = threads.spawn(supervising).await;
    threads.shutdown_background();
    outcome?
}

async fn supervise(
    process: Arc<Process>,
    fleet: FleetOptions,
    origin: PathBuf,
    mut default: Arc<str>,
    mut reloads: Reloads,
) -> Result<()> {
    process.check()?;
    let mut stop = signals()?.boxed();
    let mut calls = http::take_calls(&http::listen(&process.options.listen).await?);
    let mut own_files = folder::follow(fleet.config_dir).context("cannot use --config-dir")?;
    let (publish, mut cluster_list) = watch::channel(ClusterList::default());
    let (management, mut enrolling) = match fleet.kubeconfig_dir {
        Some(path) => {
            let files = folder::follow(Some(path)).context("cannot use --kubeconfig-dir")?;
            (None, folder::enrol(files, own_files.clone(), publish).boxed())
        }
        None => {
            let api = process.connect().await?;
            let management = ManagementCluster::start(api, fleet.cluster_namespace);
            let following =
                follow_clusters(management.clone(), fleet.selector, fleet.secret_suffix, publish);
            (Some(management), following.map(|it| anyhow!("cannot use --selector: {it}")).boxed())
        }
    };
    if fleet.remove_gates {
        return tokio::select! {
            outcome = gate::remove_all(cluster_list, &process) => outcome,
            error = enrolling => Err(error),
        };
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting a fleet");
    let cluster_memory = usize::from(fleet.cluster_memory) << 20;
    let starts = Semaphore::new(STARTS_AT_ONCE);
    let shared = Arc::new(Fleet { process: process.clone(), management, cluster_memory, starts });

    let (mut members, mut tasks) = (BTreeMap::<ObjectKey, Member>::new(), JoinSet::new());
    let (mut is_default_valid, mut last_problem, mut strays) = (true, None, BTreeSet::new());
    let outcome = loop {
        tokio::select! {
            Ok(()) = cluster_list.changed() => {}
            Ok(()) = own_files.changed() => {}
            Some(reading) = reloads.next() => {
                is_default_valid = reading.is_ok();
                match reading {
                    Ok(loaded) => default = loaded.text,
                    Err(error) => tracing::error!("the last good configuration stays in force: {error}"),
                }
            }
            Some(call) = calls.recv() => {
                let is_valid = is_default_valid && own_files.borrow().problem.is_none();
                answer(call, &process, &cluster_list.borrow(), is_valid, &members);
                continue;
            }
            Some(ended) = tasks.join_next() => {
                // That cluster has left. The gates stay when the fleet merely stops.
                if let Ok(Some(api)) = ended {
                    tasks.spawn(gate::release(api, process.clone()).map(|()| None));
                }
                continue;
            }
            error = &mut enrolling => break Err(error),
            () = &mut stop => break Ok(()),
        }
        let (cluster_list, own_files) = (cluster_list.borrow(), own_files.borrow());
        let problem = cluster_list.problem.clone().or(own_files.problem.clone());
        if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
            tracing::error!("{problem}");
        }
        last_problem = problem;
        let known = std::mem::replace(&mut strays, config::strays(&own_files, &cluster_list));
        for path in strays.difference(&known) {
            tracing::warn!(
                ?path,
                "this file is for no cluster; a Cluster's is called NAMESPACE_NAME.yaml"
            );
        }
        members.retain(|name, _| cluster_list.clusters.contains_key(name));
        for (name, access) in &cluster_list.clusters {
            let Some(access) = access else { continue };
            let start = || Member::start(name, &shared, &mut tasks);
            let file = ConfigFile::of(name, &own_files, &origin, &default);
            members.entry(name.clone()).or_insert_with(start).update(access, file);
        }
    };
    drop(members);
    while tasks.join_next().await.is_some() {}
    process.close().await;
    outcome
}

/// No cluster's state makes the fleet unready, or one tenant could stop its roll-outs.
fn answer(
    call: EndpointCall,
    process: &Process,
    cluster_list: &ClusterList,
    is_config_valid: bool,
    members: &BTreeMap<ObjectKey, Member>,
) {
    let reply = match call {
        EndpointCall::Metrics(reply) => reply,
        EndpointCall::Ready(reply) => {
            let why =
                || cluster_list.problem.clone().unwrap_or("the clusters are not listed yet".into());
            return drop(reply.send(cluster_list.is_listed.then_some(()).ok_or_else(why)));
        }
    };
    let is_current = cluster_list.is_listed && cluster_list.problem.is_none();
    let own = Page::of(None).logs(process).fleet(is_current, is_config_valid).text();
    let theirs = join_all(members.values().map(Member::metrics));
    tokio::spawn(async move { reply.send(merge(theirs.await.into_iter().flatten().chain([own]))) });
}
