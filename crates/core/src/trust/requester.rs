//! Who may ask for what, for how long a request counts, and who may follow it with another.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::AGENT_ACCOUNT;
use node_approver_types::{NODE_USER_PREFIX, NODES_GROUP, NodeName};

use super::Evidence;
use super::rules::Rules;
use crate::config::ClientPolicy;
use crate::facts::Admitted;
use crate::{Host, Kind, Reason, Request, Requester, ShapeError};

/// A node gets its first client certificate before it can create its Node.
pub(crate) const REGISTRATION_TIME: SignedDuration = SignedDuration::from_hours(1);
/// A kubelet has put its first certificate to use within this time.
pub(super) const COLLECTION_TIME: SignedDuration = SignedDuration::from_mins(1);
/// A kubelet waits 15 minutes for an answer, and then asks anew with another key.
const KUBELET_TIMEOUT: SignedDuration = SignedDuration::from_mins(16);
/// A kubelet that does not rotate its certificate names its request so, and never replaces it.
const REUSED_REQUEST_PREFIX: &str = "node-csr-";

/// Why the request is refused. There is no reason if it is well-formed and from the right requester.
pub(super) fn refusals(request: &Request, evidence: &Evidence) -> Vec<Reason> {
    let (config, username) = (evidence.config, || request.username.clone());
    let no_subject = request.node.is_none().then_some(ShapeError::SubjectLayout);
    let malformed = request.names.as_ref().err().cloned().or(no_subject).map(Reason::Malformed);
    let may_join = request.is_from_a_bootstrapper(&config.client) || request.is_ask_only();
    let wrong_requester = match (request.kind, &request.node) {
        (Kind::Client, _) if !may_join => Some(Reason::NotABootstrapper { username: username() }),
        (Kind::Serving, Some(node)) if !may_serve(request, node, evidence) => {
            Some(Reason::NotTheNode { username: username(), node: node.clone() })
        }
        _ => None,
    };
    let (asked, limit) = (request.expiration_seconds, config.max_lifetime);
    let asked = asked.map(SignedDuration::from_secs).filter(|asked| *asked > limit);
    let too_long = asked.map(|asked| Reason::LifetimeTooLong { asked, limit });
    [malformed, wrong_requester, too_long].into_iter().flatten().collect()
}

/// Whether the node itself asks, or a user whom its host or a rule states for every name. That only
/// lets it ask.
fn may_serve(request: &Request, node: &NodeName, evidence: &Evidence) -> bool {
    request.is_from_its_node()
        || request.names.as_ref().is_ok_and(|names| {
            let mut rules = Rules::new(evidence, node, names);
            let on_host = rules.limit_to(&request.username);
            names.iter().all(|name| on_host.contains(name) || rules.could_allow(name))
        })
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

    pub(super) fn is_abandoned(&self, evidence: &Evidence) -> bool {
        self.abandoned_at().is_some_and(|at| !evidence.is_before(at))
    }

    pub fn is_reused(name: &str) -> bool {
        name.starts_with(REUSED_REQUEST_PREFIX)
    }

    pub(super) fn is_in_group(&self, wanted: &str) -> bool {
        self.groups.iter().any(|group| **group == *wanted)
    }
}

/// A join window or a person's answer admits one machine. `earlier` is an approval under the same
/// permission, whose key has not been used.
///
/// A kubelet that restarts asks with a new key. So the same requester may follow it, once the
/// earlier key has had the time to show itself.
pub(super) fn check_unspent(
    request: &Request,
    earlier: Option<&Admitted>,
    host: Option<Arc<Host>>,
    evidence: &Evidence,
) -> Result<(), Reason> {
    let Some(earlier) = earlier.filter(|it| it.key != request.key) else { return Ok(()) };
    let may_follow = earlier.requester.as_ref().is_none_or(|it| *it == request.username);
    if may_follow && !evidence.is_within(earlier.at, COLLECTION_TIME) {
        return Ok(());
    }
    Err(Reason::Spent { host, at: earlier.at, may_follow })
}
