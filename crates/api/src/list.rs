//! Whole objects, and consistent, paged lists that are read an item at a time.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Incoming as Body;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Error, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::budget::Buffer;
use crate::client::Result;
use crate::framing::{LARGE_OBJECT, LARGEST_OBJECT, Piece, Splitter};
use crate::path::escaped;
use crate::{Api, Collection, Failure, Resource, unless};

const PAGE_SIZE: usize = 500;
/// For one request, or one page of a list.
pub const DEADLINE: Duration = Duration::from_secs(20);
/// For a small read that requests wait for: as long as an API server gives itself by default.
pub const LONG_DEADLINE: Duration = Duration::from_secs(60);

pub struct List {
    api: Api,
    collection: Collection,
    page_deadline: Duration,
    page: Option<Page>,
    /// The metadata of the last complete page.
    position: Option<Position>,
}

struct Page {
    body: Body,
    items: Items,
    started: Instant,
    charged: Buffer,
}

/// What has arrived of a page.
struct Items {
    splitter: Splitter,
    unread: VecDeque<Bytes>,
    /// The page with `items` left empty.
    envelope: Vec<u8>,
}

/// A page or an object, for its version.
#[derive(Deserialize)]
pub(super) struct Envelope {
    pub metadata: Position,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Position {
    pub resource_version: String,
    #[serde(default, rename = "continue")]
    token: String,
}

impl Api {
    /// Starts a list. Nothing is sent before the first [`List::next`].
    pub fn list(&self, collection: Collection, page_deadline: Duration) -> List {
        let page_deadline = self.read_deadline(page_deadline);
        List { api: self.clone(), collection, page_deadline, page: None, position: None }
    }
}

impl List {
    /// The next object's JSON, or `None` at the end. After an error, start a new list.
    /// Built-in kinds leave `apiVersion` and `kind` out of list items.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            let Some(page) = &mut self.page else {
                let token = match &self.position {
                    Some(position) if position.token.is_empty() => return Ok(None),
                    Some(position) => format!("&continue={}", escaped(&position.token)),
                    None => String::new(),
                };
                let path = self.collection.with_query(format_args!("limit={PAGE_SIZE}{token}"));
                let started = Instant::now();
                let body = self.api.stream(&path, self.page_deadline).await?;
                let charged = self.api.budget().buffer();
                self.page = Some(Page { body, items: Items::new(), started, charged });
                continue;
            };
            if let Some(item) = page.items.unread.pop_front() {
                return Ok(Some(item));
            }
            let chunk = self.api.chunk(&mut page.body);
            match self.api.within(page.started, self.page_deadline, chunk).await? {
                Some(chunk) => {
                    page.items.push(&chunk).map_err(|e| self.api.malformed(e))?;
                    let size = page.items.splitter.buffered();
                    page.charged.resize(size).await.map_err(|e| self.api.malformed(e))?;
                }
                None => {
                    let Envelope { metadata } = self.api.parse(&page.items.envelope)?;
                    (self.page, self.position) = (None, Some(metadata));
                }
            }
        }
    }

    /// The version to watch from, once the list has ended.
    pub(super) fn resource_version(&self) -> String {
        self.position.as_ref().map(|at| at.resource_version.clone()).unwrap_or_default()
    }
}

impl Items {
    fn new() -> Self {
        let splitter = Splitter::new(LARGEST_OBJECT, usize::MAX);
        Self { splitter, unread: VecDeque::new(), envelope: Vec::new() }
    }

    /// An item that is no JSON fails the list, since its neighbours may be lost within it.
    fn push(&mut self, chunk: &[u8]) -> serde_json::Result<()> {
        let fed = self.splitter.feed(chunk, |piece| match piece {
            Piece::ListStart(_) => {}
            Piece::Item(_, json) if json.len() > LARGE_OBJECT => {
                self.unread.push_back(std::mem::take(json).into())
            }
            Piece::Item(_, json) => self.unread.push_back(Bytes::copy_from_slice(json)),
            Piece::Document(_, json) => self.envelope = json.to_vec(),
        });
        fed.map_err(Error::custom)?;
        self.unread.iter().try_for_each(|json| serde_json::from_slice::<IgnoredAny>(json).map(drop))
    }
}

