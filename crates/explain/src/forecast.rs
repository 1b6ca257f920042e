//! A node's next serving request names its Node's addresses, so it can be decided today.

use jiff::Timestamp;
use node_approver_core::engine::Engine;
use node_approver_core::model::{Kind, Lookup, Node, Provides};
use node_approver_core::reason::{Objection, Reason};
use node_approver_core::request::{MAX_NAMES, Request, ShapeError};
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_types::certificate::{NODE_USER_PREFIX, NODES_GROUP};

use crate::source::has_unread;

#[derive(Debug, Clone)]
pub struct Forecast {
    /// The request that the kubelet would send. It has no name.
    pub request: Request,
    pub verdict: Verdict,
    /// The look-ups that could change the verdict.
    pub wants: Vec<Lookup>,
    /// It is held only because we have not read something that the approver would.
    pub is_unknown: bool,
}

impl Forecast {
    pub fn would_wait(&self) -> bool {
        self.verdict.outcome.is_objection() && !self.is_unknown
    }

    /// `None` if the Node lists no address, for then its kubelet does not ask.
    pub fn of(engine: &Engine, node: &Node, now: Timestamp) -> Option<Self> {
        let names: Result<Box<[Name]>, _> = match node.addresses.len() {
            0 => return None,
            ..=MAX_NAMES => Ok(node.addresses.iter().cloned().sorted().collect()),
            count => Err(ShapeError::TooManyNames(count)),
        };
        let (verdict, wants) = match &names {
            Ok(names) => engine.query(now).serving_verdict(&node.name, names),
            Err(it) => (Verdict::of(Outcome::Refuse, vec![Reason::Malformed(it.clone())]), vec![]),
        };
        let is_unread = verdict.reasons.iter().all(Reason::is_provisional);
        let is_unknown = verdict.outcome == Outcome::Hold && is_unread;
        let username = format!("{NODE_USER_PREFIX}{}", node.name);
        let (signer, groups) = (Some(Kind::Serving.signer().into()), vec![NODES_GROUP.into()]);
        let csr = Csr { created: now, signer, username, groups, ..Csr::default() };
        let request = Request { node: Some(node.name.clone()), names, ..Request::read(&csr, now)? };
        Some(Self { request, verdict, wants, is_unknown })
    }

    /// As [`Self::of`], for a command, whose user may have fewer rights than the approver. A hold
    /// then says nothing if an inventory is unread, or if unread records are the only possible
    /// witness.
    pub fn for_command(engine: &Engine, node: &Node, now: Timestamp) -> Option<Self> {
        let (facts, mut forecast) = (engine.facts(), Self::of(engine, node, now)?);
        let lacks = |kind| has_unread(engine, kind);
        let has_others =
            || facts.hosts().next().is_some() || !engine.config().serving.rules.is_empty();
        forecast.is_unknown |= forecast.verdict.outcome == Outcome::Hold
            && (lacks(Provides::Hosts) || (lacks(Provides::Records) && !has_others()));
        Some(forecast)
    }
}
