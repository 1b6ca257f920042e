//! Everything known about the cluster, indexed so that a decision is a few look-ups.

mod admissions;
mod answers;
mod backlog;
mod challenges;
mod claims;
mod cluster;
mod hosts;
mod index;
mod nodes;
mod records;
mod signer;
mod sources;
mod staged;
mod table;
mod texts;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use node_approver_types::certificate::{CaBundle, Lifetime};
use node_approver_types::name::{Name, NodeName};

use crate::model::{
    Answer, BoundToken, EgressAssignment, Host, Kind, Lookup, Node, Object, ObjectKey, Provides,
    Source, Update,
};
use crate::quarantine::Quarantine;
use crate::record::{Record, RecordError};
pub(crate) use admissions::Admitted;
pub(crate) use answers::{Answered, Answers};
pub use backlog::{Backlog, SIGNER_TIMEOUT, Unissued};
pub(crate) use claims::{CLAIM_LIFETIME, Claim};
pub(crate) use hosts::HostEntry;
pub(crate) use index::{Index, IndexKey, Sequence, Touched};
pub(crate) use records::ServingOrigin;
pub use records::UnsavedRecord;
pub use signer::SignerState;
pub use sources::{Skippable, SourceState, SourceStatus, Sources};

#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// When the approver started.
    pub(crate) started: Timestamp,
    pub(crate) sources: Sources,
    pub skippable: Skippable,
    /// Lists under way. Each replaces its source's objects at once when it completes.
    staged: BTreeMap<Source, staged::List>,
    texts: texts::Texts,
    sequence: Sequence,
    pub(crate) nodes: nodes::Nodes,
    pub(crate) hosts: hosts::Hosts,
    pub(crate) egress: table::Table<Vec<EgressAssignment>>,
    pub(crate) records: records::Records,
    pub(crate) quarantines: table::Table<Arc<Quarantine>>,
    pub(crate) cluster: cluster::ClusterWide,
    pub(crate) claims: claims::Claims,
    pub(crate) admissions: admissions::Admissions,
    pub(crate) backlog: backlog::Backlog,
    pub(crate) answers: Answers,
    pub(crate) tokens: table::Table<Arc<BoundToken>>,
    pub(crate) challenges: challenges::Challenges,
    pub(crate) signer: signer::Signer,
}

