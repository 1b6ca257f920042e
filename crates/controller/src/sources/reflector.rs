//! Lists and watches one collection into a sink, as client-go's reflector does into a store.

use std::sync::Arc;

use node_approver_api::{Api, ApiError, Collection, Discovery, Event, Failure, Resource, Watcher};
use node_approver_core::facts::SourceStatus;
use node_approver_core::model::{Inventory, Object, ObjectKey, Source, Update};
use node_approver_types::text::escaped;

use super::reader::Reader;
use super::sink::{Sink, SinkResult};
use crate::objects::{self, Adapter, DecodeError, inventory, kubeadm_config};

/// The queue of updates is bounded by count and not by size. So a larger object than this waits
/// until the queue is empty.
const LARGE_OBJECT: usize = 24 << 10;

pub(super) enum Reflector {
    /// `namespace` is our own.
    Adapted {
        adapter: &'static Adapter,
        namespace: String,
    },
    Inventory(Arc<Inventory>),
    /// The Machines of all of a fleet's clusters, with keys that name each one's cluster.
    Fleet(Arc<Inventory>),
    /// The KubeadmConfigs beside an inventory's Machines.
    Tokens(Arc<Inventory>),
}

impl Reflector {
    /// Goes on while the API is not installed, and picks it up when it appears.
    pub async fn run(&self, reader: &Reader, sink: &mut Sink) -> SinkResult {
        let discovery = match self {
            Self::Inventory(inventory) | Self::Tokens(inventory) => loop {
                match reader.cluster_of(inventory).await {
                    Ok(discovery) => break discovery,
                    Err(error) => sink.set(SourceStatus::Failing(error.to_string())).await?,
                }
                sink.pause().await;
            },
            _ => reader.home().clone(),
        };
        let api = discovery.api();
        let mut vanished = false;
        loop {
            match self.find(reader, &discovery).await {
                Ok(Some(collection)) => {
                    let listed = self.watch(api, collection, sink).await?;
                    // Its version may have been retired: look for another before calling it empty.
                    if std::mem::replace(&mut vanished, true) && !listed {
                        sink.set(SourceStatus::Absent).await?;
                        discovery.next_poll().await;
                    } else {
                        discovery.let_expire().await;
                    }
                }
                Ok(None) => {
                    vanished = false;
                    sink.set(SourceStatus::Absent).await?;
                    discovery.next_poll().await;
                }
                Err(error) => {
                    sink.failed(&error).await?;
                    sink.pause().await;
                }
            }
        }
    }

    async fn find(
        &self,
        reader: &Reader,
        discovery: &Discovery,
    ) -> Result<Option<Collection>, ApiError> {
        Ok(match self {
            Self::Adapted { adapter, namespace } => {
                let found = match adapter.is_optional() {
                    true => discovery.find(adapter.group, None, adapter.plural).await?,
                    false => Some(Resource::v1(adapter.group, adapter.plural)),
                };
                found.map(|found| adapter.collection(&found, namespace))
            }
            Self::Inventory(scope) | Self::Fleet(scope) => {
                let found = reader.discover(discovery, scope).await?;
                found.map(|found| found.collection(scope.namespace.as_deref()))
            }
            Self::Tokens(scope) => {
                let found = discovery.find(kubeadm_config::GROUP, None, "kubeadmconfigs").await?;
                found.map(|found| kubeadm_config::collection(&found, scope))
            }
        })
    }

    /// Runs until an optional collection is not found, and says whether it was ever listed.
    async fn watch(&self, api: &Api, collection: Collection, sink: &mut Sink) -> SinkResult<bool> {
        let optional = !matches!(self, Self::Adapted { adapter, .. } if !adapter.is_optional());
        let mut watcher = Watcher::new(api.clone(), collection);
        let mut listed = false;
        loop {
            match watcher.next().await {
                Event::ListStarted => sink.send(Update::Listing(sink.source())).await?,
                Event::Listed(json) => self.apply(&json, false, sink).await?,
                Event::ListEnded => {
                    listed = true;
                    sink.listed().await?;
                }
                Event::Applied(json) => self.apply(&json, true, sink).await?,
                Event::Deleted(json) => self.remove(&json, sink).await?,
                Event::Resumed => sink.set(SourceStatus::Current).await?,
                Event::Failed(error) if optional && error.kind == Failure::NotFound => {
                    return Ok(listed);
                }
                Event::Failed(error) => {
                    sink.failed(&error).await?;
                    // The watcher paces all other retries itself.
                    if error.kind == Failure::Forbidden {
                        sink.pause().await;
                    }
                }
            }
        }
    }

    async fn apply(&self, json: &[u8], may_be_known: bool, sink: &mut Sink) -> SinkResult {
        if json.len() > LARGE_OBJECT {
            sink.drained().await?;
        }
        let source = sink.source();
        sink.messages.iter().for_each(|messages| messages.note(&source, json));
        let object = objects::decode(&source, json).unwrap_or_else(|error| {
            sink.undecodable(&escaped(&objects::key(json, true).unwrap_or_default()), &error);
            objects::undecodable::stand_in(&source, json, &error)
        });
        if let Some(object) = object {
            // Spares the numerous kinds a second pass over their JSON.
            let key = match &object {
                _ if matches!(self, Self::Fleet(_)) => self.key(&source, json),
                Object::Request(csr) => Ok(csr.name.clone()),
                Object::Node(node) => Ok(node.name.as_str().into()),
                Object::Host(host) => Ok(match &host.namespace {
                    Some(namespace) => format!("{namespace}/{}", host.name).into(),
                    None => host.name.clone(),
                }),
                _ => self.key(&source, json),
            };
            if let Ok(key) = key {
                return sink.send(Update::Put(source, key, object)).await;
            }
        }
        if may_be_known { self.remove(json, sink).await } else { Ok(()) }
    }

    async fn remove(&self, json: &[u8], sink: &mut Sink) -> SinkResult {
        let Ok(key) = self.key(&sink.source(), json) else { return Ok(()) };
        sink.send(Update::Remove(sink.source(), key)).await
    }

    fn key(&self, source: &Source, json: &[u8]) -> Result<ObjectKey, DecodeError> {
        match self {
            Self::Fleet(_) => inventory::fleet_key(json),
            _ => objects::key(json, objects::spans_namespaces(source)),
        }
    }
}
