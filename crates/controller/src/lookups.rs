//! Makes the look-ups that verdicts ask for, away from the deciding path.

use std::collections::HashMap;

use futures::FutureExt;
use futures::future::BoxFuture;
use node_approver_api::{Api, Connections, Resource};
use node_approver_core::config::DnsSettings;
use node_approver_core::facts::Facts;
use node_approver_core::model::{Answer, Lookup};
use node_approver_types::name::NodeName;
use tokio::task::{AbortHandle, JoinSet};

use crate::dns::Resolver;
use crate::handshake::certificate_of;
use crate::issuer;
use crate::objects::{self, NODE_LEASE_NAMESPACE};
use crate::sources::read;

const HOST_SUBNETS: Resource = Resource::v1("network.openshift.io", "hostsubnets");
/// Each kind has its own limit, so that hung kubelets or a dead resolver delay nothing else.
const HANDSHAKES_AT_ONCE: usize = 256;
const DNS_QUERIES_AT_ONCE: usize = 64;
const API_READS_AT_ONCE: usize = 16;

pub struct Lookups {
    api: Api,
    dns: DnsSettings,
    /// Made at the first query, since most clusters have none.
    resolver: Option<Resolver>,
    handshakes: Connections,
    dns_queries: Connections,
    api_reads: Connections,
    asked: HashMap<Lookup, AbortHandle>,
    running: JoinSet<Answer>,
}

impl Lookups {
    pub fn new(api: Api, dns: &DnsSettings) -> Self {
        let [handshakes, dns_queries, api_reads] =
            [HANDSHAKES_AT_ONCE, DNS_QUERIES_AT_ONCE, API_READS_AT_ONCE]
                .map(|most| api.budget().connections(most));
        let (dns, (resolver, asked, running)) = (dns.clone(), Default::default());
        Self { api, dns, resolver, handshakes, dns_queries, api_reads, asked, running }
    }

    pub fn set_dns(&mut self, dns: &DnsSettings) {
        (self.dns, self.resolver) = (dns.clone(), None);
    }

    pub fn is_under_way(&self, lookup: &Lookup) -> bool {
        self.asked.contains_key(lookup)
    }

    /// Does nothing if the same look-up is under way.
    pub fn start(&mut self, lookup: Lookup, facts: &Facts) {
        if self.is_under_way(&lookup) {
            return;
        }
        let api = self.api.clone();
        let work = match lookup.clone() {
            Lookup::Dns(name) => {
                let resolver =
                    self.resolver.get_or_insert_with(|| Resolver::new(&self.dns)).clone();
                in_turn(&self.dns_queries, || async move {
                    Answer::Dns { addresses: resolver.resolve(&name).await, name }
                })
            }
            Lookup::Handshake(name) => {
                let (Some(node), Some(ca)) = (facts.node(&name), facts.kubelet_ca()) else {
                    return;
                };
                let (node, ca) = (node.clone(), ca.clone());
                in_turn(&self.handshakes, || async move {
                    let certificate = certificate_of(&node, &ca).await;
                    let certificate = certificate.map(Box::new).map_err(|e| e.to_string());
                    Answer::Handshake { node: name, node_uid: node.uid, certificate }
                })
            }
            Lookup::Heartbeat(node) => in_turn(&self.api_reads, || heartbeat(api, node)),
            Lookup::HostSubnet(node) => in_turn(&self.api_reads, || host_subnet(api, node)),
            // There is one for each issuer in the configuration, so they need no limit.
            Lookup::IssuerKeys(issuer) => {
                async move { Answer::IssuerKeys { keys: issuer::keys(&issuer).await, issuer } }
                    .boxed()
            }
        };
        let task = self.running.spawn(self.api.budget().meter(work));
        self.asked.insert(lookup, task);
    }

    /// Requesters choose the names to resolve, so their queries must not outlive their requests.
    pub fn drop_queries_unless(&mut self, is_awaited: impl Fn(&Lookup) -> bool) {
        let unwanted =
            self.asked.extract_if(|it, _| matches!(it, Lookup::Dns(_)) && !is_awaited(it));
        unwanted.for_each(|(_, task)| task.abort());
    }

    /// `None` at once if no look-up is under way. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Answer> {
        loop {
            if let Ok(answer) = self.running.join_next().await? {
                self.asked.remove(&answer.question());
                return Some(answer);
            }
        }
    }
}

/// The future is made only once it has a permit, so that a waiting look-up takes little memory.
fn in_turn<F: Future<Output = Answer> + Send + 'static>(
    connections: &Connections,
    work: impl FnOnce() -> F + Send + 'static,
) -> BoxFuture<'static, Answer> {
    let connections = connections.clone();
    Box::pin(async move {
        let _turn = connections.permit().await;
        work().boxed().await
    })
}

/// Reads a node's Lease.
pub async fn heartbeat(api: Api, node: NodeName) -> Answer {
    let path = Resource::LEASES.object(Some(NODE_LEASE_NAMESPACE), node.as_str());
    let lease = read(&api, &path, objects::heartbeat).await.map_err(|error| error.to_string());
    Answer::Heartbeat { node, lease }
}

async fn host_subnet(api: Api, node: NodeName) -> Answer {
    let found = read(&api, &HOST_SUBNETS.object(None, node.as_str()), objects::host_subnet).await;
    let egress = found.map(|found| found.iter().flatten().map(|it| it.address).collect());
    Answer::HostSubnet { node, egress: egress.map_err(|error| error.to_string()) }
}
