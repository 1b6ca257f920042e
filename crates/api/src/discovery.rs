//! Which optional APIs a server has. Reading CRDs needs a permission; discovery does not.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

use crate::client::Result;
use crate::path::escaped;
use crate::{Api, Failure, LONG_DEADLINE, Resource, unless};

const SLOW_POLL: Duration = Duration::from_secs(30);
const FAST_POLL: Duration = Duration::from_secs(2);

/// Clones share one poll of `/apis`.
#[derive(Clone)]
pub struct Discovery {
    api: Api,
    is_fast: watch::Receiver<bool>,
    last: Arc<Mutex<Option<Poll>>>,
}

/// With each group and version that is served, a group's preferred one first.
type Poll = (Instant, Result<Vec<String>>);

impl Discovery {
    /// For so long, callers that wake for the same poll share one answer.
    pub const FRESH: Duration = Duration::from_millis(500);

    /// Polls come every 2 s instead of every 30 s while `is_fast` is true.
    pub fn new(api: Api, is_fast: watch::Receiver<bool>) -> Self {
        Self { api, is_fast, last: Arc::default() }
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
        let served = self.versions(group).await?;
        for served in served.into_iter().filter(|served| version.is_none_or(|v| v == served)) {
            let path = format!("/apis/{group}/{}", escaped(&served));
            let list = unless(&[Failure::NotFound], self.read(&path).await)?.unwrap_or_default();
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
        let last = self.last.lock().await.as_ref().map(|(at, _)| *at);
        // Counting from the last poll makes callers wake together, so that they share the next one.
        let since = last.filter(|at| *at + Self::FRESH * 2 > now).unwrap_or(now);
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

    async fn versions(&self, group: &str) -> Result<Vec<String>> {
        let mut last = self.last.lock().await;
        let poll = match last.take() {
            Some(poll) if poll.0.elapsed() < Self::FRESH => poll,
            _ => self.group_versions().map(|all| (Instant::now(), all)).await,
        };
        let all = last.insert(poll).1.as_ref().map_err(Clone::clone)?;
        let versions = all.iter().filter_map(|it| it.strip_prefix(group)?.strip_prefix('/'));
        Ok(versions.map(str::to_owned).collect())
    }

    async fn read(&self, path: &str) -> Result<Value> {
        self.api.parse(&self.api.get_once_started(path, LONG_DEADLINE).await?)
    }

    async fn group_versions(&self) -> Result<Vec<String>> {
        let list = self.read("/apis").await?;
        let groups = list.get("groups").and_then(Value::as_array);
        let groups = groups.ok_or_else(|| self.api.malformed("it lists no API groups"))?;
        let versions = groups.iter().filter_map(|group| group["versions"].as_array()).flatten();
        Ok(versions.filter_map(|it| it["groupVersion"].as_str().map(str::to_owned)).collect())
    }
}
