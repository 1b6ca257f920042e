//! Which clusters a fleet has: Cluster API's Clusters, each with its kubeconfig Secret.

use std::collections::{BTreeMap, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use node_approver_api::{Api, ApiError, Backoff, Credentials, Event, Failure, Resource, Watcher};
use node_approver_core::{HostApi, ObjectKey};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::objects;
use crate::sources::ManagementCluster;

/// Where Cluster API keeps a kubeconfig in its Secret.
const DATA_KEY: &str = "value";
const NO_CLUSTER_API: &str = "Cluster API is not installed; without it, pass --kubeconfig-dir";

/// A cluster's credentials, or why it has none.
pub type Access = Result<Credentials, String>;

#[derive(Clone, Default, PartialEq)]
pub struct ClusterList {
    /// By `namespace/name`. `None` until its Secret has been read.
    pub clusters: BTreeMap<ObjectKey, Option<Access>>,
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
    let discovery = management.discovery();
    let fail = |why: String| list.send_modify(|list| list.problem = Some(why));
    let unreadable = |error| fail(format!("cannot read Cluster API's Clusters: {error}"));
    let start_following = |name: &ObjectKey| {
        list.send_modify(|list| drop(list.clusters.insert(name.clone(), None)));
        let (api, label) = (discovery.api().clone(), format!("{name}{secret_suffix}"));
        AbortOnDropHandle::new(tokio::spawn(follow_secret(api, name.clone(), label, list.clone())))
    };
    let (mut secrets, mut unlisted) = (HashMap::new(), HashMap::new());
    let mut backoff = Backoff::default();
    // Looks for the API until it is there, and again when its version is retired.
    loop {
        sleep(backoff.pause()).await;
        let found = discovery.find(HostApi::ClusterApi.group(), None, "clusters").await;
        let Ok(found) = found.map_err(unreadable) else { continue };
        let Some(found) = found else {
            fail(NO_CLUSTER_API.into());
            continue;
        };
        let chosen = found.collection(management.namespace.as_deref()).labels(&selector);
        let mut watcher = Watcher::new(discovery.api().clone(), chosen);
        loop {
            match watcher.next().await {
                Event::ListStarted => unlisted.extend(secrets.drain()),
                Event::Listed(json) | Event::Applied(json) => {
                    let Ok(name) = objects::key(&json, true) else { continue };
                    let secret = unlisted.remove(&name).or(secrets.remove(&name));
                    let secret = secret.unwrap_or_else(|| start_following(&name));
                    secrets.insert(name, secret);
                }
                Event::Deleted(json) => {
                    let Ok(name) = objects::key(&json, true) else { continue };
                    secrets.remove(&name);
                    list.send_modify(|list| drop(list.clusters.remove(&name)));
                }
                Event::ListEnded | Event::Resumed => list.send_modify(|list| {
                    unlisted.clear();
                    list.clusters.retain(|name, _| secrets.contains_key(name));
                    (list.is_listed, list.problem) = (true, None);
                }),
                Event::Failed(error) if error.kind == Failure::Invalid => return error,
                Event::Failed(error) if error.kind == Failure::NotFound => break unreadable(error),
                Event::Failed(error) => unreadable(error),
            }
        }
    }
}

/// A watch by name, so that no other Secret is ever sent to us, and a role can name this one.
async fn follow_secret(api: Api, key: ObjectKey, label: String, list: watch::Sender<ClusterList>) {
    let (namespace, name) = label.split_once('/').unwrap_or_default();
    let (named, own) = (Resource::SECRETS.collection(Some(namespace)).named(name), label.clone());
    let mut readings = Watcher::new(api, named).follow(move |json| credentials(&own, json));
    while let Some(reading) = readings.next().await {
        list.send_if_modified(|list| {
            let Some(access) = list.clusters.get_mut(&key) else { return false };
            *access = Some(match reading {
                Ok(found) => found.unwrap_or_else(|| Err(format!("there is no Secret {label}"))),
                // While the management cluster is away, its clusters go on with what they have.
                Err(_) if matches!(access, Some(Ok(_))) => return false,
                Err(error) => Err(format!("cannot read the Secret {label}: {error}")),
            });
            true
        });
    }
}

fn credentials(name: &str, json: &[u8]) -> Access {
    let secret: Value = serde_json::from_slice(json).unwrap_or_default();
    let encoded = secret.get("data").and_then(|data| data.get(DATA_KEY)?.as_str());
    match encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok()) {
        Some(bytes) => Ok(Credentials::Secret { name: name.into(), kubeconfig: bytes.into() }),
        None => Err(format!("the Secret {name} has no key `{DATA_KEY}`")),
    }
}
