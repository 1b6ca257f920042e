//! Which optional APIs a server has. Reading CRDs needs a permission; discovery does not.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

use crate::backoff::Timeout;
use crate::client::Api;
use crate::error::{ApiError, Failure};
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
    last: Option<(Instant, Result<Groups, ApiError>)>,
    timeout: Timeout,
}

#[derive(Deserialize)]
struct Groups {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    name: String,
    /// The preferred one first.
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
}

#[derive(Deserialize)]
struct Resources {
    resources: Option<Vec<Named>>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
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
    ) -> Result<Option<Resource>, ApiError> {
        let (served, deadline) = self.versions(group).await?;
        for served in served.into_iter().filter(|served| version.is_none_or(|v| v == served)) {
            let path = format!("/apis/{group}/{}", escaped(&served));
            let body = match self.api.get_once_started(&path, deadline).await {
                Err(error) if error.kind == Failure::NotFound => continue,
                body => body?,
            };
            let Resources { resources } = self.api.parse(&body)?;
            if resources.iter().flatten().any(|resource| resource.name == plural) {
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

    async fn versions(&self, group: &str) -> Result<(Vec<String>, Duration), ApiError> {
        let mut state = self.state.lock().await;
        let deadline = state.timeout.deadline();
        let last = match state.last.take() {
            Some(last) if last.0.elapsed() < FRESH => last,
            _ => {
                let groups = self.api.get_once_started("/apis", deadline).await;
                let groups = groups.and_then(|body| self.api.parse(&body));
                if let Err(error) = &groups {
                    state.timeout.note(error);
                }
                (Instant::now(), groups)
            }
        };
        let Groups { groups } = state.last.insert(last).1.as_ref().map_err(Clone::clone)?;
        let versions = groups.iter().filter(|g| g.name == group).flat_map(|g| &g.versions);
        Ok((versions.map(|served| served.version.clone()).collect(), deadline))
    }
}
