//! The decision: a pure function of a request, the facts, the policy and the time.

mod conflict;
mod hosting;
mod join;
mod recovery;
mod rules;
mod serving;
mod view;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

pub use recovery::Pulse;
pub(crate) use view::Reads;

use self::hosting::Candidates;
use self::serving::Hearing;
use self::view::View;
use crate::facts::Facts;
use crate::model::{Host, Kind, Source};
use crate::name::{Name, NodeName};
use crate::reason::Reason;
use crate::record::Grant;
use crate::request::{Request, ShapeError};
use crate::settings::Policy;
use crate::verdict::{Outcome, Verdict};

pub(crate) fn decide(
    request: &Request,
    facts: &Facts,
    policy: &Policy,
    now: Timestamp,
) -> (Verdict, Reads) {
    let mut view = View::new(facts, policy, now);
    let verdict = judge(&mut view, request);
    let mut reads = view.into_reads();
    if verdict.outcome != Outcome::Hold {
        reads.wants.clear();
    }
    (verdict, reads)
}

fn judge(view: &mut View, request: &Request) -> Verdict {
    let is_client = request.kind == Kind::Client;
    if is_client && (!view.policy.client.enabled || request.is_from_its_node()) {
        return Verdict::of(Outcome::Ignore, Vec::new());
    }
    let (node, names) = match check_form(request, view.policy) {
        Ok(subject) => subject,
        Err(reasons) => return Verdict::of(Outcome::Refuse, reasons),
    };
    // Without Nodes there is no telling a newcomer from an impostor, nor whose a name is.
    if !view.is_listed(&Source::Nodes) {
        return Verdict::of(Outcome::Hold, vec![Reason::SourceUnknown(Source::Nodes)]);
    }
    if !is_client {
        return Hearing::open(view, node, names, request.received).verdict(view, names);
    }
    Verdict::for_client(match view.node(node) {
        Some(existing) => recovery::admit(view, request, existing),
        None => join::admit(view, node, request.created),
    })
}

/// All that can be told from the request alone.
fn check_form<'r>(
    request: &'r Request,
    policy: &Policy,
) -> Result<(&'r NodeName, &'r [Name]), Vec<Reason>> {
    let mut reasons = Vec::new();
    let username = || request.username.clone();
    match (request.kind, &request.node) {
        (Kind::Client, _) if !request.is_from_a_bootstrapper(&policy.client) => {
            reasons.push(Reason::NotABootstrapper { username: username() });
        }
        (Kind::Serving, Some(node)) if !request.is_from_its_node() => {
            reasons.push(Reason::NotTheNode { username: username(), node: node.clone() });
        }
        _ => {}
    }
    let asked = request.expiration_seconds.map(SignedDuration::from_secs);
    if let Some(asked) = asked.filter(|asked| *asked > policy.max_lifetime) {
        reasons.push(Reason::LifetimeTooLong { asked, limit: policy.max_lifetime });
    }
    match (&request.node, &request.names) {
        (Some(node), Ok(names)) if reasons.is_empty() => return Ok((node, names)),
        (Some(_), Ok(_)) => {}
        (_, Err(error)) => reasons.insert(0, Reason::Malformed(error.clone())),
        (None, Ok(_)) => reasons.insert(0, Reason::Malformed(ShapeError::SubjectLayout)),
    }
    Err(reasons)
}

/// For each name in a certificate of `node`, the ground on which it would be approved today.
pub(crate) fn present_grants(
    facts: &Facts,
    policy: &Policy,
    node: &NodeName,
    names: &[Name],
    now: Timestamp,
) -> Vec<Option<Grant>> {
    let mut view = View::new(facts, policy, now);
    let hearing = Hearing::open(&mut view, node, names, now);
    names.iter().map(|name| hearing.present_grant(&mut view, name)).collect()
}

/// The host that a node runs on, live or not, if that can be told.
pub(crate) fn host_of(
    facts: &Facts,
    policy: &Policy,
    node: &NodeName,
    now: Timestamp,
) -> Option<Arc<Host>> {
    let mut view = View::new(facts, policy, now);
    let candidates = Candidates::of(&mut view, node);
    let not_live = candidates.departing_or_failed_host().and_then(|group| group.not_live());
    not_live.or_else(|| Some(candidates.serving_host(&mut view).ok()??.main())).cloned()
}
