//! CertificateSigningRequests, `v1` and `v1beta1`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use node_approver_core::{Csr, CsrCondition, CsrState, REASON_ANNOTATION};
use node_approver_proof::{
    CHALLENGE_REASON, Challenge, DRILL_ANNOTATION, DRILL_SIGNER, DrillReport, PROOF_ANNOTATION,
};
use node_approver_types::{Fingerprint, KeyId};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::{Lazy, Metadata, Result, Text, non_empty};

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Wire<'a> {
    metadata: &'a RawValue,
    spec: Spec<'a>,
    status: Option<Status<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    request: Option<Text<'a>>,
    signer_name: Option<String>,
    username: String,
    groups: Option<Vec<String>>,
    usages: Option<Vec<String>>,
    expiration_seconds: Option<i64>,
    extra: Lazy<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    conditions: Option<&'a RawValue>,
    certificate: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Condition<'a> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    reason: Text<'a>,
    message: Text<'a>,
    last_update_time: Lazy<'a>,
}

pub fn csr(json: &[u8]) -> Result<Csr> {
    let Wire { metadata: raw_metadata, spec, status } = serde_json::from_slice(json)?;
    let metadata: Metadata = serde_json::from_str(raw_metadata.get())?;
    let created = metadata.creation_timestamp.unwrap_or_default();
    let status = status.unwrap_or_default();
    let raw_conditions = status.conditions.map_or("[]", RawValue::get);
    let conditions: Vec<Condition> = serde_json::from_str(raw_conditions)?;
    let condition = |kind| conditions.iter().find(|condition| &*condition.kind == kind);
    let decoded = |text| STANDARD.decode(text).unwrap_or_default();

    let is_drill = spec.signer_name.as_deref() == Some(DRILL_SIGNER);
    let report = metadata.annotations.get(DRILL_ANNOTATION).filter(|_| is_drill);
    let mut envelope = String::new();
    let denial = condition("Denied").filter(|it| &*it.reason == CHALLENGE_REASON);
    let state = if let Some(failed) = condition("Failed") {
        CsrState::Failed(with_manager(failed, "status", &metadata))
    } else if let Some(mut challenge) = denial.and_then(|it| Challenge::in_message(&it.message)) {
        challenge.is_on_drill = is_drill;
        CsrState::Challenged(challenge.into())
    } else if let Some(denied) = condition("Denied") {
        CsrState::Denied(with_manager(denied, "approval", &metadata))
    } else if let Some(approved) = condition("Approved") {
        CsrState::Approved {
            at: approved.last_update_time.parse().unwrap_or(created),
            reason: approved.reason.to_string(),
            message: approved.message.to_string(),
            certificate: non_empty(&status.certificate).map(decoded),
        }
    } else if metadata.deletion_timestamp.is_some() {
        CsrState::Deleting
    } else {
        let mut fields: BTreeMap<Text, &RawValue> = serde_json::from_str(raw_metadata.get())?;
        fields.retain(|key, _| &**key != "managedFields");
        // Written once, into room that is large enough, since it can have megabytes.
        let mut json = Vec::with_capacity(raw_metadata.get().len() + raw_conditions.len() + 64);
        json.extend(br#"{"metadata":"#);
        serde_json::to_writer(&mut json, &fields)?;
        json.extend(format!(r#","status":{{"conditions":{raw_conditions}}}}}"#).bytes());
        envelope = String::from_utf8(json).unwrap_or_default();
        CsrState::Pending
    };
    Ok(Csr {
        name: (*metadata.name).into(),
        uid: (*metadata.uid).into(),
        resource_version: (*metadata.resource_version).into(),
        created,
        signer: spec.signer_name.filter(|signer| !signer.is_empty()),
        username: spec.username,
        credential: credential(spec.extra),
        groups: spec.groups.unwrap_or_default(),
        usages: spec.usages.unwrap_or_default(),
        expiration_seconds: spec.expiration_seconds,
        request: non_empty(&spec.request).map(decoded).unwrap_or_default(),
        state,
        published_reason: metadata.annotations.get(REASON_ANNOTATION).map(|text| text.to_string()),
        proof: metadata.annotations.get(PROOF_ANNOTATION).map(|text| text.to_string()),
        drill: report.and_then(|it| DrillReport::read(&it)).map(Box::new),
        envelope: envelope.into(),
    })
}

fn credential(extra: Lazy) -> Option<Fingerprint> {
    let [id] = extra.field("authentication.kubernetes.io/credential-id").parse::<[Text; 1]>()?;
    id.strip_prefix("X509SHA256=")?.parse::<KeyId>().ok().map(Fingerprint::from)
}

/// Only the managed fields say who wrote a condition, by the subresource that was written.
fn with_manager(condition: &Condition, subresource: &str, metadata: &Metadata) -> CsrCondition {
    let writers = metadata.writers().filter(|entry| {
        entry.subresource.parse::<Text>().as_deref() == Some(subresource)
            && entry.fields_v1.0.is_some_and(|it| it.get().contains(&*condition.kind))
    });
    let manager = writers.last().and_then(|entry| entry.manager.parse()).unwrap_or_default();
    let (reason, message) = (condition.reason.to_string(), condition.message.to_string());
    CsrCondition { manager, reason, message }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, json};

    use super::*;

    fn decode(spec: Value, status: Value) -> Result<Csr> {
        let metadata = json!({
            "name": "a \"b\"", "creationTimestamp": "1970-01-01T00:00:07Z", "managedFields": [{}],
            "annotations": {REASON_ANNOTATION: "why\n"}, "finalizers": ["f"],
        });
        csr(json!({"metadata": metadata, "spec": spec, "status": status}).to_string().as_bytes())
    }

    #[test]
    fn a_pending_request_keeps_what_a_write_must_send_back() {
        let spec = json!({"request": "aGk=", "signerName": "s", "expirationSeconds": 600});
        let csr = decode(spec, json!({"conditions": [{"type": "Custom", "x": 1}]})).unwrap();
        assert_eq!((&*csr.name, &*csr.request), ("a \"b\"", &b"hi"[..]));
        assert_eq!((csr.signer.as_deref(), csr.expiration_seconds), (Some("s"), Some(600)));
        assert_eq!((csr.state, csr.published_reason), (CsrState::Pending, Some("why\n".into())));
        let envelope: Value = serde_json::from_str(&csr.envelope).unwrap();
        assert_eq!(envelope["metadata"]["finalizers"], json!(["f"]));
        assert_eq!(envelope["metadata"].get("managedFields"), None);
        assert_eq!(envelope["status"], json!({"conditions": [{"type": "Custom", "x": 1}]}));
    }

    #[test]
    fn only_the_annotation_holds_a_proof() {
        for (field, proof) in [("annotations", Some("x")), ("labels", None)] {
            let object =
                json!({"metadata": {"name": "a", field: {PROOF_ANNOTATION: "x"}}, "spec": {}});
            assert_eq!(csr(object.to_string().as_bytes()).unwrap().proof.as_deref(), proof);
        }
    }

    #[test]
    fn conditions_give_the_state() {
        let approved = |second, certificate| CsrState::Approved {
            at: Timestamp::from_second(second).unwrap(),
            reason: String::new(),
            message: String::new(),
            certificate,
        };
        let dated = json!([{"type": "Approved", "lastUpdateTime": "1970-01-01T00:00:09Z"}]);
        for (status, state) in [
            (json!(null), CsrState::Pending),
            (json!({"conditions": null}), CsrState::Pending),
            (json!({"conditions": [{"type": "Denied"}]}), CsrState::Denied(Default::default())),
            (
                json!({"conditions": [{"type": "Approved"}, {"type": "Failed"}]}),
                CsrState::Failed(Default::default()),
            ),
            (json!({"conditions": [{"type": "Approved"}], "certificate": ""}), approved(7, None)),
            (json!({"conditions": dated, "certificate": "aGk="}), approved(9, Some(b"hi".into()))),
        ] {
            let csr = decode(json!({}), status).unwrap();
            assert_eq!(csr.envelope.is_empty(), state != CsrState::Pending);
            assert_eq!(csr.state, state);
        }
    }

    #[test]
    fn old_and_redacted_requests_decode() {
        let csr = decode(json!({"request": "<redacted>", "groups": null}), json!({})).unwrap();
        assert_eq!((csr.signer, csr.request), (None, Vec::new()));
    }

    #[test]
    fn an_unreadable_condition_is_not_taken_for_pending() {
        assert!(decode(json!({}), json!({"conditions": [{"type": 1}]})).is_err());
    }
}
