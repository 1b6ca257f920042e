//! Everything known about the cluster, indexed so that a decision is a few look-ups.

mod answers;
mod claims;
mod cluster;
mod egress;
mod hosts;
mod index;
mod nodes;
mod records;
mod sources;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

pub(crate) use answers::{Answered, Answers};
pub(crate) use hosts::HostEntry;
pub(crate) use index::{Index, Topic, Touched};
pub use records::Unsaved;
pub use sources::{Condition, SourceState, Sources};

use crate::certificate::CaBundle;
use crate::model::{Answer, Host, Key, Kind, Lookup, Node, Object, Source, Update};
use crate::name::{Name, NodeName};
use crate::record::{Lifetime, Record, RecordError};

#[derive(Debug)]
pub struct Facts {
    /// When the approver started.
    pub(crate) started: Timestamp,
    pub(crate) sources: Sources,
    /// Lists under way. Each replaces its source's objects at once when it completes.
    staged: BTreeMap<Source, Vec<(Key, Object)>>,
    /// Counts the updates, to tell which of two links came first.
    moment: u64,
    pub(crate) nodes: nodes::Nodes,
    pub(crate) hosts: hosts::Hosts,
    pub(crate) egress: egress::Egress,
    pub(crate) records: records::Records,
    pub(crate) cluster: cluster::ClusterWide,
    pub(crate) claims: claims::Claims,
    pub(crate) answers: Answers,
}

