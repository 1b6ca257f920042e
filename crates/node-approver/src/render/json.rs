//! The output of `-o json`. Programs rely on it: fields may be added, but never changed.

use clap::ValueEnum;
use node_approver_core::engine::Engine;
use node_approver_core::verdict::Outcome;
use node_approver_explain::diagnose::{
    ClusterView, Finding, PublishedReason, RequestVerdict, Stage, Unchecked,
};
use node_approver_explain::{Explain, describe_witness, remedies};
use node_approver_types::name::NodeName;
use node_approver_types::text::time;
use serde_json::{Value, json};

use super::verdicts::Settled;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

fn node(name: Option<&NodeName>) -> &str {
    name.map(NodeName::as_str).unwrap_or_default()
}

pub fn request(decision @ (request, verdict): RequestVerdict, cluster: &ClusterView) -> Value {
    let vouched = verdict
        .vouched
        .iter()
        .map(|(name, by)| json!({"name": name, "witness": describe_witness(by)}));
    let said = cluster.published_reason(decision);
    let reasons = match said.as_ref().filter(|_| cluster.is_inconclusive(verdict)) {
        Some(PublishedReason { code, reason, remedy }) => {
            let message = format!("the approver says {reason}");
            json!([{"code": code.as_str(), "message": message, "remedy": remedy, "name": ""}])
        }
        None => reasons(decision, cluster.engine),
    };
    json!({
        "name": request.name,
        "node": node(request.node.as_ref()),
        "kind": request.kind.as_str(),
        "requester": request.username,
        "created": time(request.created),
        "verdict": verdict.outcome.as_str(),
        "reasons": reasons,
        "furtherSteps": cluster.further_steps(decision),
        "approverSays": said.map(|said| said.reason).unwrap_or_default(),
        "vouched": Value::from_iter(vouched),
        "note": super::verdicts::note(request, verdict).unwrap_or_default(),
    })
}

pub fn settled(settled: &Settled) -> Value {
    json!({
        "name": settled.name,
        "node": node(settled.node.as_ref()),
        "verdict": Outcome::Ignore.as_str(),
        "reasons": [],
        "note": settled.state,
    })
}

pub fn reasons((request, verdict): RequestVerdict, engine: &Engine) -> Value {
    Value::from_iter(remedies(engine, request, verdict).map(|(reason, remedy)| {
        json!({
            "code": reason.code().as_str(),
            "message": reason.message(),
            "remedy": remedy,
            "name": reason.name().map(ToString::to_string).unwrap_or_default(),
        })
    }))
}

pub fn finding(finding: &Finding) -> Value {
    json!({
        "code": finding.code.as_str(),
        "severity": finding.code.severity().as_str(),
        "node": node(finding.node.as_ref()),
        "message": finding.message,
        "remedy": finding.remedy,
        "reason": finding.reason.map(|code| code.as_str()).unwrap_or_default(),
    })
}

pub fn unchecked(unchecked: &[Unchecked]) -> Value {
    unchecked.iter().map(|gap| json!({"check": gap.check, "cause": gap.cause})).collect()
}

pub fn stage(name: &NodeName, stage: &Stage, remedy: &str) -> Value {
    json!({
        "node": name,
        "serving": *stage == Stage::Serving,
        "message": stage.to_string(),
        "remedy": remedy,
    })
}
