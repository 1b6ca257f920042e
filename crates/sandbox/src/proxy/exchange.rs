//! One request, as the proxy saw it.

use std::sync::OnceLock;
use std::time::Instant;

use bytes::Bytes;
use http::{Method, Request, header};

use super::Trouble;

#[derive(Debug)]
pub struct Exchange {
    pub arrived: Instant,
    pub method: Method,
    pub path: String,
    pub query: String,
    pub body: String,
    pub token: String,
    /// What the proxy did to it.
    pub trouble: OnceLock<Trouble>,
    /// The API server's answer, whether or not the client got it.
    pub status: OnceLock<u16>,
}

impl Exchange {
    pub(super) fn of(request: &Request<Bytes>) -> Self {
        let authorization = request.headers().get(header::AUTHORIZATION);
        let token = authorization.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        Self {
            arrived: Instant::now(),
            method: request.method().clone(),
            path: request.uri().path().into(),
            query: request.uri().query().unwrap_or_default().into(),
            body: String::from_utf8_lossy(request.body()).into_owned(),
            token: token.unwrap_or_default().into(),
            trouble: OnceLock::new(),
            status: OnceLock::new(),
        }
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.query.contains("dryRun=")
    }

    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|parameter| parameter == "watch=true")
    }

    pub fn is_approval(&self) -> bool {
        self.is_write() && self.path.ends_with("/approval")
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.status.get(), Some(200..300))
    }
}
