//! The output of `-o json`. Programs rely on it: fields may be added, but never changed.

use itertools::Itertools;
use node_approver_explain::{Explained, Finding, Unchecked};
use serde_json::{Value, json};

/// A text that does not apply is empty.
pub fn text(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

pub fn link(finding: Option<&Finding>) -> String {
    text(finding.and_then(|it| it.link))
}

pub fn reasons(reasons: Vec<Explained>) -> Value {
    Value::from_iter(reasons.into_iter().map(|Explained { code, message, remedy, name }| {
        json!({"code": code.as_str(), "message": message, "remedy": remedy, "name": text(name)})
    }))
}

/// In the order of their codes, so that a cause stands before its effects.
pub fn findings<'f>(findings: impl IntoIterator<Item = &'f Finding>) -> Value {
    let findings = findings.into_iter().sorted_by_key(|it| (it.code, it.reason, &it.node));
    Value::from_iter(findings.map(|it| {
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
