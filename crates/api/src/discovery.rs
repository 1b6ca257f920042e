//! Which optional APIs a server has. Reading CRDs needs a permission; discovery does not.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

use crate::backoff::Timeout;
use crate::client::{Api, Result};
use crate::error::Failure;
use crate::path::{Resource, escaped};

const SLOW_POLL: Duration = Duration::from_secs(30);
const FAST_POLL: Duration = Duration::from_secs(2);
/// Callers that wake for the same poll share one answer.
const FRESH: Duration = Duration::from_millis(500);

/// Clones share one poll of `/apis`.
#[derive(Clone)]
pub struct Discovery {
    api: Api,
    is_fast: watch::Receiver<bool>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// With each group and version that is served, a group's preferred one first.
    last: Option<(Instant, Result<Vec<String>>)>,
    timeout: Timeout,
}

impl Discovery {
    /// Polls come every 2 s instead of every 30 s while `is_fast` is true.
    pub fn new(api: Api, is_fast: watch::Receiver<bool>) -> Self {
        Self { api, is_fast, state: Arc::default() }
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The resource at the most preferred served version that has it, or only at `version`.
    pub async fn find(
        &self,
        group: &'static str,
        version: Option<&str>,
        plural: &'static str,
    ) -> Result<Option<Resource>> {
        let (served, deadline) = self.versions(group).await?;
        for served in served.into_iter().filter(|served| version.is_none_or(|v| v == served)) {
            let path = format!("/apis/{group}/{}", escaped(&served));
            let body = match self.api.get_once_started(&path, deadline).await {
                Err(error) if error.kind == Failure::NotFound => continue,
                body => body?,
            };
            let list: Value = self.api.parse(&body)?;
            let resources = list.get("resources").and_then(Value::as_array);
            if resources.into_iter().flatten().any(|resource| resource["name"] == plural) {
                return Ok(Some(Resource { group, version: served.into(), plural }));
            }
        }
        Ok(None)
    }

    /// Sleeps until it is time to look again.
    pub async fn next_poll(&self) {
        let now = Instant::now();
        let last = self.state.lock().await.last.as_ref().map(|(at, _)| *at);
        // Counting from the last poll makes callers wake together, so that they share the next one.
        let since = last.filter(|at| *at + FRESH * 2 > now).unwrap_or(now);
        let mut is_fast = self.is_fast.clone();
        let fast_poll = async {
            sleep_until(since + FAST_POLL).await;
            is_fast.wait_for(|is_fast| *is_fast).await.is_ok()
        };
        tokio::select! {
            true = fast_poll => {}
            () = sleep_until(since + SLOW_POLL) => {}
        }
    }

    /// Sleeps until the cached answer has expired, so that the next `find` asks the server.
    pub async fn let_expire(&self) {
        tokio::time::sleep(FRESH).await;
    }

    async fn versions(&self, group: &str) -> Result<(Vec<String>, Duration)> {
        let mut state = self.state.lock().await;
        let deadline = state.timeout.deadline();
        let last = match state.last.take() {
            Some(last) if last.0.elapsed() < FRESH => last,
            _ => {
                let groups = self.api.get_once_started("/apis", deadline).await;
                let groups = groups.and_then(|body| self.group_versions(&body));
                if let Err(error) = &groups {
                    state.timeout.note(error);
                }
                (Instant::now(), groups)
            }
        };
        let all = state.last.insert(last).1.as_ref().map_err(Clone::clone)?;
        let versions = all.iter().filter_map(|it| it.strip_prefix(group)?.strip_prefix('/'));
        Ok((versions.map(str::to_owned).collect(), deadline))
    }

    fn group_versions(&self, json: &[u8]) -> Result<Vec<String>> {
        let list: Value = self.api.parse(json)?;
        let groups = list.get("groups").and_then(Value::as_array);
        let groups = groups.ok_or_else(|| self.api.malformed("it lists no API groups"))?;
        let versions = groups.iter().filter_map(|group| group["versions"].as_array()).flatten();
        Ok(versions.filter_map(|it| it["groupVersion"].as_str().map(str::to_owned)).collect())
    }
}
