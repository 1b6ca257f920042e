//! Which sources the settings imply, and how each is read.

use std::sync::Arc;
use std::time::Duration;

use node_approver_api::{Resource, Timeout};
use node_approver_core::config::{Config, Inventory, KubeletCa};
use node_approver_core::model::{HostApi, Object, Source};
use node_approver_core::{quarantine, record};

use super::reflector::{Reflector, Target};
use super::sink::{Flow, Sink};
use super::{Reader, api_server, kubelet_ca};
use crate::objects::{self, ADAPTERS, Adapter, CaLocation, Scope, declared_host};

const POLL_INTERVAL: Duration = Duration::from_mins(5);

/// A source with all the settings it depends on: it restarts when its plan changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// It has a row in [`ADAPTERS`].
    Adapted(Source),
    /// `None` while history is off.
    Records {
        namespace: Option<String>,
    },
    Quarantines {
        namespace: String,
    },
    DeclaredHosts {
        namespace: String,
    },
    Inventory(Arc<Inventory>),
    Tokens(Arc<Inventory>),
    ClientCa,
    ApiServer,
    KubeletCa {
        configured: Option<KubeletCa>,
        namespace: String,
    },
}

impl Plan {
    pub(super) fn all(config: &Config, namespace: &str) -> Vec<Self> {
        let namespace = namespace.to_owned();
        let adapted = ADAPTERS.iter().map(|adapter| Self::Adapted(adapter.source.clone()));
        let special = [
            Self::Records { namespace: config.history.enabled.then(|| namespace.clone()) },
            Self::Quarantines { namespace: namespace.clone() },
            Self::DeclaredHosts { namespace: namespace.clone() },
            Self::ApiServer,
            Self::KubeletCa { configured: config.kubelet_ca.clone(), namespace },
        ];
        let configured = config.sources().filter_map(|source| match source {
            Source::Inventory(inventory) => Some(Self::Inventory(inventory)),
            Source::Tokens(inventory) => Some(Self::Tokens(inventory)),
            Source::ClientCa => Some(Self::ClientCa),
            _ => None,
        });
        adapted.chain(special).chain(configured).collect()
    }

    pub(super) fn source(&self) -> Source {
        match self {
            Self::Adapted(source) => source.clone(),
            Self::Records { .. } => Source::Records,
            Self::DeclaredHosts { .. } => Source::DeclaredHosts,
            Self::Quarantines { .. } => Source::Quarantines,
            Self::Inventory(inventory) => Source::Inventory(inventory.clone()),
            Self::Tokens(inventory) => Source::Tokens(inventory.clone()),
            Self::ClientCa => Source::ClientCa,
            Self::ApiServer => Source::ApiServer,
            Self::KubeletCa { .. } => Source::KubeletCa,
        }
    }

    pub(super) async fn run(self, reader: Reader, mut sink: Sink) {
        let _stopped = self.flow(&reader, &mut sink).await;
    }

    async fn flow(self, reader: &Reader, sink: &mut Sink) -> Flow {
        let reflector = match self {
            Self::Adapted(source) => {
                let Some(adapter @ &Adapter { group, .. }) = Adapter::of(&source) else {
                    return Ok(());
                };
                let target = match adapter.scope {
                    Scope::BuiltIn(plural) => {
                        Target::BuiltIn(Resource::v1(group, plural).collection(None))
                    }
                    Scope::Named(plural, namespace, name) => Target::BuiltIn(
                        Resource::v1(group, plural).collection(Some(namespace)).named(name),
                    ),
                    Scope::Optional(plural) => Target::Optional { group, plural, namespace: None },
                    Scope::Polled(plural, name) => {
                        return poll(adapter, plural, name, reader, sink).await;
                    }
                };
                Reflector::new(target, |json| (adapter.decode)(json).map(Some))
            }
            Self::Records { namespace: None } => return sink.absent().await,
            Self::Records { namespace: Some(namespace) } => {
                let all = Resource::CONFIG_MAPS.collection(Some(&namespace));
                let target = Target::BuiltIn(all.labels(&format!("{}=true", record::LABEL)));
                Reflector::new(target, |json| Ok(objects::record(json)?.map(Object::Record)))
            }
            Self::Quarantines { namespace } => {
                let all = Resource::CONFIG_MAPS.collection(Some(&namespace));
                let target = Target::BuiltIn(all.labels(&format!("{}=true", quarantine::LABEL)));
                Reflector::new(target, |json| {
                    Ok(objects::quarantine(json)?.map(|it| Object::Quarantine(it.into())))
                })
            }
            Self::DeclaredHosts { namespace } => {
                let Resource { group, plural, .. } = declared_host::RESOURCE;
                let target = Target::Optional { group, plural, namespace: Some(namespace) };
                Reflector::new(target, |json| {
                    declared_host::decode(json).map(|host| Some(host.into()))
                })
            }
            Self::Inventory(scope) => {
                if let Inventory { api: HostApi::ClusterApi, namespace, cluster, .. } = &*scope
                    && let (Some(namespace), Some(cluster)) = (namespace, cluster)
                    && let Some(management) = reader.management_of(&scope)
                {
                    return management.follow(namespace, cluster, sink).await;
                }
                Reflector::new(Target::Inventory(scope.clone()), move |json| {
                    Ok(objects::inventory::host(&scope, json)?.map(Object::from))
                })
            }
            Self::Tokens(scope) => Reflector::new(Target::Tokens(scope.clone()), move |json| {
                objects::kubeadm_config::token(&scope, json)
            }),
            Self::ClientCa => {
                let at = CaLocation::of_client_ca();
                let one = Resource::CONFIG_MAPS.collection(Some(&at.namespace)).named(&at.name);
                Reflector::new(Target::BuiltIn(one), move |json| {
                    Ok(at.bundle(json)?.map(|bundle| Object::ClientCa(bundle.into())))
                })
            }
            Self::ApiServer => return api_server::follow(reader.api(), sink).await,
            Self::KubeletCa { configured, namespace } => {
                return kubelet_ca::follow(reader, sink, configured.as_ref(), &namespace).await;
            }
        };
        reflector.run(reader, sink).await
    }
}

async fn poll(
    adapter: &Adapter,
    plural: &'static str,
    name: &str,
    reader: &Reader,
    sink: &mut Sink,
) -> Flow {
    let (api, discovery) = (reader.api(), reader.home());
    let mut timeout = Timeout::default();
    loop {
        let read = async {
            // Without discovery, a cluster that has no such API would answer "forbidden".
            let found = discovery.find(adapter.group, None, plural).await?;
            let Some(resource) = found else { return Ok(None) };
            let json = api.get_optional(&resource.object(None, name), timeout.deadline()).await?;
            json.map(|json| (adapter.decode)(&json))
                .transpose()
                .map_err(|error| api.malformed(error))
        };
        match read.await {
            Ok(Some(object)) => {
                sink.only(object).await?;
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(None) => {
                sink.absent().await?;
                discovery.next_poll().await;
            }
            Err(error) => {
                timeout.note(&error);
                sink.failed(api, &error).await?;
                sink.pause().await;
            }
        }
    }
}
