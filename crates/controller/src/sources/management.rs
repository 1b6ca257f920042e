//! A fleet's management cluster: one connection pool and one watch of Machines, for all clusters.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use node_approver_api::{Api, Discovery};
use node_approver_core::{HostApi, Inventory, Object, ObjectKey, Source, SourceStatus, Update};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::reader::{Reader, is_in_cluster};
use super::sink::{BACKLOG, Mode, Sink, SinkResult};
use crate::objects::inventory;

#[derive(Clone)]
pub struct ManagementCluster {
    reader: Arc<Reader>,
    /// `None` for all namespaces.
    pub(crate) namespace: Option<String>,
    machines: Arc<Mutex<Machines>>,
}

/// Each key begins with the prefix of its Machine's cluster.
#[derive(Default)]
struct Machines {
    /// `None` until the first list has ended.
    listed: Option<BTreeMap<ObjectKey, Object>>,
    /// What a list under way has brought so far.
    staged: Option<BTreeMap<ObjectKey, Object>>,
    /// The last update about the watch's health since its list, for followers that come later.
    condition: Option<Update>,
    /// By their cluster's prefix. The queues need no bound, since controllers read them at once.
    followers: HashMap<String, mpsc::UnboundedSender<Update>>,
}

impl ManagementCluster {
    pub fn start(api: Api, namespace: Option<String>) -> Self {
        let all = Inventory::all_of(HostApi::ClusterApi);
        let all = Source::Inventory(Inventory { namespace: namespace.clone(), ..all }.into());
        let (sender, mut updates) = mpsc::channel(BACKLOG);
        let mut sink = Sink::new(&all, 0, sender, Mode::Fleet);
        let reader = Reader::new(api, None, "");
        let management = Self { reader: reader.clone(), namespace, machines: Arc::default() };
        tokio::spawn(async move { reader.follow(&mut sink).await });
        let shared = management.clone();
        tokio::spawn(async move {
            while let Some((_, update)) = updates.recv().await {
                shared.machines.lock().apply(update);
            }
        });
        management
    }

    pub(crate) fn discovery(&self) -> &Discovery {
        &self.reader.home
    }

    /// Sends on one cluster's Machines, and no other's.
    pub(super) async fn follow(&self, prefix: String, sink: &Sink) -> SinkResult {
        let (sender, mut updates) = mpsc::unbounded_channel();
        self.machines.lock().add_follower(prefix, sender, sink.source());
        while let Some(mut update) = updates.recv().await {
            *update.source_mut() = sink.source();
            sink.send(update).await?;
        }
        Ok(())
    }
}

/// The prefix of an inventory's Machines, if they are those of one cluster of a fleet.
pub(super) fn prefix_of(scope: &Inventory) -> Option<String> {
    let prefix = inventory::fleet_prefix(scope.namespace.as_ref()?, scope.cluster.as_ref()?);
    (scope.api == HostApi::ClusterApi && is_in_cluster(scope)).then_some(prefix)
}

impl Machines {
    fn add_follower(&mut self, prefix: String, sender: mpsc::UnboundedSender<Update>, of: Source) {
        self.followers.retain(|_, follower| !follower.is_closed());
        let updates = self.list(&prefix, &of).into_iter().chain(self.condition.clone());
        updates.for_each(|update| drop(sender.send(update)));
        self.followers.insert(prefix, sender);
    }

    /// Nothing before our own first list has ended.
    fn list(&self, prefix: &str, source: &Source) -> Vec<Update> {
        let Some(all) = &self.listed else { return Vec::new() };
        let own =
            all.range(ObjectKey::from(prefix)..).take_while(|(key, _)| key.starts_with(prefix));
        let mut updates = vec![Update::Listing(source.clone())];
        updates.extend(own.map(|(key, it)| Update::Put(source.clone(), key.clone(), it.clone())));
        updates.push(Update::Listed(source.clone()));
        updates
    }

    fn apply(&mut self, update: Update) {
        match &update {
            Update::Listing(_) => self.staged = Some(BTreeMap::new()),
            Update::Put(_, key, _) | Update::Remove(_, key) => {
                let prefix = key.trim_end_matches(|letter| letter != '/');
                let follower = self.followers.get(prefix).filter(|_| self.staged.is_none());
                follower.inspect(|follower| drop(follower.send(update.clone())));
                match (self.staged.as_mut().or(self.listed.as_mut()), update) {
                    (Some(all), Update::Put(_, key, object)) => drop(all.insert(key, object)),
                    (Some(all), Update::Remove(_, key)) => drop(all.remove(&key)),
                    _ => {}
                }
            }
            Update::Listed(source) => {
                (self.listed, self.condition) = (self.staged.take(), None);
                for (prefix, follower) in &self.followers {
                    self.list(prefix, source).into_iter().for_each(|it| drop(follower.send(it)));
                }
            }
            _ => {
                self.followers.values().for_each(|follower| drop(follower.send(update.clone())));
                self.listed.take_if(|_| matches!(update, Update::Status(_, SourceStatus::Absent)));
                self.condition = Some(update);
            }
        }
    }
}
