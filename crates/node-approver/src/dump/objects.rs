//! Takes the JSON pieces of one file: tells lists from objects, and hands on those we use.

use std::collections::BTreeMap;
use std::error::Error;

use node_approver_types::text::quoted;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::contents::Dump;
use super::header::{Header, Metadata, TypeMeta};
use super::kinds::GroupKind;
use super::limits::{MAX_DEPTH, TOO_DEEP};

/// One object of a kind we use.
pub(super) struct RawObject<'a> {
    pub api_version: &'a str,
    pub kind: GroupKind,
    /// Empty if it has none.
    pub namespace: &'a str,
    pub name: &'a str,
    pub resource_version: &'a str,
    /// Always with `apiVersion` and `kind`. `managedFields` and a Node's images may be left out.
    pub json: &'a [u8],
}

/// Takes each object. Its error says what is wrong with the object, and is reported as a problem.
pub(super) type Sink<'a> = dyn FnMut(RawObject, &mut Dump) -> Result<(), Box<dyn Error>> + 'a;

pub(super) struct Objects<'a, 'sink> {
    origin: &'a str,
    dump: &'a mut Dump,
    sink: &'a mut Sink<'sink>,
    list: Option<List>,
    /// The kind that the file or its folder is named for. Support tools leave that out of objects.
    named: Option<GroupKind>,
    is_given: bool,
    /// Whether the file has had an object of any kind, or a problem.
    pub saw_something: bool,
}

/// The list whose items are arriving.
#[derive(Default)]
struct List {
    item_type: Option<TypeMeta>,
    /// Items without a type, and their lines, while the list's own kind is yet to come.
    waiting: Vec<(usize, Vec<u8>)>,
}

impl<'a, 'sink> Objects<'a, 'sink> {
    /// A file that the user has given should hold only objects. Others may hold anything.
    pub(super) fn new(
        origin: &'a str,
        is_given: bool,
        dump: &'a mut Dump,
        sink: &'a mut Sink<'sink>,
    ) -> Self {
        let named = origin.rsplit('/').take(3).find_map(GroupKind::named);
        Self { origin, dump, sink, list: None, named, is_given, saw_something: false }
    }

    pub(super) fn report(&mut self, line: usize, message: impl ToString) {
        self.saw_something = true;
        self.dump.report(self.origin, Some(line), message);
    }

    pub(super) fn cut_short(&mut self, line: usize) {
        self.report(line, "the document is cut short, so objects or parts of them may be missing");
    }

    /// `document` gives the fields that come before the items. It is called only for the first
    /// `items` of a document, or one that repeats the key would take quadratic time.
    pub(super) fn list_begins(&mut self, document: impl FnOnce() -> Vec<u8>) {
        if self.list.is_some() {
            return;
        }
        let document = document();
        let header = Header::of(&document).unwrap_or_default();
        let item_type = header.item_type().filter(|item| !item.api_version.is_empty());
        self.list = Some(List { item_type, waiting: Vec::new() });
    }

    pub(super) fn item(&mut self, line: usize, json: &[u8]) {
        let mut list = self.list.take().unwrap_or_default();
        if let Some(header) = self.header(line, json) {
            if header.kind.is_set() || list.item_type.is_some() {
                self.value(line, json, &header, list.item_type.as_ref(), 0);
            } else if header.metadata.is_set() {
                list.waiting.push((line, without_bulk(json).unwrap_or_else(|_| json.to_vec())));
            }
        }
        self.list = Some(list);
    }

    /// Ends a document, and with it the list that it may have had. `json` may be empty.
    pub(super) fn document(&mut self, line: usize, json: &[u8]) {
        let list = self.list.take();
        let Some(header) = self.header(line, json) else { return };
        self.value(line, json, &header, None, 0);
        let Some(List { waiting, .. }) = list else { return };
        // kubectl writes a list's kind after its items.
        if header.api_version.is_set() && !header.kind.is_set() {
            return self.cut_short(line);
        }
        let item_type = header.item_type();
        for (line, json) in waiting {
            if let Some(header) = self.header(line, &json) {
                self.value(line, &json, &header, item_type.as_ref(), 0);
            }
        }
    }

