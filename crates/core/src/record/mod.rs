//! What the approver remembers of a node's certificates, and the format it is stored in.

mod keys;

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::DrillReport;
use node_approver_proof::token::Instance;
use node_approver_types::{ArcStr, Fingerprint, KeyId, Lifetime, Name, NodeName};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

pub(crate) use self::keys::MOST_KEYS;
pub use self::keys::{ClientKey, Origin, OtherKey, Standing};
use crate::code::Kind;

/// The label, with the value `true`, on every record's ConfigMap.
pub const LABEL: &str = "node-approver/record";
/// The ConfigMap key that holds the record.
pub const DATA_KEY: &str = "record.json";
/// The format this release writes, and the newest it reads.
pub const FORMAT_VERSION: u64 = 1;

const MOST_ERROR_CHARACTERS: usize = 512;
const MAX_OBJECT_NAME_LENGTH: usize = 253;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub node: NodeName,
    #[serde(rename = "nodeUID")]
    pub node_uid: ArcStr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serving: Option<ServingHistory>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Lifetime>,
    /// Its lineage: the last few client certificates that are its own, in the order in which they were asked for.
    /// An approver that does not know this field drops it when it writes the record, so no key
    /// outlives a newer certificate that only that approver has seen.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty", deserialize_with = "keys_or_none")]
    pub client_keys: Box<[ClientKey]>,
    /// Tells the host that the node has run on from a new one, even if its object is made again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Fingerprint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<Details>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drill: Option<Box<Drill>>,
}

/// What few records have. It is boxed, so that the others take no room for it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    /// The client certificates in the node's name that are not its own.
    pub other_keys: Vec<OtherKey>,
    /// When an operator last said which key is the node's.
    pub settled: Option<Timestamp>,
    /// The end of the join window that the node has spent, if the operator had set one.
    pub joined_until: Option<Timestamp>,
    /// When its Node was deleted. The record then has no owner, and the approver deletes it in time.
    pub removed: Option<Timestamp>,
    /// Its Node and its host were both removed, and the Node has come back without a join.
    pub cut_off: bool,
    /// The latest expiry of the client certificates that there was no room to keep.
    pub dropped_not_after: Option<Timestamp>,
    /// The latest expiries, where they are not those of the last certificates.
    pub client_not_after: Option<Timestamp>,
    pub serving_not_after: Option<Timestamp>,
    /// The instance that its join has proved. An approver that does not know this field drops it,
    /// and the node's tokens then count for nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<Instance>,
}

static NO_DETAILS: LazyLock<Details> = LazyLock::new(Details::default);

/// The last serving certificate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServingHistory {
    #[serde(flatten)]
    pub lifetime: Lifetime,
    /// Sorted by name, each once.
    #[serde(deserialize_with = "sorted_names")]
    pub names: Box<[RecordedName]>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedName {
    pub name: Name,
    pub witness: Grant,
}

/// On what ground a name got into a certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grant {
    Machine,
    DeclaredHost,
    Egress,
    History,
    Rule,
    /// Confirmed by a person, through `recover`.
    Operator,
    /// Approved by someone else, or seen in a handshake.
    Observed,
    /// Approved by someone else, though the node's host does not have it.
    Overruled,
}

/// The last word of a node's agent: a drill that has passed, or a report of trouble.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drill {
    /// When its request was made.
    pub at: Timestamp,
    /// Whether the agents' shared identity asked.
    pub as_agent: bool,
    /// Whether it passed by a key or token of the host, and not by the last certificate.
    #[serde(default)]
    pub by_host: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<DrilledCertificate>,
    #[serde(flatten)]
    pub report: DrillReport,
}

/// The last client certificate that passed a drill and was found to be from the client CA.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrilledCertificate {
    pub sha256: KeyId,
    pub not_after: Timestamp,
}

impl Drill {
    /// An agent drills once a day.
    pub fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.at).abs() < SignedDuration::from_hours(25)
    }
}

/// A record's ConfigMap, as found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredRecord {
    pub resource_version: Box<str>,
    pub content: Result<Record, RecordError>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RecordError {
    MissingKey,
    /// With the parser's message, which may repeat the text.
    NotJson(Box<str>),
    /// The record is about this node, and its ConfigMap is named after another.
    OtherNode(NodeName),
    VersionZero,
    Newer(u64),
}

