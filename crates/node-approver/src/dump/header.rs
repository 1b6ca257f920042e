//! The fields that say what an object is, and when something last happened to it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use node_approver_controller::objects::Lazy;
use serde::Deserialize;

/// In a spec, a status or a condition.
const TIMES: [&str; 5] =
    ["renewTime", "lastUpdated", "lastHeartbeatTime", "lastTransitionTime", "lastUpdateTime"];

/// An `apiVersion` and a `kind`.
pub(super) type Type = (String, String);

/// The top-level fields of a document. Other programs' files may have anything in them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Header<'a> {
    pub api_version: Lazy<'a>,
    pub kind: Lazy<'a>,
    pub items: Lazy<'a>,
    pub metadata: Lazy<'a>,
    spec: Lazy<'a>,
    status: Lazy<'a>,
    /// An Insights archive keeps requests in a form of its own.
    #[serde(rename = "ObjectMeta")]
    pub insights_metadata: Lazy<'a>,
}

impl<'a> Header<'a> {
    /// An array or a scalar has an empty header.
    pub fn of(json: &'a [u8]) -> serde_json::Result<Self> {
        if json.starts_with(b"{") { serde_json::from_slice(json) } else { Ok(Self::default()) }
    }

    /// The type of a list's items. Its kind is empty for a plain `List`.
    pub fn item_type(&self) -> Option<Type> {
        let kind = text(self.kind)?.strip_suffix("List")?.to_owned();
        Some((text(self.api_version).unwrap_or_default(), kind))
    }

    pub fn newest(&self) -> Option<Timestamp> {
        self.metadata
            .field("creationTimestamp")
            .parse()
            .max(newest(self.spec))
            .max(newest(self.status))
    }
}

/// `None` unless it is a string with something in it.
pub(super) fn text(field: Lazy) -> Option<String> {
    field.parse().filter(|text: &String| !text.is_empty())
}

fn newest(part: Lazy) -> Option<Timestamp> {
    let fields: BTreeMap<String, Lazy> = part.parse()?;
    let conditions = fields.get("conditions").and_then(|it| it.parse::<Vec<Lazy>>());
    let own = TIMES.iter().filter_map(|key| fields.get(*key)?.parse());
    own.chain(conditions.into_iter().flatten().filter_map(newest)).max()
}
