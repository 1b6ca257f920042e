//! Makes the look-ups that verdicts and records need, away from the deciding path.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, StatusCode};
use jiff::Timestamp;
use node_approver_api::{Api, Connections, Fetcher, Resource};
use node_approver_core::{Answer, DnsSettings, Engine, Facts, Issuer, Lookup, Source};
use node_approver_proof::token::KeySet;
use node_approver_types::{CaBundle, NodeName, decode, read_head};
use serde_json::Value;
use tokio::task::{AbortHandle, JoinSet};

use crate::dns::Resolver;
use crate::handshake::{certificate_of, may_dial};
use crate::objects::{self, NODE_LEASE_NAMESPACE};
use crate::sources::read;

const HOST_SUBNETS: Resource = Resource::v1("network.openshift.io", "hostsubnets");
/// Each kind has its own limit, so that hung kubelets or a dead resolver delay nothing else.
const HANDSHAKES_AT_ONCE: usize = 256;
const DNS_QUERIES_AT_ONCE: usize = 64;
const API_READS_AT_ONCE: usize = 16;
const LARGEST_FILE: u64 = 1 << 20;
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);
const SWEEP_STEP: Duration = Duration::from_millis(100);

pub struct Lookups {
    api: Api,
    pub resolver: Arc<Resolver>,
    handshakes: Connections,
    dns_queries: Connections,
    api_reads: Connections,
    pub under_way: HashMap<Lookup, AbortHandle>,
    running: JoinSet<Answer>,
}

impl Lookups {
    pub fn new(api: Api, dns: &DnsSettings) -> Self {
        let limits = [HANDSHAKES_AT_ONCE, DNS_QUERIES_AT_ONCE, API_READS_AT_ONCE];
        let [handshakes, dns_queries, api_reads] = limits.map(|it| api.budget().connections(it));
        let (resolver, under_way, running) = (Resolver::new(dns), HashMap::new(), JoinSet::new());
        Self { api, resolver, handshakes, dns_queries, api_reads, under_way, running }
    }

    /// Does nothing if the same look-up is under way.
    pub fn start(&mut self, lookup: Lookup, facts: &Facts) {
        if self.under_way.contains_key(&lookup) {
            return;
        }
        let api = self.api.clone();
        let work = match lookup.clone() {
            Lookup::Dns(name) => {
                let resolver = self.resolver.clone();
                in_turn(&self.dns_queries, || async move {
                    Answer::Dns { addresses: resolver.resolve(&name).await, name }
                })
            }
            Lookup::Handshake(name) => {
                let Some((node, ca)) = facts.node(&name).zip(facts.kubelet_ca()) else { return };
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
                async { Answer::IssuerKeys { keys: issuer_keys(&issuer).await, issuer } }.boxed()
            }
        };
        let task = self.running.spawn(self.api.budget().meter(work));
        self.under_way.insert(lookup, task);
    }

    /// Requesters choose the names to resolve, so their queries must not outlive their requests.
    pub fn drop_queries_unless(&mut self, is_awaited: impl Fn(&Lookup) -> bool) {
        let is_unwanted = |it: &Lookup| matches!(it, Lookup::Dns(_)) && !is_awaited(it);
        self.under_way.extract_if(|it, _| is_unwanted(it)).for_each(|(_, task)| task.abort());
    }

    /// `None` at once if no look-up is under way. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Answer> {
        loop {
            if let Ok(answer) = self.running.join_next().await? {
                self.under_way.remove(&answer.question());
                return Some(answer);
            }
        }
    }
}

/// Learns the certificates of nodes that got them without us, a few nodes a second.
#[derive(Default)]
pub struct Sweep {
    remaining: Vec<NodeName>,
    /// `None` while it cannot sweep.
    pub next_at: Option<Instant>,
    /// The kubelet CA of the last round. When it changes, a new round starts at once.
    ca: Option<Arc<CaBundle>>,
}

