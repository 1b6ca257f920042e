//! The engine behind every command: facts go in, and the verdicts they change come out.

mod issued;
mod pending;
mod records;
mod requests;
mod room;

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use node_approver_types::key::Fingerprint;
use node_approver_types::name::{Name, NodeName};

use self::issued::IssuedQueue;
use crate::approval::Grounds;
use crate::config::Config;
use crate::facts::{Admitted, Facts, IndexKey, Skippable, SourceStatus, Touched};
use crate::model::{Answer, Declaration, Lookup, Object, ObjectKey, Source, Update};
use crate::query::Query;
use crate::trust::{self, Evidence, Issued, Operator};
use crate::verdict::Admission;

pub use pending::{CsrId, PendingCsr, PendingRequests};

/// That a request has been decided.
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

#[derive(Debug, Clone, Default)]
pub struct Engine {
    config: Config,
    operator: Operator,
    facts: Facts,
    pending: PendingRequests,
    /// While requests are being listed: the pending ones that the list has not shown yet.
    unconfirmed: Option<HashSet<ObjectKey>>,
    issued: IssuedQueue,
    /// The certificates that requests were made with, and when, until they can be recorded.
    uses: Vec<(NodeName, Fingerprint, Timestamp)>,
    wanted: BTreeSet<Lookup>,
    last_looked: Timestamp,
}

impl Engine {
    /// `started` is when the approver started, which automatic recovery counts from.
    pub fn start(config: Config, started: Timestamp) -> Self {
        let mut engine = Self {
            config,
            facts: Facts::new(started),
            last_looked: Timestamp::MIN,
            ..Self::default()
        };
        engine.declare_hosts();
        engine
    }

    /// Call it before the first update.
    pub fn set_skippable(&mut self, skippable: Skippable) {
        self.facts.skippable = skippable;
    }

    pub fn reconfigure(&mut self, config: Config) {
        self.config = config;
        self.declare_hosts();
    }

    pub fn set_operator(&mut self, operator: Operator) {
        self.operator = operator;
        self.declare_hosts();
    }

    fn declare_hosts(&mut self) {
        let mut touched = Touched { everything: true, ..Touched::default() };

        let mut declared = vec![(Source::Declared, &self.config.hosts)];
        if !self.operator.hosts.is_empty() {
            declared.push((Source::Operator, &self.operator.hosts));
        }
        let unseen = self.config.unreachable_machines.iter().cloned().map(Source::Inventory);
        let own = declared.iter().map(|(s, _)| s.clone()).chain(unseen.clone());
        let sources: Vec<_> = self.config.sources().chain(own).collect();
        self.facts.keep_sources(&sources, &mut touched);
        for source in unseen {
            self.facts.set_status(&source, SourceStatus::Unreachable, false, &mut touched);
        }
        for (source, hosts) in declared {
            self.facts.apply(Update::Listing(source.clone()), &mut touched);
            for host in hosts {
                let object = Object::Host(host.clone());
                let put = Update::Put(source.clone(), host.name.clone(), object);
                self.facts.apply(put, &mut touched);
            }
            self.facts.apply(Update::Listed(source), &mut touched);
        }
        self.pending.wake(touched);
    }

    pub fn apply(&mut self, update: Update, now: Timestamp) {
        let mut touched = Touched::default();
        match update {
            Update::Put(Source::Requests, _, Object::Request(csr)) => {
                self.put_request(*csr, now, &mut touched);
            }
            Update::Remove(Source::Requests, name) => {
                self.settle(&name, &mut touched);
                self.facts.records.requests.remove(&IndexKey::of_text(&name));
            }
            update => {
                let mut learners = Vec::new();
                match &update {
                    Update::Listing(Source::Requests) => self.begin_request_list(),
                    Update::Listed(Source::Requests) => self.end_request_list(),
                    Update::Put(_, _, Object::Node(node)) => learners.push(node.name.clone()),
                    _ => {}
                }
                // Weak witnesses wait while requests or Nodes are being listed, so the list's end wakes them all.
                touched.everything =
                    matches!(&update, Update::Listed(it) if Source::ESSENTIAL.contains(it));
                self.facts.apply(update, &mut touched);
                for (node, uid) in std::mem::take(&mut touched.deleted_nodes) {
                    self.remember_deletion(node, uid, now, &mut touched);
                }
                if touched.everything {
                    learners.extend(self.issued.nodes());
                }
                learners.iter().for_each(|node| self.learn(node, now, &mut touched));
                self.record_uses(now, &mut touched);
            }
        }
        self.pending.wake(touched);
    }

