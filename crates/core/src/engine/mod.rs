//! The engine behind every command: facts go in, and the verdicts they change come out.

mod pending;
mod records;
mod requests;

use std::collections::{BTreeSet, HashMap, HashSet};

use educe::Educe;
use jiff::Timestamp;
use node_approver_types::{Fingerprint, NodeName};

use crate::approval::Grounds;
use crate::config::PatternIndex;
use crate::facts::{Admitted, IndexKey, Touched, memory};
use crate::query::Query;
use crate::trust::join::open_to;
use crate::trust::{self, Evidence, Issued};
use crate::{
    Admission, Answer, Config, Declaration, Facts, Kind, Lookup, Object, ObjectKey, Operator,
    Skippable, Source, SourceStatus, Update,
};

pub use pending::{CsrId, PendingCsr, PendingRequests};

const EMPTY_BYTES: usize = 8 << 10;
/// About what a claim or a name in a record adds.
const BYTES_PER_KEY: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decision {
    pub id: CsrId,
    /// Whether the verdict differs from the request's last.
    pub changed: bool,
}

/// Leave to write the Approved condition.
#[derive(Debug, Clone)]
pub struct Approval {
    pub grounds: Grounds,
    /// The statuses of the DeclaredHosts whose windows it uses. They must be written first: of two
    /// requests that race for one window, one write then fails.
    pub used_windows: Vec<Declaration>,
}

#[derive(Clone, Default, Educe)]
#[educe(Debug)]
pub struct Engine {
    config: Config,
    operator: Operator,
    facts: Facts,
    pub pending: PendingRequests,
    /// While requests are being listed: the pending ones that the list has not shown yet.
    unconfirmed: Option<HashSet<ObjectKey>>,
    /// The certificates that wait for their Node, or for the sources that say on what ground each name
    /// stands. The newest of each node comes last.
    issued: HashMap<(NodeName, Kind), Vec<Issued>>,
    /// The certificates that requests were made with, and when, until they can be recorded.
    uses: Vec<(NodeName, Fingerprint, Timestamp)>,
    wanted: BTreeSet<Lookup>,
    last_looked: Timestamp,
    /// What the present call has changed so far.
    touched: Touched,
    #[educe(Debug(ignore))]
    meter: Meter,
}

/// Figures that no verdict depends on.
#[derive(Clone, Default)]
struct Meter {
    /// Of all but the pending requests, when that was last weighed.
    bytes: usize,
    /// What has come in since.
    unweighed: usize,
    revision: u64,
}

impl Engine {
    /// `started` is when the approver started, which automatic recovery counts from.
    pub fn start(config: Config, started: Timestamp) -> Self {
        let mut engine = Self { config, last_looked: Timestamp::MIN, ..Self::default() };
        engine.facts.cluster.started = started;
        engine.configure();
        engine
    }

    /// Call it before the first update.
    pub fn set_skippable(&mut self, skippable: Skippable) {
        self.facts.cluster.skippable = skippable;
    }

    pub fn reconfigure(&mut self, config: Config) {
        self.config = config;
        self.configure();
    }

    pub fn set_operator(&mut self, operator: Operator) {
        self.operator = operator;
        self.configure();
    }

    fn configure(&mut self) {
        let Self { config, operator, facts, touched, .. } = self;
        let named = (!operator.hosts.is_empty()).then_some((Source::Operator, &operator.hosts));
        let declared = [(Source::Declared, &config.hosts)].into_iter().chain(named);
        let unseen = config.unreachable_machines.iter().cloned().map(Source::Inventory);
        let own = declared.clone().map(|(source, _)| source).chain(unseen.clone());
        let watched = Source::ALWAYS.iter().cloned().chain(config.sources());
        facts.keep_sources(&Vec::from_iter(watched.chain(own)), touched);
        unseen.for_each(|it| facts.cluster.set_status(&it, SourceStatus::Unreachable, false));
        for (source, hosts) in declared {
            facts.apply(Update::Listing(source.clone()), touched);
            for host in hosts {
                let object = Object::Host(host.clone());
                facts.apply(Update::Put(source.clone(), host.name.clone(), object), touched);
            }
            facts.apply(Update::Listed(source), touched);
        }
        facts.cluster.rules = PatternIndex::new(config.serving.rules.iter().map(|it| &it.nodes));
        touched.everything = true;
        self.meter.revision += 1;
        self.wake();
        self.weigh();
    }

