//! The trust decision: all that can turn a request into an approval.
//!
//! It is a pure function of a request and the `Evidence`. It gives typed grounds and reasons, and
//! no words. docs/review.md goes through it in reading order.

mod conflict;
mod evidence;
mod history;
pub(crate) mod hosts;
mod issued;
pub(crate) mod join;
pub(crate) mod lineage;
pub(crate) mod proof;
pub(crate) mod quarantine;
pub(crate) mod recovery;
pub(crate) mod requester;
mod rules;
pub(crate) mod serving;
mod silence;

use node_approver_types::NodeName;

use self::join::Join;
use self::recovery::Recovery;
use self::serving::Serving;
use crate::approval::Grounds;
use crate::{Admission, Kind, Outcome, Provides, Reason, RenewalBar, Request, Source, Verdict};
pub use evidence::Operator;
pub(crate) use evidence::{Evidence, Reads, Result};
pub(crate) use issued::Issued;
pub use silence::Liveness;

pub(crate) fn decide(request: &Request, evidence: &mut Evidence) -> Verdict {
    evidence.received = request.received;
    let verdict = judge(request, evidence).unwrap_or_else(Verdict::hold);
    // While a watch is broken, we may not know of a new quarantine, or of new keys on a host.
    let forbidding: &[_] = match (verdict.outcome, &verdict.admission) {
        (Outcome::Approve, None | Some(Admission::Renewal)) => &[Provides::Quarantines],
        (Outcome::Approve, _) => &[Provides::Quarantines, Provides::Hosts],
        _ => &[],
    };
    let verdict =
        evidence.check_current(forbidding).map_or_else(|it| Verdict::hold(it.into()), |()| verdict);
    match request.drill {
        Some(_) => recovery::end_drill(request, verdict, evidence).unwrap_or_else(Verdict::hold),
        None => verdict,
    }
}

fn judge(request: &Request, evidence: &Evidence) -> Result<Verdict> {
    let (client, is_client) = (&evidence.config.client, request.kind == Kind::Client);
    if let Some(node) = request.renewing_node().filter(|_| evidence.has_gate() && client.enabled) {
        return renewal(request, &node, evidence);
    }
    let decides_clients = client.enabled || evidence.operator.admits_clients;
    let quarantine_check = quarantine::check(request, evidence);
    if is_client && (!decides_clients || request.is_from_its_node()) {
        // Others decide this request. It is held all the same under a quarantine, so that their
        // approval is then reported as a bypass.
        return quarantine_check.map(|()| Verdict::ignore());
    }
    let refusals = requester::refusals(request, evidence);
    let (Some(node), Ok(names), []) = (&request.node, &request.names, refusals.as_slice()) else {
        return Ok(Verdict::of(Outcome::Refuse, refusals));
    };
    // Without the list of Nodes, we can tell neither a new node from an impostor nor whose a name is.
    evidence.check_listed(Source::Nodes)?;
    evidence.check_known(&[Provides::Quarantines])?;
    quarantine_check?;
    if !is_client {
        return Ok(Serving::new(evidence, node, names).asked_by(request).verdict());
    }
    if let Some(why) = client.paused_because.clone().filter(|_| !evidence.operator.admits_clients) {
        return Err(Reason::JoinsPaused(why));
    }
    let recovery = evidence.node(node).map(|node| Recovery { request, node, evidence });
    Ok(match (recovery, request.drill.is_some()) {
        (None, false) => Verdict::admit(Join { request, node, evidence }.admit()?),
        (Some(recovery), false) => Verdict::admit(recovery.admit()?),
        (Some(recovery), true) => Verdict::admit(recovery.rehearse()?),
        // The agent may drill before its kubelet has registered.
        (None, true) => Verdict::ignore(),
    })
}

/// The one way from a verdict to a write: the grounds to put on record, if it may be written.
pub(crate) fn authorize(
    request: &Request,
    verdict: &Verdict,
    evidence: &Evidence,
) -> Option<Grounds> {
    let is_allowed = verdict.outcome == Outcome::Approve && evidence.operator.covers(request);
    let node = request.node.as_ref().filter(|_| is_allowed)?;
    let names = verdict.vouched.iter().map(|(name, _)| name);
    let (window, instance) = match &verdict.admission {
        Some(Admission::Join { window, instance, .. }) => (Some(*window), instance.clone()),
        _ => (None, None),
    };
    Some(Grounds {
        witnesses: verdict.vouched.iter().map(|(name, by)| (name.clone(), by.grant())).collect(),
        node_uid: evidence.node(node).map(|node| node.uid.clone()),
        unlisted: names.filter(|name| !evidence.lists(node, name)).cloned().collect(),
        proof: verdict.proof().map(|proof| proof.to_string()),
        by: evidence.operator.person.clone(),
        window,
        instance,
    })
}

/// A node's own renewal of its client certificate, under the gate.
///
/// Kubernetes approves what we leave alone, so a bad one must be denied. A kubelet that is denied
/// loses its cluster, so only what is known to be bad may be.
fn renewal(request: &Request, node: &NodeName, evidence: &Evidence) -> Result<Verdict> {
    evidence.check_known(&[Provides::Requests, Provides::Quarantines])?;
    evidence.check_no_list()?;
    evidence.check_current(&[Provides::Nodes, Provides::Records])?;
    // Whether a Node that has come back was removed for good depends on its host.
    if evidence.record(node).is_none() && evidence.last_record(node).is_some() {
        evidence.check_known(&[Provides::Hosts])?;
    }
    let is_usual = request.names.is_ok()
        && request.expiration_seconds.is_none_or(|it| it <= evidence.config.max_lifetime.as_secs());
    Ok(match may_renew(request, node, evidence) {
        Err(bar) => Verdict::of(Outcome::Refuse, vec![Reason::RenewalDenied(node.clone(), bar)]),
        Ok(()) if is_usual => Verdict::admit(Admission::Renewal),
        Ok(()) => Verdict::ignore(),
    })
}

fn may_renew(request: &Request, name: &NodeName, evidence: &Evidence) -> Result<(), RenewalBar> {
    let by_name = quarantine::check_names(name, &[], request.created, evidence);
    match by_name.and_then(|()| quarantine::check(request, evidence)) {
        Err(Reason::Quarantined(_)) => return Err(RenewalBar::Quarantine),
        Err(_) => return Err(RenewalBar::BeforeLift),
        Ok(()) => {}
    }
    let node = evidence.node(name).ok_or(RenewalBar::NoNode)?;
    let record = lineage::record_of(node, evidence);
    lineage::check_may_renew(&record, request.credential, request.created, node, evidence)
}