    pub fn answer(&mut self, answer: Answer, now: Timestamp) {
        let mut touched = Touched::default();
        if let Answer::Handshake { node, node_uid, certificate: Ok(certificate) } = &answer
            && self.facts.node(node).is_some_and(|node| node.uid == *node_uid)
            && certificate.node().as_ref() == Some(node)
        {
            self.facts.signer.note(certificate, self.facts.cluster.kubelet_ca());
            self.note(node, Issued::in_handshake(certificate), now, &mut touched);
        }
        self.facts.answers.put(answer, now, &mut touched);
        self.pending.wake(touched);
    }

    /// Decides one of the requests whose facts or time have changed. `None` when all are current.
    pub fn decide_next(&mut self, now: Timestamp) -> Option<Decision> {
        // The clock has been set back, as after a boot with a wrong one.
        if now < std::mem::replace(&mut self.last_looked, now) {
            self.facts.answers.forget_later_than(now);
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
        let authorized = self.pending.get(id).and_then(|pending| {
            let (verdict, node) = (pending.verdict.as_ref()?, pending.request.node.clone()?);
            let grounds = trust::authorize(&pending.request, verdict, &mut self.evidence(now))?;
            let (key, admission) = (pending.request.key, verdict.admission.as_ref());
            let open = match admission {
                Some(Admission::Join { .. }) => {
                    trust::declaration::open_to(&mut self.evidence(now), &node)
                }
                _ => Vec::new(),
            };
            let used_windows = open.into_iter().map(|it| it.clone().joined(now, key)).collect();
            let admitted = (admission.is_some_and(|it| *it != Admission::Renewal))
                .then_some(Admitted { key, requester: None, at: now, window: grounds.window });
            Some((node, admitted, Approval { grounds, used_windows }))
        });
        let Some((node, admitted, approval)) = authorized else { return (decision, None) };
        let mut touched = Touched::default();
        if let Some(admitted) = admitted {
            self.facts.admissions.put(&node, admitted, &mut touched);
        }
        let names: Vec<Name> = approval.grounds.witnesses.keys().cloned().collect();
        self.reserve(&node, &names, &approval.grounds, None, now, &mut touched);
        self.pending.wake(touched);
        (decision, Some(approval))
    }

    /// The look-ups that held requests have asked for since the last call.
    pub fn take_lookups(&mut self) -> BTreeSet<Lookup> {
        std::mem::take(&mut self.wanted)
    }

    /// Sets pending requests aside if they take more than their room, and returns how many.
    pub fn make_room(&mut self) -> usize {
        let set_aside = self.pending.make_room(self.facts.nodes().len());
        if set_aside > 0 {
            self.facts.answers.forget_dns_unless(|key| self.pending.is_read(key));
        }
        set_aside
    }

    /// Frees what has outlived its use. Call it every minute or so.
    pub fn tidy(&mut self, now: Timestamp) {
        self.pending.shrink_to_fit();
        self.facts.answers.forget_dns_unless(|key| self.pending.is_read(key));
        self.facts.answers.prune(now);
        self.facts.claims.prune(&self.facts.backlog, now);
        self.issued.prune(&self.facts, now);
        let mut touched = Touched::default();
        self.facts.admissions.prune(now, &mut touched);
        // By then the Node's last certificate has expired too.
        let before = now.checked_sub(self.config.max_lifetime).unwrap_or(Timestamp::MIN);
        self.facts.records.collected = Default::default();
        self.facts.records.expire(before, &mut touched);
        self.pending.wake(touched);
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

    pub fn pending(&self) -> &PendingRequests {
        &self.pending
    }

    /// To relist the requests that were set aside.
    pub fn pending_mut(&mut self) -> &mut PendingRequests {
        &mut self.pending
    }

    pub fn query(&self, now: Timestamp) -> Query<'_> {
        Query(self.evidence(now))
    }

    fn evidence(&self, now: Timestamp) -> Evidence<'_> {
        Evidence::new(&self.facts, &self.config, &self.operator, now)
    }

    fn decide(&mut self, id: CsrId, now: Timestamp) -> Decision {
        let Some(pending) = self.pending.get(id) else { return Decision { id, changed: false } };
        let mut evidence = self.evidence(now);
        evidence.proof_cache = pending.proof_cache.clone();
        let verdict = trust::decide(&pending.request, &mut evidence);
        let Evidence { mut reads, proof_cache, .. } = evidence;
        self.wanted.extend(reads.wants.drain(..));
        Decision { id, changed: self.pending.record(id, verdict, reads, proof_cache) }
    }
}
