//! Whole objects and lists, for callers that are content with the usual deadline.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::client::{Api, Result};
use crate::error::{Failure, unless};
use crate::path::{Collection, Resource};

/// For one request, or one page of a list.
pub const DEADLINE: Duration = Duration::from_secs(20);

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