    fn header<'j>(&mut self, line: usize, json: &'j [u8]) -> Option<Header<'j>> {
        let header = Header::of(json).map_err(|error| {
            let text = error.to_string();
            let cause = text.split(" at line ").next().unwrap_or_default();
            self.report(line + error.line().saturating_sub(1), format!("damaged object: {cause}"));
        });
        header.ok()
    }

    /// Reads a list or an object. One without a type takes `of`, that of its list's items.
    fn value(
        &mut self,
        line: usize,
        json: &[u8],
        header: &Header,
        of: Option<&TypeMeta>,
        depth: usize,
    ) {
        if let Some(item_type) = header.item_type() {
            return self.whole_list(line, header, &item_type, depth);
        }
        let named = self.named.map(|GroupKind(group, kind)| TypeMeta {
            api_version: format!("{group}/v1").trim_start_matches('/').to_owned(),
            kind: kind.to_owned(),
        });
        let is_object = header.metadata.read().is_some_and(|it: Metadata| it.name.is_set());
        let of = of.filter(|of| !of.kind.is_empty()).or(named.as_ref().filter(|_| is_object));
        let filled = of.map(|of| TypeMeta {
            api_version: header.api_version.text().unwrap_or_else(|| of.api_version.clone()),
            kind: header.kind.text().unwrap_or_else(|| of.kind.clone()),
        });
        match (header.own_type(), filled) {
            (Some(own), _) => self.object(line, json, header, &own),
            (None, Some(inherited)) => match with_type(json, &inherited) {
                Ok(json) => self.object(line, &json, header, &inherited),
                Err(_) => self.report(line, "an item of the list is no object"),
            },
            _ if header.insights_metadata.is_set() => {
                self.document(line, &from_insights(json).unwrap_or_default())
            }
            _ if is_object && self.is_given => {
                self.report(line, "an object lacks its apiVersion or kind")
            }
            _ => {}
        }
    }

    /// Reads a list, with any items that the splitter left in it, as it does in a list of lists.
    fn whole_list(&mut self, line: usize, header: &Header, item_type: &TypeMeta, depth: usize) {
        if depth == MAX_DEPTH {
            return self.report(line, TOO_DEEP);
        }
        self.saw_something = true;
        self.dump.kinds.extend(GroupKind::of(&item_type.api_version, &item_type.kind));
        if header.metadata.read().is_some_and(|list: Metadata| list.r#continue.text().is_some()) {
            self.report(line, "this is one page of a longer list, so objects may be missing");
        }
        for item in header.items.read::<Vec<&RawValue>>().unwrap_or_default() {
            let json = item.get().as_bytes();
            if let Some(header) = self.header(line, json) {
                self.value(line, json, &header, Some(item_type), depth + 1);
            }
        }
    }

    fn object(&mut self, line: usize, json: &[u8], header: &Header, own: &TypeMeta) {
        self.saw_something = true;
        let Some(kind) = GroupKind::of(&own.api_version, &own.kind) else { return };
        let metadata: Metadata = header.metadata.read().unwrap_or_default();
        self.dump.kinds.insert(kind);
        // Any other object may have come from elsewhere, as from a backup or with an application.
        if kind.is_node_or_host() || [GroupKind::CSR, GroupKind::LEASE].contains(&kind) {
            self.dump.newest = self.dump.newest.max(header.newest(&metadata));
        }
        let [name, namespace, resource_version] =
            &[metadata.name, metadata.namespace, metadata.resource_version]
                .map(|field| field.text().unwrap_or_default());
        let api_version = &own.api_version;
        let object = RawObject { api_version, kind, namespace, name, resource_version, json };
        if let Err(problem) = (self.sink)(object, self.dump) {
            self.report(line, format!("{} {}: {problem}", kind.1, quoted(name)));
        }
    }
}

/// A request from an Insights archive, which has neither its content nor its certificate.
fn from_insights(json: &[u8]) -> Option<Vec<u8>> {
    let it: Value = serde_json::from_slice(json).ok()?;
    let at = |path| it.pointer(path).filter(|value| !value.is_null());
    let request = json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": GroupKind::CSR.1, "metadata": at("/ObjectMeta"),
        "spec": {"username": at("/Spec/Username")?, "usages": at("/Spec/Usages")},
        "status": {"conditions": at("/Status/Conditions")},
    });
    let username = at("/Spec/Username")?.as_str()?;
    let is_a_kubelets = username.starts_with("system:node:") || username.contains("bootstrap");
    (is_a_kubelets && at("/Status/Cert").is_none()).then(|| request.to_string().into_bytes())
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

fn with_type(
    json: &[u8],
    TypeMeta { api_version, kind }: &TypeMeta,
) -> serde_json::Result<Vec<u8>> {
    let api_version = serde_json::value::to_raw_value(api_version)?;
    let kind = serde_json::value::to_raw_value(kind)?;
    let mut fields: Fields = serde_json::from_slice(json)?;
    fields.extend([("apiVersion".into(), &*api_version), ("kind".into(), &*kind)]);
    serde_json::to_vec(&fields)
}

/// Most of a Node is its images, and most of anything else is its managed fields.
fn without_bulk(json: &[u8]) -> serde_json::Result<Vec<u8>> {
    let mut object: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(json)?;
    for (section, bulk) in [("metadata", "managedFields"), ("status", "images")] {
        if let Some(section) = object.get_mut(section) {
            let mut fields: Fields = serde_json::from_str(section.get())?;
            fields.remove(bulk);
            *section = serde_json::value::to_raw_value(&fields)?;
        }
    }
    serde_json::to_vec(&object)
}
