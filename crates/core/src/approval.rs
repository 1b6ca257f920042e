//! What an approval says on the request: its grounds in words for people, and then as JSON for
//! whichever approver sees the request later. An asker can write neither, since both are status.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use node_approver_proof::token::Instance;
use node_approver_types::{ArcStr, Name};
use serde::{Deserialize, Serialize};

use crate::record::Grant;
use crate::{APPROVAL_REASON, CsrState, HostApi};

pub const MESSAGE_PREFIX: &str = "node-approver: ";
/// JSON escapes the quotes in its strings, so the last of these is where it starts.
const JSON_START: &str = r#"; {"witnesses":"#;

/// What records, claims and the audit log need to know of an approval. It is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grounds {
    pub witnesses: BTreeMap<Name, Grant>,
    /// Of the Node at the time, if there was one.
    #[serde(rename = "nodeUID", default, skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<ArcStr>,
    /// The names that the Node did not list then.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unlisted: BTreeSet<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<String>,
    /// The person whose command approved it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The end of the join window that it has spent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Timestamp>,
    /// The instance that a join has proved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Box<Instance>>,
}

/// The part of anyone's approval message that is meant for people.
pub fn words(message: &str) -> &str {
    message.rsplit_once(JSON_START).map_or(message, |(words, _)| words)
}

impl Grounds {
    /// The message for the Approved condition: these words, and then the grounds if there are any.
    pub fn after(&self, words: &str) -> String {
        if *self == Self::default() {
            return format!("{MESSAGE_PREFIX}{words}");
        }
        // Its maps have text for keys, so this cannot fail.
        format!("{MESSAGE_PREFIX}{words}; {}", serde_json::to_string(self).unwrap_or_default())
    }

    /// `None` unless we approved the request.
    pub fn of(state: &CsrState) -> Option<Self> {
        let CsrState::Approved { reason, message, .. } = state else { return None };
        let text = message.strip_prefix(MESSAGE_PREFIX).filter(|_| reason == APPROVAL_REASON)?;
        let json = text.strip_prefix(words(text)).and_then(|it| it.strip_prefix("; "));
        let typed = json.and_then(|json| serde_json::from_str(json).ok());
        Some(typed.unwrap_or_else(|| Self::from_words(text)))
    }

    /// Some stored approvals have no JSON, and only words such as
    /// `Machine ns/a: a, 192.0.2.1; rule 2: 192.0.2.9`.
    fn from_words(text: &str) -> Self {
        let groups = text.split("; ").filter_map(|group| group.split_once(": "));
        let witnesses = groups.flat_map(|(witness, names)| {
            let grant = match witness.split(' ').next().unwrap_or_default() {
                "declared" => Grant::DeclaredHost,
                "egress" => Grant::Egress,
                "history" => Grant::History,
                "operator" => Grant::Operator,
                kind if HostApi::APIS.iter().any(|api| api.kind() == kind) => Grant::Machine,
                _ => Grant::Rule,
            };
            names.split(", ").filter_map(move |name| Some((name.parse().ok()?, grant)))
        });
        Self { witnesses: witnesses.collect(), ..Self::default() }
    }
}
