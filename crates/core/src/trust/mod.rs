//! The trust decision: all that can turn a request into an approval.
//!
//! It is a pure function of a request and the `Evidence`. It gives typed grounds and reasons, and
//! no words. docs/review.md goes through it in reading order.

mod conflict;
pub(crate) mod declaration;
pub mod drill;
mod evidence;
mod history;
pub(crate) mod hosts;
mod issued;
mod join;
pub(crate) mod lineage;
mod operator;
mod permission;
pub(crate) mod proof;
mod protected;
pub(crate) mod quarantine;
mod recovery;
mod renewal;
mod requester;
mod rules;
pub(crate) mod serving;
mod silence;
pub(crate) mod succession;

use self::serving::Serving;
use crate::approval::Grounds;
use crate::model::{Kind, Provides, Source};
use crate::reason::Reason;
use crate::request::Request;
use crate::verdict::{Admission, Outcome, Verdict};
pub(crate) use evidence::{Evidence, Reads};
pub(crate) use issued::Issued;
pub use operator::Operator;
pub(crate) use permission::REGISTRATION_TIME;
pub use silence::Liveness;

pub(crate) fn decide(request: &Request, evidence: &mut Evidence) -> Verdict {
    let verdict = judge(request, evidence);
    if request.drill.is_some() {
        return drill::verdict(verdict, evidence);
    }
    // While a watch is broken, we may not know of a new quarantine, or of new keys on a host.
    let forbidding: &[_] = match (verdict.outcome, &verdict.admission) {
        (Outcome::Approve, None | Some(Admission::Renewal)) => &[Provides::Quarantines],
        (Outcome::Approve, _) => &[Provides::Quarantines, Provides::Hosts],
        _ => &[],
    };
    evidence
        .outdated(forbidding)
        .map_or(verdict, |source| Verdict::hold(Reason::SourceUnknown(source)))
}

fn judge(request: &Request, evidence: &mut Evidence) -> Verdict {
    if let Some(node) =
        request.renewing_node().filter(|_| evidence.has_gate() && evidence.config.client.enabled)
    {
        return renewal::verdict(request, &node, evidence);
    }
    let is_client = request.kind == Kind::Client;
    let decides_clients = evidence.config.client.enabled || evidence.operator.admits_clients;
    let quarantine_check = quarantine::check(request, evidence);
    if is_client && (!decides_clients || request.is_from_its_node()) {
        // Others decide this request. It is held all the same under a quarantine, so that their
        // approval is then reported as a bypass.
        return quarantine_check
            .map_or_else(Verdict::hold, |()| Verdict::of(Outcome::Ignore, Vec::new()));
    }
    let (node, names) = match requester::check(request, evidence.config) {
        Ok(subject) => subject,
        Err(reasons) => return Verdict::of(Outcome::Refuse, reasons),
    };
    // Without the list of Nodes, we can tell neither a new node from an impostor nor whose a name is.
    if !evidence.is_listed(&Source::Nodes) {
        return Verdict::hold(Reason::SourceUnknown(Source::Nodes));
    }
    if let Some(source) = evidence.unknown(&[Provides::Quarantines]) {
        return Verdict::hold(Reason::SourceUnknown(source));
    }
    if let Err(reason) = quarantine_check {
        return Verdict::hold(reason);
    }
    if !is_client {
        return Serving::new(evidence, node, names, request.received)
            .asked_by(request)
            .verdict(evidence);
    }
    let pause = evidence
        .config
        .client
        .paused_because
        .as_ref()
        .filter(|_| !evidence.operator.admits_clients);
    let admission = match (pause, evidence.node(node)) {
        (Some(why), _) => Err(Reason::JoinsPaused(why.clone())),
        (None, Some(existing)) => recovery::admit(request, existing, evidence),
        // The agent may drill before its kubelet has registered.
        (None, None) if request.drill.is_some() => return Verdict::of(Outcome::Ignore, Vec::new()),
        (None, None) => join::admit(request, node, evidence),
    };
    admission.map_or_else(Verdict::hold, Verdict::admit)
}

/// The one way from a verdict to a write: the grounds to put on record, if it may be written.
pub(crate) fn authorize(
    request: &Request,
    verdict: &Verdict,
    evidence: &mut Evidence,
) -> Option<Grounds> {
    let is_allowed = verdict.outcome == Outcome::Approve && evidence.operator.covers(request);
    let node = request.node.as_ref().filter(|_| is_allowed)?;
    let names = verdict.vouched.iter().map(|(name, _)| name);
    Some(Grounds {
        witnesses: verdict.vouched.iter().map(|(name, by)| (name.clone(), by.grant())).collect(),
        node_uid: evidence.node(node).map(|node| node.uid.clone()),
        unlisted: names.filter(|name| !evidence.lists(node, name)).cloned().collect(),
        proof: verdict.proof().map(|proof| proof.to_string()),
        by: evidence.operator.person.clone(),
        window: match verdict.admission {
            Some(Admission::Join { window, .. }) => Some(window),
            _ => None,
        },
        instance: match &verdict.admission {
            Some(Admission::Join { instance, .. }) => instance.clone(),
            _ => None,
        },
    })
}
