//! Tells each of a cluster's leaders which certificates have a line already.
//!
//! A new leader is shown every certificate whose request still exists, and cannot read the standard
//! output of the last. So leaders keep the list in a ConfigMap. A certificate goes on it only after
//! its line is written: a crash can repeat a line, but not lose one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use node_approver_api::{Api, ApiError, Backoff, DEADLINE, Failure, Resource};
use node_approver_controller::CertificateId;
use node_approver_controller::lease::Leadership;
use node_approver_program::queue::LineQueue;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// Its value is the IDs, one after another.
const KEY: &str = "issued.v1";
/// Between writes, and once more for each `PACED_CERTIFICATES` in the last.
const PAUSE: Duration = Duration::from_secs(1);
const PACED_CERTIFICATES: usize = 10_000;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For the waiting lines at a stop, and again for the last write.
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// Past this, lines no longer wait for the ConfigMap to be read.
const MOST_HELD_BYTES: usize = 8 << 20;

pub struct Line {
    pub text: Vec<u8>,
    /// Only on an `issued` line.
    pub certificate: Option<(CertificateId, Arc<Checkpoint>)>,
}

impl AsRef<[u8]> for Line {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

pub struct Checkpoint {
    queue: Arc<LineQueue<Line>>,
    leadership: watch::Receiver<Leadership>,
    /// `None` in a dry run, which neither writes nor succeeds anyone.
    store: Option<Store>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// Whether each certificate's line is written. If not, it is in the queue.
    is_written: BTreeMap<CertificateId, bool>,
    is_unsaved: bool,
    is_stopping: bool,
    /// Whether we lead, and know what the last leader has written. Until then lines are held.
    is_informed: bool,
    held: Vec<(CertificateId, Vec<u8>)>,
    held_bytes: usize,
}

impl Checkpoint {
    pub fn new(
        queue: Arc<LineQueue<Line>>,
        leadership: watch::Receiver<Leadership>,
        store: Option<Store>,
    ) -> Arc<Self> {
        Arc::new(Self { queue, leadership, store, state: Default::default() })
    }

    /// Queues a certificate's line, unless it has one.
    pub fn add(self: &Arc<Self>, id: CertificateId, text: Vec<u8>) {
        self.state.send_modify(|state| {
            state.held_bytes += text.len();
            state.held.push((id, text));
            if state.is_informed || state.held_bytes > MOST_HELD_BYTES {
                self.release(state);
            }
        });
    }

    fn release(self: &Arc<Self>, state: &mut State) {
        (state.is_informed, state.held_bytes) = (true, 0);
        for (id, text) in std::mem::take(&mut state.held) {
            let line = Line { text, certificate: Some((id, self.clone())) };
            // A line that the queue drops is not noted, so the next list of requests brings it again.
            if !state.is_written.contains_key(&id) && push(&self.queue, line) {
                state.is_written.insert(id, false);
            }
        }
    }

    /// Whether a queued line is still ours to write. Once we no longer lead it is the next leader's,
    /// unless its request is gone.
    pub fn claim(&self, id: CertificateId) -> bool {
        let (is_leading, mut is_ours) = (self.leadership.borrow().may_write(), true);
        self.state.send_modify(|state| match state.is_written.get(&id) {
            Some(true) => is_ours = false,
            Some(false) if !(is_leading && state.is_informed) => {
                is_ours = false;
                state.is_written.remove(&id);
            }
            _ => {}
        });
        is_ours
    }

    pub fn mark_written(&self, id: CertificateId) {
        self.state.send_modify(|state| {
            state.is_written.insert(id, true);
            state.is_unsaved = true;
        });
    }

    /// Forgets the certificates whose requests are gone.
    pub fn retain(&self, existing: &HashSet<CertificateId>) {
        self.state.send_modify(|state| {
            state.is_unsaved |= state.is_written.keys().any(|id| !existing.contains(id));
            state.is_written.retain(|id, _| existing.contains(id));
        });
    }

    /// Reads the ConfigMap whenever we come to lead, and keeps it current while we do.
    pub async fn keep(self: Arc<Self>) {
        let mut leadership = self.leadership.clone();
        while leadership.wait_for(Leadership::may_write).await.is_ok() {
            tokio::select! {
                biased;
                _ = leadership.wait_for(|it| !it.may_write()) => {}
                () = self.lead() => return,
            }
            self.state
                .send_modify(|it| (it.is_informed, it.held, it.held_bytes) = Default::default());
        }
    }