impl Facts {
    pub(crate) fn new(started: Timestamp) -> Self {
        Self {
            started,
            sources: Source::FIXED.into_iter().map(|s| (s, SourceState::default())).collect(),
            staged: BTreeMap::new(),
            moment: 0,
            nodes: Default::default(),
            hosts: Default::default(),
            egress: Default::default(),
            records: Default::default(),
            cluster: Default::default(),
            claims: Default::default(),
            answers: Answers::default(),
        }
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub fn is_listed(&self, source: &Source) -> bool {
        self.sources.get(source).is_some_and(|state| state.listed)
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name.as_str())
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.iter()
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Arc<Host>> {
        self.hosts.iter()
    }

    pub fn record(&self, node: &Node) -> Option<&Record> {
        self.records.of(node)
    }

    /// Of the node's last certificate of this kind, as far as its record is up to date.
    pub fn lifetime(&self, node: &Node, kind: Kind) -> Option<Lifetime> {
        let record = self.record(node)?;
        match kind {
            Kind::Serving => record.serving.as_ref().map(|serving| serving.lifetime),
            // A heartbeat after the expiry shows a renewal that we missed.
            Kind::Client => record.client.filter(|c| node.last_heartbeat <= Some(c.not_after)),
        }
    }

    pub fn record_error(&self, node: &NodeName) -> Option<&RecordError> {
        self.records.error(node)
    }

    pub fn kubelet_ca(&self) -> Option<&Arc<CaBundle>> {
        self.cluster.kubelet_ca()
    }

    pub fn api_server_names(&self) -> &[Name] {
        self.cluster.api_server_names()
    }

    /// Whether the name is a Service's, which no node may have.
    pub fn is_service_name(&self, name: &Name) -> bool {
        self.cluster.is_service_name(name)
    }

    pub fn answer(&self, lookup: &Lookup) -> Option<&Answer> {
        self.answers.get(lookup).map(|answered| &answered.answer)
    }

    /// Makes `wanted` the sources of hosts, and forgets the hosts of all others.
    pub(crate) fn keep_host_sources(&mut self, wanted: &[Source], touched: &mut Touched) {
        let is_dropped = |s: &&Source| !Source::FIXED.contains(s) && !wanted.contains(s);
        for source in self.sources.keys().filter(is_dropped).cloned().collect::<Vec<_>>() {
            self.replace(&source, Vec::new(), touched);
            self.staged.remove(&source);
            self.sources.remove(&source);
        }
        for source in wanted {
            self.sources.entry(source.clone()).or_default();
        }
    }

    pub(crate) fn apply(&mut self, update: Update, touched: &mut Touched) {
        // A source that has been configured away may have news still on its way.
        if !self.sources.contains_key(update.source()) {
            return;
        }
        self.moment += 1;
        match update {
            Update::Listing(source) => drop(self.staged.insert(source, Vec::new())),
            Update::Put(source, key, object) => match self.staged.get_mut(&source) {
                Some(staged) => staged.push((key, object)),
                None => self.set(&source, &key, Some(object), touched),
            },
            Update::Remove(source, key) => match self.staged.get_mut(&source) {
                Some(staged) => staged.retain(|(staged_key, _)| *staged_key != key),
                None => self.set(&source, &key, None, touched),
            },
            Update::Listed(source) => {
                if let Some(objects) = self.staged.remove(&source) {
                    self.replace(&source, objects, touched);
                }
                self.set_condition(&source, Condition::Current, true, touched);
            }
            Update::Absent(source) => {
                self.staged.remove(&source);
                self.replace(&source, Vec::new(), touched);
                self.set_condition(&source, Condition::Absent, true, touched);
            }
            Update::Skipped(source, cause) => {
                self.set_condition(&source, Condition::Skipped(cause), false, touched);
            }
            Update::Failing(source, cause) => {
                self.set_condition(&source, Condition::Failing(cause), false, touched);
            }
            Update::Recovered(source) => {
                self.set_condition(&source, Condition::Current, false, touched);
            }
        }
    }

    fn set_condition(
        &mut self,
        source: &Source,
        to: Condition,
        listed: bool,
        touched: &mut Touched,
    ) {
        let Some(state) = self.sources.get_mut(source) else { return };
        // An outage says nothing new about a source that we may not read anyway.
        if state.is_skipped() && matches!(to, Condition::Failing(_)) {
            return;
        }
        let before = (state.listed, state.is_skipped());
        *state = SourceState { listed: state.listed || listed, condition: to };
        touched.everything |= before != (state.listed, state.is_skipped());
    }

    fn replace(&mut self, source: &Source, objects: Vec<(Key, Object)>, touched: &mut Touched) {
        let mut gone: HashSet<Key> = self.keys(source).into_iter().collect();
        for (key, object) in objects {
            gone.remove(&key);
            self.set(source, &key, Some(object), touched);
        }
        for key in gone {
            self.set(source, &key, None, touched);
        }
    }

    fn keys(&self, source: &Source) -> Vec<Key> {
        match source {
            Source::Nodes => self.nodes.keys(),
            Source::Records => self.records.keys(),
            Source::Inventory(_) | Source::Declared => self.hosts.keys(source),
            Source::HostSubnets | Source::EgressIps => self.egress.keys(source),
            Source::Requests => Vec::new(),
            _ => self.cluster.keys(source),
        }
    }

    /// Puts an object in its place, or with `None` empties that place.
    fn set(&mut self, source: &Source, key: &Key, object: Option<Object>, touched: &mut Touched) {
        let moment = if self.is_listed(source) { self.moment } else { 0 };
        match (source, object) {
            (Source::Nodes, Some(Object::Node(node))) => self.set_node(key, Some(node), touched),
            (Source::Nodes, _) => self.set_node(key, None, touched),
            (Source::Records, Some(Object::Record(stored))) => {
                self.records.set_stored(key, Some(stored), touched);
            }
            (Source::Records, _) => self.records.set_stored(key, None, touched),
            (Source::Inventory(_) | Source::Declared, object) => {
                let host = if let Some(Object::Host(host)) = object { Some(host) } else { None };
                self.hosts.set(source, key, host, moment, touched);
            }
            (Source::HostSubnets | Source::EgressIps, object) => {
                let assigned = if let Some(Object::Egress(list)) = object { list } else { vec![] };
                self.egress.set(source, key, assigned, touched);
            }
            (Source::Requests, _) => {}
            (_, object) => self.set_cluster_wide(source, key, object, touched),
        }
    }

    fn set_node(&mut self, key: &Key, new: Option<Node>, touched: &mut Touched) {
        if let Some(old) = self.nodes.get(key) {
            let same = new.as_ref().filter(|new| new.uid == old.uid);
            if same.is_none() {
                self.records.forget_learned(&old.name);
            }
            if same.is_none_or(|n| {
                (&n.addresses, n.kubelet_port) != (&old.addresses, old.kubelet_port)
            }) {
                self.answers.forget(&Lookup::Handshake(old.name.clone()));
            }
        }
        self.nodes.set(key, new, touched);
    }

    fn set_cluster_wide(
        &mut self,
        source: &Source,
        key: &Key,
        new: Option<Object>,
        touched: &mut Touched,
    ) {
        if !self.cluster.set(source, key, new) {
            return;
        }
        touched.everything = true;
        if *source == Source::KubeletCa {
            self.answers.forget_handshakes();
        }
    }
}
