//! Which sources the configuration implies, and how each is read.

use std::time::Duration;

use node_approver_api::Timeout;
use node_approver_core::config::{Config, KubeletCa};
use node_approver_core::facts::SourceStatus;
use node_approver_core::model::{HostApi, Inventory, Source};

use super::management::ManagementCluster;
use super::reader::{Reader, is_in_cluster};
use super::reflector::Reflector;
use super::sink::{Sink, SinkResult};
use super::{api_server, kubelet_ca};
use crate::objects::{self, Adapter, Selection};

const POLL_INTERVAL: Duration = Duration::from_mins(5);

/// A source with all the settings it depends on: it restarts when its plan changes.
#[derive(Clone, PartialEq)]
pub(super) struct Plan {
    pub source: Source,
    is_disabled: bool,
    kubelet_ca: Option<KubeletCa>,
}

impl Plan {
    pub fn all(config: &Config) -> Vec<Self> {
        let plan = |source| Self {
            is_disabled: source == Source::Records && !config.history.enabled,
            kubelet_ca: config.kubelet_ca.clone().filter(|_| source == Source::KubeletCa),
            source,
        };
        Source::ALWAYS.iter().cloned().chain(config.sources()).map(plan).collect()
    }

    /// `namespace` is our own.
    pub async fn run(
        self,
        reader: Reader,
        management: Option<ManagementCluster>,
        namespace: String,
        mut sink: Sink,
    ) -> SinkResult {
        let (reader, sink) = (&reader, &mut sink);
        let reflector = match self.source {
            _ if self.is_disabled => return sink.set(SourceStatus::Absent).await,
            Source::ApiServer => return api_server::follow(reader.api(), sink).await,
            Source::KubeletCa => {
                return kubelet_ca::follow(
                    reader.api(),
                    sink,
                    self.kubelet_ca.as_ref(),
                    &namespace,
                )
                .await;
            }
            Source::Inventory(scope) => {
                if let Inventory { api: HostApi::ClusterApi, namespace, cluster, .. } = &*scope
                    && let (Some(namespace), Some(cluster)) = (namespace, cluster)
                    && let Some(management) = management.filter(|_| is_in_cluster(&scope))
                {
                    return management.follow(namespace, cluster, sink).await;
                }
                Reflector::Inventory(scope)
            }
            Source::Tokens(scope) => Reflector::Tokens(scope),
            source => {
                let Some(adapter) = Adapter::of(&source) else { return Ok(()) };
                if let Selection::Polled(name) = adapter.selection {
                    return poll(adapter, name, reader, sink).await;
                }
                Reflector::Adapted { adapter, namespace }
            }
        };
        reflector.run(reader, sink).await
    }
}

async fn poll(adapter: &Adapter, name: &str, reader: &Reader, sink: &mut Sink) -> SinkResult {
    let (api, discovery) = (reader.api(), reader.home());
    let mut timeout = Timeout::default();
    loop {
        let read = async {
            // Without discovery, a cluster that has no such API would answer "forbidden".
            let found = discovery.find(adapter.group, None, adapter.plural).await?;
            let Some(resource) = found else { return Ok(None) };
            let json = api.get_optional(&resource.object(None, name), timeout.deadline()).await?;
            let object = json.map_or(Ok(None), |json| objects::decode(&adapter.source, &json));
            object.map_err(|error| api.malformed(error))
        };
        match read.await {
            Ok(Some(object)) => {
                sink.list([("", object)]).await?;
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(None) => {
                sink.set(SourceStatus::Absent).await?;
                discovery.next_poll().await;
            }
            Err(error) => {
                timeout.note(&error);
                sink.failed(&error).await?;
                sink.pause().await;
            }
        }
    }
}
