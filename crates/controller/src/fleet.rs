//! Which clusters a fleet has: Cluster API's Clusters, each with its kubeconfig Secret.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::{AbortHandle, abortable};
use futures::stream::{FuturesUnordered, StreamExt};
use node_approver_api::{Api, ApiError, Backoff, Credentials, Event, Failure, Resource, Watcher};
use node_approver_core::model::{HostApi, ObjectKey};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::objects;
use crate::sources::ManagementCluster;

const SECRETS: Resource = Resource::v1("", "secrets");
/// Where Cluster API keeps a kubeconfig in its Secret.
const DATA_KEY: &str = "value";
const NO_CLUSTER_API: &str = "Cluster API is not installed; without it, pass --kubeconfig-dir";

/// A cluster's credentials, or why it has none.
pub type Access = Result<Credentials, String>;

#[derive(Clone, Default, PartialEq)]
pub struct ClusterList {
    /// By `namespace/name`.
    pub clusters: BTreeMap<ObjectKey, Access>,
    pub is_listed: bool,
    /// Why `clusters` may be out of date.
    pub problem: Option<String>,
}

/// Keeps the list up to date. Ends only if the server rejects the selector.
pub async fn follow_clusters(
    management: ManagementCluster,
    selector: String,
    secret_suffix: String,
    list: watch::Sender<ClusterList>,
) -> ApiError {
    let api = management.discovery().api();
    // The Secrets are watched within this task, so none can add a cluster that has been removed.
    let (mut secrets, mut followed) =
        (FuturesUnordered::new(), HashMap::<ObjectKey, AbortHandle>::new());
    let (mut watcher, mut backoff) = (None, Backoff::default());
    let mut unlisted = BTreeSet::new();
    loop {
        let event = tokio::select! {
            event = next_event(&management, &selector, &mut watcher, &mut backoff) => event,
            Some(_aborted) = secrets.next() => continue,
        };
        let mut leaving = BTreeSet::new();
        match event {
            Ok(Event::ListStarted) => unlisted = followed.keys().cloned().collect(),
            Ok(Event::Listed(json) | Event::Applied(json)) => {
                let Ok(name) = objects::key(&json, true) else { continue };
                unlisted.remove(&name);
                followed.entry(name).or_insert_with_key(|name| {
                    let (secret, handle) =
                        abortable(follow_secret(api, name.clone(), &secret_suffix, &list));
                    secrets.push(secret);
                    handle
                });
            }
            Ok(Event::Deleted(json)) => leaving.extend(objects::key(&json, true)),
            Ok(Event::ListEnded | Event::Resumed) => {
                leaving = std::mem::take(&mut unlisted);
                list.send_modify(|list| (list.is_listed, list.problem) = (true, None));
            }
            Ok(Event::Failed(error)) if error.kind == Failure::Invalid => return error,
            Ok(Event::Failed(error)) => list.send_modify(|list| {
                list.problem = Some(format!("cannot read Cluster API's Clusters: {error}"));
            }),
            Err(problem) => list.send_modify(|list| list.problem = Some(problem.into())),
        }
        for name in leaving {
            followed.remove(&name).inspect(AbortHandle::abort);
            list.send_modify(|list| drop(list.clusters.remove(&name)));
        }
    }
}

/// Looks for the API until it is there, and again when its version is retired.
async fn next_event(
    management: &ManagementCluster,
    selector: &str,
    watcher: &mut Option<Watcher>,
    backoff: &mut Backoff,
) -> Result<Event, &'static str> {
    let running = match watcher {
        Some(running) => running,
        None => {
            sleep(backoff.pause()).await;
            let discovery = management.discovery();
            let found = match discovery.find(HostApi::ClusterApi.group(), None, "clusters").await {
                Ok(found) => found.ok_or(NO_CLUSTER_API)?,
                Err(error) => return Ok(Event::Failed(error)),
            };
            let chosen = found.collection(management.namespace.as_deref()).labels(selector);
            watcher.insert(Watcher::new(discovery.api().clone(), chosen))
        }
    };
    let event = running.next().await;
    watcher.take_if(|_| matches!(&event, Event::Failed(it) if it.kind == Failure::NotFound));
    Ok(event)
}

/// A watch by name, so that no other Secret is ever sent to us, and a role can name this one.
async fn follow_secret(
    api: &Api,
    cluster: ObjectKey,
    suffix: &str,
    list: &watch::Sender<ClusterList>,
) {
    let label = format!("{cluster}{suffix}");
    let (namespace, name) = label.split_once('/').unwrap_or_default();
    let (named, own) = (SECRETS.collection(Some(namespace)).named(name), label.clone());
    let mut readings = api.follow(named, Backoff::default(), move |json| credentials(&own, json));
    while let Some(reading) = readings.next().await {
        let has_access = list.borrow().clusters.get(&cluster).is_some_and(Result::is_ok);
        let access = match reading {
            Ok(access) => access.unwrap_or_else(|| Err(format!("there is no Secret {label}"))),
            Err(error) if error.kind == Failure::Forbidden && !has_access => {
                Err(format!("cannot read the Secret {label}: {error}"))
            }
            // While the management cluster is away, its clusters go on with what they have.
            Err(_) => continue,
        };
        list.send_modify(|list| drop(list.clusters.insert(cluster.clone(), access)));
    }
}

fn credentials(name: &str, json: &[u8]) -> Access {
    let secret: Value = serde_json::from_slice(json).unwrap_or_default();
    let encoded = secret.get("data").and_then(|data| data.get(DATA_KEY)?.as_str());
    match encoded.and_then(|encoded| STANDARD.decode(encoded).ok()) {
        Some(bytes) => Ok(Credentials::Secret { name: name.into(), kubeconfig: bytes.into() }),
        None => Err(format!("the Secret {name} has no key `{DATA_KEY}`")),
    }
}
