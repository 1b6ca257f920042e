//! The writes on and about requests. Each is conditional on the version of the object that was judged.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use node_approver_core::docket::Case;
use node_approver_core::model::{APPROVAL_REASON, Csr, Host, REASON_ANNOTATION, Source};
use node_approver_core::name::NodeName;
use node_approver_core::text::time;
use node_approver_core::verdict::{Admission, Outcome, Verdict};
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use super::notice;
use crate::api::{Api, ApiError, Failure, Resource};
use crate::lease::Leadership;
use crate::objects;
use crate::sources::{ReadError, Reader};

const DENIAL_REASON: &str = "NodeCSRDeny";
/// Events about cluster-scoped objects must stand here.
const EVENT_NAMESPACE: &str = "default";
pub(super) const BACKGROUND_DEADLINE: Duration = Duration::from_secs(20);

/// What is written. A metric label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    Approve,
    Deny,
    Annotate,
    Event,
    Record,
}

impl Operation {
    pub const ALL: [Self; 5] =
        [Self::Approve, Self::Deny, Self::Annotate, Self::Event, Self::Record];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Deny => "deny",
            Self::Annotate => "annotate",
            Self::Event => "event",
            Self::Record => "record",
        }
    }
}

/// One update of a request's approval subresource.
pub(super) struct RequestWrite {
    name: Arc<str>,
    body: String,
    /// The join to confirm first.
    join: Option<(NodeName, Source, Arc<Host>)>,
}

pub(super) enum WriteResult {
    /// With the request as it is now.
    Written(Box<Csr>),
    /// Someone else changed or deleted the request first. This is what is there now.
    Overtaken(Option<Box<Csr>>),
    /// The live read disagreed with our facts, or we have stopped leading.
    Withheld(&'static str),
    Failed(ReadError),
}

impl RequestWrite {
    /// `None` if what the API server sent is no JSON object, which decoding has ruled out.
    pub fn new(operation: Operation, case: &Case, verdict: &Verdict) -> Option<Self> {
        let mut object: Map<String, Value> = serde_json::from_str(&case.envelope).ok()?;
        let metadata = object.get_mut("metadata")?.as_object_mut()?;
        let annotations = metadata.entry("annotations").or_insert(json!({})).as_object_mut()?;
        match operation {
            Operation::Approve => annotations.remove(REASON_ANNOTATION),
            _ => annotations.insert(REASON_ANNOTATION.into(), notice::annotation(verdict).into()),
        };
        let condition = match operation {
            Operation::Approve => Some(("Approved", APPROVAL_REASON, verdict.approval_message())),
            Operation::Deny => Some(("Denied", DENIAL_REASON, notice::one_line(verdict))),
            _ => None,
        };
        if let Some((kind, reason, message)) = condition {
            let conditions = object.get_mut("status")?.get_mut("conditions")?.as_array_mut()?;
            conditions.push(
                json!({"type": kind, "status": "True", "reason": reason, "message": message}),
            );
        }
        // The server keeps the spec whatever we send, so we need not hold on to it.
        object.insert("apiVersion".into(), "certificates.k8s.io/v1".into());
        object.insert("kind".into(), "CertificateSigningRequest".into());
        let join = match (&verdict.admission, &case.request.node) {
            (Some(Admission::Join { source, host }), Some(node)) => {
                Some((node.clone(), source.clone(), host.clone()))
            }
            _ => None,
        };
        Some(Self { name: case.request.name.clone(), body: Value::from(object).to_string(), join })
    }

    pub async fn send(
        self,
        reader: Reader,
        leadership: watch::Receiver<Leadership>,
        deadline: Duration,
    ) -> WriteResult {
        self.try_send(&reader, &leadership, deadline).await.unwrap_or_else(WriteResult::Failed)
    }

    async fn try_send(
        self,
        reader: &Reader,
        leadership: &watch::Receiver<Leadership>,
        deadline: Duration,
    ) -> Result<WriteResult, ReadError> {
        if let Some((node, source, host)) = &self.join
            && let Some(change) = changed_since_judged(reader, node, source, host).await?
        {
            return Ok(WriteResult::Withheld(change));
        }
        if !leadership.borrow().may_write() {
            return Ok(WriteResult::Withheld("this replica does not lead"));
        }
        let (api, path) = (reader.api(), Resource::CSRS.object(None, &self.name));
        let decode = |json: &[u8]| objects::csr(json).map(Box::new).map_err(|e| api.malformed(e));
        match api.put(&format!("{path}/approval"), self.body, deadline).await {
            Ok(json) => Ok(WriteResult::Written(decode(&json)?)),
            Err(error) if matches!(error.kind, Failure::Conflict | Failure::NotFound) => {
                let now = api.get_optional(&path, deadline).await?;
                Ok(WriteResult::Overtaken(now.map(|json| decode(&json)).transpose()?))
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// A watch may lag, and a client certificate is too much to give on old news.
async fn changed_since_judged(
    reader: &Reader,
    node: &NodeName,
    source: &Source,
    host: &Host,
) -> Result<Option<&'static str>, ReadError> {
    let host_is_unchanged = async {
        match source {
            Source::Inventory(inventory) => {
                reader.host(inventory, host).await.map(|now| now.as_ref() == Some(host))
            }
            _ => Ok(true),
        }
    };
    let (node, host_is_unchanged) = tokio::join!(reader.node(node), host_is_unchanged);
    if node?.is_some() {
        return Ok(Some("its Node exists by now"));
    }
    Ok((!host_is_unchanged?).then_some("its host has changed"))
}

pub(super) fn event(case: &Case, outcome: Outcome, message: String) -> Value {
    let now = Timestamp::now();
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "node-approver."},
        "involvedObject": {
            "apiVersion": "certificates.k8s.io/v1",
            "kind": "CertificateSigningRequest",
            "name": case.request.name,
            "uid": case.uid,
        },
        "type": "Warning",
        "reason": if outcome == Outcome::Refuse { "NodeCSRRefuse" } else { "NodeCSRHold" },
        "message": message,
        "source": {"component": "node-approver"},
        "firstTimestamp": time(now),
        "lastTimestamp": time(now),
        "count": 1,
    })
}

pub(super) async fn post_event(api: &Api, event: Value) -> Result<(), ApiError> {
    let path = Resource::EVENTS.path(Some(EVENT_NAMESPACE));
    api.post(&path, event.to_string(), BACKGROUND_DEADLINE).await.map(drop)
}
