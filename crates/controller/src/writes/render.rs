//! Renders decisions and records as the objects that are written.

use jiff::Timestamp;
use node_approver_core::record::{self, object_name_of};
use node_approver_core::{
    Admission, Code, Engine, Kind, Operator, Outcome, REASON_ANNOTATION, Request, UnsavedRecord,
    Verdict,
};
use node_approver_explain::{AuditEvent, explained, grounds};
use node_approver_types::{quoted, time};
use serde_json::{Map, Value, json};

use crate::report::DecisionEvent;

const CSR_VERSION: &str = "certificates.k8s.io/v1";
const CSR_KIND: &str = "CertificateSigningRequest";
const REASONS_SHOWN: usize = 3;
const MAX_EVENT_BYTES: usize = 1024;

/// The value of the reason annotation. Lines stay whole, so that a command can be copied. It ends
/// with the UID, which a requester cannot know in advance, so that a forged one never equals ours.
pub fn annotation(request: &Request, verdict: &Verdict, uid: &str, engine: &Engine) -> String {
    format!("{}\n(request {uid})", sentences(request, verdict, engine).join("\n"))
}

/// Whether the annotation comes from an approver that has no host for the node.
pub fn says_node_is_unknown(annotation: &str) -> bool {
    use Code::{GrantEnded, HistoryExpired, NoHost, NoWitness, SourceUnknown};
    let codes = [NoHost, NoWitness, GrantEnded, HistoryExpired, SourceUnknown];
    codes.iter().any(|code| annotation.split(':').next() == Some(code.as_str()))
}

/// The annotation on one line, for an Event or a condition.
pub fn one_line(request: &Request, verdict: &Verdict, engine: &Engine) -> String {
    sentences(request, verdict, engine).join(" ")
}

fn sentences(request: &Request, verdict: &Verdict, engine: &Engine) -> Vec<String> {
    let mut sentences = Vec::new();
    for reason in explained(engine, (request, verdict)).take(REASONS_SHOWN) {
        sentences.push(format!("{}: {}.", reason.code, reason.message));
        sentences.push(format!("Remedy: {}", reason.remedy));
    }
    if let more @ 1.. = verdict.reasons.len().saturating_sub(REASONS_SHOWN) {
        sentences.push(format!("`node-approver explain` shows {more} more."));
    }
    sentences
}

pub fn condition(kind: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": reason, "message": message})
}

/// The request with this reason annotation or none, and a further condition. `None` if what the API
/// server sent is no JSON object, which decoding has ruled out.
pub fn request(envelope: &str, reason: Option<String>, condition: Option<Value>) -> Option<String> {
    let mut object: Map<String, Value> = serde_json::from_str(envelope).ok()?;
    let metadata = object.get_mut("metadata")?.as_object_mut()?;
    let annotations = metadata.entry("annotations").or_insert(json!({})).as_object_mut()?;
    annotations.remove(REASON_ANNOTATION);
    annotations.extend(reason.map(|text| (REASON_ANNOTATION.into(), text.into())));
    object.get_mut("status")?.get_mut("conditions")?.as_array_mut()?.extend(condition);
    // The server keeps the spec whatever we send, so we need not hold on to it.
    object.insert("apiVersion".into(), CSR_VERSION.into());
    object.insert("kind".into(), CSR_KIND.into());
    Some(Value::from(object).to_string())
}

pub fn event(decision: &DecisionEvent, message: String, now: Timestamp) -> Value {
    let DecisionEvent { request, uid, verdict } = decision;
    let request =
        json!({"apiVersion": CSR_VERSION, "kind": CSR_KIND, "name": request.name, "uid": uid});
    let reason = if verdict.outcome == Outcome::Refuse { "NodeCSRRefuse" } else { "NodeCSRHold" };
    event_on(request, "Warning", reason, message, now)
}

/// For an approval of ours that lets a node in. `None` for a serving certificate or a renewal.
pub fn admission_event(ours: &DecisionEvent, operator: &Operator, now: Timestamp) -> Option<Value> {
    let DecisionEvent { request, verdict, .. } = ours;
    let reason = match verdict.admission.as_ref()? {
        Admission::Renewal => return None,
        Admission::Join { .. } | Admission::UnknownHost => "NodeJoinApproved",
        _ => "NodeRecoveryApproved",
    };
    let asked = asked(request.kind, &request.name, &request.username);
    let by = String::from_iter(operator.person.iter().map(|it| format!(" by {}", quoted(it))));
    let message = format!("{asked} was approved{by}: {}", grounds(verdict));
    Some(event_on(node(request.node.as_ref()?.as_str()), "Normal", reason, message, now))
}

pub fn bypass_event(audit: &AuditEvent) -> Option<Value> {
    let asked = asked(audit.kind, &audit.request, &audit.requester);
    let message = format!("{asked} was {}", audit.describe_bypass());
    let node = node(audit.node.as_ref()?);
    Some(event_on(node, "Warning", "NodeApproverBypassed", message, audit.time))
}

fn asked(kind: Kind, request: &str, requester: &str) -> String {
    format!("The {kind} request {} from {}", quoted(request), quoted(requester))
}

/// The Node may not exist yet. Like a kubelet we give its name for its UID, which kubectl looks for.
fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": name})
}

fn event_on(object: Value, kind: &str, reason: &str, mut message: String, at: Timestamp) -> Value {
    message.truncate(message.floor_char_boundary(MAX_EVENT_BYTES));
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "node-approver."},
        "involvedObject": object,
        "type": kind,
        "reason": reason,
        "message": message,
        "source": {"component": "node-approver"},
        "firstTimestamp": time(at),
        "lastTimestamp": time(at),
        "count": 1,
    })
}

pub fn config_map(UnsavedRecord { record, resource_version, .. }: &UnsavedRecord) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": "Node", "name": record.node, "uid": record.node_uid});
    let owners = Vec::from_iter(record.details().removed.is_none().then_some(owner));
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": object_name_of(&record.node),
            "resourceVersion": resource_version,
            "labels": {record::LABEL: "true"},
            "ownerReferences": owners,
        },
        "data": {record::DATA_KEY: record.encode()},
    })
}
