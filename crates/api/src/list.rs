//! One consistent, paged list, read an item at a time.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use kube::client::Body;
use serde::Deserialize;
use tokio::time::Instant;

use super::{Api, ApiError, Collection, framing::Items, path::escaped};

const PAGE_SIZE: usize = 500;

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
}

#[derive(Deserialize)]
struct Envelope {
    metadata: Position,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    resource_version: String,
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
    ///
    /// The bytes share a buffer with their neighbours: copy what you keep. Built-in kinds leave
    /// `apiVersion` and `kind` out of list items.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        loop {
            let Some(page) = &mut self.page else {
                let token = match &self.position {
                    Some(position) if position.token.is_empty() => return Ok(None),
                    Some(position) => format!("&continue={}", escaped(&position.token)),
                    None => String::new(),
                };
                let path = self.collection.with_query(format_args!("limit={PAGE_SIZE}{token}"));
                let started = Instant::now();
                let request = self.api.open(Method::GET, &path, Bytes::new());
                let body = self.api.within(started, self.page_deadline, request).await?;
                self.page = Some(Page { body, items: Items::default(), started });
                continue;
            };
            if let Some(item) = page.items.next().map_err(|e| self.api.malformed(e))? {
                return Ok(Some(item));
            }
            if page.items.has_ended {
                let Envelope { metadata } = serde_json::from_slice(&page.items.envelope)
                    .map_err(|e| self.api.malformed(e))?;
                (self.page, self.position) = (None, Some(metadata));
            } else {
                let chunk = self.api.chunk(&mut page.body);
                let chunk = self.api.within(page.started, self.page_deadline, chunk).await?;
                page.items.push(chunk.as_deref());
            }
        }
    }

    /// The version to watch from, once the list has ended.
    pub(super) fn resource_version(&self) -> String {
        self.position.as_ref().map(|at| at.resource_version.clone()).unwrap_or_default()
    }
}
