//! The gate in a fleet's clusters. A gate that someone else has installed is left alone.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::join_all;
use itertools::Itertools;
use node_approver_api::{Api, ApiError, DEADLINE, Resource, unless_forbidden};
use node_approver_controller::approvers::is_managed;
use node_approver_controller::{Access, ClusterList, parked};
use node_approver_core::GATE_NAME;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::config::Loaded;
use crate::json::at;
use crate::run::Process;

/// The policy and its binding.
const OBJECTS: &str = include_str!("../../../../../deploy/helm/node-approver/files/gate.yaml");
const LABEL: &str = "node-approver/fleet";
const RECHECK: Duration = Duration::from_mins(1);

/// Ends when the cluster leaves the fleet.
pub async fn keep<T>(api: &Api, process: &Process, mut config: watch::Receiver<(Loaded, T)>) {
    let (mut stands, mut last_problem) = (false, None);
    config.mark_changed();
    while !matches!(timeout(RECHECK, config.changed()).await, Ok(Err(_))) {
        let loaded = config.borrow_and_update().0.clone();
        // Until the operator has said what becomes of unknown hosts, a gate would stop their joins.
        let is_answered = loaded.canonical().pointer("/client/unknownHosts").is_some();
        let outcome = match is_answered && loaded.config.client.enabled {
            // One that has gone is put back a round later, since the fleet may be about to go too.
            true if stands => binding(api).await.map(|it| it.is_some()).map_err(Into::into),
            true => apply(api).await.context("cannot install the gate"),
            false => remove(api, process).await.map(|()| false),
        };
        stands = matches!(outcome, Ok(true));
        let problem = outcome.err().map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
            tracing::warn!("{problem}");
        }
        last_problem = problem;
    }
}

async fn binding(api: &Api) -> Result<Option<Value>, ApiError> {
    api.read(&Resource::POLICY_BINDINGS.object(None, GATE_NAME)).await
}

fn is_ours(object: &Value) -> bool {
    object.pointer("/metadata/labels").is_some_and(|labels| labels.get(LABEL).is_some())
}

/// Says whether the cluster now has a gate.
async fn apply(api: &Api) -> Result<bool> {
    match binding(api).await? {
        Some(binding) if !is_ours(&binding) => return Ok(true),
        None if is_managed(api).await? != Some(false) => return Ok(false),
        _ => {}
    }
    let objects: Vec<Value> = serde_saphyr::from_multiple(OBJECTS)?;
    let specs = objects.iter().map(|it| at(it, &["spec"])).collect_array();
    api.put_policy(GATE_NAME, LABEL, specs.context("the gate is not two objects")?).await?;
    Ok(true)
}

/// For a cluster that has left the fleet.
pub async fn release(api: Api, process: Arc<Process>) {
    if !process.options.dry_run
        && let Err(error) = remove(&api, &process).await
    {
        tracing::error!("{error:#}");
    }
}

async fn remove(api: &Api, process: &Process) -> Result<()> {
    let removal = async {
        // Who may not read it has not made it.
        if unless_forbidden(binding(api).await)?.is_some_and(|binding| is_ours(&binding)) {
            parked::deny(api, &process.options.namespace).await?;
            for resource in [Resource::POLICY_BINDINGS, Resource::POLICIES] {
                api.delete(&resource.object(None, GATE_NAME), DEADLINE).await?;
            }
        }
        anyhow::Ok(())
    };
    removal.await.context("cannot remove the gate, under which no node joins; see docs/gate.md")
}

/// For `--remove-gates`.
pub async fn remove_all(mut list: watch::Receiver<ClusterList>, process: &Process) -> Result<()> {
    let is_whole = |it: &ClusterList| it.is_listed && it.clusters.values().all(Option::is_some);
    let _ = timeout(DEADLINE, list.wait_for(is_whole)).await;
    let ClusterList { clusters, is_listed, problem } = list.borrow().clone();
    ensure!(is_listed, problem.unwrap_or("the clusters are not listed yet".into()));
    let remove_from = async |access: Option<Access>| {
        let credentials =
            access.context("its Secret cannot be read")?.map_err(|why| anyhow!(why))?;
        remove(&Api::connect(credentials, Default::default()).await?, process).await
    };
    let outcomes = join_all(clusters.values().cloned().map(remove_from)).await;
    let failed = clusters.keys().zip(outcomes).filter_map(|(name, it)| Some((name, it.err()?)));
    let failed = Vec::from_iter(failed.map(|(name, error)| format!("{name}: {error:#}")));
    ensure!(failed.is_empty(), failed.join("\n"));
    Ok(())
}
