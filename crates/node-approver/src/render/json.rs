//! The output of `-o json`. Programs rely on it: fields may be added, but never changed.

use clap::ValueEnum;
use node_approver_explain::describe_witness;
use node_approver_explain::diagnose::{ClusterView, Explained, Finding, RequestVerdict, Unchecked};
use node_approver_types::text::time;
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// A text that does not apply is empty.
pub fn text(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

pub fn link(finding: Option<&Finding>) -> String {
    text(finding.and_then(|it| it.link))
}

pub fn request(pending @ (request, verdict): RequestVerdict, cluster: &ClusterView) -> Value {
    let vouched = verdict.vouched.iter();
    let vouched = vouched.map(|(name, by)| json!({"name": name, "witness": describe_witness(by)}));
    json!({
        "name": request.name,
        "node": text(request.node.as_ref()),
        "kind": request.kind.as_str(),
        "requester": request.username,
        "created": time(request.created),
        "verdict": verdict.outcome.as_str(),
        "reasons": reasons(cluster.reasons(pending)),
        "furtherSteps": cluster.further_steps(pending).0,
        "approverSays": text(cluster.published_reason(pending).map(|said| said.message)),
        "vouched": Value::from_iter(vouched),
        "note": text(super::verdicts::note(request, verdict)),
    })
}

pub fn reasons(reasons: Vec<Explained>) -> Value {
    Value::from_iter(reasons.into_iter().map(|Explained { code, message, remedy, name }| {
        json!({"code": code.as_str(), "message": message, "remedy": remedy, "name": text(name)})
    }))
}

/// In the order of their codes, so that a cause stands before its effects.
pub fn findings<'f>(findings: impl IntoIterator<Item = &'f Finding>) -> Value {
    let mut findings = Vec::from_iter(findings);
    findings.sort_by_key(|it| (it.code, it.reason, &it.node));
    Value::from_iter(findings.into_iter().map(|it| {
        json!({
            "code": it.code.as_str(),
            "severity": it.severity.as_str(),
            "node": text(it.node.as_ref()),
            "link": text(it.link),
            "effectOf": text(it.effect_of),
            "message": it.text(),
            "remedy": it.remedy.to_string(),
            "reason": text(it.reason),
        })
    }))
}

pub fn unchecked(unchecked: &[Unchecked]) -> Value {
    unchecked.iter().map(|gap| json!({"check": gap.check, "cause": gap.cause})).collect()
}
