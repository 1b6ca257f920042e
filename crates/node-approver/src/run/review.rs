//! Asks the API server whose a scraper's token is, and whether it may read the metrics.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use http::{HeaderMap, StatusCode, header};
use node_approver_api::Api;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

const DEADLINE: Duration = Duration::from_secs(4);
const GRANT_LIFETIME: Duration = Duration::from_secs(60);
const REFUSAL_LIFETIME: Duration = Duration::from_secs(30);
const MOST_REMEMBERED: usize = 256;

pub(super) struct Reviewer {
    api: Api,
    /// By token. Only valid ones are kept, so that strangers cannot fill it.
    answers: Mutex<HashMap<String, (StatusCode, Instant)>>,
    /// Limits the reviews under way: anyone can cause one, and approvals need the same API server.
    turns: Semaphore,
}

impl Reviewer {
    pub fn new(api: Api) -> Self {
        Self { api, answers: Mutex::default(), turns: Semaphore::new(2) }
    }

    /// 200 if the bearer may get `/metrics`; else the status to answer with.
    pub async fn check(&self, headers: &HeaderMap) -> StatusCode {
        let Some(token) = bearer_token(headers) else { return StatusCode::UNAUTHORIZED };
        self.answers.lock().retain(|_, (_, expiry)| *expiry > Instant::now());
        if let Some((status, _)) = self.answers.lock().get(token) {
            return *status;
        }
        let _turn = self.turns.acquire().await;
        let status = self.review(token).await.unwrap_or_else(|error| {
            tracing::warn!("a scraper's token cannot be reviewed: {error}");
            StatusCode::INTERNAL_SERVER_ERROR
        });
        let lifetime = match status {
            StatusCode::OK => GRANT_LIFETIME,
            StatusCode::FORBIDDEN => REFUSAL_LIFETIME,
            _ => return status,
        };
        let mut answers = self.answers.lock();
        if answers.len() < MOST_REMEMBERED {
            answers.insert(token.to_owned(), (status, Instant::now() + lifetime));
        }
        status
    }

    async fn review(&self, token: &str) -> Result<StatusCode> {
        let path = "/apis/authentication.k8s.io/v1/tokenreviews";
        let review = self.create(path, json!({"token": token})).await?;
        if review.pointer("/status/authenticated") != Some(&Value::Bool(true)) {
            return Ok(StatusCode::UNAUTHORIZED);
        }
        let user = |field| review.pointer(&format!("/status/user/{field}"));
        let spec = json!({
            "user": user("username"), "uid": user("uid"),
            "groups": user("groups"), "extra": user("extra"),
            "nonResourceAttributes": {"verb": "get", "path": "/metrics"},
        });
        let review =
            self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", spec).await?;
        let is_allowed = review.pointer("/status/allowed") == Some(&Value::Bool(true));
        Ok(if is_allowed { StatusCode::OK } else { StatusCode::FORBIDDEN })
    }

    async fn create(&self, path: &str, spec: Value) -> Result<Value> {
        let answer = self.api.post(path, json!({"spec": spec}).to_string(), DEADLINE).await?;
        Ok(serde_json::from_slice(&answer)?)
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}
