//! The engine behind every command: facts go in, and the verdicts they change come out.

mod declarations;
mod forecast;
mod history;
mod pending;
mod rejections;
mod repeats;
mod requests;
mod room;
mod signer;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::{Challenge, ProofKind};
use node_approver_types::name::{Name, NodeName};

use crate::approval::Approval;
use crate::config::Config;
pub use crate::facts::backlog::{Backlog, Unissued};
use crate::facts::{Answers, Facts, IndexKey, Touched, Unsaved};
use crate::model::{Answer, Host, Key, Lookup, Node, Object, Source, Update};
use crate::reason::Reason;
use crate::request::Request;
use crate::trust::{self, Evidence, Issued, Operator, Stranded};
use crate::verdict::{Outcome, Verdict};
pub use forecast::Forecast;
pub use pending::{CsrId, PendingCsr};
pub use rejections::{Fate, Rejection};
pub(crate) use repeats::REPEATS;
pub use signer::SignerState;

/// A working signer issues within this time.
pub const SIGNER_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);

/// Why a command goes without an inventory that the approver reads.
pub const IN_ANOTHER_CLUSTER: &str =
    "it is in another cluster; pass --config with a kubeconfig for that";

/// That a request has been decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decision {
    pub id: CsrId,
    /// Whether the verdict differs from the request's last.
    pub changed: bool,
}

#[derive(Debug, Clone)]
pub struct Engine {
    config: Config,
    operator: Operator,
    facts: Facts,
    pending: pending::Pending,
    /// While requests are being listed: the pending ones that the list has not shown yet.
    unconfirmed: Option<HashSet<Key>>,
    recalls: room::Recalls,
    waiting: history::Waiting,
    /// `None` unless a command has asked for them.
    rejections: Option<rejections::Rejections>,
    /// Likewise.
    issues: Option<repeats::Issues>,
    signer: signer::Signer,
    wanted: BTreeSet<Lookup>,
    last_looked: Timestamp,
}

impl Engine {
    /// `started` is when the approver started, which automatic recovery counts from.
    pub fn start(config: Config, started: Timestamp) -> Self {
        let mut engine = Self {
            config,
            operator: Operator::default(),
            facts: Facts::new(started),
            pending: Default::default(),
            unconfirmed: None,
            recalls: Default::default(),
            waiting: Default::default(),
            rejections: None,
            issues: None,
            signer: Default::default(),
            wanted: BTreeSet::new(),
            last_looked: Timestamp::MIN,
        };
        engine.declare_hosts();
        engine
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
            self.facts.apply(Update::Failing(source, IN_ANOTHER_CLUSTER.to_owned()), &mut touched);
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
                self.rejections.iter_mut().for_each(|all| all.retain(|_, it| it.name != name));
            }
            update => {
                let is_ca = *update.source() == Source::KubeletCa;
                let mut learners = Vec::new();
                match &update {
                    Update::Listing(Source::Requests) => self.begin_request_list(),
                    Update::Listed(Source::Requests) => self.end_request_list(),
                    Update::Put(_, _, Object::Node(node)) => learners.push(node.name.clone()),
                    _ => {}
                }
                // Weak witnesses wait for the end of such a list.
                touched.everything =
                    matches!(&update, Update::Listed(it) if Source::ESSENTIAL.contains(it));
                self.facts.apply(update, &mut touched);
                if touched.everything {
                    learners = self.waiting.nodes();
                }
                learners.iter().for_each(|node| self.learn(node, now, &mut touched));
                if is_ca {
                    self.signer.find_authority(self.facts.kubelet_ca().map(Arc::as_ref));
                }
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
            self.signer.note(certificate, self.facts.kubelet_ca().map(Arc::as_ref));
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

    /// Whether the request's facts have changed since its verdict.
    pub fn is_due(&self, id: CsrId) -> bool {
        self.pending.is_due(id)
    }

    pub fn has_due(&self) -> bool {
        self.pending.has_due()
    }

    /// When [`Self::decide_next`] will have work though nothing happens.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.pending.next_timer()
    }

    /// Decides the request afresh, just before its approval is written. If that may be written,
    /// its names are claimed, so that no other request can win them meanwhile.
    pub fn approve(&mut self, id: CsrId, now: Timestamp) -> (Decision, Option<Approval>) {
        let decision = self.decide(id, now);
        let authorized = self.pending.get(id).and_then(|pending| {
            let (verdict, node) = (pending.verdict.as_ref()?, pending.request.node.clone()?);
            let grounds = trust::authorize(&pending.request, verdict, &mut self.evidence(now))?;
            Some((Approval::new(verdict, &grounds), node, grounds))
        });
        let Some((approval, node, grounds)) = authorized else { return (decision, None) };
        let mut touched = Touched::default();
        let names: Vec<Name> = grounds.witnesses.keys().cloned().collect();
        self.reserve(&node, &names, &grounds, None, now, &mut touched);
        self.pending.wake(touched);
        (decision, Some(approval))
    }

