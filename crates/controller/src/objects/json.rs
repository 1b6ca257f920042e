//! The pieces that every decoder shares.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;

use derive_more::Deref;
use jiff::Timestamp;
use node_approver_core::ObjectKey;
use node_approver_types::{Name, NameError, quoted};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub type Result<T, E = DecodeError> = std::result::Result<T, E>;

/// Why an object cannot be read. Safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub(super) String);

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self(quoted(&error.to_string()))
    }
}

impl From<NameError> for DecodeError {
    fn from(error: NameError) -> Self {
        Self(error.to_string())
    }
}

/// A string that is copied only if it holds escapes.
#[derive(Debug, Default, Deref, Deserialize, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[deref(forward)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Go writes an unset string as `""` about as often as it leaves it out.
pub fn non_empty<'a>(text: &'a Option<Text<'_>>) -> Option<&'a str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// A value that is decoded only when it is asked for. What does not parse counts as absent.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub struct Lazy<'a>(#[serde(borrow)] pub Option<&'a RawValue>);

impl<'a> Lazy<'a> {
    pub fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }

    pub fn field(self, key: &str) -> Self {
        let fields = self.parse::<BTreeMap<Text<'a>, &'a RawValue>>();
        Self(fields.and_then(|fields| fields.get(&Text(key.into())).copied()))
    }

    pub fn at<'k>(self, path: impl Iterator<Item = &'k str>) -> Self {
        path.fold(self, Self::field)
    }

    /// The string under a key.
    pub fn get(self, key: &str) -> Option<Text<'a>> {
        self.field(key).parse()
    }
}

/// A list that may be null. Its entries that do not parse are skipped.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Entries<'a>(#[serde(borrow)] Option<Vec<Lazy<'a>>>);

impl<'a> Entries<'a> {
    pub fn iter(&self) -> impl Iterator<Item = Lazy<'a>> {
        self.0.iter().flatten().copied()
    }

    /// The strings in it that parse as a `T`.
    pub fn parsed<T: FromStr>(&self) -> impl Iterator<Item = T> {
        self.iter().filter_map(|entry| entry.parse::<Text>()?.parse().ok())
    }

    /// For `status.addresses` of a Node or a Machine: each address, after its type.
    pub fn addresses(&self) -> impl Iterator<Item = (Text<'a>, Name)> {
        let entries = self.iter().filter_map(Lazy::parse::<Address<'a>>);
        entries.filter_map(|Address { kind, address }| Some((kind, address.parse().ok()?)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Metadata<'a> {
    pub name: Text<'a>,
    pub namespace: Option<Text<'a>>,
    pub uid: Text<'a>,
    pub resource_version: Text<'a>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub labels: Lazy<'a>,
    pub annotations: Lazy<'a>,
    managed_fields: Lazy<'a>,
}

impl<'a> Metadata<'a> {
    /// When the API server last took a change from a writer who owns the field at this path.
    pub fn stamp(&self, path: &[&str]) -> Option<Timestamp> {
        // Most writers do not even mention the field, which is far cheaper to see than to parse.
        let mentions = |all: &RawValue| path.last().is_some_and(|key| all.get().contains(key));
        let owners = self.writers().filter(|it| it.fields_v1.0.is_some_and(mentions));
        let owners = owners.filter(|it| it.fields_v1.at(path.iter().copied()).0.is_some());
        owners.filter_map(|entry| entry.time.parse()).max()
    }

    pub fn writers(&self) -> impl Iterator<Item = ManagedFields<'a>> {
        self.managed_fields.parse::<Vec<_>>().into_iter().flatten()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct ManagedFields<'a> {
    time: Lazy<'a>,
    pub manager: Lazy<'a>,
    pub subresource: Lazy<'a>,
    pub fields_v1: Lazy<'a>,
}

#[derive(Deserialize)]
struct Object<'a, Spec, Status> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    spec: Option<Spec>,
    status: Option<Status>,
}

/// An object's metadata, spec and status. A missing spec or status is an empty one.
pub fn parts<'a, Spec: Deserialize<'a> + Default, Status: Deserialize<'a> + Default>(
    json: &'a [u8],
) -> Result<(Metadata<'a>, Spec, Status)> {
    let Object::<Spec, Status> { metadata, spec, status } = serde_json::from_slice(json)?;
    Ok((metadata, spec.unwrap_or_default(), status.unwrap_or_default()))
}

#[derive(Deserialize)]
struct Address<'a> {
    #[serde(borrow, default, rename = "type")]
    kind: Text<'a>,
    #[serde(borrow)]
    address: Text<'a>,
}

pub fn without_repeats<T: Ord + Clone>(items: impl Iterator<Item = T>) -> Box<[T]> {
    let mut seen = std::collections::BTreeSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}

#[derive(Deserialize)]
struct Named<'a> {
    #[serde(borrow)]
    metadata: Identity<'a>,
}

/// The little that can still be read of an object that does not decode.
#[derive(Deserialize)]
pub struct Identity<'a> {
    #[serde(borrow)]
    pub name: Text<'a>,
    #[serde(borrow)]
    pub namespace: Option<Text<'a>>,
}

impl<'a> Identity<'a> {
    pub fn of(json: &'a [u8]) -> Result<Self> {
        Ok(serde_json::from_slice::<Named>(json)?.metadata)
    }
}

/// `namespace/name` if `qualified` and it has a namespace, else its name.
pub fn key(json: &[u8], qualified: bool) -> Result<ObjectKey> {
    let Identity { name, namespace } = Identity::of(json)?;
    Ok(match non_empty(&namespace).filter(|_| qualified) {
        Some(namespace) => format!("{namespace}/{}", &*name).into(),
        None => (*name).into(),
    })
}