impl Facts {
    pub(crate) fn new(started: Timestamp) -> Self {
        Self {
            started,
            sources: Source::ALWAYS.iter().map(|s| (s.clone(), SourceState::default())).collect(),
            ..Self::default()
        }
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub fn is_listed(&self, source: &Source) -> bool {
        self.sources.get(source).is_some_and(|state| state.listed)
    }

    pub(crate) fn is_being_listed(&self, source: &Source) -> bool {
        self.staged.contains_key(source)
    }

    /// Whether the source may hold something by now that we have not seen.
    pub(crate) fn is_outdated(&self, source: &Source) -> bool {
        self.sources.get(source).is_some_and(|state| {
            let is_behind =
                matches!(state.status, SourceStatus::Failing(_)) || self.is_being_listed(source);
            state.is_unknown() || (is_behind && !state.is_skipped())
        })
    }

    /// Whether Kubernetes' own approver has to leave requests to us.
    pub fn has_gate(&self) -> bool {
        self.cluster.has_gate()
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

    /// The hosts that have this among the names of their node.
    pub fn hosts_named(&self, node: &NodeName) -> impl Iterator<Item = &Arc<Host>> {
        let hosts = self.hosts.mentioning(IndexKey::of_node(node)).map(|entry| &entry.host);
        hosts.filter(|host| host.node_names.contains(&node.to_name()))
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

    /// Also those that were lifted.
    pub fn quarantines(&self) -> impl Iterator<Item = &Quarantine> {
        self.quarantines.iter().map(Arc::as_ref)
    }

    /// The Nodes that have `name` among their addresses, sorted.
    pub fn nodes_listing(&self, name: &Name) -> &[NodeName] {
        self.nodes.listing(name)
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    pub fn signer(&self, now: Timestamp) -> Option<SignerState> {
        self.signer.state(self.cluster.kubelet_ca(), self.backlog.count() > 0, now)
    }

    pub fn has_unsaved_records(&self) -> bool {
        self.records.has_unsaved()
    }

    pub fn record_error(&self, node: &NodeName) -> Option<&RecordError> {
        self.records.error(node)
    }

    pub fn kubelet_ca(&self) -> Option<&Arc<CaBundle>> {
        self.cluster.kubelet_ca()
    }

    pub fn api_server_certificate(&self) -> Option<Lifetime> {
        self.cluster.api_server_certificate()
    }

    pub fn api_server_names(&self) -> &[Name] {
        self.cluster.api_server_names()
    }

    pub fn answer(&self, lookup: &Lookup) -> Option<&Answer> {
        self.answers.get(lookup).map(|answered| &answered.answer)
    }

    /// Makes `wanted` the sources besides [`Source::ALWAYS`], and forgets what all others held.
    pub(crate) fn keep_sources(&mut self, wanted: &[Source], touched: &mut Touched) {
        let is_dropped = |s: &&Source| !Source::ALWAYS.contains(s) && !wanted.contains(s);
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
        self.sequence.0 += 1;
        let source = update.source().clone();
        let was_outdated = self.is_outdated(&source);
        match update {
            Update::Listing(source) => drop(self.staged.insert(source, Vec::new())),
            Update::Put(source, key, mut object) => {
                let mut key = filed_under(&source, key);
                self.texts.share_in(&mut key, &mut object);
                match self.staged.get_mut(&source) {
                    Some(staged) => staged.push((key, object.into())),
                    None => self.set(&source, &key, Some(object), touched),
                }
            }
            Update::Remove(source, key) => {
                let key = filed_under(&source, key);
                match self.staged.get_mut(&source) {
                    Some(staged) => staged.retain(|staged| staged.0 != key),
                    None => self.set(&source, &key, None, touched),
                }
            }
            Update::Listed(source) => {
                if let Some(objects) = self.staged.remove(&source) {
                    self.replace(&source, objects, touched);
                }
                self.set_status(&source, SourceStatus::Current, true, touched);
            }
            Update::Absent(source) => {
                self.staged.remove(&source);
                self.replace(&source, Vec::new(), touched);
                self.set_status(&source, SourceStatus::Absent, true, touched);
            }
            Update::Skipped(source, cause) if self.skippable.covers(&source) => {
                self.set_status(&source, SourceStatus::Skipped(cause), false, touched);
            }
            Update::Skipped(source, cause) | Update::Failing(source, cause) => {
                self.set_status(&source, SourceStatus::Failing(cause), false, touched);
            }
            Update::Recovered(source) => {
                self.set_status(&source, SourceStatus::Current, false, touched);
            }
        }
        let can_forbid = !Skippable::Grants.covers(&source) || source == Source::Nodes;
        touched.everything |= can_forbid && was_outdated != self.is_outdated(&source);
    }

    pub(crate) fn set_status(
        &mut self,
        source: &Source,
        to: SourceStatus,
        listed: bool,
        touched: &mut Touched,
    ) {
        let Some(state) = self.sources.get_mut(source) else { return };
        // A source that we may not read stays skipped through an outage.
        if state.is_skipped() && matches!(to, SourceStatus::Failing(_)) {
            return;
        }
        let before = (state.listed, state.is_skipped());
        *state = SourceState { listed: state.listed || listed, status: to };
        touched.everything |= before != (state.listed, state.is_skipped());
    }

    fn replace(&mut self, source: &Source, objects: staged::List, touched: &mut Touched) {
        let mut gone: HashSet<ObjectKey> = self.keys(source).into_iter().collect();
        for (key, object) in objects {
            gone.remove(&key);
            self.set(source, &key, Some(object.into()), touched);
            touched.simplify();
        }
        for key in gone {
            self.set(source, &key, None, touched);
        }
    }

    fn keys(&self, source: &Source) -> Vec<ObjectKey> {
        match source.provides() {
            Provides::Nodes => self.nodes.keys(),
            Provides::Records => self.records.keys(),
            Provides::Quarantines => self.quarantines.keys(source),
            Provides::Hosts => self.hosts.keys(source),
            Provides::Egress => self.egress.keys(source),
            Provides::Tokens => self.tokens.keys(source),
            _ => self.cluster.objects.keys(source),
        }
    }

    /// Puts an object in its place, or with `None` empties that place.
    fn set(
        &mut self,
        source: &Source,
        key: &ObjectKey,
        object: Option<Object>,
        touched: &mut Touched,
    ) {
        let sequence = if self.is_listed(source) { self.sequence } else { Sequence::FIRST_LIST };
        match source.provides() {
            Provides::Requests => {}
            Provides::Nodes => {
                let node = if let Some(Object::Node(node)) = object { Some(node) } else { None };
                self.forget_what_ends(key, node.as_ref(), touched);
                self.nodes.set(key, node, sequence, touched);
            }
            Provides::Records => {
                let stored = if let Some(Object::Record(it)) = object { Some(it) } else { None };
                self.records.set_stored(key, stored, touched);
            }
            Provides::Hosts => {
                let host = if let Some(Object::Host(host)) = object { Some(host) } else { None };
                self.hosts.set(source, key, host, sequence, touched);
            }
            Provides::Quarantines => {
                let new = if let Some(Object::Quarantine(it)) = object { Some(it) } else { None };
                // Quarantines change so rarely that decisions do not note which they read.
                touched.everything |= self.quarantines.set(source, key, new, touched);
            }
            Provides::Egress => {
                let assigned = if let Some(Object::Egress(list)) = object { list } else { vec![] };
                self.egress.set(source, key, Some(assigned).filter(|it| !it.is_empty()), touched);
            }
            Provides::Tokens => {
                let token = if let Some(Object::Token(it)) = object { Some(it) } else { None };
                self.tokens.set(source, key, token, touched);
            }
            _ => {
                if self.cluster.objects.set(source, key, object, touched) {
                    touched.everything = true;
                    self.cluster.update_identity();
                    if *source == Source::KubeletCa {
                        self.answers.forget_handshakes();
                        self.signer.find_authority(self.cluster.kubelet_ca());
                    }
                }
            }
        }
    }

    /// A handshake is dropped when the Node goes or its address changes.
    fn forget_what_ends(&mut self, key: &ObjectKey, new: Option<&Node>, touched: &mut Touched) {
        let Some(old) = self.nodes.get(key) else { return };
        let same = new.filter(|new| new.uid == old.uid);
        touched.deleted_nodes.extend(same.is_none().then(|| (old.name.clone(), old.uid.clone())));
        if same.is_none_or(|n| (&n.addresses, n.kubelet_port) != (&old.addresses, old.kubelet_port))
        {
            self.answers.forget(&Lookup::Handshake(old.name.clone()));
        }
    }
}

fn filed_under(source: &Source, key: ObjectKey) -> ObjectKey {
    if *source == Source::Records { records::slot_of_object(&key) } else { key }
}
