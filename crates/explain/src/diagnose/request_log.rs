//! What a diagnosis needs of finished requests. The engine forgets those, so commands keep this.

use node_approver_core::model::{Csr, CsrCondition, CsrState, Object, Source, Update};
use node_approver_core::request::kind_of;
use node_approver_types::ArcStr;
use node_approver_types::text::clipped;

use super::*;

/// Bounds memory, since client requests can name any number of nodes.
const MAX_ENTRIES: usize = 40_000;
/// A kubelet that starts may ask twice. One that cannot keep a certificate asks 4 times in 14 s.
pub(super) const REPEATS: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct RequestLog {
    pub(super) rejections: HashMap<(Option<NodeName>, Kind), Rejection>,
    /// Each node's last few certificates, the newest last: when it asked, and what it got.
    pub(super) issuances: HashMap<(NodeName, Kind), Vec<Issuance>>,
}

type Issuance = (Timestamp, Lifetime, Vec<Name>);

/// The newest rejected request of one node and kind.
#[derive(Debug, Clone)]
pub(super) struct Rejection {
    pub name: ArcStr,
    pub created: Timestamp,
    pub state: FindingCode,
    /// Its condition in words. For a redacted request, that is the approver's reason annotation.
    pub said: String,
    pub is_from_its_node: bool,
    /// How many were rejected, the older ones included.
    pub count: usize,
}

impl RequestLog {
    /// Give it every update that the engine gets.
    pub fn apply(&mut self, update: &Update) {
        match update {
            Update::Listing(Source::Requests) => self.rejections.clear(),
            Update::Remove(Source::Requests, id) => self.rejections.retain(|_, it| it.name != *id),
            Update::Put(_, _, Object::Request(csr)) => match &csr.state {
                CsrState::Denied(it) => _ = self.note_rejection(csr, RequestDenied, it),
                CsrState::Failed(it) => _ = self.note_rejection(csr, RequestFailed, it),
                CsrState::Approved { certificate: Some(it), .. } => _ = self.note_issuance(csr, it),
                _ => {}
            },
            _ => {}
        }
    }

    /// Takes a pending request whose content was removed from a dump.
    pub fn note_redacted(&mut self, csr: &Csr) {
        let mut said = CsrCondition::default();
        if let Some(text) = &csr.published_reason {
            (said.reason, said.message) = ("the approver says".into(), text.clone());
        }
        self.note_rejection(csr, RequestRedacted, &said);
    }

    fn note_rejection(&mut self, csr: &Csr, state: FindingCode, said: &CsrCondition) -> Option<()> {
        let kind = kind_of(csr).filter(|_| self.rejections.len() < MAX_ENTRIES)?;
        let requester = csr.username.strip_prefix(NODE_USER_PREFIX).and_then(|it| it.parse().ok());
        let (is_from_its_node, Csr { name, created, .. }) = (requester.is_some(), csr);
        // Anyone can put a node's name in a serving request, and rightly be denied.
        let subject = || Request::read(csr, *created).filter(|_| kind == Client)?.node;
        let node = requester.or_else(subject);
        (node.is_some() || state != RequestDenied).then_some(())?;
        let (name, created, said) = (name.clone(), *created, describe_condition(said));
        let new = Rejection { name, created, state, said, is_from_its_node, count: 1 };
        let known = self.rejections.entry((node, kind)).or_insert(new.clone());
        let count = known.count + usize::from(known.name != new.name);
        *known = Rejection { count, ..std::cmp::max_by_key(known.clone(), new, |it| it.created) };
        Some(())
    }

    fn note_issuance(&mut self, csr: &Csr, pem: &[u8]) -> Option<()> {
        let (kind, certificate) = (kind_of(csr)?, Certificate::from_pem(pem)?);
        let node = certificate.node().filter(|it| kind == Client || csr.is_from(it));
        let node = node.filter(|_| self.issuances.len() < MAX_ENTRIES)?;
        let issuances = self.issuances.entry((node, kind)).or_default();
        let at = issuances.binary_search_by_key(&csr.created, |it| it.0).err()?;
        issuances.insert(at, (csr.created, certificate.lifetime(), certificate.names));
        issuances.drain(..issuances.len().saturating_sub(REPEATS));
        Some(())
    }
}

/// ` by kubectl (KubectlDeny: "...")`, as far as it is known.
pub fn describe_condition(CsrCondition { manager, reason, message }: &CsrCondition) -> String {
    let (manager, reason, message) = (clipped(manager), clipped(reason), clipped(message));
    let by = if manager.is_empty() { manager } else { format!(" by {manager}") };
    match (reason.as_str(), message.as_str()) {
        ("", "") => by,
        (reason, "") => format!("{by} ({reason})"),
        (reason, message) => format!("{by} ({reason}: \"{message}\")"),
    }
}
