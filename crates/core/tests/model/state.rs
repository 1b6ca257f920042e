//! One state of the model: the cluster, the approver's processes, and what is on its way between.

use node_approver_core::Engine;

use crate::cluster::{Change, Cluster, Key, Object, Request, Text, Watch};
use crate::credential::Credential;
use crate::fingerprint::Shared;
use crate::scenarios::Fault;

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct State {
    /// Seconds. All that happens between two pauses falls into one second.
    pub now: i64,
    pub cluster: Shared<Cluster>,
    /// How many of its events each actor has had.
    pub progress: [u8; 4],
    /// Those that may still happen.
    pub faults: Vec<Fault>,
    pub approver: Process,
    pub running: Running,
    /// The source that the approver has lost the right to read.
    pub unreadable: Option<Watch>,
    /// `false` from when the leader stops until the standby, by then `approver`, takes over.
    pub is_leading: bool,
    /// Its watches bring nothing while the other leads. Since it writes nothing meanwhile, that
    /// covers every other timing.
    pub standby: Option<Process>,
    /// Approvals that are sent and have not reached the API server, sorted.
    pub writes: Vec<Write>,
    /// When node `a` was last heard from, unless it is running.
    pub silent_since: Option<i64>,
    pub clock: Clock,
    /// Those that have been issued, in the order in which they were asked for.
    pub credentials: Vec<Credential>,

    // The rest is for the properties alone.
    /// The approvals that stand, sorted.
    pub grants: Vec<Grant>,
    /// The Nodes, by host, that have stopped listing an address, sorted.
    pub given_up: Vec<(Text, Text)>,
    /// The keys that a request has been made with, and by which machine, sorted.
    pub used: Vec<(Text, Option<Text>)>,
    /// The bootstrap requests that were approved since a permission was last given.
    pub admitted: Vec<Shared<Request>>,
    /// What the last step showed: violations, exceptions, and signs that the scenario bites.
    pub notes: Vec<Text>,
}

/// What runs as `approver`.
#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub enum Running {
    Controller,
    /// A person's `recover`, which has had its answer for node `a`.
    Recover,
    Nothing,
}

/// That of node `a`.
#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub struct Clock {
    /// Seconds ahead of everyone else's.
    pub lead: i64,
    /// The managed fields show when the API server took each heartbeat.
    pub is_stamped: bool,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Process {
    pub engine: Shared<Engine>,
    /// What its watches have yet to bring: by watch, and then in order.
    pub queue: Vec<(Watch, Shared<Vec<Change>>)>,
    /// The engine has asked for a reading of the Lease of node `a`.
    pub wants_lease: bool,
    /// And for the issuer's keys.
    pub wants_keys: bool,
    /// The watch that it knows to have been refused.
    pub refused: Option<Watch>,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Write {
    pub message: Shared<String>,
    pub grant: Grant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Grant {
    pub request: Text,
    /// Of the Node that asked.
    pub host: Option<Text>,
    pub names: Text,
    pub is_issued: bool,
    /// The approver still saw that Node's predecessor.
    pub is_for_predecessor: bool,
    /// Since the approval, a pause has passed in which the Node did not list its names.
    pub is_unlisted: bool,
}

impl State {
    pub fn set(&mut self, key: Key, object: Option<Object>) {
        let mut cluster = Cluster::clone(&self.cluster);
        let Some(change) = cluster.set(key, object) else { return };
        self.cluster = cluster.into();
        let changes = Shared::from(vec![change]);
        self.processes().for_each(|process| process.send(key.0, changes.clone()));
    }

    pub fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        let approver = (self.running != Running::Nothing).then_some(&mut self.approver);
        self.standby.iter_mut().chain(approver)
    }

    pub fn credential(&self, key: Text) -> Option<Credential> {
        self.credentials.iter().find(|it| it.key == key).copied()
    }

    pub fn spend(&mut self, fault: Fault) {
        self.faults.remove(self.faults.iter().position(|it| *it == fault).unwrap());
    }

    pub fn put(&mut self, object: Object) {
        self.set(object.key(), Some(object));
    }
}

impl Process {
    pub fn new(engine: Shared<Engine>) -> Self {
        Self { engine, queue: Vec::new(), wants_lease: false, wants_keys: false, refused: None }
    }

    pub fn send(&mut self, watch: Watch, changes: Shared<Vec<Change>>) {
        self.queue
            .insert(self.queue.partition_point(|(other, _)| *other <= watch), (watch, changes));
    }

    /// Drops what the watch had on its way. Requests count one by one, other lists when complete.
    pub fn list(&mut self, watch: Watch, cluster: &Cluster) {
        self.queue.retain(|(other, _)| *other != watch);
        let list = cluster.list(watch);
        let size = if watch == Watch::Requests { 1 } else { list.len() };
        list.chunks(size).for_each(|changes| self.send(watch, changes.to_vec().into()));
    }

    pub fn is_relisting_requests(&self) -> bool {
        let end = Change::Listed(Watch::Requests);
        self.engine.facts().is_listed(&Watch::Requests.source())
            && self.queue.iter().any(|(_, changes)| changes.contains(&end))
    }

    pub fn is_behind(&self, on: impl Fn(Watch) -> bool) -> bool {
        self.queue.iter().any(|(watch, _)| on(*watch))
    }
}