    pub fn apply(&mut self, update: Update, now: Timestamp) {
        let ends_list = matches!(update, Update::Listed(_));
        self.meter.unweighed += memory::of_update(&update);
        let node = if let Update::Put(_, _, Object::Node(it)) = &update { Some(it) } else { None };
        let old = node.and_then(|node| self.facts.node(&node.name));
        let is_heartbeat = node.zip(old).is_some_and(|(new, old)| new.is_as_before(old));
        self.meter.revision += u64::from(!is_heartbeat);
        let mut learners = Vec::from_iter(node.map(|node| node.name.clone()));
        match update {
            Update::Put(Source::Requests, _, Object::Request(csr)) => self.put_request(*csr, now),
            Update::Remove(Source::Requests, name) => {
                self.settle(&name);
                self.facts.records.requests.remove(&IndexKey::of_text(&name));
            }
            update => {
                self.follow_request_list(&update);
                // Weak witnesses wait while requests or Nodes are being listed, so the list's end wakes them all.
                self.touched.everything = ends_list && Source::ESSENTIAL.contains(update.source());
                self.facts.apply(update, &mut self.touched);
                for (node, uid) in std::mem::take(&mut self.touched.deleted_nodes) {
                    self.remember_deletion(node, uid, now);
                }
                if self.touched.everything {
                    learners.extend(self.issued.keys().map(|(node, _)| node.clone()));
                }
                learners.iter().for_each(|node| self.learn(node, now));
                self.record_uses(now);
            }
        }
        self.wake();
        if ends_list {
            self.weigh();
        }
    }

    pub fn answer(&mut self, answer: Answer, now: Timestamp) {
        if let Answer::Handshake { node, node_uid, certificate: Ok(certificate) } = &answer
            && self.facts.node(node).is_some_and(|node| node.uid == *node_uid)
            && certificate.node().as_ref() == Some(node)
        {
            self.facts.signer.note(certificate, self.facts.cluster.kubelet_ca());
            self.note(node, Issued::in_handshake(certificate), now);
        }
        self.meter.unweighed += memory::of_answer(&answer);
        self.meter.revision += 1;
        self.facts.answers.put(answer, now, &mut self.touched);
        self.wake();
    }

    /// About how many bytes it holds, the configuration's rules apart. It costs nothing to ask.
    pub fn bytes(&self) -> usize {
        self.meter.bytes + self.pending.bytes
    }

    /// Counts the changes to the facts and the configuration. Nodes' heartbeats do not count.
    pub fn revision(&self) -> u64 {
        self.meter.revision
    }

    /// Wakes the requests that the present call concerns. Weighing visits every fact, so that waits
    /// until an eighth as much has come in.
    fn wake(&mut self) {
        self.meter.unweighed += BYTES_PER_KEY * self.touched.keys.len();
        self.pending.wake(std::mem::take(&mut self.touched));
        if self.meter.unweighed > self.meter.bytes / 8 {
            self.weigh();
        }
    }

    fn weigh(&mut self) {
        let issued: usize = self.issued.values().flatten().map(|issued| issued.bytes).sum();
        self.meter.bytes = EMPTY_BYTES + self.facts.weigh() + issued + 120 * self.uses.len();
        self.meter.unweighed = 0;
    }

    /// Decides one of the requests whose facts or time have changed. `None` when all are current.
    pub fn decide_next(&mut self, now: Timestamp) -> Option<Decision> {
        // The clock has been set back, as after a boot with a wrong one.
        if now < std::mem::replace(&mut self.last_looked, now) {
            self.facts.answers.0.retain(|_, answered| answered.at <= now);
            self.pending.rewind(now);
        }
        let id = self.pending.next_due(now)?;
        Some(self.decide(id, now))
    }