    /// The proof that the node's agent could come back with, were its certificate to expire.
    pub fn recovery_proof(&self, node: &Node, now: Timestamp) -> Result<ProofKind, Stranded> {
        trust::proof::outlook(node, &mut self.evidence(now))
    }

    /// What to deny the request with, if it is held until its TPM has answered. `secret` must be
    /// fresh from a secure generator.
    pub fn challenge(&self, id: CsrId, secret: &[u8; 32]) -> Option<Challenge> {
        let pending = self.pending.get(id)?;
        pending.request.proofs.challenge(pending.verdict.as_ref()?.tpm_to_challenge()?, secret)
    }

    /// The verdict on the serving request that the node would send for these names.
    pub fn foresee(&self, node: &NodeName, names: &[Name], now: Timestamp) -> Verdict {
        trust::foresee(node, names, &mut self.evidence(now))
    }

    /// Why we would not approve the request. `None` also if it is too early to tell.
    pub fn objection(&self, pending: &PendingCsr, now: Timestamp) -> Option<Reason> {
        // Today's facts may already show the Node that its approval has let in.
        if pending.verdict.as_ref().is_some_and(|verdict| verdict.outcome == Outcome::Approve) {
            return None;
        }
        let verdict = trust::decide(&pending.request, &mut self.evidence(now));
        verdict.reasons.into_iter().find(|reason| !reason.is_provisional())
    }

    /// The look-ups that held requests have asked for since the last call.
    pub fn take_lookups(&mut self) -> BTreeSet<Lookup> {
        std::mem::take(&mut self.wanted)
    }

    /// Whether a verdict depends on its answer.
    pub fn awaits(&self, lookup: &Lookup) -> bool {
        self.pending.is_read(Answers::index_key(lookup))
    }

    /// Frees what has outlived its use. Call it every minute or so.
    pub fn tidy(&mut self, now: Timestamp) {
        self.pending.shrink_to_fit();
        self.facts.answers.forget_dns_unless(|key| self.pending.is_read(key));
        self.facts.answers.prune(now);
        self.facts.claims.prune(&self.facts.backlog, now);
        self.waiting.prune(&self.facts, now);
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

    pub fn pending(&self, id: CsrId) -> Option<&PendingCsr> {
        self.pending.get(id)
    }

    pub fn pending_named(&self, name: &str) -> Option<&PendingCsr> {
        self.pending.named(name)
    }

    /// In the order of their arrival.
    pub fn all_pending(&self) -> impl ExactSizeIterator<Item = &PendingCsr> {
        self.pending.iter()
    }

    /// The requests that have been decided, with their verdicts.
    pub fn verdicts(&self) -> impl Iterator<Item = (&Request, &Verdict)> {
        self.all_pending().filter_map(|it| Some((&it.request, it.verdict.as_ref()?)))
    }

    pub fn backlog(&self) -> &Backlog {
        &self.facts.backlog
    }

    /// Whether an approved request has waited longer than a working signer takes.
    pub fn is_signer_stalled(&self, now: Timestamp) -> bool {
        self.facts
            .backlog
            .oldest()
            .is_some_and(|oldest| now.duration_since(oldest) >= SIGNER_TIMEOUT)
    }

    pub fn signer(&self, now: Timestamp) -> Option<SignerState> {
        let bundle = self.facts.kubelet_ca().map(Arc::as_ref);
        self.signer.state(bundle, self.facts.backlog.count() > 0, now)
    }

    /// The host that a node runs on, live or not, if that can be told.
    pub fn host_of(&self, node: &NodeName, now: Timestamp) -> Option<Arc<Host>> {
        trust::host_of(&mut self.evidence(now), node)
    }

    pub fn has_unsaved_records(&self) -> bool {
        self.facts.records.has_unsaved()
    }

    /// A record to write. If the write fails, hand its node to [`Self::save_again`].
    pub fn next_unsaved_record(&mut self) -> Option<Unsaved> {
        self.facts.records.next_unsaved()
    }

    pub fn save_again(&mut self, node: NodeName) {
        self.facts.records.save_again(node);
    }

    pub(crate) fn evidence(&self, now: Timestamp) -> Evidence<'_> {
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