impl Sweep {
    /// The node to shake hands with now, if it is time.
    pub fn next(&mut self, engine: &Engine, now: Instant) -> Option<NodeName> {
        let facts = engine.facts();
        let is_known = |source| facts.sources.get(&source).is_some_and(|state| !state.is_unknown());
        let can_sweep = engine.config().history.enabled
            && [Source::Requests, Source::Nodes, Source::Records].into_iter().all(is_known);
        let ca = facts.kubelet_ca().filter(|_| can_sweep);
        if ca.map(Arc::as_ptr) != self.ca.as_ref().map(Arc::as_ptr) {
            *self = Self { remaining: Vec::new(), next_at: ca.map(|_| now), ca: ca.cloned() };
        }
        self.next_at.filter(|at| *at <= now)?;
        if self.remaining.is_empty() {
            let at = Timestamp::now();
            let is_due = |node| Some(facts.record(node)?.serving.as_ref()?.lifetime.is_due(at));
            let unknown = facts.nodes().filter(|node| is_due(node).unwrap_or(true));
            self.remaining = unknown.map(|node| node.name.clone()).collect();
        }
        let node = self.remaining.pop();
        let pause = if self.remaining.is_empty() { SWEEP_INTERVAL } else { SWEEP_STEP };
        self.next_at = Some(now + pause);
        node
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

/// Where they come from is for the configuration and the issuer to say, never a token.
async fn issuer_keys(issuer: &Issuer) -> Result<KeySet, String> {
    if issuer.has_remote_files {
        return Err("its files are the approver's, which may have the keys; pass --config".into());
    }
    if let Some(path) = &issuer.keys_file {
        return KeySet::read(&read_file(path)?).map_err(|it| format!("{}: {it}", path.display()));
    }
    let ca = issuer.ca_file.as_deref().map(read_file).transpose()?.map(String::into_bytes);
    let fetcher = Fetcher { ca, may_dial, ..Fetcher::DEFAULT };
    let discovery = format!("{}/.well-known/openid-configuration", issuer.url());
    let url = keys_url(issuer, &get(&fetcher, &discovery).await?)?;
    KeySet::read(&get(&fetcher, &url).await?).map_err(|cause| format!("{url}: {cause}"))
}

fn keys_url(issuer: &Issuer, discovery: &str) -> Result<String, &'static str> {
    let discovery: Value = serde_json::from_str(discovery).unwrap_or_default();
    let field = |name| discovery.get(name).and_then(Value::as_str).unwrap_or_default();
    if !issuer.has_url(field("issuer")) {
        return Err("its discovery document does not name it as the issuer");
    }
    let url = field("jwks_uri");
    url.starts_with("https://").then(|| url.into()).ok_or("its jwks_uri is not an https:// URL")
}

async fn get(fetcher: &Fetcher, url: &str) -> Result<String, String> {
    let request = Request::get(url).body(String::new()).map_err(|it| format!("{url}: {it}"))?;
    match fetcher.send(request).await? {
        (StatusCode::OK, text) => Ok(text),
        (status, _) => Err(format!("{url} answers {status}")),
    }
}

fn read_file(path: &Path) -> Result<String, String> {
    let bytes = File::open(path).and_then(|mut file| read_head(&mut file, LARGEST_FILE));
    let text = bytes.and_then(|bytes| decode(&bytes));
    text.map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

#[test]
fn discovery_must_name_the_issuer_and_an_https_address() {
    let google: Issuer = serde_json::from_str(r#"{"kind": "gce"}"#).unwrap();
    for (issuer, url, is_taken) in [
        ("https://accounts.google.com", "https://keys.example/a", true),
        ("https://accounts.google.com", "http://keys.example/a", false),
        ("https://accounts.google.com", "file:///etc/passwd", false),
        ("https://accounts.google.com.example", "https://keys.example/a", false),
    ] {
        let discovery = serde_json::json!({"issuer": issuer, "jwks_uri": url}).to_string();
        assert_eq!(keys_url(&google, &discovery).is_ok(), is_taken, "{discovery}");
    }
}
