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
/// A kubelet pauses for at most 32 s between requests. The rest allows for a slow signer.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(120);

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
            Update::Put(_, _, Object::Request(csr)) => _ = self.note(csr),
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

    fn note(&mut self, csr: &Csr) -> Option<()> {
        match &csr.state {
            CsrState::Denied(it) => self.note_rejection(csr, RequestDenied, it),
            CsrState::Failed(it) => self.note_rejection(csr, RequestFailed, it),
            CsrState::Approved { certificate: Some(pem), .. } => self.note_issuance(csr, pem),
            _ => None,
        }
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

    /// The names in the node's last few serving certificates, each after the time of its request.
    pub(super) fn issued_names(&self, of: &NodeName) -> impl Iterator<Item = (Timestamp, &[Name])> {
        let issuances = self.issuances.get(&(of.clone(), Serving)).into_iter().flatten();
        issuances.map(|(asked, _, names)| (*asked, names.as_slice()))
    }

    /// Whether the node keeps asking for certificates that it does not need, and if so, since when.
    /// `in_use` is the certificate that its kubelet presents, if that is the node's own.
    pub(super) fn repeats(
        &self,
        node: &NodeName,
        kind: Kind,
        in_use: Option<&Certificate>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let all = self.issuances.get(&(node.clone(), kind)).filter(|it| it.len() == REPEATS)?;
        let (first, (asked, lifetime, names)) = (all.first()?.0, all.last()?);
        let is_needless =
            all.iter().zip(all.iter().skip(1)).all(|((_, had, old), (at, _, new))| {
                let pause = at.duration_since(had.issued());
                old == new && !pause.is_negative() && pause <= LONGEST_PAUSE && !had.is_due(*at)
            });
        // If the kubelet presents the last certificate, or one as good, another program is asking.
        let is_content = in_use.is_some_and(|it| {
            let covers = names.iter().all(|name| it.names.contains(name));
            it.lifetime() >= *lifetime || (covers && !it.lifetime().is_due(now))
        });
        (is_needless && now.duration_since(*asked) <= LONGEST_PAUSE && !is_content).then_some(first)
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
