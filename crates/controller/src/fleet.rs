//! Which clusters a fleet has: Cluster API's Clusters, each with its kubeconfig Secret.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::stream::{self, AbortHandle, Abortable, BoxStream, SelectAll, StreamExt};
use node_approver_api::{
    Api, ApiError, Backoff, Collection, Credentials, Event, Failure, Resource, Watcher,
};
use node_approver_core::model::{HostApi, Key};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::objects;
use crate::sources::ManagementCluster;

const SECRETS: Resource = Resource::v1("", "secrets");
/// Where Cluster API keeps a kubeconfig in its Secret.
const DATA_KEY: &str = "value";

/// `Err` says why a cluster has none.
pub type Access = Result<Credentials, String>;

#[derive(Clone, Default, PartialEq)]
pub struct ClusterList {
    pub clusters: BTreeMap<Key, Access>,
    pub is_listed: bool,
    /// Why `clusters` may be out of date.
    pub problem: Option<String>,
}

type Secrets = SelectAll<Abortable<BoxStream<'static, (Key, Access)>>>;

/// Keeps the cluster_list up to date, by `namespace/name`. Ends only if the server rejects the selector.
pub async fn follow_clusters(
    management: ManagementCluster,
    selector: String,
    secret_suffix: String,
    cluster_list: watch::Sender<ClusterList>,
) -> ApiError {
    let api = management.discovery().api();
    let (mut secrets, mut followed) = (Secrets::new(), HashMap::<Key, AbortHandle>::new());
    let mut clusters = cluster_events(management.clone(), selector);
    let mut gone = BTreeSet::new();
    loop {
        let event = tokio::select! {
            Some(event) = clusters.next() => event,
            Some((name, access)) = secrets.next() => {
                cluster_list.send_modify(|cluster_list| drop(cluster_list.clusters.insert(name, access)));
                continue;
            }
        };
        let mut leaving = BTreeSet::new();
        match event {
            Ok(Event::ListStarted) => gone = followed.keys().cloned().collect(),
            Ok(Event::Listed(json) | Event::Applied(json)) => {
                let Ok(name) = objects::key(&json, true) else { continue };
                gone.remove(&name);
                followed.entry(name).or_insert_with_key(|name| {
                    let (stream, handle) =
                        stream::abortable(secret(api, name.clone(), &secret_suffix));
                    secrets.push(stream);
                    handle
                });
            }
            Ok(Event::Deleted(json)) => leaving.extend(objects::key(&json, true)),
            Ok(Event::ListEnded | Event::Resumed) => {
                leaving = std::mem::take(&mut gone);
                cluster_list.send_modify(|cluster_list| {
                    (cluster_list.is_listed, cluster_list.problem) = (true, None)
                });
            }
            Ok(Event::Failed(error)) if error.kind == Failure::Invalid => return error,
            Ok(Event::Failed(error)) => cluster_list.send_modify(|cluster_list| {
                cluster_list.problem = Some(format!("cannot read Cluster API's Clusters: {error}"));
            }),
            Err(problem) => {
                cluster_list.send_modify(|cluster_list| cluster_list.problem = Some(problem.into()))
            }
        }
        for name in leaving {
            followed.remove(&name).inspect(AbortHandle::abort);
            cluster_list.send_modify(|cluster_list| drop(cluster_list.clusters.remove(&name)));
        }
    }
}

/// Looks for the API until it is there, and again when its version is retired.
fn cluster_events(
    management: ManagementCluster,
    selector: String,
) -> BoxStream<'static, Result<Event, &'static str>> {
    let state = (management, selector, None::<Watcher>, Backoff::default());
    let events = stream::unfold(state, |(management, selector, mut watcher, mut backoff)| async {
        let event = loop {
            if let Some(running) = &mut watcher {
                let event = running.next().await;
                watcher.take_if(
                    |_| matches!(&event, Event::Failed(it) if it.kind == Failure::NotFound),
                );
                break Ok(event);
            }
            sleep(backoff.pause()).await;
            let discovery = management.discovery();
            match discovery.find(HostApi::ClusterApi.group(), None, "clusters").await {
                Ok(Some(found)) => {
                    let chosen =
                        found.collection(management.namespace.as_deref()).labels(&selector);
                    watcher = Some(Watcher::new(discovery.api().clone(), chosen));
                }
                Ok(None) => {
                    break Err("Cluster API is not installed; without it, pass --kubeconfig-dir");
                }
                Err(error) => break Ok(Event::Failed(error)),
            }
        };
        Some((event, (management, selector, watcher, backoff)))
    });
    events.boxed()
}

/// A watch by name, so that no other Secret is ever sent to us, and a role can name this one.
fn secret(api: &Api, cluster: Key, suffix: &str) -> BoxStream<'static, (Key, Access)> {
    let label = format!("{cluster}{suffix}");
    let (namespace, name) = label.split_once('/').unwrap_or_default();
    let one: Collection = SECRETS.collection(Some(namespace)).named(name);
    let state = (Watcher::new(api.clone(), one), label, false);
    let readings = stream::unfold(state, |(mut watcher, label, mut is_there)| async move {
        let access = loop {
            match watcher.next().await {
                Event::ListStarted => is_there = false,
                Event::Listed(json) | Event::Applied(json) => {
                    is_there = true;
                    break credentials(&label, &json);
                }
                Event::ListEnded if is_there => {}
                Event::ListEnded | Event::Deleted(_) => {
                    break Err(format!("there is no Secret {label}"));
                }
                Event::Failed(error) if error.kind == Failure::Forbidden && !is_there => {
                    break Err(format!("cannot read the Secret {label}: {error}"));
                }
                // While the management cluster is away, its clusters go on with what they have.
                Event::Failed(_) | Event::Resumed => {}
            }
        };
        Some((access, (watcher, label, is_there)))
    });
    readings.map(move |access| (cluster.clone(), access)).boxed()
}

fn credentials(name: &str, json: &[u8]) -> Access {
    let secret: Value = serde_json::from_slice(json).unwrap_or_default();
    let encoded = secret.get("data").and_then(|data| data.get(DATA_KEY)?.as_str());
    match encoded.and_then(|encoded| STANDARD.decode(encoded).ok()) {
        Some(bytes) => Ok(Credentials::Secret { name: name.into(), kubeconfig: bytes.into() }),
        None => Err(format!("the Secret {name} has no key `{DATA_KEY}`")),
    }
}
