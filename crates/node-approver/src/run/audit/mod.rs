//! The audit log. A thread of its own writes it, so that no disk or pipe can hold up an approval.
//!
//! A new leader is shown every certificate whose request still exists, and cannot read the standard
//! output of the last. So leaders keep a checkpoint. A certificate goes into it only after its line
//! is written: a crash can repeat a line, but not lose one.

mod output;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use node_approver_api::{Api, ApiError, Backoff, DEADLINE, Resource};
use node_approver_controller::Leadership;
use node_approver_explain::{AuditEvent, CertificateId};
use node_approver_program::logging::{Counts, LineQueue};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::output::Output;
use super::options::{DEFAULT_LEASE, ProcessOptions};

/// Lines are dropped while this much waits to be written. Those of 5,000 new nodes fit.
const MOST_WAITING_BYTES: usize = 16 << 20;
/// Past this, lines no longer wait for the checkpoint to be read.
const MOST_HELD_BYTES: usize = 8 << 20;
/// Between attempts at a line. Also between checkpoints, and once more for each `PACED_CERTIFICATES`.
const PAUSE: Duration = Duration::from_secs(1);
const PACED_CERTIFICATES: usize = 10_000;
/// For the waiting lines at a stop, and again for the last checkpoint.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// In the checkpoint. Its value is the IDs, one after another.
const KEY: &str = "issued.v1";

/// The output that all of a process's clusters share.
pub struct AuditLog(Arc<LineQueue<Line>>);

struct Line {
    text: Vec<u8>,
    /// Only on an `issued` line.
    certificate: Option<(CertificateId, Arc<ClusterAudit>)>,
}

impl AsRef<[u8]> for Line {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

impl AuditLog {
    pub fn open(path: PathBuf) -> Result<Self> {
        let context = format!("cannot open the audit log {}", path.display());
        let mut output = Output::new(path).context(context)?;
        // It tries until the output takes the line, or the line has become another leader's.
        let write = move |Line { text, certificate }: &Line| {
            let mut is_failing = false;
            while certificate.as_ref().is_none_or(|(id, cluster)| cluster.claim(*id)) {
                let Err(error) = output.append(text, certificate.as_ref().map(|it| it.0)) else {
                    certificate.iter().for_each(|(id, cluster)| cluster.mark_written(*id));
                    break;
                };
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::error!(
                        "the audit log takes no lines, so they wait in memory: {error}"
                    );
                }
                std::thread::sleep(PAUSE);
            }
            Ok(())
        };
        Ok(Self(LineQueue::start(MOST_WAITING_BYTES, write)?.into()))
    }

    pub fn for_cluster(
        &self,
        api: &Api,
        options: &ProcessOptions,
        leadership: &watch::Receiver<Leadership>,
    ) -> Arc<ClusterAudit> {
        // Approvers side by side have one each. A dry run neither writes one nor succeeds anyone.
        let lease = options.leader_election.as_ref().map_or(DEFAULT_LEASE, |it| &it.name);
        let (namespace, name) = (options.namespace.clone(), format!("{lease}-audit"));
        let checkpoint = Checkpoint { api: api.clone(), namespace, name };
        let (queue, leadership) = (self.0.clone(), leadership.clone());
        let audit = Arc::new(ClusterAudit { queue, leadership, state: Default::default() });
        api.spawn(audit.clone().keep((!options.dry_run).then_some(checkpoint)));
        audit
    }

    pub fn counts(&self) -> Counts {
        self.0.counts()
    }

    /// Gives the lines that wait a moment to be written.
    pub async fn close(&self) {
        let queue = self.0.clone();
        if !tokio::task::spawn_blocking(move || queue.flush()).await.unwrap_or(false) {
            tracing::error!("the audit log did not take its last lines");
        }
    }
}

/// One cluster's part of the log.
pub struct ClusterAudit {
    queue: Arc<LineQueue<Line>>,
    leadership: watch::Receiver<Leadership>,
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

impl ClusterAudit {
    /// Queues the event's line, unless it is for a certificate that has one.
    pub fn write(self: &Arc<Self>, event: &AuditEvent, cluster: Option<&str>, config_sha256: &str) {
        let text = output::line(event, cluster, config_sha256);
        let Some(id) = output::certificate_in(&text) else {
            self.push(Line { text, certificate: None });
            return;
        };
        self.state.send_modify(|state| {
            state.held_bytes += text.len();
            state.held.push((id, text));
            if state.is_informed || state.held_bytes > MOST_HELD_BYTES {
                self.release(state);
            }
        });
    }

    fn release(self: &Arc<Self>, state: &mut State) {
        (state.is_informed, state.held_bytes) = (!state.is_stopping, 0);
        for (id, text) in std::mem::take(&mut state.held) {
            let line = Line { text, certificate: Some((id, self.clone())) };
            // A line that the queue drops is not noted, so the next list of requests brings it again.
            if !state.is_written.contains_key(&id) && self.push(line) {
                state.is_written.insert(id, false);
            }
        }
    }

    fn push(&self, line: Line) -> bool {
        let is_queued = self.queue.push(line);
        if !is_queued && self.queue.counts().lost_lines == 1 {
            tracing::error!("the audit log is losing lines: too many wait to be written");
        }
        is_queued
    }

