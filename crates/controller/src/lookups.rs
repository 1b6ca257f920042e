//! Makes the look-ups that verdicts ask for, away from the deciding path.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use node_approver_api::{Api, Resource};
use node_approver_core::config::DnsSettings;
use node_approver_core::facts::Facts;
use node_approver_core::model::{Answer, Lookup};
use node_approver_types::name::NodeName;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

use crate::dns::Resolver;
use crate::handshake::kubelet_certificate;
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
    resolver: Resolver,
    handshakes: Arc<Semaphore>,
    dns_queries: Arc<Semaphore>,
    api_reads: Arc<Semaphore>,
    asked: HashMap<Lookup, AbortHandle>,
    running: JoinSet<Answer>,
}

impl Lookups {
    pub fn new(api: Api, dns: &DnsSettings) -> Self {
        Self {
            api,
            resolver: Resolver::new(dns),
            handshakes: Arc::new(Semaphore::new(HANDSHAKES_AT_ONCE)),
            dns_queries: Arc::new(Semaphore::new(DNS_QUERIES_AT_ONCE)),
            api_reads: Arc::new(Semaphore::new(API_READS_AT_ONCE)),
            asked: HashMap::new(),
            running: JoinSet::new(),
        }
    }

    pub fn set_dns(&mut self, dns: &DnsSettings) {
        self.resolver = Resolver::new(dns);
    }

    pub fn is_under_way(&self, lookup: &Lookup) -> bool {
        self.asked.contains_key(lookup)
    }

    /// Does nothing if the same look-up is under way.
    pub fn start(&mut self, lookup: Lookup, facts: &Facts) {
        if self.is_under_way(&lookup) {
            return;
        }
        let (api, running) = (self.api.clone(), &mut self.running);
        let task = match lookup.clone() {
            Lookup::Dns(name) => {
                let resolver = self.resolver.clone();
                spawn(running, &self.dns_queries, || async move {
                    Answer::Dns { addresses: resolver.resolve(&name).await, name }
                })
            }
            Lookup::Handshake(name) => {
                let (Some(node), Some(ca)) = (facts.node(&name), facts.kubelet_ca()) else {
                    return;
                };
                let (node, ca) = (node.clone(), ca.clone());
                spawn(running, &self.handshakes, || async move {
                    let certificate = kubelet_certificate(&node, &ca).await;
                    let certificate = certificate.map(Box::new).map_err(|e| e.to_string());
                    Answer::Handshake { node: name, node_uid: node.uid, certificate }
                })
            }
            Lookup::Heartbeat(node) => spawn(running, &self.api_reads, || heartbeat(api, node)),
            Lookup::HostSubnet(node) => spawn(running, &self.api_reads, || host_subnet(api, node)),
            // There is one for each issuer in the configuration, so they need no limit.
            Lookup::IssuerKeys(issuer) => running.spawn(async move {
                Answer::IssuerKeys { keys: issuer::keys(&issuer).await, issuer }
            }),
        };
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
fn spawn<F: Future<Output = Answer> + Send + 'static>(
    running: &mut JoinSet<Answer>,
    permits: &Arc<Semaphore>,
    work: impl FnOnce() -> F + Send + 'static,
) -> AbortHandle {
    let permits = permits.clone();
    let task = async move {
        let _permit = permits.acquire().await;
        work().boxed().await
    };
    running.spawn(task.boxed())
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
