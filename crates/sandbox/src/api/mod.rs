//! A blocking JSON client for the API server.

mod identity;
pub mod resource;
pub(crate) mod transport;
mod watch;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::{Value, json};

pub use self::identity::Identity;
use self::resource::Resource;
use self::transport::Transport;
pub use self::watch::Watch;
use crate::wait::PATIENCE;

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";

/// The API server's refusal.
#[derive(Debug, thiserror::Error)]
#[error("status {code}: {message}")]
pub struct ApiError {
    pub code: u16,
    pub message: String,
}

impl ApiError {
    /// The HTTP status behind `error`, if the API server answered at all.
    pub fn code_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.code)
    }
}

/// Acts as an admin, or as whoever it impersonates. Clones share one pool of connections, and any
/// number of threads may use it. The user agent is `sandbox`.
#[derive(Clone)]
pub struct Api {
    transport: Arc<Transport>,
    token: Arc<str>,
    identity: Option<Identity>,
}

impl Api {
    pub(crate) fn new(transport: Arc<Transport>, token: &str) -> Self {
        Self { transport, token: token.into(), identity: None }
    }

    pub fn impersonating(&self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self.clone() }
    }

    /// Acts as the holder of `token`, such as a service account.
    pub fn with_token(&self, token: &str) -> Self {
        Self::new(self.transport.clone(), token)
    }

    /// Acts as the holder of a client certificate.
    pub fn holding(&self, credential: &crate::Credential) -> Result<Self> {
        Ok(Self::new(self.transport.presenting(credential)?.into(), "unused"))
    }

    pub fn get(&self, resource: Resource, name: &str) -> Result<Value> {
        self.request("GET", &resource.path_of(name), None)
    }

    /// Like [`Self::get`], but an absent object is not an error.
    pub fn find(&self, resource: Resource, name: &str) -> Result<Option<Value>> {
        unless(404, self.get(resource, name))
    }

    /// Every object, each with its `apiVersion` and `kind`.
    pub fn list(&self, resource: Resource) -> Result<Vec<Value>> {
        let mut list = self.request("GET", &resource.path(), None)?;
        let items = list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take);
        let mut items = items.unwrap_or_default();
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.insert("apiVersion".into(), resource.api_version.into());
            item.insert("kind".into(), resource.kind.into());
        }
        Ok(items)
    }

    /// One request. Most kinds drop `status` here; [`Self::apply`] writes that too.
    pub fn create(&self, object: impl Into<Value>) -> Result<Value> {
        let object = object.into();
        self.request("POST", &Resource::of(&object)?.path(), Some(&object))
    }

    pub fn update(&self, object: &Value) -> Result<Value> {
        self.request("PUT", &path_of(object)?, Some(object))
    }

    /// Replaces a subresource such as `status` or `approval`.
    pub fn update_subresource(&self, object: &Value, subresource: &str) -> Result<Value> {
        self.request("PUT", &format!("{}/{subresource}", path_of(object)?), Some(object))
    }

    /// A JSON merge patch.
    pub fn patch(&self, resource: Resource, name: &str, patch: Value) -> Result<Value> {
        self.request("PATCH", &resource.path_of(name), Some(&patch))
    }

    /// Merges `status` into the object's status, through the subresource.
    pub fn patch_status(&self, resource: Resource, name: &str, status: Value) -> Result<Value> {
        let path = format!("{}/status", resource.path_of(name));
        self.request("PATCH", &path, Some(&json!({"status": status})))
    }

    /// Creates the object, or merges it into the one that exists. Its `status`, if it has one,
    /// replaces the stored status.
    pub fn apply(&self, object: impl Into<Value>) -> Result<Value> {
        let object = object.into();
        let created = self.request("POST", &Resource::of(&object)?.path(), Some(&object));
        let stored = match unless(409, created)? {
            Some(created) => created,
            None => self.request("PATCH", &path_of(&object)?, Some(&object))?,
        };
        let Some(status) = object.get("status").filter(|&s| Some(s) != stored.get("status")) else {
            return Ok(stored);
        };
        let path = path_of(&stored)?;
        let patch = json!([{"op": "add", "path": "/status", "value": status}]);
        let write = |path: &str| self.json("PATCH", path, JSON_PATCH, Some(&patch));
        unless(404, write(&format!("{path}/status")))?.map_or_else(|| write(&path), Ok)
    }

    /// Applies every document of a YAML stream. Namespaced objects must name their namespace.
    pub fn apply_yaml(&self, yaml: &str) -> Result<()> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
        documents.into_iter().filter(Value::is_object).try_for_each(|o| self.apply(o).map(drop))
    }

    pub fn delete(&self, resource: Resource, name: &str) -> Result<()> {
        self.request("DELETE", &resource.path_of(name), None).map(drop)
    }

    pub fn delete_all(&self, resource: Resource) -> Result<()> {
        self.request("DELETE", &resource.path(), None).map(drop)
    }

    /// Every change from now on.
    pub fn watch(&self, resource: Resource) -> Result<Watch> {
        let path = format!("{}?watch&resourceVersion={}", resource.path(), self.version(resource)?);
        let response = self.transport.stream(self.build("GET", &path, JSON, None)?, PATIENCE)?;
        ensure!(response.status().is_success(), "GET {path}: {}", response.status());
        Ok(Watch::new(response.into_body()))
    }

    pub(crate) fn version(&self, resource: Resource) -> Result<String> {
        let list = self.request("GET", &format!("{}?limit=1", resource.path()), None)?;
        let version = list.pointer("/metadata/resourceVersion").and_then(Value::as_str);
        Ok(version.context("the list has no resourceVersion")?.to_owned())
    }

    /// Any request with a JSON answer. A `PATCH` is a merge patch.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value> {
        self.json(method, path, if method == "PATCH" { MERGE_PATCH } else { JSON }, body)
    }

    /// The body at `path`, unparsed.
    pub fn get_raw(&self, path: &str) -> Result<Bytes> {
        self.send("GET", path, JSON, None)
    }

    fn json(&self, method: &str, path: &str, media: &str, body: Option<&Value>) -> Result<Value> {
        Ok(serde_json::from_slice(&self.send(method, path, media, body)?)?)
    }

    fn send(&self, method: &str, path: &str, media: &str, body: Option<&Value>) -> Result<Bytes> {
        let attempt = || -> Result<Bytes> {
            let request = self.build(method, path, media, body)?;
            let (code, answer) = self.transport.exchange(request, PATIENCE)?;
            if (200..300).contains(&code) {
                return Ok(answer);
            }
            let status: Value = serde_json::from_slice(&answer).unwrap_or_default();
            let message = status.get("message").and_then(Value::as_str);
            let message = message.map_or_else(|| String::from_utf8_lossy(&answer), Into::into);
            Err(ApiError { code, message: message.into_owned() }.into())
        };
        attempt().with_context(|| format!("{method} {path}"))
    }

    fn build(
        &self,
        method: &str,
        path: &str,
        media: &str,
        body: Option<&Value>,
    ) -> Result<http::Request<Bytes>> {
        let mut request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", media)
            .header("user-agent", "sandbox");
        if let Some(identity) = &self.identity {
            request = request.header("impersonate-user", &identity.user);
            for group in &identity.groups {
                request = request.header("impersonate-group", group);
            }
        }
        Ok(request.body(body.map(serde_json::to_vec).transpose()?.unwrap_or_default().into())?)
    }
}

fn path_of(object: &Value) -> Result<String> {
    let name = object.pointer("/metadata/name").and_then(Value::as_str);
    Ok(Resource::of(object)?.path_of(name.context("the object has no name")?))
}

/// Turns a refusal with the status `code` into `None`.
pub(crate) fn unless<T>(code: u16, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if ApiError::code_of(&error) == Some(code) => Ok(None),
        other => other.map(Some),
    }
}
