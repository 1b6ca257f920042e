//! Takes the JSON pieces of one file: tells lists from objects, and hands on those we use.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use node_approver_controller::objects::Lazy;
use node_approver_types::quoted;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::contents::{Dump, GroupKind};
use crate::yaml::{MAX_DEPTH, too_deep};

pub const CUT_SHORT: &str = "the document is cut short, so objects or parts of them may be missing";
/// In a spec, a status or a condition.
const TIMES: [&str; 5] =
    ["renewTime", "lastUpdated", "lastHeartbeatTime", "lastTransitionTime", "lastUpdateTime"];

/// An `apiVersion` and a `kind`.
type Type = (String, String);

/// One object of a kind we use.
pub(super) struct RawObject<'a> {
    pub kind: GroupKind,
    /// Empty if it has none.
    pub namespace: &'a str,
    pub name: &'a str,
    pub version: &'a str,
    /// Its type, its `managedFields` and a Node's images may be left out.
    pub json: &'a [u8],
}

/// Takes each object. Its error says what is wrong with the object, and is reported as a problem.
pub(super) type Sink<'a> = dyn FnMut(RawObject, &mut Dump) -> Result<()> + 'a;

pub(super) struct Objects<'a, 'sink> {
    pub origin: &'a str,
    /// A file that the user has given should hold only objects. Others may hold anything.
    pub is_given: bool,
    pub dump: &'a mut Dump,
    pub sink: &'a mut Sink<'sink>,
    /// The list whose items are arriving.
    pub list: Option<List>,
    /// Whether the file has had an object of any kind, or a problem.
    pub saw_something: bool,
}

pub(super) struct List {
    item_type: Option<Type>,
    /// Items without a type, and their lines, while the list's own kind is yet to come.
    waiting: Vec<(usize, Vec<u8>)>,
}

impl Objects<'_, '_> {
    pub fn report(&mut self, line: usize, message: impl ToString) {
        self.saw_something = true;
        self.dump.report(self.origin, Some(line), message);
    }

    /// `document` gives the fields that come before the items. It is called only for the first
    /// `items` of a document, or one that repeats the key would take quadratic time.
    pub fn list_begins(&mut self, document: impl FnOnce() -> Vec<u8>) {
        self.list.get_or_insert_with(|| {
            let item_type = Header::of(&document()).unwrap_or_default().item_type();
            List { item_type: item_type.filter(|it| !it.0.is_empty()), waiting: Vec::new() }
        });
    }

    pub fn item(&mut self, line: usize, json: &[u8]) {
        let item_type = self.list.as_ref().and_then(|list| list.item_type.clone());
        self.value(line, json, item_type.as_ref(), 0);
    }

    /// Ends a document, and with it the list that it may have had. `json` may be empty.
    pub fn document(&mut self, line: usize, json: &[u8]) {
        let list = self.list.take();
        self.value(line, json, None, 0);
        let (Some(list), Ok(header)) = (list, Header::of(json)) else { return };
        // kubectl writes a list's kind after its items.
        if header.api_version.0.is_some() && header.kind.0.is_none() {
            return self.report(line, CUT_SHORT);
        }
        for (line, json) in list.waiting {
            self.value(line, &json, header.item_type().as_ref(), 0);
        }
    }

    /// Reads a list or an object. One without a type takes `of`, that of its list's items.
    fn value(&mut self, line: usize, json: &[u8], of: Option<&Type>, depth: usize) {
        let header = match Header::of(json) {
            Ok(header) => header,
            Err(error) => {
                let (line, text) = (line + error.line().saturating_sub(1), error.to_string());
                let cause = text.split(" at line ").next().unwrap_or_default();
                return self.report(line, format!("damaged object: {cause}"));
            }
        };
        if let Some(item_type) = header.item_type() {
            return self.whole_list(line, &header, &item_type, depth);
        }
        let (api_version, kind) = (text(header.api_version), text(header.kind));
        if let (Some(api_version), Some(kind)) = (&api_version, &kind) {
            return self.object(line, json, &header, api_version, kind);
        }
        let is_object = header.metadata.field("name").0.is_some();
        // Support tools leave the type out, and name the file or its folder for it.
        let named = || self.origin.rsplit('/').take(3).find_map(GroupKind::named);
        let named =
            || named().filter(|_| is_object).map(|it| (format!("{}/v1", it.0), it.1.into()));
        let inherited = of.filter(|of| !of.1.is_empty()).cloned().or_else(named);
        if let (Some(list), None, None) = (&mut self.list, of, &kind) {
            let slim = |_| (line, without_bulk(json).unwrap_or_else(|_| json.into()));
            list.waiting.extend(header.metadata.0.map(slim));
        } else if let Some(inherited) = inherited {
            let own = (api_version.unwrap_or(inherited.0), kind.unwrap_or(inherited.1));
            self.object(line, json, &header, &own.0, &own.1);
        } else if header.insights_metadata.0.is_some() {
            self.value(line, &from_insights(json).unwrap_or_default(), None, depth);
        } else if is_object && self.is_given {
            self.report(line, "an object lacks its apiVersion or kind");
        }
    }

