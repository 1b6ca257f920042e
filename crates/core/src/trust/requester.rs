//! Who may ask for what: all that can be told from the request alone.

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::AGENT_ACCOUNT;
use node_approver_types::certificate::{NODE_USER_PREFIX, NODES_GROUP};
use node_approver_types::name::{Name, NodeName};

use super::rules::Rules;
use crate::config::{ClientPolicy, Config, Requester};
use crate::model::Kind;
use crate::reason::Reason;
use crate::request::{Request, ShapeError};

/// A kubelet waits 15 minutes for an answer, and then asks anew with another key.
const KUBELET_TIMEOUT: SignedDuration = SignedDuration::from_mins(16);
/// A kubelet that does not rotate its certificate names its request so, and never replaces it.
const REUSED_REQUEST_PREFIX: &str = "node-csr-";

/// The node and the names that a well-formed request from the right requester asks for.
pub(super) fn check<'r>(
    request: &'r Request,
    config: &Config,
) -> Result<(&'r NodeName, &'r [Name]), Vec<Reason>> {
    let mut reasons = Vec::new();
    let username = || request.username.clone();
    match (request.kind, &request.node) {
        (Kind::Client, _)
            if !request.is_from_a_bootstrapper(&config.client) && !request.is_ask_only() =>
        {
            reasons.push(Reason::NotABootstrapper { username: username() });
        }
        (Kind::Serving, Some(node))
            if !request.is_from_its_node() && !is_stated(request, node, config) =>
        {
            reasons.push(Reason::NotTheNode { username: username(), node: node.clone() });
        }
        _ => {}
    }
    let asked = request.expiration_seconds.map(SignedDuration::from_secs);
    if let Some(asked) = asked.filter(|asked| *asked > config.max_lifetime) {
        reasons.push(Reason::LifetimeTooLong { asked, limit: config.max_lifetime });
    }
    match (&request.node, &request.names) {
        (Some(node), Ok(names)) if reasons.is_empty() => return Ok((node, names)),
        (Some(_), Ok(_)) => {}
        (_, Err(error)) => reasons.insert(0, Reason::Malformed(error.clone())),
        (None, Ok(_)) => reasons.insert(0, Reason::Malformed(ShapeError::SubjectLayout)),
    }
    Err(reasons)
}

/// Whether every name fits a rule that names the requester. That only lets it ask.
fn is_stated(request: &Request, node: &NodeName, config: &Config) -> bool {
    let Ok(names) = &request.names else { return false };
    let mut rules = Rules::new(config, node, names, false, request.received);
    rules.keep_those_of(&request.username);
    rules.first().is_some() && names.iter().all(|name| rules.could_allow(name))
}

impl Request {
    /// Whether the node in the subject is the one who asked.
    pub fn is_from_its_node(&self) -> bool {
        let subject = self.node.as_ref().map(NodeName::as_str);
        self.is_from_a_node() && self.username.strip_prefix(NODE_USER_PREFIX) == subject
    }

    /// The node that asks to renew its own client certificate. A subject that we cannot read counts
    /// as its own, since Kubernetes may read it so.
    pub(super) fn renewing_node(&self) -> Option<NodeName> {
        let asker = self.username.strip_prefix(NODE_USER_PREFIX)?.parse().ok()?;
        let is_renewal = self.kind == Kind::Client && self.is_from_a_node() && self.drill.is_none();
        (is_renewal && self.node.as_ref().is_none_or(|node| *node == asker)).then_some(asker)
    }

    pub fn is_from_a_node(&self) -> bool {
        self.username.starts_with(NODE_USER_PREFIX) && self.is_in_group(NODES_GROUP)
    }

    pub fn is_from_a_bootstrapper(&self, policy: &ClientPolicy) -> bool {
        policy.requesters.iter().any(|requester| match requester {
            Requester::User(user) => **user == *self.username,
            Requester::Group(group) => self.is_in_group(group),
        })
    }

    /// Whether it is from the agents' identity, which gets nothing without a proof.
    pub fn is_ask_only(&self) -> bool {
        let account = self.username.strip_prefix("system:serviceaccount:");
        account.and_then(|it| it.split_once(':')).is_some_and(|(_, name)| name == AGENT_ACCOUNT)
    }

    /// From when no kubelet waits for it any more, if there is such a time.
    pub fn abandoned_at(&self) -> Option<Timestamp> {
        self.created.checked_add(KUBELET_TIMEOUT).ok().filter(|_| !Self::is_reused(&self.name))
    }

    pub fn is_reused(name: &str) -> bool {
        name.starts_with(REUSED_REQUEST_PREFIX)
    }

    pub(super) fn is_in_group(&self, wanted: &str) -> bool {
        self.groups.iter().any(|group| **group == *wanted)
    }
}
