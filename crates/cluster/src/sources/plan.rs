//! Which sources the settings imply, and how each is read.

use std::{sync::Arc, time::Duration};

use node_approver_core::{
    model::{Object, Source},
    record,
    settings::{Inventory, KubeletCa, Settings},
};

use super::{
    Reader, api_server,
    feed::{Feed, Place},
    kubelet_ca,
    outlet::{Flow, Outlet},
};
use crate::{
    api::{Patience, Resource},
    objects::{self, DecodeError},
};

pub(super) const HOST_SUBNETS: Resource = Resource::v1("network.openshift.io", "hostsubnets");
const NETWORKS: Resource = Resource::v1("config.openshift.io", "networks");
const NETWORK_POLL: Duration = Duration::from_mins(5);

/// A source with all the settings it depends on: it restarts when its plan changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    Requests,
    Nodes,
    /// `None` while history is off.
    Records {
        namespace: Option<String>,
    },
    Inventory(Arc<Inventory>),
    HostSubnets,
    EgressIps,
    ServiceCidrs,
    KubernetesService,
    Network,
    ApiServer,
    KubeletCa {
        configured: Option<KubeletCa>,
        namespace: String,
    },
}

impl Plan {
    pub(super) fn all(settings: &Settings, namespace: &str) -> Vec<Self> {
        let namespace = namespace.to_owned();
        let fixed = [
            Self::Requests,
            Self::Nodes,
            Self::Records { namespace: settings.policy.history.enabled.then(|| namespace.clone()) },
            Self::HostSubnets,
            Self::EgressIps,
            Self::ServiceCidrs,
            Self::KubernetesService,
            Self::Network,
            Self::ApiServer,
            Self::KubeletCa { configured: settings.kubelet_ca.clone(), namespace },
        ];
        fixed.into_iter().chain(settings.inventories.iter().cloned().map(Self::Inventory)).collect()
    }

    pub(super) fn source(&self) -> Source {
        match self {
            Self::Requests => Source::Requests,
            Self::Nodes => Source::Nodes,
            Self::Records { .. } => Source::Records,
            Self::Inventory(inventory) => Source::Inventory(inventory.clone()),
            Self::HostSubnets => Source::HostSubnets,
            Self::EgressIps => Source::EgressIps,
            Self::ServiceCidrs => Source::ServiceCidrs,
            Self::KubernetesService => Source::KubernetesService,
            Self::Network => Source::Network,
            Self::ApiServer => Source::ApiServer,
            Self::KubeletCa { .. } => Source::KubeletCa,
        }
    }

    pub(super) async fn run(self, reader: Reader, mut outlet: Outlet) {
        let _stopped = self.flow(&reader, &mut outlet).await;
    }

    async fn flow(self, reader: &Reader, outlet: &mut Outlet) -> Flow {
        let optional = |group, plural| Place::Optional { group, plural };
        let feed = match self {
            Self::Requests => {
                every(Place::BuiltIn(Resource::CSRS.collection(None)), objects::csr, |csr| {
                    Object::Request(Box::new(csr))
                })
            }
            Self::Nodes => {
                every(Place::BuiltIn(Resource::NODES.collection(None)), objects::node, Object::Node)
            }
            Self::Records { namespace: None } => return outlet.absent().await,
            Self::Records { namespace: Some(namespace) } => {
                let all = Resource::CONFIG_MAPS.collection(Some(&namespace));
                let place = Place::BuiltIn(all.labels(&format!("{}=true", record::LABEL)));
                Feed::new(place, |json| Ok(objects::record(json)?.map(Object::Record)))
            }
            Self::Inventory(scope) => Feed::new(Place::Inventory(scope.clone()), move |json| {
                Ok(objects::inventory::host(&scope, json)?.map(|host| Object::Host(host.into())))
            }),
            Self::HostSubnets => {
                let place = optional(HOST_SUBNETS.group, HOST_SUBNETS.plural);
                every(place, objects::host_subnet, Object::Egress)
            }
            Self::EgressIps => {
                every(optional("k8s.ovn.org", "egressips"), objects::egress_ip, Object::Egress)
            }
            Self::ServiceCidrs => {
                let place = optional("networking.k8s.io", "servicecidrs");
                every(place, objects::service_cidr_ranges, Object::ServiceRanges)
            }
            Self::KubernetesService => {
                let one = Resource::SERVICES.collection(Some("default")).named("kubernetes");
                every(Place::BuiltIn(one), objects::service_ranges, Object::ServiceRanges)
            }
            Self::Network => return poll_network(reader, outlet).await,
            Self::ApiServer => return api_server::poll(reader.api(), outlet).await,
            Self::KubeletCa { configured, namespace } => {
                return kubelet_ca::follow(reader, outlet, configured.as_ref(), &namespace).await;
            }
        };
        feed.run(reader, outlet).await
    }
}

/// A feed in which every object that decodes counts.
fn every<T: 'static>(
    place: Place,
    decode: fn(&[u8]) -> Result<T, DecodeError>,
    wrap: fn(T) -> Object,
) -> Feed {
    Feed::new(place, move |json| Ok(Some(wrap(decode(json)?))))
}

/// Polls, because machine-approver's role may only get Networks.
async fn poll_network(reader: &Reader, outlet: &mut Outlet) -> Flow {
    let (api, discovery) = (reader.api(), reader.home());
    let mut patience = Patience::default();
    loop {
        let read = async {
            // Without discovery, a cluster that has no such API would answer "forbidden".
            let found = discovery.find(NETWORKS.group, None, NETWORKS.plural).await?;
            let Some(networks) = found else { return Ok(None) };
            let json =
                api.get_optional(&networks.object(None, "cluster"), patience.deadline()).await?;
            let ranges = json.map(|json| objects::network_ranges(&json));
            ranges.transpose().map_err(|error| api.malformed(error))
        };
        match read.await {
            Ok(Some(ranges)) => {
                outlet.only(Object::ServiceRanges(ranges)).await?;
                tokio::time::sleep(NETWORK_POLL).await;
            }
            Ok(None) => {
                outlet.absent().await?;
                discovery.next_poll().await;
            }
            Err(error) => {
                patience.note(&error);
                outlet.failed(api, &error).await?;
                outlet.pause().await;
            }
        }
    }
}