impl Api {
    /// `None` if there is no such object.
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.get_optional(path, DEADLINE).await?.map(|json| self.parse(&json)).transpose()
    }

    /// What `decode` makes of each object, so that the list itself is never held whole.
    pub async fn read_all<T, All: Default + Extend<T>>(
        &self,
        collection: Collection,
        decode: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<All> {
        let (mut list, mut all) = (self.list(collection, DEADLINE), All::default());
        while let Some(json) = list.next().await? {
            all.extend(decode(&json));
        }
        Ok(all)
    }

    /// Replaces the object if it has a `resourceVersion`, else creates it.
    pub async fn write(&self, collection: &str, object: &Value) -> Result<()> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let body = object.to_string();
        match text("/metadata/resourceVersion").and(text("/metadata/name")) {
            Some(name) => self.put(&format!("{collection}/{name}"), body, DEADLINE).await,
            None => self.post(collection, body, DEADLINE).await,
        }
        .map(drop)
    }

    /// Creates or replaces an admission policy and then its binding, from the `spec` of each.
    pub async fn put_policy(&self, name: &str, label: &str, specs: [&Value; 2]) -> Result<()> {
        for (resource, spec) in [Resource::POLICIES, Resource::POLICY_BINDINGS].iter().zip(specs) {
            let stored: Value = self.read(&resource.object(None, name)).await?.unwrap_or_default();
            let version = stored.pointer("/metadata/resourceVersion");
            let meta = json!({"name": name, "resourceVersion": version, "labels": {label: "true"}});
            self.write(&resource.path(None), &json!({"metadata": meta, "spec": spec})).await?;
        }
        Ok(())
    }

    /// Replaces a ConfigMap whatever its version, or else creates it.
    pub async fn put_config_map(&self, namespace: &str, name: &str, map: &Value) -> Result<()> {
        let (maps, namespace) = (Resource::CONFIG_MAPS, Some(namespace));
        let mut sent = self.put(&maps.object(namespace, name), map.to_string(), DEADLINE).await;
        if sent.as_ref().is_err_and(|error| error.kind == Failure::NotFound) {
            sent = self.post(&maps.path(namespace), map.to_string(), DEADLINE).await;
        }
        sent.map(drop)
    }
}

/// Takes what we may not read for empty.
pub fn unless_forbidden<T: Default>(outcome: Result<T>) -> Result<T> {
    unless(&[Failure::Forbidden], outcome).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(list: &[u8], size: usize) -> serde_json::Result<(Vec<Bytes>, serde_json::Value)> {
        let (mut items, mut found) = (Items::new(), Vec::new());
        for chunk in list.chunks(size) {
            items.push(chunk)?;
            found.extend(items.unread.drain(..));
        }
        Ok((found, serde_json::from_slice(&items.envelope)?))
    }

    #[test]
    fn a_list_splits_the_same_wherever_its_chunks_end() {
        // No decoder would take the last two.
        let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        let items = [
            r#"{"a":"}]\"\\","b":[{},[]],"c":-1.5e3}"#,
            r#"{"items":[{"é":"\\\""}]}"#,
            "{}",
            r#"{"a":"\ud800"}"#,
            &deep,
        ];
        for (before, after) in [
            (r#"{"kind":"L[","metadata":{"continue":"x\"","y":[{}]},"items":["#, "]}\n"),
            (r#"{"apiVersion":"v1","items":["#, r#"],"metadata":{"continue":""}}"#),
        ] {
            let list = format!("{before} {}\n{after}", items.join(" ,\n"));
            for size in 1..=list.len() {
                let (found, envelope) = split(list.as_bytes(), size).unwrap();
                assert_eq!(found, items, "chunks of {size}");
                assert_eq!(
                    envelope,
                    format!("{before}{after}").parse::<serde_json::Value>().unwrap()
                );
            }
        }
    }

    #[test]
    fn items_are_handed_on_before_the_list_ends() {
        let mut items = Items::new();
        items.push(br#"{"items":[{"a":1},{"b""#).unwrap();
        assert_eq!(items.unread, [r#"{"a":1}"#]);
    }

    #[test]
    fn a_damaged_item_fails_the_list() {
        assert!(split(br#"{"metadata":{},"items":[{"a":1},{"b" 2}]}"#, 7).is_err());
    }

    #[test]
    fn a_truncated_list_is_an_error() {
        let list = br#"{"metadata":{},"items":[{"a":1},{"b":2}]}"#;
        for end in 0..list.len() {
            assert!(split(&list[..end], 7).is_err(), "{end}");
        }
    }

    #[test]
    fn an_endless_object_is_refused() {
        let list = [br#"{"items":[{"a":""#, &*vec![b'x'; LARGEST_OBJECT]].concat();
        assert!(split(&list, 1 << 20).unwrap_err().to_string().contains("32 MiB"));
    }
}
