//! The engine behind every command: facts go in, and the verdicts they change come out.

mod backlog;
mod cases;
mod history;
mod signer;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

pub use backlog::{Backlog, Unissued};
pub use cases::{Case, CaseId};
pub(crate) use signer::BACKDATING;
pub use signer::SignerState;

use self::history::Sighting;
use crate::certificate::Certificate;
use crate::decide::{decide, host_of};
use crate::facts::{Facts, Touched, Unsaved};
use crate::model::{Answer, Csr, CsrState, Host, HostState, Key, Lookup, Object, Source, Update};
use crate::name::NodeName;
use crate::record::Lifetime;
use crate::request::{Request, kind_of};
use crate::settings::Settings;
use crate::verdict::{Outcome, Verdict, Witness};

/// A working signer issues within this time.
pub const SIGNER_PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// That a case has been decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decision {
    pub id: CaseId,
    /// Whether the verdict differs from the case's last.
    pub changed: bool,
}

#[derive(Debug)]
pub struct Docket {
    settings: Arc<Settings>,
    facts: Facts,
    cases: cases::Cases,
    /// While requests are being listed: the cases that the list has not shown yet.
    unconfirmed: Option<HashSet<Key>>,
    backlog: Backlog,
    history: history::History,
    signer: signer::Signer,
    wanted: BTreeSet<Lookup>,
    last_looked: Timestamp,
}

impl Docket {
    /// `started` is when the approver started, which automatic recovery counts from.
    pub fn new(settings: Arc<Settings>, started: Timestamp) -> Self {
        let mut docket = Self {
            settings: settings.clone(),
            facts: Facts::new(started),
            cases: Default::default(),
            unconfirmed: None,
            backlog: Backlog::default(),
            history: Default::default(),
            signer: Default::default(),
            wanted: BTreeSet::new(),
            last_looked: Timestamp::MIN,
        };
        docket.configure(settings);
        docket
    }

    pub fn configure(&mut self, settings: Arc<Settings>) {
        let mut touched = Touched { everything: true, ..Touched::default() };
        let inventories = settings.inventories.iter().cloned().map(Source::Inventory);
        let sources: Vec<Source> = inventories.chain([Source::Declared]).collect();
        self.facts.keep_host_sources(&sources, &mut touched);
        self.facts.apply(Update::Listing(Source::Declared), &mut touched);
        for host in &settings.hosts {
            let put = Update::Put(Source::Declared, host.name.clone(), Object::Host(host.clone()));
            self.facts.apply(put, &mut touched);
        }
        self.facts.apply(Update::Listed(Source::Declared), &mut touched);
        self.settings = settings;
        self.cases.wake(touched);
    }

    pub fn apply(&mut self, update: Update, now: Timestamp) {
        let mut touched = Touched::default();
        match update {
            Update::Put(Source::Requests, _, Object::Request(csr)) => {
                self.put_request(*csr, now, &mut touched);
            }
            Update::Remove(Source::Requests, name) => self.settle(&name),
            update => {
                self.follow_request_list(&update);
                let is_ca = *update.source() == Source::KubeletCa;
                let mut learners = match &update {
                    Update::Put(_, _, Object::Node(node)) => vec![node.name.clone()],
                    Update::Listed(Source::Nodes) => self.history.waiting_nodes(),
                    _ => Vec::new(),
                };
                self.facts.apply(update, &mut touched);
                if touched.everything {
                    learners = self.history.waiting_nodes();
                }
                learners.iter().for_each(|node| self.learn(node, now, &mut touched));
                if is_ca {
                    self.signer.find_authority(self.facts.kubelet_ca().map(Arc::as_ref));
                }
            }
        }
        self.cases.wake(touched);
    }

    pub fn answer(&mut self, answer: Answer, now: Timestamp) {
        let mut touched = Touched::default();
        if let Answer::Handshake { node, node_uid, certificate: Ok(certificate) } = &answer
            && self.facts.node(node).is_some_and(|node| node.uid == *node_uid)
            && certificate.node().as_ref() == Some(node)
        {
            self.signer.note(certificate, self.facts.kubelet_ca().map(Arc::as_ref));
            self.history.note(node.clone(), Sighting::in_handshake(certificate));
            self.learn(node, now, &mut touched);
        }
        self.facts.answers.put(answer, now, &mut touched);
        self.cases.wake(touched);
    }

    /// Decides one of the cases whose facts or time have changed. `None` when all are current.
    pub fn decide_next(&mut self, now: Timestamp) -> Option<Decision> {
        // The clock has been set back, as after a boot with a wrong one.
        if now < std::mem::replace(&mut self.last_looked, now) {
            self.facts.answers.forget_later_than(now);
            self.cases.rewind(now);
        }
        let id = self.cases.next_due(now)?;
        Some(self.decide(id, now))
    }

    pub fn decide_all(&mut self, now: Timestamp) {
        while self.decide_next(now).is_some() {}
    }

    /// Whether the case's facts have changed since its verdict.
    pub fn is_due(&self, id: CaseId) -> bool {
        self.cases.is_due(id)
    }

    pub fn has_due(&self) -> bool {
        self.cases.has_due()
    }

