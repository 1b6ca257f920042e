//! Reads a source's objects from the cluster that has them: all by list and watch, as client-go's
//! reflector does, or a single one live.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use node_approver_api::{
    Api, ApiError, Backoff, Collection, Connection, Discovery, Event, Failure, LONG_DEADLINE,
    Resource, Watcher,
};
use node_approver_core::{Host, Inventory, Object, Source, SourceStatus, Update};
use tokio::sync::{Mutex, watch};

use super::sink::{Sink, SinkResult, when_denied};
use crate::objects::{self, Adapter, DecodeError, Selection, inventory};

const DEADLINE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_mins(5);

/// What the sources of one cluster share.
pub struct Reader {
    pub home: Discovery,
    /// Our own, where the records are.
    pub namespace: String,
    pub is_fast: watch::Sender<bool>,
    /// In a fleet, the cluster that `kubeconfig: in-cluster` stands for.
    management: Option<Discovery>,
    /// The other clusters that hold inventories, by kubeconfig.
    others: Mutex<HashMap<PathBuf, Discovery>>,
    /// The version at which each inventory was last found.
    served: Mutex<HashMap<Inventory, Resource>>,
}

enum Found {
    Watched(Collection),
    Polled(Object),
    Absent,
}

impl Reader {
    pub fn new(api: Api, management: Option<&Discovery>, namespace: &str) -> Arc<Self> {
        let (is_fast, others, served): (watch::Sender<bool>, _, _) = Default::default();
        let (home, management) = (Discovery::new(api, is_fast.subscribe()), management.cloned());
        Arc::new(Self { home, namespace: namespace.into(), is_fast, management, others, served })
    }

    pub fn api(&self) -> &Api {
        self.home.api()
    }

    /// `host` as it is now, past every cache; `None` if it is gone or has left the inventory's scope.
    pub async fn host(&self, scope: &Inventory, host: &Host) -> Result<Option<Host>, ApiError> {
        let cluster = self.cluster_of(scope).await?;
        let known = self.served.lock().await.get(scope).cloned();
        let resource = if known.is_some() { known } else { self.discover(&cluster, scope).await? };
        let Some(resource) = resource else { return Ok(None) };
        let path = resource.object(host.namespace.as_deref(), &host.name);
        let decode = |json: &[u8]| inventory::host(scope, json);
        let found = read(cluster.api(), &path, decode).await?;
        if found.is_none() {
            // The API version may have been retired. In a fleet, no watch updates this cache.
            self.served.lock().await.remove(scope);
        }
        Ok(found.flatten())
    }

