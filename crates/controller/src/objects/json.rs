//! The pieces that every decoder shares.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::str::FromStr;

use jiff::Timestamp;
use node_approver_core::model::Key;
use node_approver_types::text::quoted;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Why an object cannot be read. Safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub(super) String);

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self(quoted(&error.to_string()))
    }
}

impl From<node_approver_types::name::NameError> for DecodeError {
    fn from(error: node_approver_types::name::NameError) -> Self {
        Self(error.to_string())
    }
}

/// A string that is copied only if it holds escapes.
#[derive(Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// Go writes an unset string as `""` about as often as it leaves it out.
pub(super) fn non_empty<'a>(text: &'a Option<Text<'_>>) -> Option<&'a str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// A value that counts as absent when it is null or does not parse.
pub(super) struct Lenient<T>(pub Option<T>);

impl<T> Default for Lenient<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(serde_json::from_str(<&RawValue>::deserialize(deserializer)?.get()).ok()))
    }
}

/// A list that may be null, without the entries that do not parse.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Entries<T>(Option<Vec<Lenient<T>>>);

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Entries<T> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.0.iter().flatten().filter_map(|entry| entry.0.as_ref())
    }
}

impl Entries<Text<'_>> {
    pub(super) fn parsed<T: FromStr>(&self) -> impl Iterator<Item = T> {
        self.iter().filter_map(|text| text.parse().ok())
    }
}

/// Labels, annotations or data, left undecoded until one is asked for.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Strings<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Strings<'a> {
    pub(super) fn get(&self, key: &str) -> Option<Text<'a>> {
        let all: BTreeMap<Text<'a>, &'a RawValue> = serde_json::from_str(self.0?.get()).ok()?;
        serde_json::from_str(all.get(key)?.get()).ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Metadata<'a> {
    pub name: Text<'a>,
    pub namespace: Option<Text<'a>>,
    pub uid: Text<'a>,
    pub resource_version: Text<'a>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub labels: Strings<'a>,
    pub annotations: Strings<'a>,
}

/// The frame of most kinds.
#[derive(Deserialize)]
struct Frame<'a, Spec, Status> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    spec: Option<Spec>,
    status: Option<Status>,
}

/// An object's metadata, spec and status. A missing spec or status is an empty one.
pub(super) fn parts<'a, Spec, Status>(
    json: &'a [u8],
) -> Result<(Metadata<'a>, Spec, Status), DecodeError>
where
    Spec: Deserialize<'a> + Default,
    Status: Deserialize<'a> + Default,
{
    let Frame::<Spec, Status> { metadata, spec, status } = serde_json::from_slice(json)?;
    Ok((metadata, spec.unwrap_or_default(), status.unwrap_or_default()))
}

/// An entry of `status.addresses`, on a Node or a Machine.
#[derive(Deserialize)]
pub(super) struct Address<'a> {
    #[serde(borrow, default, rename = "type")]
    pub kind: Text<'a>,
    #[serde(borrow)]
    pub address: Text<'a>,
}

pub(super) fn without_repeats<T: Ord + Clone>(items: impl Iterator<Item = T>) -> Box<[T]> {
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
pub(super) struct Identity<'a> {
    #[serde(borrow)]
    pub name: Text<'a>,
    #[serde(borrow)]
    pub namespace: Option<Text<'a>>,
}

impl<'a> Identity<'a> {
    pub(super) fn of(json: &'a [u8]) -> Result<Self, DecodeError> {
        Ok(serde_json::from_slice::<Named>(json)?.metadata)
    }
}

/// An object's [`Key`]: `namespace/name` if `qualified` and it has a namespace, else its name.
pub fn key(json: &[u8], qualified: bool) -> Result<Key, DecodeError> {
    let Identity { name, namespace } = Identity::of(json)?;
    Ok(match non_empty(&namespace).filter(|_| qualified) {
        Some(namespace) => format!("{namespace}/{}", &*name).into(),
        None => (*name).into(),
    })
}