    pub fn decide_all(&mut self, now: Timestamp) {
        while self.decide_next(now).is_some() {}
    }

    /// Decides the request afresh, just before its approval is written. If that may be written,
    /// its names are claimed, so that no other request can win them meanwhile.
    pub fn approve(&mut self, id: CsrId, now: Timestamp) -> (Decision, Option<Approval>) {
        let decision = self.decide(id, now);
        (decision, self.claim(id, now))
    }

    fn claim(&mut self, id: CsrId, now: Timestamp) -> Option<Approval> {
        let PendingCsr { request, verdict, .. } = self.pending.get(id)?;
        let (verdict, node, key) = (verdict.as_ref()?, request.node.clone()?, request.key);
        let grounds = trust::authorize(request, verdict, &self.evidence(now))?;
        let open = grounds.window.map(|_| open_to(&self.evidence(now), &node));
        let used_windows = open.into_iter().flatten().map(|it| it.joined(now, key)).collect();
        if verdict.admission.as_ref().is_some_and(|it| *it != Admission::Renewal) {
            let admitted = Admitted { key, requester: None, at: now, window: grounds.window };
            self.facts.decided.admit(&node, admitted, &mut self.touched);
        }
        let names = Vec::from_iter(grounds.witnesses.keys().cloned());
        self.reserve(&node, &names, &grounds, None, now);
        self.wake();
        Some(Approval { grounds, used_windows })
    }

    /// The look-ups that held requests have asked for since the last call.
    pub fn take_lookups(&mut self) -> BTreeSet<Lookup> {
        std::mem::take(&mut self.wanted)
    }

    /// Sets pending requests aside if they take more than their room, or than the facts leave of
    /// `most_bytes`, and returns how many.
    pub fn make_room(&mut self, most_bytes: usize) -> usize {
        let left = most_bytes.saturating_sub(self.meter.bytes).max(most_bytes / 16);
        let set_aside = self.pending.make_room(self.facts.nodes().len(), left);
        if set_aside > 0 {
            self.facts.answers.forget_dns_unless(|lookup| self.pending.awaits(lookup));
        }
        set_aside
    }

    /// Frees what has outlived its use. Call it every minute or so.
    pub fn tidy(&mut self, now: Timestamp) {
        self.pending.shrink_to_fit();
        self.facts.answers.forget_dns_unless(|lookup| self.pending.awaits(lookup));
        self.facts.answers.prune(now);
        self.prune_issued(now);
        self.facts.decided.prune(&self.facts.backlog, now, &mut self.touched);
        // By then the Node's last certificate has expired too.
        let before = now.checked_sub(self.config.max_lifetime).unwrap_or(Timestamp::MIN);
        self.facts.records.collected = Default::default();
        self.facts.records.expire(before, &mut self.touched);
        self.wake();
        self.weigh();
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn operator(&self) -> &Operator {
        &self.operator
    }

    pub fn query(&self, now: Timestamp) -> Query<'_> {
        Query(self.evidence(now), &self.facts)
    }

    fn evidence(&self, now: Timestamp) -> Evidence<'_> {
        Evidence::of(&self.facts, &self.config, &self.operator, now)
    }

    fn decide(&mut self, id: CsrId, now: Timestamp) -> Decision {
        let Some(pending) = self.pending.get(id) else { return Decision { id, changed: false } };
        let mut evidence = self.evidence(now);
        evidence.proof_cache.replace(pending.proof_cache.clone());
        let verdict = trust::decide(&pending.request, &mut evidence);
        let (mut reads, cache) = (evidence.reads.take(), evidence.proof_cache.take());
        self.wanted.extend(reads.wants.drain(..));
        Decision { id, changed: self.pending.decided(id, verdict, reads, cache) }
    }
}