impl StoredRecord {
    /// Reads the ConfigMap `name`, whose [`DATA_KEY`] holds `data`.
    pub fn read(name: &str, resource_version: &str, data: Option<&str>) -> Self {
        let content = match data.ok_or(RecordError::MissingKey).and_then(Record::decode) {
            Ok(it) if object_name_of(&it.node) != name => Err(RecordError::OtherNode(it.node)),
            content => content,
        };
        Self { resource_version: resource_version.into(), content }
    }
}

impl Record {
    pub fn empty(node: NodeName, node_uid: ArcStr) -> Self {
        let (serving, client, client_keys, host, details, drill) = Default::default();
        Self { node, node_uid, serving, client, client_keys, host, details, drill }
    }

    pub fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(&NO_DETAILS)
    }

    pub fn change_details(&mut self, change: impl FnOnce(&mut Details)) {
        change(self.details.get_or_insert_default());
        self.details.take_if(|details| **details == *NO_DETAILS);
    }

    /// Of the node's last certificate of this kind.
    pub(crate) fn lifetime(&self, kind: Kind) -> Option<Lifetime> {
        if kind == Kind::Client { self.client } else { Some(self.serving.as_ref()?.lifetime) }
    }

    /// The latest expiry of any certificate of this kind in the node's name, whoever holds it.
    pub fn last_expiry(&self, kind: Kind) -> Option<Timestamp> {
        let earlier = match kind {
            Kind::Client => self.details().client_not_after,
            Kind::Serving => self.details().serving_not_after,
        };
        self.lifetime(kind).map(|it| it.not_after).max(earlier)
    }

    /// Keeps [`Self::last_expiry`] from falling behind this.
    pub(crate) fn note_expiry(&mut self, kind: Kind, expiry: Option<Timestamp>) {
        if expiry > self.last_expiry(kind) {
            self.change_details(|details| match kind {
                Kind::Client => details.client_not_after = expiry,
                Kind::Serving => details.serving_not_after = expiry,
            });
        }
    }

    /// What outlasts the Node: the keys, the host and the expiries. History ends with it.
    pub(crate) fn without_node(&self) -> Self {
        let mut left = Self { serving: None, client: None, drill: None, ..self.clone() };
        Kind::BOTH.into_iter().for_each(|kind| left.note_expiry(kind, self.last_expiry(kind)));
        left
    }

    pub fn decode(text: &str) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let damaged = |error: serde_json::Error| {
            RecordError::NotJson(error.to_string().chars().take(MOST_ERROR_CHARACTERS).collect())
        };
        match serde_json::from_str::<Header>(text).map_err(damaged)?.version {
            0 => Err(RecordError::VersionZero),
            FORMAT_VERSION => serde_json::from_str(text).map_err(damaged),
            newer => Err(RecordError::Newer(newer)),
        }
    }

    pub fn encode(&self) -> String {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u64,
            #[serde(flatten)]
            record: &'a Record,
        }
        // Only a map with keys that are not text could fail, and there is none.
        serde_json::to_string(&Versioned { version: FORMAT_VERSION, record: self })
            .unwrap_or_default()
    }

    /// Takes from the stored record of the same Node what this one lacks.
    pub(crate) fn take_newer_parts(&mut self, stored: &Self) {
        let (own, theirs) = (self.clone(), stored.details());
        let issued = |record: &Self| record.lifetime(Kind::Serving).map(|it| it.not_before);
        if issued(stored) > issued(self) {
            self.serving.clone_from(&stored.serving);
        }
        if stored.drill.as_ref().map(|it| it.at) > self.drill.as_ref().map(|it| it.at) {
            self.drill.clone_from(&stored.drill);
        }
        self.take_keys(stored);
        self.host = self.host.or(stored.host);
        self.change_details(|details| {
            details.removed = theirs.removed.or(details.removed);
            details.dropped_not_after = details.dropped_not_after.max(theirs.dropped_not_after);
            details.joined_until = details.joined_until.or(theirs.joined_until);
            details.instance = details.instance.take().or(theirs.instance.clone());
        });
        if self.details().removed.is_some() {
            *self = self.without_node();
        }
        for kind in Kind::BOTH {
            self.note_expiry(kind, own.last_expiry(kind).max(stored.last_expiry(kind)));
        }
    }
}

