//! Makes the look-ups that verdicts ask for, away from the deciding path.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use node_approver_core::config::DnsSettings;
use node_approver_core::facts::Facts;
use node_approver_core::model::{Answer, Lookup};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

use crate::dns::Resolver;
use crate::handshake::kubelet_certificate;
use crate::sources::Reader;

/// Each kind has its own room, so that hung kubelets or a dead resolver delay nothing else.
const HANDSHAKES_AT_ONCE: usize = 256;
const DNS_QUERIES_AT_ONCE: usize = 64;
const API_READS_AT_ONCE: usize = 16;

pub struct Lookups {
    reader: Reader,
    resolver: Resolver,
    handshakes: Arc<Semaphore>,
    dns_queries: Arc<Semaphore>,
    api_reads: Arc<Semaphore>,
    asked: HashMap<Lookup, AbortHandle>,
    running: JoinSet<Answer>,
}

impl Lookups {
    pub fn new(reader: Reader, dns: &DnsSettings) -> Self {
        Self {
            reader,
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
        let Some((room, work)) = self.prepare(lookup.clone(), facts) else { return };
        let room = room.clone();
        let task = self.running.spawn(async move {
            let _place = room.acquire().await;
            work.await
        });
        self.asked.insert(lookup, task);
    }

    /// Askers choose the names to resolve, and so could queue them without end.
    pub(crate) fn drop_queries_unless(&mut self, is_awaited: impl Fn(&Lookup) -> bool) {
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

    fn prepare(
        &self,
        lookup: Lookup,
        facts: &Facts,
    ) -> Option<(&Arc<Semaphore>, BoxFuture<'static, Answer>)> {
        let reader = self.reader.clone();
        Some(match lookup {
            Lookup::Dns(name) => {
                let resolver = self.resolver.clone();
                let work = async move {
                    let addresses = resolver.resolve(&name).await.map_err(|e| e.to_string());
                    Answer::Dns { name, addresses }
                };
                (&self.dns_queries, work.boxed())
            }
            Lookup::Handshake(name) => {
                let (node, ca) = (facts.node(&name)?.clone(), facts.kubelet_ca()?.clone());
                let work = async move {
                    let certificate = Box::pin(kubelet_certificate(&node, &ca)).await;
                    let certificate = certificate.map(Box::new).map_err(|e| e.to_string());
                    Answer::Handshake { node: name, node_uid: node.uid, certificate }
                };
                (&self.handshakes, work.boxed())
            }
            Lookup::Heartbeat(node) => {
                let work = async move {
                    let lease = Box::pin(reader.heartbeat(&node)).await.map_err(|e| e.to_string());
                    Answer::Heartbeat { node, lease }
                };
                (&self.api_reads, work.boxed())
            }
            Lookup::HostSubnet(node) => {
                let work = async move {
                    let egress =
                        Box::pin(reader.host_subnet(&node)).await.map_err(|e| e.to_string());
                    Answer::HostSubnet { node, egress }
                };
                (&self.api_reads, work.boxed())
            }
        })
    }
}
