//! A node's next serving request names its Node's addresses, so it can be decided today.

use jiff::Timestamp;
use node_approver_types::certificate::{NODE_USER_PREFIX, NODES_GROUP};

use super::Engine;
use crate::model::{Kind, Lookup, Node, Provides};
use crate::reason::{Objection, Reason};
use crate::request::{MAX_NAMES, Request, ShapeError};
use crate::trust;
use crate::verdict::{Outcome, Verdict};

#[derive(Debug, Clone)]
pub struct Forecast {
    /// The request that the kubelet would send. It has no name.
    pub request: Request,
    pub verdict: Verdict,
    /// The look-ups that could change the verdict.
    pub wants: Vec<Lookup>,
    /// It is held for want of something that we have not read, and the approver would.
    pub is_unknown: bool,
}

impl Forecast {
    pub fn would_wait(&self) -> bool {
        self.verdict.outcome.is_objection() && !self.is_unknown
    }
}

impl Engine {
    /// `None` if the Node lists no address, for then its kubelet does not ask.
    pub fn forecast(&self, node: &Node, now: Timestamp) -> Option<Forecast> {
        node.addresses.first()?;
        let mut names = node.addresses.clone();
        names.sort();
        let names = match names.len() {
            ..=MAX_NAMES => Ok(names),
            count => Err(ShapeError::TooManyNames(count)),
        };
        let mut evidence = self.evidence(now);
        let verdict = match &names {
            Ok(names) => trust::foresee(&node.name, names, &mut evidence),
            Err(error) => Verdict::of(Outcome::Refuse, vec![Reason::Malformed(error.clone())]),
        };
        let is_unread = |reason: &Reason| match reason {
            Reason::Name { objection: Objection::DnsUnanswered { failed, .. }, .. } => !failed,
            other => matches!(other, Reason::SourceUnknown(_)),
        };
        let is_unknown = verdict.outcome == Outcome::Hold
            && (verdict.reasons.iter().all(is_unread) || self.is_short_of_witnesses());
        let request = Request {
            name: "".into(),
            kind: Kind::Serving,
            created: now,
            received: now,
            username: format!("{NODE_USER_PREFIX}{}", node.name).into(),
            groups: [NODES_GROUP.into()].into(),
            expiration_seconds: None,
            node: Some(node.name.clone()),
            names,
            key: None,
            proofs: Default::default(),
        };
        Some(Forecast { request, verdict, wants: evidence.reads.wants, is_unknown })
    }

    /// Whether a command may not read an inventory, or lacks the records and has nothing else.
    fn is_short_of_witnesses(&self) -> bool {
        let lacks = |wanted| {
            self.facts
                .sources
                .iter()
                .any(|(source, state)| source.provides() == wanted && !state.listed)
        };
        let has_others =
            || self.facts.hosts().next().is_some() || !self.config().serving.rules.is_empty();
        let is_command = self.rejections.is_some();
        is_command && (lacks(Provides::Hosts) || (lacks(Provides::Records) && !has_others()))
    }
}
