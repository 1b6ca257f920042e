//! What each state of a request means for the facts.

use jiff::Timestamp;
use node_approver_types::{Certificate, KeyId, Name, NodeName, certificate_blocks};

use super::Engine;
use crate::approval::Grounds;
use crate::facts::{Admitted, CLAIM_LIFETIME, Claim, IndexKey};
use crate::request::kind_with_drills;
use crate::trust::Issued;
use crate::{Csr, CsrState, Kind, ObjectKey, Request, Source, Unissued, Update, kind_of};

impl Engine {
    /// Other sources' objects are staged until their list is complete. Requests are too many for that,
    /// so each counts as it arrives.
    pub(super) fn follow_request_list(&mut self, update: &Update) {
        if let Update::Listing(Source::Requests) = update {
            self.unconfirmed = Some(self.pending.iter().map(|p| p.request.name.clone()).collect());
            self.facts.backlog = Default::default();
            self.facts.records.requests.clear();
            self.facts.decided.challenges = Default::default();
        } else if let Update::Listed(Source::Requests) = update {
            for name in self.unconfirmed.take().into_iter().flatten() {
                self.pending.close(&name);
            }
        }
    }

    pub(super) fn put_request(&mut self, csr: Csr, now: Timestamp) {
        if let Some(unconfirmed) = &mut self.unconfirmed {
            unconfirmed.remove(&csr.name);
        }
        let Some(kind) = kind_with_drills(&csr) else {
            // It is for another signer, and may have replaced a kubelet's request of this name unseen.
            self.pending.close(&csr.name);
            return;
        };
        self.note_use(&csr, now);
        match &csr.state {
            CsrState::Pending => self.pending.put(csr, now),
            // Whoever may decide only serving requests must not be able to set a challenge.
            CsrState::Challenged(challenge) if kind == Kind::Client => {
                self.settle(&csr.name);
                self.facts.decided.challenge(csr.name, challenge.clone(), &mut self.touched);
            }
            // Whoever approves or signs a drill admits nobody by that.
            _ if csr.drill.is_some() => self.settle(&csr.name),
            CsrState::Approved { at, certificate: None, .. } => {
                let known = self.pending.close(&csr.name).filter(|known| known.uid == csr.uid);
                // What waits past the backlog's limit is only counted, and not read.
                let read = || self.facts.backlog.has_room().then(|| Request::read(&csr, now))?;
                let request = known.map(|known| known.request).or_else(read);
                let node = request.as_ref().and_then(|request| request.node.clone());
                self.facts.backlog.add(csr.name.clone(), Unissued { kind, node, approved: *at });
                if let Some(Request { node: Some(node), names: Ok(names), key, .. }) = &request {
                    self.note_admission(&csr, node, *key, *at);
                    let grounds = Grounds::of(&csr.state).unwrap_or_default();
                    self.reserve(node, names, &grounds, Some(&csr.name), *at);
                }
            }
            CsrState::Approved { at, certificate: Some(pem), .. } => {
                self.settle(&csr.name);
                let Some(der) = certificate_blocks(pem).into_iter().next() else { return };
                let Some(certificate) = Certificate::from_der(&der) else { return };
                let Some(node) = certificate.node() else { return };
                self.facts.signer.note(&certificate, self.facts.cluster.kubelet_ca());
                if now.duration_since(*at).abs() < CLAIM_LIFETIME {
                    let grounds = Grounds::of(&csr.state).unwrap_or_default();
                    self.reserve(&node, &certificate.names, &grounds, Some(&csr.name), *at);
                }
                if let Some(issued) = Issued::in_request(&csr, kind, &certificate, &der) {
                    let at = certificate.lifetime().issued().min(now).max(*at);
                    self.note_admission(&csr, &node, issued.key(), at);
                    self.note(&node, issued, now);
                }
            }
            _ => self.settle(&csr.name),
        }
    }

    /// A bootstrap request that is approved spends a permission, whoever approved it.
    fn note_admission(&mut self, csr: &Csr, node: &NodeName, key: Option<KeyId>, at: Timestamp) {
        if kind_of(csr) == Some(Kind::Client) && !csr.is_from(node) {
            let window = Grounds::of(&csr.state).and_then(|grounds| grounds.window);
            let requester = Some(csr.username.as_str().into());
            let admitted = Admitted { key, requester, at, window };
            self.facts.decided.admit(node, admitted, &mut self.touched);
        }
    }

    /// The request is issued, decided against or gone.
    pub(super) fn settle(&mut self, name: &str) {
        self.facts.decided.drop_challenge(name, &mut self.touched);
        if self.facts.backlog.tracked.remove(name).is_some() {
            self.touched.keys.push(IndexKey::of_text(name));
        // What a list shows as settled was never counted in the overflow.
        } else if self.pending.named(name).is_none() && self.unconfirmed.is_none() {
            self.facts.backlog.settle_untracked();
        }
        self.pending.close(name);
    }

    /// Claims the names of an approval, whoever made it.
    pub(super) fn reserve(
        &mut self,
        node: &NodeName,
        names: &[Name],
        grounds: &Grounds,
        request: Option<&ObjectKey>,
        made: Timestamp,
    ) {
        for name in names {
            // Only our own grounds say what the Node listed at the approval. Otherwise go by today's list.
            let was_listed = !grounds.unlisted.contains(name)
                && (grounds.node_uid.is_some() || self.facts.nodes_listing(name).contains(node));
            let (node, node_uid) = (node.clone(), grounds.node_uid.clone());
            let claim = Claim { node, node_uid, request: request.cloned(), made, was_listed };
            self.facts.decided.claim(name, claim, &mut self.touched);
        }
    }
}