    /// Goes on while the API is not installed, and picks it up when it appears.
    pub(super) async fn follow(&self, sink: &mut Sink) -> SinkResult {
        let source = sink.source();
        let (mut vanished, mut quick, mut slow) = (false, Backoff::default(), when_denied());
        loop {
            match self.find(&source).await.inspect(|_| quick.reset()) {
                Ok((cluster, Found::Watched(collection))) => {
                    let listed = reflect(cluster.api(), collection, sink).await?;
                    // Its version may have been retired: look for another before calling it empty.
                    if std::mem::replace(&mut vanished, true) && !listed {
                        sink.set(SourceStatus::Absent).await?;
                        cluster.next_poll().await;
                    } else {
                        tokio::time::sleep(Discovery::FRESH).await;
                    }
                }
                Ok((_, Found::Polled(object))) => {
                    sink.list([("", object)]).await?;
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                Ok((cluster, Found::Absent)) => {
                    vanished = false;
                    sink.set(SourceStatus::Absent).await?;
                    cluster.next_poll().await;
                }
                Err(error) => {
                    sink.failed(&error).await?;
                    let pace =
                        if error.kind == Failure::Forbidden { &mut slow } else { &mut quick };
                    tokio::time::sleep(pace.pause()).await;
                }
            }
        }
    }

    /// The cluster to ask for a source, and what that has of it.
    async fn find(&self, source: &Source) -> Result<(Discovery, Found), ApiError> {
        let (Source::Inventory(scope) | Source::Tokens(scope)) = source else {
            return Ok((self.home.clone(), self.find_at_home(source).await?));
        };
        let cluster = self.cluster_of(scope).await?;
        let collection = if let Source::Tokens(_) = source {
            let found = cluster.find(inventory::TOKENS_GROUP, None, "kubeadmconfigs").await?;
            found.map(|it| inventory::tokens(&it, scope))
        } else {
            let found = self.discover(&cluster, scope).await?;
            found.map(|it| it.collection(scope.namespace.as_deref()))
        };
        Ok((cluster, collection.map_or(Found::Absent, Found::Watched)))
    }

    async fn find_at_home(&self, source: &Source) -> Result<Found, ApiError> {
        let Some(adapter) = Adapter::of(source) else { return Ok(Found::Absent) };
        // Without discovery, a cluster that has no such API would answer "forbidden".
        let found = match adapter.is_optional() {
            true => self.home.find(adapter.group, None, adapter.plural).await?,
            false => Some(Resource::v1(adapter.group, adapter.plural)),
        };
        let Some(resource) = found else { return Ok(Found::Absent) };
        let Selection::Polled(name) = adapter.selection else {
            return Ok(Found::Watched(adapter.collection(&resource, &self.namespace)));
        };
        let json = self.api().get_optional(&resource.object(None, name), LONG_DEADLINE).await?;
        let object = json.map_or(Ok(None), |json| objects::decode(source, &json));
        Ok(object.map_err(|it| self.api().malformed(it))?.map_or(Found::Absent, Found::Polled))
    }

    async fn cluster_of(&self, scope: &Inventory) -> Result<Discovery, ApiError> {
        let Some(path) = &scope.kubeconfig else { return Ok(self.home.clone()) };
        if let Some(management) = self.management.as_ref().filter(|_| is_in_cluster(scope)) {
            return Ok(management.clone());
        }
        let mut others = self.others.lock().await;
        if let Some(cluster) = others.get(path) {
            return Ok(cluster.clone());
        }
        let kubeconfig = Some(path.clone()).filter(|_| !is_in_cluster(scope));
        let api = Api::connect(Connection { kubeconfig, context: None }, Default::default()).await;
        let unreachable = |it| ApiError::new(Failure::Unreachable, "the hosts' cluster", it);
        let cluster = Discovery::new(api.map_err(unreachable)?, self.is_fast.subscribe());
        Ok(others.entry(path.clone()).or_insert(cluster).clone())
    }

    pub async fn discover(
        &self,
        cluster: &Discovery,
        scope: &Inventory,
    ) -> Result<Option<Resource>, ApiError> {
        let (api, version) = (scope.api, scope.version.as_deref());
        let found = cluster.find(api.group(), version, api.resource()).await?;
        if let Some(resource) = &found {
            self.served.lock().await.insert(scope.clone(), resource.clone());
        }
        Ok(found)
    }
}

/// Whether an inventory has `kubeconfig: in-cluster`: it is in the cluster that we run in, while the
/// nodes belong to another.
pub(super) fn is_in_cluster(inventory: &Inventory) -> bool {
    inventory.kubeconfig.as_ref().is_some_and(|path| path.as_os_str().is_empty())
}

/// An object that does not decode is an error: it must never pass for an absent one.
pub(crate) async fn read<T>(
    api: &Api,
    path: &str,
    decode: impl Fn(&[u8]) -> Result<T, DecodeError>,
) -> Result<Option<T>, ApiError> {
    let json = api.get_optional(path, DEADLINE).await?;
    json.map(|json| decode(&json)).transpose().map_err(|error| api.malformed(error))
}

/// Runs until an optional collection is not found, and says whether it was ever listed.
async fn reflect(api: &Api, collection: Collection, sink: &mut Sink) -> SinkResult<bool> {
    let optional = Adapter::of(&sink.source()).is_none_or(Adapter::is_optional);
    let is_essential = Source::ESSENTIAL.contains(&sink.source());
    let denied = if is_essential { Backoff::default() } else { when_denied() };
    let mut watcher = Watcher::new(api.clone(), collection).when_denied(denied);
    let mut listed = false;
    loop {
        match watcher.next().await {
            Event::ListStarted => sink.send(Update::Listing(sink.source())).await?,
            Event::Listed(json) => sink.put(&json, false).await?,
            Event::ListEnded => {
                listed = true;
                sink.listed().await?;
            }
            Event::Applied(json) => sink.put(&json, true).await?,
            Event::Deleted(json) => sink.remove(&json).await?,
            Event::Resumed => sink.set(SourceStatus::Current).await?,
            Event::Failed(it) if optional && it.kind == Failure::NotFound => return Ok(listed),
            Event::Failed(error) => sink.failed(&error).await?,
        }
    }
}
