//! What a command reads of the cluster besides the sources.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use node_approver_api::{Api, Collection, DEADLINE, Resource};
use node_approver_core::{Answer, Config, Engine, Lookup, Node};
use node_approver_explain::{ClusterView, Forecast, Messages, Observations};

use crate::lookups::{Lookups, heartbeat};
use crate::objects::messages::{TOKEN_TYPE, note};
use crate::objects::{self, NODE_LEASE_NAMESPACE};
use crate::sources::Reader;

/// An answer can lead to another look-up, but chains are short.
const LOOKUP_ROUNDS: usize = 3;
const LEASES_AT_ONCE: usize = 16;

/// Decides, makes the look-ups that are then wanted, and decides again with their answers. With
/// `ahead`, also those that its nodes' next renewals want, but no handshakes.
pub async fn settle(api: &Api, engine: &mut Engine, now: Timestamp, ahead: Option<&Observations>) {
    let mut lookups = Lookups::new(api.clone(), &engine.config().dns);
    for _ in 0..LOOKUP_ROUNDS {
        engine.decide_all(now);
        let mut wanted = engine.take_lookups();
        if let Some(observed) = ahead {
            let nodes = engine.facts().nodes().filter(|node| observed.covers(&node.name));
            let forecasts = nodes.filter_map(|node| Forecast::of(engine, node, now));
            wanted.extend(forecasts.flat_map(|forecast| forecast.wants));
            wanted.retain(|lookup| !matches!(lookup, Lookup::Handshake(_)));
        }
        if wanted.is_empty() {
            return;
        }
        wanted.into_iter().for_each(|lookup| lookups.start(lookup, engine.facts()));
        while let Some(answer) = lookups.next().await {
            engine.answer(answer, now);
        }
    }
    engine.decide_all(now);
}

/// Reads the Leases of the Nodes that may be silent. With many, it first tries to list them all,
/// which the user may not be allowed to.
pub async fn heartbeats(api: &Api, engine: &Engine, now: Timestamp) -> Vec<Answer> {
    let (log, observed) = Default::default();
    let cluster = ClusterView::new(engine, &log, &observed, now);
    let nodes = Vec::from_iter(engine.facts().nodes().filter(|node| cluster.may_be_silent(node)));
    let answer = |node: &Node, lease| Answer::Heartbeat { node: node.name.clone(), lease };
    let lease = |json: &[u8]| objects::key(json, false).ok().zip(objects::heartbeat(json).ok());
    let leases = Resource::LEASES.collection(Some(NODE_LEASE_NAMESPACE));
    if nodes.len() > LEASES_AT_ONCE
        && let Ok::<HashMap<_, _>, _>(all) = api.read_all(leases, lease).await
    {
        return nodes.iter().map(|it| answer(it, Ok(all.get(it.name.as_str()).copied()))).collect();
    }
    let reads = stream::iter(nodes).map(|node| heartbeat(api.clone(), node.name.clone()));
    reads.buffer_unordered(LEASES_AT_ONCE).collect().await
}

/// What the Nodes and hosts say just now, for a command that has been watching them.
pub async fn statuses(api: &Api, config: &Config) -> Messages {
    let (mut messages, reader) = (Messages::default(), Reader::new(api.clone(), None, ""));
    note_all(api, &mut messages, "Node", Resource::NODES.collection(None)).await;
    for it in config.machines.iter().filter(|it| it.kubeconfig.is_none()) {
        let Ok(Some(hosts)) = reader.discover(&reader.home, it).await else { continue };
        let hosts = hosts.collection(it.namespace.as_deref());
        note_all(api, &mut messages, it.api.kind(), hosts).await;
    }
    messages
}

/// Adds the Nodes' warnings and deletions, as far as the user may read them. If something is amiss,
/// also the hosts' Events and the bootstrap tokens.
pub async fn add_events(api: &Api, messages: &mut Messages, is_amiss: bool) {
    let of_hosts = ["Machine,type=Warning", "NodeClaim"].into_iter().filter(|_| is_amiss);
    for wanted in ["Node,type=Warning", "Node,reason=DeletingNode"].into_iter().chain(of_hosts) {
        let fields = format!("involvedObject.kind={wanted}");
        note_all(api, messages, "Event", Resource::EVENTS.collection(None).fields(&fields)).await;
    }
    let secrets = Resource::SECRETS.collection(Some("kube-system"));
    let tokens = secrets.fields(&format!("type={TOKEN_TYPE}"));
    if is_amiss && note_all(api, messages, "Secret", tokens).await.is_some() {
        messages.tokens.get_or_insert_default();
    }
}

async fn note_all(api: &Api, messages: &mut Messages, kind: &str, of: Collection) -> Option<()> {
    let mut list = api.list(of, DEADLINE);
    while let Some(json) = list.next().await.ok()? {
        note(messages, kind, &json, false);
    }
    Some(())
}