    /// Gives the queued lines a moment, and has [`Self::keep`] save once more and end. Says whether
    /// that is worth waiting for.
    pub async fn stop(&self) -> bool {
        let is_drained = |state: &State| state.is_written.values().all(|is_written| *is_written);
        let _ = timeout(SHUTDOWN_GRACE, self.state.subscribe().wait_for(is_drained)).await;
        let was_informed = self.state.borrow().is_informed;
        self.state.send_modify(|it| (it.is_informed, it.is_stopping) = (false, true));
        was_informed
    }

    async fn lead(self: &Arc<Self>) {
        let stored = match &self.store {
            Some(store) => store.read().await,
            None => Vec::new(),
        };
        self.state.send_modify(|state| {
            state.is_written.extend(stored.into_iter().map(|id| (id, true)));
            self.release(state);
        });
        let (mut changes, mut backoff) = (self.state.subscribe(), Backoff::up_to(LONGEST_PAUSE));
        let mut is_failing = false;
        while changes
            .wait_for(|it| it.is_unsaved || it.is_stopping)
            .await
            .is_ok_and(|it| it.is_unsaved)
        {
            let mut written = Vec::new();
            self.state.send_modify(|state| {
                state.is_unsaved = false;
                written.extend(state.is_written.iter().filter(|it| *it.1).map(|it| *it.0));
            });
            let Some(store) = &self.store else { continue };
            let mut pause = PAUSE.mul_f64((1 + written.len() / PACED_CERTIFICATES) as f64);
            let result = store.write(&written).await;
            if let Err(error) = &result {
                if !is_failing {
                    tracing::warn!("the next leader may repeat lines of the audit log: {error}");
                }
                pause += backoff.pause_after(error);
                self.state.send_modify(|state| state.is_unsaved |= !state.is_stopping);
            }
            is_failing = result.is_err();
            let _ = timeout(pause, changes.wait_for(|state| state.is_stopping)).await;
        }
    }
}

pub fn push(queue: &LineQueue<Line>, line: Line) -> bool {
    let is_queued = queue.push(line);
    if !is_queued && queue.counts().lost_lines == 1 {
        tracing::error!("the audit log is losing lines: too many wait to be written");
    }
    is_queued
}

/// The ConfigMap.
pub struct Store {
    pub api: Api,
    pub namespace: String,
    pub name: String,
}

impl Store {
    fn path(&self) -> String {
        Resource::CONFIG_MAPS.object(Some(&self.namespace), &self.name)
    }

    /// Waits out an outage. If we may not read it, repeating lines is better than writing none.
    async fn read(&self) -> Vec<CertificateId> {
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        loop {
            match self.api.get_optional(&self.path(), DEADLINE).await {
                Ok(json) => return json.and_then(|json| ids_in(&json)).unwrap_or_default(),
                Err(error) if error.is_transient() => sleep(backoff.pause_after(&error)).await,
                Err(error) => {
                    tracing::warn!("the audit log may repeat the last leader's lines: {error}");
                    return Vec::new();
                }
            }
        }
    }

    async fn write(&self, ids: &[CertificateId]) -> Result<(), ApiError> {
        let data = json!({KEY: BASE64_STANDARD.encode(ids.as_flattened())});
        let map = json!({"metadata": {"name": self.name}, "binaryData": data}).to_string();
        match self.api.put(&self.path(), map.clone(), DEADLINE).await {
            Err(error) if error.kind == Failure::NotFound => {
                let all = Resource::CONFIG_MAPS.path(Some(&self.namespace));
                self.api.post(&all, map, DEADLINE).await.map(drop)
            }
            result => result.map(drop),
        }
    }
}

fn ids_in(json: &[u8]) -> Option<Vec<CertificateId>> {
    let map: Value = serde_json::from_slice(json).ok()?;
    let bytes = BASE64_STANDARD.decode(map.get("binaryData")?.get(KEY)?.as_str()?).ok()?;
    Some(bytes.as_chunks().0.to_vec())
}

#[test]
fn a_stored_checkpoint_opens() {
    let json = br#"{"binaryData": {"issued.v1": "lEMaIZ0D5aQ="}}"#;
    let id = node_approver_controller::certificate_id("csr-a", "0A1B");
    assert_eq!(ids_in(json), Some(vec![id]));
}