impl ServingHistory {
    pub fn grant(&self, name: &Name) -> Option<Grant> {
        let place = self.names.binary_search_by(|recorded| recorded.name.cmp(name)).ok()?;
        Some(self.names.get(place)?.witness)
    }
}

/// Keys that cannot be read count as none, and do not spoil the rest of the record.
fn keys_or_none<'de, D: Deserializer<'de>>(from: D) -> Result<Box<[ClientKey]>, D::Error> {
    Ok(serde_json::from_str(<&RawValue>::deserialize(from)?.get()).unwrap_or_default())
}

fn sorted_names<'de, D: Deserializer<'de>>(from: D) -> Result<Box<[RecordedName]>, D::Error> {
    let mut names = Vec::<RecordedName>::deserialize(from)?;
    names.sort_by(|a, b| a.name.cmp(&b.name));
    names.dedup_by(|a, b| a.name == b.name);
    Ok(names.into())
}

/// The name of the ConfigMap that holds `node`'s record.
pub fn object_name_of(node: &NodeName) -> String {
    name_after("node-record", node)
}

/// The node a record's ConfigMap is named after, unless the node's name was too long to fit.
pub(crate) fn node_of(object_name: &str) -> Option<NodeName> {
    object_name.strip_prefix("node-record-")?.parse().ok()
}

/// A name that is too long is hashed. That follows a dot, so that no Node can be named to collide with it.
pub(crate) fn name_after(prefix: &str, node: &NodeName) -> String {
    let name = Some(format!("{prefix}-{node}")).filter(|it| it.len() <= MAX_OBJECT_NAME_LENGTH);
    name.unwrap_or_else(|| format!("{prefix}.{}", KeyId::of(node.as_str().as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../../samples/record-v1.json");

    #[test]
    fn the_version_1_sample_opens_whole() {
        let record =
            StoredRecord::read("node-record-worker-1", "7", Some(VERSION_1)).content.unwrap();
        let serving = record.serving.as_ref().unwrap();
        assert_eq!(serving.grant(&"192.0.2.13".parse().unwrap()), Some(Grant::Machine));
        assert_eq!(serving.grant(&"192.0.2.99".parse().unwrap()), Some(Grant::Rule));
        let as_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(as_json(&record.encode()), as_json(VERSION_1));
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        assert_eq!(Record::decode(r#"{"version":2,"node":[]}"#), Err(RecordError::Newer(2)));
        let bad_name = VERSION_1.replace("192.0.2.13", "*");
        let bad_witness = VERSION_1.replace("machine", "hearsay");
        for text in ["", "{", "[]", r#"{"version":1}"#, r#"{"version":0}"#, &bad_name, &bad_witness]
        {
            assert!(
                matches!(
                    Record::decode(text),
                    Err(RecordError::NotJson(_) | RecordError::VersionZero)
                ),
                "{text}"
            );
        }
    }

    #[test]
    fn a_record_under_another_nodes_name_is_damaged() {
        let stored = StoredRecord::read("node-record-worker-2", "7", Some(VERSION_1));
        assert_eq!(stored.content, Err(RecordError::OtherNode("worker-1".parse().unwrap())));
    }

    #[test]
    fn the_longest_node_name_gets_a_valid_object_name() {
        let name = object_name_of(&"n".repeat(253).parse().unwrap());
        assert!(name.parse::<NodeName>().is_ok(), "{name}");
        assert_eq!(
            name,
            "node-record.1f2036e55e5cabdddc2d26761253e64ddb08d4f0b12dceb4a25b1e8438a2be40"
        );
    }

    #[test]
    fn names_are_found_in_whatever_order_they_are_stored() {
        let mut reversed = Record::decode(VERSION_1).unwrap();
        reversed.serving.as_mut().unwrap().names.reverse();
        let read = Record::decode(&reversed.encode()).unwrap().serving.unwrap();
        for recorded in reversed.serving.unwrap().names {
            assert_eq!(read.grant(&recorded.name), Some(recorded.witness));
        }
    }
}