    /// Whether a queued line is still ours to write. Once we no longer lead it is the next leader's,
    /// unless its request is gone. So it is while we give way, or the last lines would go unsaved.
    fn claim(&self, id: CertificateId) -> bool {
        let leadership = self.leadership.borrow().clone();
        let (is_leading, mut is_ours) = (leadership.may_write() && !leadership.gives_way, true);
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

    fn mark_written(&self, id: CertificateId) {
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

    /// Gives the queued lines a moment, and saves once more. Call it before the Lease is released.
    pub async fn close(&self) {
        let is_drained = |state: &State| state.is_written.values().all(|is_written| *is_written);
        let _ = timeout(SHUTDOWN_GRACE, self.state.subscribe().wait_for(is_drained)).await;
        self.state.send_modify(|it| (it.is_informed, it.is_stopping) = (false, true));
        // The only receiver is that of `lead`.
        let _ = timeout(SHUTDOWN_GRACE, self.state.closed()).await;
    }

    /// Reads the checkpoint whenever we come to lead, and keeps it current while we do.
    async fn keep(self: Arc<Self>, checkpoint: Option<Checkpoint>) {
        let mut leadership = self.leadership.clone();
        while leadership.wait_for(Leadership::may_write).await.is_ok() {
            tokio::select! {
                biased;
                _ = leadership.wait_for(|it| !it.may_write()) => {}
                () = self.lead(checkpoint.as_ref()) => return,
            }
            self.state
                .send_modify(|it| (it.is_informed, it.held, it.held_bytes) = Default::default());
        }
    }

    async fn lead(self: &Arc<Self>, checkpoint: Option<&Checkpoint>) {
        let stored = match checkpoint {
            Some(checkpoint) => checkpoint.read().await,
            None => Vec::new(),
        };
        self.state.send_modify(|state| {
            state.is_written.extend(stored.into_iter().map(|id| (id, true)));
            self.release(state);
        });
        let (mut changes, mut backoff) = (self.state.subscribe(), Backoff::up_to(LONGEST_PAUSE));
        let mut is_failing = false;
        let has_news = |state: &State| state.is_unsaved || state.is_stopping;
        while changes.wait_for(has_news).await.is_ok_and(|state| state.is_unsaved) {
            let mut written = Vec::new();
            self.state.send_modify(|state| {
                state.is_unsaved = false;
                written.extend(state.is_written.iter().filter(|it| *it.1).map(|it| *it.0));
            });
            let Some(checkpoint) = checkpoint else { continue };
            let mut pause = PAUSE.mul_f64((1 + written.len() / PACED_CERTIFICATES) as f64);
            let result = checkpoint.write(&written).await;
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

/// The ConfigMap in which a cluster's leader notes the certificates that have a line.
struct Checkpoint {
    api: Api,
    namespace: String,
    name: String,
}

impl Checkpoint {
    /// Waits out an outage. If we may not read it, repeating lines is better than writing none.
    async fn read(&self) -> Vec<CertificateId> {
        let path = Resource::CONFIG_MAPS.object(Some(&self.namespace), &self.name);
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        loop {
            match self.api.get_optional(&path, DEADLINE).await {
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
        let map = json!({"metadata": {"name": self.name}, "binaryData": data});
        self.api.put_config_map(&self.namespace, &self.name, &map).await
    }
}

fn ids_in(json: &[u8]) -> Option<Vec<CertificateId>> {
    let map: Value = serde_json::from_slice(json).ok()?;
    let bytes = BASE64_STANDARD.decode(map.get("binaryData")?.get(KEY)?.as_str()?).ok()?;
    Some(bytes.as_chunks().0.to_vec())
}

#[cfg(test)]
mod tests {
    use node_approver_core::Kind;
    use node_approver_explain::{Approver, Step};

    use super::*;

    #[test]
    fn a_stored_checkpoint_opens() {
        let json = br#"{"binaryData": {"issued.v1": "lEMaIZ0D5aQ="}}"#;
        let id = node_approver_explain::certificate_id("csr-a", "0A1B");
        assert_eq!(ids_in(json), Some(vec![id]));
    }

    #[test]
    fn a_leader_that_gives_way_leaves_its_certificates_to_the_next() {
        for gives_way in [false, true] {
            let queue = Arc::new(LineQueue::start(1, |_: &Line| Ok(())).unwrap());
            let mut leadership = Leadership::default();
            leadership.until = Some(std::time::Instant::now() + Duration::from_hours(1));
            leadership.gives_way = gives_way;
            let is_written = [([1; 8], false)].into();
            let state =
                watch::Sender::new(State { is_written, is_informed: true, ..State::default() });
            let log = ClusterAudit { queue, leadership: watch::channel(leadership).1, state };
            assert_eq!(log.claim([1; 8]), !gives_way);
        }
    }

    #[test]
    fn lines_that_nobody_takes_are_counted_and_take_bounded_memory() {
        let (output, _reader) = std::sync::mpsc::sync_channel(0);
        let stuck = move |_: &Line| output.send(()).map_err(std::io::Error::other);
        let queue = Arc::new(LineQueue::start(MOST_WAITING_BYTES, stuck).unwrap());
        let leadership = watch::channel(Default::default()).1;
        let log = Arc::new(ClusterAudit { queue, leadership, state: Default::default() });
        let event = AuditEvent {
            time: Default::default(),
            step: Step::Denied,
            request: "r".repeat(100_000).into(),
            node: None,
            kind: Kind::Client,
            requester: String::new(),
            key: None,
            names: Vec::new(),
            proof: None,
            approver: Approver::Controller,
            grounds: None,
            objection: None,
        };
        (0..200).for_each(|_| log.write(&event, None, ""));
        let counts = log.queue.counts();
        assert_eq!((counts.waiting_bytes / 100_000, counts.lost_lines), (168, 32));
    }
}