    /// When [`Self::decide_next`] will have work though nothing happens.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.cases.next_timer()
    }

    /// Decides the case afresh, just before its approval is written. If it is still approved, its
    /// names are claimed, so that no other request can win them meanwhile.
    pub fn claim(&mut self, id: CaseId, now: Timestamp) -> Decision {
        let decision = self.decide(id, now);
        let mut touched = Touched::default();
        if let Some(Case {
            request: Request { node: Some(node), .. }, verdict: Some(verdict), ..
        }) = self.cases.get(id)
            && verdict.outcome == Outcome::Approve
        {
            for (name, witness) in &verdict.vouched {
                // A live host guards its addresses itself.
                let is_guarded = matches!(witness, Witness::Host(host)
                    if host.state == HostState::Live && host.addresses.contains(name));
                if !is_guarded {
                    let was_listed = self.facts.nodes.listing(name).contains(node);
                    self.facts.claims.make(name, node, was_listed, now, &mut touched);
                }
            }
        }
        self.cases.wake(touched);
        decision
    }

    /// The look-ups that held requests have asked for since the last call.
    pub fn take_lookups(&mut self) -> BTreeSet<Lookup> {
        std::mem::take(&mut self.wanted)
    }

    /// Frees what has outlived its use. Call it every minute or so.
    pub fn tidy(&mut self, now: Timestamp) {
        self.facts.answers.prune(now);
        self.facts.claims.prune(now);
        self.history.prune(&self.facts, now);
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn case(&self, id: CaseId) -> Option<&Case> {
        self.cases.get(id)
    }

    pub fn case_named(&self, name: &str) -> Option<&Case> {
        self.cases.named(name)
    }

    /// In the order of their arrival.
    pub fn cases(&self) -> impl ExactSizeIterator<Item = &Case> {
        self.cases.iter()
    }

    /// The cases that have been decided, with their verdicts.
    pub fn verdicts(&self) -> impl Iterator<Item = (&Request, &Verdict)> {
        self.cases().filter_map(|case| Some((&case.request, case.verdict.as_ref()?)))
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Whether an approved request has waited longer than a working signer takes.
    pub fn is_signer_stalled(&self, now: Timestamp) -> bool {
        self.backlog.oldest().is_some_and(|oldest| now.duration_since(oldest) >= SIGNER_PATIENCE)
    }

    pub fn signer(&self, now: Timestamp) -> Option<SignerState> {
        let bundle = self.facts.kubelet_ca().map(Arc::as_ref);
        self.signer.state(bundle, self.backlog.count() > 0, now)
    }

    /// The host that a node runs on, live or not, if that can be told.
    pub fn host_of(&self, node: &NodeName, now: Timestamp) -> Option<Arc<Host>> {
        host_of(&self.facts, &self.settings.policy, node, now)
    }

    /// The client certificates that were issued to nodes whose Node is yet to come.
    pub(crate) fn unregistered(&self) -> impl Iterator<Item = (&NodeName, Lifetime)> {
        self.history.waiting_clients().filter(|(node, _)| self.facts.node(node).is_none())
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

    fn decide(&mut self, id: CaseId, now: Timestamp) -> Decision {
        let Some(case) = self.cases.get(id) else { return Decision { id, changed: false } };
        let (verdict, mut reads) = decide(&case.request, &self.facts, &self.settings.policy, now);
        self.wanted.extend(reads.wants.drain(..));
        Decision { id, changed: self.cases.record(id, verdict, reads) }
    }

    /// Requests are too many to set aside until their list is complete, so they count at once.
    fn follow_request_list(&mut self, update: &Update) {
        match update {
            Update::Listing(Source::Requests) => {
                self.unconfirmed =
                    Some(self.cases().map(|case| case.request.name.clone()).collect());
                self.backlog = Backlog::default();
            }
            Update::Listed(Source::Requests) => {
                for name in self.unconfirmed.take().into_iter().flatten() {
                    self.cases.close(&name);
                }
            }
            _ => {}
        }
    }

    fn put_request(&mut self, csr: Csr, now: Timestamp, touched: &mut Touched) {
        if let Some(unconfirmed) = &mut self.unconfirmed {
            unconfirmed.remove(&csr.name);
        }
        let Some(kind) = kind_of(&csr) else {
            // It may have taken the name of one of ours while we were not watching.
            self.cases.close(&csr.name);
            return;
        };
        match &csr.state {
            CsrState::Pending => self.cases.put(csr, now),
            CsrState::Denied | CsrState::Failed => self.settle(&csr.name),
            CsrState::Approved { at, certificate: None, .. } => {
                let known = self.cases.close(&csr.name).map(|case| case.request);
                self.backlog.add(csr.name.clone(), *at, || {
                    let node = known.or_else(|| Request::read(&csr, now)).and_then(|r| r.node);
                    Unissued { kind, node, approved: *at }
                });
            }
            CsrState::Approved { certificate: Some(pem), .. } => {
                self.settle(&csr.name);
                let Some(certificate) = Certificate::from_pem(pem) else { return };
                let Some(node) = certificate.node() else { return };
                self.signer.note(&certificate, self.facts.kubelet_ca().map(Arc::as_ref));
                if let Some(sighting) = Sighting::in_request(&csr, kind, &node, certificate) {
                    self.history.note(node.clone(), sighting);
                    self.learn(&node, now, touched);
                }
            }
        }
    }

    fn settle(&mut self, name: &str) {
        // What a list shows as settled was never counted in the overflow.
        if self.cases.close(name).is_none()
            && !self.backlog.settle_tracked(name)
            && self.unconfirmed.is_none()
        {
            self.backlog.settle_untracked();
        }
    }

    fn learn(&mut self, node: &NodeName, now: Timestamp, touched: &mut Touched) {
        self.history.learn(node, &mut self.facts, &self.settings.policy, now, touched);
    }
}
