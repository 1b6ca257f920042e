//! A source that is a watched collection, which may not be installed yet.

use std::sync::Arc;

use node_approver_api::{Api, Collection, Event, Failure, Watcher};
use node_approver_core::config::Inventory;
use node_approver_core::model::{Object, Source, Update};
use node_approver_types::text::escaped;

use super::Reader;
use super::sink::{Flow, Sink};
use crate::objects::inventory::fleet_key;
use crate::objects::kubeadm_config::{GROUP, PLURAL, collection};
use crate::objects::{self, DecodeError};

/// The queue of updates counts objects, so it takes only one at a time that is larger than this.
const LARGE_OBJECT: usize = 24 << 10;

pub(super) enum Target {
    /// Every cluster has it.
    BuiltIn(Collection),
    /// Found through discovery.
    Optional {
        group: &'static str,
        plural: &'static str,
        namespace: Option<String>,
    },
    Inventory(Arc<Inventory>),
    /// The Machines of all of a fleet's clusters, with keys that say whose each is.
    Fleet(Arc<Inventory>),
    /// The KubeadmConfigs beside an inventory's Machines.
    Tokens(Arc<Inventory>),
}

/// `Ok(None)` is an object that is out of scope.
type Decode = dyn Fn(&[u8]) -> Result<Option<Object>, DecodeError> + Send + Sync;

pub(super) struct Reflector {
    target: Target,
    decode: Box<Decode>,
}

impl Reflector {
    pub(super) fn new(
        target: Target,
        decode: impl Fn(&[u8]) -> Result<Option<Object>, DecodeError> + Send + Sync + 'static,
    ) -> Self {
        Self { target, decode: Box::new(decode) }
    }

    pub(super) async fn run(&self, reader: &Reader, sink: &mut Sink) -> Flow {
        let discovery = match &self.target {
            Target::Inventory(inventory) | Target::Tokens(inventory) => loop {
                match reader.cluster_of(inventory).await {
                    Ok(discovery) => break discovery,
                    Err(error) => sink.failing(error.to_string()).await?,
                }
                sink.pause().await;
            },
            _ => reader.home().clone(),
        };
        let api = discovery.api();
        let mut vanished = false;
        loop {
            let found = match &self.target {
                Target::BuiltIn(collection) => Ok(Some(collection.clone())),
                Target::Optional { group, plural, namespace } => (discovery
                    .find(group, None, plural)
                    .await)
                    .map(|found| found.map(|resource| resource.collection(namespace.as_deref()))),
                Target::Inventory(scope) | Target::Fleet(scope) => (reader
                    .discover(&discovery, scope)
                    .await)
                    .map(|found| found.map(|found| found.collection(scope.namespace.as_deref()))),
                Target::Tokens(scope) => (discovery.find(GROUP, None, PLURAL).await)
                    .map(|found| found.map(|found| collection(&found, scope))),
            };
            match found {
                Ok(Some(collection)) => {
                    let listed = self.watch(api, collection, sink).await?;
                    // Its version may have been retired: look for another before calling it empty.
                    if std::mem::replace(&mut vanished, true) && !listed {
                        sink.absent().await?;
                        discovery.next_poll().await;
                    } else {
                        discovery.let_expire().await;
                    }
                }
                Ok(None) => {
                    vanished = false;
                    sink.absent().await?;
                    discovery.next_poll().await;
                }
                Err(error) => {
                    sink.failed(api, &error).await?;
                    sink.pause().await;
                }
            }
        }
    }

    /// Runs until an optional collection is not found, and says whether it was ever listed.
    async fn watch(&self, api: &Api, collection: Collection, sink: &mut Sink) -> Flow<bool> {
        let optional = !matches!(self.target, Target::BuiltIn(_));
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
                Event::Resumed => sink.resumed().await?,
                Event::Failed(error) if optional && error.kind == Failure::NotFound => {
                    return Ok(listed);
                }
                Event::Failed(error) => {
                    sink.failed(api, &error).await?;
                    // The watcher paces all other retries itself.
                    if error.kind == Failure::Forbidden {
                        sink.pause().await;
                    }
                }
            }
        }
    }

    async fn apply(&self, json: &[u8], may_be_known: bool, sink: &mut Sink) -> Flow {
        if json.len() > LARGE_OBJECT {
            sink.drained().await?;
        }
        match (self.decode)(json) {
            Ok(Some(object)) => {
                // Spares the numerous kinds a second pass over their JSON.
                let key = match &object {
                    _ if matches!(self.target, Target::Fleet(_)) => fleet_key(json),
                    Object::Request(csr) => Ok(csr.name.clone()),
                    Object::Node(node) => Ok(node.name.as_str().into()),
                    Object::Host(host) => Ok(match &host.namespace {
                        Some(namespace) => format!("{namespace}/{}", host.name).into(),
                        None => host.name.clone(),
                    }),
                    object => objects::key(json, matches!(object, Object::Token(_))),
                };
                if let Ok(key) = key {
                    return sink.send(Update::Put(sink.source(), key, object)).await;
                }
            }
            Ok(None) => {}
            Err(error) => {
                let name = escaped(&objects::key(json, true).unwrap_or_default());
                sink.undecodable(&name, &error);
            }
        }
        if may_be_known { self.remove(json, sink).await } else { Ok(()) }
    }

    async fn remove(&self, json: &[u8], sink: &mut Sink) -> Flow {
        let source = sink.source();
        let key = match self.target {
            Target::Fleet(_) => fleet_key(json),
            _ => objects::key(json, matches!(source, Source::Inventory(_) | Source::Tokens(_))),
        };
        match key {
            Ok(key) => sink.send(Update::Remove(source, key)).await,
            Err(_) => Ok(()),
        }
    }
}
