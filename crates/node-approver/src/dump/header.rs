//! The fields that say what an object is, and when something last happened to it.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

pub(super) struct TypeMeta {
    pub api_version: String,
    pub kind: String,
}

/// The top-level fields of a document. Other programs' files may have anything in them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Header<'a> {
    pub api_version: Loose<'a>,
    pub kind: Loose<'a>,
    pub items: Loose<'a>,
    pub metadata: Loose<'a>,
    spec: Loose<'a>,
    status: Loose<'a>,
    /// An Insights archive keeps requests in a form of its own.
    #[serde(rename = "ObjectMeta")]
    pub insights_metadata: Loose<'a>,
}

/// A field that may be missing or of any type.
#[derive(Default, Clone, Copy, Deserialize)]
pub(super) struct Loose<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Loose<'a> {
    pub(super) fn read<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }

    pub(super) fn is_set(self) -> bool {
        self.0.is_some()
    }

    pub(super) fn text(self) -> Option<String> {
        self.read().filter(|text: &String| !text.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Metadata<'a> {
    pub name: Loose<'a>,
    pub namespace: Loose<'a>,
    pub resource_version: Loose<'a>,
    creation_timestamp: Loose<'a>,
    pub r#continue: Loose<'a>,
}

/// The fields of a spec, a status or a condition that say when something happened.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Times<'a> {
    renew_time: Loose<'a>,
    last_updated: Loose<'a>,
    last_heartbeat_time: Loose<'a>,
    last_transition_time: Loose<'a>,
    last_update_time: Loose<'a>,
    conditions: Vec<Times<'a>>,
}

impl Times<'_> {
    fn newest(&self) -> Option<Timestamp> {
        let own = [
            self.renew_time,
            self.last_updated,
            self.last_heartbeat_time,
            self.last_transition_time,
            self.last_update_time,
        ];
        own.map(Loose::read).into_iter().chain(self.conditions.iter().map(Self::newest)).max()?
    }
}

impl<'a> Header<'a> {
    /// An array or a scalar has an empty header.
    pub(super) fn of(json: &'a [u8]) -> serde_json::Result<Self> {
        if json.starts_with(b"{") { serde_json::from_slice(json) } else { Ok(Self::default()) }
    }

    pub(super) fn own_type(&self) -> Option<TypeMeta> {
        Some(TypeMeta { api_version: self.api_version.text()?, kind: self.kind.text()? })
    }

    /// The type of a list's items. Its kind is empty for a plain `List`.
    pub(super) fn item_type(&self) -> Option<TypeMeta> {
        let kind = self.kind.text()?.strip_suffix("List")?.to_owned();
        Some(TypeMeta { api_version: self.api_version.text().unwrap_or_default(), kind })
    }

    pub(super) fn newest(&self, metadata: &Metadata) -> Option<Timestamp> {
        let parts = [self.spec, self.status].map(|part| part.read::<Times>()?.newest());
        parts.into_iter().chain([metadata.creation_timestamp.read()]).max()?
    }
}