    /// Reads a list, with any items that the splitter left in it, as it does in a list of lists.
    fn whole_list(&mut self, line: usize, header: &Header, item_type: &Type, depth: usize) {
        if depth == MAX_DEPTH {
            return self.report(line, too_deep(line).message);
        }
        self.saw_something = true;
        self.dump.kinds.extend(GroupKind::of(&item_type.0, &item_type.1));
        if text(header.metadata.field("continue")).is_some() {
            self.report(line, "this is one page of a longer list, so objects may be missing");
        }
        for item in header.items.parse::<Vec<&RawValue>>().unwrap_or_default() {
            self.value(line, item.get().as_bytes(), Some(item_type), depth + 1);
        }
    }

    fn object(&mut self, line: usize, json: &[u8], header: &Header, api_version: &str, kind: &str) {
        self.saw_something = true;
        let Some(kind) = GroupKind::of(api_version, kind) else { return };
        self.dump.kinds.insert(kind);
        // Any other object may have come from elsewhere, as from a backup or with an application.
        if kind.is_node_or_host() || [GroupKind::CSR, GroupKind::LEASE].contains(&kind) {
            let created = header.metadata.field("creationTimestamp").parse();
            let changed = newest(header.spec).max(newest(header.status));
            self.dump.newest = self.dump.newest.max(created).max(changed);
        }
        let metadata: BTreeMap<String, Lazy> = header.metadata.parse().unwrap_or_default();
        let field = |key| metadata.get(key).and_then(|it| text(*it)).unwrap_or_default();
        let [name, namespace, version] = &["name", "namespace", "resourceVersion"].map(field);
        let object = RawObject { kind, namespace, name, version, json };
        if let Err(problem) = (self.sink)(object, self.dump) {
            self.report(line, format!("{} {}: {problem}", kind.1, quoted(name)));
        }
    }
}

/// The top-level fields of a document. Other programs' files may have anything in them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Header<'a> {
    api_version: Lazy<'a>,
    kind: Lazy<'a>,
    items: Lazy<'a>,
    metadata: Lazy<'a>,
    spec: Lazy<'a>,
    status: Lazy<'a>,
    /// An Insights archive keeps requests in a form of its own.
    #[serde(rename = "ObjectMeta")]
    insights_metadata: Lazy<'a>,
}

impl<'a> Header<'a> {
    /// An array or a scalar has an empty header.
    fn of(json: &'a [u8]) -> serde_json::Result<Self> {
        if json.starts_with(b"{") { serde_json::from_slice(json) } else { Ok(Self::default()) }
    }

    /// The type of a list's items. Its kind is empty for a plain `List`.
    fn item_type(&self) -> Option<Type> {
        let kind = text(self.kind)?.strip_suffix("List")?.to_owned();
        Some((text(self.api_version).unwrap_or_default(), kind))
    }
}

/// `None` unless it is a string with something in it.
fn text(field: Lazy) -> Option<String> {
    field.parse().filter(|text: &String| !text.is_empty())
}

fn newest(part: Lazy) -> Option<Timestamp> {
    let fields: BTreeMap<String, Lazy> = part.parse()?;
    let conditions = fields.get("conditions").and_then(|it| it.parse::<Vec<Lazy>>());
    let own = TIMES.iter().filter_map(|key| fields.get(*key)?.parse());
    own.chain(conditions.into_iter().flatten().filter_map(newest)).max()
}

/// A request from an Insights archive, which has neither its content nor its certificate.
fn from_insights(json: &[u8]) -> Option<Vec<u8>> {
    let it: Value = serde_json::from_slice(json).ok()?;
    let at = |path| it.pointer(path).filter(|value| !value.is_null());
    let username = at("/Spec/Username")?.as_str()?;
    let request = json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": GroupKind::CSR.1, "metadata": at("/ObjectMeta"),
        "spec": {"username": username, "usages": at("/Spec/Usages")},
        "status": {"conditions": at("/Status/Conditions")},
    });
    let is_a_kubelets = username.starts_with("system:node:") || username.contains("bootstrap");
    (is_a_kubelets && at("/Status/Cert").is_none()).then(|| request.to_string().into_bytes())
}

/// Most of a Node is its images, and most of anything else is its managed fields.
fn without_bulk(json: &[u8]) -> serde_json::Result<Vec<u8>> {
    type Fields = BTreeMap<String, Box<RawValue>>;
    let mut object: Fields = serde_json::from_slice(json)?;
    for (section, bulk) in [("metadata", "managedFields"), ("status", "images")] {
        if let Some(section) = object.get_mut(section) {
            let mut fields: Fields = serde_json::from_str(section.get())?;
            fields.remove(bulk);
            *section = to_raw_value(&fields)?;
        }
    }
    serde_json::to_vec(&object)
}
