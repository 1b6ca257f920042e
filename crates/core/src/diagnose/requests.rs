//! Findings about pending requests: one for each node and kind, however often it has asked.

use jiff::Timestamp;

use super::control_plane::APPROVER_TIMEOUT;
use super::pending::{Judged, Pending, supersedes};
use super::{Finding, FindingCode};
use crate::engine::Engine;
use crate::reason::Reason;
use crate::text::{count, duration, escaped, shell_word};
use crate::verdict::Outcome;

pub(super) fn findings(engine: &Engine, pending: &Pending, now: Timestamp) -> Vec<Finding> {
    let mut findings = Vec::new();
    for group in pending.groups() {
        for outcome in [Outcome::Hold, Outcome::Refuse, Outcome::Ignore] {
            let alike: Vec<Judged> =
                group.iter().filter(|(_, v)| v.outcome == outcome).copied().collect();
            findings.extend(match outcome {
                Outcome::Ignore => unapproved_renewal(engine, &alike, now),
                _ => objection(engine, &alike, now),
            });
        }
    }
    findings
}

fn objection(engine: &Engine, alike: &[Judged], now: Timestamp) -> Option<Finding> {
    let ((newest, verdict), (oldest, _)) = (alike.first()?, alike.last()?);
    let reason = verdict.reasons.first()?;
    let age = duration(now.duration_since(oldest.created));
    let (kind, name) = (newest.kind, escaped(&newest.name));
    let requests = match alike.len() {
        1 => format!("{kind} request {name}, {age} old"),
        number => format!("{number} {kind} requests in {age}, the last {name}"),
    };
    let (code, message) = match reason {
        Reason::NoHost { .. } if alike.len() > 1 => (
            FindingCode::UnknownHostRetrying,
            format!("it has asked to join {} times in {age}, but {reason}", alike.len()),
        ),
        Reason::NodeLockedOut { .. } => {
            (FindingCode::NodeLockedOut, format!("{reason} ({requests})"))
        }
        _ if verdict.outcome == Outcome::Refuse => {
            (FindingCode::RequestRefused, format!("{reason} ({requests})"))
        }
        _ => (FindingCode::RequestHeld, format!("{reason} ({requests})")),
    };
    let remedy = reason.remedy_under(engine.configuration(), newest);
    let remedy = match verdict.reasons.len() - 1 {
        0 => remedy,
        more => format!(
            "{remedy} `node-approver explain {}` shows {}.",
            shell_word(&newest.name),
            count(more, "more reason")
        ),
    };
    Some(Finding { code, reason: Some(reason.code()), node: newest.node.clone(), message, remedy })
}

/// Renewals of client certificates are kube-controller-manager's to approve.
fn unapproved_renewal(engine: &Engine, alike: &[Judged], now: Timestamp) -> Option<Finding> {
    let (request, _) = alike.iter().find(|(request, _)| request.is_from_its_node())?;
    let node = engine.facts().node(request.node.as_ref()?)?;
    let waited = now.duration_since(request.created);
    // The kubelet gives up on a request after a while, and a later one may have been granted.
    let client = engine.facts().record(node).and_then(|record| record.client);
    let is_superseded = client.is_some_and(|client| supersedes(client, request));
    (waited > APPROVER_TIMEOUT && !is_superseded).then(|| {
        let message = format!(
            "the renewal {} of its client certificate has waited {} for kube-controller-manager",
            escaped(&request.name),
            duration(waited)
        );
        let remedy = "Check that kube-controller-manager runs its csrapproving controller, and that the group \
                      system:nodes is bound to the ClusterRole \
                      system:certificates.k8s.io:certificatesigningrequests:selfnodeclient.";
        Finding::new(FindingCode::RenewalNotApproved, message, remedy).about(&node.name)
    })
}
